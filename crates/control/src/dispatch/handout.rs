//! What a worker is told of a task that it has claimed. A task that needs nothing more costs no statement.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use partywall_store::Row;
use partywall_tenancy::{AgentVersion, ClaimedTask, Payload, TaskDefinition};
use uuid::Uuid;

use crate::Result;
use crate::gate::Work;
use crate::record::{Record, column, record};

/// Bytes of results past which a worker fetches them.
pub(super) const RESULTS_BYTES: i64 = 1 << 20;

/// What [`tasks`] reads.
macro_rules! columns {
    () => {
        "id, lease_id, due_at, started_at + timeout_seconds * interval '1 second' AS deadline, attempt, graph_id,
         business_instance_id, key, action, input, agent_scope, agent_id, agent_version, priority, results_bytes, graph_bytes"
    };
}
pub(super) use columns;

/// In the order of their priority.
pub(super) async fn tasks(work: &mut Work, rows: &[Row]) -> Result<Vec<ClaimedTask>> {
    let (mut tasks, mut needy, mut graphs, mut named) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        let (mut task, results_bytes) = (bare(row)?, column::<i64>(row, "results_bytes")?);
        match results_bytes {
            ..=0 => {}
            1..=RESULTS_BYTES => needy.push(task.task_id),
            _ => task.results = None,
        }
        if column::<i32>(row, "graph_bytes")? > 0 {
            graphs.push(task.graph_id);
        }
        let scope: String = column(row, "agent_scope")?;
        let agent = task.agent.clone().map(|it| (scope, it.id, it.version));
        named.extend(agent.clone());
        tasks.push((column::<i32>(row, "priority")?, agent, task));
    }
    let mut results = results(work, needy).await?;
    let graphs = graphs_of(work, graphs.into_iter().unique().collect()).await?;
    let definitions = definitions(work, named.into_iter().unique().collect()).await?;
    tasks.sort_by_key(|(priority, _, task)| (std::cmp::Reverse(*priority), task.task_id));
    let furnished = tasks.into_iter().map(|(_, agent, mut task)| {
        task.results = results.remove(&task.task_id).or(task.results);
        task.definition = agent.and_then(|it| definitions.get(&it).cloned());
        if let Some(graph) = graphs.get(&task.graph_id).cloned() {
            (task.graph_input, task.trigger, task.traceparent) =
                (graph.input, graph.trigger, graph.traceparent);
        }
        task
    });
    Ok(furnished.collect())
}

fn bare(row: &Row) -> Result<ClaimedTask> {
    let agent = column::<Option<String>>(row, "agent_id")?.zip(column(row, "agent_version")?);
    Ok(ClaimedTask {
        task_id: column(row, "id")?,
        lease_id: column(row, "lease_id")?,
        lease_expires_at: column(row, "due_at")?,
        deadline: column(row, "deadline")?,
        attempt: column::<i32>(row, "attempt")?.unsigned_abs(),
        graph_id: column(row, "graph_id")?,
        business_instance_id: column(row, "business_instance_id")?,
        key: column(row, "key")?,
        action: column(row, "action")?,
        input: column(row, "input")?,
        agent: agent.map(|(id, version)| AgentVersion { id, version }),
        definition: None,
        results: Some(BTreeMap::new()),
        graph_input: None,
        trigger: None,
        traceparent: None,
    })
}

async fn results(
    work: &mut Work,
    tasks: Vec<Uuid>,
) -> Result<HashMap<Uuid, BTreeMap<String, Payload>>> {
    const SQL: &str = "
        SELECT task, key, output FROM unnest($2) task,
        LATERAL (SELECT needed_id FROM runtime.task_edges WHERE tenant_id = $1 AND dependent_id = task OFFSET 0) edges,
        LATERAL (SELECT key, output FROM runtime.tasks WHERE tenant_id = $1 AND id = needed_id OFFSET 0) needed";
    record! { Needed { task: Uuid, key: String, output: Option<Payload>, } }
    let mut results = HashMap::<_, BTreeMap<_, _>>::new();
    if !tasks.is_empty() {
        for it in Needed::all(&work.query(SQL, &[&tasks]).await?)? {
            results.entry(it.task).or_default().insert(it.key, it.output.unwrap_or_default());
        }
    }
    Ok(results)
}

record! { Graph { id: Uuid, input: Option<Payload>, trigger: Option<Payload>, traceparent: Option<String>, } }

async fn graphs_of(work: &mut Work, ids: Vec<Uuid>) -> Result<HashMap<Uuid, Graph>> {
    const SQL: &str = "
        SELECT g.* FROM unnest($2) graph, LATERAL (
            SELECT id, input, trigger, traceparent FROM runtime.task_graphs WHERE tenant_id = $1 AND id = graph OFFSET 0) g";
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    Ok(Graph::all(&work.query(SQL, &[&ids]).await?)?.into_iter().map(|it| (it.id, it)).collect())
}

/// Whose definition it is, its id, and the version.
type Named = (String, String, i32);

async fn definitions(work: &mut Work, named: Vec<Named>) -> Result<HashMap<Named, TaskDefinition>> {
    const SQL: &str = "
        SELECT n.*, v.spec, (SELECT overrides FROM registry.settings
                             WHERE tenant_id = $1 AND definition_scope = n.scope AND definition_id = n.id)
        FROM unnest($2, $3, $4) AS n(scope, id, version), LATERAL (
            SELECT spec FROM registry.versions WHERE tenant_id = n.scope AND definition_id = n.id AND version = n.version OFFSET 0) v";
    record! { Found { scope: String, id: String, version: i32, spec: Payload, overrides: Option<Payload>, } }
    if named.is_empty() {
        return Ok(HashMap::new());
    }
    let (scopes, ids, versions): (Vec<_>, Vec<_>, Vec<_>) = named.into_iter().multiunzip();
    let found = Found::all(&work.query(SQL, &[&scopes, &ids, &versions]).await?)?.into_iter();
    Ok(found
        .map(|it| {
            (
                (it.scope, it.id, it.version),
                TaskDefinition { spec: it.spec, overrides: it.overrides },
            )
        })
        .collect())
}
