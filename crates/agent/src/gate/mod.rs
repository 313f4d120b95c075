//! The gate: intent on disk, live decision, and the permission on disk before the workload hears it.

mod decision;
mod intent;
mod refusals;
mod routes;
mod step;

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use partywall_tenancy::limits::{WAIT_SECONDS, check_range};
use partywall_tenancy::{Lease, Payload, StepDecision, StepRequest};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;
use uuid::Uuid;

pub(crate) use self::refusals::forget_old as forget_refusals;
pub(crate) use self::routes::routes;
pub(crate) use self::step::{OUTCOME_BYTES, Outcome, Report, State, Step};
use crate::delivery::flush;
use crate::journal::Queue;
use crate::link::{Failure, Pauses};
use crate::{Agent, Error, Result};

const LONGEST_WAIT_SECONDS: u32 = 3600;
const DEFAULT_TIMEOUT_SECONDS: u32 = 900;
const LONGEST_TIMEOUT_SECONDS: u32 = 7 * 24 * 3600;

/// The body of `POST /v1/steps`.
#[derive(Deserialize, ToSchema)]
pub(crate) struct Ask {
    /// What the workload is about to do.
    pub(crate) action: String,
    pub(crate) correlation_id: String,
    /// What policies see as `context.input`, and an approver is shown.
    pub(crate) input: Option<Payload>,
    /// Makes it a step of that task.
    pub(crate) lease: Option<Lease>,
    /// Who asked for the step, and so cannot approve it.
    pub(crate) on_behalf_of: Option<String>,
    /// A model chose this call of a tool. It needs an approval unless a policy permits it by name.
    #[serde(default)]
    pub(crate) tool: bool,
    /// How long the workload may take to report, once it is allowed.
    #[schema(minimum = 1, maximum = 604_800)]
    pub(crate) timeout_seconds: Option<u32>,
    /// How long to wait for the link and for an approval.
    #[serde(default)]
    #[schema(maximum = 3600)]
    pub(crate) wait_seconds: u32,
    /// Tells a repeat of this call from the task's next step that is alike, if the step has no key.
    pub(crate) call_id: Option<Uuid>,
    /// The task's step may run again when nobody knows how its last run ended.
    #[serde(default)]
    pub(crate) repeatable: bool,
    /// If the task is parked, its worker stays to wait, as one with `wait_seconds` does.
    #[serde(default)]
    pub(crate) waiting: bool,
}

/// What the gate says, unless the step is paused.
pub(crate) enum Answer {
    /// `resumed` says that it was allowed before, so the workload may already have acted.
    GoAhead {
        step: Step,
        resumed: bool,
    },
    Awaiting(Step),
    Rejected(Step),
    /// It went ahead earlier, and must not be done again.
    Ended(Step),
}

#[derive(Serialize, ToSchema)]
struct GoAhead {
    step_id: Uuid,
    run_id: Uuid,
    state: State,
    reason: String,
    /// It was allowed before, so an earlier run may have acted.
    resumed: bool,
    approval_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Awaiting {
    step_id: Uuid,
    state: State,
    reason: String,
    approval_id: Option<Uuid>,
    /// Its task is parked, and any worker can claim it once the step is approved.
    parked: bool,
}

/// A problem document that names its step.
#[derive(Serialize, ToSchema)]
struct StepProblem {
    #[serde(flatten)]
    problem: partywall_tenancy::Problem,
    step_id: Option<Uuid>,
    approval_id: Option<Uuid>,
    state: Option<State>,
    outcome: Option<Outcome>,
    /// What the step has recorded.
    result: Option<Payload>,
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let refusal = |error: Error, step: &Step| {
            let error = error.with("step_id", step.id()).with("approval_id", step.approval_id);
            error.with("state", step.state).with("outcome", step.outcome)
        };
        match self {
            Self::GoAhead { step, resumed } => {
                let (step_id, run_id) = (step.id(), step.request.run());
                let Step { state, reason, approval_id, traceparent, .. } = step;
                let body =
                    GoAhead { step_id, run_id, state, reason, resumed, approval_id, traceparent };
                (StatusCode::CREATED, Json(body)).into_response()
            }
            Self::Awaiting(step) => {
                let body = Awaiting {
                    step_id: step.id(),
                    state: State::AwaitingApproval,
                    approval_id: step.approval_id,
                    parked: step.request.lease.is_some(),
                    reason: step.reason,
                };
                (StatusCode::ACCEPTED, Json(body)).into_response()
            }
            Self::Rejected(step) => {
                refusal(Error::new(StatusCode::FORBIDDEN, "rejected", &step.reason), &step)
                    .into_response()
            }
            Self::Ended(step) => {
                let detail = match step.request.lease {
                    Some(_) if step.outcome == Some(Outcome::Succeeded) => {
                        "this step has succeeded, and must not be done again"
                    }
                    Some(_) if step.outcome.is_none() => &step.reason,
                    Some(_) => "this run failed; ask for the step again",
                    None => "this step has already run and ended; use a new key to run it again",
                };
                let error = refusal(Error::new(StatusCode::CONFLICT, "step-ended", detail), &step);
                error.with_result(step.result).into_response()
            }
        }
    }
}

