//! A task's steps, and the retry of a task that has failed.

use axum::Router;
use axum::extract::Form;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::post;
use maud::{Markup, html};
use partywall_page::{section, shorten, table};
use partywall_tenancy::Payload;
use uuid::Uuid;

use super::{Visitor, approvals, tasks};
use crate::console::json::exact;
use crate::console::parts::or_dash;
use crate::console::state;
use crate::console::view::quoting;
use crate::dispatch::{self, Done, Retry};
use crate::gate::Action;
use crate::graphs::{self, TaskDetail, TaskStep};
use crate::plane::Plane;
use crate::states::{StepState, TaskState};
use crate::{Paging, Path, Result};

pub(super) fn routes() -> Router<Plane> {
    Router::new().route("/console/task-graphs/tasks/{id}/retry", post(retry))
}

const ALL_STEPS: Paging = Paging { limit: Some(1000), after: None };

pub(super) async fn of_task(visitor: &Visitor, detail: &TaskDetail) -> Result<Markup> {
    let id = detail.task.task_id;
    let page = graphs::steps(&visitor.caller, id, &ALL_STEPS).await?;
    let may_retry = detail.task.state == TaskState::Failed
        && visitor.may(Action::TaskGraphRetry, &detail.graph_id.to_string()).await;
    let rows = html! { @for step in &page.items { (row(id, step)) } };
    Ok(html! {
        @if !page.items.is_empty() {
            (section("Steps", html! {
                (table("Steps", &["Step", "State", "Last decision", "Result"], rows))
                @if page.next.is_some() { p.muted { "The task has more steps, which the API lists." } }
            }))
        }
        @if may_retry {
            (section("Retry", html! {
                p.muted { "A step that succeeded is not repeated. One that was denied asks for approval again, and shows the denial." }
                (retry_form(visitor, id, &page.items, "task"))
            }))
        }
    })
}

pub(super) async fn retry_from_graph(visitor: &Visitor, task: Uuid) -> Result<Markup> {
    Ok(retry_form(
        visitor,
        task,
        &graphs::steps(&visitor.caller, task, &ALL_STEPS).await?.items,
        "graph",
    ))
}

fn row(task: Uuid, step: &TaskStep) -> Markup {
    let key = step.key.as_deref().map(|key| key.strip_prefix(&format!("{task}/")).unwrap_or(key));
    html! {
        tr {
            th.wrap scope="row" {
                code { (exact(&step.action)) } @if let Some(key) = key { span.under { "key " bdi { (key) } } }
                span.under { (step.id) }
            }
            td { (state(step.state)) }
            td.wrap {
                (or_dash(step.reason.as_deref().map(quoting)))
                @if let Some(id) = step.approval_id { span.under { a href=(approvals::path(id)) { "Its approval" } } }
            }
            td.wrap data-label="Result" {
                (or_dash(step.result.as_ref().map(|it| html! { code { (exact(&shorten(it.as_str(), 120))) } })))
            }
        }
    }
}

/// Each step in doubt needs an answer, so that no click repeats one unawares.
fn retry_form(visitor: &Visitor, task: Uuid, steps: &[TaskStep], page: &str) -> Markup {
    html! {
        form.actions method="post" action={ (tasks::path(task)) "/retry" } {
            (visitor.form.field())
            input type="hidden" name="page" value=(page);
            @for step in steps.iter().filter(|step| step.state == StepState::Unknown) {
                label {
                    span { "Was " code { (exact(&step.action)) } " done? Look for " code { (step.id) } }
                    select name=(step.id) required {
                        option value="" { "Choose" }
                        option value="repeat" { "No: run it again" }
                        option value="succeeded" { "Yes: go on without repeating it" }
                    }
                }
            }
            button.primary { "Retry the task" }
        }
    }
}

async fn retry(
    visitor: Visitor,
    Path(id): Path<Uuid>,
    Form(answers): Form<Vec<(String, String)>>,
) -> Result<Redirect> {
    let done = answers
        .iter()
        .filter(|(_, answer)| answer == "succeeded")
        .filter_map(|(step, _)| step.parse().ok());
    let succeeded = done.map(|step_id| Done { step_id, result: Payload::default() }).collect();
    let retried = match dispatch::retry(
        &visitor.caller,
        id,
        &Retry { succeeded, ..Retry::default() },
    )
    .await
    {
        // The second click of two. An answer about a step must not be dropped unseen, though.
        Err(error)
            if error.problem().status == StatusCode::CONFLICT
                && !answers.iter().any(|it| it.1 == "succeeded") =>
        {
            let task = graphs::task(&visitor.caller, id).await?;
            if matches!(
                task.task.state,
                TaskState::Failed | TaskState::Skipped | TaskState::Cancelled
            ) {
                return Err(error);
            }
            task
        }
        outcome => outcome?,
    };
    let from_graph = answers.iter().any(|(name, page)| name == "page" && page == "graph");
    Ok(Redirect::to(&if from_graph {
        super::graphs::path(retried.graph_id)
    } else {
        tasks::path(id)
    }))
}
