//! Lists of graphs, and how many are in each state.

use std::collections::BTreeMap;

use partywall_store::{Param, Row};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Json;
use utoipa::{IntoParams, ToSchema};

use super::read::{GraphHead, head_columns};
use crate::Result;
use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, paged};
use crate::record::{Record, column};
use crate::search::{self, contains};
use crate::states::{GraphState, TaskState};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct GraphSummary {
    #[serde(flatten)]
    pub(crate) head: GraphHead,
    pub(crate) state: GraphState,
    /// How many tasks are in each state.
    pub(crate) task_counts: BTreeMap<TaskState, i64>,
}

impl Record for GraphSummary {
    fn from_row(row: &Row) -> Result<Self> {
        let Json(task_counts): Json<BTreeMap<TaskState, i64>> = row.try_get("task_counts")?;
        let state = GraphState::of(|state| task_counts.contains_key(&state));
        Ok(Self { head: GraphHead::from_row(row)?, state, task_counts })
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct GraphFilter {
    /// Only graphs in this state.
    #[param(inline)]
    pub(crate) state: Option<GraphState>,
    /// Only those whose name has this text, in any letter case, or whose id it is.
    pub(crate) search: Option<String>,
    /// Only those that this trigger submitted.
    pub(crate) trigger: Option<String>,
    pub(crate) order: Option<Order>,
}

/// Each graph that has not succeeded, with [`GraphState::of`] its tasks. It ends in a `WHERE` clause on `graph_id`.
macro_rules! not_succeeded {
    () => {
        "SELECT graph_id, CASE
             WHEN NOT bool_or(state IN ('waiting', 'ready', 'running', 'parked'))
                 THEN CASE WHEN bool_or(state = 'cancelled') THEN 'cancelled' ELSE 'failed' END
             WHEN bool_or(state IN ('running', 'parked', 'failed')) OR (
                 SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = t.graph_id AND state = 'succeeded' LIMIT 1)
                 THEN 'running' ELSE 'pending' END AS state
         FROM runtime.tasks t WHERE tenant_id = $1 AND state <> 'succeeded' AND graph_id IS NOT NULL"
    };
}

/// Holds the graph `g` to the search `$4`, the id `$5` and the trigger `$6`.
macro_rules! searched {
    () => {
        concat!(
            "($4 IS NULL OR ",
            contains!("g.name", "$4"),
            " OR g.id = $5)
             AND ($6 IS NULL OR (g.triggers[cardinality(g.triggers)] = $6 AND g.trigger IS NOT NULL))"
        )
    };
}

/// The page of the graphs `g` in `$from`, which is in the order of `$key`. `$7` is the state.
macro_rules! summaries {
    ($from:expr, $key:literal, $direction:literal) => {
        paged!(
            concat!(
                "SELECT ", head_columns!(), ", c.*
                 FROM (SELECT g.* FROM ", $from, " AND ", searched!(), " ORDER BY ", $key, $direction, " LIMIT $3) g, LATERAL (
                     SELECT coalesce(json_object_agg(state, tasks), '{}') AS task_counts, coalesce(sum(tasks), 0)::bigint AS tasks
                     FROM (SELECT state, count(*) AS tasks FROM runtime.tasks
                           WHERE tenant_id = $1 AND graph_id = g.id GROUP BY state) counts) c
                 ORDER BY g.id", $direction
            ),
            // Counting a task is work, although it adds nothing to the answer.
            "32 * tasks"
        )
    };
}

/// Graphs that have not succeeded are found from their tasks, so a few among many are quickly listed.
macro_rules! in_order {
    ($state:expr, $beyond:literal, $direction:literal) => {
        match $state {
            None | Some(GraphState::Succeeded) => summaries!(
                concat!(
                    "runtime.task_graphs g WHERE tenant_id = $1 AND id ", $beyond, " $2 AND ($7 IS NULL OR (
                         SELECT true FROM runtime.tasks
                         WHERE tenant_id = $1 AND graph_id = g.id AND state <> 'succeeded' LIMIT 1) IS NULL)"
                ),
                "id",
                $direction
            ),
            Some(_) => summaries!(
                concat!(
                    "(", not_succeeded!(), " AND graph_id ", $beyond, " $2 GROUP BY 1 ORDER BY 1", $direction, ") s,
                     LATERAL (SELECT * FROM runtime.task_graphs WHERE tenant_id = $1 AND id = s.graph_id OFFSET 0) g
                     WHERE s.state = $7"
                ),
                "s.graph_id",
                $direction
            ),
        }
    };
}

impl GraphFilter {
    async fn read(&self, caller: &Caller, sql: &'static str, paging: &Paging) -> Result<Vec<Row>> {
        let search = self.search.as_deref().map(str::trim);
        let params: [&dyn Param; _] = [
            &paging.after_id(self.order.unwrap_or_default())?,
            &paging.fetch()?,
            &search.map(search::pattern).transpose()?,
            &search.and_then(|text| text.parse::<uuid::Uuid>().ok()),
            &self.trigger,
            &self.state.map(<&str>::from),
        ];
        caller.read_page(Action::TaskGraphRead, "", sql, &params).await
    }
}

pub(crate) async fn list(
    caller: &Caller,
    filter: &GraphFilter,
    paging: &Paging,
) -> Result<Page<GraphSummary>> {
    let sql = match filter.order.unwrap_or_default() {
        Order::Asc => in_order!(filter.state, ">", ""),
        Order::Desc => in_order!(filter.state, "<", " DESC"),
    };
    let page =
        paging.page(&filter.read(caller, sql, paging).await?, |it: &GraphSummary| it.head.id)?;
    caller.visible(Action::TaskGraphRead, page, |it| it.head.id.to_string()).await
}

/// How many of the graphs that `filter` finds are in each state, whichever state it names.
pub(crate) async fn count(
    caller: &Caller,
    filter: &GraphFilter,
) -> Result<BTreeMap<GraphState, i64>> {
    const SQL: &str = concat!(
        "WITH others AS (
             SELECT s.state, count(*) AS graphs FROM (", not_succeeded!(), " GROUP BY 1) s,
             LATERAL (SELECT id, name, trigger, triggers FROM runtime.task_graphs WHERE tenant_id = $1 AND id = s.graph_id OFFSET 0) g
             WHERE ", searched!(), " GROUP BY 1)
         TABLE others UNION ALL
         SELECT 'succeeded', count(*) - (SELECT coalesce(sum(graphs), 0)::bigint FROM others)
         FROM runtime.task_graphs g WHERE tenant_id = $1 AND ", searched!()
    );
    let rows = filter.read(caller, SQL, &Paging::default()).await?;
    rows.iter().map(|row| Ok((column(row, "state")?, column(row, "graphs")?))).collect()
}