/// Starts a step, or resumes the one that has this key.
pub(crate) async fn begin(
    agent: &Agent,
    ask: Ask,
    key: Option<&str>,
    read_only: bool,
) -> Result<Answer> {
    agent.link.expect_tenant()?;
    let Ask {
        action,
        correlation_id,
        input,
        lease,
        on_behalf_of,
        wait_seconds,
        call_id,
        repeatable,
        ..
    } = ask;
    let request = StepRequest {
        step_id: Uuid::now_v7(),
        action,
        correlation_id,
        input,
        lease,
        on_behalf_of,
        key: lease.and(key).map(str::to_owned),
        call_id,
        repeatable,
        tool: ask.tool,
        waiting: ask.waiting,
        ..StepRequest::default()
    };
    request.validate()?;
    let timeout_seconds = ask.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    check_range("timeout_seconds", timeout_seconds, 1..=LONGEST_TIMEOUT_SECONDS)?;
    let (until, new) =
        (deadline(wait_seconds)?, Step::new(request, key, timeout_seconds, read_only));

    if !read_only && agent.link.check().is_err() {
        let repeat = new.clone();
        if let Some(ended) = agent.journal.write(move |writing| repeat.settled(writing)).await? {
            return ended.answer_as_ended();
        }
        agent.link.wait(until).await?;
    }
    let mut step = agent.journal.write(move |writing| new.intend(writing, wait_seconds)).await?;
    // The list may have changed since the step was first asked for.
    step.read_only &= read_only;
    decide(agent, step, until).await
}

fn deadline(wait_seconds: u32) -> Result<Instant> {
    check_range("wait_seconds", wait_seconds, 0..=LONGEST_WAIT_SECONDS)?;
    Ok(Instant::now() + Duration::from_secs(wait_seconds.into()))
}

/// The only way to [`Answer::GoAhead`]. No earlier decision is reused.
async fn decide(agent: &Agent, mut step: Step, until: Instant) -> Result<Answer> {
    let (run, mut pauses, mut awaiting) =
        (step.request.run(), Pauses::new(), step.state == State::AwaitingApproval);
    while step.state.is_open() {
        let decision = match ask(agent, &step, until, awaiting).await {
            Ok(decision) => decision,
            Err(failure) => {
                if failure.outage
                    && step.read_only
                    && !awaiting
                    && let Some(answer) =
                        agent.journal.write(move |writing| Step::decide_alone(writing, run)).await?
                {
                    return Ok(answer);
                } else if agent.link.recover(&failure, &mut pauses, until).await {
                    continue;
                }
                agent.journal.write(move |writing| Step::abandon(writing, run)).await?;
                let id = step.request.lease.is_none().then(|| step.id());
                return Err(Error::from(failure).with("step_id", id));
            }
        };
        match agent.journal.write(move |writing| Step::decide(writing, run, &decision)).await?? {
            Answer::Awaiting(waiting) if Instant::now() < until => {
                (step, awaiting) = (waiting, true)
            }
            answer => return Ok(answer),
        }
    }
    step.answer_as_ended()
}

/// Asks the control plane, which waits up to `until` for an approval that the step is `awaiting`.
async fn ask(
    agent: &Agent,
    step: &Step,
    until: Instant,
    awaiting: bool,
) -> Result<StepDecision, Failure> {
    let of_a_task = step.request.lease.is_some();
    if of_a_task {
        // The answer depends on how the task's earlier runs ended.
        flush(agent, Queue::Reports).await?;
    }
    let seconds = until.saturating_duration_since(Instant::now()).as_secs_f32().ceil() as u32;
    let request = StepRequest {
        wait_seconds: if awaiting { seconds.min(WAIT_SECONDS) } else { 0 },
        waiting: step.request.waiting || (of_a_task && seconds > 0),
        read_only: of_a_task && step.read_only,
        ..step.request.clone()
    };
    let wait = Duration::from_secs(request.wait_seconds.into());
    let decision: StepDecision = agent.link.post("/v1/decisions", &request, wait).await?;
    if decision.run_id.unwrap_or(decision.step_id) == request.run() {
        Ok(decision)
    } else {
        Err(Failure::outage("the control plane answered about another step"))
    }
}
