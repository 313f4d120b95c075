//! What a step's records say about it, so that each can be read after the step itself has expired.

use std::collections::HashMap;

use itertools::Itertools;
use partywall_tenancy::{Envelope, Payload};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{AboutStep, Entry};
use crate::Result;
use crate::gate::{Action, Caller, Work};
use crate::record::{Record, column, record};

/// The action of the record of how a step ended.
pub(crate) const END: &str = "step.end";

record! {
    Setting {
        data_plane: Option<String>,
        graph_id: Option<Uuid>,
        graph_name: Option<String>,
        task_key: Option<String>,
        agent: Option<String>,
        agent_name: Option<String>,
        agent_version: Option<i32>,
        decided_by: Option<String>,
        decider_name: Option<String>,
        comment: Option<String>,
    }
}

pub(crate) struct Step<'a> {
    pub(crate) action: &'a str,
    pub(crate) input: Option<&'a Payload>,
    pub(crate) task_id: Option<Uuid>,
    pub(crate) approval_id: Option<Uuid>,
    /// An object, to which its task, agent and approver are added.
    pub(crate) detail: Value,
}

/// Makes the work's entry that of these steps, one for each of its resources.
pub(crate) async fn describe(work: &mut Work, steps: Vec<Step<'_>>) -> Result<()> {
    const SQL: &str = "
        SELECT (SELECT min(report ->> 'name') FROM tenancy.data_planes WHERE tenant_id = $1 AND subject = $4
                  AND reported_at > now() - interval '1 minute' HAVING count(DISTINCT report ->> 'name') = 1) AS data_plane,
               t.graph_id, t.key AS task_key, t.agent_id AS agent, t.agent_version, a.decided_by, a.decider_name, a.comment,
               (SELECT name FROM runtime.task_graphs WHERE tenant_id = $1 AND id = t.graph_id) AS graph_name,
               (SELECT name FROM registry.definitions WHERE tenant_id IN ($1, 'platform') AND id = t.agent_id
                ORDER BY tenant_id = $1 DESC LIMIT 1) AS agent_name
        FROM unnest($2, $3) WITH ORDINALITY s(task, approval, n)
        LEFT JOIN LATERAL (SELECT graph_id, key, agent_id, agent_version FROM runtime.tasks WHERE tenant_id = $1 AND id = task OFFSET 0) t ON true
        LEFT JOIN LATERAL (SELECT decided_by, decider_name, comment FROM policy.approvals WHERE tenant_id = $1 AND id = approval OFFSET 0) a ON true
        ORDER BY n";
    let (tasks, approvals): (Vec<_>, Vec<_>) =
        steps.iter().map(|it| (it.task_id, it.approval_id)).unzip();
    let settings = Setting::all(&work.query(SQL, &[&tasks, &approvals, &work.subject()]).await?)?;
    let data_plane =
        settings.first().and_then(|it| it.data_plane.clone()).filter(|name| !name.is_empty());
    work.entry.actor_name = work.entry.actor_name.take().or(data_plane);
    let about = |(mut step, it): (Step, Setting)| {
        let known = json!({
            "graph_name": it.graph_name, "task_key": it.task_key, "agent_name": it.agent_name, "agent_version": it.agent_version,
            "decided_by": it.decided_by, "decider_name": it.decider_name, "comment": it.comment,
        });
        for (name, value) in
            known.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            step.detail[name] = value.clone();
        }
        AboutStep {
            action: step.action.into(),
            graph_id: it.graph_id,
            agent: it.agent,
            input: step.input.cloned(),
            detail: step.detail,
        }
    };
    work.entry.steps = steps.into_iter().zip(settings).map(about).collect();
    Ok(())
}

/// Records how the steps ended that these new events tell of.
pub(crate) async fn record_ends(
    work: &mut Work,
    events: impl Iterator<Item = &Envelope>,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Fact {
        step_id: Uuid,
        action: String,
        outcome: Option<String>,
        task_id: Option<Uuid>,
        approval_id: Option<Uuid>,
        #[serde(default)]
        undecided: bool,
    }
    let read = |event: &Envelope| {
        let kind = event.event_type.strip_prefix("step.")?;
        let fact: Fact = serde_json::from_str(event.data.as_str()).ok()?;
        let outcome = fact.outcome.as_deref().unwrap_or(kind);
        let detail = json!({"outcome": outcome, "ended_at": event.time, "task_id": fact.task_id, "undecided": fact.undecided});
        Some((fact, detail))
    };
    let facts = events.filter_map(read).collect_vec();
    if facts.is_empty() {
        return Ok(());
    }
    let resources = facts.iter().map(|(it, _)| it.step_id.to_string()).collect();
    let ends = Entry {
        action: END,
        resources,
        reason: "as its data plane reported".into(),
        ..work.entry.clone()
    };
    let own = std::mem::replace(&mut work.entry, ends);
    let steps = facts.iter().map(|(it, detail)| Step {
        action: &it.action,
        input: None,
        task_id: it.task_id,
        approval_id: it.approval_id,
        detail: detail.clone(),
    });
    describe(work, steps.collect()).await?;
    std::mem::replace(&mut work.entry, own).write(&mut work.transaction).await
}

/// For each of these records of a step, by its number, the outcome in the first record of that step's end that follows it.
pub(crate) async fn outcomes(
    caller: &Caller,
    steps: Vec<(i64, &str)>,
) -> Result<HashMap<i64, String>> {
    const SQL: &str = "
        SELECT s.sequence, e.detail FROM unnest($2, $3) s(sequence, step), LATERAL (
            SELECT detail FROM (SELECT sequence, detail FROM audit.records
                                WHERE tenant_id = $1 AND action = 'step.end' AND resource = step OFFSET 0) ends
            WHERE ends.sequence > s.sequence ORDER BY ends.sequence LIMIT 1) e";
    let (numbers, ids): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    let outcome = |row| {
        let detail: Value =
            serde_json::from_str(column::<Payload>(row, "detail")?.as_str()).unwrap_or_default();
        Ok((column(row, "sequence")?, detail["outcome"].as_str().unwrap_or("unknown").to_owned()))
    };
    caller.read(Action::AuditRead, "", SQL, &[&numbers, &ids]).await?.iter().map(outcome).collect()
}
