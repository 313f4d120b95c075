//! A function that is proved stands in for its body, but never hides a leak in its caller.

use itertools::Itertools;
use partywall_check::{Report, Verdict};

use crate::questions::{TENANT, plain, tables};

fn function(name: &str, statements: &str) -> String {
    format!(
        "create function {name}(wanted text) returns bigint language plpgsql security definer
            set search_path = pg_catalog, pg_temp as $$ begin {statements}; end $$;"
    )
}

/// Functions `f0` to `f30`. Each calls the two before it, which makes a million calls in all.
fn ladder(first: &str) -> String {
    let rung = |n: usize| {
        let calls =
            format!("return public.f{}(wanted) + public.f{}(wanted)", n - 1, n.saturating_sub(2));
        function(&format!("f{n}"), &calls)
    };
    tables(&["notes"], &format!("tenant_id = {TENANT}"))
        + &function("f0", first)
        + &(1..=30).map(rung).join("")
}

fn own_count() -> String {
    format!(
        "return (select count(*) from public.notes where body = wanted and tenant_id = {TENANT})"
    )
}

fn verdict(report: &Report, name: &str) -> Verdict {
    report.objects.iter().find(|own| own.name == format!("public.{name}")).unwrap().verdict
}

#[tokio::test]
async fn calls_that_double_at_each_level_are_proved() {
    let report = plain(&ladder(&own_count())).await;
    assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.findings);
}

#[tokio::test]
async fn a_caller_that_reaches_another_tenant_through_a_proved_function_is_not_isolated() {
    let callers = [
        ("passes_a_value", "return public.f2((select min(body) from public.notes))"),
        (
            "calls_on_a_condition",
            "if exists (select from public.notes where body = wanted) then return public.f2('a'); end if; return 0",
        ),
        (
            "uses_the_result",
            "return (select count(*) from public.notes where length(body) = public.f2(wanted))",
        ),
        ("trusts_two_calls_to_agree", "if public.f2('a') = 7 then return 0; end if;
            if public.f2('a') = 7 then return (select count(*) from public.notes); end if; return 0"),
        (
            "sets_the_tenant",
            "perform set_config('app.tenant_id', wanted, true); return public.f2('a')",
        ),
    ];
    let functions = callers.map(|(name, body)| function(name, body)).concat();
    let report = plain(&(ladder(&own_count()) + &functions)).await;
    assert_eq!(verdict(&report, "f30"), Verdict::Isolated);
    for (name, _) in callers {
        assert_ne!(verdict(&report, name), Verdict::Isolated, "{name}");
    }
}

#[tokio::test]
async fn a_callee_that_leaks_or_that_the_role_cannot_call_is_run_in_place() {
    let schema = tables(&["notes"], &format!("tenant_id = {TENANT}"))
        + &function("f0", "return (select count(*) from public.notes where body = wanted)")
        + &function("f1", "return public.f0(wanted)")
        + &function("f2", "return public.f1(wanted)");
    for grants in ["", "revoke all on function f0, f1 from public"] {
        assert_eq!(
            verdict(&plain(&format!("{schema}{grants}")).await, "f2"),
            Verdict::Leaks,
            "{grants}"
        );
    }
}
