//! Stores any number of graphs with three statements.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{InstanceId, NewTask, Payload};
use uuid::Uuid;

use super::insert::{self, Origin, Placed};
use super::read::{GRAPH, GraphHead, TaskGraph};
use super::request::NewGraph;
use super::workflow::Workflow;
use crate::gate::{Action, Caller, Work, account};
use crate::record::{Time, column, json};
use crate::registry::{self, Resolved};
use crate::{Error, Metric, Result, usage};

pub(crate) const MOST_TASKS: usize = 10_000;
/// Workflows let a small request stand for much input.
const MOST_INPUT_BYTES: usize = 8 << 20;

/// What led to a graph, besides the request.
#[derive(Clone, Default)]
pub(crate) struct Cause {
    pub(crate) traceparent: Option<String>,
    /// What its tasks are told of a firing.
    pub(crate) trigger: Option<Payload>,
    /// The triggers that led to it, in order.
    pub(crate) triggers: Vec<String>,
    /// The same if this firing happens again, as it may after a restore.
    pub(crate) firing: Option<String>,
}

/// A valid graph with its ids.
struct Planned {
    graph: NewGraph,
    cause: Cause,
    workflow: Option<Arc<Workflow>>,
    origin: Origin,
    /// Digests of the idempotency key and of the request.
    repeatable: Option<([u8; 32], [u8; 32])>,
}

pub(crate) async fn submit(
    caller: &Caller,
    graphs: Vec<NewGraph>,
    mut cause: Cause,
    by_task: Option<Uuid>,
) -> Result<Vec<TaskGraph>> {
    const PARENT: &str = "
        SELECT triggers, traceparent FROM runtime.task_graphs
        WHERE tenant_id = $1 AND id = (SELECT graph_id FROM runtime.tasks WHERE tenant_id = $1 AND id = $2)";
    check_batch("graphs", &graphs)?;
    for (index, graph) in graphs.iter().enumerate() {
        graph.validate().map_err(|error| match graphs.len() {
            1 => error,
            _ => Error::invalid(format!("graphs[{index}]: {error}")),
        })?;
    }
    let mut work = caller.begin(Action::TaskGraphCreate, "").await?;
    if let Some(task) = by_task
        && let Some(parent) = work.query(PARENT, &[&task]).await?.first()
    {
        cause.triggers = column(parent, "triggers")?;
        cause.traceparent = cause.traceparent.or(column(parent, "traceparent")?);
    }
    let makers = work.profile.origin.other_names();
    let graphs = graphs.into_iter().map(|graph| (graph, cause.clone())).collect();
    let stored = store(&mut work, graphs, makers).await?;
    if work.entry.resources.is_empty() {
        work.commit_unrecorded().await?;
    } else {
        usage::remaining(&mut work, Metric::Executions).await?;
        work.commit().await?;
    }
    Ok(stored)
}

/// Stores valid graphs, and names the new ones in the audit entry. `makers` stand behind the submitter.
pub(crate) async fn store(
    work: &mut Work,
    graphs: Vec<(NewGraph, Cause)>,
    mut makers: Vec<String>,
) -> Result<Vec<TaskGraph>> {
    let plans = plan(work, graphs).await?;
    // No person submits a trigger's graph, so whoever wrote its tasks has asked for them.
    let fired = plans.iter().filter(|plan| plan.cause.trigger.is_some());
    makers.extend(fired.filter_map(|plan| Some(plan.workflow.as_ref()?.author.clone())).unique());
    let created = insert_graphs(work, &plans, makers).await?;
    let new = plans.iter().filter(|plan| created.contains_key(&plan.origin.graph_id)).collect_vec();
    let agents = resolve_agents(work, new.iter().flat_map(|plan| plan.tasks())).await?;
    let placed: Vec<_> = new.iter().map(|plan| plan.place(&agents)).flatten_ok().try_collect()?;
    insert::tasks(work, &placed).await?;
    work.entry.resources = new.iter().map(|plan| plan.origin.graph_id.to_string()).collect();

    let (mut tasks, mut answers) = (placed.iter().map(Placed::shown), Vec::new());
    for plan in &plans {
        let Some(&created_at) = created.get(&plan.origin.graph_id) else {
            answers.push(earlier(work, plan).await?);
            continue;
        };
        let head = GraphHead {
            id: plan.origin.graph_id,
            tenant_id: work.profile.principal.tenant().clone(),
            business_instance_id: plan.graph.business_instance_id.clone(),
            name: plan.name().to_owned(),
            workflow: plan.graph.workflow.clone(),
            workflow_version: plan.workflow.as_ref().map(|it| it.version),
            trigger: plan.cause.trigger.as_ref().and(plan.cause.triggers.last().cloned()),
            traceparent: plan.cause.traceparent.clone(),
            created_by: work.subject(),
            created_at,
        };
        answers.push(TaskGraph::new(head, tasks.by_ref().take(plan.tasks().len()).collect()));
    }
    Ok(answers)
}

/// Fails if the registry would refuse this valid graph now. Gives its number of tasks, and stores nothing.
pub(crate) async fn rehearse(work: &mut Work, graph: &NewGraph) -> Result<usize> {
    let plans = plan(work, vec![(graph.clone(), Cause::default())]).await?;
    let agents = resolve_agents(work, plans.iter().flat_map(Planned::tasks)).await?;
    plans.iter().map(|plan| Ok(plan.place(&agents)?.len())).sum()
}

pub(super) async fn resolve_agents<'a>(
    work: &mut Work,
    tasks: impl Iterator<Item = &'a NewTask>,
) -> Result<HashMap<String, Resolved>> {
    let named = tasks.filter_map(|task| task.agent.as_deref()).unique().collect();
    registry::resolve(work, named).await
}

