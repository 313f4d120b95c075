//! The events that have arrived.

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use maud::{Markup, html};
use partywall_page::{empty, table};
use uuid::Uuid;

use super::{Visitor, graphs};
use crate::console::json::exact;
use crate::console::parts::{or_dash, typed, with_query};
use crate::console::{Section, View, json, pager, time};
use crate::events::{self, Event, EventFilter};
use crate::http::page::Order;
use crate::plane::Plane;
use crate::{Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Events", path: "/console/events" };

pub(super) fn routes() -> Router<Plane> {
    Router::new().route(SECTION.path, get(list))
}

pub(super) fn of_type(event_type: &str) -> String {
    with_query(SECTION.path, [("type", event_type)])
}

pub(super) fn of_graph(graph: Uuid, event_type: &str) -> String {
    format!("{}&graph_id={graph}", of_type(event_type))
}

async fn list(
    visitor: Visitor,
    here: Uri,
    Query(mut filter): Query<EventFilter>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    for field in [&mut filter.event_type, &mut filter.correlation_id] {
        *field = typed(field.as_ref()).map(str::to_owned);
    }
    filter.order = Some(Order::Desc);
    let page = events::list(&visitor.caller, &filter, &paging).await?;
    let is_filtered =
        filter.event_type.is_some() || filter.correlation_id.is_some() || filter.graph_id.is_some();
    let body = html! {
        form.actions.spaced role="search" action=(SECTION.path) {
            label { "Type" input name="type" value=[&filter.event_type]; }
            label { "Correlation ID" input name="correlation_id" value=[&filter.correlation_id]; }
            @if let Some(graph) = filter.graph_id { label { "Graph ID" input name="graph_id" value=(graph) readonly; } }
            button { "Find" }
            @if is_filtered { a.button href=(SECTION.path) { "Clear" } }
        }
        @if !page.items.is_empty() {
            (table(SECTION.label, &["Type", "Flow", "Data", "Time"], html! { @for event in &page.items { (row(event)) } }))
        } @else if is_filtered {
            (empty("No event matches", "A type and a correlation ID must be written in full."))
        } @else {
            (empty("No events yet", "Workloads and webhooks send them through their agent."))
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SECTION.label, body)
        .lede("What data planes and the control plane have reported, newest first."))
}

fn row(event: &Event) -> Markup {
    let data = (!event.data.is_null())
        .then(|| html! { details { summary { "Data" } (json::block(&event.data)) } });
    html! {
        tr {
            th.wrap scope="row" { (exact(&event.event_type)) span.under { "From " bdi { (exact(&event.source)) } } }
            td.wrap {
                a.id href=(with_query(SECTION.path, [("correlation_id", &event.correlation_id)])) { (exact(&event.correlation_id)) }
                @if let Some(graph) = event.graph_id { span.under { a href=(graphs::path(graph)) { "Its task graph" } } }
            }
            td.wrap.wide { (or_dash(data)) }
            td { (time(event.time.0)) }
        }
    }
}
