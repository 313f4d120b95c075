//! Stores any number of graphs with three statements.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{InstanceId, PLATFORM};
use uuid::Uuid;

use super::read::{GRAPH, GraphHead, Task, TaskGraph};
use super::request::NewGraph;
use crate::gate::{Action, Caller, Work};
use crate::record::{Names, Time, column, digest, json};
use crate::registry::{self, Resolved};
use crate::{Error, Metric, Result, usage};

const MAX_TASKS: usize = 10_000;

/// A valid graph with its ids.
struct Planned {
    id: Uuid,
    graph: NewGraph,
    task_ids: Vec<Uuid>,
    edges: Vec<Vec<usize>>,
    /// Digests of the idempotency key and of the request.
    repeatable: Option<([u8; 32], [u8; 32])>,
}

impl Planned {
    fn instance(&self) -> Option<&str> {
        self.graph.business_instance_id.as_ref().map(InstanceId::as_str)
    }
}

pub(crate) async fn submit(caller: &Caller, graphs: Vec<NewGraph>) -> Result<Vec<TaskGraph>> {
    check_batch("graphs", &graphs)?;
    if graphs.iter().map(|graph| graph.tasks.len()).sum::<usize>() > MAX_TASKS {
        return Err(Error::invalid(format!(
            "a request has at most {MAX_TASKS} tasks, and a graph at most 1000"
        )));
    }
    let several = graphs.len() > 1;
    let located = |index, error| {
        if several { Error::invalid(format!("graphs[{index}]: {error}")) } else { error }
    };
    let edges: Vec<_> = graphs
        .iter()
        .enumerate()
        .map(|(index, graph)| graph.edges().map_err(|e| located(index, e)))
        .try_collect()?;

    let mut work = caller.begin(Action::TaskGraphCreate, "").await?;
    let plans: Vec<_> = graphs
        .into_iter()
        .zip(edges)
        .map(|(graph, edges)| plan(&work, graph, edges))
        .try_collect()?;
    let created = insert_graphs(&mut work, &plans).await?;
    let new = plans.iter().filter(|plan| created.contains_key(&plan.id)).collect_vec();
    let mut tasks = insert_tasks(&mut work, &new).await?;
    insert_edges(&mut work, &new).await?;
    work.entry.resources = new.iter().map(|plan| plan.id.to_string()).collect();

    let mut answers = Vec::with_capacity(plans.len());
    for plan in plans {
        let Some(&created_at) = created.get(&plan.id) else {
            answers.push(earlier(&mut work, &plan).await?);
            continue;
        };
        let head = GraphHead {
            id: plan.id,
            tenant_id: caller.tenant().clone(),
            business_instance_id: plan.graph.business_instance_id,
            name: plan.graph.name,
            created_by: work.subject(),
            created_at,
        };
        answers.push(TaskGraph::new(head, tasks.by_ref().take(plan.task_ids.len()).collect()));
    }
    if created.is_empty() {
        work.commit_unrecorded().await?;
    } else {
        usage::remaining(&mut work, Metric::Executions).await?;
        work.commit().await?;
        caller.lane().tasks_ready.notify_waiters();
    }
    Ok(answers)
}

fn plan(work: &Work, mut graph: NewGraph, edges: Vec<Vec<usize>>) -> Result<Planned> {
    graph.business_instance_id = work.instance().or(graph.business_instance_id);
    let repeatable = match &graph.idempotency_key {
        // With the instance, so that one instance cannot learn or take another's keys.
        Some(key) => Some((
            digest(json(&(&graph.business_instance_id, key))?.as_bytes()),
            digest(json(&graph)?.as_bytes()),
        )),
        None => None,
    };
    let task_ids = graph.tasks.iter().map(|_| Uuid::now_v7()).collect();
    Ok(Planned { id: Uuid::now_v7(), graph, task_ids, edges, repeatable })
}

