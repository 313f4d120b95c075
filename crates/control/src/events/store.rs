//! Stores events once and in order, together with the firings of the triggers that wait for them.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use jiff::Timestamp;
use partywall_store::Param;
use partywall_tenancy::{Envelope, InstanceId, Payload};
use serde_json::Value;
use uuid::Uuid;

use super::{APPROVAL_REQUESTED, GRAPH_FAILED};
use crate::Result;
use crate::gate::Work;
use crate::record::{Record, record};

/// The `source` of what the control plane itself states.
const OWN_SOURCE: &str = "partywall-control";

/// A fact that the control plane itself states.
pub(crate) struct Statement {
    pub(crate) event_type: &'static str,
    pub(crate) correlation_id: String,
    pub(crate) instance: Option<InstanceId>,
    pub(crate) task_id: Option<Uuid>,
    pub(crate) data: Value,
}

pub(crate) async fn state(work: &mut Work, statements: Vec<Statement>) -> Result<()> {
    let envelope = |it: Statement| Envelope {
        event_id: Uuid::now_v7(),
        tenant_id: work.profile.principal.tenant().clone(),
        business_instance_id: it.instance,
        correlation_id: it.correlation_id,
        event_type: it.event_type.into(),
        source: OWN_SOURCE.into(),
        time: Timestamp::now(),
        data: Payload::from(&it.data),
        task_id: it.task_id,
        traceparent: None,
    };
    let events = statements.into_iter().map(envelope).collect_vec();
    if !events.is_empty() {
        // A graph of the whole tenant may end in the hands of one instance's data plane.
        work.reach_whole_tenant(true).await?;
        store(work, &events.iter().collect_vec(), Vec::new()).await?;
        work.reach_whole_tenant(false).await?;
    }
    Ok(())
}

/// Gives the ids that were new. One that only looks like the control plane's word fires no trigger.
pub(super) async fn received(work: &mut Work, events: &[&Envelope]) -> Result<HashSet<Uuid>> {
    store(work, events, vec![APPROVAL_REQUESTED, GRAPH_FAILED]).await
}

async fn store(work: &mut Work, events: &[&Envelope], inert: Vec<&str>) -> Result<HashSet<Uuid>> {
    const SQL: &str = "
        WITH counter AS (
            INSERT INTO tenancy.counters AS c (tenant_id, stream, value) VALUES ($1, 'events', cardinality($2))
            ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + excluded.value
            RETURNING value - cardinality($2) AS before
        ), removed AS NOT MATERIALIZED (
            SELECT event_id FROM retention.removed_events WHERE tenant_id = $1
        ), stored AS (
            INSERT INTO runtime.events (tenant_id, sequence, event_id, business_instance_id, correlation_id, type, source,
                                        time, data, data_bytes, graph_id, traceparent)
            SELECT $1, (SELECT before FROM counter) + n, id, instance, correlation, type, source, time,
                   data::json, octet_length(data), graph, trace
            FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10)
                 WITH ORDINALITY AS e(id, instance, correlation, type, source, time, data, graph, trace, n)
            -- An agent's ids rise, so most need no look-up.
            WHERE (id <= (SELECT event_id FROM removed ORDER BY event_id DESC LIMIT 1)) IS NOT TRUE
               OR (SELECT true FROM removed WHERE event_id = id) IS NULL
            ON CONFLICT (tenant_id, event_id) DO NOTHING
            RETURNING event_id, sequence, type, source, business_instance_id
        ), waiting AS MATERIALIZED (
            SELECT t.* FROM unnest($11) kind, LATERAL (
                SELECT name, event_type, event_source, business_instance_id FROM runtime.triggers
                WHERE tenant_id = $1 AND event_type = kind AND enabled FOR KEY SHARE) t
        ), queued AS (
            INSERT INTO runtime.firings (tenant_id, trigger_name, sequence, business_instance_id)
            SELECT $1, t.name, e.sequence, e.business_instance_id FROM waiting t JOIN stored e ON e.type = t.event_type
            WHERE (t.event_source <> e.source OR t.business_instance_id <> e.business_instance_id) IS NOT TRUE
        )
        SELECT ARRAY(SELECT event_id FROM stored) AS ids, EXISTS (TABLE waiting) AS is_awaited";
    record! { Stored { ids: Vec<Uuid>, is_awaited: bool, } }
    let graphs = graphs(work, events).await?;
    let all = || events.iter();
    let graph_of = |event: &Envelope| links(event).find_map(|id| graphs.get(&id));
    let params: [&dyn Param; _] = [
        &all().map(|it| it.event_id).collect_vec(),
        &all().map(|it| it.business_instance_id.as_ref().map(InstanceId::as_str)).collect_vec(),
        &all().map(|it| it.correlation_id.as_str()).collect_vec(),
        &all().map(|it| it.event_type.as_str()).collect_vec(),
        &all().map(|it| it.source.as_str()).collect_vec(),
        &all().map(|it| it.time).collect_vec(),
        &all().map(|it| it.data.as_str()).collect_vec(),
        &all().map(|it| graph_of(it).map(|graph| graph.id)).collect_vec(),
        &all()
            .map(|it| it.traceparent.as_deref().or_else(|| graph_of(it)?.traceparent.as_deref()))
            .collect_vec(),
        &all()
            .map(|it| it.event_type.as_str())
            .unique()
            .filter(|it| !inert.contains(it))
            .collect_vec(),
    ];
    work.query(crate::retention::HOLD_OFF_REMOVAL, &[]).await?;
    let stored = Stored::found(&work.query(SQL, &params).await?)?;
    work.wakes_clock |= stored.is_awaited;
    Ok(stored.ids.into_iter().collect())
}

record! { Graph { link: Uuid, id: Uuid, traceparent: Option<String>, } }

/// What may tie an event to a graph: its task, or a flow that is named after a task or a graph.
fn links(event: &Envelope) -> impl Iterator<Item = Uuid> {
    event.task_id.into_iter().chain(event.correlation_id.parse().ok())
}

async fn graphs(work: &mut Work, events: &[&Envelope]) -> Result<HashMap<Uuid, Graph>> {
    const SQL: &str = "
        SELECT link, g.* FROM unnest($2) link, LATERAL (
            SELECT id, traceparent FROM runtime.task_graphs WHERE tenant_id = $1
              AND id = (SELECT coalesce((SELECT graph_id FROM runtime.tasks WHERE tenant_id = $1 AND id = link), link)) OFFSET 0) g";
    let links = events.iter().flat_map(|event| links(event)).unique().collect_vec();
    if links.is_empty() {
        return Ok(HashMap::new());
    }
    Ok(Graph::all(&work.query(SQL, &[&links]).await?)?
        .into_iter()
        .map(|it| (it.link, it))
        .collect())
}
