//! What the end of a task means for those that need it.

use itertools::Itertools;
use uuid::Uuid;

use super::found;
use crate::Result;
use crate::gate::Work;
use crate::record::column;

/// The tasks `$2`, and all that need them however indirectly, as `later`.
macro_rules! later {
    () => {
        "WITH RECURSIVE later(id) AS (
            SELECT unnest($2)
            UNION
            SELECT dependent_id FROM later, LATERAL (
                SELECT dependent_id FROM runtime.task_edges WHERE tenant_id = $1 AND needed_id = later.id OFFSET 0) edges
        )"
    };
}

/// Each has succeeded, and adds so many bytes to its dependants' results.
/// A skipped task keeps count too, since a retry may bring it back.
pub(super) async fn release(work: &mut Work, succeeded: Vec<(Uuid, i64)>) -> Result<()> {
    const SQL: &str = concat!(
        "WITH meeting AS MATERIALIZED (
             SELECT place, met, bytes FROM (
                 SELECT dependent_id AS task_id, count(*) AS met, sum(bytes)::bigint AS bytes
                 FROM unnest($2, $3) AS needed(id, bytes), LATERAL (
                     SELECT dependent_id FROM runtime.task_edges WHERE tenant_id = $1 AND needed_id = needed.id OFFSET 0) edges
                 GROUP BY 1) wanted",
        found!(),
        "AND state IN ('waiting', 'skipped'))
         UPDATE runtime.tasks t
         SET unmet = unmet - met, results_bytes = results_bytes + bytes,
             due_at = CASE WHEN unmet = met THEN greatest(not_before, now()) ELSE due_at END,
             state = CASE WHEN unmet = met THEN 'ready' ELSE state END
         FROM meeting WHERE t.ctid = place"
    );
    if !succeeded.is_empty() {
        let (tasks, bytes): (Vec<_>, Vec<_>) = succeeded.into_iter().unzip();
        work.query(SQL, &[&tasks, &bytes]).await?;
    }
    Ok(())
}

/// These tasks, none of which is ready yet, need `more` others.
pub(crate) async fn add_needs(work: &mut Work, tasks: &[Uuid], more: i32) -> Result<()> {
    const SQL: &str = concat!(
        "WITH needy AS MATERIALIZED (SELECT place FROM unnest($2) wanted(task_id)",
        found!(),
        ") UPDATE runtime.tasks t SET unmet = unmet + $3 FROM needy WHERE t.ctid = place"
    );
    work.query(SQL, &[&tasks.to_vec(), &more]).await.map(drop)
}

/// Something now needs these tasks.
pub(crate) async fn add_dependents(work: &mut Work, tasks: Vec<Uuid>) -> Result<()> {
    const SQL: &str = concat!(
        "WITH needed AS MATERIALIZED (SELECT place FROM unnest($2) wanted(task_id)",
        found!(),
        ") UPDATE runtime.tasks t SET has_dependents = true FROM needed WHERE t.ctid = place AND NOT has_dependents"
    );
    if !tasks.is_empty() {
        work.query(SQL, &[&tasks]).await?;
    }
    Ok(())
}

/// The task, and all that need it.
pub(crate) async fn all_after(work: &mut Work, task: Uuid) -> Result<Vec<Uuid>> {
    let rows = work.query(concat!(later!(), " TABLE later"), &[&vec![task]]).await?;
    rows.iter().map(|row| column(row, "id")).collect()
}

pub(crate) async fn skip(work: &mut Work, failed: Vec<Uuid>) -> Result<()> {
    const SQL: &str = concat!(
        later!(),
        ", waiting AS MATERIALIZED (SELECT place FROM unnest(ARRAY(TABLE later)) wanted(task_id)",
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
