//! Which remedies answer which finding.

use itertools::Itertools;

use super::{
    paths::{not_leakproof, stabilise},
    remedy::{Choices, Planner, Remedy},
};
use crate::{
    Class, Finding, Rule,
    catalog::{Function, Name, Privilege, Relation, RelationKind},
    model::Ownership,
    report::Root,
};

const WRITES: [Privilege; 3] = [Privilege::Insert, Privilege::Update, Privilege::Delete];

impl<'a> Planner<'_, 'a> {
    /// `is_leak` is whether the finding is known to be a leak. Mere doubt earns only a remedy that
    /// takes nothing from a tenant.
    pub(super) fn choices(self, finding: &Finding, is_leak: bool) -> Choices {
        let relation = self.schema.reported(&finding.object);
        let functions = self.functions(&finding.object);
        let by_hand = || Ok(Vec::new());

        match (finding.cause(), relation) {
            _ if finding.class == Class::Conformance || finding.asks.is_some() => by_hand(),
            _ if self.meant.results.contains(&finding.object)
                && finding.cause() != Rule::NameCanBeShadowed =>
            {
                Err("part of what it does may be meant, and no remedy would keep that part".into())
            }
            // A policy would shut real staff out too.
            _ if let Some(Root::Mark(mark)) = &finding.root => self.protect_mark(mark),
            (Rule::NoTenantRole, _) => self.first_role(),
            (Rule::StatementSkipped | Rule::OwnRowsHidden | Rule::LeansOnForgeableTable, _) => {
                by_hand()
            }
            (Rule::RoleBypassesRowSecurity | Rule::RoleOwnsObject, _) => {
                finding.role.as_deref().map_or_else(by_hand, |role| self.demote(role, &[]))
            }
            (Rule::NameCanBeShadowed, _) => self.pin_path(finding),
            (Rule::ContextFrozenInPlan, _) => Ok(vec![stabilise(&functions, &finding.object)]),
            (Rule::ConditionRunsEarly, _) if !functions.is_empty() => {
                Ok(vec![not_leakproof(&functions, &finding.object)])
            }
            (Rule::SequenceWritable, _) => Ok(Vec::from_iter(self.keep_from_setting(finding))),
            (
                Rule::KeylessTableHoldsTenantData
                | Rule::MembershipCrossesTenants
                | Rule::LargeObjectsShared,
                _,
            ) => by_hand(),
            (_, Some(relation)) => {
                self.for_relation(finding, relation, is_leak).unwrap_or_else(by_hand)
            }
            (_, None) if is_leak && !functions.is_empty() => self.definer(&functions),
            (_, None) => by_hand(),
        }
    }

    /// Every overload with this name, as reports give it.
    pub(super) fn functions(self, name: &str) -> Vec<&'a Function> {
        self.schema
            .catalog
            .functions
            .iter()
            .filter(|function| is_called(&function.name, name))
            .collect()
    }

    fn for_relation(
        self,
        finding: &Finding,
        relation: &'a Relation,
        is_leak: bool,
    ) -> Option<Choices> {
        let part = finding.part.as_deref();
        let key = relation.foreign_keys.iter().find(|key| Some(key.name.as_str()) == part);
        let index = relation.indexes.iter().find(|index| Some(index.name.as_str()) == part);
        let trigger = relation.triggers.iter().find(|trigger| Some(trigger.name.as_str()) == part);
        let revoke = |privileges: &[Privilege]| Some(Ok(vec![self.revoke(relation, privileges)]));
        let mut roles = self.acting.iter();
        let is_granted = roles.any(|role| self.schema.reaches(role, relation, Privilege::Select));
        let is_keyless = matches!(self.model.ownership(relation), Ownership::Keyless);
        match (finding.cause(), relation.kind) {
            (Rule::TriggerCrossesTenants | Rule::CascadeCrossesTenants, _) if !is_leak => None,
            (Rule::SharedRowWritable, _) if is_keyless && !is_leak => None,
            (Rule::TruncateGranted, _) => revoke(&[Privilege::Truncate]),
            (Rule::DdlPrivilegeGranted, _) => revoke(&[Privilege::Trigger, Privilege::References]),
            (Rule::ConstraintRevealsValue, _) => Some(self.clash(relation, index?)),
            (Rule::TriggerCrossesTenants, RelationKind::View) if trigger.is_none() => {
                Some(Ok(vec![self.bound_view(relation, &self.below(relation))?]))
            }
            (Rule::TriggerCrossesTenants, _) => {
                Some(self.definer(&self.functions(&trigger?.function.to_string())))
            }
            (_, RelationKind::MaterializedView) if is_granted => Some(self.materialized(relation)),
            (_, RelationKind::MaterializedView) => {
                Some(self.view(finding.affects.iter().find_map(|name| self.schema.reported(name))?))
            }
            (Rule::ViewNotBarrier, _) => Some(self.barrier(relation)),
            (_, RelationKind::View) => {
                let outer = finding.affects.iter().filter_map(|name| self.schema.reported(name));
                let outer = outer.filter(|view| view.kind == RelationKind::View);
                let views = [relation].into_iter().chain(outer).map(|view| self.view(view));
                Some(views.flatten_ok().collect())
            }
            (Rule::SharedRowWritable | Rule::CascadeCrossesTenants, _) if is_keyless => {
                let note = "Its rows are every tenant's. Write them through another role, or declare the table shared.";
                Some(Ok(vec![self.revoke(relation, &WRITES).note(note)]))
            }
            (Rule::CascadeCrossesTenants, _) => None,
            (Rule::ReferenceCrossesTenants, _) => Some(self.reference(relation, key?)),
            (_, RelationKind::Foreign) => Some(Err("a foreign table cannot carry policies".into())),
            // A user may have sound ways into a tenant that no membership records, such as an invitation.
            _ if !is_leak && self.context().is_ok_and(|context| context.indirect) => None,
            _ => Some(self.wall(relation).map(|mut choices| {
                choices.extend(self.leave_staff(finding, relation));
                choices
            })),
        }
    }

    /// Staff are meant to see across tenants, so the fault is that a tenant can become one.
    fn leave_staff(self, finding: &Finding, table: &Relation) -> Option<Remedy> {
        let login = finding.role.as_deref()?;
        let policy = table.policies.iter().find(|own| Some(&own.name) == finding.part.as_ref())?;
        let switchable = self.schema.can_become(login);
        let named = policy.roles.iter().map(String::as_str);
        let staff = named.filter(|role| switchable.contains(role) && !self.acting.contains(role));
        let staff = Some(staff.collect_vec()).filter(|staff| !staff.is_empty())?;
        self.demote(login, &staff).ok()?.pop()
    }
}

/// The reason for leaving a finding that no remedy fits.
pub(super) fn by_hand(finding: &Finding) -> String {
    format!("any change would guess at what is meant. To close it by hand, {}", finding.help)
}

/// Comparing the bare name first spares quoting every name for every finding.
fn is_called(name: &Name, reported: &str) -> bool {
    reported.contains(&name.name.replace('"', "\"\"")) && name.to_string() == reported
}
