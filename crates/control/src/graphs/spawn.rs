//! Tasks that join a graph as another succeeds. The caller holds the tenant's turn.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::NewTask;
use partywall_tenancy::limits::BATCH_ITEMS;
use uuid::Uuid;

use super::insert::{self, Origin, Placed};
use super::request::missing_need;
use super::results::result_bytes;
use super::submit::resolve_agents;
use crate::dispatch::dependents;
use crate::gate::Work;
use crate::record::{Record, column, record};
use crate::registry::Resolved;
use crate::states::TaskState;
use crate::{Error, Result};

const MOST_DEPTH: i32 = 100;
/// These three hold for all that a graph's tasks spawn.
const MOST_TASKS: i64 = 50_000;
const MOST_NEEDS: i64 = 200_000;
const MOST_INPUT_BYTES: i64 = 16 << 20;

record! {
    Parent {
        id: Uuid,
        key: String,
        graph_id: Uuid,
        business_instance_id: Option<String>,
        graph_bytes: i32,
        depth: i32,
        dependents: Vec<Uuid>,
        spawned_tasks: i32,
        spawned_needs: i64,
        spawned_bytes: i64,
    }
}

record! { Existing { id: Uuid, key: String, state: TaskState, bytes: i64, } }

/// Valid tasks that the graph has room for.
pub(crate) struct Spawn<'a> {
    tasks: &'a [NewTask],
    parent: Parent,
    /// The tasks of the graph that they need, by key.
    existing: HashMap<String, Existing>,
    /// Of each of those that has already spawned, the keys of all that came of it.
    offspring: HashMap<String, Vec<String>>,
    agents: HashMap<String, Resolved>,
}

