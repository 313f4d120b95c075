//! Which of a task's steps a request means.

use partywall_store::Param;
use partywall_tenancy::{Lease, Payload, StepRequest};
use uuid::Uuid;

use crate::approvals::AskingTask;
use crate::gate::Work;
use crate::record::{Record, record};
use crate::states::StepState;
use crate::{Error, Result};

record! {
    Step {
        id: Uuid,
        fingerprint: Vec<u8>,
        state: StepState,
        run_id: Option<Uuid>,
        run_lease: Option<Uuid>,
        result: Option<Payload>,
        denial_recalled: bool,
    }
}

/// By its id or key. A step without a key is, in this order:
///
/// 1. the one that this call has asked for before;
/// 2. one with this action and input that this attempt has not reached, or has not got done;
/// 3. one with this action that this attempt has not reached. If that one has run, the request is refused:
///    a new id could do the same thing twice, and the old id could pass another thing off as done.
pub(super) async fn find(
    work: &mut Work,
    request: &StepRequest,
    lease: Lease,
    fingerprint: &[u8],
) -> Result<Option<Step>> {
    const BY_ID: &str =
        "SELECT * FROM policy.steps WHERE tenant_id = $1 AND id = $3 AND task_id = $2";
    const BY_KEY: &str =
        "SELECT * FROM policy.steps WHERE tenant_id = $1 AND task_id = $2 AND key = $3";
    const ALIKE: &str = "
        SELECT * FROM policy.steps
        WHERE tenant_id = $1 AND task_id = $2 AND action = $3 AND key IS NULL
          AND (lease_id <> $4 OR call_id = $5 OR (fingerprint = $6 AND state IN ('unstarted', 'failed')))
        ORDER BY ((lease_id, call_id) = ($4, $5)) IS TRUE DESC, fingerprint = $6 DESC, state = 'unstarted', created_at, id LIMIT 1";
    let Lease { task_id, lease_id } = lease;
    let mut rows = work.query(BY_ID, &[&task_id, &request.step_id]).await?;
    if rows.is_empty() {
        rows = match &request.key {
            Some(key) => work.query(BY_KEY, &[&task_id, key]).await?,
            None => {
                let params: [&dyn Param; _] =
                    [&task_id, &request.action, &lease_id, &call(request), &fingerprint];
                work.query(ALIKE, &params).await?
            }
        };
    }
    Ok(Step::all(&rows)?.pop())
}

pub(super) fn call(request: &StepRequest) -> Uuid {
    request.call_id.unwrap_or(request.run())
}

/// Adds the step to the task. A row from before steps belonged to tasks is taken over, with its approval.
pub(super) async fn add(
    work: &mut Work,
    request: &StepRequest,
    task: &AskingTask,
    fingerprint: &[u8],
) -> Result<Step> {
    const SQL: &str = "
        WITH marked AS (
            UPDATE runtime.tasks SET has_steps = true WHERE tenant_id = $1 AND id = $3 AND NOT has_steps
        ), approval AS (
            UPDATE policy.approvals SET task_id = $3, any_instance = $4::text IS NULL
            WHERE tenant_id = $1 AND step_id = $2 AND task_id IS NULL
            RETURNING (action, input::text) IS NOT DISTINCT FROM ($7, $9) AS alike
        )
        INSERT INTO policy.steps AS s (tenant_id, id, task_id, any_instance, business_instance_id, key, action, fingerprint)
        VALUES ($1, $2, $3, $4::text IS NULL, coalesce($4, $5), $6, $7, $8)
        ON CONFLICT (tenant_id, id) DO UPDATE
        SET task_id = $3, any_instance = excluded.any_instance, key = $6, action = $7, fingerprint = $8,
            state = CASE WHEN s.state = 'unstarted' AND s.decision = 'allow' THEN 'unknown' ELSE s.state END
        WHERE s.task_id IS NULL AND (SELECT bool_and(alike) FROM approval) IS NOT FALSE
        RETURNING *";
    let params: [&dyn Param; _] = [
        &request.step_id,
        &task.id,
        &task.business_instance_id.as_ref().map(|instance| instance.as_str()),
        &work.instance().map(|instance| instance.to_string()),
        &request.key,
        &request.action,
        &fingerprint,
        &request.input.as_ref().map(Payload::as_str),
    ];
    let step = Step::all(&work.query(SQL, &params).await?)?.pop();
    step.ok_or_else(|| Error::conflict("this `step_id` was used for a different step"))
}
