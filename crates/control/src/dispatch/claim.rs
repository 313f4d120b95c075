//! The long poll. It holds no connection while it waits.

use std::time::Duration;

use axum::http::StatusCode;
use itertools::Itertools;
use partywall_store::{Param, Row};
use partywall_tenancy::{AgentVersion, Claim, Claimed, ClaimedTask, InstanceId};
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::settle;
use crate::gate::{Action, Caller};
use crate::http::page::PAGE_BYTES;
use crate::record::{Record, column, record};
use crate::{Metric, Result, usage};

macro_rules! claimed_columns {
    () => {
        "id, lease_id, due_at, started_at + timeout_seconds * interval '1 second' AS deadline, attempt, graph_id,
         business_instance_id, key, action, input, agent_id, agent_version"
    };
}

record! {
    Queue {
        ready: bool,
        lapsed: bool,
        held: bool,
    }
}

pub(super) async fn claim(caller: &Caller, claim: &Claim) -> Result<Claimed> {
    const LOOK: &str = "
        SELECT EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND due_at <= now()
                         AND (cardinality($2) = 0 OR action = ANY ($2))) AS ready,
               EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at <= now())
               OR EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'parked' AND due_at <= now()) AS lapsed,
               $3 IS NOT NULL AND EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running'
                         AND due_at > now() AND claim_id = $3) AS held";
    const HELD: &str = concat!(
        "SELECT ",
        claimed_columns!(),
        " FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at > now() AND claim_id = $2"
    );
    claim.validate()?;
    let until = Instant::now() + Duration::from_secs(claim.wait_seconds.into());
    loop {
        let woken = caller.lane().tasks_ready.notified();
        let queue = Queue::found(
            &caller.read(Action::TaskClaim, "", LOOK, &[&claim.actions, &claim.claim_id]).await?,
        )?;
        if queue.lapsed {
            settle::reclaim(caller).await?;
        }
        let tasks = if queue.held {
            claimed(&caller.read(Action::TaskClaim, "", HELD, &[&claim.claim_id]).await?)?
        } else if queue.ready || queue.lapsed {
            lease(caller, claim).await?
        } else {
            Vec::new()
        };
        if !tasks.is_empty() || !caller.pause(woken, until).await {
            return Ok(Claimed { tasks });
        }
    }
}

async fn lease(caller: &Caller, claim: &Claim) -> Result<Vec<ClaimedTask>> {
    // By `ctid`, for the reason that `settle` gives. A row that changed before it was locked waits for the next claim.
    const SQL: &str = concat!(
        "WITH next AS (
             SELECT ctid AS place, input_bytes, parked_lease IS NOT NULL AS woken FROM runtime.tasks
             WHERE tenant_id = $1 AND state = 'ready' AND due_at <= now() AND (cardinality($2) = 0 OR action = ANY ($2))
               AND ($8 OR parked_lease IS NOT NULL)
             ORDER BY due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
         )
         UPDATE runtime.tasks
         SET state = 'running', attempt = attempt + (NOT woken)::integer, lease_id = gen_random_uuid(), claim_id = $5,
             worker = $6, lease_seconds = $4, lapsed_lease = NULL, parked_lease = NULL,
             started_at = now(), due_at = now() + least($4, timeout_seconds) * interval '1 second'
         FROM (SELECT place, woken, sum(input_bytes) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM next) sized
         WHERE tasks.ctid = place AND bytes <= $7
         RETURNING woken, ",
        claimed_columns!()
    );
    let mut work = caller.begin(Action::TaskClaim, "").await?;
    let (left, used_up) = match usage::remaining(&mut work, Metric::Executions).await {
        Ok(left) => (left, None),
        Err(error) if error.problem().status == StatusCode::TOO_MANY_REQUESTS => {
            (None, Some(error))
        }
        Err(error) => return Err(error),
    };
    let most = left.unwrap_or(i64::MAX).min(claim.max_tasks.into());
    let params: [&dyn Param; _] = [
        &claim.actions,
        &most,
        &i64::from(claim.lease_seconds),
        &claim.claim_id,
        &work.subject(),
        &PAGE_BYTES,
        &used_up.is_none(),
    ];
    let rows = work.query(SQL, &params).await?;
    let tasks = claimed(&rows)?;
    if tasks.is_empty() {
        return used_up.map_or(Ok(tasks), Err);
    }
    let own = work.instance();
    // A task that was parked goes on with the attempt that has been counted, also past the quota.
    let mut started = Vec::new();
    for row in &rows {
        if !column::<bool>(row, "woken")? {
            started
                .push(column::<Option<InstanceId>>(row, "business_instance_id")?.or(own.clone()));
        }
    }
    let instances = started.iter().map(|it| it.as_ref().map(InstanceId::as_str));
    usage::count(&mut work, Metric::Executions, instances.collect()).await?;
    work.entry.detail =
        Some(json!({"tasks": tasks.iter().map(|task| task.task_id).collect::<Vec<Uuid>>()}));
    work.commit().await?;
    caller.plane().metrics.count_usage(Metric::Executions, started.len());
    Ok(tasks)
}

fn claimed(rows: &[Row]) -> Result<Vec<ClaimedTask>> {
    let task = |row| -> Result<ClaimedTask> {
        let agent = column::<Option<String>>(row, "agent_id")?.zip(column(row, "agent_version")?);
        Ok(ClaimedTask {
            task_id: column(row, "id")?,
            lease_id: column(row, "lease_id")?,
            lease_expires_at: column(row, "due_at")?,
            deadline: column(row, "deadline")?,
            attempt: column::<i32>(row, "attempt")?.unsigned_abs(),
            graph_id: column(row, "graph_id")?,
            business_instance_id: column(row, "business_instance_id")?,
            key: column(row, "key")?,
            action: column(row, "action")?,
            input: column(row, "input")?,
            agent: agent.map(|(id, version)| AgentVersion { id, version }),
        })
    };
    let mut tasks: Vec<_> = rows.iter().map(task).try_collect()?;
    tasks.sort_by_key(|task| task.task_id);
    Ok(tasks)
}
