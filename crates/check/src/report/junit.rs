//! JUnit XML: one test per object.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{LIMIT, printable};
use crate::{Class, Finding, Report, Threshold, Verdict};

impl Report {
    /// A finding that fails `threshold` fails its object's test, and any other leak or gap skips it.
    pub fn to_junit(&self, threshold: Threshold) -> Result<String> {
        let counts = |finding: &&Finding| threshold.strict || finding.class != Class::Conformance;
        let named = self.each.iter().filter(|own| own.accepted.is_none()).filter(counts);
        let named = named.flat_map(|finding| finding.objects().map(move |name| (name, finding)));
        let mut by_object = named.into_group_map();

        let mut suite = TestSuite::new("tenant isolation, enforcement plane (E)");
        suite.add_property(("verdict", self.verdict.to_string().as_str()));
        suite.add_property(("limit", LIMIT));
        let place =
            |name: &str| self.each.iter().position(|own| own.objects().any(|it| it == name));
        let failing = |name: &str| by_object.contains_key(name).then(|| place(name)).flatten();
        let objects = self
            .objects
            .iter()
            .sorted_by_cached_key(|own| failing(&own.name).unwrap_or(usize::MAX));
        // A fault in a role or a helper, or an interrupt, leaves objects unproven without naming them.
        let listed: HashSet<_> = self.objects.iter().map(|own| &*own.name).collect();
        let is_unplaced = |own: &&Finding| {
            own.class != Class::Conformance
                && own.accepted.is_none()
                && !own.objects().any(|name| listed.contains(name))
        };
        let unplaced = self.each.iter().find(is_unplaced);
        for object in objects {
            let findings = by_object.remove(object.name.as_str()).unwrap_or_default();
            let mut test = test(&object.name, object.kind, &findings, threshold);
            if let Some(cause) =
                unplaced.filter(|_| findings.is_empty() && object.verdict == Verdict::Unproven)
            {
                test.status = TestCaseStatus::skipped();
                test.status.set_message(printable(&format!("unproven: {}", cause.headline())));
            }
            suite.add_test_case(test);
        }
        // Roles and helper functions can be at fault too.
        for (name, findings) in by_object.into_iter().sorted_by_key(|(name, _)| *name) {
            suite.add_test_case(test(name, "other", &findings, threshold));
        }
        let mut report = quick_junit::Report::new("partywall check");
        report.add_test_suite(suite);
        Ok(report.to_string()?)
    }
}

fn test(name: &str, kind: &str, findings: &[&Finding], threshold: Threshold) -> TestCase {
    let mut status = match findings.first() {
        None => TestCaseStatus::success(),
        Some(_) if findings.iter().any(|own| threshold.fails(own)) => {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        }
        Some(_) => TestCaseStatus::skipped(),
    };
    if let Some(worst) = findings.first() {
        let message = format!("{}: {}", worst.label(), worst.headline());
        status.set_type(worst.rule.to_string()).set_message(printable(&message));
        status.set_description(findings.iter().map(|finding| describe(finding, name)).join("\n\n"));
    }
    let mut test = TestCase::new(printable(name), status);
    test.set_classname(kind);
    test
}

fn describe(finding: &Finding, name: &str) -> String {
    let mut lines = vec![format!("{}[{}]: {}", finding.label(), finding.rule, finding.headline())];
    lines.extend(finding.location.iter().map(|at| format!("at {}:{}", at.file, at.line)));
    let witness = finding.witness.iter().filter(|_| finding.object == name);
    lines.extend(witness.flat_map(|witness| witness.sql.lines().map(str::to_owned)));
    lines.iter().map(|line| printable(line)).join("\n")
}
