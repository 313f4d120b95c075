//! What happens to a lease: it is extended, reported on, runs out, or its graph is cancelled.
//!
//! Statements look each task up by itself, and update it by its `ctid`. Given `id = ANY (...)` or a join on the
//! key, the planner reads all of a tenant's tasks whenever it thinks that tenants are small, and keeps that
//! plan. A `ctid` holds, because whoever changes a running or waiting task has taken [`TURN`].

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use jiff::Timestamp;
use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{
    Completion, Heartbeat, Lease, LeaseReceipt, LeaseReceipts, LeaseStatus, Payload,
};
use serde_json::json;
use uuid::Uuid;

use super::{TURN, dependents, found, parking};
use crate::gate::{Action, Caller, Work};
use crate::graphs::{GRAPH, TaskGraph};
use crate::record::{Record, column, record};
use crate::{Result, approvals, steps};

/// How one attempt ended.
#[derive(Clone)]
pub(super) struct Ending<'a> {
    lease: Lease,
    outcome: &'a str,
    output: Option<&'a str>,
    error: Option<&'a str>,
    finished_at: Option<Timestamp>,
}

impl<'a> Ending<'a> {
    /// An end that no worker reported.
    pub(super) fn imposed(lease: Lease, outcome: &'a str, error: &'a str) -> Self {
        Self { lease, outcome, output: None, error: Some(error), finished_at: None }
    }

    fn lapse(lease: Lease, timed_out: bool) -> Self {
        match timed_out {
            true => Self::imposed(lease, "timed_out", "the attempt timed out"),
            false => Self::imposed(lease, "expired", "the lease ran out"),
        }
    }
}

record! {
    Ended {
        task_id: Uuid,
        lease_id: Uuid,
        state: String,
        has_dependents: bool,
        has_steps: bool,
    }
}

impl Ended {
    fn lease(&self) -> Lease {
        Lease { task_id: self.task_id, lease_id: self.lease_id }
    }
}

pub(super) async fn complete(caller: &Caller, completions: &[Completion]) -> Result<LeaseReceipts> {
    check_batch("completions", completions)?;
    completions.iter().try_for_each(Completion::validate)?;
    let endings = completions.iter().map(|it| Ending {
        lease: it.lease(),
        outcome: it.outcome.into(),
        output: it.output.as_ref().map(Payload::as_str),
        error: it.error.as_deref(),
        finished_at: it.finished_at,
    });
    let mut endings = endings.collect_vec();
    let leases = endings.iter().map(|it| it.lease).collect_vec();

    let mut work = caller.begin(Action::TaskReport, "").await?;
    work.take_turn(TURN).await?;
    let mut ended = end(&mut work, &endings).await?;
    if ended.len() < endings.len() {
        let current: HashSet<Lease> = ended.iter().map(Ended::lease).collect();
        endings.retain(|it| !current.contains(&it.lease));
        ended.extend(end_lapsed(&mut work, endings).await?);
    }
    let accepted = ended.iter().map(|it| (it.lease(), None)).collect();
    let receipts = receipts(&mut work, &leases, accepted, LeaseStatus::Duplicate).await?;
    commit(caller, work, &ended).await?;
    Ok(receipts)
}

/// Takes the reports of leases that were reclaimed, where nobody has claimed the task since.
async fn end_lapsed(work: &mut Work, endings: Vec<Ending<'_>>) -> Result<Vec<Ended>> {
    // By key, since a claim may change a ready task without the turn.
    const SQL: &str = "
        UPDATE runtime.tasks SET state = 'running', lease_id = lapsed_lease, lapsed_lease = NULL
        WHERE tenant_id = $1 AND id = $2 AND lapsed_lease = $3 AND state IN ('ready', 'failed')
          AND least($4, now()) < started_at + timeout_seconds * interval '1 second'
        RETURNING has_dependents";
    let mut revived = Vec::new();
    for ending in endings.into_iter().unique_by(|it| it.lease) {
        let Lease { task_id, lease_id } = ending.lease;
        if let [task] = &work.query(SQL, &[&task_id, &lease_id, &ending.finished_at]).await?[..] {
            if column(task, "has_dependents")? {
                dependents::restore(work, task_id).await?;
            }
            revived.push(ending);
        }
    }
    if revived.is_empty() { Ok(Vec::new()) } else { end(work, &revived).await }
}

