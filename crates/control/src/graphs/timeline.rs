//! All that has happened to a graph, newest first: attempts, steps, approvals and events.

use jiff::Timestamp;
use partywall_store::Param;
use uuid::Uuid;

use crate::gate::{Action, Caller, Profile};
use crate::http::page::{Page, Paging, paged};
use crate::record::{Time, record};
use crate::{Error, Result, approvals};

record! {
    Moment {
        at: Time,
        /// `start` or `end` of an attempt, `step`, `request` or `decision` of an approval, or `event`.
        kind: String,
        /// Of the attempt, step, approval or event.
        id: Uuid,
        /// Tells apart moments of one instant.
        tie: String,
        task_id: Option<Uuid>,
        task_key: Option<String>,
        /// The attempt's number, the action, or the event's type.
        subject: String,
        state: Option<String>,
        /// An error, a reason, who decided, or an event's source.
        detail: Option<String>,
    }
}

/// An attempt has a `start` only while it runs, or if steps lie between that and its end.
const SQL: &str = paged!(concat!(
    "WITH tasks AS MATERIALIZED (
         SELECT id, key, state, has_steps, attempt, lease_id, started_at FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = $2
     ), attempts AS MATERIALIZED (
         SELECT x.*, t.key, t.has_steps FROM tasks t,
         LATERAL (SELECT * FROM runtime.executions WHERE tenant_id = $1 AND task_id = t.id OFFSET 0) x WHERE t.attempt > 0
     ), asked AS MATERIALIZED (
         SELECT a.*, t.key FROM tasks t, LATERAL (
             SELECT id, task_id, action, reason, state, requested_at, decided_at, decided_by FROM policy.approvals WHERE ",
    approvals::visible!(),
    " AND task_id = t.id OFFSET 0) a WHERE t.has_steps AND $6
     ), moments (at, rank, kind, id, task_id, task_key, subject, state, detail) AS (
         SELECT started_at, 1, 'start', lease_id, id, key, attempt::text, 'running', NULL FROM tasks WHERE state = 'running'
         UNION ALL SELECT started_at, 1, 'start', id, task_id, key, attempt::text, 'started', NULL FROM attempts WHERE has_steps
         UNION ALL SELECT s.created_at, 2, 'step', s.id, t.id, t.key, s.action, s.decision, s.reason FROM tasks t,
             LATERAL (SELECT * FROM policy.steps WHERE tenant_id = $1 AND task_id = t.id OFFSET 0) s WHERE t.has_steps
         UNION ALL SELECT requested_at, 3, 'request', id, task_id, key, action, 'asked', reason FROM asked
         UNION ALL SELECT decided_at, 4, 'decision', id, task_id, key, action,
                          CASE state WHEN 'denied' THEN state ELSE 'approved' END, decided_by FROM asked WHERE decided_at IS NOT NULL
         UNION ALL SELECT ended_at, 5, 'end', id, task_id, key, attempt::text, outcome, error FROM attempts
         UNION ALL SELECT time, 6, 'event', event_id, NULL, NULL, type, NULL, source FROM runtime.events
             WHERE tenant_id = $1 AND graph_id = $2 AND $7
     )
     SELECT * FROM (SELECT *, (rank::text || id) COLLATE \"C\" AS tie FROM moments) tied
     WHERE $3 IS NULL OR (at, tie) < ($3, $4) ORDER BY at DESC, tie DESC LIMIT $5"
));

/// Leaves out the approvals and events that the caller may not read.
pub(crate) async fn timeline(
    caller: &Caller,
    profile: &Profile,
    graph: Uuid,
    paging: &Paging,
) -> Result<Page<Moment>> {
    let (at, tie) = paging.after_name().split_once('/').unzip();
    let at = at.map(str::parse::<Timestamp>).transpose();
    let at = at.map_err(|_| Error::malformed("the cursor must be that of an earlier page"))?;
    let may = async |action, resource: &str| caller.may(profile, action, resource).await;
    let (approvals, events) =
        (may(Action::ApprovalRead, "").await, may(Action::EventRead, "").await);
    let params: [&dyn Param; _] = [&graph, &at, &tie, &paging.fetch()?, &approvals, &events];
    let rows = caller.read_page(Action::TaskGraphRead, &graph.to_string(), SQL, &params).await?;
    let mut page = paging.page(&rows, |it: &Moment| format!("{}/{}", it.at.0, it.tie))?;
    for moment in std::mem::take(&mut page.items) {
        let is_approval = ["request", "decision"].contains(&moment.kind.as_str());
        if !is_approval || may(Action::ApprovalRead, &moment.id.to_string()).await {
            page.items.push(moment);
        }
    }
    Ok(page)
}
