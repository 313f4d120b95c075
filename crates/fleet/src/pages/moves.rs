//! Tenants' moves from and to this cell.

use axum::extract::State;
use axum::http::Uri;
use maud::{Markup, html};
use partywall_control::console::{Section, View, age, named, or_dash, pager};
use partywall_control::states::MovePhase;
use partywall_control::{Error, Operator, Paging, Query, Result};
use partywall_page::{Tone, badge, code_block, empty, number, span, table};
use partywall_store::Param;
use partywall_tenancy::PLATFORM;

use crate::moves::{Move, moves};

pub(super) const SECTION: Section = Section { label: "Moves", path: "/operator/moves" };

pub(super) async fn list(
    State(operator): State<Operator>,
    here: Uri,
    Query(paging): Query<Paging>,
) -> Result<View> {
    const SQL: &str = moves!(
        "WHERE $2 IS NULL OR (started_at, tenant_id) < ($2, $3) ORDER BY started_at DESC, tenant_id DESC LIMIT $4"
    );
    let (started, tenant) = paging.after_name().split_once('/').unzip();
    let started = started.map(str::parse::<jiff::Timestamp>).transpose();
    let started = started.map_err(|_| Error::invalid("`after` must be that of an earlier page"))?;
    let params: [&dyn Param; _] = [&started, &tenant, &paging.fetch()?];
    let rows = operator.pool().query(PLATFORM, SQL, &params).await?;
    let page = paging
        .page_with(&rows, Move::from_row, |it| format!("{}/{}", it.started_at, it.tenant_id))?;
    let names = operator.names(page.items.iter().map(|it| it.tenant_id.as_str()).collect()).await?;

    let headings =
        ["Tenant", "Phase", "From and to", "#Rows compared", "#Writes paused", "Started"];
    let body = html! {
        @if page.items.is_empty() {
            (empty("No tenant has moved", html! { "A tenant keeps working while it moves." (code_block("partywall tenant move ID --to CELL --fleet fleet.toml")) }))
        } @else {
            (table(SECTION.label, &headings, html! { @for it in &page.items { (row(it, named(&names, it.tenant_id.as_str()))) } }))
        }
        (pager(&here, page.next.as_deref()))
    };
    let lede = "Of tenants that are or were in this cell, newest first.";
    Ok(View::new(SECTION.label, body).lede(lede).live(true))
}

fn row(it: &Move, tenant: Markup) -> Markup {
    let tone = match it.phase {
        MovePhase::Done => Tone::Good,
        MovePhase::Abandoned => Tone::Quiet,
        MovePhase::Copying | MovePhase::Switched => Tone::Busy,
    };
    html! {
        tr id={ "move-" (it.number) "-" (it.tenant_id) } {
            th.wrap scope="row" { (tenant) span.under { "move " (it.number) } }
            td.wrap {
                @if it.finished_at.is_some() || it.running { (badge(tone, it.phase.as_ref())) } @else {
                    (badge(Tone::Bad, "interrupted"))
                    span.under { "Its command stopped in the phase " (it.phase) ". Run it again to resume." }
                }
            }
            td.wrap { bdi { (it.from_cell) } " to " bdi { (it.to_cell) } }
            td.number data-label="Rows" { (or_dash(it.rows.map(number))) }
            td.number data-label="Writes paused" { (or_dash(it.pause_ms.map(|pause| format!("{} ms", number(pause))))) }
            td {
                (age(it.started_at))
                @if let Some(end) = it.finished_at {
                    span.under.nowrap { "took " (span(end.duration_since(it.started_at).as_secs().unsigned_abs())) }
                }
            }
        }
    }
}
