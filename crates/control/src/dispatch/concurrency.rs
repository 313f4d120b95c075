//! Holds the running tasks of each concurrency key to their limit. The caller of each function holds the turn.
//!
//! A task whose key is full is marked as blocked, so that claims do not look at it again. Each claim
//! unblocks what has room, so no other change to a task needs to know about keys.

use std::collections::HashMap;

use partywall_store::Param;
use uuid::Uuid;

use super::queue::{of_any_action, of_named_actions};
use crate::Result;
use crate::gate::Work;
use crate::record::{Record, column, record};

record! { Candidate { id: Uuid, concurrency_key: Option<String>, concurrency_limit: Option<i32>, } }

/// How many tasks of each key are running.
type Running = HashMap<String, i64>;

/// Which tasks with a key may be among the next `most`. Unless `with_new`, only those that were parked are looked at.
pub(super) async fn admit(
    work: &mut Work,
    actions: &Vec<String>,
    most: i64,
    with_new: bool,
) -> Result<Vec<Uuid>> {
    const OF_ANY: &str = concat!(
        of_any_action!(
            "id, concurrency_key, concurrency_limit",
            "($4 OR parked_lease IS NOT NULL)"
        ),
        " LIMIT $3"
    );
    const OF_NAMED: &str = concat!(
        of_named_actions!(
            "id, concurrency_key, concurrency_limit, priority, due_at",
            "($4 OR parked_lease IS NOT NULL)",
            "$3"
        ),
        " LIMIT $3"
    );
    let next = if actions.is_empty() { OF_ANY } else { OF_NAMED };
    let running = running(work).await?;
    unblock(work, &running).await?;
    loop {
        let (mut then, mut admitted, mut full) = (running.clone(), Vec::new(), Running::new());
        for it in Candidate::all(&work.query(next, &[actions, &most, &with_new]).await?)? {
            let Some((key, limit)) = it.concurrency_key.zip(it.concurrency_limit) else { continue };
            let count = then.entry(key.clone()).or_default();
            if *count < i64::from(limit) {
                *count += 1;
                admitted.push(it.id);
            } else {
                full.insert(key, *count);
            }
        }
        if full.is_empty() {
            return Ok(admitted);
        }
        block(work, &full, &admitted).await?;
    }
}

/// Whether a task that was parked may go on now.
pub(crate) async fn has_room(work: &mut Work, key: &str, limit: i32) -> Result<bool> {
    Ok(running(work).await?.get(key).is_none_or(|count| *count < i64::from(limit)))
}

async fn running(work: &mut Work) -> Result<Running> {
    const SQL: &str = "
        SELECT concurrency_key, count(*) FROM runtime.tasks
        WHERE tenant_id = $1 AND state = 'running' AND concurrency_key IS NOT NULL GROUP BY 1";
    let rows = work.query_whole_tenant(SQL, &[]).await?;
    rows.iter().map(|row| Ok((column(row, "concurrency_key")?, column(row, "count")?))).collect()
}

fn columns(counts: &Running) -> (Vec<&str>, Vec<i64>) {
    counts.iter().map(|(key, count)| (key.as_str(), *count)).unzip()
}

async fn block(work: &mut Work, full: &Running, admitted: &Vec<Uuid>) -> Result<()> {
    const SQL: &str = "
        WITH refused AS MATERIALIZED (
            SELECT place FROM unnest($2, $3) AS f(key, running), LATERAL (
                SELECT ctid AS place, id FROM runtime.tasks
                WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked AND concurrency_key = f.key AND due_at <= now()
                  AND concurrency_limit <= running OFFSET 0) t
            WHERE id NOT IN (SELECT unnest($4)))
        UPDATE runtime.tasks SET blocked = true WHERE ctid = ANY (ARRAY(TABLE refused))";
    let (keys, counts) = columns(full);
    let params: [&dyn Param; _] = [&keys, &counts, admitted];
    work.query(SQL, &params).await.map(drop)
}

/// Each action has a queue of its own, so that one without a worker holds up no other.
async fn unblock(work: &mut Work, running: &Running) -> Result<()> {
    const SQL: &str = "
        WITH RECURSIVE queues(key, action, most) AS (
            (SELECT concurrency_key, action, concurrency_limit FROM runtime.tasks
             WHERE tenant_id = $1 AND state = 'ready' AND blocked ORDER BY 1, 2, 3 LIMIT 1)
            UNION ALL
            SELECT next.* FROM queues q, LATERAL (
                SELECT concurrency_key, action, concurrency_limit FROM runtime.tasks
                WHERE tenant_id = $1 AND state = 'ready' AND blocked
                  AND (concurrency_key, action, concurrency_limit) > (q.key, q.action, q.most) ORDER BY 1, 2, 3 LIMIT 1) next
        ), freed AS MATERIALIZED (
            SELECT place FROM queues q LEFT JOIN unnest($2, $3) AS r(key, running) USING (key), LATERAL (
                SELECT ctid AS place FROM runtime.tasks
                WHERE tenant_id = $1 AND state = 'ready' AND blocked
                  AND (concurrency_key, action, concurrency_limit) = (q.key, q.action, q.most)
                ORDER BY priority DESC, due_at LIMIT greatest(most - coalesce(running, 0), 0)) t)
        UPDATE runtime.tasks SET blocked = false WHERE ctid = ANY (ARRAY(TABLE freed)) RETURNING true";
    let (keys, counts) = columns(running);
    let freed = work.query(SQL, &[&keys, &counts]).await?;
    // Some may be of actions that this claim does not take.
    work.wakes_polls |= !freed.is_empty();
    Ok(())
}