/// Keeps a lease that ran out from completing its task, since a step was refused under it.
pub(crate) async fn forfeit(work: &mut Work, lease: Lease, timed_out: bool) -> Result<()> {
    const SQL: &str = "UPDATE runtime.tasks SET lapsed_lease = NULL WHERE tenant_id = $1 AND id = $2 AND lapsed_lease = $3";
    end(work, &[Ending::lapse(lease, timed_out)]).await?;
    work.query(SQL, &[&lease.task_id, &lease.lease_id]).await.map(drop)
}

/// Ends the attempts whose leases or approvals have run out. No timer does this: the tenant's next poll does.
pub(super) async fn reclaim(caller: &Caller) -> Result<()> {
    const SQL: &str = "
        SELECT id AS task_id, lease_id, due_at >= started_at + timeout_seconds * interval '1 second' AS timed_out
        FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at <= now() ORDER BY due_at LIMIT 1000";
    record! { Lapsed { task_id: Uuid, lease_id: Uuid, timed_out: bool, } }
    let mut work = caller.begin(Action::TaskClaim, "").await?;
    work.entry.action = "task.reclaim";
    work.take_turn(TURN).await?;
    let lapsed = Lapsed::all(&work.query(SQL, &[]).await?)?.into_iter();
    let endings = lapsed
        .map(|it| Ending::lapse(Lease { task_id: it.task_id, lease_id: it.lease_id }, it.timed_out))
        .collect_vec();
    let mut ended = end(&mut work, &endings).await?;
    ended.extend(parking::expire(&mut work).await?);
    commit(caller, work, &ended).await
}

async fn commit(caller: &Caller, mut work: Work, ended: &[Ended]) -> Result<()> {
    if ended.is_empty() {
        return work.commit_unrecorded().await;
    }
    work.entry.detail =
        Some(json!(ended.iter().map(|it| (&it.state, it.task_id)).into_group_map()));
    work.commit().await?;
    if ended.iter().any(|it| it.has_dependents || it.state == "ready") {
        caller.lane().tasks_ready.notify_waiters();
    }
    Ok(())
}

