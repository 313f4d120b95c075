//! A declaration can hide a leak, so one that is new or wider needs a person's review.

use std::collections::HashSet;

use anyhow::Result;

use super::{Change, Impact, Old, revision};
use crate::Config;

/// Each as its key, its subject and its reason.
fn declared(config: &Config) -> impl Iterator<Item = (String, &String, &String)> {
    let options = &config.options;
    let answers = options.answers.iter().filter(|own| own.is_meant);
    let shared = options.shared_tables.iter().map(|(name, why)| ("[shared]".into(), name, why));
    answers.map(|own| (own.topic.to_string(), &own.subject, &own.reason)).chain(shared)
}

/// A change for each declaration of `config` that the old schema's file did not have.
pub(super) fn added(old: Old, config: &Config) -> Result<Vec<Change>> {
    let before = match (old, &config.file) {
        (Old::Source(_, before), _) => before.clone(),
        (Old::Revision(_), None) => return Ok(Vec::new()),
        (Old::Revision(name), Some(file)) => match revision::text(name, file)? {
            // A file that did not parse declared nothing.
            Some(text) => Config::parse(&text, file).unwrap_or_default(),
            None => return Ok(Vec::new()),
        },
    };
    let known: HashSet<_> = declared(&before).map(|(key, subject, _)| (key, subject)).collect();
    let is_new =
        |(key, subject, _): &(String, &String, _)| !known.contains(&(key.clone(), *subject));
    let change = |(key, subject, reason): (String, &String, &String)| Change {
        object: subject.clone(),
        class: Impact::Review,
        severity: None,
        message: format!(
            "{subject} is newly declared in {key}, so no proof covers it: \"{reason}\""
        ),
        rule: None,
        location: None,
        witness: None,
    };
    Ok(declared(config).filter(is_new).map(change).collect())
}
