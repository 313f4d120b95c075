//! The work graph: submitting graphs of tasks, reading them and cancelling them.

mod insert;
mod list;
mod read;
mod request;
mod results;
mod spawn;
mod submit;
mod timeline;
mod waiting;
mod workflow;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

pub(crate) use self::list::{GraphFilter, GraphSummary, count, list};
pub(crate) use self::read::{
    Execution, GRAPH, GraphHead, TASK, Task, TaskDetail, TaskGraph, TaskStep, executions, get,
    graph_of, steps, task,
};
pub(crate) use self::request::NewGraph;
use self::results::TaskResult;
pub(crate) use self::results::result_bytes;
pub(crate) use self::spawn::Spawn;
pub(crate) use self::submit::{Cause, MOST_TASKS, rehearse, store, submit};
pub(crate) use self::timeline::{Moment, timeline};
pub(crate) use self::waiting::{Wait, waits};
use crate::dispatch::Retry;
use crate::gate::Caller;
use crate::http::page::{Page, Paging};
use crate::plane::Plane;
use crate::{Body, Error, Path, Query, Result, dispatch};

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_graphs, post_graph))
        .routes(routes!(post_batch))
        .routes(routes!(get_graph))
        .routes(routes!(post_cancel))
        .routes(routes!(get_task))
        .routes(routes!(get_executions))
        .routes(routes!(get_results))
        .routes(routes!(get_steps))
        .routes(routes!(post_retry))
}

/// Submit a task graph
#[utoipa::path(post, path = "/v1/task-graphs", tag = "work", request_body = NewGraph,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same as the body's `idempotency_key`"),
           ("traceparent" = Option<String>, Header, description = "Is passed on to the graph's tasks, steps and events"),
           ("Partywall-Task" = Option<Uuid>, Header, description = "The task that submits it, so that a loop of triggers through it is stopped")),
    responses((status = CREATED, body = TaskGraph)))]
async fn post_graph(
    caller: Caller,
    headers: HeaderMap,
    Body(mut graph): Body<NewGraph>,
) -> Result<(StatusCode, Json<TaskGraph>)> {
    if let Some(key) = headers.get("idempotency-key") {
        let key = std::str::from_utf8(key.as_bytes())
            .map_err(|_| Error::malformed("`Idempotency-Key` is not UTF-8"))?;
        graph.idempotency_key = Some(key.to_owned());
    }
    let created = submit(&caller, vec![graph], cause(&headers), by_task(&headers))
        .await?
        .pop()
        .ok_or_else(Error::not_found)?;
    Ok((StatusCode::CREATED, Json(created)))
}

fn cause(headers: &HeaderMap) -> Cause {
    let traceparent =
        headers.get("traceparent").and_then(|it| partywall_tenancy::traceparent(it.to_str().ok()?));
    Cause { traceparent, ..Cause::default() }
}

fn by_task(headers: &HeaderMap) -> Option<Uuid> {
    headers.get("partywall-task")?.to_str().ok()?.parse().ok()
}

#[derive(Deserialize, ToSchema)]
struct NewGraphs {
    /// At most 1,000 graphs, with 10,000 tasks in all.
    graphs: Vec<NewGraph>,
}

#[derive(Serialize, ToSchema)]
struct CreatedGraphs {
    /// In the order sent.
    graphs: Vec<TaskGraph>,
}

/// Submit several task graphs: all of them, or none
#[utoipa::path(post, path = "/v1/task-graph-batches", tag = "work", request_body = NewGraphs,
    responses((status = CREATED, body = CreatedGraphs)))]
async fn post_batch(
    caller: Caller,
    headers: HeaderMap,
    batch: Body<NewGraphs>,
) -> Result<(StatusCode, Json<CreatedGraphs>)> {
    Ok((
        StatusCode::CREATED,
        Json(CreatedGraphs {
            graphs: submit(&caller, batch.0.graphs, cause(&headers), by_task(&headers)).await?,
        }),
    ))
}

/// List task graphs
#[utoipa::path(get, path = "/v1/task-graphs", tag = "work", params(GraphFilter, Paging),
    responses((status = OK, body = Page<GraphSummary>)))]
async fn get_graphs(
    caller: Caller,
    filter: Query<GraphFilter>,
    paging: Query<Paging>,
) -> Result<Json<Page<GraphSummary>>> {
    list(&caller, &filter.0, &paging.0).await.map(Json)
}

/// Show a task graph with its tasks
#[utoipa::path(get, path = "/v1/task-graphs/{id}", tag = "work", params(("id" = Uuid, Path)),
    responses((status = OK, body = TaskGraph)))]
async fn get_graph(caller: Caller, id: Path<Uuid>) -> Result<Json<TaskGraph>> {
    get(&caller, id.0).await.map(Json)
}

/// Cancel a graph's unfinished tasks
///
/// A worker learns of it at its next heartbeat. Its task's steps are denied at once, and their approvals withdrawn.
/// A graph that has finished gets 409.
#[utoipa::path(post, path = "/v1/task-graphs/{id}/cancel", tag = "work", params(("id" = Uuid, Path)),
    responses((status = OK, body = TaskGraph)))]
async fn post_cancel(caller: Caller, id: Path<Uuid>) -> Result<Json<TaskGraph>> {
    dispatch::cancel(&caller, id.0).await.map(Json)
}

/// Show a task with its output
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "work", params(("id" = Uuid, Path)),
    responses((status = OK, body = TaskDetail)))]
async fn get_task(caller: Caller, id: Path<Uuid>) -> Result<Json<TaskDetail>> {
    task(&caller, id.0).await.map(Json)
}

/// List a task's finished attempts
#[utoipa::path(get, path = "/v1/tasks/{id}/executions", tag = "work", params(("id" = Uuid, Path), Paging),
    responses((status = OK, body = Page<Execution>)))]
async fn get_executions(
    caller: Caller,
    id: Path<Uuid>,
    paging: Query<Paging>,
) -> Result<Json<Page<Execution>>> {
    executions(&caller, id.0, &paging.0).await.map(Json)
}

/// List the outputs of the tasks that a task needs
#[utoipa::path(get, path = "/v1/tasks/{id}/results", tag = "work", params(("id" = Uuid, Path), Paging),
    responses((status = OK, body = Page<TaskResult>)))]
async fn get_results(
    caller: Caller,
    id: Path<Uuid>,
    paging: Query<Paging>,
) -> Result<Json<Page<TaskResult>>> {
    results::results(&caller, id.0, &paging.0).await.map(Json)
}

/// List a task's steps, over all its attempts
#[utoipa::path(get, path = "/v1/tasks/{id}/steps", tag = "work", params(("id" = Uuid, Path), Paging),
    responses((status = OK, body = Page<TaskStep>)))]
async fn get_steps(
    caller: Caller,
    id: Path<Uuid>,
    paging: Query<Paging>,
) -> Result<Json<Page<TaskStep>>> {
    steps(&caller, id.0, &paging.0).await.map(Json)
}

/// Run a failed task again, and then those that were skipped for it
///
/// A step that succeeded is not repeated. One that a person denied asks for approval again, and shows the denial.
#[utoipa::path(post, path = "/v1/tasks/{id}/retry", tag = "work", params(("id" = Uuid, Path)),
    request_body = Retry, responses((status = OK, body = TaskDetail)))]
async fn post_retry(
    caller: Caller,
    id: Path<Uuid>,
    retry: Body<Retry>,
) -> Result<Json<TaskDetail>> {
    dispatch::retry(&caller, id.0, &retry.0).await.map(Json)
}
