//! A step that belongs to no task. It is decided once, and its agent keeps what became of it.

use partywall_tenancy::{InstanceId, Refusal, StepRequest, Verdict};

use super::{Assessment, Judged, answer};
use crate::approvals::{self, Asked, StepApproval};
use crate::gate::Work;
use crate::record::{self, Record, digest, record};
use crate::{Error, Result};

record! {
    Step {
        decision: Option<Verdict>,
        reason: Option<String>,
    }
}

pub(super) async fn judge(
    work: &mut Work,
    request: &StepRequest,
    assessment: Assessment,
) -> Result<Judged> {
    const STORE: &str =
        "UPDATE policy.steps SET decision = $3, reason = $4 WHERE tenant_id = $1 AND id = $2";
    let (before, mut approval) = open(work, request).await?;
    let refused = approval.as_ref().and_then(StepApproval::refusal);
    let (verdict, reason) = match refused {
        refused if before.decision == Some(Verdict::Deny) => (
            Err(refused.map_or(Refusal::Policy, |_| Refusal::Approval)),
            before.reason.unwrap_or_default(),
        ),
        Some(reason) => (Err(Refusal::Approval), reason),
        None => assessment.verdict(approval.as_ref().and_then(StepApproval::approver)),
    };
    if verdict == Ok(Verdict::AwaitingApproval) && approval.is_none() {
        let asked = Asked { request, step_id: request.step_id, reason: &reason, task: None };
        approval = Some(approvals::ask(work, &asked).await?);
    }
    let decision = answer(request, verdict, &reason, approval.as_ref());
    let stored = <&str>::from(decision.decision);
    let is_new = before.decision != Some(decision.decision);
    if is_new {
        work.query(STORE, &[&request.step_id, &stored, &decision.reason]).await?;
        if let Some(approval) = approval.filter(|_| verdict != Ok(Verdict::AwaitingApproval)) {
            approval.spend(work, verdict.is_ok()).await?;
        }
    }
    Ok(Judged { decision, is_new })
}

/// Finds or makes the step's row, and locks it, so that a repeat waits for the first request's answer.
async fn open(work: &mut Work, request: &StepRequest) -> Result<(Step, Option<StepApproval>)> {
    const INSERT: &str = "
        INSERT INTO policy.steps (tenant_id, id, fingerprint, business_instance_id) VALUES ($1, $2, $3, $4)
        ON CONFLICT DO NOTHING RETURNING decision, reason";
    const LOCK: &str = "SELECT decision, reason FROM policy.steps WHERE tenant_id = $1 AND id = $2 AND fingerprint = $3 FOR NO KEY UPDATE";
    let asked = (
        &request.action,
        &request.correlation_id,
        &request.input,
        request.lease,
        &request.on_behalf_of,
    );
    let fingerprint = digest(record::json(&asked)?.as_bytes());
    let (id, fingerprint, instance) = (request.step_id, &fingerprint[..], work.instance());
    if let [new] = &work
        .query(INSERT, &[&id, &fingerprint, &instance.as_ref().map(InstanceId::as_str)])
        .await?[..]
    {
        return Ok((Step::from_row(new)?, None));
    }
    let step = Step::all(&work.query(LOCK, &[&id, &fingerprint]).await?)?.pop();
    let step =
        step.ok_or_else(|| Error::conflict("this `step_id` was used for a different step"))?;
    Ok((step, StepApproval::of(work, id).await?))
}
