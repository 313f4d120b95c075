//! What the end of a task means for those that need it.

use itertools::Itertools;
use uuid::Uuid;

use super::found;
use crate::Result;
use crate::gate::Work;
use crate::record::column;

pub(super) async fn release(work: &mut Work, succeeded: Vec<Uuid>) -> Result<()> {
    const EDGES: &str = "
        SELECT dependent_id FROM unnest($2) needed, LATERAL (
            SELECT dependent_id FROM runtime.task_edges WHERE tenant_id = $1 AND needed_id = needed OFFSET 0) edges";
    const MEET: &str = concat!(
        "WITH waiting AS MATERIALIZED (SELECT place FROM unnest($2) wanted(task_id)",
        found!(),
        "AND state = 'waiting')
         UPDATE runtime.tasks t
         SET unmet = unmet - $3, due_at = now(), state = CASE WHEN unmet = $3 THEN 'ready' ELSE state END
         FROM waiting WHERE t.ctid = place"
    );
    if succeeded.is_empty() {
        return Ok(());
    }
    let rows = work.query(EDGES, &[&succeeded]).await?;
    let dependents: Vec<Uuid> = rows.iter().map(|row| column(row, "dependent_id")).try_collect()?;
    let by_needs_met = dependents
        .into_iter()
        .counts()
        .into_iter()
        .map(|(id, met)| (met as i32, id))
        .into_group_map();
    for (met, tasks) in by_needs_met {
        work.query(MEET, &[&tasks, &met]).await?;
    }
    Ok(())
}

pub(super) async fn skip(work: &mut Work, failed: Vec<Uuid>) -> Result<()> {
    const SQL: &str = concat!(
        "WITH RECURSIVE doomed(id) AS (
            SELECT unnest($2)
            UNION
            SELECT dependent_id FROM doomed, LATERAL (
                SELECT dependent_id FROM runtime.task_edges WHERE tenant_id = $1 AND needed_id = doomed.id OFFSET 0) edges
        ), waiting AS MATERIALIZED (SELECT place FROM unnest(ARRAY(TABLE doomed)) wanted(task_id)",
        found!(),
        "AND state = 'waiting')
        UPDATE runtime.tasks t SET state = 'skipped' FROM waiting WHERE t.ctid = place"
    );
    if !failed.is_empty() {
        work.query(SQL, &[&failed]).await?;
    }
    Ok(())
}

/// Call it once `task` is no longer failed. What another failure dooms stays skipped.
pub(super) async fn restore(work: &mut Work, task: Uuid) -> Result<()> {
    const SQL: &str = "
        WITH graph AS (SELECT graph_id FROM runtime.tasks WHERE tenant_id = $1 AND id = $2), restored AS (
            UPDATE runtime.tasks SET state = 'waiting' WHERE tenant_id = $1 AND graph_id = (TABLE graph) AND state = 'skipped'
        )
        SELECT id FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = (TABLE graph) AND state = 'failed'";
    let failed =
        work.query(SQL, &[&task]).await?.iter().map(|row| column(row, "id")).try_collect()?;
    skip(work, failed).await
}
