//! Task graphs: the list, one graph, and one task.

use std::collections::BTreeMap;

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use itertools::Itertools;
use maud::{Markup, html};
use partywall_page::{
    Tone, badge, code_block, counted, empty, facts, notice, number, section, shorten, table,
};
use uuid::Uuid;

use super::{Visitor, drawing, registry, steps};
use crate::console::parts::{or_dash, tone};
use crate::console::{Section, View, age, json, pager, state, time};
use crate::graphs::{self, GraphState, GraphSummary, Task};
use crate::http::page::Order;
use crate::plane::Plane;
use crate::{Paging, Path, Query, Result};

pub(super) const SECTION: Section = Section { label: "Task graphs", path: "/console/task-graphs" };

/// A task's states, in the order that a progress bar has them.
const STATES: [&str; 8] =
    ["succeeded", "failed", "skipped", "cancelled", "running", "parked", "ready", "waiting"];
const MOST_NEEDS: usize = 5;

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route(SECTION.path, get(list))
        .route("/console/task-graphs/{id}", get(show))
        .route("/console/task-graphs/tasks/{id}", get(show_task))
}

fn graph_path(id: Uuid) -> String {
    format!("{}/{id}", SECTION.path)
}

pub(super) fn task_path(task: &Task) -> String {
    path_of_task(task.task_id)
}

pub(super) fn path_of_task(id: Uuid) -> String {
    format!("{}/tasks/{id}", SECTION.path)
}

async fn list(visitor: Visitor, here: Uri, Query(paging): Query<Paging>) -> Result<View> {
    let page = graphs::list(&visitor.caller, Order::Desc, &paging).await?;
    let example = format!(
        "curl {}/v1/task-graphs -H \"Authorization: Bearer $TOKEN\" \\\n  -d '{}'",
        visitor.caller.plane().public_url,
        r#"{"name": "hello", "tasks": [{"key": "greet", "action": "say.hello"}]}"#
    );
    let rows = html! { @for graph in &page.items { (row(graph)) } };
    let body = html! {
        @if page.items.is_empty() {
            (empty("No task graphs yet", html! { "One appears here as soon as it is submitted." (code_block(&example)) }))
        } @else {
            (table(SECTION.label, &["Name", "State", "Tasks", "Submitted by", "Submitted"], rows))
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SECTION.label, body)
        .lede("The work that has been submitted, newest first.")
        .live(true))
}

fn row(graph: &GraphSummary) -> Markup {
    let head = &graph.head;
    html! {
        tr id={ "graph-" (head.id) } {
            th.wrap scope="row" { a href=(graph_path(head.id)) { (head.name) } }
            td { (state(graph.state.into())) }
            td.wide { (progress(&graph.task_counts)) }
            td.wrap data-label="By" { (head.created_by) }
            td { (age(head.created_at.0)) }
        }
    }
}

fn in_order(counts: &BTreeMap<String, i64>) -> impl Iterator<Item = (&str, i64)> {
    STATES.into_iter().filter_map(|state| Some((state, *counts.get(state)?)))
}

fn progress(counts: &BTreeMap<String, i64>) -> Markup {
    let total = counts.values().sum::<i64>().max(1) as f64;
    let begun = in_order(counts).filter(|(state, _)| !["ready", "waiting"].contains(state));
    let bars = begun.scan(0.0, |left, (state, count)| {
        let width = count as f64 * 100.0 / total;
        Some((state, std::mem::replace(left, *left + width), width))
    });
    html! {
        svg.progress aria-hidden="true" {
            @for (state, left, width) in bars {
                rect.(tone(state).class()) x=(format!("{left:.1}%")) width=(format!("{width:.1}%")) height="100%" {}
            }
        }
        span.under { (in_order(counts).map(|(state, count)| format!("{} {state}", number(count))).join(", ")) }
    }
}

