//! The proof of isolation that this replica started with.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use jiff::tz::TimeZone;
use maud::html;
use partywall_check::{Tenancy, Verdict};
use partywall_page::{Tone, facts, notice, number, section, stat, stats, table};

use crate::Operator;
use crate::console::view::sentence;
use crate::console::{Section, View, state, time};

pub(super) const SECTION: Section = Section { label: "Isolation proof", path: "/operator/proof" };

pub(super) const REPORT: &str = "/operator/proof/report";

/// The same proof as one file, for a customer's security review.
pub(super) async fn download(State(operator): State<Operator>) -> impl IntoResponse {
    let (checked_at, report) = &operator.proof;
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=isolation.html"),
    ];
    (
        headers,
        report.to_html(
            "the control plane's database",
            TimeZone::UTC.to_datetime(checked_at.0).date(),
        ),
    )
}

pub(super) async fn show(State(operator): State<Operator>) -> View {
    let (checked_at, report) = &operator.proof;
    let count = |verdict| number(report.objects.iter().filter(|it| it.verdict == verdict).count());
    let names = |names: &[String]| html! { code { (names.join(", ")) } };
    let rows = html! {
        @for object in &report.objects {
            tr {
                th scope="row" { code { (object.name) } }
                td { (state(object.verdict.to_string())) }
                td.nowrap { (object.kind.replace('_', " ")) }
                td data-label="Key" {
                    @match &object.tenancy {
                        Some(Tenancy::Keyed { column } | Tenancy::PerUser { column }) => code { (column) },
                        Some(Tenancy::Child { parents }) => { "through " (names(parents)) },
                        _ => span.muted { "–" },
                    }
                }
            }
        }
    };
    let body = html! {
        (stats(html! {
            (stat("Isolated", count(Verdict::Isolated), "No other tenant's row is in reach"))
            (stat("Shared", count(Verdict::Shared), "Not tied to a tenant"))
            (stat("Unproven", count(Verdict::Unproven), "Would stop the start"))
            (stat("Leaking", count(Verdict::Leaks), "Would stop the start"))
        }))
        (facts([
            ("Proven at this replica's start", time(checked_at.0)),
            ("For the role", names(&report.model.roles)),
            ("Tenant key", names(&report.model.tenant_keys)),
            ("Context", names(&report.model.contexts)),
        ]))
        (notice(Tone::Quiet, html! {
            "The verdict is about the enforcement plane (E3): row security stops mistakes, not somebody who can run \
             SQL and set another tenant's context. A change made to the schema since the start is not covered."
        }))
        p { a.button href=(REPORT) { "Download the full report" } }
        @if !report.assumptions.is_empty() {
            (section("Assumptions", html! { ul { @for it in &report.assumptions { li { (sentence(it)) } } } }))
        }
        (section("Objects", table("Objects", &["Name", "Verdict", "Kind", "Tenant key"], rows)))
    };
    let lede = html! { "Before it serves, each replica runs " code { "partywall check --strict" } " on its own database." };
    View::new(SECTION.label, body).state(state(report.verdict.to_string())).lede(lede)
}
