//! The gate's routes.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use partywall_tenancy::limits::{TEXT_BYTES, check_name};
use partywall_tenancy::{Invalid, Payload};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use super::{Answer, Ask, Awaiting, GoAhead, Outcome, Report, Step, StepProblem};
use crate::http::{Body, Id, IdempotencyKey};
use crate::{Agent, Error, Result};

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new()
        .routes(routes!(begin))
        .routes(routes!(show))
        .routes(routes!(resume))
        .routes(routes!(report))
        .routes(routes!(report_unknown))
}

/// Ask whether a step may go ahead
///
/// Only 201 means go ahead. 403 is a rejection, 409 a step that has ended, and 503 a pause.
#[utoipa::path(post, path = "/v1/steps", tag = "steps", params(IdempotencyKey), request_body = Ask,
    responses((status = CREATED, description = "Go ahead", body = GoAhead),
        (status = ACCEPTED, description = "It awaits approval", body = Awaiting),
        (status = FORBIDDEN, description = "It is rejected", body = StepProblem, content_type = "application/problem+json"),
        (status = CONFLICT, description = "It has ended", body = StepProblem, content_type = "application/problem+json")))]
async fn begin(
    State(agent): State<Agent>,
    IdempotencyKey(key): IdempotencyKey,
    Body(ask): Body<Ask>,
) -> Result<Answer> {
    // No tool is called without a live decision, since it may need an approval that was never asked for.
    let read_only = !ask.tool && agent.read_only.is_match(&ask.action);
    super::begin(&agent, ask, key.as_deref(), read_only).await
}

#[derive(Deserialize, ToSchema)]
struct Wait {
    #[serde(default)]
    #[schema(maximum = 3600)]
    wait_seconds: u32,
}

/// Ask again about a step
#[utoipa::path(post, path = "/v1/steps/{id}/resume", tag = "steps", params(Id), request_body = Option<Wait>,
    responses((status = CREATED, description = "Go ahead", body = GoAhead),
        (status = ACCEPTED, description = "It awaits approval", body = Awaiting),
        (status = FORBIDDEN, description = "It is rejected", body = StepProblem, content_type = "application/problem+json"),
        (status = CONFLICT, description = "It has ended", body = StepProblem, content_type = "application/problem+json")))]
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
#[derive(Serialize, ToSchema)]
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

/// Read what is known of a step
#[utoipa::path(get, path = "/v1/steps/{id}", tag = "steps", params(Id), responses((status = OK, body = Shown)))]
async fn show(State(agent): State<Agent>, Id(id): Id) -> Result<Json<Shown>> {
    find(&agent, id).await.map(shown)
}

/// Report how a step ended
#[utoipa::path(post, path = "/v1/steps/{id}/outcome", tag = "steps", params(Id), request_body = Report,
    responses((status = ACCEPTED, body = Shown)))]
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

#[derive(Deserialize, ToSchema)]
struct Doubt {
    /// What happened, such as `the server ended`.
    reason: String,
}

/// Report that nobody knows how a step ended
#[utoipa::path(post, path = "/v1/steps/{id}/unknown", tag = "steps", params(Id), request_body = Doubt,
    responses((status = ACCEPTED, body = Shown)))]
async fn report_unknown(
    State(agent): State<Agent>,
    Id(id): Id,
    Body(Doubt { reason }): Body<Doubt>,
) -> Result<(StatusCode, Json<Shown>)> {
    check_name("reason", &reason)?;
    let ended = agent.journal.write(move |writing| Step::report_unknown(writing, id, &reason));
    Ok((StatusCode::ACCEPTED, shown(ended.await?)))
}
