//! One task, and why it waits.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use partywall_page::{Tone, counted, facts, notice, number, section, table};
use uuid::Uuid;

use super::{Visitor, approvals, data_planes, registry, steps, usage};
use crate::console::parts::or_dash;
use crate::console::{View, json, state, time};
use crate::graphs::{self, Task, Wait};
use crate::plane::Plane;
use crate::states::WaitReason;
use crate::{Paging, Path, Result};

pub(super) fn routes() -> Router<Plane> {
    Router::new().route("/console/task-graphs/tasks/{id}", get(show))
}

pub(super) fn path(id: Uuid) -> String {
    format!("{}/tasks/{id}", super::graphs::SECTION.path)
}

pub(super) fn why_waiting(task: &Task, wait: &Wait) -> Markup {
    let until = html! { @if let Some(until) = wait.until { (time(until.0)) } };
    html! {
        @match (wait.reason, wait.approval_id) {
            (WaitReason::Needs, _) => { "Waits for " (counted(wait.unmet, "task")) " to succeed." },
            (WaitReason::Approval, Some(id)) => { "Waits for " a href=(approvals::path(id)) { "an approval" } "." },
            (WaitReason::Approval, None) => "Waits for an approval.",
            (WaitReason::NotBefore, _) => { "Waits for its start time, " (until) "." },
            (WaitReason::Backoff, _) => { "Is tried again at " (until) "." },
            (WaitReason::Quota, _) => { "Waits because this month's " a href=(usage::SECTION.path) { "quota of executions" } " is used up." },
            (WaitReason::Concurrency, _) => { "Waits for its turn at the concurrency key " code { (or_dash(task.concurrency_key.as_ref())) } "." },
            (WaitReason::NoWorker, _) => {
                "No worker of a connected " a href=(data_planes::SECTION.path) { "data plane" } " asks for " code { (task.action) } "."
            },
            (WaitReason::Worker, _) => "Waits for a worker to be free.",
        }
    }
}

pub(super) fn needs(task: &Task, most: usize) -> Markup {
    let needs = &task.needs.0;
    or_dash((!needs.is_empty()).then(|| html! {
        @for (index, key) in needs.iter().take(most).enumerate() { @if index > 0 { ", " } bdi { (key) } }
        @if needs.len() > most { " and " (number(needs.len() - most)) " more" }
    }))
}

async fn show(visitor: Visitor, Path(id): Path<Uuid>) -> Result<View> {
    let detail = graphs::task(&visitor.caller, id).await?;
    // The default page holds as many attempts as a task can have.
    let attempts = graphs::executions(&visitor.caller, id, &Paging::default()).await?.items;
    let task = &detail.task;
    let steps = steps::of_task(&visitor, &detail).await?;
    let rows = html! {
        @for it in &attempts {
            tr {
                th scope="row" data-label="Attempt" { (it.attempt) }
                td { (state(it.outcome)) }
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
    let settings = [
        task.spawned_by.as_ref().map(|key| ("Spawned by", html! { bdi { (key) } })),
        (task.priority != 0).then(|| ("Priority", html! { (task.priority) })),
        task.not_before.map(|at| ("Not before", time(at.0))),
        (task.concurrency_key.as_ref().zip(task.concurrency_limit)).map(|(key, limit)| {
            ("Concurrency", html! { code { (key) } ", " (number(limit)) " at once" })
        }),
    ];
    let headings = ["Attempt", "Outcome", "Data plane", "Started", "#Took", "Error"];
    let body = html! {
        @if let Some(error) = &task.error { (notice(Tone::Bad, error)) }
        @if let Some(wait) = &detail.waiting { (notice(Tone::Busy, why_waiting(task, wait))) }
        (facts([
            ("Action", html! { code { (task.action) } }),
            ("Agent", or_dash(agent)),
            ("Needs", needs(task, usize::MAX)),
            ("Attempts started", html! { (task.attempt) " of " (task.max_attempts) }),
        ].into_iter().chain(settings.into_iter().flatten())))
        (steps)
        @if task.input.as_str() != "null" { (section("Input", json::block(&task.input))) }
        @if let Some(output) = &detail.output { (section("Output", json::block(output))) }
        @if !attempts.is_empty() { (section("Finished attempts", table("Attempts", &headings, rows))) }
    };
    let unfinished = !task.state.is_finished();
    let view = View::new(&task.key, body).state(state(task.state));
    Ok(view.under(&detail.graph_name, super::graphs::path(detail.graph_id)).live(unfinished))
}