/// A success is a failure if it leaves a step undone. A `stopped` attempt fails its task, whatever attempts remain.
pub(super) async fn end(work: &mut Work, endings: &[Ending<'_>]) -> Result<Vec<Ended>> {
    const SQL: &str = concat!(
        "WITH reported AS MATERIALIZED (
            SELECT wanted.*, place, CASE WHEN has_steps AND outcome = 'succeeded' THEN (",
        steps::left_undone!("wanted.task_id", "wanted.lease_id"),
        ") END AS undone
            FROM unnest($2, $3, $4, $5, $6, $7) AS wanted(task_id, lease_id, outcome, output, error, finished_at)",
        found!(),
        "AND found.lease_id = wanted.lease_id
        ), e AS (
            SELECT task_id, lease_id, place, finished_at, coalesce(undone, error) AS error,
                   CASE WHEN undone IS NULL THEN outcome ELSE 'failed' END AS outcome,
                   CASE WHEN undone IS NULL THEN output END AS output
            FROM reported
        ), ended AS (
            UPDATE runtime.tasks t
            SET state = CASE WHEN e.outcome = 'succeeded' THEN 'succeeded' WHEN e.outcome = 'stopped' THEN 'failed'
                             WHEN e.outcome = 'released' OR attempt < max_attempts THEN 'ready' ELSE 'failed' END,
                max_attempts = max_attempts + (e.outcome = 'released')::integer,
                due_at = CASE WHEN e.outcome IN ('succeeded', 'released') THEN now()
                              ELSE least(due_at, now())
                                   + least(backoff_seconds * 2 ^ least(attempt - 1, 12), 3600) * interval '1 second' END,
                lapsed_lease = CASE WHEN e.outcome IN ('expired', 'timed_out') THEN e.lease_id END,
                lease_id = NULL, claim_id = NULL, output = e.output::json, error = e.error
            FROM e
            WHERE t.ctid = e.place AND (e.outcome IN ('expired', 'timed_out', 'stopped')
                  OR least(e.finished_at, clock_timestamp()) < started_at + timeout_seconds * interval '1 second')
            RETURNING e.task_id, e.lease_id, e.outcome, e.error, state, has_dependents, has_steps, business_instance_id,
                      attempt, worker, started_at
        ), recorded AS (
            INSERT INTO runtime.executions
                (tenant_id, id, task_id, business_instance_id, attempt, worker, outcome, error, started_at)
            SELECT $1, lease_id, task_id, business_instance_id, attempt, worker, outcome, error, started_at FROM ended
            ON CONFLICT (tenant_id, id) DO UPDATE SET outcome = excluded.outcome, error = excluded.error, ended_at = now()
        )
        SELECT task_id, lease_id, state, has_dependents, has_steps FROM ended");
    let endings = endings.iter().unique_by(|it| it.lease).collect_vec();
    let params: [&dyn Param; _] = [
        &endings.iter().map(|it| it.lease.task_id).collect_vec(),
        &endings.iter().map(|it| it.lease.lease_id).collect_vec(),
        &endings.iter().map(|it| it.outcome).collect_vec(),
        &endings.iter().map(|it| it.output).collect_vec(),
        &endings.iter().map(|it| it.error).collect_vec(),
        &endings.iter().map(|it| it.finished_at).collect_vec(),
    ];
    let ended = Ended::all(&work.query(SQL, &params).await?)?;
    let those = |test: fn(&Ended) -> bool| {
        ended.iter().filter(|it| test(it)).map(|it| it.task_id).collect()
    };
    dependents::release(work, those(|it| it.has_dependents && it.state == "succeeded")).await?;
    dependents::skip(work, those(|it| it.has_dependents && it.state == "failed")).await?;
    approvals::withdraw(work, those(|it| it.has_steps && it.state != "ready"), "its task ended")
        .await?;
    Ok(ended)
}

pub(super) async fn heartbeat(caller: &Caller, heartbeat: &Heartbeat) -> Result<LeaseReceipts> {
    const SQL: &str = concat!(
        "WITH held AS MATERIALIZED (SELECT DISTINCT place FROM unnest($2, $3) AS wanted(task_id, lease_id)",
        found!(),
        "AND found.lease_id = wanted.lease_id)
        UPDATE runtime.tasks t
        SET due_at = least(clock_timestamp() + $4 * interval '1 second', started_at + timeout_seconds * interval '1 second')
        FROM held WHERE t.ctid = place AND due_at > clock_timestamp()
        RETURNING id AS task_id, lease_id, due_at"
    );
    heartbeat.validate()?;
    let (tasks, leases): (Vec<_>, Vec<_>) =
        heartbeat.leases.iter().map(|it| (it.task_id, it.lease_id)).unzip();
    let mut work = caller.begin(Action::TaskReport, "").await?;
    work.take_turn(TURN).await?;
    if heartbeat.waiting {
        parking::note_waiters(&mut work, &heartbeat.leases).await?;
    }
    let mut extended = HashMap::new();
    for row in work.query(SQL, &[&tasks, &leases, &i64::from(heartbeat.lease_seconds)]).await? {
        let lease =
            Lease { task_id: column(&row, "task_id")?, lease_id: column(&row, "lease_id")? };
        extended.insert(lease, column(&row, "due_at")?);
    }
    let receipts = receipts(&mut work, &heartbeat.leases, extended, LeaseStatus::Accepted).await?;
    work.commit_unrecorded().await?;
    Ok(receipts)
}

/// Says of each lease that it was accepted, or why not. `repeated` is for one that the batch names again.
async fn receipts(
    work: &mut Work,
    leases: &[Lease],
    accepted: HashMap<Lease, Option<Timestamp>>,
    repeated: LeaseStatus,
) -> Result<LeaseReceipts> {
    const SQL: &str = "
        SELECT found.* FROM unnest($2) lease, LATERAL (
            SELECT task_id, id, outcome FROM runtime.executions WHERE tenant_id = $1 AND id = lease OFFSET 0) found
        UNION ALL
        SELECT found.* FROM unnest($3) task, LATERAL (
            SELECT id, parked_lease, state FROM runtime.tasks WHERE tenant_id = $1 AND id = task OFFSET 0) found
        WHERE parked_lease IS NOT NULL";
    let (refused, tasks): (Vec<_>, Vec<_>) = leases
        .iter()
        .filter(|it| !accepted.contains_key(it))
        .map(|it| (it.lease_id, it.task_id))
        .unzip();
    let mut finished = HashMap::new();
    if !refused.is_empty() {
        for row in work.query(SQL, &[&refused, &tasks]).await? {
            let status = match column::<String>(&row, "outcome")?.as_str() {
                "cancelled" => LeaseStatus::Cancelled,
                "parked" => LeaseStatus::Parked,
                "ready" => LeaseStatus::Woken,
                "expired" | "timed_out" | "stopped" => LeaseStatus::Stale,
                _ => LeaseStatus::Duplicate,
            };
            finished.insert(
                Lease { task_id: column(&row, "task_id")?, lease_id: column(&row, "id")? },
                status,
            );
        }
    }
    let mut seen = HashSet::new();
    let results = leases.iter().map(|lease| LeaseReceipt {
        task_id: lease.task_id,
        lease_id: lease.lease_id,
        status: match accepted.contains_key(lease) {
            true if seen.insert(lease) => LeaseStatus::Accepted,
            true => repeated,
            false => finished.get(lease).copied().unwrap_or(LeaseStatus::Stale),
        },
        lease_expires_at: accepted.get(lease).copied().flatten(),
    });
    Ok(LeaseReceipts { results: results.collect() })
}

pub(crate) async fn cancel(caller: &Caller, graph: Uuid) -> Result<TaskGraph> {
    // Two statements, so that the second sees a task that was claimed while the first waited for it.
    const STOP: &str = "
        UPDATE runtime.tasks SET state = 'cancelled', lease_id = coalesce(lease_id, parked_lease), parked_lease = NULL
        WHERE tenant_id = $1 AND graph_id = $2 AND state IN ('waiting', 'ready', 'running', 'parked')
        RETURNING id, has_steps";
    const END_LEASES: &str = "
        WITH ended AS (
            INSERT INTO runtime.executions (tenant_id, id, task_id, business_instance_id, attempt, worker, outcome, started_at)
            SELECT $1, lease_id, id, business_instance_id, attempt, worker, 'cancelled', started_at
            FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = $2 AND lease_id IS NOT NULL
            ON CONFLICT DO NOTHING
        )
        UPDATE runtime.tasks SET lease_id = NULL, lapsed_lease = NULL
        WHERE tenant_id = $1 AND graph_id = $2 AND coalesce(lease_id, lapsed_lease) IS NOT NULL";
    record! { Stopped { id: Uuid, has_steps: bool, } }
    let mut work = caller.begin(Action::TaskGraphCancel, &graph.to_string()).await?;
    let owner =
        TaskGraph::from_rows(&work.query(GRAPH, &[&graph]).await?)?.head.business_instance_id;
    if work.instance().is_some() && owner.is_none() {
        return Err(work.deny("a graph of the whole tenant is cancelled only with a credential for the whole tenant").await);
    }
    work.take_turn(TURN).await?;
    let stopped = Stopped::all(&work.query(STOP, &[&graph]).await?)?;
    work.query(END_LEASES, &[&graph]).await?;
    let with_steps = stopped.iter().filter(|it| it.has_steps).map(|it| it.id).collect();
    approvals::withdraw(&mut work, with_steps, "its graph was cancelled").await?;
    let cancelled = TaskGraph::from_rows(&work.query(GRAPH, &[&graph]).await?)?;
    work.commit().await?;
    caller.lane().approval_decided.notify_waiters();
    Ok(cancelled)
}
