//! The gate's routes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use partywall_tenancy::limits::TEXT_BYTES;
use partywall_tenancy::{Invalid, Payload};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Answer, Ask, Outcome, Report, Step};
use crate::http::{Body, Id, IdempotencyKey};
use crate::{Agent, Error, Result};

pub(crate) fn routes() -> Router<Agent> {
    Router::new()
        .route("/v1/steps", post(begin))
        .route("/v1/steps/{id}", get(show))
        .route("/v1/steps/{id}/resume", post(resume))
        .route("/v1/steps/{id}/outcome", post(report))
}

async fn begin(
    State(agent): State<Agent>,
    IdempotencyKey(key): IdempotencyKey,
    Body(ask): Body<Ask>,
) -> Result<Answer> {
    let read_only = agent.read_only.is_match(&ask.action);
    super::begin(&agent, ask, key.as_deref(), read_only).await
}

#[derive(Deserialize)]
struct Wait {
    #[serde(default)]
    wait_seconds: u32,
}

async fn resume(State(agent): State<Agent>, Id(id): Id, Body(wait): Body<Wait>) -> Result<Answer> {
    agent.link.expect_tenant()?;
    let (until, mut step) = (super::deadline(wait.wait_seconds)?, find(&agent, id).await?);
    step.read_only &= agent.read_only.is_match(&step.request.action);
    super::decide(&agent, step, until).await
}

async fn find(agent: &Agent, id: Uuid) -> Result<Step> {
    agent.journal.read(move |db| Step::by_id(db, id)).await?.ok_or_else(Error::not_found)
}

/// What is known of a step. It is no permission to act.
#[derive(Serialize)]
struct Shown {
    step_id: Uuid,
    action: String,
    correlation_id: String,
    state: super::State,
    reason: String,
    approval_id: Option<Uuid>,
    outcome: Option<Outcome>,
    detail: Option<Payload>,
    event_id: Option<Uuid>,
}

fn shown(step: Step) -> Json<Shown> {
    let step_id = step.id();
    let Step { request, state, reason, approval_id, outcome, detail, event_id, .. } = step;
    let (action, correlation_id) = (request.action, request.correlation_id);
    Json(Shown {
        step_id,
        action,
        correlation_id,
        state,
        reason,
        approval_id,
        outcome,
        detail,
        event_id,
    })
}

async fn show(State(agent): State<Agent>, Id(id): Id) -> Result<Json<Shown>> {
    find(&agent, id).await.map(shown)
}

async fn report(
    State(agent): State<Agent>,
    Id(id): Id,
    Body(report): Body<Report>,
) -> Result<(StatusCode, Json<Shown>)> {
    if let Some(detail) = &report.detail {
        if detail.as_str().len() > TEXT_BYTES {
            return Err(Invalid::new(
                "detail",
                format!("must be at most {TEXT_BYTES} bytes of JSON"),
            )
            .into());
        }
        // In the event it sits one level deeper.
        let nested = Payload::parse(format!("[{}]", detail.as_str()));
        nested.map_err(|error| Error::invalid(error.to_string()))?.check("detail")?;
    }
    if let Some(result) = &report.result {
        result.check("result")?;
        if report.outcome != Outcome::Succeeded {
            return Err(Invalid::new("result", "is only for a step that succeeded").into());
        }
    }
    let reported = agent.journal.write(move |writing| Step::report(writing, id, &report));
    Ok((StatusCode::ACCEPTED, shown(reported.await?)))
}
