//! A task's step. It belongs to the task, so what one attempt did or was refused holds for the next.
//!
//! | Its last end | The next attempt |
//! |---|---|
//! | Succeeded | Gets its result, and does not act |
//! | Failed | Acts again under the same id. An approval for that input still stands |
//! | Unknown | Acts again if the step is repeatable. Otherwise the task stops for a person |
//! | Denied by a person | There is none, until a person retries the task |
//! | Awaiting approval | There is none yet: the task is parked |

mod earlier;
mod find;

use partywall_store::Param;
use partywall_tenancy::{Exact, Lease, Refusal, StepDecision, StepRequest, Verdict};
use uuid::Uuid;

pub(crate) use self::earlier::left_undone;
use self::find::Step;
use super::recall::{self, Memo};
use super::{Assessment, Judged, answer};
use crate::approvals::{self, Asked, AskingTask, StepApproval};
use crate::dispatch::{self, TURN, parking};
use crate::gate::Work;
use crate::record::{self, Record, column, digest, record};
use crate::states::{ApprovalState, StepState};
use crate::{Error, Result};

record! {
    /// The task, as the lease that asks finds it.
    Holding {
        current: bool,
        /// It was parked under this lease, and nobody has claimed it since.
        idle: bool,
        parked: bool,
        due: bool,
        timed_out: bool,
        concurrency_key: Option<String>,
        concurrency_limit: Option<i32>,
        traceparent: Option<String>,
        lineage: Vec<u8>,
        has_recalled: bool,
        /// A data plane that has yet to say what a restore has lost.
        awaited: Option<Uuid>,
    }
}

/// One request about a step, with the task and the tenant's turn locked.
struct Case<'a> {
    work: &'a mut Work,
    request: &'a StepRequest,
    lease: Lease,
    task: AskingTask,
    parked: bool,
    fingerprint: &'a [u8],
}

pub(super) async fn judge(
    work: &mut Work,
    request: &StepRequest,
    lease: Lease,
    input: &Exact,
    assessment: Assessment,
) -> Result<(Judged, Option<Memo>)> {
    const TASK: &str = "
        SELECT t.id, t.business_instance_id, g.created_by || t.retried_by AS requesters,
               g.submitter_makers || t.retrier_makers AS makers, t.graph_id, g.name AS graph_name, g.traceparent,
               concurrency_key, concurrency_limit, lineage,
               EXISTS (SELECT FROM policy.recalled_steps r WHERE tenant_id = $1 AND r.lineage = g.lineage) AS has_recalled,
               (SELECT data_plane_id FROM tenancy.awaited WHERE tenant_id = $1 LIMIT 1) AS awaited,
               (lease_id = $3 AND due_at > clock_timestamp()) IS TRUE AS current, (parked_lease = $3) IS TRUE AS idle,
               state = 'parked' AS parked, due_at <= now() AS due,
               (due_at >= started_at + timeout_seconds * interval '1 second') IS TRUE AS timed_out
        FROM runtime.tasks t, LATERAL (
            SELECT name, created_by, submitter_makers, traceparent,
                   sha256(convert_to(concat(t.key, chr(10), coalesce(encode(idempotency_key, 'hex'), firing, id::text)), 'UTF8')) AS lineage
            FROM runtime.task_graphs WHERE tenant_id = $1 AND id = t.graph_id OFFSET 0) g
        WHERE t.tenant_id = $1 AND t.id = $2 FOR NO KEY UPDATE OF t";
    const DENIED: &str = "
        SELECT s.id FROM policy.approvals a, LATERAL (SELECT * FROM policy.steps WHERE tenant_id = $1 AND id = a.step_id OFFSET 0) s
        WHERE a.tenant_id = $1 AND a.task_id = $2 AND a.state = 'denied' AND NOT superseded
          AND s.fingerprint = $3 AND s.key IS NOT DISTINCT FROM $4";
    work.take_turn(TURN).await?;
    let rows = work.query(TASK, &[&lease.task_id, &lease.lease_id]).await?;
    let Some(holding) = Holding::all(&rows)?.pop() else {
        return Ok((refuse_lease(work, request, lease, false).await?, None));
    };
    // Without the flow, which a worker may name after its attempt.
    let asked = (&request.action, &input.value, &request.on_behalf_of);
    let fingerprint = digest(record::json(&asked)?.as_bytes());
    let (task, parked) = (AskingTask::found(&rows)?, holding.parked);
    let memo = Memo {
        lineage: hex::encode(&holding.lineage),
        fingerprint: hex::encode(fingerprint),
        task_id: task.id,
        instance: task.business_instance_id.clone(),
        key: request.key.clone(),
        action: request.action.clone(),
        repeatable: request.repeatable || request.read_only,
    };
    if !holding.current && !holding.idle {
        let mut judged = refuse_lease(work, request, lease, holding.timed_out).await?;
        // This is how a parked task's agent hears of a person's denial.
        let denied = work.query(DENIED, &[&task.id, &&fingerprint[..], &request.key]).await?;
        let Some(step) = denied.first() else { return Ok((judged, None)) };
        judged.decision.step_id = column(step, "id")?;
        return Ok((judged, Some(memo)));
    }
    if let Some(id) = holding.awaited {
        return Err(Error::conflict(format!(
            "after a restore, tasks' steps wait until the data plane {id} has said which have run; start it, or forget it with DELETE /v1/data-planes/{id}"
        )));
    }
    if holding.has_recalled {
        recall::adopt(work, &task, &holding.lineage).await?;
    }
    let mut case = Case { work, request, lease, task, parked, fingerprint: &fingerprint };
    if parked && holding.due {
        return Ok((
            case.stop(request.step_id, Refusal::Approval, approvals::EXPIRED).await?,
            None,
        ));
    }
    let has_room = match holding.concurrency_key.zip(holding.concurrency_limit) {
        Some((key, limit)) if holding.idle => dispatch::has_room(case.work, &key, limit).await?,
        _ => true,
    };
    if holding.idle && !parked && has_room {
        parking::resume(case.work, lease.task_id).await?;
    }
    let mut judged =
        if has_room { case.judge(assessment).await? } else { case.await_room().await? };
    judged.decision.traceparent = holding.traceparent;
    if judged.decision.decision == Verdict::AwaitingApproval && request.waiting {
        parking::note_waiters(work, &[lease]).await?;
    }
    let decision = &judged.decision;
    let is_final = decision.decision == Verdict::Allow
        || matches!(decision.refusal, Some(Refusal::Policy | Refusal::Approval));
    Ok((judged, is_final.then_some(memo)))
}

