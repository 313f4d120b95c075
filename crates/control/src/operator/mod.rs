//! The operator's side: its own listener, credential and database roles. The tenants' listener holds none of it.

pub(crate) mod client;
mod identity;
pub(crate) mod names;
mod platform;
pub(crate) mod tenants;

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use partywall_check::Report;
use partywall_store::{PoolOptions, Transaction, UnboundPool};
use partywall_tenancy::{PLATFORM, TenantId, Variant};
use serde_json::{Value, json};
use utoipa_axum::routes;

use crate::audit::Entry;
use crate::database::Database;
use crate::gate::Traffic;
use crate::gate::{new_revision, revise};
use crate::http::extract::bearer;
use crate::http::observe::Metrics;
use crate::identity::Keys;
use crate::plane::Plane;
use crate::record::{Time, digest};
use crate::{Config, Error, Fleet, Result, http};

/// The actor of the operator's audit records.
const ACTOR: &str = "operator";

/// What the operator's routes work with.
#[derive(Clone)]
pub struct Operator(Arc<Powers>);

#[doc(hidden)]
pub struct Powers {
    operations: UnboundPool,
    endpoint: partywall_store::Endpoint,
    publisher: UnboundPool,
    keys: Arc<Keys>,
    variant: Variant,
    outside_engine: bool,
    metrics: Arc<Metrics>,
    fleet: Option<Arc<dyn Fleet>>,
    pub(crate) traffic: Arc<Traffic>,
    /// What this start proved, and when.
    pub(crate) proof: (Time, Report),
}

impl Deref for Operator {
    type Target = Powers;

    fn deref(&self) -> &Powers {
        &self.0
    }
}

impl Operator {
    pub(crate) fn new(config: &Config, database: &Database, plane: &Plane, proof: Report) -> Self {
        let pool = |endpoint: &partywall_store::Endpoint, size| {
            let mut options = PoolOptions::default();
            (options.size, options.prepare) = (size, !config.no_prepared_statements);
            options.stall = Some(crate::database::STALL);
            UnboundPool::new(endpoint.clone(), options)
        };
        Self(Arc::new(Powers {
            operations: pool(&database.operations, 4),
            endpoint: database.operations.clone(),
            publisher: pool(&database.publisher, 1),
            keys: Arc::clone(&plane.keys),
            variant: config.database.variant(),
            outside_engine: config.pdp_url.is_some(),
            metrics: Arc::clone(&plane.metrics),
            fleet: plane.fleet.clone(),
            traffic: Arc::clone(&plane.lanes.traffic),
            proof: (Time(jiff::Timestamp::now()), proof),
        }))
    }

    /// The operations role, which reaches every tenant's rows.
    pub fn pool(&self) -> &UnboundPool {
        &self.operations
    }

    /// The keys that verify this control plane's tokens, as a JSON Web Key Set.
    pub fn public_keys(&self) -> Value {
        self.keys.current().jwks().clone()
    }

    /// A connection of that role outside any transaction, as reading the server's live statistics needs.
    pub async fn connect(&self) -> Result<tokio_postgres::Client> {
        Ok(self.endpoint.connect().await?)
    }

    /// Starts a change to one tenant, or answers 404. Every replica sees it from the commit on.
    pub async fn change(&self, tenant: &TenantId) -> Result<Transaction> {
        self.tenant(tenant).await?;
        let mut transaction = self.operations.begin(tenant.as_str()).await?;
        revise(&mut transaction).await?;
        Ok(transaction)
    }

    /// Commits a [`change`](Self::change) together with a record in the tenant's audit index.
    pub async fn record(
        &self,
        change: Transaction,
        action: &'static str,
        resource: &str,
        detail: Value,
    ) -> Result<()> {
        Entry { detail: Some(detail), ..entry(action, resource) }.commit(change).await
    }

    /// Starts a change to policies or plans that all tenants share. In it `$1` is `platform`.
    pub async fn change_platform(&self) -> Result<Transaction> {
        let mut transaction = self.operations.begin(PLATFORM).await?;
        // Waits for tenants that are being created, so that the next statement misses none.
        transaction
            .query(
                "SELECT FROM pg_advisory_xact_lock(hashtextextended('partywall platform', 0))",
                &[],
            )
            .await?;
        transaction.query(new_revision!(), &[]).await?;
        Ok(transaction)
    }
}

pub(crate) fn entry(action: &'static str, resource: &str) -> Entry {
    Entry { reason: "done by the operator".into(), ..Entry::new(ACTOR, action, resource) }
}

pub(crate) fn router(operator: Operator, fleet: Option<&dyn Fleet>, token: &str) -> Router {
    let routes = http::described()
        .routes(routes!(get_metrics))
        .routes(routes!(get_proof))
        .merge(crate::console::operator::api())
        .merge(identity::routes())
        .merge(names::routes())
        .merge(platform::routes())
        .merge(crate::retention::operator_routes())
        .merge(tenants::routes())
        .merge(fleet.map_or_else(tenants::routes_without_fleet, Fleet::routes));
    let metrics = Arc::clone(&operator.metrics);
    let guarded = http::with_description(routes)
        .route_layer(from_fn_with_state(digest(token.as_bytes()), guard));
    let pages = crate::console::operator::router(&operator, fleet);
    http::finish(guarded.merge(pages).with_state(operator), metrics)
}

async fn guard(State(expected): State<[u8; 32]>, request: Request, next: Next) -> Result<Response> {
    // Digests are compared, so the time taken says nothing about the token.
    if digest(bearer(request.headers())?.as_bytes()) != expected {
        return Err(Error::unauthenticated("this is not the operator's token"));
    }
    Ok(next.run(request).await)
}

/// Show this replica's metrics
#[utoipa::path(get, path = "/metrics", tag = "operation", responses((status = OK, body = String)))]
async fn get_metrics(State(operator): State<Operator>) -> Result<Response> {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let of_fleet = async {
        match &operator.fleet {
            Some(fleet) => fleet.gauges(&operator).await,
            None => Vec::new(),
        }
    };
    let (mut gauges, backlog) = tokio::join!(of_fleet, crate::backlog::gauges(&operator));
    gauges.extend(backlog);
    Ok(([(CONTENT_TYPE, kind)], operator.metrics.text(gauges)?).into_response())
}

/// Show the proof of isolation that this replica started with
#[utoipa::path(get, path = "/v1/proof", tag = "operation", responses((status = OK, body = Value)))]
async fn get_proof(State(operator): State<Operator>) -> Json<Value> {
    Json(json!({"checked_at": operator.proof.0, "report": operator.proof.1}))
}
