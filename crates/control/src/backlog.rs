//! How much work is waiting, and for how long, as gauges over all tenants of this database.

use std::time::Duration;

use partywall_tenancy::PLATFORM;

use crate::record::{Record, record};
use crate::{Gauge, Operator, Result};

/// The other metrics matter most while the database does not answer, so they do not wait long for it.
const PATIENCE: Duration = Duration::from_secs(5);

const SQL: &str = "
    WITH waiting(state, since) AS (
        SELECT 'ready', due_at FROM runtime.tasks WHERE state = 'ready' AND NOT blocked AND action > '' AND due_at <= now()
        UNION ALL
        SELECT 'ready', due_at FROM runtime.tasks WHERE state = 'ready' AND blocked AND due_at <= now()
        UNION ALL
        SELECT CASE WHEN due_at > now() THEN 'parked' ELSE 'overdue' END,
               CASE WHEN due_at > now() THEN (SELECT max(requested_at) FROM policy.approvals
                                              WHERE tenant_id = t.tenant_id AND task_id = t.id) ELSE due_at END
        FROM runtime.tasks t WHERE state = 'parked'
        UNION ALL
        SELECT 'overdue', due_at FROM runtime.tasks WHERE state = 'running' AND due_at <= now()
        UNION ALL
        SELECT 'overdue', due_at FROM runtime.triggers WHERE due_at <= now()
        UNION ALL
        SELECT 'overdue', queued_at FROM runtime.firings
    )
    SELECT state, coalesce(depth, 0) AS depth, coalesce(extract(epoch FROM now() - oldest), 0)::bigint AS seconds
    FROM unnest('{ready, parked, overdue}'::text[]) state
    LEFT JOIN (SELECT state, count(*) AS depth, min(since) AS oldest FROM waiting GROUP BY 1) counted USING (state)";

record! { Backlog { state: String, depth: i64, seconds: i64, } }

/// They have no samples if the database does not answer, since a zero would say that all is well.
pub(crate) async fn gauges(operator: &Operator) -> [Gauge; 2] {
    let read = async { Backlog::all(&operator.pool().page(PLATFORM, SQL, &[]).await?) };
    let backlog = tokio::time::timeout(PATIENCE, read).await.ok().and_then(Result::ok);
    let samples = |value: fn(&Backlog) -> i64| {
        backlog.iter().flatten().map(|it| (vec![("state", it.state.clone())], value(it))).collect()
    };
    [
        Gauge {
            name: "work_depth",
            help: "Tasks that are ready or parked, and leases, approvals and firings that are past their time",
            samples: samples(|it| it.depth),
        },
        Gauge {
            name: "work_oldest_seconds",
            help: "How long the oldest of them has been so",
            samples: samples(|it| it.seconds),
        },
    ]
}
