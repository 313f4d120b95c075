//! The workloads' listener: its routes, and their description.

mod access;
mod extract;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
pub(crate) use partywall_listener::{Body, Query, bearer};
use partywall_tenancy::{Problem, check_query, openapi};
use serde_json::json;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::access::{LocalAccess, bind};
pub(crate) use self::extract::{Id, IdempotencyKey, Paging, header, traceparent};
use crate::{Agent, Error, Result};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "partywall agent",
        description = "A data plane's gate and journal. The bearer token is its local token, if it has one. \
                       An unknown member or query parameter is refused."
    ),
    components(schemas(Problem))
)]
struct Api;

pub(crate) fn workload_router(agent: Agent, access: &LocalAccess) -> Router {
    let (routes, api) = OpenApiRouter::with_openapi(Api::openapi())
        .merge(crate::events::routes())
        .merge(crate::gate::routes())
        .merge(crate::dispatch::routes())
        .merge(crate::edge::outpost::routes())
        .merge(crate::status::routes())
        .route_layer(from_fn(refuse_unknown_parameters))
        // The control plane judges their parameters.
        .merge(crate::graphs::routes())
        .split_for_parts();
    let mut api = openapi::complete(&api);
    if access.token.is_none() {
        api["security"] = json!([]);
    }
    let document = Bytes::from(openapi::text(&api));
    let describe = get(async move || ([(CONTENT_TYPE, "application/json")], document));
    finish(access.protect(routes).route("/openapi.json", describe), agent)
}

/// Adds what both listeners share: `/healthz`, and problem documents for wrong addresses.
pub(crate) fn finish(routes: Router<Agent>, agent: Agent) -> Router {
    routes
        .route("/healthz", get(async || Json(json!({"status": "ready"}))))
        .fallback(async || Error::not_found())
        .method_not_allowed_fallback(async || Error::method_not_allowed())
        .with_state(agent)
}

async fn refuse_unknown_parameters(request: Request, next: Next) -> Result<Response> {
    if let Some(query) = request.uri().query() {
        check_query(query, crate::status::parameters(request.uri().path()))
            .map_err(Error::malformed)?;
    }
    Ok(next.run(request).await)
}