/// Gives the time of each graph that is new.
async fn insert_graphs(work: &mut Work, plans: &[Planned]) -> Result<HashMap<Uuid, Time>> {
    // In the order of the keys, so that batches that share some do not deadlock.
    const SQL: &str = "
        INSERT INTO runtime.task_graphs (tenant_id, created_by, submitter_makers, id, business_instance_id, name, idempotency_key, fingerprint)
        SELECT $1, $2, $8, * FROM unnest($3, $4, $5, $6, $7) AS g(id, instance, name, key, fingerprint) ORDER BY key, id
        ON CONFLICT (tenant_id, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
        RETURNING id, created_at";
    let params: [&dyn Param; _] = [
        &work.subject(),
        &plans.iter().map(|it| it.id).collect_vec(),
        &plans.iter().map(Planned::instance).collect_vec(),
        &plans.iter().map(|it| it.graph.name.as_str()).collect_vec(),
        &plans.iter().map(|it| it.repeatable.as_ref().map(|digests| &digests.0[..])).collect_vec(),
        &plans.iter().map(|it| it.repeatable.as_ref().map(|digests| &digests.1[..])).collect_vec(),
        &work.standing.origin.other_names(),
    ];
    work.query(SQL, &params)
        .await?
        .iter()
        .map(|row| Ok((column(row, "id")?, column(row, "created_at")?)))
        .collect()
}

async fn insert_tasks(work: &mut Work, plans: &[&Planned]) -> Result<std::vec::IntoIter<Task>> {
    const SQL: &str = "
        INSERT INTO runtime.tasks (tenant_id, id, graph_id, business_instance_id, position, key, action, input,
            input_bytes, needs, unmet, has_dependents, agent_scope, agent_id, agent_version, max_attempts,
            backoff_seconds, timeout_seconds, state)
        SELECT $1, id, graph, instance, position, key, action, input::json, octet_length(input), needs::json, unmet,
               needed, scope, agent, version, attempts, backoff, timeout, state
        FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18) AS t(id, graph, instance,
            position, key, action, input, needs, unmet, needed, scope, agent, version, attempts, backoff, timeout, state)";
    let named =
        plans.iter().flat_map(|plan| &plan.graph.tasks).filter_map(|task| task.agent.as_deref());
    let named = named.unique().collect();
    let agents = registry::resolve(work, named).await?;

    let (mut places, mut tasks) = (Vec::new(), Vec::new());
    for plan in plans {
        let needed: HashSet<usize> = plan.edges.iter().flatten().copied().collect();
        for (position, (new, needs)) in plan.graph.tasks.iter().zip(&plan.edges).enumerate() {
            let agent = new
                .agent
                .as_deref()
                .map(|id| Resolved::usable(&agents, id, plan.instance()))
                .transpose()?;
            places.push((plan, position as i32, needed.contains(&position), agent, new));
            tasks.push(Task {
                task_id: plan.task_ids[position],
                key: new.key.clone(),
                action: new.action.clone(),
                input: new.input.clone(),
                needs: Names(needs.iter().map(|it| plan.graph.tasks[*it].key.clone()).collect()),
                agent: new.agent.clone(),
                agent_version: agent.map(|agent| agent.version),
                state: if needs.is_empty() { "ready" } else { "waiting" }.to_owned(),
                attempt: 0,
                max_attempts: new.max_attempts,
                error: None,
            });
        }
    }
    let params: [&dyn Param; _] = [
        &tasks.iter().map(|it| it.task_id).collect_vec(),
        &places.iter().map(|(plan, ..)| plan.id).collect_vec(),
        &places.iter().map(|(plan, ..)| plan.instance()).collect_vec(),
        &places.iter().map(|(_, position, ..)| *position).collect_vec(),
        &tasks.iter().map(|it| it.key.as_str()).collect_vec(),
        &tasks.iter().map(|it| it.action.as_str()).collect_vec(),
        &tasks.iter().map(|it| it.input.as_str()).collect_vec(),
        &tasks.iter().map(|it| json(&it.needs)).collect::<Result<Vec<_>>>()?,
        &tasks.iter().map(|it| it.needs.0.len() as i32).collect_vec(),
        &places.iter().map(|(_, _, needed, ..)| *needed).collect_vec(),
        &places
            .iter()
            .map(|(.., agent, _)| agent.map_or(PLATFORM, |it| it.scope.as_str()))
            .collect_vec(),
        &tasks.iter().map(|it| it.agent.as_deref()).collect_vec(),
        &tasks.iter().map(|it| it.agent_version).collect_vec(),
        &tasks.iter().map(|it| it.max_attempts).collect_vec(),
        &places.iter().map(|(.., new)| new.backoff_seconds).collect_vec(),
        &places.iter().map(|(.., new)| new.timeout_seconds).collect_vec(),
        &tasks.iter().map(|it| it.state.as_str()).collect_vec(),
    ];
    work.query(SQL, &params).await?;
    Ok(tasks.into_iter())
}

async fn insert_edges(work: &mut Work, plans: &[&Planned]) -> Result<()> {
    const SQL: &str = "
        INSERT INTO runtime.task_edges (tenant_id, needed_id, dependent_id, business_instance_id)
        SELECT $1, * FROM unnest($2, $3, $4)";
    let (mut needed, mut dependents, mut instances) = (Vec::new(), Vec::new(), Vec::new());
    for plan in plans {
        for (dependent, needs) in plan.task_ids.iter().zip(&plan.edges) {
            for need in needs {
                needed.push(plan.task_ids[*need]);
                dependents.push(*dependent);
                instances.push(plan.instance());
            }
        }
    }
    if !needed.is_empty() {
        work.query(SQL, &[&needed, &dependents, &instances]).await?;
    }
    Ok(())
}

/// The graph that was stored under the same idempotency key.
async fn earlier(work: &mut Work, plan: &Planned) -> Result<TaskGraph> {
    const SQL: &str = "SELECT id FROM runtime.task_graphs WHERE tenant_id = $1 AND idempotency_key = $2 AND fingerprint = $3";
    let (key, fingerprint) = plan.repeatable.unwrap_or_default();
    let rows = work.query(SQL, &[&&key[..], &&fingerprint[..]]).await?;
    let row = rows
        .first()
        .ok_or_else(|| Error::conflict("this idempotency key was used for a different graph"))?;
    TaskGraph::from_rows(&work.query(GRAPH, &[&column::<Uuid>(row, "id")?]).await?)
}
