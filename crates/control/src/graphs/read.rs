//! Reading the work graph. A graph's state follows from its tasks', so no row is contended for it.

use partywall_store::{Param, Row};
use partywall_tenancy::{InstanceId, Payload, TenantId};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::waiting::{self, Wait};
use crate::Result;
use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, paged};
use crate::record::{Names, Record, Time, column, record};
use crate::states::{AttemptOutcome, GraphState, StepState, TaskState};

record! {
    GraphHead {
        id: Uuid,
        tenant_id: TenantId,
        business_instance_id: Option<InstanceId>,
        name: String,
        /// The definition that it was submitted from.
        workflow: Option<String>,
        workflow_version: Option<i32>,
        /// The name of the trigger that submitted it.
        trigger: Option<String>,
        traceparent: Option<String>,
        created_by: String,
        created_at: Time,
    }
}

record! {
    Task {
        #[serde(rename = "id")]
        task_id: Uuid,
        key: String,
        action: String,
        input: Payload,
        /// As submitted. It also needs whatever those tasks spawn.
        needs: Names,
        /// The key of the task that spawned it.
        spawned_by: Option<String>,
        agent: Option<String>,
        agent_version: Option<i32>,
        priority: i32,
        not_before: Option<Time>,
        concurrency_key: Option<String>,
        concurrency_limit: Option<i32>,
        state: TaskState,
        /// How many attempts have started.
        attempt: i32,
        max_attempts: i32,
        /// Why the last attempt did not succeed.
        error: Option<String>,
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct TaskGraph {
    #[serde(flatten)]
    pub(crate) head: GraphHead,
    pub(crate) state: GraphState,
    /// In the order submitted or spawned.
    pub(crate) tasks: Vec<Task>,
}

macro_rules! task_columns {
    () => {
        "t.id AS task_id, t.key, t.action, t.input, t.needs, t.agent_id AS agent, t.agent_version, t.state,
         t.spawned_by, t.priority, t.not_before, t.concurrency_key, t.concurrency_limit, t.attempt, t.max_attempts, t.error"
    };
}

macro_rules! head_columns {
    () => {
        "g.id, g.tenant_id, g.business_instance_id, g.name, g.workflow_id AS workflow, g.workflow_version,
         CASE WHEN g.trigger IS NOT NULL THEN g.triggers[cardinality(g.triggers)] END AS trigger, g.traceparent, g.created_by, g.created_at"
    };
}
pub(super) use head_columns;

/// The rows of the graph `$2`, for [`TaskGraph::from_rows`].
pub(crate) const GRAPH: &str = concat!(
    "SELECT ",
    head_columns!(),
    ", ",
    task_columns!(),
    " FROM runtime.task_graphs g, runtime.tasks t
      WHERE g.tenant_id = $1 AND g.id = $2 AND t.tenant_id = $1 AND t.graph_id = $2 ORDER BY t.position"
);

impl TaskGraph {
    pub(super) fn new(head: GraphHead, tasks: Vec<Task>) -> Self {
        Self {
            head,
            state: GraphState::of(|state| tasks.iter().any(|task| task.state == state)),
            tasks,
        }
    }

    pub(crate) fn from_rows(rows: &[Row]) -> Result<Self> {
        Ok(Self::new(GraphHead::found(rows)?, Task::all(rows)?))
    }
}

pub(crate) async fn get(caller: &Caller, id: Uuid) -> Result<TaskGraph> {
    TaskGraph::from_rows(&caller.read(Action::TaskGraphRead, &id.to_string(), GRAPH, &[&id]).await?)
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct TaskDetail {
    #[serde(flatten)]
    pub(crate) task: Task,
    pub(crate) graph_id: Uuid,
    pub(crate) graph_name: String,
    pub(crate) output: Option<Payload>,
    /// Why it has not started, or does not go on.
    pub(crate) waiting: Option<Wait>,
}

impl Record for TaskDetail {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            task: Task::from_row(row)?,
            graph_id: column(row, "graph_id")?,
            graph_name: column(row, "graph_name")?,
            output: column(row, "output")?,
            waiting: None,
        })
    }
}

