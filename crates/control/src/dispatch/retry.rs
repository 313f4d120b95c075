//! A person's retry of a failed task. Nothing else gets past a denial or an unknown outcome.

use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{InstanceId, Payload};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{TURN, dependents};
use crate::gate::{Action, Caller, Work};
use crate::graphs::{self, TaskDetail};
use crate::record::{Record, column, record};
use crate::states::TaskState;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub(crate) struct Retry {
    /// Steps of unknown outcome that you have found to be done. The others run again, under the same id.
    #[serde(default)]
    pub(crate) succeeded: Vec<Done>,
    /// Steps that have not succeeded, and that the task may now succeed without.
    #[serde(default)]
    pub(crate) waived: Vec<Uuid>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
pub(crate) struct Done {
    pub(crate) step_id: Uuid,
    /// What the next attempt gets in place of running the step.
    #[serde(default)]
    pub(crate) result: Payload,
}

record! { Failed { state: TaskState, business_instance_id: Option<InstanceId>, cancelled: bool, } }

/// Gives the task one more attempt, or those that it had left.
pub(crate) async fn retry(caller: &Caller, id: Uuid, retry: &Retry) -> Result<TaskDetail> {
    const LOCK: &str = "
        SELECT state, business_instance_id, EXISTS (
                   SELECT FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = t.graph_id AND state = 'cancelled') AS cancelled
        FROM runtime.tasks t WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE";
    const READY: &str = "
        UPDATE runtime.tasks
        SET state = 'ready', due_at = now(), max_attempts = greatest(max_attempts, attempt + 1), lapsed_lease = NULL,
            retried_by = array_remove(retried_by, $3) || $3,
            retrier_makers = ARRAY(SELECT DISTINCT unnest(retrier_makers || $4))
        WHERE tenant_id = $1 AND id = $2";
    check_batch("succeeded", &retry.succeeded)?;
    check_batch("waived", &retry.waived)?;
    retry.succeeded.iter().try_for_each(|done| done.result.check("result"))?;
    let graph = graphs::graph_of(caller, id).await?;
    let mut work = caller.begin(Action::TaskGraphRetry, &graph.to_string()).await?;
    work.take_turn(TURN).await?;
    let task = Failed::found(&work.query(LOCK, &[&id]).await?)?;
    if work.instance().is_some() && task.business_instance_id.is_none() {
        return Err(work
            .deny(
                "this task is not limited to one business instance, so retrying it needs a credential for the whole tenant",
            )
            .await);
    } else if task.state != TaskState::Failed {
        return Err(Error::conflict(format!(
            "the task is {}, and only a failed task can be retried",
            task.state
        )));
    } else if task.cancelled {
        return Err(Error::conflict("the task's graph was cancelled"));
    }
    let repeated = reopen_steps(&mut work, id, retry).await?;
    let params: [&dyn Param; _] = [&id, &work.subject(), &work.profile.origin.other_names()];
    work.query(READY, &params).await?;
    dependents::restore(&mut work, id).await?;
    let retried = TaskDetail::found(&work.query(graphs::TASK, &[&id]).await?)?;
    let done: Vec<Uuid> = retry.succeeded.iter().map(|it| it.step_id).collect();
    work.entry.detail = Some(
        json!({"task_id": id, "succeeded": done, "waived": retry.waived, "repeated": repeated}),
    );
    work.wakes_polls = true;
    work.commit().await?;
    Ok(retried)
}

/// Settles the steps in doubt, and lets those that were refused ask again. Gives the ones that will be repeated.
async fn reopen_steps(work: &mut Work, task: Uuid, retry: &Retry) -> Result<Vec<Uuid>> {
    const DONE: &str = "
        UPDATE policy.steps
        SET state = 'succeeded', result = coalesce(CASE WHEN state = 'succeeded' THEN result END, $4::json)
        WHERE tenant_id = $1 AND task_id = $2 AND id = $3 AND state IN ('running', 'unknown', 'succeeded') RETURNING id";
    const WAIVE: &str = "
        UPDATE policy.steps SET decision = 'deny', reason = 'waived by ' || $4, lease_id = NULL
        WHERE tenant_id = $1 AND task_id = $2 AND id = $3 AND state <> 'succeeded' RETURNING id";
    const REOPEN: &str = "
        WITH superseded AS (
            UPDATE policy.approvals SET superseded = true WHERE tenant_id = $1 AND task_id = $2 AND state <> 'used'
        )
        UPDATE policy.steps SET state = 'failed' WHERE tenant_id = $1 AND task_id = $2 AND state IN ('running', 'unknown')
        RETURNING id";
    const ASK_AGAIN: &str = "UPDATE policy.steps SET denial_recalled = false WHERE tenant_id = $1 AND task_id = $2 AND denial_recalled";
    work.query(ASK_AGAIN, &[&task]).await?;
    for Done { step_id, result } in &retry.succeeded {
        if work.query(DONE, &[&task, step_id, &result.as_str()]).await?.is_empty() {
            return Err(Error::conflict(format!(
                "the task has no step {step_id} of unknown outcome"
            )));
        }
    }
    for step_id in &retry.waived {
        if work.query(WAIVE, &[&task, step_id, &work.subject()]).await?.is_empty() {
            return Err(Error::conflict(format!("the task has no unfinished step {step_id}")));
        }
    }
    work.query(REOPEN, &[&task]).await?.iter().map(|row| column(row, "id")).collect()
}
