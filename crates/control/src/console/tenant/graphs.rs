//! One task graph, and what a person can do about it.

use std::collections::BTreeMap;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::{get, post};
use itertools::Itertools;
use maud::{Markup, html};
use partywall_page::{badge, counted, facts, number, section, shorten, table};
use serde::Deserialize;
use uuid::Uuid;

use super::{Visitor, drawing, graph_list, registry, steps, tasks, timeline};
use crate::console::parts::{tone, with_query};
use crate::console::{Section, View, pager, state, time};
use crate::gate::Action;
use crate::graphs::{self, GraphHead, Task, TaskGraph, Wait};
use crate::plane::Plane;
use crate::states::{GraphState, TaskState};
use crate::{Path, Query, Result, dispatch};

pub(super) const SECTION: Section = Section { label: "Task graphs", path: "/console/task-graphs" };

const MOST_NEEDS: usize = 5;
const MOST_FAILURES: usize = 3;
const PAGE: usize = 100;

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route(SECTION.path, get(graph_list::list))
        .route("/console/task-graphs/{id}", get(show))
        .route("/console/task-graphs/{id}/cancel", post(cancel))
}

pub(crate) fn path(id: Uuid) -> String {
    format!("{}/{id}", SECTION.path)
}

/// Which tasks the table lists, and which part of the timeline follows.
#[derive(Deserialize)]
struct Shown {
    state: Option<TaskState>,
    #[serde(default)]
    after: usize,
    before: Option<String>,
}

async fn show(
    visitor: Visitor,
    here: Uri,
    Path(id): Path<Uuid>,
    Query(shown): Query<Shown>,
) -> Result<View> {
    let graph = graphs::get(&visitor.caller, id).await?;
    let mut counts = BTreeMap::<_, i64>::new();
    for task in &graph.tasks {
        *counts.entry(task.state).or_default() += 1;
    }
    let chosen = graph
        .tasks
        .iter()
        .filter(|task| shown.state.is_none_or(|it| it == task.state))
        .collect_vec();
    let listed = chosen.iter().copied().skip(shown.after).take(PAGE).collect_vec();
    let next = Some(shown.after.saturating_add(PAGE)).filter(|next| *next < chosen.len());
    let waits = graphs::waits(&visitor.caller, id, listed.iter().copied()).await?;
    let unfinished = matches!(graph.state, GraphState::Pending | GraphState::Running);
    let may_cancel = unfinished && visitor.may(Action::TaskGraphCancel, &id.to_string()).await;

    let rows = html! { @for task in &listed { (task_row(task, waits.get(&task.task_id))) } };
    let title = html! { (counted(chosen.len(), "task")) @if let Some(state) = &shown.state { " " (state) } };
    let body = html! {
        div.tally {
            @for (state, count) in counts {
                a href={ (with_query(&path(id), [("state", state)])) "#tasks" } { (badge(tone(state), format!("{} {state}", number(count)))) }
            }
        }
        div { (failures(&visitor, &graph).await?) }
        (drawing::draw(&graph.tasks))
        (origin(&graph.head))
        div { @if may_cancel { (cancel_form(&visitor, id)) } }
        (section(title, html! {
            div #tasks { (table("Tasks", &["Task", "State", "Action", "Needs", "#Attempts"], rows)) }
            (pager(&here, next.map(|it| it.to_string()).as_deref()))
            @if shown.state.is_some() { p { a href={ (path(id)) "#tasks" } { "Show all tasks" } } }
        }))
        (timeline::of_graph(&visitor, &graph.head, shown.before).await?)
    };
    let view = View::new(&graph.head.name, body).state(state(graph.state));
    Ok(view.under(SECTION.label, SECTION.path).live(unfinished))
}

fn origin(head: &GraphHead) -> Markup {
    let workflow = head.workflow.as_ref().map(|id| {
        html! {
            a href=(registry::path(id, head.workflow_version)) { bdi { (id) } }
            @if let Some(version) = head.workflow_version { ", version " (version) }
        }
    });
    let always = [
        ("Submitted by", html! { (head.created_by) }),
        ("Submitted", time(head.created_at.0)),
        (
            "Runs on",
            html! { @match &head.business_instance_id { Some(id) => code { (id) }, None => "Any data plane" } },
        ),
        ("Graph ID", html! { code { (head.id) } }),
    ];
    let trace = head.traceparent.as_ref().map(|it| ("Trace", html! { code { (it) } }));
    facts(workflow.map(|it| ("Workflow", it)).into_iter().chain(always).chain(trace))
}

/// The first tasks that have failed, each with its retry.
async fn failures(visitor: &Visitor, graph: &TaskGraph) -> Result<Markup> {
    let may_retry = graph.tasks.iter().all(|task| task.state != TaskState::Cancelled)
        && visitor.may(Action::TaskGraphRetry, &graph.head.id.to_string()).await;
    let mut cards = Vec::new();
    for task in
        graph.tasks.iter().filter(|task| task.state == TaskState::Failed).take(MOST_FAILURES)
    {
        cards.push(html! {
            div.notice.bad.failure id={ "failure-" (task.task_id) } {
                div {
                    a href=(tasks::path(task.task_id)) { bdi { (task.key) } } " failed"
                    @if let Some(error) = &task.error { ": " bdi { (shorten(error, 400)) } }
                    @if may_retry { (steps::retry_from_graph(visitor, task.task_id).await?) }
                }
            }
        });
    }
    Ok(html! { @for card in cards { (card) } })
}

fn cancel_form(visitor: &Visitor, id: Uuid) -> Markup {
    html! {
        details.confirm {
            summary { "Cancel this graph" }
            form.actions method="post" action={ (path(id)) "/cancel" } {
                (visitor.form.field())
                p.muted { "Its unfinished tasks stop, and cannot be retried. What they have done stays done." }
                button { "Cancel its unfinished tasks" }
            }
        }
    }
}

async fn cancel(visitor: Visitor, Path(id): Path<Uuid>) -> Result<Redirect> {
    if let Err(error) = dispatch::cancel(&visitor.caller, id).await {
        // The second click of two finds done what it asks for.
        let is_done = error.problem().status == StatusCode::CONFLICT
            && graphs::get(&visitor.caller, id).await?.state == GraphState::Cancelled;
        if !is_done {
            return Err(error);
        }
    }
    Ok(Redirect::to(&path(id)))
}

fn task_row(task: &Task, wait: Option<&Wait>) -> Markup {
    html! {
        tr {
            th.wrap scope="row" {
                a href=(tasks::path(task.task_id)) { (task.key) }
                @if let Some(parent) = &task.spawned_by { span.under { "Spawned by " bdi { (parent) } } }
                @if let Some(error) = &task.error { span.under { (shorten(error, 120)) } }
                @if let Some(wait) = wait { span.under { (tasks::why_waiting(task, wait)) } }
            }
            td { (state(task.state)) }
            td.wrap { code { (task.action) } }
            td.wrap data-label="Needs" { (tasks::needs(task, MOST_NEEDS)) }
            td.number data-label="Attempts" { (task.attempt) " of " (task.max_attempts) }
        }
    }
}
