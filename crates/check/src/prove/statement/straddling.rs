//! Rows with one parent that is the user's alone, and one that is another tenant's.
//!
//! Such a row counts as that tenant's. But only a reference across the wall makes one, so reaching
//! it is no worse than that reference.

use itertools::Itertools;

use super::{Attempt, Claim, Harm};
use crate::{
    Severity,
    catalog::{ForeignKey, Relation},
    logic::Formula,
    model::Ownership,
    program::parse,
    symbolic::{Action, Effect, RowId, Via},
};

/// When the harm's row is such a one, and is reached through the user's own parent.
pub(super) fn when(attempt: &mut Attempt, effect: &Effect, harm: &Harm) -> Formula {
    let (Harm::Read(row) | Harm::Change(row)) = *harm else { return Formula::FALSE };
    let (model, table) = (attempt.machine.model, attempt.machine.rows[row].table);
    if let Some(when) = cascades_from_home(attempt, effect, table) {
        return when;
    }
    let Ownership::Child(keys) = model.ownership(table) else { return Formula::FALSE };
    let may_be_personal = |table: &Relation| {
        model.key(table).and_then(|key| table.column(key)).is_some_and(|key| !key.not_null)
    };
    if keys.len() < 2
        || !model.links.iter().any(|link| may_be_personal(link.table))
        || attempt.machine.algebra.exhausted()
    {
        return Formula::FALSE;
    }
    let tests = table.policies.iter().flat_map(|own| own.using.iter().chain(&own.check));
    let tested = tests.flat_map(|sql| parse::columns(sql, table)).collect_vec();
    let is_way_in = |key: &&ForeignKey| match effect.via {
        Via::Cascade(_, cascading) => cascading == *key,
        _ => !effect.elevated && key.columns.iter().any(|name| tested.contains(&&**name)),
    };
    let ways = keys.iter().filter(is_way_in).map(|key| leads_to_user(attempt, row, key));
    let ways = ways.collect_vec();
    if ways.is_empty() { Formula::FALSE } else { attempt.machine.algebra.and(ways) }
}

/// When a cascade starts from the tenant's own rows alone. It then leaves the tenant only along
/// such a reference.
fn cascades_from_home(attempt: &mut Attempt, effect: &Effect, table: &Relation) -> Option<Formula> {
    let (model, machine) = (attempt.machine.model, &mut attempt.machine);
    let Via::Cascade(parent, _) = effect.via else { return None };
    let starts = machine.effects.iter().filter_map(|own| match (&own.action, own.via) {
        (_, Via::Cascade(..)) => None,
        (Action::Write { old: Some(old), .. }, _) if own.fired_by.is_none() => {
            Some((*old, own.when))
        }
        _ => None,
    });
    let starts = starts.collect_vec();
    let is_within = effect.fired_by.is_none()
        && attempt.earlier.is_none()
        && [parent, table].iter().all(|own| model.is_owned_by_tenant(own))
        && starts.iter().all(|(row, _)| model.is_owned_by_tenant(machine.rows[*row].table));
    let at_home = starts.into_iter().filter(|_| is_within).map(|(row, when)| {
        let own = machine.world().whose(row).own;
        machine.algebra.implies(when, own)
    });
    let at_home = at_home.collect_vec();
    is_within.then(|| machine.algebra.and(at_home))
}

/// When `key` leads to a row that has no tenant and names the session's user.
fn leads_to_user(attempt: &mut Attempt, row: RowId, key: &ForeignKey) -> Formula {
    let Some(parent) = attempt.machine.world().parent(row, key) else { return Formula::FALSE };
    let (model, table) = (attempt.machine.model, attempt.machine.rows[parent].table);
    let is_users = match model.nearest_key(table) {
        Some(above) => leads_to_user(attempt, parent, above),
        None => {
            let named = model.links_in(table).map(|link| attempt.names_user((parent, link)));
            let named = named.collect_vec();
            let machine = &mut attempt.machine;
            let ways = [machine.algebra.or(named), machine.world().whose(parent).unassigned];
            machine.algebra.and(ways)
        }
    };
    let refers = attempt.machine.world().is_complete(row, key);
    attempt.machine.algebra.and([refers, is_users])
}

pub(super) fn retell(attempt: &Attempt, harm: &Harm, claim: &mut Claim) {
    if !claim.is_takeover {
        claim.severity = claim.severity.max(Severity::Medium);
        claim.deed = format!(
            "{} can {} rows of {} that refer both to its own rows and to another tenant's",
            attempt.actor,
            claim.action,
            attempt.machine.rows[harm.row()].table.name
        );
    }
}
