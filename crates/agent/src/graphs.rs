//! Submitting graphs and reading them. These are the control plane's own routes, and need the link.

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use crate::http::Id;
use crate::{Agent, Result};

pub(crate) fn routes() -> Router<Agent> {
    Router::new()
        .route("/v1/task-graphs", post(submit))
        .route("/v1/task-graphs/{id}", get(read))
        .route("/v1/tasks/{id}", get(read))
        .route("/v1/tasks/{id}/results", get(read))
}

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

/// Taking the id keeps the path to one of these routes.
async fn read(State(agent): State<Agent>, _: Id, uri: Uri) -> Result<Response> {
    let answer = agent.link.relay(Method::GET, path(&uri), HeaderMap::new(), Bytes::new()).await?;
    Ok(json(StatusCode::OK, answer))
}

fn path(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |it| it.as_str())
}

fn json(status: StatusCode, body: Bytes) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}
