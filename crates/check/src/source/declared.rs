//! Where Supabase's declarative schema is ahead of the migrations that are generated from it.

use super::{Loaded, Skipped};
use crate::Location;
use crate::catalog::{Function, Name, Relation};

/// What the next `supabase db diff` would change in `migrated`. A dump among the declared files
/// states its grants against other defaults, so then those are not compared.
pub(super) fn ahead(declared: &Loaded, migrated: &Loaded, compares_grants: bool) -> Vec<Skipped> {
    let is_whole = !declared.skipped.iter().any(Skipped::matters);
    let same_relation = |ours: &Relation, theirs: &Relation| {
        let has_all = ours.policies.iter().all(|own| theirs.policies.contains(own))
            && ours.triggers.iter().all(|own| theirs.triggers.contains(own))
            && ours.view == theirs.view
            && (!compares_grants || ours.grants.iter().all(|own| theirs.grants.contains(own)));
        let has_no_more = ours.policies.len() == theirs.policies.len()
            && (ours.row_security, ours.force_row_security)
                == (theirs.row_security, theirs.force_row_security);
        has_all && (has_no_more || !is_whole)
    };
    let words = |text: &str| text.split_whitespace().collect::<String>().to_lowercase();
    let same_function = |ours: &Function, theirs: &Function| {
        words(&ours.definition) == words(&theirs.definition)
            && (!compares_grants || ours.grants.iter().all(|own| theirs.grants.contains(own)))
    };
    let (ours, theirs) = (&declared.catalog, &migrated.catalog);
    let relations = ours.relations.iter().filter(|own| {
        !theirs.relations.iter().any(|other| other.name == own.name && same_relation(own, other))
    });
    let functions = ours.functions.iter().filter(|own| {
        !theirs.functions.iter().any(|other| other.name == own.name && same_function(own, other))
    });
    let changed = |name: &Name, location: Option<Location>| {
        Some(Skipped {
            location: location?,
            reason:
                "the declarative schema differs from the migrations here; run `supabase db diff`"
                    .to_owned(),
            touches: vec![name.to_string()],
            touches_all: false,
            narrows: false,
        })
    };
    let relations = relations.filter(|own| !own.extension).filter_map(|own| {
        let object = own.name.to_string();
        let old = theirs.relations.iter().find(|other| other.name == own.name);
        let mut new =
            own.policies.iter().filter(|it| old.is_none_or(|old| !old.policies.contains(it)));
        changed(&own.name, declared.locate(&object, new.next().map(|policy| policy.name.as_str())))
    });
    let functions = functions.filter(|own| !own.extension);
    let functions = functions
        .filter_map(|own| changed(&own.name, declared.locate(&own.name.to_string(), None)));
    let mut ahead: Vec<_> = relations.chain(functions).collect();

    // Files that do not load cannot be compared, and no migration can be generated from them.
    if let Some(first) = declared.skipped.iter().find(|skip| skip.matters()) {
        let touches = first.touches.iter().cloned().chain(["the declarative schema".to_owned()]);
        ahead.push(Skipped {
            reason: format!("the declarative schema does not load in full: {}", first.reason),
            touches: touches.take(1).collect(),
            touches_all: false,
            narrows: false,
            ..first.clone()
        });
    }
    ahead
}