async fn plan(work: &mut Work, graphs: Vec<(NewGraph, Cause)>) -> Result<Vec<Planned>> {
    let (mut plans, mut workflows, mut tasks, mut bytes) = (Vec::new(), HashMap::new(), 0, 0);
    for (mut graph, cause) in graphs {
        graph.business_instance_id = work.instance().or(graph.business_instance_id);
        let instance = graph.business_instance_id.as_ref().map(InstanceId::to_string);
        let named = graph.workflow.clone().map(|id| (id, instance.clone()));
        if let Some(named) = named.as_ref().filter(|it| !workflows.contains_key(*it)) {
            let workflow = Workflow::read(work, &named.0, instance.as_deref()).await?;
            workflows.insert(named.clone(), Arc::new(workflow));
        }
        let carried = [&graph.input, &cause.trigger].into_iter().flatten().map(Payload::as_str);
        let graph_bytes =
            carried.chain(cause.traceparent.as_deref()).map(str::len).sum::<usize>() as i32;
        let plan = Planned {
            origin: Origin {
                graph_id: Uuid::now_v7(),
                instance,
                graph_bytes,
                spawned_by: None,
                depth: 0,
            },
            workflow: named.and_then(|named| workflows.get(&named).cloned()),
            repeatable: graph.digests()?,
            graph,
            cause,
        };
        tasks += plan.tasks().len();
        bytes += plan.tasks().iter().map(|task| task.input.as_str().len()).sum::<usize>();
        if tasks > MOST_TASKS || bytes > MOST_INPUT_BYTES {
            return Err(Error::invalid(format!(
                "a request has at most {MOST_TASKS} tasks, with {MOST_INPUT_BYTES} bytes of input, and a graph at most 1000"
            )));
        }
        plans.push(plan);
    }
    if !workflows.is_empty() && tasks > 100 {
        account::compute().await?;
    }
    Ok(plans)
}

impl Planned {
    fn name(&self) -> &str {
        let of_workflow = self.workflow.as_ref().map(|it| &*it.name);
        self.graph.name.as_deref().or(of_workflow).unwrap_or_default()
    }

    fn tasks(&self) -> &[NewTask] {
        let of_workflow = self.workflow.as_ref().map(|it| &*it.tasks);
        self.graph.tasks.as_deref().or(of_workflow).unwrap_or_default()
    }

    fn place<'a>(&'a self, agents: &'a HashMap<String, Resolved>) -> Result<Vec<Placed<'a>>> {
        let ids: HashMap<&str, Uuid> =
            self.tasks().iter().map(|it| (&*it.key, Uuid::now_v7())).collect();
        let needed: HashSet<&str> = self.tasks().iter().flat_map(NewTask::needs).collect();
        let place = |(new, position): (&'a NewTask, i32)| {
            let needs = new.needs().map(|key| ids[key]).collect_vec();
            let usable = |id| Resolved::usable(agents, id, self.origin.instance.as_deref());
            Ok(Placed {
                id: ids[&*new.key],
                new,
                origin: &self.origin,
                position,
                agent: new.agent.as_deref().map(usable).transpose()?,
                unmet: needs.len() as i32,
                needs,
                results_bytes: 0,
                has_dependents: needed.contains(&*new.key),
            })
        };
        self.tasks().iter().zip(0..).map(place).collect()
    }
}

/// Gives the time of each graph that is new.
async fn insert_graphs(
    work: &mut Work,
    plans: &[Planned],
    makers: Vec<String>,
) -> Result<HashMap<Uuid, Time>> {
    // In the order of the keys, so that batches that share some do not deadlock.
    const SQL: &str = "
        INSERT INTO runtime.task_graphs (tenant_id, created_by, submitter_makers, id, business_instance_id, name,
            idempotency_key, fingerprint, input, workflow_id, workflow_version, trigger, triggers, traceparent, firing)
        SELECT $1, $2, $3, id, instance, name, key, fingerprint, input::json, workflow, version, trigger::json,
               ARRAY(SELECT json_array_elements_text(triggers::json)), traceparent, firing
        FROM unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
            AS g(id, instance, name, key, fingerprint, input, workflow, version, trigger, triggers, traceparent, firing)
        ORDER BY key, id
        ON CONFLICT (tenant_id, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
        RETURNING id, created_at";
    let all = || plans.iter();
    let params: [&dyn Param; _] = [
        &work.subject(),
        &makers,
        &all().map(|it| it.origin.graph_id).collect_vec(),
        &all().map(|it| it.origin.instance.as_deref()).collect_vec(),
        &all().map(Planned::name).collect_vec(),
        &all().map(|it| it.repeatable.as_ref().map(|digests| &digests.0[..])).collect_vec(),
        &all().map(|it| it.repeatable.as_ref().map(|digests| &digests.1[..])).collect_vec(),
        &all().map(|it| it.graph.input.as_ref().map(Payload::as_str)).collect_vec(),
        &all().map(|it| it.graph.workflow.as_deref()).collect_vec(),
        &all().map(|it| it.workflow.as_ref().map(|workflow| workflow.version)).collect_vec(),
        &all().map(|it| it.cause.trigger.as_ref().map(Payload::as_str)).collect_vec(),
        &all().map(|it| json(&it.cause.triggers)).collect::<Result<Vec<_>>>()?,
        &all().map(|it| it.cause.traceparent.as_deref()).collect_vec(),
        &all().map(|it| it.cause.firing.as_deref()).collect_vec(),
    ];
    work.query(SQL, &params)
        .await?
        .iter()
        .map(|row| Ok((column(row, "id")?, column(row, "created_at")?)))
        .collect()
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
