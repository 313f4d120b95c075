//! Gives each difference between two checked schemas its class.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Change, Changed, Impact, Side, lost_access};
use crate::{Class, Finding, Object, Rule, Verdict, program::Dependents, sql::ident};

pub(super) fn changes(old: &Side, new: &Side) -> Vec<Change> {
    let mut changed = Changed::between(&old.schema, &new.schema);
    // What was not loaded shows in no definition.
    if new.loaded.skipped.len() > old.loaded.skipped.len() {
        changed.surroundings.insert("the source".into(), "has more that was skipped".into());
    }
    let mut changes = of_findings(old, new, &changed);
    let change = |object: &str, class, message: String| Change {
        object: object.to_owned(),
        class,
        severity: None,
        message,
        rule: None,
        location: new.loaded.locate(object, None),
        witness: None,
    };

    let before: HashMap<_, _> = old.objects().map(|object| (&object.name, object)).collect();
    for object in new.objects().filter(|object| object.verdict == Verdict::Shared) {
        if before
            .get(&object.name)
            .is_some_and(|was| was.tenancy.is_some() && was.tenancy != object.tenancy)
        {
            let message = format!("{} no longer ties its rows to a tenant", object.name);
            changes.push(change(&object.name, Impact::Review, message));
        }
    }
    if let (Some(old_model), Some(new_model)) = (&old.model, &new.model) {
        let is_known =
            |role: &&&str| old_model.left_out.contains(role) || old_model.roles.contains(role);
        for role in new_model.left_out.iter().filter(|role| !is_known(role)) {
            let name = ident(role);
            let message = format!(
                "the role {name} now reaches tenant data, and was not examined; pass --role if tenants use it"
            );
            changes.push(change(&name, Impact::Review, message));
        }
        let mut losses = lost_access((&old.schema, old_model), (&new.schema, new_model), &changed);
        // That a role now reaches nothing is the loss itself, and no gap in the proof.
        if !new_model.roles.is_empty() && losses.iter().any(|loss| loss.is_certain) {
            changes.retain(|change| change.rule != Some(Rule::NoTenantRole));
        }
        let told = objects_of(&changes, Impact::Review);
        losses.retain(|loss| loss.is_certain || !told.contains(&loss.object));
        for loss in losses {
            let class = if loss.is_certain { Impact::Breaking } else { Impact::Review };
            changes.push(change(&loss.object, class, loss.message));
        }
    }

    changes.extend(causes(new, &changed, &changes));

    let mut told = objects_of(&changes, Impact::Safe);
    let is_all_safe = changes.is_empty();
    // A helper or a role may be the cause of another object's change, so it is cleared only with them all.
    let is_cleared = |object: &&Object| is_all_safe || object.kind != "function";
    for object in new.objects().filter(|own| own.verdict <= Verdict::Isolated).filter(is_cleared) {
        if let Some(was) = before.get(&object.name).filter(|was| was.verdict > Verdict::Isolated)
            && told.insert(object.name.clone())
        {
            let was = if was.verdict == Verdict::Leaks { "leaked" } else { "was unproven" };
            changes.push(change(
                &object.name,
                Impact::Safe,
                format!("{} {was}, and is now {}", object.name, object.verdict),
            ));
        }
    }
    let relations = old.objects().chain(new.objects()).filter(is_cleared);
    let relations: HashSet<_> = relations.map(|object| &object.name).collect();
    for (name, what) in changed.objects.iter().chain(&changed.surroundings) {
        if !told.contains(name) && (is_all_safe || relations.contains(name)) {
            changes.push(change(
                name,
                Impact::Safe,
                format!("{name} {what}, and shows no tenant more of another's"),
            ));
        }
    }
    changes
}

/// The objects that have a change of `class` or a worse one.
fn objects_of(changes: &[Change], class: Impact) -> HashSet<String> {
    changes.iter().filter(|own| own.class <= class).map(|own| own.object.clone()).collect()
}

