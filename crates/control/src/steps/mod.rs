//! The live decision on a step: its lease, then policy, then an approval if policy asks for one.

mod recall;
mod reports;
mod standalone;
mod task;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use partywall_tenancy::{
    Exact, Refusal, StepDecision, StepReceipts, StepReports, StepRequest, Verdict,
};
use serde_json::json;
use tokio::time::Instant;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

pub(crate) use self::task::left_undone;
use crate::approvals::StepApproval;
use crate::dispatch::parking;
use crate::gate::{Action, Caller, Profile, Work, account};
use crate::plane::Plane;
use crate::policy::Question;
use crate::waking::{Waiter, Wanted};
use crate::{Body, Result, audit};

/// What policy says of a step, whatever approval it has.
enum Assessment {
    Allowed(String),
    /// Why it is refused without one, and why allowed with one.
    NeedsApproval {
        without: String,
        with: String,
    },
    /// `failed` says that the engine gave no answer.
    Refused {
        reason: String,
        failed: bool,
    },
}

impl Assessment {
    /// The verdict and its reason. `approver` gave an approval that stands.
    fn verdict(self, approver: Option<String>) -> (Result<Verdict, Refusal>, String) {
        match (self, approver) {
            (Self::Refused { reason, .. }, _) => (Err(Refusal::Policy), reason),
            (Self::Allowed(reason) | Self::NeedsApproval { with: reason, .. }, Some(by)) => {
                (Ok(Verdict::Allow), format!("{reason}, and approved by {by}"))
            }
            (Self::Allowed(reason), None) => (Ok(Verdict::Allow), reason),
            (Self::NeedsApproval { without, .. }, None) => (Ok(Verdict::AwaitingApproval), without),
        }
    }
}

/// A decision, and whether it is new and so belongs in the audit index.
struct Judged {
    decision: StepDecision,
    is_new: bool,
}

pub(crate) async fn decide(caller: &Caller, request: &StepRequest) -> Result<StepDecision> {
    let until = Instant::now() + Duration::from_secs(request.wait_seconds.into());
    let mut joined: Option<(Uuid, Waiter)> = None;
    loop {
        let decision = decide_now(caller, request).await?;
        if decision.decision != Verdict::AwaitingApproval || Instant::now() >= until {
            return Ok(decision);
        }
        // With no approval to name, it waits for one that does not exist, and so looks again at each sweep.
        let approval = decision.approval_id.unwrap_or_default();
        joined.take_if(|(awaited, _)| *awaited != approval);
        let (_, waiter) = joined
            .get_or_insert_with(|| (approval, caller.join_waiters(Wanted::Decision(approval))));
        let next = match request.waiting && request.lease.is_some() {
            true => until.min(Instant::now() + parking::NOTE_EVERY),
            false => until,
        };
        if !caller.sleep(waiter, next).await
            && (next == until || caller.plane().stopping.is_cancelled())
        {
            return Ok(decision);
        }
    }
}

async fn decide_now(caller: &Caller, request: &StepRequest) -> Result<StepDecision> {
    // Unpacked for each decision, so that a step that waits holds only its text.
    let _room = match &request.input {
        Some(input) => account::unpack(input).await?,
        None => None,
    };
    let input = &request.validate()?;
    let assess = |profile| assess(caller.plane(), profile, request, input);
    let (mut work, assessment) =
        caller.begin_after(Action::StepDecide, &request.step_id.to_string(), assess).await?;
    let (Judged { mut decision, is_new }, memo) = match request.lease {
        Some(lease) => task::judge(&mut work, request, lease, input, assessment).await?,
        None => (standalone::judge(&mut work, request, assessment).await?, None),
    };
    let mark = if is_new {
        describe(&mut work, request, &decision).await?;
        let mark = work.commit_marked().await?;
        caller.plane().metrics.count_step(decision.decision);
        mark
    } else {
        work.commit_repeat().await?
    };
    decision.memo = memo.zip(mark).map(|(memo, mark)| memo.at(mark));
    Ok(decision)
}

async fn describe(work: &mut Work, request: &StepRequest, decision: &StepDecision) -> Result<()> {
    let entry = &mut work.entry;
    (entry.action, entry.resources) = (Question::STEP, vec![decision.step_id.to_string()]);
    (entry.decision, entry.reason) = (decision.decision, decision.reason.clone());
    let task_id = request.lease.map(|lease| lease.task_id);
    let mut detail = json!({
        "action": request.action,
        "correlation_id": request.correlation_id,
        "task_id": task_id,
        "on_behalf_of": request.on_behalf_of,
        "approval_id": decision.approval_id,
    });
    if let Some(traceparent) = decision.traceparent.clone() {
        detail["traceparent"] = traceparent.into();
    }
    let (action, input) = (&request.action, request.input.as_ref());
    let step =
        audit::steps::Step { action, input, task_id, approval_id: decision.approval_id, detail };
    audit::steps::describe(work, vec![step]).await
}

/// An approval is needed exactly when it would turn the answer. Any engine can be asked that.
async fn assess(
    plane: &Plane,
    profile: Arc<Profile>,
    request: &StepRequest,
    input: &Exact,
) -> Result<Assessment> {
    let ask = async |approved| {
        let question = Question::of_step(&profile, request, input, approved);
        plane.engine.decide(&profile.tenant.rules, &question).await
    };
    let without = ask(false).await?;
    if without.allowed {
        return Ok(Assessment::Allowed(without.reason));
    } else if without.failed {
        return Ok(Assessment::Refused { reason: without.reason, failed: true });
    }
    Ok(match ask(true).await? {
        with if with.allowed => Assessment::NeedsApproval {
            without: format!("{} without an approval", without.reason),
            with: with.reason,
        },
        with => Assessment::Refused { reason: without.reason, failed: with.failed },
    })
}

fn answer(
    request: &StepRequest,
    verdict: Result<Verdict, Refusal>,
    reason: &str,
    approval: Option<&StepApproval>,
) -> StepDecision {
    StepDecision {
        step_id: request.step_id,
        run_id: request.lease.map(|_| request.run()),
        decision: verdict.unwrap_or(Verdict::Deny),
        refusal: verdict.err(),
        reason: reason.replace('\0', ""),
        approval_id: approval.map(|it| it.id),
        expires_at: approval.map(|it| it.expires_at.0),
        resumed: false,
        result: None,
        traceparent: None,
        memo: None,
    }
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(post_decision)).routes(routes!(post_reports))
}

/// Ask whether a side-effecting step may go ahead
#[utoipa::path(post, path = "/v1/decisions", tag = "policy", request_body = StepRequest,
    responses((status = OK, body = StepDecision)))]
async fn post_decision(caller: Caller, request: Body<StepRequest>) -> Result<Json<StepDecision>> {
    decide(&caller, &request.0).await.map(Json)
}

/// Report how runs of tasks' steps ended
#[utoipa::path(post, path = "/v1/step-reports", tag = "policy", request_body = StepReports,
    responses((status = OK, body = StepReceipts)))]
async fn post_reports(caller: Caller, batch: Body<StepReports>) -> Result<Json<StepReceipts>> {
    reports::record(&caller, &batch.0.reports).await.map(Json)
}
