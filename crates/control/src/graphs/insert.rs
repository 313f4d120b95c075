//! Stores any number of tasks with one statement, and their needs with another.

use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::{NewTask, PLATFORM};
use uuid::Uuid;

use super::read::Task;
use crate::Result;
use crate::gate::Work;
use crate::record::{Names, Time, json};
use crate::registry::Resolved;
use crate::states::TaskState;

/// What the tasks of one submission or one spawn share.
pub(super) struct Origin {
    pub(super) graph_id: Uuid,
    pub(super) instance: Option<String>,
    pub(super) graph_bytes: i32,
    pub(super) spawned_by: Option<String>,
    pub(super) depth: i32,
}

/// A valid task with its place in a graph.
pub(super) struct Placed<'a> {
    pub(super) id: Uuid,
    pub(super) new: &'a NewTask,
    pub(super) origin: &'a Origin,
    pub(super) position: i32,
    pub(super) agent: Option<&'a Resolved>,
    /// The tasks that it needs, how many have yet to succeed, and the size of the others' outputs.
    pub(super) needs: Vec<Uuid>,
    pub(super) unmet: i32,
    pub(super) results_bytes: i64,
    pub(super) has_dependents: bool,
}

impl Placed<'_> {
    fn state(&self) -> TaskState {
        if self.unmet == 0 { TaskState::Ready } else { TaskState::Waiting }
    }

    fn needed_keys(&self) -> Names {
        Names(self.new.needs().map(str::to_owned).collect())
    }

    fn concurrency_limit(&self) -> Option<i32> {
        self.new.concurrency_key.as_ref().map(|_| self.new.concurrency_limit.unwrap_or(1))
    }

    /// As it will be read.
    pub(super) fn shown(&self) -> Task {
        Task {
            task_id: self.id,
            key: self.new.key.clone(),
            action: self.new.action.clone(),
            input: self.new.input.clone(),
            needs: self.needed_keys(),
            spawned_by: self.origin.spawned_by.clone(),
            agent: self.new.agent.clone(),
            agent_version: self.agent.map(|agent| agent.version),
            priority: self.new.priority.unwrap_or_default(),
            not_before: self.new.not_before.map(Time),
            concurrency_key: self.new.concurrency_key.clone(),
            concurrency_limit: self.concurrency_limit(),
            state: self.state(),
            attempt: 0,
            max_attempts: self.new.max_attempts,
            error: None,
        }
    }
}

pub(super) async fn tasks(work: &mut Work, tasks: &[Placed<'_>]) -> Result<()> {
    const TASKS: &str = "
        INSERT INTO runtime.tasks (tenant_id, id, graph_id, business_instance_id, graph_bytes, spawned_by, depth, position,
            key, action, input, input_bytes, needs, unmet, results_bytes, has_dependents, agent_scope, agent_id, agent_version,
            max_attempts, backoff_seconds, timeout_seconds, priority, not_before, due_at, concurrency_key, concurrency_limit, state)
        SELECT $1, id, graph, instance, graph_bytes, parent, depth, position,
            key, action, input::json, octet_length(input), needs::json, unmet, results, needed, scope, agent, version,
            attempts, backoff, timeout, priority, start, greatest(start, now()), shared, most, state
        FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26)
            AS t(id, graph, instance, graph_bytes, parent, depth, position, key, action, input, needs, unmet, results, needed,
                 scope, agent, version, attempts, backoff, timeout, priority, start, shared, most, state)";
    const EDGES: &str = "
        INSERT INTO runtime.task_edges (tenant_id, needed_id, dependent_id, business_instance_id)
        SELECT $1, * FROM unnest($2, $3, $4)";
    let all = || tasks.iter();
    let params: [&dyn Param; _] = [
        &all().map(|it| it.id).collect_vec(),
        &all().map(|it| it.origin.graph_id).collect_vec(),
        &all().map(|it| it.origin.instance.as_deref()).collect_vec(),
        &all().map(|it| it.origin.graph_bytes).collect_vec(),
        &all().map(|it| it.origin.spawned_by.as_deref()).collect_vec(),
        &all().map(|it| it.origin.depth).collect_vec(),
        &all().map(|it| it.position).collect_vec(),
        &all().map(|it| it.new.key.as_str()).collect_vec(),
        &all().map(|it| it.new.action.as_str()).collect_vec(),
        &all().map(|it| it.new.input.as_str()).collect_vec(),
        &all().map(|it| json(&it.needed_keys())).collect::<Result<Vec<_>>>()?,
        &all().map(|it| it.unmet).collect_vec(),
        &all().map(|it| it.results_bytes).collect_vec(),
        &all().map(|it| it.has_dependents).collect_vec(),
        &all().map(|it| it.agent.map_or(PLATFORM, |agent| agent.scope.as_str())).collect_vec(),
        &all().map(|it| it.new.agent.as_deref()).collect_vec(),
        &all().map(|it| it.agent.map(|agent| agent.version)).collect_vec(),
        &all().map(|it| it.new.max_attempts).collect_vec(),
        &all().map(|it| it.new.backoff_seconds).collect_vec(),
        &all().map(|it| it.new.timeout_seconds).collect_vec(),
        &all().map(|it| it.new.priority.unwrap_or_default()).collect_vec(),
        &all().map(|it| it.new.not_before).collect_vec(),
        &all().map(|it| it.new.concurrency_key.as_deref()).collect_vec(),
        &all().map(Placed::concurrency_limit).collect_vec(),
        &all().map(|it| <&str>::from(it.state())).collect_vec(),
    ];
    work.query(TASKS, &params).await?;
    work.wakes_polls |= !tasks.is_empty();

    let (needed, dependents, instances): (Vec<_>, Vec<_>, Vec<_>) = all()
        .flat_map(|it| it.needs.iter().map(|need| (*need, it.id, it.origin.instance.as_deref())))
        .multiunzip();
    if !needed.is_empty() {
        work.query(EDGES, &[&needed, &dependents, &instances]).await?;
    }
    Ok(())
}
