//! The cell's horizon, its sweeps, and what became of offboarded tenants.

use axum::extract::State;
use axum::http::Uri;
use maud::{Markup, html};
use partywall_page::{Tone, badge, code_block, empty, number, section, table};

use crate::console::horizon::horizon;
use crate::console::view::quoting;
use crate::console::{Section, View, age, named, or_dash, pager, state, time};
use crate::erasure::{Erasure, Verdict};
use crate::retention::sweeps::Sweep;
use crate::{Operator, Paging, Query, Result};

pub(super) const SWEEPS: Section = Section { label: "Sweeps", path: "/operator/sweeps" };
pub(super) const ERASURES: Section = Section { label: "Erasures", path: "/operator/erasures" };

pub(super) async fn sweeps(
    State(operator): State<Operator>,
    here: Uri,
    Query(paging): Query<Paging>,
) -> Result<View> {
    let page = operator.sweeps(&paging).await?;
    let names = operator.names(page.items.iter().map(|it| it.tenant_id.as_str()).collect()).await?;
    let headings = ["Dataset", "Tenant", "State", "#Removed", "Policy reference", "Started"];
    let body = html! {
        @if page.items.is_empty() {
            (empty("No sweeps yet", html! { "A dry run says what one would remove." (code_block("partywall sweep events --tenant ID --policy REFERENCE --dry-run")) }))
        } @else {
            (table(SWEEPS.label, &headings, html! { @for it in &page.items { (sweep(it, named(&names, it.tenant_id.as_str()))) } }))
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SWEEPS.label, body)
        .lede("Datasets that were removed on instruction, newest first."))
}

fn sweep(sweep: &Sweep, tenant: Markup) -> Markup {
    html! {
        tr {
            th scope="row" { (sweep.dataset) }
            td.wrap {
                (tenant)
                @if let Some(instance) = &sweep.business_instance_id { span.under.id title=(instance) { "only " (instance) } }
            }
            td { @if sweep.finished_at.is_some() { (badge(Tone::Good, "finished")) } @else { (badge(Tone::Warn, "unfinished")) } }
            td.number data-label="Removed" { (number(sweep.removed)) }
            td.wrap.wide {
                (sweep.policy_reference)
                @if !sweep.identifiers.is_empty() {
                    details {
                        summary {
                            @if sweep.removed > sweep.identifiers.len() as i64 { "The first " (sweep.identifiers.len()) " identifiers" } @else { "Identifiers" }
                        }
                        (code_block(&sweep.identifiers.join("\n")))
                    }
                }
            }
            td { (time(sweep.swept_at.0)) }
        }
    }
}

pub(super) async fn erasures(
    State(operator): State<Operator>,
    here: Uri,
    Query(paging): Query<Paging>,
) -> Result<View> {
    let page = operator.erasures(&paging).await?;
    let headings = ["Tenant", "Verdict", "Where it was looked for", "Deleted"];
    let list = html! {
        @if page.items.is_empty() {
            (empty("No tenant has been offboarded", html! { "Each one that " code { "partywall tenant offboard" } " deletes is listed here." }))
        } @else {
            (table("Offboarded tenants", &headings, html! { @for it in &page.items { (erasure(it)) } }))
        }
        (pager(&here, page.next.as_deref()))
    };
    let body = html! {
        (section("Offboarded tenants", list))
        (section("The horizon, and the default retention", horizon(&operator.horizon(None).await?)))
    };
    let lede = html! {
        "A tenant counts as erased only once " code { "partywall erasure verify" } " has found that no query, file or backup can bring it back."
    };
    Ok(View::new(ERASURES.label, body).lede(lede))
}

fn erasure(erasure: &Erasure) -> Markup {
    let found = &erasure.findings;
    let holding = found.places.iter().filter(|place| !place.clear).count();
    let places = erasure.verified_at.map(|verified| html! {
        details {
            summary { (found.places.len() - holding) " of " (found.places.len()) " places clear, " (age(verified)) }
            ul.places {
                @for place in &found.places {
                    li {
                        @if place.clear { (badge(Tone::Good, "clear")) } @else { (badge(Tone::Warn, "holds it")) }
                        div { (quoting(&place.name)) span.under { (quoting(&place.detail)) } }
                    }
                }
            }
        }
    });
    html! {
        tr {
            th.wrap scope="row" { span.id title=(erasure.tenant_id) { (erasure.tenant_id) } span.under { (erasure.policy_reference) } }
            td {
                (state(if found.verdict == Verdict::Erased { "erased" } else { "deleted" }))
                span.under {
                    @match (found.verdict, found.recoverable_until) {
                        (Verdict::Erased, _) => "dead bytes scrubbed",
                        (_, Some(until)) => { "recoverable until " span.nowrap { (until.strftime("%Y-%m-%d")) } },
                        _ if erasure.verified_at.is_none() => "not verified yet",
                        _ => "recoverable, with no known end",
                    }
                }
            }
            td.wrap.wide { (or_dash(places)) }
            td data-label="Deleted" { (time(erasure.deleted_at)) }
        }
    }
}
