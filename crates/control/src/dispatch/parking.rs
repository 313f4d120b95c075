//! A task whose step awaits approval is parked: it has no lease, and uses no attempt and no time.
//!
//! The decision makes it ready for any worker. One that has stayed to wait may go on under its old lease,
//! if nobody has claimed the task since. The caller of each function holds the turn.

use std::time::Duration;

use jiff::Timestamp;
use partywall_tenancy::Lease;
use uuid::Uuid;

use super::found;
use super::settle::{self, Ended, Ending};
use crate::gate::Work;
use crate::record::column;
use crate::states::AttemptOutcome;
use crate::{Result, approvals};

/// Until the approval `expires`.
pub(crate) async fn park(work: &mut Work, task: Uuid, expires: Timestamp) -> Result<()> {
    const SQL: &str = "
        UPDATE runtime.tasks
        SET state = 'parked', parked_lease = lease_id, lease_id = NULL, claim_id = NULL, due_at = $3, awaited_until = NULL
        WHERE tenant_id = $1 AND id = $2 AND state = 'running' RETURNING concurrency_key IS NOT NULL AS has_key";
    for parked in work.query(SQL, &[&task, &expires]).await? {
        work.wakes_polls |= column::<bool>(&parked, "has_key")?;
    }
    Ok(())
}

/// A request that waits for a parked task's approval must call [`note_waiters`] this often.
pub(crate) const NOTE_EVERY: Duration = Duration::from_secs(3);

/// Notes that their workers are waiting. Each then has a few seconds to go on before another is offered its task.
pub(crate) async fn note_waiters(work: &mut Work, leases: &[Lease]) -> Result<()> {
    const SQL: &str = concat!(
        "WITH idle AS MATERIALIZED (SELECT place, wanted.lease_id FROM unnest($2, $3) AS wanted(task_id, lease_id)",
        found!(),
        ") UPDATE runtime.tasks t
        SET awaited_until = now() + interval '6 seconds',
            due_at = CASE state WHEN 'ready' THEN now() + interval '6 seconds' ELSE due_at END
        FROM idle WHERE t.ctid = place AND parked_lease = idle.lease_id
          AND (awaited_until > now() + interval '4 seconds') IS NOT TRUE"
    );
    let (tasks, leases): (Vec<_>, Vec<_>) =
        leases.iter().map(|it| (it.task_id, it.lease_id)).unzip();
    work.query(SQL, &[&tasks, &leases]).await.map(drop)
}

pub(crate) async fn wake(work: &mut Work, task: Uuid) -> Result<()> {
    const SQL: &str = "
        UPDATE runtime.tasks SET state = 'ready', due_at = greatest(now(), awaited_until)
        WHERE tenant_id = $1 AND id = $2 AND state = 'parked'";
    work.query(SQL, &[&task]).await.map(drop)
}

/// Gives the task back to the lease that it was parked under, with its time-out started afresh.
pub(crate) async fn resume(work: &mut Work, task: Uuid) -> Result<()> {
    const SQL: &str = "
        UPDATE runtime.tasks
        SET state = 'running', lease_id = parked_lease, parked_lease = NULL, started_at = now(),
            due_at = now() + least(lease_seconds, timeout_seconds) * interval '1 second'
        WHERE tenant_id = $1 AND id = $2 AND parked_lease IS NOT NULL";
    work.query(SQL, &[&task]).await.map(drop)
}

/// Fails a running or parked task, whatever attempts remain. Only a person's retry runs it again.
pub(crate) async fn stop(work: &mut Work, task: Uuid, error: &str) -> Result<()> {
    stop_all(work, &[task], error).await.map(drop)
}

async fn stop_all(work: &mut Work, tasks: &[Uuid], error: &str) -> Result<Vec<Ended>> {
    const SQL: &str = "
        UPDATE runtime.tasks SET lease_id = coalesce(lease_id, parked_lease), parked_lease = NULL
        WHERE tenant_id = $1 AND id = $2 AND coalesce(lease_id, parked_lease) IS NOT NULL RETURNING lease_id";
    let mut endings = Vec::new();
    for &task_id in tasks {
        for row in work.query(SQL, &[&task_id]).await? {
            let lease = Lease { task_id, lease_id: column(&row, "lease_id")? };
            endings.push(Ending::imposed(lease, AttemptOutcome::Stopped, error));
        }
    }
    settle::end(work, &endings).await
}

/// Fails the tasks whose approval nobody decided in time.
pub(super) async fn expire(work: &mut Work) -> Result<Vec<Ended>> {
    const SQL: &str = "
        SELECT ARRAY(SELECT id FROM runtime.tasks WHERE tenant_id = $1 AND state = 'parked' AND due_at <= now()
                     ORDER BY due_at LIMIT 100) AS ids";
    let rows = work.query(SQL, &[]).await?;
    match rows.first().map_or(Ok(Vec::new()), |row| column::<Vec<Uuid>>(row, "ids"))? {
        tasks if tasks.is_empty() => Ok(Vec::new()),
        tasks => stop_all(work, &tasks, approvals::EXPIRED).await,
    }
}
