//! Triggers, and how their firings went.

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use maud::{Markup, html};
use partywall_page::{Tone, badge, code_block, counted, empty, table};

use super::{Visitor, events, graphs};
use crate::console::parts::{or_dash, with_query};
use crate::console::view::sentence;
use crate::console::{Section, View, age, json, pager};
use crate::plane::Plane;
use crate::triggers::{self, Trigger};
use crate::{Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Triggers", path: "/console/triggers" };

pub(super) fn routes() -> Router<Plane> {
    Router::new().route(SECTION.path, get(list))
}

async fn list(visitor: Visitor, here: Uri, Query(paging): Query<Paging>) -> Result<View> {
    let page = triggers::list(&visitor.caller, &paging).await?;
    let example = format!(
        "curl -X PUT {}/v1/triggers/nightly -H \"Authorization: Bearer $TOKEN\" \\\n  -d '{}'",
        visitor.caller.plane().public_url,
        r#"{"cron": "0 2 * * *", "graph": {"name": "hello", "tasks": [{"key": "greet", "action": "say.hello"}]}}"#
    );
    let headings = ["Trigger", "State", "Fires", "Submitted", "Passed over"];
    let body = html! {
        @if page.items.is_empty() {
            (empty("No triggers yet", html! { "An administrator adds one." (code_block(&example)) }))
        } @else {
            (table(SECTION.label, &headings, html! { @for trigger in &page.items { (row(trigger)) } }))
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SECTION.label, body)
        .lede("Each submits a task graph on a schedule, or for every event of a type.")
        .live(true))
}

fn row(trigger: &Trigger) -> Markup {
    let skipped = trigger.last_skip.as_ref().zip(trigger.last_skipped_at).map(|(why, at)| {
        html! {
            (counted(trigger.skipped, "time")) ", last " (age(at.0)) span.under { (sentence(why)) }
        }
    });
    html! {
        tr id={ "trigger-" (trigger.name) } {
            th.wrap scope="row" {
                (trigger.name)
                span.under { "Written by " bdi { (trigger.updated_by) } }
                details { summary { "Its graph" } (json::block(&trigger.graph)) }
            }
            td.wrap {
                @match &trigger.error {
                    _ if !trigger.enabled => (badge(Tone::Quiet, "disabled")),
                    Some(error) => { (badge(Tone::Bad, "held")) span.under { (sentence(error)) } },
                    None => (badge(Tone::Good, "enabled")),
                }
                @if trigger.queued > 0 { span.under { (counted(trigger.queued, "event")) " waiting" } }
            }
            td.wrap.wide {
                @if let Some(cron) = &trigger.cron { code.nowrap { (cron) } " " (trigger.timezone.as_deref().unwrap_or("UTC")) }
                @if let Some(next) = trigger.next_at { span.under { "Due " (age(next.0)) } }
                @if let Some(event) = &trigger.event { "On " a href=(events::of_type(event)) { code { (event) } } }
                @if let Some(source) = &trigger.event_source { span.under { "From " bdi { (source) } } }
            }
            td data-label="Submitted" {
                a href=(with_query(graphs::SECTION.path, [("trigger", &trigger.name)])) { (counted(trigger.fired, "graph")) }
                @if let Some(at) = trigger.last_fired_at { span.under { "Last " (age(at.0)) } }
            }
            td.wrap data-label="Passed over" { (or_dash(skipped)) }
        }
    }
}
