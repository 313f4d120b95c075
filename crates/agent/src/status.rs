//! What the agent shows of itself: status, metrics and parked events.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use partywall_tenancy::NoMembers;
use partywall_tenancy::limits::{BATCH_ITEMS, check_range};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::gate::OUTCOME_BYTES;
use crate::http::{Body, Id, Query};
use crate::journal::{Parked, Queue};
use crate::{Agent, Error, Result, witness};

/// The query parameters of the agent's routes. No other route takes any.
pub(crate) fn parameters(route: &str) -> &'static [&'static str] {
    match route {
        "/v1/status" => &["wait_seconds"],
        "/v1/parked" => &["limit", "after"],
        _ => &[],
    }
}

pub(crate) fn routes() -> Router<Agent> {
    Router::new()
        .route("/v1/status", get(status))
        .route("/metrics", get(metrics))
        .route("/v1/audit-conflicts", get(list_conflicts))
        .route("/v1/parked", get(list_parked))
        .route("/v1/parked/{id}", delete(discard_parked))
        .route("/v1/parked/{id}/retry", post(retry_parked))
}

#[derive(Deserialize)]
struct Wait {
    #[serde(default)]
    wait_seconds: u16,
}

async fn status(State(agent): State<Agent>, Query(wait): Query<Wait>) -> Json<Value> {
    let link =
        agent.link.wait(Instant::now() + Duration::from_secs(wait.wait_seconds.into())).await;
    let (journal, totals) = (&agent.journal, agent.journal.totals());
    let head = journal.read(witness::head).await.unwrap_or_default();
    let conflicts = journal.read(witness::conflicts).await.unwrap_or_default();
    let audit = json!({
        "witnessed": head.as_ref().map_or(0, |it| it.size),
        "signed_at": head.map(|it| it.signed_at),
        "conflicts": conflicts.len(),
        "last_conflict": conflicts.last().map(|it| json!({"noticed_at": it.noticed_at, "reason": it.reason})),
        "problem": *agent.link.unwitnessed.read(),
    });
    Json(json!({
        "audit": audit,
        "rewinds": totals.rewinds,
        "kept": totals.kept,
        "kept_bytes": totals.kept_bytes,
        "connected": link.is_ok(),
        "offboarded": agent.link.is_offboarded(),
        "held": totals.events,
        "reason": link.err().map(|failure| failure.reason),
        "control_plane": agent.link.url().as_str().trim_end_matches('/'),
        "tenant_id": journal.owner.tenant_id,
        "business_instance_id": journal.owner.business_instance_id,
        "data_plane_id": journal.owner.data_plane_id,
        "oldest_held_at": journal.read(move |db| Queue::Events.oldest(db, totals)).await.unwrap_or_default(),
        "held_completions": totals.completions,
        "held_step_reports": totals.reports,
        "parked": totals.parked,
        "open_steps": totals.open_steps,
        "buffer_bytes": totals.used(),
        "buffer_limit_bytes": journal.limit,
        "nearly_full": totals.nearly_full(journal.limit),
        "full": journal.admit(OUTCOME_BYTES).is_err(),
        "disk_full": totals.disk_full,
    }))
}

async fn metrics(State(agent): State<Agent>) -> Result<impl IntoResponse> {
    let (totals, limit) = (agent.journal.totals(), agent.journal.limit);
    let witnessed = agent.journal.read(witness::head).await?.map_or(0, |it| it.size.cast_signed());
    let conflicts = agent.journal.read(witness::conflicts).await?.len() as i64;
    let mut registry = Registry::with_prefix("partywall_agent");
    for (name, help, value) in [
        ("connected", "Whether the link is up", agent.link.check().is_ok().into()),
        ("offboarded", "Whether the tenant is gone", agent.link.is_offboarded().into()),
        ("held_events", "Events not yet delivered", totals.events),
        ("held_completions", "Task reports not yet delivered", totals.completions),
        ("held_step_reports", "Outcomes of tasks' steps not yet delivered", totals.reports),
        ("parked_events", "Events that the control plane rejected", totals.parked),
        ("open_steps", "Intents that have not ended", totals.open_steps),
        ("buffer_bytes", "Bytes held, parked or kept for outcomes", totals.used()),
        ("buffer_limit_bytes", "Bytes at which new work pauses", limit),
        ("buffer_nearly_full", "Whether the buffer is 80% full", totals.nearly_full(limit).into()),
        ("kept_events", "Delivered events that are kept for a restore", totals.kept),
        (
            "rewinds",
            "How often the control plane was found to have gone back",
            totals.rewinds.into(),
        ),
        ("audit_witnessed", "The last audit record that has been witnessed", witnessed),
        ("audit_conflicts", "Heads of the audit trail that did not extend the last", conflicts),
        (
            "audit_unwitnessed",
            "Whether the last head could not be had or trusted",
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

async fn list_conflicts(State(agent): State<Agent>) -> Result<Json<Value>> {
    Ok(Json(json!({"items": agent.journal.read(witness::conflicts).await?, "next": null})))
}

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
    after: Option<String>,
}

#[derive(Serialize)]
struct Page {
    items: Vec<Parked>,
    next: Option<String>,
}

async fn list_parked(
    State(agent): State<Agent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page>> {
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

async fn discard_parked(
    State(agent): State<Agent>,
    Id(id): Id,
    _: Body<Option<NoMembers>>,
) -> Result<StatusCode> {
    agent.journal.write(move |writing| writing.discard_parked(id)).await?;
    tracing::warn!("the parked event {id} was discarded on request");
    Ok(StatusCode::NO_CONTENT)
}
