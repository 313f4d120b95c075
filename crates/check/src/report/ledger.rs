//! The findings so far, one per cause.

use std::collections::HashMap;

use indexmap::{IndexMap, map::Entry};

use crate::{Class, Finding, Rule, Topic};

/// What findings that are told as one have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Cause {
    pub rule: Rule,
    pub class: Class,
    pub object: String,
    part: Option<String>,
    asks: Option<(Topic, String)>,
}

impl Cause {
    pub(crate) fn of(finding: &Finding) -> Self {
        let Finding { rule, class, object, part, asks, .. } = finding;
        Self {
            rule: *rule,
            class: *class,
            object: object.clone(),
            part: part.clone(),
            asks: asks.clone(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    findings: IndexMap<Cause, Finding>,
    leaking: HashMap<String, Cause>,
}

impl Ledger {
    /// A second finding of the same cause only adds the objects that it affects.
    pub(crate) fn add(&mut self, finding: Finding) -> Cause {
        let cause = Cause::of(&finding);
        for name in finding.objects().filter(|_| finding.class == Class::Leak) {
            self.leaking.entry(name.to_owned()).or_insert_with(|| cause.clone());
        }
        match self.findings.entry(cause.clone()) {
            Entry::Occupied(mut known) => known.get_mut().affects.extend(finding.affects),
            Entry::Vacant(slot) => drop(slot.insert(finding)),
        }
        cause
    }

    /// Adds an object to those that a known leak affects.
    pub(crate) fn extend(&mut self, leak: &Cause, object: String) {
        if let Some(finding) = self.findings.get_mut(leak) {
            self.leaking.entry(object.clone()).or_insert_with(|| leak.clone());
            finding.affects.push(object);
        }
    }

    pub(crate) fn has_like(&self, finding: &Finding) -> bool {
        self.findings.contains_key(&Cause::of(finding))
    }

    pub(crate) fn leak_of(&self, object: &str) -> Option<Cause> {
        self.leaking.get(object).cloned()
    }

    /// A doubt about objects that are all known to leak says nothing more, so it is left out.
    pub(crate) fn into_findings(self) -> Vec<Finding> {
        let is_moot = |finding: &Finding| {
            finding.class == Class::Unproven
                && finding.objects().all(|name| self.leaking.contains_key(name))
        };
        let mut findings: Vec<_> =
            self.findings.values().filter(|finding| !is_moot(finding)).cloned().collect();
        for finding in &mut findings {
            finding.affects.sort();
            finding.affects.dedup();
        }
        findings
    }
}
