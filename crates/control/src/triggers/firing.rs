//! Submits a trigger's graphs. One transaction spends a firing and stores its graph, so that happens exactly once.

use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::{Payload, TenantId};
use serde::Serialize;
use serde_json::json;

use super::schedule::Schedule;
use crate::events::{self, Event};
use crate::gate::{Action, Caller, Work};
use crate::graphs::{self, Cause, NewGraph};
use crate::plane::Plane;
use crate::record::{self, Record, Time, column, record};
use crate::{Error, Metric, Result, usage};

/// Events in one transaction, each of which may be a whole payload.
const MOST_EVENTS: usize = 16;
/// Triggers whose graphs set one another off.
const LONGEST_CHAIN: usize = 8;
const RETRY_SECONDS: i32 = 10;

record! {
    Locked {
        name: String,
        graph: Payload,
        cron: Option<String>,
        timezone: Option<String>,
        due_at: Option<Time>,
        makers: Vec<String>,
        now: Time,
    }
}

/// What a task is told of the firing.
#[derive(Serialize)]
struct Told<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheduled_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'a Event>,
}

impl Told<'_> {
    fn payload(&self) -> Result<Option<Payload>> {
        Payload::parse(record::json(self)?).map(Some).map_err(Error::internal)
    }
}

/// What the firings that are due come to.
#[derive(Default)]
struct Firings {
    graphs: Vec<(NewGraph, Cause)>,
    /// Why each of the others submits nothing.
    skipped: Vec<String>,
    next_at: Option<jiff::Timestamp>,
}

/// Submits some of what is due. If the tenant's quota, policies or registry refuse that, it all stays due.
pub(crate) async fn fire(plane: &Plane, tenant: &TenantId, name: &str) -> Result<()> {
    const HOLD: &str = "
        UPDATE runtime.triggers SET error = $3, retry_at = now() + $4 * interval '1 second' WHERE tenant_id = $1 AND name = $2";
    const REFUSALS: [StatusCode; 3] =
        [StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY, StatusCode::TOO_MANY_REQUESTS];
    let caller = Caller::for_own_work(plane, tenant, &format!("trigger:{name}")).await?;
    let Err(error) = submit(&caller, name).await else { return Ok(()) };
    let problem = error.problem();
    if !REFUSALS.iter().any(|it| *it == problem.status) || problem.code() == "too-many-requests" {
        return Err(error);
    }
    let mut work = caller.begin(Action::TriggerFire, name).await?;
    work.query(HOLD, &[&name, &problem.detail, &RETRY_SECONDS]).await?;
    work.commit_unrecorded().await
}

async fn submit(caller: &Caller, name: &str) -> Result<()> {
    const LOCK: &str = "
        SELECT *, now() FROM runtime.triggers WHERE tenant_id = $1 AND name = $2 AND enabled FOR NO KEY UPDATE SKIP LOCKED";
    const COUNT: &str = "
        UPDATE runtime.triggers
        SET due_at = $3, error = NULL, retry_at = NULL, fired = fired + $4, last_graph_id = coalesce($5, last_graph_id),
            last_fired_at = CASE WHEN $4 > 0 THEN now() ELSE last_fired_at END, skipped = skipped + $6,
            last_skip = coalesce($7, last_skip), last_skipped_at = CASE WHEN $6 > 0 THEN now() ELSE last_skipped_at END
        WHERE tenant_id = $1 AND name = $2";
    let mut work = caller.begin(Action::TaskGraphCreate, "").await?;
    let Some(trigger) = Locked::all(&work.query(LOCK, &[&name]).await?)?.pop() else {
        return work.commit_unrecorded().await;
    };
    let graph: NewGraph = serde_json::from_str(trigger.graph.as_str()).map_err(Error::internal)?;
    let Firings { graphs, skipped, next_at } =
        match trigger.cron.as_deref().zip(trigger.timezone.as_deref()) {
            Some((cron, zone)) => on_schedule(&trigger, &Schedule::parse(cron, zone)?, graph)?,
            None => on_events(&mut work, name, &graph).await?,
        };
    if graphs.is_empty() && skipped.is_empty() {
        return work.commit_unrecorded().await;
    }
    let mut stored = Vec::new();
    if graphs.is_empty() {
        (work.entry.action, work.entry.resources) =
            (Action::TriggerFire.name(), vec![name.to_owned()]);
    } else {
        stored = graphs::store(&mut work, graphs, trigger.makers).await?;
        usage::remaining(&mut work, Metric::Executions).await?;
    }
    let params: [&dyn Param; _] = [
        &name,
        &next_at,
        &(stored.len() as i64),
        &stored.last().map(|graph| graph.head.id),
        &(skipped.len() as i64),
        &skipped.last().cloned(),
    ];
    work.query(COUNT, &params).await?;
    work.entry.detail = Some(json!({"trigger": name, "skipped": skipped}));
    work.commit().await
}

