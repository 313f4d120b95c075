//! What happens to a lease: it is extended, reported on, or runs out.
//!
//! Statements look each task up by itself, and update it by its `ctid`. Given `id = ANY (...)` or a join on the
//! key, the planner reads all of a tenant's tasks whenever it thinks that tenants are small, and keeps that
//! plan. A `ctid` holds, because whoever changes a running or waiting task has taken [`TURN`].

use std::collections::{HashMap, HashSet};

use axum::http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{
    Completion, Heartbeat, Lease, LeaseReceipt, LeaseReceipts, LeaseStatus, NewTask, Payload,
    TaskOutcome,
};
use serde_json::json;
use uuid::Uuid;

use super::{TURN, dependents, failure, found, parking};
use crate::gate::{Action, Caller, Work};
use crate::graphs::{Spawn, result_bytes};
use crate::record::{Record, column, record};
use crate::states::{AttemptOutcome, TaskState};
use crate::{Result, approvals, steps};

/// How one attempt ended.
#[derive(Clone)]
pub(super) struct Ending<'a> {
    lease: Lease,
    outcome: AttemptOutcome,
    output: Option<&'a str>,
    error: Option<&'a str>,
    finished_at: Option<Timestamp>,
    spawn: Option<&'a Spawn<'a>>,
}

impl<'a> Ending<'a> {
    fn reported(it: &'a Completion) -> Self {
        Self {
            lease: it.lease(),
            outcome: it.outcome.into(),
            output: it.output.as_ref().map(Payload::as_str),
            error: it.error.as_deref(),
            finished_at: it.finished_at,
            spawn: None,
        }
    }

    /// An end that no worker reported.
    pub(super) fn imposed(lease: Lease, outcome: AttemptOutcome, error: &'a str) -> Self {
        Self { lease, outcome, output: None, error: Some(error), finished_at: None, spawn: None }
    }

    fn lapse(lease: Lease, timed_out: bool) -> Self {
        match timed_out {
            true => Self::imposed(lease, AttemptOutcome::TimedOut, "the attempt timed out"),
            false => Self::imposed(lease, AttemptOutcome::Expired, "the lease ran out"),
        }
    }
}

