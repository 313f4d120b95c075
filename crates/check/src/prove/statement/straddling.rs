//! Another tenant's rows that a cascade reaches from the tenant's own.
//!
//! Only a reference across the wall makes such a row, so reaching it is no worse than that reference.

use itertools::Itertools;

use super::{Attempt, Claim, Harm};
use crate::{
    Severity,
    logic::Formula,
    symbolic::{Action, Effect, Via},
};

/// When the harm comes from a cascade that starts from the tenant's own rows alone.
pub(super) fn when(attempt: &mut Attempt, effect: &Effect, harm: &Harm) -> Formula {
    let (Harm::Read(row) | Harm::Change(row), Via::Cascade(parent, _)) = (*harm, effect.via) else {
        return Formula::FALSE;
    };
    let (model, machine) = (attempt.machine.model, &mut attempt.machine);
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
        && [parent, machine.rows[row].table].iter().all(|own| model.is_owned_by_tenant(own))
        && starts.iter().all(|(row, _)| model.is_owned_by_tenant(machine.rows[*row].table));
    if !is_within {
        return Formula::FALSE;
    }
    let at_home = starts.into_iter().map(|(row, when)| {
        let own = machine.world().whose(row).own;
        machine.algebra.implies(when, own)
    });
    let at_home = at_home.collect_vec();
    machine.algebra.and(at_home)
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