/// However many times were missed, it fires once, for the last of them.
fn on_schedule(trigger: &Locked, schedule: &Schedule, graph: NewGraph) -> Result<Firings> {
    let Some(Time(due)) = trigger.due_at.filter(|due| *due <= trigger.now) else {
        return Ok(Firings::default());
    };
    let (time, has_missed) = schedule.latest(due, trigger.now.0);
    let told = Told { name: &trigger.name, scheduled_at: Some(Time(time)), event: None };
    let cause = Cause {
        traceparent: None,
        trigger: told.payload()?,
        triggers: vec![trigger.name.clone()],
        firing: Some(format!("{} {time}", trigger.name)),
    };
    Ok(Firings {
        graphs: vec![(graph, cause)],
        skipped: Vec::from_iter(
            has_missed.then(|| format!("the times from {due} until before {time} were missed")),
        ),
        next_at: schedule.after(trigger.now.0),
    })
}

async fn on_events(work: &mut Work, name: &str, graph: &NewGraph) -> Result<Firings> {
    const TAKE: &str = concat!(
        "WITH taken AS (
             DELETE FROM runtime.firings WHERE tenant_id = $1 AND trigger_name = $2 AND sequence = ANY (ARRAY(
                 SELECT sequence FROM runtime.firings WHERE tenant_id = $1 AND trigger_name = $2 ORDER BY sequence LIMIT $3))
             RETURNING sequence AS place)
         SELECT place, e.*, chain, EXISTS (
                    SELECT FROM runtime.triggers t WHERE tenant_id = $1 AND name = ANY (chain) AND t.event_type = e.event_type
                      AND (event_source <> e.source) IS NOT TRUE) AS comes_round
         FROM taken LEFT JOIN LATERAL (SELECT ",
        events::columns!(),
        " FROM runtime.events WHERE tenant_id = $1 AND sequence = place OFFSET 0) e ON true,
         coalesce((SELECT triggers FROM runtime.task_graphs WHERE tenant_id = $1 AND id = e.graph_id), '{}') chain
         ORDER BY place"
    );
    let most = MOST_EVENTS.min(graphs::MOST_TASKS / graphs::rehearse(work, graph).await?) as i64;
    let mut firings = Firings::default();
    for row in work.query(TAKE, &[&name, &most]).await? {
        if column::<Option<i64>>(&row, "sequence")?.is_none() {
            firings.skipped.push("an event was removed before its graph could be submitted".into());
            continue;
        }
        let (event, mut triggers) = (Event::from_row(&row)?, column::<Vec<String>>(&row, "chain")?);
        // Also for the other triggers of that event, or a few would set one another off in every order.
        let is_loop = column(&row, "comes_round")? || triggers.iter().any(|it| it == name);
        triggers.push(name.to_owned());
        if is_loop || triggers.len() > LONGEST_CHAIN {
            let why = if is_loop { "set itself off" } else { "ends too long a chain" };
            firings.skipped.push(format!(
                "it {why}, with the event {}: {}",
                event.event_id,
                triggers.join(" → ")
            ));
            continue;
        }
        // So that no other instance is shown the event.
        let business_instance_id =
            graph.business_instance_id.clone().or(event.business_instance_id.clone());
        let trigger = Told { name, scheduled_at: None, event: Some(&event) }.payload()?;
        let firing = Some(format!("{name} {}", event.event_id));
        let cause = Cause { traceparent: event.traceparent, trigger, triggers, firing };
        firings.graphs.push((NewGraph { business_instance_id, ..graph.clone() }, cause));
    }
    Ok(firings)
}