async fn refuse_lease(
    work: &mut Work,
    request: &StepRequest,
    lease: Lease,
    timed_out: bool,
) -> Result<Judged> {
    const STOPPED: &str = "
        SELECT error FROM runtime.executions WHERE tenant_id = $1 AND id = $3 AND task_id = $2 AND outcome = 'stopped'";
    dispatch::forfeit(work, lease, timed_out).await?;
    let reason: String =
        match work.query(STOPPED, &[&lease.task_id, &lease.lease_id]).await?.first() {
            Some(stopped) => column(stopped, "error")?,
            None => "the task's lease is no longer current".into(),
        };
    Ok(Judged { decision: answer(request, Err(Refusal::Lease), &reason, None), is_new: true })
}

impl Case<'_> {
    /// A parked task gave up its place among those of its concurrency key, and goes on only once there is one.
    async fn await_room(&mut self) -> Result<Judged> {
        let awaited = StepApproval::awaited_by(self.work, self.task.id).await?;
        let reason =
            "the task is parked until its step is approved and its concurrency key has room";
        let decision =
            answer(self.request, Ok(Verdict::AwaitingApproval), reason, awaited.as_ref());
        Ok(Judged { decision, is_new: false })
    }

    async fn judge(&mut self, assessment: Assessment) -> Result<Judged> {
        let found = find::find(self.work, self.request, self.lease, self.fingerprint).await?;
        if self.parked
            && let Some(awaited) = StepApproval::awaited_by(self.work, self.task.id).await?
            && found
                .as_ref()
                .is_none_or(|it| it.id != awaited.step_id || it.fingerprint != self.fingerprint)
        {
            let reason = "the task is parked until another of its steps is decided";
            let decision =
                answer(self.request, Ok(Verdict::AwaitingApproval), reason, Some(&awaited));
            return Ok(Judged { decision, is_new: false });
        }
        let step = match found {
            Some(step) => step,
            None => find::add(self.work, self.request, &self.task, self.fingerprint).await?,
        };
        match self.heed_earlier_runs(&step).await? {
            Some(judged) => Ok(judged),
            None => self.decide(&step, assessment).await,
        }
    }

    async fn decide(&mut self, step: &Step, assessment: Assessment) -> Result<Judged> {
        self.note_call(step).await?;
        let mut approval = StepApproval::of(self.work, step.id).await?;
        let changed = step.fingerprint != self.fingerprint;
        if let Some(old) = approval.take_if(|it| {
            it.state == ApprovalState::Withdrawn || (changed && it.state != ApprovalState::Denied)
        }) {
            old.supersede(self.work).await?;
        }
        if let Some(reason) = approval.as_ref().and_then(StepApproval::refusal) {
            return self.stop(step.id, Refusal::Approval, &reason).await;
        }
        if step.denial_recalled && !matches!(assessment, Assessment::Refused { .. }) {
            return self
                .stop(
                    step.id,
                    Refusal::Approval,
                    "the step was denied before the control plane was restored",
                )
                .await;
        }
        let assessment = match assessment {
            // What a person has denied, only a person allows.
            Assessment::Allowed(with) if approvals::was_denied(self.work, step.id).await? => {
                Assessment::NeedsApproval {
                    without: "a person denied this step before".into(),
                    with,
                }
            }
            other => other,
        };
        let (verdict, reason) = match assessment {
            Assessment::Refused { reason, failed: true } if self.parked => {
                (Ok(Verdict::AwaitingApproval), reason)
            }
            other => other.verdict(approval.as_ref().and_then(StepApproval::approver)),
        };
        let is_new = match verdict {
            Ok(Verdict::AwaitingApproval) => !self.parked,
            Ok(_) => {
                step.run_id != Some(self.request.run())
                    || step.run_lease != Some(self.lease.lease_id)
            }
            Err(_) => true,
        };
        if verdict == Ok(Verdict::AwaitingApproval) {
            let awaited = match approval {
                Some(pending) => pending,
                None => {
                    let asked = Asked {
                        request: self.request,
                        step_id: step.id,
                        reason: &reason,
                        task: Some(&self.task),
                    };
                    approvals::ask(self.work, &asked).await?
                }
            };
            parking::park(self.work, self.task.id, awaited.expires_at.0).await?;
            approval = Some(awaited);
        } else if let Some(approval) =
            approval.as_ref().filter(|it| verdict.is_ok() || it.state == ApprovalState::Pending)
        {
            approval.spend(self.work, verdict.is_ok()).await?;
            if self.parked {
                parking::resume(self.work, self.task.id).await?;
            }
        }
        let mut decision = self.answer(step.id, verdict, &reason, approval.as_ref());
        decision.resumed = is_new && step.state != StepState::Unstarted;
        if is_new {
            self.store(&decision).await?;
        }
        Ok(Judged { decision, is_new })
    }

    fn answer(
        &self,
        step_id: Uuid,
        verdict: Result<Verdict, Refusal>,
        reason: &str,
        approval: Option<&StepApproval>,
    ) -> StepDecision {
        StepDecision { step_id, ..answer(self.request, verdict, reason, approval) }
    }

    /// This attempt has reached the step.
    async fn note_call(&mut self, step: &Step) -> Result<()> {
        const SQL: &str = "
            UPDATE policy.steps SET lease_id = $3, call_id = $4
            WHERE tenant_id = $1 AND id = $2 AND (lease_id, call_id) IS DISTINCT FROM ($3, $4)";
        self.work
            .query(SQL, &[&step.id, &self.lease.lease_id, &find::call(self.request)])
            .await
            .map(drop)
    }

    /// Keeps the decision. An allowed run is under way from here on, until its agent says otherwise.
    async fn store(&mut self, decision: &StepDecision) -> Result<()> {
        const DECIDED: &str = "
            UPDATE policy.steps SET decision = $3, reason = $4, action = $5, fingerprint = $6,
                state = CASE WHEN state = 'succeeded' THEN 'unstarted' ELSE state END, result = NULL
            WHERE tenant_id = $1 AND id = $2";
        const ALLOWED: &str = "
            UPDATE policy.steps SET decision = $3, reason = $4, action = $5, fingerprint = $6, run_id = $7, run_lease = $8,
                repeatable = $9, state_before = CASE state WHEN 'running' THEN 'unknown' ELSE state END, state = 'running',
                result = NULL
            WHERE tenant_id = $1 AND id = $2";
        let request = self.request;
        let params: [&dyn Param; _] = [
            &decision.step_id,
            &<&str>::from(decision.decision),
            &decision.reason,
            &request.action,
            &self.fingerprint,
            &request.run(),
            &self.lease.lease_id,
            &(request.repeatable || request.read_only),
        ];
        let sql = if decision.decision == Verdict::Allow { ALLOWED } else { DECIDED };
        self.work.query(sql, &params).await.map(drop)
    }

    async fn stop(&mut self, step: Uuid, refusal: Refusal, reason: &str) -> Result<Judged> {
        parking::stop(self.work, self.task.id, reason).await?;
        Ok(Judged { decision: self.answer(step, Err(refusal), reason, None), is_new: true })
    }
}
