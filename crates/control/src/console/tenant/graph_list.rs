//! The list of task graphs, with its search and its counts by state.

use std::collections::BTreeMap;

use axum::http::Uri;
use itertools::Itertools;
use maud::{Markup, html};
use partywall_page::{code_block, empty, number, table};
use strum::IntoEnumIterator;

use super::Visitor;
use super::graphs::{SECTION, path};
use crate::console::parts::{tabs, tone, typed, with_query};
use crate::console::{View, age, pager, state};
use crate::graphs::{self, GraphFilter, GraphSummary};
use crate::http::page::Order;
use crate::states::{GraphState, TaskState};
use crate::{Paging, Query, Result};

pub(super) async fn list(
    visitor: Visitor,
    here: Uri,
    Query(mut filter): Query<GraphFilter>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    filter.search = typed(filter.search.as_ref()).map(str::to_owned);
    filter.order = Some(Order::Desc);
    let page = graphs::list(&visitor.caller, &filter, &paging).await?;
    let counts = graphs::count(&visitor.caller, &filter).await?;
    let example = format!(
        "curl {}/v1/task-graphs -H \"Authorization: Bearer $TOKEN\" \\\n  -d '{}'",
        visitor.caller.plane().public_url,
        r#"{"name": "hello", "tasks": [{"key": "greet", "action": "say.hello"}]}"#
    );
    let is_searched = filter.search.is_some() || filter.trigger.is_some();
    let rows = html! { @for graph in &page.items { (row(graph)) } };
    let body = html! {
        @if !is_searched && counts.values().all(|count| *count == 0) {
            (empty("No task graphs yet", html! { "One appears here as soon as it is submitted." (code_block(&example)) }))
        } @else {
            form.actions.spaced role="search" action=(SECTION.path) {
                label { "Name or ID" input type="search" name="search" value=[&filter.search]; }
                @if let Some(state) = filter.state { input type="hidden" name="state" value=(<&str>::from(state)); }
                @if let Some(trigger) = &filter.trigger { label { "Trigger" input name="trigger" value=(trigger) readonly; } }
                button { "Find" }
                @if is_searched { a.button href=(SECTION.path) { "Clear" } }
            }
            (states(&filter, &counts))
            @if page.items.is_empty() {
                (empty("No task graph matches", "Try another state, or another part of its name."))
            } @else {
                (table(SECTION.label, &["Name", "State", "Tasks", "Submitted by", "Submitted"], rows))
            }
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SECTION.label, body)
        .lede("The work that has been submitted, newest first.")
        .live(true))
}

fn states(filter: &GraphFilter, counts: &BTreeMap<GraphState, i64>) -> Markup {
    let tab = |state: Option<GraphState>| {
        let name = state.map(<&str>::from);
        let count: i64 = counts
            .iter()
            .filter(|(it, _)| state.is_none_or(|state| state == **it))
            .map(|it| it.1)
            .sum();
        let query = [
            ("state", name),
            ("search", filter.search.as_deref()),
            ("trigger", filter.trigger.as_deref()),
        ];
        let query = query.into_iter().filter_map(|(name, value)| Some((name, value?)));
        (
            format!("{} {}", number(count), name.unwrap_or("in all")),
            with_query(SECTION.path, query),
            state == filter.state,
        )
    };
    tabs("Which graphs", [None].into_iter().chain(GraphState::iter().map(Some)).map(tab))
}

fn row(graph: &GraphSummary) -> Markup {
    let head = &graph.head;
    html! {
        tr id={ "graph-" (head.id) } {
            th.wrap scope="row" { a href=(path(head.id)) { (head.name) } }
            td { (state(graph.state)) }
            td.wide { (progress(&graph.task_counts)) }
            td.wrap data-label="By" { (head.created_by) }
            td { (age(head.created_at.0)) }
        }
    }
}

fn progress(counts: &BTreeMap<TaskState, i64>) -> Markup {
    let total = counts.values().sum::<i64>().max(1) as f64;
    let begun =
        counts.iter().filter(|(state, _)| !matches!(state, TaskState::Ready | TaskState::Waiting));
    let bars = begun.scan(0.0, |left, (state, &count)| {
        let width = count as f64 * 100.0 / total;
        Some((state, std::mem::replace(left, *left + width), width))
    });
    html! {
        svg.progress aria-hidden="true" {
            @for (state, left, width) in bars {
                rect.(tone(state).class()) x=(format!("{left:.1}%")) width=(format!("{width:.1}%")) height="100%" {}
            }
        }
        span.under { (counts.iter().map(|(state, &count)| format!("{} {state}", number(count))).join(", ")) }
    }
}
