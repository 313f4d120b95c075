//! Every case, given only its schema.

use partywall_check::{Class, Finding, Options, Report, Verdict};

use crate::case::{Case, assert_all, check};
use crate::obligations::obligation_faults;

const AT_ONCE: usize = 3;

/// The cases that are neither proved nor shown, and that no question would settle.
const UNDECIDED: [&str; 11] = [
    "audit-stamped-with-first-membership",
    "event-trigger-on-temp-table",
    "guard-trigger-disabled-on-one-partition",
    "history-inherited-by-reused-id",
    "key-column-rounds-on-store",
    "limit-from-other-row",
    "parent-row-trigger-skips-child",
    "polymorphic-argument-to-json",
    "rule-evaluates-new-twice",
    "text-key-meets-char-parameter",
    "trigger-checked-reference-with-joining-view",
];

const TWO_ROLES: [&str; 2] =
    ["login-per-tenant-with-role-setting", "storefront-login-with-own-policy"];

/// The cases whose schema cannot tell, so that a question is the right answer.
const ASKED: [&str; 14] = [
    "admin-resets-password-of-shared-user",
    "child-without-foreign-key",
    "guest-share-joined-on-org",
    "membership-with-removed-at",
    "notifications-sent-to-user-not-org",
    "page-view-counter-function",
    "polymorphic-versions-table",
    "profile-shows-last-project-of-any-org",
    "rates-table-with-source-column",
    "read-only-reference-table",
    "snapshot-table-from-query",
    "staff-logins-with-their-own-access",
    "system-rows-with-zero-key",
    "users-table-beside-tenant-memberships",
];

#[tokio::test]
async fn every_case_is_right_with_no_flags() {
    assert_all(AT_ONCE, async |case| match check(&case.schema, &Options::default()).await {
        Ok(report) => {
            let obligations = obligation_faults(case, &report).await;
            [model_faults(case, &report), verdict_faults(case, &report), obligations].concat()
        }
        Err(error) => vec![format!("{error:#}")],
    })
    .await;
}

#[tokio::test]
async fn every_case_is_right_with_the_model_given() {
    assert_all(AT_ONCE, async |case| match check(&case.schema, &case.options()).await {
        Ok(report) => verdict_faults(case, &report),
        Err(error) => vec![format!("{error:#}")],
    })
    .await;
}

fn verdict_faults(case: &Case, report: &Report) -> Vec<String> {
    let of_class = |class| report.findings.iter().filter(move |finding| finding.class == class);
    let describe =
        |finding: &Finding| format!("{} on {}: {}", finding.rule, finding.object, finding.message);
    let is_asked = of_class(Class::Unproven).all(|finding| finding.question.is_some());
    let name = case.name.as_str();
    let has_term = |own: &&Finding| {
        own.message.split('$').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    if let Some(finding) = report.findings.iter().find(has_term) {
        return vec![format!("a term of the solver's shows: {}", finding.message)];
    }
    if report.verdict == Verdict::Unproven
        && (UNDECIDED.contains(&name) || ASKED.contains(&name) && is_asked)
    {
        return Vec::new();
    }
    if report.verdict != if case.leaks() { Verdict::Leaks } else { Verdict::Isolated } {
        let causes = of_class(Class::Leak).chain(of_class(Class::Unproven)).take(2).map(describe);
        return [format!("the verdict is {}", report.verdict)].into_iter().chain(causes).collect();
    }
    let is_confirmed = |leak: &&Finding| leak.witness.as_ref().is_some_and(|own| own.confirmed);
    // No witness may write to another server.
    let is_local = !case.schema.contains("CREATE FOREIGN TABLE");
    let unconfirmed = of_class(Class::Leak).filter(|leak| is_local && !is_confirmed(leak));
    let mut faults: Vec<_> =
        unconfirmed.map(|leak| format!("not confirmed: {}", describe(leak))).collect();
    let object = case.field("object");
    let blames =
        |leak: &Finding| leak.object == object || leak.affects.iter().any(|own| own == object);
    if case.leaks() && !of_class(Class::Leak).any(blames) {
        let blamed: Vec<_> = of_class(Class::Leak).map(|leak| &leak.object).collect();
        faults.push(format!("the leak is put on {blamed:?}, not on {object}"));
    }
    faults
}

fn model_faults(case: &Case, report: &Report) -> Vec<String> {
    let model = &report.model;
    let mut faults = Vec::new();
    if model.tenant_keys[0] != case.field("key") {
        faults.push(format!("the keys are {:?}", model.tenant_keys));
    }
    if model.context != case.context().to_string() {
        faults.push(format!("the context is {}", model.context));
    }
    let expected = if TWO_ROLES.contains(&case.name.as_str()) { 2 } else { 1 };
    if !model.roles.iter().any(|role| role == case.field("role")) || model.roles.len() != expected {
        faults.push(format!("the roles are {:?}", model.roles));
    }
    faults
}