/// The changed functions on which objects that did not change, and now leak, depend. A pull
/// request shows their lines, and not those of the policies.
fn causes(new: &Side, changed: &Changed, changes: &[Change]) -> Vec<Change> {
    let opened = changes.iter().filter(|change| {
        change.class == Impact::Dangerous && !changed.objects.contains_key(&change.object)
    });
    let (opened, told) = (opened.collect_vec(), objects_of(changes, Impact::Dangerous));
    let users = Dependents::new(&new.schema);
    let functions = new.schema.catalog.functions.iter().map(|function| function.name.to_string());
    let cause = |name: String| {
        let what = changed.objects.get(&name).filter(|what| what.starts_with("changed"))?;
        let names = [name.clone()];
        let dependents = users.closure(&names);
        let effects = opened.iter().filter(|change| dependents.contains(change.object.as_str()));
        let effects = effects.unique_by(|change| &change.object).collect_vec();
        let first = effects.first()?;
        let message = match effects.len() - 1 {
            0 => format!("{name} {what}, and {}, which depends on it, now leaks", first.object),
            more => format!(
                "{name} {what}, and {} and {more} more that depend on it now leak",
                first.object
            ),
        };
        Some(Change {
            location: new.loaded.locate(&name, None),
            object: name,
            class: Impact::Dangerous,
            severity: effects.iter().filter_map(|change| change.severity).min(),
            message,
            rule: None,
            witness: first.witness.clone(),
        })
    };
    functions.dedup().filter(|name| !told.contains(name)).filter_map(cause).collect()
}

/// New leaks are dangerous, and new gaps need review. So does an old leak or gap when something
/// that it rests on has changed, because it may have grown.
fn of_findings(old: &Side, new: &Side, changed: &Changed) -> Vec<Change> {
    let known = old
        .findings()
        .flat_map(|finding| finding.objects().map(move |name| ((finding.rule, name), finding)));
    let known = known.into_group_map();

    let mut changes = Vec::new();
    for finding in new.findings() {
        let is_known = |name: &str| {
            let before = known.get(&(finding.rule, name)).into_iter().flatten();
            let had = |action| before.clone().any(|was| was.actions.contains(action));
            before.clone().any(|was| covers(was, finding))
                && (finding.class != Class::Leak || finding.actions.iter().all(had))
        };
        let fresh = finding.objects().filter(|name| !is_known(name)).collect_vec();
        let (class, objects, note) = match finding.class {
            _ if fresh.is_empty() => {
                let objects = finding.objects().filter(|name| changed.bears_on(name)).collect_vec();
                (Impact::Review, objects, "; this was so before, but the change may widen it")
            }
            Class::Leak => (Impact::Dangerous, fresh, ""),
            _ => (Impact::Review, fresh, ""),
        };
        for object in objects {
            let is_own = object == finding.object;
            changes.push(Change {
                object: object.to_owned(),
                class,
                severity: finding.severity,
                message: finding.headline_for(object) + note,
                rule: Some(finding.rule),
                location: if is_own {
                    finding.location.clone()
                } else {
                    new.loaded.locate(object, None)
                },
                witness: finding.witness.clone().filter(|_| is_own || class == Impact::Dangerous),
            });
        }
    }
    // One doubt about an object is enough to send a person to it.
    let mut told = objects_of(&changes, Impact::Dangerous);
    changes
        .retain(|change| change.class == Impact::Dangerous || told.insert(change.object.clone()));
    changes
}

/// A renamed policy is the same leak, but a worse one is not, and neither is a second foreign key.
fn covers(was: &Finding, is: &Finding) -> bool {
    let is_per_part =
        matches!(is.rule, Rule::ReferenceCrossesTenants | Rule::ConstraintRevealsValue);
    was.class <= is.class
        && (was.class < is.class || was.weight <= is.weight)
        && was.role == is.role
        && (!is_per_part || was.part == is.part)
}
