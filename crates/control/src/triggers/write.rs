//! Adding, replacing and deleting triggers.

use partywall_store::Param;
use partywall_tenancy::InstanceId;
use partywall_tenancy::limits::{PAYLOAD_BYTES, check_name};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use super::schedule::Schedule;
use super::{ONE, Trigger};
use crate::gate::{Action, Caller};
use crate::graphs::{self, NewGraph};
use crate::record::{self, Record, Time, record};
use crate::stored::{Before, Kind};
use crate::{Error, Result};

/// Each event is queued once for each of them.
const MOST_FOR_ONE_TYPE: i64 = 32;
const TURN: &str = "triggers";

/// It has either `cron` or `event`.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub(super) struct NewTrigger {
    graph: NewGraph,
    /// Five fields, or six that start with the second.
    cron: Option<String>,
    /// An IANA name. The default is UTC.
    timezone: Option<String>,
    /// The type of the events that fire it.
    event: Option<String>,
    /// Only events with this `source`, such as `edge/stripe`.
    event_source: Option<String>,
    /// The default is true.
    enabled: Option<bool>,
}

impl NewTrigger {
    fn timezone(&self) -> Option<&str> {
        self.cron.as_ref().map(|_| self.timezone.as_deref().unwrap_or("UTC"))
    }

    fn validate(&self) -> Result<Option<Schedule>> {
        self.graph.validate()?;
        self.event.iter().try_for_each(|kind| check_name("event", kind))?;
        self.event_source.iter().try_for_each(|source| check_name("event_source", source))?;
        let refused = |why: &str| Err(Error::invalid(why));
        if self.graph.idempotency_key.is_some() {
            refused(
                "a trigger's graph takes no `idempotency_key`, since each firing submits a new one",
            )
        } else if self.cron.is_some() == self.event.is_some() {
            refused("a trigger has either `cron` or `event`")
        } else if self.cron.is_none() && self.timezone.is_some() {
            refused("`timezone` is for a trigger with `cron`")
        } else if self.event.is_none() && self.event_source.is_some() {
            refused("`event_source` is for a trigger with `event`")
        } else {
            self.cron
                .as_deref()
                .zip(self.timezone())
                .map(|(cron, zone)| Schedule::parse(cron, zone))
                .transpose()
        }
    }
}

pub(super) async fn put(caller: &Caller, name: &str, new: &NewTrigger) -> Result<Trigger> {
    const CHECK: &str = "
        SELECT now(), (SELECT count(*) FROM runtime.triggers WHERE tenant_id = $1 AND event_type = $3 AND name <> $2) AS others,
               $4 IS NULL OR EXISTS (SELECT FROM tenancy.instances WHERE tenant_id = $1 AND business_instance_id = $4) AS is_placed,
               (SELECT (event_type, event_source, business_instance_id, enabled) IS DISTINCT FROM ($3, $5, $4, $6)
                FROM runtime.triggers WHERE tenant_id = $1 AND name = $2 FOR UPDATE) IS TRUE AS is_redirected";
    const FORGET: &str = "DELETE FROM runtime.firings WHERE tenant_id = $1 AND trigger_name = $2";
    const STORE: &str = "
        INSERT INTO runtime.triggers AS t (tenant_id, name, event_type, business_instance_id, event_source, enabled,
                                           graph, cron, timezone, due_at, updated_by, makers)
        VALUES ($1, $2, $3, $4, $5, $6, $7::json, $8, $9, $10, $11, $12)
        ON CONFLICT (tenant_id, name) DO UPDATE
        SET event_type = $3, business_instance_id = $4, event_source = $5, enabled = $6, graph = excluded.graph,
            due_at = CASE WHEN (t.cron, t.timezone, t.enabled) = ($8, $9, $6) THEN t.due_at ELSE $10 END,
            cron = $8, timezone = $9, updated_by = $11, makers = $12, updated_at = now(), error = NULL, retry_at = NULL";
    record! { Found { now: Time, others: i64, is_placed: bool, is_redirected: bool, } }
    check_name("name", name)?;
    let (schedule, graph) = (new.validate()?, record::json(&new.graph)?);
    if graph.len() > PAYLOAD_BYTES {
        return Err(Error::invalid(format!(
            "`graph` must be at most {PAYLOAD_BYTES} bytes of JSON"
        )));
    }
    // Nobody has a trigger do what they may not do themselves.
    caller.standing_for(Action::TaskGraphCreate).await?;
    let mut work = caller.begin(Action::TriggerWrite, name).await?;
    // One whose workflow has broken can still be disabled.
    if new.enabled != Some(false) {
        graphs::rehearse(&mut work, &new.graph).await?;
    }
    work.take_turn(TURN).await?;
    let before = Before::writing(&mut work, Kind::Triggers).await?;
    let (instance, enabled) = (
        new.graph.business_instance_id.as_ref().map(InstanceId::as_str),
        new.enabled.unwrap_or(true),
    );
    let what: [&dyn Param; _] = [&name, &new.event, &instance, &new.event_source, &enabled];
    let found = Found::found(&work.query(CHECK, &what).await?)?;
    let due_at = schedule.map(|it| it.after(found.now.0));
    if !found.is_placed {
        return Err(Error::invalid("`business_instance_id` names no instance of this tenant"));
    } else if found.others >= MOST_FOR_ONE_TYPE {
        return Err(Error::invalid(format!(
            "at most {MOST_FOR_ONE_TYPE} triggers wait for one type of event"
        )));
    } else if due_at == Some(None) {
        return Err(Error::invalid("`cron` never matches any date"));
    } else if found.is_redirected {
        work.query(FORGET, &[&name]).await?;
    }
    let rest: [&dyn Param; _] = [
        &graph,
        &new.cron,
        &new.timezone(),
        &due_at.flatten().filter(|_| enabled),
        &work.subject(),
        &work.as_maker(),
    ];
    work.query(STORE, &[&what[..], &rest].concat()).await?;
    before.expect_room(&mut work).await?;
    let stored = Trigger::found(&work.query(ONE, &[&name]).await?)?;
    work.entry.detail = Some(json!({"cron": new.cron, "event": new.event, "enabled": enabled}));
    work.wakes_clock = true;
    work.commit().await.map(|()| stored)
}

pub(super) async fn delete(caller: &Caller, name: &str) -> Result<()> {
    const SQL: &str =
        "DELETE FROM runtime.triggers WHERE tenant_id = $1 AND name = $2 RETURNING name";
    let mut work = caller.begin(Action::TriggerDelete, name).await?;
    work.query(SQL, &[&name]).await?.first().ok_or_else(Error::not_found)?;
    work.commit().await
}
