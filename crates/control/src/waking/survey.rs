//! One statement that finds what several tenants' long polls are waiting for. Each tenant's part is limited in size.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use partywall_store::{Param, Row};
use partywall_tenancy::TenantId;
use uuid::Uuid;

use crate::Result;
use crate::record::column;

/// Actions of a tenant, and tasks of each, that are looked at.
const MOST_ACTIONS: i64 = 32;
const MOST_TASKS: i64 = 16;

/// A tenant with long polls.
pub(super) struct Watched {
    pub(super) tenant: TenantId,
    /// How often it had changed when the survey began.
    pub(super) changes: u64,
    pub(super) approvals: Vec<Uuid>,
}

/// What a tenant has for its long polls.
#[derive(Default)]
pub(super) struct Found {
    pub(super) revision: Option<i64>,
    pub(super) queues: Vec<Queue>,
    /// It has more actions than were looked at, or tasks that a claim must unblock first.
    pub(super) may_have_more: bool,
    /// Those of the awaited approvals that are no longer pending.
    pub(super) decided: Vec<Uuid>,
    /// The ids of claims that hold leases. Only a sweep looks for them.
    pub(super) claims: Option<Vec<Uuid>>,
    /// Until the next task's time comes, if that is before the next sweep.
    pub(super) next_due: Option<Duration>,
}

/// The first tasks of one action that can be claimed.
#[derive(Clone)]
pub(super) struct Queue {
    pub(super) action: String,
    /// Each one's instance, or empty for a task of the whole tenant.
    pub(super) instances: Vec<String>,
    pub(super) may_have_more: bool,
}

pub(super) struct Survey {
    watched: Vec<Watched>,
    tenants: Vec<String>,
    approvals: Vec<String>,
    is_sweep: bool,
}

impl Survey {
    /// The parameters are in subqueries, or PostgreSQL would plan it anew each time.
    pub(super) const SQL: &str = "
        SELECT t.*, q.* FROM (
            SELECT place, tenant, (SELECT revision FROM tenancy.tenants WHERE tenant_id = tenant) AS revision,
                   (SELECT true FROM runtime.tasks WHERE tenant_id = tenant AND state = 'ready' AND blocked
                    ORDER BY concurrency_key LIMIT 1) IS NOT NULL AS has_blocked,
                   CASE WHEN approvals <> '' THEN ARRAY(
                       SELECT awaited FROM unnest(string_to_array(approvals, ',')::uuid[]) awaited
                       WHERE (SELECT state = 'pending' AND NOT superseded AND expires_at > now() FROM policy.approvals
                              WHERE tenant_id = tenant AND id = awaited) IS NOT TRUE) END AS decided,
                   CASE WHEN (SELECT $4) THEN ARRAY(
                       SELECT claim_id FROM runtime.tasks WHERE tenant_id = tenant AND state = 'running' AND claim_id IS NOT NULL
                       ORDER BY due_at DESC LIMIT 1000) END AS claims
            FROM unnest((SELECT $2), (SELECT $3)) WITH ORDINALITY AS w(tenant, approvals, place) OFFSET 0
        ) t LEFT JOIN LATERAL (
            WITH RECURSIVE actions(name) AS (
                (SELECT action FROM runtime.tasks WHERE tenant_id = tenant AND state = 'ready' AND NOT blocked AND action > ''
                 ORDER BY action LIMIT 1)
                UNION ALL
                SELECT next.* FROM actions, LATERAL (
                    SELECT action FROM runtime.tasks WHERE tenant_id = tenant AND state = 'ready' AND NOT blocked AND action > name
                    ORDER BY action LIMIT 1) next
            )
            SELECT * FROM (TABLE actions LIMIT (SELECT $5)) a, LATERAL (
                SELECT array_agg(coalesce(business_instance_id, '')) FILTER (WHERE due_at <= now()) AS instances, count(*) AS seen,
                       ceil(1000 * extract(epoch FROM min(due_at) FILTER (WHERE due_at > now()) - now()))::bigint AS wait
                FROM (SELECT business_instance_id, due_at FROM runtime.tasks
                      WHERE tenant_id = tenant AND state = 'ready' AND NOT blocked AND action = name
                        AND due_at <= (SELECT now() + interval '2 seconds')
                      ORDER BY priority DESC, due_at LIMIT (SELECT $6)) first) summed
        ) q ON true";

    pub(super) fn of(watched: Vec<Watched>, is_sweep: bool) -> Self {
        let tenants = watched.iter().map(|it| it.tenant.to_string()).collect();
        let approvals = watched.iter().map(|it| it.approvals.iter().join(",")).collect();
        Self { watched, tenants, approvals, is_sweep }
    }

    pub(super) fn params(&self) -> [&dyn Param; 5] {
        [&self.tenants, &self.approvals, &self.is_sweep, &MOST_ACTIONS, &MOST_TASKS]
    }

    pub(super) fn read(&self, rows: &[Row]) -> Result<Vec<(&Watched, Found)>> {
        let mut tenants = HashMap::<i64, Found>::new();
        for row in rows {
            let found = tenants.entry(column(row, "place")?).or_default();
            found.revision = column(row, "revision")?;
            found.decided = column::<Option<_>>(row, "decided")?.unwrap_or_default();
            found.claims = column(row, "claims")?;
            if let Some(action) = column(row, "name")? {
                let instances = column::<Option<_>>(row, "instances")?.unwrap_or_default();
                let may_have_more = column::<i64>(row, "seen")? == MOST_TASKS;
                found.queues.push(Queue { action, instances, may_have_more });
            }
            found.may_have_more =
                column(row, "has_blocked")? || found.queues.len() as i64 == MOST_ACTIONS;
            let wait = column::<Option<i64>>(row, "wait")?;
            let wait = wait.map(|it| Duration::from_millis(it.unsigned_abs()));
            found.next_due = found.next_due.into_iter().chain(wait).min();
        }
        let found = |(watched, place)| (watched, tenants.remove(&place).unwrap_or_default());
        Ok(self.watched.iter().zip(1..).map(found).collect())
    }
}
