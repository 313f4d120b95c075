//! The tenant listener's routes, and what both listeners wrap theirs in.

mod described;
pub(crate) mod extract;
pub(crate) mod observe;
pub(crate) mod outbound;
pub(crate) mod page;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use partywall_listener::Rejection;
use partywall_tenancy::Problem;
use serde_json::{Value, json};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::plane::Plane;
use crate::{Error, Result};

/// Of the console's forms, which are read outside any tenant's share.
pub(crate) const FORM_BYTES: usize = 64 << 10;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "partywall control plane",
        description = "The tenant of a request is the one that its token names."
    ),
    components(schemas(Problem, page::Order))
)]
struct Api;

pub(crate) fn tenant_router(plane: Plane) -> Router {
    let routes = described()
        .routes(routes!(health))
        .merge(crate::approvals::routes())
        .merge(crate::audit::routes())
        .merge(crate::data_planes::routes())
        .merge(crate::dispatch::routes())
        .merge(crate::events::routes())
        .merge(crate::graphs::routes())
        .merge(crate::identity::routes())
        .merge(crate::instances::routes())
        .merge(crate::policy::routes())
        .merge(crate::presence::routes())
        .merge(crate::registry::routes())
        .merge(crate::retention::routes())
        .merge(crate::sharing::routes())
        .merge(crate::steps::routes())
        .merge(crate::triggers::routes())
        .merge(crate::usage::routes());
    let metrics = Arc::clone(&plane.metrics);
    let pages = crate::console::tenant::router(&plane);
    finish(with_description(routes).merge(pages).with_state(plane), metrics)
}

/// An empty router whose description has what every route shares.
pub(crate) fn described<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S> {
    OpenApiRouter::with_openapi(Api::openapi())
}

/// Adds `/openapi.json`. A route then refuses whatever that description does not give it.
pub(crate) fn with_description<S: Clone + Send + Sync + 'static>(
    routes: OpenApiRouter<S>,
) -> Router<S> {
    let (router, api) = routes.split_for_parts();
    let api = partywall_tenancy::openapi::complete(&api);
    let document = Bytes::from(partywall_tenancy::openapi::text(&api));
    let operations = Arc::new(described::Operations::of(&api));
    router
        .route_layer(axum::middleware::from_fn_with_state(operations, described::refuse_unknown))
        .route("/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], document)))
}

/// Makes every error a problem document, and adds accounts, request ids, logs and metrics.
pub(crate) fn finish(router: Router, metrics: Arc<observe::Metrics>) -> Router {
    router
        .fallback(async || Error::not_found())
        .method_not_allowed_fallback(async || Rejection::method_not_allowed())
        .layer((
            axum::middleware::from_fn_with_state(metrics, observe::observe),
            CatchPanicLayer::custom(|_| {
                Error::internal(anyhow::anyhow!("a handler panicked")).into_response()
            }),
            axum::middleware::from_fn(crate::gate::account::keep),
            DefaultBodyLimit::max(FORM_BYTES),
        ))
}

/// Say whether requests can be served
#[utoipa::path(get, path = "/healthz", tag = "operation", security(()), responses((status = OK, body = Value)))]
async fn health(State(plane): State<Plane>) -> Result<axum::Json<Value>> {
    plane.probe.ping().await?;
    Ok(axum::Json(json!({"status": "ready"})))
}
