//! The workloads' listener: its routes, and who may call them.

mod extract;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use partywall_listener::{Budget, Upload};
use partywall_tenancy::check_query;
use partywall_tenancy::limits::BODY_BYTES;
use serde_json::json;

pub(crate) use self::extract::{Body, Id, IdempotencyKey, Query, bearer, header, traceparent};
use crate::link::is_loopback;
use crate::secret::Secret;
use crate::{Agent, Error, Result};

/// Of the large bodies that workloads have under way.
const BODIES_BYTES: usize = 32 << 20;

/// What workloads may have under way. It leaves connections for `/healthz` and the edge.
#[derive(Clone)]
struct Share {
    requests: Budget,
    bodies: Budget,
}

/// `sockets` is how many connections the agent can have open.
pub(crate) fn workload_router(agent: Agent, local_token: Option<Secret>, sockets: usize) -> Router {
    let share = Share { requests: Budget::new(sockets * 3 / 4), bodies: Budget::new(BODIES_BYTES) };
    let routes = crate::events::routes()
        .merge(crate::gate::routes())
        .merge(crate::dispatch::routes())
        .merge(crate::edge::outpost::routes())
        .merge(crate::status::routes())
        .route_layer(from_fn_with_state(share.clone(), admit))
        .route_layer(from_fn(refuse_unknown_parameters))
        // The control plane judges their parameters.
        .merge(crate::graphs::routes().route_layer(from_fn_with_state(share, admit)))
        .route_layer(DefaultBodyLimit::max(BODY_BYTES))
        .route_layer(from_fn_with_state(local_token, guard));
    finish(routes, agent)
}

/// Adds what both listeners share: `/healthz`, and problem documents for wrong addresses.
pub(crate) fn finish(routes: Router<Agent>, agent: Agent) -> Router {
    routes
        .route("/healthz", get(async || Json(json!({"status": "ready"}))))
        .fallback(async || Error::not_found())
        .method_not_allowed_fallback(async || {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", "see the Allow header")
        })
        .with_state(agent)
}

async fn guard(
    State(token): State<Option<Secret>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let headers = request.headers();
    match token {
        Some(token) if !bearer(headers).is_some_and(|offered| token.is(offered)) => Err(
            Error::unauthenticated("send the agent's local token as `Authorization: Bearer TOKEN`"),
        ),
        None if from_elsewhere(headers) => Err(Error::forbidden(
            "with no local token, the agent serves only programs that address it as loopback, and no web page",
        )),
        _ => Ok(next.run(request).await),
    }
}

async fn admit(State(share): State<Share>, request: Request, next: Next) -> Result<Response> {
    let _place = share.requests.try_one().ok_or_else(|| {
        Error::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too-many-requests",
            "too many requests are under way",
        )
    })?;
    let (request, body) = request.into_parts();
    let (body, _room) = Upload::start(body).await?.finish(Some(&share.bodies)).await?;
    Ok(next.run(Request::from_parts(request, body.into())).await)
}

async fn refuse_unknown_parameters(request: Request, next: Next) -> Result<Response> {
    if let Some(query) = request.uri().query() {
        check_query(query, crate::status::parameters(request.uri().path()))
            .map_err(Error::malformed)?;
    }
    Ok(next.run(request).await)
}

/// A web page can make a browser on this machine call loopback, under its own name or across origins.
fn from_elsewhere(headers: &HeaderMap) -> bool {
    let is_local = |host| format!("http://{host}").parse().is_ok_and(|url| is_loopback(&url));
    headers.contains_key(ORIGIN) || !header(headers, HOST.as_str()).is_none_or(is_local)
}
