//! The long poll. It holds no connection while it waits.

use std::time::Duration;

use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::{Claim, Claimed, ClaimedTask, InstanceId};
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::{TURN, concurrency, handout, settle};
use crate::gate::{Action, Caller};
use crate::http::page::PAGE_BYTES;
use crate::record::{Record, column, record};
use crate::{Metric, Result, usage};

record! {
    Queue {
        ready: bool,
        /// Some ready task has a concurrency key.
        keyed: bool,
        lapsed: bool,
        held: bool,
    }
}

pub(super) async fn claim(caller: &Caller, claim: &Claim) -> Result<Claimed> {
    const LOOK: &str = "
        SELECT EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked AND due_at <= now()
                         AND (cardinality($2) = 0 OR action = ANY ($2))) AS ready,
               EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND blocked)
               OR (SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked
                     AND concurrency_key IS NOT NULL AND due_at <= now() ORDER BY concurrency_key LIMIT 1) IS NOT NULL AS keyed,
               EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at <= now())
               OR EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'parked' AND due_at <= now()) AS lapsed,
               $3 IS NOT NULL AND EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running'
                         AND due_at > now() AND claim_id = $3) AS held";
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
            held(caller, claim).await?
        } else if queue.ready || queue.keyed || queue.lapsed {
            // What was just reclaimed may have a key.
            lease(caller, claim, queue.keyed || queue.lapsed).await?
        } else {
            Vec::new()
        };
        if !tasks.is_empty() || !caller.pause(woken, until).await {
            return Ok(Claimed { tasks });
        }
    }
}

/// The tasks that an earlier claim with this id still holds.
async fn held(caller: &Caller, claim: &Claim) -> Result<Vec<ClaimedTask>> {
    const SQL: &str = concat!(
        "SELECT ",
        handout::columns!(),
        " FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at > now() AND claim_id = $2"
    );
    let mut work = caller.begin(Action::TaskClaim, "").await?;
    let rows = work.query(SQL, &[&claim.claim_id]).await?;
    let tasks = handout::tasks(&mut work, &rows).await?;
    work.commit_unrecorded().await.map(|()| tasks)
}

async fn lease(caller: &Caller, claim: &Claim, keyed: bool) -> Result<Vec<ClaimedTask>> {
    // By `ctid`, for the reason that `settle` gives. A row that changed before it was locked waits for the next claim.
    const SQL: &str = concat!(
        "WITH next AS (
             SELECT ctid AS place, parked_lease IS NOT NULL AS woken, agent_scope, agent_id, agent_version,
                    input_bytes + graph_bytes + CASE WHEN results_bytes <= $10 THEN results_bytes ELSE 0 END AS own_bytes
             FROM runtime.tasks
             WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked AND due_at <= now()
               AND (cardinality($2) = 0 OR action = ANY ($2)) AND ($8 OR parked_lease IS NOT NULL)
               AND (concurrency_key IS NULL OR id = ANY ($9)) IS TRUE
             ORDER BY priority DESC, due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
         ), sized AS (
             SELECT place, woken, sum(own_bytes + CASE WHEN agent_id IS NULL THEN 0 ELSE coalesce((
                        SELECT octet_length(spec::text) FROM registry.versions
                        WHERE tenant_id = agent_scope AND definition_id = agent_id AND version = agent_version), 0) + coalesce((
                        SELECT octet_length(overrides::text) FROM registry.settings
                        WHERE tenant_id = $1 AND definition_scope = agent_scope AND definition_id = agent_id), 0)
                    END) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
             FROM next
         )
         UPDATE runtime.tasks
         SET state = 'running', attempt = attempt + (NOT woken)::integer, lease_id = gen_random_uuid(), claim_id = $5,
             worker = $6, lease_seconds = $4, lapsed_lease = NULL, parked_lease = NULL,
             started_at = now(), due_at = now() + least($4, timeout_seconds) * interval '1 second'
         FROM sized WHERE tasks.ctid = place AND bytes <= $7
         RETURNING woken, ",
        handout::columns!()
    );
    let mut work = caller.begin(Action::TaskClaim, "").await?;
    if keyed {
        work.take_turn(TURN).await?;
    }
    let (left, used_up) = match usage::remaining(&mut work, Metric::Executions).await {
        Ok(left) => (left, None),
        Err(error) if error.problem().status == StatusCode::TOO_MANY_REQUESTS => {
            (None, Some(error))
        }
        Err(error) => return Err(error),
    };
    let most = left.unwrap_or(i64::MAX).min(claim.max_tasks.into());
    let admitted = match keyed {
        true => concurrency::admit(&mut work, &claim.actions, most, used_up.is_none()).await?,
        false => Vec::new(),
    };
    let params: [&dyn Param; _] = [
        &claim.actions,
        &most,
        &i64::from(claim.lease_seconds),
        &claim.claim_id,
        &work.subject(),
        &PAGE_BYTES,
        &used_up.is_none(),
        &admitted,
        &handout::RESULTS_BYTES,
    ];
    let rows = work.query(SQL, &params).await?;
    let tasks = handout::tasks(&mut work, &rows).await?;
    if tasks.is_empty() {
        work.commit_unrecorded().await?;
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
