//! What the agent shows of itself: status, metrics and parked events.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;
use partywall_tenancy::limits::{BATCH_ITEMS, check_range};
use partywall_tenancy::{InstanceId, NoMembers, TenantId};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::OUTCOME_BYTES;
use crate::http::{Body, Id, Paging, Query};
use crate::journal::{Parked, Queue};
use crate::witness::Conflict;
use crate::{Agent, Error, Result, witness};

/// The query parameters of the agent's routes. No other route takes any.
pub(crate) fn parameters(route: &str) -> &'static [&'static str] {
    match route {
        "/v1/status" => &["wait_seconds"],
        "/v1/parked" => &["limit", "after"],
        _ => &[],
    }
}

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(metrics))
        .routes(routes!(list_conflicts))
        .routes(routes!(list_parked))
        .routes(routes!(discard_parked))
        .routes(routes!(retry_parked))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// How long to wait for the link.
    #[serde(default)]
    wait_seconds: u16,
}

#[derive(Serialize, ToSchema)]
struct Status {
    connected: bool,
    /// Why it is not connected.
    reason: Option<String>,
    offboarded: bool,
    control_plane: String,
    tenant_id: TenantId,
    business_instance_id: Option<InstanceId>,
    data_plane_id: Uuid,
    /// Events that are not yet delivered.
    held: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    oldest_held_at: Option<Timestamp>,
    held_completions: i64,
    held_step_reports: i64,
    /// Events that the control plane rejected.
    parked: i64,
    open_steps: i64,
    buffer_bytes: i64,
    buffer_limit_bytes: i64,
    nearly_full: bool,
    full: bool,
    disk_full: bool,
    /// Delivered events that are kept for a restore.
    kept: i64,
    kept_bytes: i64,
    /// How often the control plane was found to have lost recent data, as after a restore.
    rewinds: i64,
    audit: Witnessed,
}

