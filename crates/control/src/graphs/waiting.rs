//! Why a task has not started, or does not go on.

use std::collections::HashMap;

use partywall_store::Param;
use partywall_tenancy::LinkReport;
use uuid::Uuid;

use super::read::Task;
use crate::gate::{Action, Caller};
use crate::record::{Record, Time, column, record};
use crate::states::{TaskState, WaitReason};
use crate::{Metric, Result};

record! {
    Wait {
        reason: WaitReason,
        /// With `needs`, how many have yet to succeed.
        unmet: i32,
        approval_id: Option<Uuid>,
        /// When it may start, or when its approval expires.
        until: Option<Time>,
    }
}

/// For those of these tasks of one graph that wait.
pub(crate) async fn waits<'a>(
    caller: &Caller,
    graph: Uuid,
    tasks: impl IntoIterator<Item = &'a Task>,
) -> Result<HashMap<Uuid, Wait>> {
    const SQL: &str = "
        WITH running AS MATERIALIZED (
            SELECT action, concurrency_key, count(*) AS tasks FROM runtime.tasks
            WHERE tenant_id = $1 AND state = 'running' GROUP BY 1, 2
        ), planes AS MATERIALIZED (
            SELECT business_instance_id, report::jsonb -> 'actions' AS actions FROM tenancy.data_planes
            WHERE tenant_id = $1 AND reported_at > now() - $3 * interval '1 second'
        )
        SELECT id, unmet, CASE WHEN due_at > now() AND state <> 'waiting' THEN due_at END AS until,
               CASE WHEN state = 'parked' THEN (SELECT id FROM policy.approvals WHERE tenant_id = $1 AND task_id = t.id
                                                  AND state = 'pending' AND NOT superseded LIMIT 1) END AS approval_id,
               CASE WHEN state = 'waiting' THEN 'needs'
                    WHEN state = 'parked' THEN 'approval'
                    WHEN due_at > now() AND parked_lease IS NULL THEN CASE attempt WHEN 0 THEN 'not_before' ELSE 'backoff' END
                    WHEN parked_lease IS NULL AND $4 <= (
                        SELECT coalesce(max(quantity), 0) FROM metering.totals WHERE tenant_id = $1 AND metric = 'executions'
                          AND month = date_trunc('month', now() AT TIME ZONE 'UTC')::date) THEN 'quota'
                    WHEN concurrency_limit <= (SELECT sum(tasks) FROM running r WHERE r.concurrency_key = t.concurrency_key)
                        THEN 'concurrency'
                    WHEN action IN (SELECT action FROM running) OR EXISTS (
                        SELECT FROM planes p WHERE (p.business_instance_id <> t.business_instance_id) IS NOT TRUE
                          AND (jsonb_typeof(actions) IS DISTINCT FROM 'array' OR actions ? t.action)) THEN 'worker'
                    ELSE 'no_worker' END AS reason
        FROM unnest($2) wanted, LATERAL (SELECT * FROM runtime.tasks WHERE tenant_id = $1 AND id = wanted OFFSET 0) t
        WHERE state IN ('waiting', 'ready', 'parked')";
    let waiting = tasks
        .into_iter()
        .filter(|it| matches!(it.state, TaskState::Waiting | TaskState::Ready | TaskState::Parked));
    let ids: Vec<Uuid> = waiting.map(|it| it.task_id).collect();
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let mut work = caller.begin(Action::TaskGraphRead, &graph.to_string()).await?;
    let params: [&dyn Param; _] =
        [&ids, &i64::from(LinkReport::SILENCE_SECONDS), &work.quota(Metric::Executions)];
    // Another instance's data plane may be the one to run a task that the caller can see.
    let rows = work.query_whole_tenant(SQL, &params).await?;
    work.commit_unrecorded().await?;
    rows.iter().map(|row| Ok((column(row, "id")?, Wait::from_row(row)?))).collect()
}