async fn show(visitor: Visitor, Path(id): Path<Uuid>) -> Result<View> {
    let graph = graphs::get(&visitor.caller, id).await?;
    let (head, tasks) = (&graph.head, &graph.tasks);
    let mut counts = BTreeMap::new();
    for task in tasks {
        *counts.entry(task.state.clone()).or_default() += 1;
    }
    let rows = html! { @for task in tasks { (task_row(task)) } };
    let body = html! {
        div.tally {
            @for (state, count) in in_order(&counts) { (badge(tone(state), format!("{} {state}", number(count)))) }
        }
        (drawing::draw(tasks))
        (facts([
            ("Submitted by", html! { (head.created_by) }),
            ("Submitted", time(head.created_at.0)),
            ("Runs on", html! { @match &head.business_instance_id { Some(id) => code { (id) }, None => "Any data plane" } }),
            ("Graph ID", html! { code { (head.id) } }),
        ]))
        (section(counted(tasks.len(), "task"), table("Tasks", &["Task", "State", "Action", "Needs", "#Attempts"], rows)))
    };
    let unfinished = matches!(graph.state, GraphState::Pending | GraphState::Running);
    let view = View::new(&head.name, body).state(state(graph.state.into()));
    Ok(view.under(SECTION.label, SECTION.path).live(unfinished))
}

fn task_row(task: &Task) -> Markup {
    html! {
        tr {
            th.wrap scope="row" {
                a href=(task_path(task)) { (task.key) }
                @if let Some(error) = &task.error { span.under { (shorten(error, 120)) } }
            }
            td { (state(&task.state)) }
            td.wrap { code { (task.action) } }
            td.wrap data-label="Needs" { (needs(task, MOST_NEEDS)) }
            td.number data-label="Attempts" { (task.attempt) " of " (task.max_attempts) }
        }
    }
}

fn needs(task: &Task, most: usize) -> Markup {
    let needs = &task.needs.0;
    or_dash((!needs.is_empty()).then(|| html! {
        @for (index, key) in needs.iter().take(most).enumerate() { @if index > 0 { ", " } bdi { (key) } }
        @if needs.len() > most { " and " (number(needs.len() - most)) " more" }
    }))
}

async fn show_task(visitor: Visitor, Path(id): Path<Uuid>) -> Result<View> {
    let detail = graphs::task(&visitor.caller, id).await?;
    // The default page holds as many attempts as a task can have.
    let attempts = graphs::executions(&visitor.caller, id, &Paging::default()).await?.items;
    let task = &detail.task;
    let steps = steps::of_task(&visitor, &detail).await?;
    let rows = html! {
        @for it in &attempts {
            tr {
                th scope="row" data-label="Attempt" { (it.attempt) }
                td { (state(&it.outcome)) }
                td.wrap data-label="On" { (it.worker) }
                td { (time(it.started_at.0)) }
                td.number data-label="Took" { (format!("{:.1} s", it.ended_at.0.duration_since(it.started_at.0).as_secs_f64())) }
                td.wrap { (or_dash(it.error.as_ref())) }
            }
        }
    };
    let agent = task.agent.as_ref().map(|agent| {
        html! {
            a href=(registry::path(agent, task.agent_version)) { bdi { (agent) } }
            @if let Some(version) = task.agent_version { ", version " (version) }
        }
    });
    let headings = ["Attempt", "Outcome", "Data plane", "Started", "#Took", "Error"];
    let body = html! {
        @if let Some(error) = &task.error { (notice(Tone::Bad, error)) }
        (facts([
            ("Action", html! { code { (task.action) } }),
            ("Agent", or_dash(agent)),
            ("Needs", needs(task, usize::MAX)),
            ("Attempts started", html! { (task.attempt) " of " (task.max_attempts) }),
        ]))
        (steps)
        @if task.input.as_str() != "null" { (section("Input", json::block(&task.input))) }
        @if let Some(output) = &detail.output { (section("Output", json::block(output))) }
        @if !attempts.is_empty() { (section("Finished attempts", table("Attempts", &headings, rows))) }
    };
    let unfinished = ["waiting", "ready", "running", "parked"].contains(&task.state.as_str());
    let view = View::new(&task.key, body).state(state(&task.state));
    Ok(view.under("Its task graph", graph_path(detail.graph_id)).live(unfinished))
}