#[derive(Serialize, ToSchema)]
struct Witnessed {
    /// The number of the last audit record that has been witnessed.
    witnessed: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    signed_at: Option<Timestamp>,
    conflicts: usize,
    last_conflict: Option<LastConflict>,
    /// Why the last head could not be had or trusted.
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct LastConflict {
    #[schema(value_type = Option<String>, format = DateTime)]
    noticed_at: Option<Timestamp>,
    reason: String,
}

/// Read the state of the link and the journal
#[utoipa::path(get, path = "/v1/status", tag = "status", params(Wait), responses((status = OK, body = Status)))]
async fn status(State(agent): State<Agent>, Query(wait): Query<Wait>) -> Json<Status> {
    let link =
        agent.link.wait(Instant::now() + Duration::from_secs(wait.wait_seconds.into())).await;
    let (journal, totals) = (&agent.journal, agent.journal.totals());
    let head = journal.read(witness::head).await.unwrap_or_default();
    let mut conflicts = journal.read(witness::conflicts).await.unwrap_or_default();
    let oldest_held_at = journal.read(move |db| Queue::Events.oldest(db, totals)).await;
    let audit = Witnessed {
        witnessed: head.as_ref().map_or(0, |it| it.size),
        signed_at: head.map(|it| it.signed_at),
        conflicts: conflicts.len(),
        last_conflict: conflicts
            .pop()
            .map(|it| LastConflict { noticed_at: it.noticed_at, reason: it.reason }),
        problem: agent.link.unwitnessed.read().clone(),
    };
    Json(Status {
        connected: link.is_ok(),
        reason: link.err().map(|failure| failure.reason),
        offboarded: agent.link.is_offboarded(),
        control_plane: agent.link.url().as_str().trim_end_matches('/').to_owned(),
        tenant_id: journal.owner.tenant_id.clone(),
        business_instance_id: journal.owner.business_instance_id.clone(),
        data_plane_id: journal.owner.data_plane_id,
        held: totals.events,
        oldest_held_at: oldest_held_at.unwrap_or_default(),
        held_completions: totals.completions,
        held_step_reports: totals.reports,
        parked: totals.parked,
        open_steps: totals.open_steps,
        buffer_bytes: totals.used(),
        buffer_limit_bytes: journal.limit,
        nearly_full: totals.nearly_full(journal.limit),
        full: journal.admit(OUTCOME_BYTES).is_err(),
        disk_full: totals.disk_full,
        kept: totals.kept,
        kept_bytes: totals.kept_bytes,
        rewinds: totals.rewinds.into(),
        audit,
    })
}

/// Read the counts as OpenMetrics
#[utoipa::path(get, path = "/metrics", tag = "status",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(State(agent): State<Agent>) -> Result<impl IntoResponse> {
    let (totals, limit) = (agent.journal.totals(), agent.journal.limit);
    let witnessed = agent.journal.read(witness::head).await?.map_or(0, |it| it.size.cast_signed());
    let conflicts = agent.journal.read(witness::conflicts).await?.len() as i64;
    let mut registry = Registry::with_prefix("partywall_agent");
    for (name, help, value) in [
        ("connected", "Whether the link is up", agent.link.check().is_ok().into()),
        ("offboarded", "Whether the tenant has been offboarded", agent.link.is_offboarded().into()),
        ("held_events", "Events not yet delivered", totals.events),
        ("held_completions", "Task reports not yet delivered", totals.completions),
        ("held_step_reports", "Outcomes of tasks' steps not yet delivered", totals.reports),
        ("parked_events", "Events that the control plane rejected", totals.parked),
        ("open_steps", "Steps that have not ended", totals.open_steps),
        ("buffer_bytes", "Bytes held, parked or kept for outcomes", totals.used()),
        ("buffer_limit_bytes", "Bytes at which new work pauses", limit),
        ("buffer_nearly_full", "Whether the buffer is 80% full", totals.nearly_full(limit).into()),
        ("kept_events", "Delivered events that are kept for a restore", totals.kept),
        (
            "rewinds",
            "How often the control plane was found to have lost recent data, as after a restore",
            totals.rewinds.into(),
        ),
        ("audit_witnessed", "The last audit record that has been witnessed", witnessed),
        ("audit_conflicts", "Audit checkpoints that did not extend the previous one", conflicts),
        (
            "audit_unwitnessed",
            "Whether the last audit checkpoint could not be fetched or verified",
            agent.link.unwitnessed.read().is_some().into(),
        ),
        ("disk_full", "Whether the disk has paused new work", totals.disk_full.into()),
    ] {
        registry.register(name, help, ConstGauge::<i64>::new(value));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Error::paused(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

/// List the signed heads of the audit trail that contradict each other
#[utoipa::path(get, path = "/v1/audit-conflicts", tag = "status", responses((status = OK, body = Page<Conflict>)))]
async fn list_conflicts(State(agent): State<Agent>) -> Result<Json<Page<Conflict>>> {
    Ok(Json(Page { items: agent.journal.read(witness::conflicts).await?, next: None }))
}

#[derive(Serialize, ToSchema)]
struct Page<T> {
    items: Vec<T>,
    next: Option<String>,
}

/// List the events that the control plane rejected
#[utoipa::path(get, path = "/v1/parked", tag = "events", params(Paging), responses((status = OK, body = Page<Parked>)))]
async fn list_parked(
    State(agent): State<Agent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Parked>>> {
    let limit = paging.limit.unwrap_or(100);
    check_range("limit", limit, 1..=BATCH_ITEMS)?;
    let after =
        paging.after.filter(|cursor| !cursor.is_empty()).map_or(Ok(0), |cursor| cursor.parse());
    let after =
        after.map_err(|_| Error::invalid("`after` must be the `next` of an earlier page"))?;
    let (items, more) = agent.journal.read(move |db| Parked::page(db, after, limit)).await?;
    let next = items.last().filter(|_| more).map(|last| last.position.to_string());
    Ok(Json(Page { items, next }))
}

/// Queue a parked event again
#[utoipa::path(post, path = "/v1/parked/{id}/retry", tag = "events", params(Id), responses((status = ACCEPTED)))]
async fn retry_parked(
    State(agent): State<Agent>,
    Id(id): Id,
    _: Body<Option<NoMembers>>,
) -> Result<StatusCode> {
    agent
        .journal
        .write(move |writing| writing.retry_parked(id))
        .await
        .map(|()| StatusCode::ACCEPTED)
}

/// Discard a parked event
#[utoipa::path(delete, path = "/v1/parked/{id}", tag = "events", params(Id), responses((status = NO_CONTENT)))]
async fn discard_parked(
    State(agent): State<Agent>,
    Id(id): Id,
    _: Body<Option<NoMembers>>,
) -> Result<StatusCode> {
    agent.journal.write(move |writing| writing.discard_parked(id)).await?;
    tracing::warn!("the parked event {id} was discarded on request");
    Ok(StatusCode::NO_CONTENT)
}
