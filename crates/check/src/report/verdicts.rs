//! Gives each object the verdict that its obligations and the findings earn it.

use std::collections::{HashMap, HashSet};

use super::{Cause, verdict_of};
use crate::{
    Class, Finding, Object, Obligation, Status, Verdict, examination::Account, prove::Closure,
};

/// Files each obligation under its object, and gives those that have none.
///
/// An obligation whose fault lies with another object is filed under that one.
pub(super) fn file(
    objects: &mut [Object],
    accounts: &[Account],
    findings: &[Finding],
) -> Vec<Obligation> {
    let places: HashMap<_, _> =
        objects.iter().enumerate().map(|(place, own)| (own.name.clone(), place)).collect();
    let named: HashMap<_, HashSet<_>> =
        findings.iter().map(|own| (Cause::of(own), own.objects().collect())).collect();
    let mut others = Vec::new();
    for account in accounts {
        let obligation = summarize(account);
        let is_elsewhere = |fault: &Cause| {
            fault.object != obligation.object
                && named.get(fault).is_none_or(|names| !names.contains(&*obligation.object))
        };
        let culprit = account.faults.first().filter(|_| account.faults.iter().all(is_elsewhere));
        let culprit = culprit.and_then(|fault| places.get(&fault.object));
        match culprit.or(places.get(&obligation.object)) {
            Some(place) => objects[*place].obligations.push(obligation),
            None => others.push(obligation),
        }
    }
    others
}

fn summarize(Account { obligation, closure, faults }: &Account) -> Obligation {
    let (status, how) = match (faults.iter().min_by_key(|fault| fault.class), closure) {
        (Some(fault), _) => (
            if fault.class == Class::Leak { Status::Broken } else { Status::Open },
            format!("{} on {}", fault.rule, fault.object),
        ),
        (None, Some(Closure::Proved(how))) => (Status::Proved, (*how).to_owned()),
        (None, Some(Closure::Exempt(assumption))) => (Status::Assumed, assumption.to_string()),
        (None, None) => (Status::Open, "nothing was proved".to_owned()),
    };
    let actor = obligation.actor;
    Obligation {
        role: actor.login.to_owned(),
        as_role: (actor.role != actor.login).then(|| actor.role.to_owned()),
        action: obligation.right.to_string(),
        object: obligation.object(),
        status,
        how,
    }
}

/// An object is `unproven` until all of its obligations are closed and no finding names it.
pub(super) fn judge(objects: &mut [Object], findings: &[Finding]) {
    let is_fixed = |object: &&Object| !object.is_only_named;
    let listed: HashSet<_> =
        objects.iter().filter(is_fixed).map(|object| object.name.clone()).collect();
    let mut worst = HashMap::<&str, Verdict>::new();
    // A fault in a role or helper that names no object could be a fault in any of them.
    let mut is_unplaced = false;
    for finding in findings.iter().filter(|finding| finding.class != Class::Conformance) {
        // A skipped statement lists all that it may have changed.
        is_unplaced |= finding.rule != crate::Rule::StatementSkipped
            && !finding.objects().any(|name| listed.contains(name));
        for name in finding.objects() {
            let verdict = worst.entry(name).or_insert(Verdict::Shared);
            *verdict = verdict_of(finding.class).max(*verdict);
        }
    }
    for object in objects {
        let is_closed = object
            .obligations
            .iter()
            .all(|own| matches!(own.status, Status::Proved | Status::Assumed));
        object.verdict = match worst.get(object.name.as_str()) {
            Some(verdict) => *verdict,
            None if is_closed && !object.has_tenant_data => Verdict::Shared,
            None if is_closed && !is_unplaced => Verdict::Isolated,
            None => Verdict::Unproven,
        };
    }
}
