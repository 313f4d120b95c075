//! Each data plane's link and backlog.

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use maud::{Markup, html};
use partywall_page::{Tone, badge, bytes, code_block, counted, empty, number, shorten, table};
use partywall_tenancy::LinkReport;

use super::Visitor;
use crate::console::parts::use_of;
use crate::console::{Section, View, age, pager, time};
use crate::data_planes::{self, DataPlane};
use crate::plane::Plane;
use crate::{Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Data planes", path: "/console/data-planes" };

pub(super) fn routes() -> Router<Plane> {
    Router::new().route(SECTION.path, get(list))
}

async fn list(visitor: Visitor, here: Uri, Query(paging): Query<Paging>) -> Result<View> {
    let page = data_planes::list(&visitor.caller, &paging).await?;
    let command = format!(
        "partywall agent --control-plane {} \\\n  --token-file FILE --data-dir DIR",
        visitor.caller.plane().public_url
    );
    let headings = ["Data plane", "Link", "#Events held", "#Rejected", "Buffer", "Version"];
    let body = html! {
        @if page.items.is_empty() {
            (empty("No data plane has reported", html! { "Start an agent beside your workloads." (code_block(&command)) }))
        } @else {
            (table(SECTION.label, &headings, html! { @for plane in &page.items { (row(plane)) } }))
        }
        (pager(&here, page.next.as_deref()))
    };
    let lede = format!(
        "Figures are from each agent's last report. One that is silent for {} seconds counts as disconnected: \
         it holds its events and pauses its steps.",
        LinkReport::SILENCE_SECONDS
    );
    Ok(View::new(SECTION.label, body).lede(lede).live(true))
}

fn row(plane: &DataPlane) -> Markup {
    let report = &plane.report;
    html! {
        tr id={ "plane-" (plane.id) } {
            th.wrap scope="row" {
                @if report.name.is_empty() { (plane.subject) } @else { (report.name) }
                @if let Some(instance) = &plane.business_instance_id { span.under.id title=(instance) { (instance) } }
            }
            td {
                @if plane.connected { (badge(Tone::Good, "connected")) } @else { (badge(Tone::Bad, "disconnected")) }
                span.under.nowrap { "reported " (age(plane.reported_at.0)) }
            }
            @if plane.connected { (backlog(report)) } @else {
                td.wrap.wide colspan="3" {
                    "What it holds is unknown since " (time(plane.reported_at.0))
                    @if report.held > 0 || report.parked > 0 {
                        span.under { "It then held " (counted(report.held, "event")) ", and " (number(report.parked)) " rejected." }
                    }
                }
            }
            td data-label="Version" { (shorten(&report.version, 24)) }
        }
    }
}

fn backlog(report: &LinkReport) -> Markup {
    let [used, limit] = [report.buffer_bytes, report.buffer_limit_bytes]
        .map(|it| it.try_into().unwrap_or(i64::MAX));
    html! {
        td.number data-label="Held" {
            (number(report.held))
            @if let Some(oldest) = report.oldest_held_at { span.under { "oldest " (age(oldest)) } }
        }
        td.number data-label="Rejected" { @if report.parked > 0 { (badge(Tone::Warn, number(report.parked))) } @else { "0" } }
        td.nowrap.wide data-label="Buffer" {
            (bytes(report.buffer_bytes))
            @if limit > 0 { span.under { (use_of(used, Some(limit), |it| bytes(it.unsigned_abs()))) } }
        }
    }
}
