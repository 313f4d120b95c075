//! The event of a graph that has failed: one of its tasks has, and none is left to run.

use itertools::Itertools;
use partywall_tenancy::InstanceId;
use serde_json::json;
use uuid::Uuid;

use crate::events::{self, Statement};
use crate::gate::Work;
use crate::record::{Record, record};
use crate::{Result, console};

record! {
    Failed {
        id: Uuid,
        name: String,
        business_instance_id: Option<InstanceId>,
        task_id: Uuid,
        key: String,
        error: Option<String>,
    }
}

/// A task of each of these graphs has just ended. The event names one that failed.
pub(super) async fn announce(work: &mut Work, graphs: Vec<Uuid>) -> Result<()> {
    const SQL: &str = "
        SELECT g.*, t.* FROM unnest($2) graph,
        LATERAL (SELECT id, name, business_instance_id FROM runtime.task_graphs WHERE tenant_id = $1 AND id = graph OFFSET 0) g,
        LATERAL (SELECT id AS task_id, key, error FROM runtime.tasks
                 WHERE tenant_id = $1 AND graph_id = graph AND state = 'failed' LIMIT 1) t
        WHERE (SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = graph
                 AND state IN ('waiting', 'ready', 'running', 'parked', 'cancelled') LIMIT 1) IS NULL";
    if graphs.is_empty() {
        return Ok(());
    }
    let failed = Failed::all(&work.query(SQL, &[&graphs]).await?)?;
    let statements = failed.into_iter().map(|it| Statement {
        event_type: events::GRAPH_FAILED,
        correlation_id: it.id.to_string(),
        instance: it.business_instance_id,
        task_id: Some(it.task_id),
        data: json!({
            "graph_id": it.id, "name": it.name, "task_id": it.task_id, "key": it.key, "error": it.error,
            "url": work.plane().public_url.clone() + &console::tenant::graph_path(it.id),
        }),
    });
    let statements = statements.collect_vec();
    events::state(work, statements).await
}
