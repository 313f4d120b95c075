//! A graph's timeline.

use maud::{Markup, html};
use partywall_page::{Tone, badge, section, shorten};

use super::{Visitor, approvals, events, graphs, tasks};
use crate::console::json::exact;
use crate::console::parts::with_query;
use crate::console::view::quoting;
use crate::console::{state, time};
use crate::graphs::{GraphHead, Moment};
use crate::{Paging, Result};

/// The latest moments, or those before the cursor `before`.
pub(super) async fn of_graph(
    visitor: &Visitor,
    graph: &GraphHead,
    before: Option<String>,
) -> Result<Markup> {
    let (here, is_latest) = (graphs::path(graph.id), before.is_none());
    let paging = Paging { limit: None, after: before };
    let page =
        crate::graphs::timeline(&visitor.caller, &visitor.profile, graph.id, &paging).await?;
    let list = html! {
        ol.history.card #timeline {
            @if page.next.is_none() {
                li #submitted { (badge(Tone::Quiet, "submitted")) div { "By " bdi { (graph.created_by) } } (time(graph.created_at.0)) }
            }
            @for moment in page.items.iter().rev() { (line(graph, moment)) }
        }
        @if page.next.is_some() || !is_latest {
            nav.pager aria-label="Timeline" {
                @if let Some(next) = &page.next { a.button href={ (with_query(&here, [("before", next)])) "#timeline" } { "Earlier" } }
                @if !is_latest { a.button href={ (here) "#timeline" } { "Latest" } }
            }
        }
    };
    Ok(section("Timeline", list))
}

fn line(graph: &GraphHead, moment: &Moment) -> Markup {
    let task = html! {
        @if let Some((id, key)) = moment.task_id.zip(moment.task_key.as_ref()) { a href=(tasks::path(id)) { bdi { (key) } } }
    };
    let subject = html! { code { (exact(&moment.subject)) } };
    let words = html! {
        @match moment.kind.as_str() {
            "start" | "end" => { (task) ", attempt " (moment.subject) },
            "step" => { "The step " (subject) " of " (task) },
            "event" => a href=(events::of_graph(graph.id, &moment.subject)) { (subject) },
            _ => { a href=(approvals::path(moment.id)) { "The approval" } " of " (subject) " for " (task) },
        }
    };
    html! {
        li id={ "moment-" (moment.tie) } {
            (state(moment.state.as_deref().unwrap_or(&moment.kind)))
            div {
                (words)
                @if let Some(detail) = &moment.detail {
                    span.under {
                        @match moment.kind.as_str() { "decision" => "By ", "event" => "From ", _ => {} }
                        bdi { (quoting(&shorten(detail, 240))) }
                    }
                }
            }
            (time(moment.at.0))
        }
    }
}
