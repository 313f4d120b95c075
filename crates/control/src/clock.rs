//! Does what is due although no request asks for it: it ends lapsed leases, fires triggers and sweeps for long polls.
//!
//! The operations role only finds which tenants have something due. The work is done by a [`Caller`] of that
//! tenant, in the application role. Every replica runs a clock, and the database lets one of them do each thing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use partywall_tenancy::{PLATFORM, TenantId, TenantKey};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::gate::{Caller, account};
use crate::plane::Plane;
use crate::record::{Record, column, record};
use crate::{Error, Operator, Result, dispatch, triggers, waking};

/// No lease is shorter, so the end of each is known in time.
const TICK: Duration = Duration::from_secs(1);
/// The least pause between two looks, however often the clock is woken.
const BREATH: Duration = Duration::from_millis(20);
/// For each kind of job, so that many tenants' schedules delay no lease.
const TENANTS_AT_ONCE: usize = 2;

/// What falls due within a tick, for tenants that this cell serves. `wait` is in milliseconds.
const DUE: &str = "
    WITH RECURSIVE queued AS (
        (SELECT tenant_id, trigger_name FROM runtime.firings ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM queued q, LATERAL (
            SELECT tenant_id, trigger_name FROM runtime.firings
            WHERE (tenant_id, trigger_name) > (q.tenant_id, q.trigger_name) ORDER BY 1, 2 LIMIT 1) next
    ), soon AS (
        SELECT tenant_id, NULL AS name, due_at FROM runtime.tasks
        WHERE state = 'running' AND due_at <= (SELECT now() + interval '1 second')
        UNION ALL
        SELECT tenant_id, NULL, due_at FROM runtime.tasks
        WHERE state = 'parked' AND due_at <= (SELECT now() + interval '1 second')
        UNION ALL
        SELECT tenant_id, name, greatest(due_at, retry_at) FROM runtime.triggers
        WHERE due_at <= (SELECT now() + interval '1 second')
        UNION ALL
        SELECT t.* FROM queued q, LATERAL (
            SELECT tenant_id, name, coalesce(retry_at, now()) FROM runtime.triggers
            WHERE tenant_id = q.tenant_id AND name = q.trigger_name AND enabled OFFSET 0) t
    )
    SELECT tenant_id, name IS NULL AS is_lapse,
           coalesce((array_agg(name ORDER BY random()) FILTER (WHERE name IS NOT NULL AND due_at <= now()))[:16], '{}') AS triggers,
           ceil(1000 * extract(epoch FROM min(due_at) - now()))::bigint AS wait
    FROM soon s
    WHERE (SELECT state FROM tenancy.tenants WHERE tenant_id = s.tenant_id) = 'active'
      AND (SELECT true FROM tenancy.absences WHERE tenant_id = s.tenant_id) IS NULL
    GROUP BY 1, 2 ORDER BY random()";

record! {
    Due {
        tenant_id: TenantId,
        is_lapse: bool,
        triggers: Vec<String>,
    }
}

/// The jobs that are queued or under way: one of each kind for a tenant.
struct Jobs {
    plane: Plane,
    taken: Mutex<HashSet<TenantKey<bool>>>,
    lapses: Semaphore,
    firings: Semaphore,
}

/// It never returns.
pub(crate) async fn keep_time(operator: Operator, plane: Plane) {
    let (lapses, firings) = (Semaphore::new(TENANTS_AT_ONCE), Semaphore::new(TENANTS_AT_ONCE));
    let jobs = Arc::new(Jobs { plane, taken: Mutex::default(), lapses, firings });
    loop {
        let pause = look(&operator, &jobs).await.unwrap_or_else(|error| {
            tracing::debug!("cannot look for work that is due: {error}");
            jobs.plane.waiters.wake_all();
            TICK
        });
        let woken = tokio::time::timeout(pause, jobs.plane.work_due.notified());
        let _ = tokio::join!(woken, sleep(BREATH));
    }
}

/// Starts what is due, and says how long to wait for the next thing.
async fn look(operator: &Operator, jobs: &Arc<Jobs>) -> Result<Duration> {
    let mut transaction = operator.pool().begin(PLATFORM).await?;
    transaction.prefer_indexes().await?;
    waking::sweep(&jobs.plane.waiters, &mut transaction).await?;
    let mut pause = TICK;
    for row in transaction.commit_with(DUE, &[]).await? {
        let (due, wait) = (Due::from_row(&row)?, column::<i64>(&row, "wait")?);
        if wait > 0 {
            pause = pause.min(Duration::from_millis(wait.unsigned_abs()));
        } else if jobs.taken.lock().insert(due.tenant_id.key(due.is_lapse)) {
            let job = Arc::clone(jobs).run(due);
            tokio::spawn(jobs.plane.stopping.clone().run_until_cancelled_owned(job));
        }
    }
    Ok(pause)
}

impl Jobs {
    async fn run(self: Arc<Self>, due: Due) {
        let (plane, tenant) = (&self.plane, &due.tenant_id);
        let turns = if due.is_lapse { &self.lapses } else { &self.firings };
        let work = async {
            // Given back before the account rests, so that a tenant past its share delays only itself.
            let _turn = turns.acquire().await;
            if due.is_lapse {
                dispatch::reclaim(&Caller::for_own_work(plane, tenant, "partywall").await?).await?;
            }
            for name in &due.triggers {
                triggers::fire(plane, tenant, name).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = account::run(None, work).await.0 {
            tracing::warn!(%tenant, "postponed work that is due: {error}");
            sleep(TICK).await;
        }
        let others = {
            let mut taken = self.taken.lock();
            taken.remove(&tenant.key(due.is_lapse));
            taken.len()
        };
        // This tenant may have more. With a long queue, the next tick is soon enough.
        if others <= 2 * TENANTS_AT_ONCE {
            plane.work_due.notify_one();
        }
    }
}
