//! What a statement that was not loaded leaves unproven.

use super::Cause;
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
    let finding = |skip: &Skipped| {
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
            location: Some(skip.location.clone()).filter(|place| place.line > 0),
            ..Finding::new(Rule::StatementSkipped, Class::Unproven, object, message)
        })
    };
    skipped.iter().filter_map(finding).collect()
}
