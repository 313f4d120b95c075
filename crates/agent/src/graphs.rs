//! Submitting graphs and reading them. These are the control plane's own routes, and need the link.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::{Id, IdempotencyKey, Paging};
use crate::{Agent, Result};

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new()
        .routes(routes!(submit))
        .routes(routes!(graph))
        .routes(routes!(task))
        .routes(routes!(results))
}

/// Submit a graph
///
/// The control plane's own document describes the bodies of these routes.
#[utoipa::path(post, path = "/v1/task-graphs", tag = "graphs", params(IdempotencyKey), request_body = Object,
    responses((status = CREATED, body = Object)))]
async fn submit(
    State(agent): State<Agent>,
    uri: Uri,
    sent: HeaderMap,
    body: Bytes,
) -> Result<Response> {
    agent.link.expect_tenant()?;
    let passed_on = sent.iter().filter(|(name, _)| {
        ["idempotency-key", "traceparent", "partywall-task"].contains(&name.as_str())
    });
    let headers = passed_on.map(|(name, value)| (name.clone(), value.clone())).collect();
    let answer = agent.link.relay(Method::POST, path(&uri), headers, body).await?;
    Ok(json(StatusCode::CREATED, answer))
}

/// Read a graph
#[utoipa::path(get, path = "/v1/task-graphs/{id}", tag = "graphs", params(Id), responses((status = OK, body = Object)))]
async fn graph(State(agent): State<Agent>, id: Id, uri: Uri) -> Result<Response> {
    read(&agent, id, &uri).await
}

/// Read a task
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "graphs", params(Id), responses((status = OK, body = Object)))]
async fn task(State(agent): State<Agent>, id: Id, uri: Uri) -> Result<Response> {
    read(&agent, id, &uri).await
}

/// Read the outputs of the tasks that a task needs
#[utoipa::path(get, path = "/v1/tasks/{id}/results", tag = "graphs", params(Id, Paging), responses((status = OK, body = Object)))]
async fn results(State(agent): State<Agent>, id: Id, uri: Uri) -> Result<Response> {
    read(&agent, id, &uri).await
}

/// Taking the id keeps the path to one of these routes.
async fn read(agent: &Agent, _: Id, uri: &Uri) -> Result<Response> {
    let answer = agent.link.relay(Method::GET, path(uri), HeaderMap::new(), Bytes::new()).await?;
    Ok(json(StatusCode::OK, answer))
}

fn path(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |it| it.as_str())
}

fn json(status: StatusCode, body: Bytes) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}
