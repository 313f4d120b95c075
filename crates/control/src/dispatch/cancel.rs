//! Cancelling a graph.

use uuid::Uuid;

use super::TURN;
use crate::gate::{Action, Caller};
use crate::graphs::{GRAPH, TaskGraph};
use crate::record::{Record, record};
use crate::{Error, Result, approvals};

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
    const OWNER: &str =
        "SELECT business_instance_id FROM runtime.task_graphs WHERE tenant_id = $1 AND id = $2";
    record! { Owner { business_instance_id: Option<String>, } }
    record! { Stopped { id: Uuid, has_steps: bool, } }
    let mut work = caller.begin(Action::TaskGraphCancel, &graph.to_string()).await?;
    let owner = Owner::found(&work.query(OWNER, &[&graph]).await?)?.business_instance_id;
    if work.instance().is_some() && owner.is_none() {
        return Err(work.deny("this graph is not limited to one business instance, so cancelling it needs a credential for the whole tenant").await);
    }
    work.take_turn(TURN).await?;
    let stopped = Stopped::all(&work.query(STOP, &[&graph]).await?)?;
    work.query(END_LEASES, &[&graph]).await?;
    let with_steps = stopped.iter().filter(|it| it.has_steps).map(|it| it.id).collect();
    approvals::withdraw(&mut work, with_steps, "its graph was cancelled").await?;
    let cancelled = TaskGraph::from_rows(&work.query(GRAPH, &[&graph]).await?)?;
    if stopped.is_empty() {
        let state = <&str>::from(cancelled.state);
        return Err(Error::conflict(format!(
            "the graph has finished as {state}, so nothing was cancelled"
        )));
    }
    work.wakes_polls = true;
    work.commit().await?;
    Ok(cancelled)
}
