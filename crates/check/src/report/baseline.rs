//! The findings that a schema had at one time, so that only new ones fail.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Acceptance, Class, Finding, Report, Severity, catalog::Schema, program::clauses};

const VERSION: u32 = 1;

/// Known findings. It holds no file or line, so moving SQL around does not disturb it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    baseline_version: u32,
    findings: Vec<Known>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Known {
    object: String,
    /// Text, so that a baseline outlives a rule.
    rule: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    part: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    class: Class,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    affects: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    severity: Option<Severity>,
    /// Each role, and what it can do. A baseline without them accepts any.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    actions: BTreeSet<(String, String)>,
    /// The tables that it reaches, likewise.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    tables: BTreeSet<String>,
    /// The ways in which the policy at fault admits a row, likewise.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    conditions: BTreeSet<String>,
}

impl Known {
    fn of(finding: &Finding) -> Self {
        Self {
            object: finding.object.clone(),
            rule: finding.rule.to_string(),
            part: finding.part.clone(),
            role: finding.role.clone(),
            class: finding.class,
            affects: finding.affects.iter().cloned().collect(),
            severity: finding.severity,
            actions: finding.actions.clone(),
            tables: finding.tables.clone(),
            conditions: finding.conditions.clone(),
        }
    }

    /// A finding that has grown more serious, or reaches further, is a new one.
    fn covers(&self, found: &Self) -> bool {
        let has_role = self.role == found.role
            || found.actions.iter().any(|(role, _)| Some(role) == self.role.as_ref());
        (&self.rule, &self.part) == (&found.rule, &found.part)
            && has_role
            && self.class <= found.class
            && self.severity.zip(found.severity).is_none_or(|(was, is)| was <= is)
            && (self.actions.is_empty() || found.actions.is_subset(&self.actions))
            && (self.tables.is_empty() || found.tables.is_subset(&self.tables))
            && (self.conditions.is_empty() || found.conditions.is_subset(&self.conditions))
            && found.affects.is_subset(&self.affects)
    }
}

/// Gives each leak through a policy that policy's conditions, since a wider one leaks more rows.
pub(super) fn note_conditions(schema: &Schema, findings: &mut [Finding]) {
    for finding in findings.iter_mut().filter(|own| own.class == Class::Leak) {
        let policies = schema.reported(&finding.object).into_iter().flat_map(|own| &own.policies);
        let policies = policies.filter(|own| Some(&own.name) == finding.part.as_ref());
        let tests = policies.flat_map(|own| own.using.iter().chain(&own.check));
        let ways = tests.flat_map(|sql| clauses::alternatives(sql));
        finding.conditions = ways.filter_map(|sql| clauses::expression(&sql)).collect();
    }
}

impl Baseline {
    /// The open findings of `report`.
    pub fn of(report: &Report) -> Self {
        let findings = report.each.iter().filter(|own| own.accepted.is_none());
        let findings = findings.map(Known::of).sorted().collect();
        Self { baseline_version: VERSION, findings }
    }

    /// Reads what [`Baseline`] serialises to as JSON.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let text = std::fs::read_to_string(path)?;
            let baseline: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            let version = baseline.baseline_version;
            ensure!(
                version == VERSION,
                "it has version {version}, and this partywall reads {VERSION}"
            );
            Ok(baseline)
        };
        read().with_context(|| format!("cannot read the baseline {}", path.display()))
    }

    /// Marks known findings as accepted. Gives the number of entries left over.
    pub fn accept(&self, report: &mut Report) -> usize {
        let known = self.findings.iter().into_group_map_by(|known| known.object.as_str());
        let mut unused: BTreeSet<_> = self.findings.iter().collect();
        for finding in report.each.iter_mut().filter(|finding| finding.accepted.is_none()) {
            let (found, entries) = (Known::of(finding), known.get(finding.object.as_str()));
            for entry in entries.into_iter().flatten().filter(|known| known.covers(&found)) {
                unused.remove(entry);
                finding.accepted = Some(Acceptance::Baseline);
            }
        }
        report.join_causes();
        unused.len()
    }
}