record! {
    Ended {
        task_id: Uuid,
        lease_id: Uuid,
        graph_id: Uuid,
        state: TaskState,
        error: Option<String>,
        has_dependents: bool,
        has_steps: bool,
        has_key: bool,
        result_bytes: i64,
        /// Some task of its graph has failed, which may be this one.
        has_failure: bool,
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
    let distinct = completions.iter().unique_by(|it| it.lease());
    let (spawning, plain): (Vec<_>, Vec<_>) = distinct.partition(|it| !spawned_by(it).is_empty());

    let mut work = caller.begin(Action::TaskReport, "").await?;
    work.take_turn(TURN).await?;
    let mut ended =
        end_reported(&mut work, plain.into_iter().map(Ending::reported).collect()).await?;
    for completion in spawning {
        ended.extend(end_spawning(&mut work, completion).await?);
    }
    let leases = completions.iter().map(Completion::lease).collect_vec();
    let accepted = ended.iter().map(|it| (it.lease(), None)).collect();
    let mut receipts = receipts(&mut work, &leases, accepted, LeaseStatus::Duplicate).await?;
    let errors: HashMap<Lease, &String> = ended
        .iter()
        .filter(|it| it.state != TaskState::Succeeded)
        .filter_map(|it| Some((it.lease(), it.error.as_ref()?)))
        .collect();
    for (receipt, completion) in receipts.results.iter_mut().zip(completions) {
        if completion.outcome == TaskOutcome::Succeeded && receipt.status == LeaseStatus::Accepted {
            receipt.error = errors.get(&completion.lease()).copied().cloned();
        }
    }
    commit(work, &ended).await?;
    Ok(receipts)
}

fn spawned_by(completion: &Completion) -> &[NewTask] {
    completion
        .spawn
        .as_deref()
        .filter(|_| completion.outcome == TaskOutcome::Succeeded)
        .unwrap_or_default()
}

async fn end_reported(work: &mut Work, mut endings: Vec<Ending<'_>>) -> Result<Vec<Ended>> {
    let mut ended = end(work, &endings).await?;
    if ended.len() < endings.len() {
        let current: HashSet<Lease> = ended.iter().map(Ended::lease).collect();
        endings.retain(|it| !current.contains(&it.lease));
        ended.extend(end_lapsed(work, endings).await?);
    }
    Ok(ended)
}

/// A spawn that the graph cannot take fails the attempt. Refusing the request would hold up an agent's queue for good.
async fn end_spawning(work: &mut Work, completion: &Completion) -> Result<Vec<Ended>> {
    let reported = Ending::reported(completion);
    match Spawn::plan(work, completion.task_id, spawned_by(completion)).await {
        Ok(spawn) => end_reported(work, vec![Ending { spawn: Some(&spawn), ..reported }]).await,
        Err(error) if error.problem().status == StatusCode::NOT_FOUND => Ok(Vec::new()),
        Err(error) if error.problem().status == StatusCode::UNPROCESSABLE_ENTITY => {
            let why = format!("its spawn was refused: {}", error.problem().detail);
            let failed = Ending {
                outcome: AttemptOutcome::Failed,
                output: None,
                error: Some(&why),
                ..reported
            };
            end_reported(work, vec![failed]).await
        }
        Err(error) => Err(error),
    }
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
    for ending in endings {
        let Lease { task_id, lease_id } = ending.lease;
        if let [task] = &work.query(SQL, &[&task_id, &lease_id, &ending.finished_at]).await?[..] {
            if column(task, "has_dependents")? {
                dependents::restore(work, task_id).await?;
            }
            revived.push(ending);
        }
    }
    end(work, &revived).await
}

/// Keeps a lease that ran out from completing its task, since a step was refused under it.
pub(crate) async fn forfeit(work: &mut Work, lease: Lease, timed_out: bool) -> Result<()> {
    const SQL: &str = "UPDATE runtime.tasks SET lapsed_lease = NULL WHERE tenant_id = $1 AND id = $2 AND lapsed_lease = $3";
    end(work, &[Ending::lapse(lease, timed_out)]).await?;
    work.query(SQL, &[&lease.task_id, &lease.lease_id]).await.map(drop)
}

/// Ends the attempts whose leases or approvals have run out.
pub(crate) async fn reclaim(caller: &Caller) -> Result<()> {
    const SQL: &str = "
        SELECT id AS task_id, lease_id, due_at >= started_at + timeout_seconds * interval '1 second' AS timed_out
        FROM runtime.tasks WHERE tenant_id = $1 AND state = 'running' AND due_at <= now() ORDER BY due_at LIMIT 1000";
    record! { Lapsed { task_id: Uuid, lease_id: Uuid, timed_out: bool, } }
    let mut work = caller.begin(Action::TaskReclaim, "").await?;
    work.take_turn(TURN).await?;
    let lapsed = Lapsed::all(&work.query(SQL, &[]).await?)?.into_iter();
    let endings = lapsed
        .map(|it| Ending::lapse(Lease { task_id: it.task_id, lease_id: it.lease_id }, it.timed_out))
        .collect_vec();
    let mut ended = end(&mut work, &endings).await?;
    ended.extend(parking::expire(&mut work).await?);
    commit(work, &ended).await
}

async fn commit(mut work: Work, ended: &[Ended]) -> Result<()> {
    if ended.is_empty() {
        return work.commit_unrecorded().await;
    }
    work.entry.detail = Some(json!(ended.iter().map(|it| (it.state, it.task_id)).into_group_map()));
    work.commit().await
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
                      attempt, worker, started_at, graph_id, concurrency_key IS NOT NULL AS has_key, ",
        result_bytes!("e.output"),
        " AS result_bytes
        ), recorded AS (
            INSERT INTO runtime.executions
                (tenant_id, id, task_id, business_instance_id, attempt, worker, outcome, error, started_at)
            SELECT $1, lease_id, task_id, business_instance_id, attempt, worker, outcome, error, started_at FROM ended
            ON CONFLICT (tenant_id, id) DO UPDATE SET outcome = excluded.outcome, error = excluded.error, ended_at = now()
        )
        SELECT task_id, lease_id, graph_id, state, error, has_dependents, has_steps, has_key, result_bytes,
               state = 'failed' OR (SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = ended.graph_id
                                      AND state = 'failed' LIMIT 1) IS NOT NULL AS has_failure
        FROM ended");
    if endings.is_empty() {
        return Ok(Vec::new());
    }
    let endings = endings.iter().unique_by(|it| it.lease).collect_vec();
    let params: [&dyn Param; _] = [
        &endings.iter().map(|it| it.lease.task_id).collect_vec(),
        &endings.iter().map(|it| it.lease.lease_id).collect_vec(),
        &endings.iter().map(|it| it.outcome.as_ref()).collect_vec(),
        &endings.iter().map(|it| it.output).collect_vec(),
        &endings.iter().map(|it| it.error).collect_vec(),
        &endings.iter().map(|it| it.finished_at).collect_vec(),
    ];
    let mut ended = Ended::all(&work.query(SQL, &params).await?)?;
    for (lease, spawn) in endings.iter().filter_map(|it| Some((it.lease, it.spawn?))) {
        if let Some(parent) =
            ended.iter_mut().find(|it| it.lease() == lease && it.state == TaskState::Succeeded)
        {
            spawn.insert(work).await?;
            parent.has_dependents = true;
        }
    }
    work.wakes_polls |=
        ended.iter().any(|it| it.has_dependents || it.has_key || it.state == TaskState::Ready);
    let those = |test: fn(&Ended) -> bool| {
        ended.iter().filter(|it| test(it)).map(|it| it.task_id).collect()
    };
    let met = ended.iter().filter(|it| it.has_dependents && it.state == TaskState::Succeeded);
    dependents::release(work, met.map(|it| (it.task_id, it.result_bytes)).collect()).await?;
    dependents::skip(work, those(|it| it.has_dependents && it.state == TaskState::Failed)).await?;
    approvals::withdraw(
        work,
        those(|it| it.has_steps && it.state != TaskState::Ready),
        "its task ended",
    )
    .await?;
    let in_doubt = ended.iter().filter(|it| it.has_failure && it.state != TaskState::Ready);
    failure::announce(work, in_doubt.map(|it| it.graph_id).unique().collect()).await?;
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
    use AttemptOutcome::{Cancelled, Expired, Stopped, TimedOut};
    const SQL: &str = "
        SELECT found.* FROM unnest($2) lease, LATERAL (
            SELECT task_id, id, outcome, NULL::text AS state FROM runtime.executions WHERE tenant_id = $1 AND id = lease OFFSET 0) found
        UNION ALL
        SELECT found.* FROM unnest($3) task, LATERAL (
            SELECT id, parked_lease, NULL::text, state FROM runtime.tasks WHERE tenant_id = $1 AND id = task OFFSET 0) found
        WHERE parked_lease IS NOT NULL";
    let (refused, tasks): (Vec<_>, Vec<_>) = leases
        .iter()
        .filter(|it| !accepted.contains_key(it))
        .map(|it| (it.lease_id, it.task_id))
        .unzip();
    let mut finished = HashMap::new();
    if !refused.is_empty() {
        for row in work.query(SQL, &[&refused, &tasks]).await? {
            let status = match (column(&row, "outcome")?, column(&row, "state")?) {
                (Some(Cancelled), _) | (_, Some(TaskState::Cancelled)) => LeaseStatus::Cancelled,
                (Some(Expired | TimedOut | Stopped), _) => LeaseStatus::Stale,
                (_, Some(TaskState::Parked)) => LeaseStatus::Parked,
                (_, Some(TaskState::Ready)) => LeaseStatus::Woken,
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
        error: None,
    });
    Ok(LeaseReceipts { results: results.collect() })
}