pub(crate) async fn graph_of(caller: &Caller, task: Uuid) -> Result<Uuid> {
    record! { Parent { graph_id: Uuid, } }
    let sql = "SELECT graph_id FROM runtime.tasks WHERE tenant_id = $1 AND id = $2";
    Ok(Parent::found(&caller.read(Action::TaskGraphRead, "", sql, &[&task]).await?)?.graph_id)
}

/// Policies name graphs, so reading a task is decided as reading its graph.
pub(super) async fn page_in_graph(
    caller: &Caller,
    task: Uuid,
    sql: &'static str,
    params: &[&dyn Param],
) -> Result<Vec<Row>> {
    caller
        .read_page(Action::TaskGraphRead, &graph_of(caller, task).await?.to_string(), sql, params)
        .await
}

/// The task `$2`, as a [`TaskDetail`].
pub(crate) const TASK: &str = concat!(
    "SELECT graph_id, output, (SELECT name FROM runtime.task_graphs WHERE tenant_id = $1 AND id = t.graph_id) AS graph_name, ",
    task_columns!(),
    " FROM runtime.tasks t WHERE tenant_id = $1 AND id = $2"
);

pub(crate) async fn task(caller: &Caller, id: Uuid) -> Result<TaskDetail> {
    let graph = graph_of(caller, id).await?;
    let mut detail = TaskDetail::found(
        &caller.read(Action::TaskGraphRead, &graph.to_string(), TASK, &[&id]).await?,
    )?;
    detail.waiting = waiting::waits(caller, graph, [&detail.task]).await?.remove(&id);
    Ok(detail)
}

record! {
    TaskStep {
        /// The same for every run, and so the idempotency key of the system that it acts on.
        id: Uuid,
        key: Option<String>,
        action: String,
        state: StepState,
        /// Of its last decision.
        reason: Option<String>,
        approval_id: Option<Uuid>,
        result: Option<Payload>,
    }
}

pub(crate) async fn steps(caller: &Caller, task: Uuid, paging: &Paging) -> Result<Page<TaskStep>> {
    const SQL: &str = paged!(
       "SELECT s.id, s.key, s.action, s.reason, a.id AS approval_id, s.result,
               CASE WHEN s.state = 'running' AND s.run_lease IS DISTINCT FROM coalesce(t.lease_id, t.parked_lease) THEN 'unknown'
                    WHEN s.state NOT IN ('unstarted', 'failed') THEN s.state
                    WHEN s.decision = 'deny' OR (a.state = 'denied' AND NOT a.superseded) THEN 'rejected'
                    WHEN a.state = 'pending' AND NOT a.superseded THEN 'awaiting_approval' ELSE s.state END AS state
        FROM (SELECT * FROM policy.steps WHERE tenant_id = $1 AND task_id = $2 AND id > $3 ORDER BY id LIMIT $4) s
        JOIN runtime.tasks t ON t.tenant_id = $1 AND t.id = $2
        LEFT JOIN LATERAL (SELECT id, state, superseded FROM policy.approvals
                           WHERE tenant_id = $1 AND step_id = s.id ORDER BY id DESC LIMIT 1) a ON true
        ORDER BY s.id");
    let params: [&dyn Param; _] = [&task, &paging.after_id(Order::Asc)?, &paging.fetch()?];
    let rows = page_in_graph(caller, task, SQL, &params).await?;
    paging.page(&rows, |step: &TaskStep| step.id)
}

record! {
    Execution {
        /// The id of its lease.
        id: Uuid,
        attempt: i32,
        /// The subject of the data plane that held the lease.
        worker: String,
        outcome: AttemptOutcome,
        error: Option<String>,
        started_at: Time,
        ended_at: Time,
    }
}

pub(crate) async fn executions(
    caller: &Caller,
    task: Uuid,
    paging: &Paging,
) -> Result<Page<Execution>> {
    const SQL: &str = paged!(
        "SELECT * FROM runtime.executions WHERE tenant_id = $1 AND task_id = $2 AND attempt > $3 ORDER BY attempt LIMIT $4"
    );
    let rows =
        page_in_graph(caller, task, SQL, &[&task, &paging.after_or(0_i32)?, &paging.fetch()?])
            .await?;
    paging.page(&rows, |execution: &Execution| execution.attempt)
}
