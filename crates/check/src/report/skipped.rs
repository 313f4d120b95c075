//! What a statement that was not loaded leaves unproven.

use std::collections::HashMap;

use super::{Cause, Root};
use crate::{
    Class, Finding, Object, Rule, catalog::Schema, examination::Account, program::Dependents,
    source::Skipped,
};

/// A leak that a skipped statement was perhaps there to close is not known to be one.
pub(super) fn doubt_leaks(skipped: &[Skipped], findings: &mut [Finding], accounts: &mut [Account]) {
    for finding in findings.iter_mut().filter(|finding| finding.class == Class::Leak) {
        let may_close = |skip: &&Skipped| skip.narrows && skip.touches.contains(&finding.object);
        let Some(Skipped { location, .. }) = skipped.iter().find(may_close) else { continue };
        let cause = Cause::of(finding);
        finding.class = Class::Unproven;
        finding.message += &format!(
            ", unless the statement skipped at {}:{} prevents it",
            location.file, location.line
        );
        let faults = accounts.iter_mut().flat_map(|account| &mut account.faults);
        faults.filter(|fault| **fault == cause).for_each(|fault| fault.class = Class::Unproven);
    }
}

pub(super) fn findings(schema: &Schema, skipped: &[Skipped], objects: &[Object]) -> Vec<Finding> {
    if skipped.is_empty() {
        return Vec::new();
    }
    let users = Dependents::new(schema);
    let finding = |(skip, origin): (&Skipped, usize)| {
        let reached = users.closure(&skip.touches);
        let mut names = skip.touches.clone();
        let others = objects.iter().map(|object| &object.name).filter(|name| {
            (skip.touches_all || reached.contains(name.as_str())) && !skip.touches.contains(name)
        });
        names.extend(others.cloned());
        let (object, affects) = names.split_first()?;
        let what = if skip.touches_all { "any object" } else { object };
        let message = match skip.location.line {
            0 => skip.reason.clone(),
            _ => format!("a statement that may change {what} was skipped: {}", skip.reason),
        };
        Some(Finding {
            affects: affects.to_vec(),
            root: Some(Root::Skipped(origin)),
            location: Some(skip.location.clone()).filter(|place| place.line > 0),
            ..Finding::new(Rule::StatementSkipped, Class::Unproven, object, message)
        })
    };
    skipped.iter().zip(origins(skipped)).filter_map(finding).collect()
}

/// For each statement, the place of the first that failed for its reason, or failed to make what it misses.
fn origins(skipped: &[Skipped]) -> Vec<usize> {
    let bare = |name: &str| name.rsplit('.').next().unwrap_or(name).trim_matches('"').to_owned();
    let (mut repeated, mut absent) = (HashMap::new(), HashMap::new());
    let mut origins = Vec::new();
    for (place, Skipped { reason, location, touches, .. }) in skipped.iter().enumerate() {
        let missed = reason.split('"').nth(1).filter(|_| reason.starts_with("relation "));
        let origin = match missed.map(bare) {
            // The file makes again what an earlier one has made.
            _ if reason.contains("already exists") => {
                *repeated.entry(&location.file).or_insert(place)
            }
            Some(name) => *absent.entry(name).or_insert(place),
            None => place,
        };
        if let Some(name) = touches.first() {
            absent.entry(bare(name)).or_insert(origin);
        }
        origins.push(origin);
    }
    origins
}