impl<'a> Spawn<'a> {
    /// Fails with 422 if the tasks cannot join the graph, and with 404 if there is no such parent.
    pub(crate) async fn plan(work: &mut Work, parent: Uuid, tasks: &'a [NewTask]) -> Result<Self> {
        const PARENT: &str = "
            SELECT t.id, key, graph_id, business_instance_id, graph_bytes, depth, g.*,
                   ARRAY(SELECT dependent_id FROM runtime.task_edges WHERE tenant_id = $1 AND needed_id = $2) AS dependents
            FROM runtime.tasks t, LATERAL (SELECT spawned_tasks, spawned_needs, spawned_bytes FROM runtime.task_graphs
                                           WHERE tenant_id = $1 AND id = t.graph_id OFFSET 0) g
            WHERE tenant_id = $1 AND t.id = $2";
        // Submitted tasks have the first positions, and no index of their keys.
        const EXISTING: &str = concat!(
            "SELECT id, key, state, ", result_bytes!("output"), " AS bytes FROM (
                 SELECT * FROM (SELECT id, key, state, output FROM runtime.tasks
                                WHERE tenant_id = $1 AND graph_id = $2 AND position < $4 OFFSET 0) submitted
                 WHERE key IN (SELECT unnest($3))
                 UNION ALL
                 SELECT spawned.* FROM unnest($3) wanted, LATERAL (
                     SELECT id, key, state, output FROM runtime.tasks
                     WHERE tenant_id = $1 AND graph_id = $2 AND key = wanted AND spawned_by IS NOT NULL OFFSET 0) spawned) t"
        );
        let parent = Parent::found(&work.query(PARENT, &[&parent]).await?)?;
        let named =
            tasks.iter().flat_map(|task| task.needs().chain([&*task.key])).unique().collect_vec();
        let rows = work.query(EXISTING, &[&parent.graph_id, &named, &(BATCH_ITEMS as i32)]).await?;
        let existing = Existing::all(&rows)?.into_iter().map(|it| (it.key.clone(), it)).collect();
        let agents = resolve_agents(work, tasks.iter()).await?;
        let mut spawn = Self { tasks, parent, existing, offspring: HashMap::new(), agents };
        spawn.find_offspring(work).await?;
        spawn.expect_room()?;
        spawn.expect_names()?;
        spawn.expect_no_cycle(work).await?;
        Ok(spawn)
    }

    /// To need a task is to need what it has spawned. An ancestor is exempt, or a task would wait for its own cousins.
    async fn find_offspring(&mut self, work: &mut Work) -> Result<()> {
        const SQL: &str = concat!(
            "WITH RECURSIVE ancestors(key) AS (
                 SELECT $4 UNION SELECT spawned_by FROM ancestors a, LATERAL (
                     SELECT spawned_by FROM runtime.tasks
                     WHERE tenant_id = $1 AND graph_id = $2 AND key = a.key AND spawned_by IS NOT NULL OFFSET 0) t
             ), offspring(root, id, key, state, bytes) AS (
                 SELECT root, NULL::uuid, root, NULL, NULL::bigint FROM unnest($3) root WHERE root NOT IN (TABLE ancestors)
                 UNION ALL SELECT root, t.* FROM offspring o, LATERAL (
                     SELECT id, key, state, ", result_bytes!("output"), " FROM runtime.tasks
                     WHERE tenant_id = $1 AND graph_id = $2 AND spawned_by = o.key OFFSET 0) t
             )
             SELECT * FROM offspring WHERE id IS NOT NULL LIMIT $5"
        );
        let done = self
            .existing
            .values()
            .filter(|it| it.state == TaskState::Succeeded)
            .map(|it| &*it.key)
            .collect_vec();
        if done.is_empty() || self.parent.spawned_tasks == 0 {
            return Ok(());
        }
        for row in work
            .query(SQL, &[&self.parent.graph_id, &done, &self.parent.key, &(MOST_NEEDS + 1)])
            .await?
        {
            let task = Existing::from_row(&row)?;
            self.offspring.entry(column(&row, "root")?).or_default().push(task.key.clone());
            self.existing.insert(task.key.clone(), task);
        }
        Ok(())
    }

    fn needs_of<'b>(&'b self, task: &'b NewTask) -> impl Iterator<Item = &'b str> {
        let offspring = task.needs().filter_map(|key| self.offspring.get(key)).flatten();
        task.needs().chain(offspring.map(String::as_str)).unique()
    }

    fn needs(&self) -> i64 {
        let offspring = |task: &NewTask| {
            task.needs().filter_map(|key| self.offspring.get(key)).map(Vec::len).sum::<usize>()
        };
        self.tasks
            .iter()
            .map(|it| it.needs().count() + offspring(it) + self.parent.dependents.len())
            .sum::<usize>() as i64
    }

    fn input_bytes(&self) -> i64 {
        self.tasks.iter().map(|it| it.input.as_str().len()).sum::<usize>() as i64
    }

    fn expect_room(&self) -> Result<()> {
        let parent = &self.parent;
        let past = [
            (i64::from(parent.depth) + 1, i64::from(MOST_DEPTH), "generations of tasks"),
            (i64::from(parent.spawned_tasks) + self.tasks.len() as i64, MOST_TASKS, "tasks"),
            (
                parent.spawned_needs + self.needs(),
                MOST_NEEDS,
                "needs, counting those of dependants",
            ),
            (parent.spawned_bytes + self.input_bytes(), MOST_INPUT_BYTES, "bytes of input"),
        ];
        match past.into_iter().find(|(wanted, most, _)| wanted > most) {
            Some((_, most, what)) => {
                Err(Error::invalid(format!("a graph spawns at most {most} {what}")))
            }
            None => Ok(()),
        }
    }

    fn expect_names(&self) -> Result<()> {
        let new: HashSet<&str> = self.tasks.iter().map(|task| &*task.key).collect();
        for task in self.tasks {
            if self.existing.contains_key(&task.key) {
                return Err(Error::invalid(format!("the graph already has a task `{}`", task.key)));
            }
            if let Some(key) =
                task.needs().find(|it| !new.contains(it) && !self.existing.contains_key(*it))
            {
                return Err(missing_need(task, key));
            }
            self.agent_of(task)?;
        }
        Ok(())
    }

    fn agent_of(&self, task: &NewTask) -> Result<Option<&Resolved>> {
        let usable =
            |id| Resolved::usable(&self.agents, id, self.parent.business_instance_id.as_deref());
        task.agent.as_deref().map(usable).transpose()
    }

    /// Those that have yet to succeed, besides the parent, which is about to.
    fn awaited(&self) -> impl Iterator<Item = &Existing> {
        self.existing
            .values()
            .filter(|it| it.state != TaskState::Succeeded && it.id != self.parent.id)
    }

    /// Whatever needs the parent will need the new tasks, so they cannot need it.
    async fn expect_no_cycle(&self, work: &mut Work) -> Result<()> {
        if self.awaited().next().is_none() {
            return Ok(());
        }
        let later: HashSet<Uuid> =
            dependents::all_after(work, self.parent.id).await?.into_iter().collect();
        match self.awaited().find(|it| later.contains(&it.id)) {
            Some(Existing { key, .. }) => Err(Error::invalid(format!(
                "the graph would have a cycle: `{key}` waits for the spawned tasks"
            ))),
            None => Ok(()),
        }
    }

    /// Call it once the parent has succeeded, and before its dependants hear of that.
    /// Its output is then added to the results of the new tasks that need it, as for any dependant.
    pub(crate) async fn insert(&self, work: &mut Work) -> Result<()> {
        const INHERIT: &str = "
            WITH counted AS (
                UPDATE runtime.task_graphs
                SET spawned_tasks = spawned_tasks + cardinality($4), spawned_needs = spawned_needs + $6, spawned_bytes = spawned_bytes + $7
                WHERE tenant_id = $1 AND id = $2
            )
            INSERT INTO runtime.task_edges (tenant_id, needed_id, dependent_id, business_instance_id)
            SELECT $1, child, dependent, $3 FROM unnest($4) child, unnest($5) dependent";
        let parent = &self.parent;
        let origin = Origin {
            graph_id: parent.graph_id,
            instance: parent.business_instance_id.clone(),
            graph_bytes: parent.graph_bytes,
            spawned_by: Some(parent.key.clone()),
            depth: parent.depth + 1,
        };
        let placed = self.place(&origin)?;
        insert::tasks(work, &placed).await?;
        let params: [&dyn Param; _] = [
            &parent.graph_id,
            &origin.instance,
            &placed.iter().map(|it| it.id).collect_vec(),
            &parent.dependents,
            &self.needs(),
            &self.input_bytes(),
        ];
        work.query(INHERIT, &params).await?;
        dependents::add_needs(work, &parent.dependents, placed.len() as i32).await?;
        dependents::add_dependents(work, self.awaited().map(|it| it.id).collect()).await?;
        let doomed =
            self.awaited().filter(|it| matches!(it.state, TaskState::Failed | TaskState::Skipped));
        dependents::skip(work, doomed.map(|it| it.id).collect()).await
    }

    fn place<'b>(&'b self, origin: &'b Origin) -> Result<Vec<Placed<'b>>> {
        let ids: HashMap<&str, Uuid> =
            self.tasks.iter().map(|it| (&*it.key, Uuid::now_v7())).collect();
        let needed: HashSet<&str> = self.tasks.iter().flat_map(NewTask::needs).collect();
        let place = |(new, position): (&'b NewTask, i32)| {
            let needs = self
                .needs_of(new)
                .map(|key| self.existing.get(key).map_or_else(|| ids[key], |it| it.id));
            let needs = needs.collect_vec();
            let existing = self.needs_of(new).filter_map(|key| self.existing.get(key));
            let met = existing.filter(|it| it.state == TaskState::Succeeded).collect_vec();
            Ok(Placed {
                id: ids[&*new.key],
                new,
                origin,
                position,
                agent: self.agent_of(new)?,
                unmet: (needs.len() - met.len()) as i32,
                needs,
                results_bytes: met.iter().map(|it| it.bytes).sum(),
                has_dependents: needed.contains(&*new.key) || !self.parent.dependents.is_empty(),
            })
        };
        self.tasks.iter().zip(BATCH_ITEMS as i32 + self.parent.spawned_tasks..).map(place).collect()
    }
}
