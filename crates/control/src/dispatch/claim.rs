//! The long poll. It holds no connection while it waits.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::{Claim, Claimed, ClaimedTask, InstanceId};
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::queue::{is_ready, of_any_action, of_named_actions};
use super::{TURN, concurrency, handout, settle};
use crate::gate::{Action, Caller};
use crate::http::page::PAGE_BYTES;
use crate::record::{Record, column, record};
use crate::waking::Wanted;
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

/// A shorter poll could end before the sweep that stands in for its first look.
const LEAST_SECONDS_TO_SKIP: u32 = 5;
/// Of each action, for those that other claims have locked.
const SPARE_CANDIDATES: i64 = 16;

pub(super) async fn claim(caller: &Caller, mut claim: Claim) -> Result<Claimed> {
    claim.validate()?;
    let actions: BTreeSet<String> = claim.actions.into_iter().collect();
    claim.actions = actions.iter().cloned().collect();
    if claim.wait_seconds == 0 {
        return Ok(Claimed { tasks: take(caller, &claim).await? });
    }
    let until = Instant::now() + Duration::from_secs(claim.wait_seconds.into());
    let wanted = Wanted::Tasks { actions, most: claim.max_tasks, claim_id: claim.claim_id };
    let (mut waiter, mut tasks) = (caller.join_waiters(wanted), Vec::new());
    if claim.wait_seconds < LEAST_SECONDS_TO_SKIP
        || !caller.can_skip_look(&waiter, Action::TaskClaim).await
    {
        tasks = take(caller, &claim).await?;
    }
    while tasks.is_empty() && caller.sleep(&mut waiter, until).await {
        tasks = take(caller, &claim).await?;
    }
    Ok(Claimed { tasks })
}

/// What there is for the claim now. Finding nothing takes one read.
async fn take(caller: &Caller, claim: &Claim) -> Result<Vec<ClaimedTask>> {
    // The parameters are in subqueries, or PostgreSQL would plan it anew each time.
    const LOOK: &str = concat!(
        "SELECT CASE WHEN (SELECT cardinality($2) = 0) THEN (",
        of_any_action!("true", "true"),
        " LIMIT 1) ELSE (SELECT true FROM (",
        of_named_actions!("priority, due_at", "true", "1"),
        ") first LIMIT 1) END IS NOT NULL AS ready,
               EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND blocked)
               OR (SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked
                     AND concurrency_key IS NOT NULL AND due_at <= now() ORDER BY concurrency_key LIMIT 1) IS NOT NULL AS keyed,
               EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at <= now())
               OR EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'parked' AND due_at <= now()) AS lapsed,
               (SELECT $3 IS NOT NULL) AND EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running'
                         AND due_at > now() AND claim_id = $3) AS held"
    );
    let queue = Queue::found(
        &caller.read(Action::TaskClaim, "", LOOK, &[&claim.actions, &claim.claim_id]).await?,
    )?;
    if queue.lapsed {
        settle::reclaim(caller).await?;
    }
    if queue.held {
        held(caller, claim).await
    } else if queue.ready || queue.keyed || queue.lapsed {
        // What was just reclaimed may have a key.
        lease(caller, claim, queue.keyed || queue.lapsed).await
    } else {
        Ok(Vec::new())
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

/// What [`lease!`] needs to know of each task that it locks.
macro_rules! locked_columns {
    () => {
        "ctid AS place, parked_lease IS NOT NULL AS woken, agent_scope, agent_id, agent_version,
         input_bytes + graph_bytes + CASE WHEN results_bytes <= $10 THEN results_bytes ELSE 0 END AS own_bytes"
    };
}

/// The quota and the task's concurrency key let it start.
macro_rules! is_admitted {
    () => {
        "($8 OR parked_lease IS NOT NULL) AND (concurrency_key IS NULL OR id = ANY ($9)) IS TRUE"
    };
}

/// Leases the tasks that `$next` locks, as far as they fit in an answer.
///
/// By `ctid`, for the reason that `settle` gives. A row that changed before it was locked waits for the next claim.
macro_rules! lease {
    ($($next:expr),*) => { concat!("WITH next AS (", $($next,)* "), sized AS (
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
    )};
}

async fn lease(caller: &Caller, claim: &Claim, keyed: bool) -> Result<Vec<ClaimedTask>> {
    const OF_ANY: &str = lease!(
        of_any_action!(locked_columns!(), is_admitted!()),
        " LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED"
    );
    // The actions' queues are merged first, so that only what is taken gets locked. Were the planner to see
    // a limit of NULL, it would scan the table.
    const OF_NAMED: &str = lease!(
        "SELECT locked.* FROM (",
        of_named_actions!("ctid AS candidate, priority, due_at", is_admitted!(), "(SELECT $11)"),
        " OFFSET 0) merged, LATERAL (SELECT ",
        locked_columns!(),
        " FROM runtime.tasks WHERE ctid = candidate AND ",
        is_ready!(),
        " FOR NO KEY UPDATE SKIP LOCKED) locked LIMIT $3"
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
    let mut params: [&dyn Param; _] = [
        &claim.actions,
        &most,
        &i64::from(claim.lease_seconds),
        &claim.claim_id,
        &work.subject(),
        &PAGE_BYTES,
        &used_up.is_none(),
        &admitted,
        &handout::RESULTS_BYTES,
        &Some(2 * most + SPARE_CANDIDATES),
    ];
    let mut rows =
        work.query(if claim.actions.is_empty() { OF_ANY } else { OF_NAMED }, &params).await?;
    if rows.is_empty() && !claim.actions.is_empty() {
        // Other claims may have locked every candidate, with more tasks behind them.
        let [.., candidates] = &mut params;
        *candidates = &None::<i64>;
        rows = work.query(OF_NAMED, &params).await?;
    }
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
