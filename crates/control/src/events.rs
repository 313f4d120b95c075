//! The event receiver. It stamps the tenant, drops repeats and keeps the order of arrival.

use std::collections::HashSet;

use axum::Json;
use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::{
    Envelope, EventBatch, EventReceipt, EventReceipts, EventStatus, InstanceId, Payload, TenantId,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{Action, Caller, Work};
use crate::http::page::{Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Time, column, record};
use crate::{Body, Metric, Query, Result, usage};

/// The `source` of what the control plane itself states.
pub(crate) const OWN_SOURCE: &str = "partywall-control";

/// An envelope as it arrives. What the receiver sets itself is not read.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arrived {
    event_id: Uuid,
    #[serde(default, rename = "tenant_id")]
    _tenant_id: IgnoredAny,
    #[serde(default, rename = "sequence")]
    _sequence: IgnoredAny,
    #[serde(default, rename = "received_at")]
    _received_at: IgnoredAny,
    business_instance_id: Option<InstanceId>,
    correlation_id: String,
    #[serde(rename = "type")]
    event_type: String,
    source: String,
    time: Time,
    #[serde(default)]
    data: Payload,
}

fn stamp(text: &RawValue, tenant: &TenantId) -> Result<Envelope, EventReceipt> {
    let it: Arrived = serde_json::from_str(text.get()).map_err(|error| {
        #[derive(Deserialize)]
        struct Named {
            event_id: Uuid,
        }
        rejected(
            serde_json::from_str::<Named>(text.get()).ok().map(|it| it.event_id),
            error.to_string(),
        )
    })?;
    let envelope = Envelope {
        event_id: it.event_id,
        tenant_id: tenant.clone(),
        business_instance_id: it.business_instance_id,
        correlation_id: it.correlation_id,
        event_type: it.event_type,
        source: it.source,
        time: it.time.0,
        data: it.data,
    };
    envelope
        .validate()
        .map_err(|invalid| rejected(Some(envelope.event_id), invalid.to_string()))?;
    Ok(envelope)
}

fn rejected(event_id: Option<Uuid>, reason: String) -> EventReceipt {
    EventReceipt { event_id, status: EventStatus::Rejected, reason: Some(reason) }
}

pub(crate) async fn deliver(caller: &Caller, batch: &[Box<RawValue>]) -> Result<EventReceipts> {
    let mut events: Vec<_> = batch.iter().map(|text| stamp(text, caller.tenant())).collect();
    let mut work = caller.begin(Action::EventDeliver, "").await?;
    place(&mut work, &mut events).await?;

    let distinct: Vec<&Envelope> =
        events.iter().flatten().unique_by(|event| event.event_id).collect();
    let mut stored = store(&mut work, &distinct).await?;
    let accepted = stored.len();
    if accepted == 0 {
        work.commit_unrecorded().await?;
    } else {
        // A batch that starts within the quota is taken whole. The data plane holds what follows.
        usage::remaining(&mut work, Metric::Events).await?;
        let new = distinct.iter().filter(|event| stored.contains(&event.event_id));
        let instances =
            new.map(|event| event.business_instance_id.as_ref().map(InstanceId::as_str)).collect();
        usage::count(&mut work, Metric::Events, instances).await?;
        work.entry.detail = Some(json!({"accepted": accepted, "sent": batch.len()}));
        work.commit().await?;
        caller.plane().metrics.count_usage(Metric::Events, accepted);
    }

    let receipt = |event: Envelope| {
        let status = if stored.remove(&event.event_id) {
            EventStatus::Accepted
        } else {
            EventStatus::Duplicate
        };
        EventReceipt { event_id: Some(event.event_id), status, reason: None }
    };
    let results = events
        .into_iter()
        .map_ok(receipt)
        .map(|result| result.unwrap_or_else(|refusal| refusal))
        .collect();
    Ok(EventReceipts { results })
}

/// Gives each event the credential's instance or, if it has none, rejects those whose instance does not exist.
async fn place(work: &mut Work, events: &mut [Result<Envelope, EventReceipt>]) -> Result<()> {
    if let Some(instance) = work.instance() {
        events
            .iter_mut()
            .flatten()
            .for_each(|event| event.business_instance_id = Some(instance.clone()));
        return Ok(());
    }
    let rows = work
        .query("SELECT business_instance_id FROM tenancy.instances WHERE tenant_id = $1", &[])
        .await?;
    let known: HashSet<InstanceId> =
        rows.iter().map(|row| column(row, "business_instance_id")).try_collect()?;
    for slot in events {
        if let Ok(event) = slot
            && event.business_instance_id.as_ref().is_some_and(|instance| !known.contains(instance))
        {
            *slot = Err(rejected(
                Some(event.event_id),
                "`business_instance_id` names no instance of this tenant".into(),
            ));
        }
    }
    Ok(())
}

/// Gives the ids that were new.
pub(crate) async fn store(work: &mut Work, events: &[&Envelope]) -> Result<HashSet<Uuid>> {
    const SQL: &str = "
        WITH counter AS (
            INSERT INTO tenancy.counters AS c (tenant_id, stream, value) VALUES ($1, 'events', cardinality($2))
            ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + excluded.value
            RETURNING value - cardinality($2) AS before
        ), removed AS NOT MATERIALIZED (
            SELECT event_id FROM retention.removed_events WHERE tenant_id = $1
        ), stored AS (
            INSERT INTO runtime.events
                (tenant_id, sequence, event_id, business_instance_id, correlation_id, type, source, time, data, data_bytes)
            SELECT $1, (SELECT before FROM counter) + n, id, instance, correlation, type, source, time,
                   data::json, octet_length(data)
            FROM unnest($2, $3, $4, $5, $6, $7, $8) WITH ORDINALITY AS e(id, instance, correlation, type, source, time, data, n)
            -- An agent's ids rise, so most need no look-up.
            WHERE (id <= (SELECT event_id FROM removed ORDER BY event_id DESC LIMIT 1)) IS NOT TRUE
               OR (SELECT true FROM removed WHERE event_id = id) IS NULL
            ON CONFLICT (tenant_id, event_id) DO NOTHING
            RETURNING event_id
        )
        SELECT ARRAY(TABLE stored) AS ids";
    let params: [&dyn Param; _] = [
        &events.iter().map(|it| it.event_id).collect_vec(),
        &events
            .iter()
            .map(|it| it.business_instance_id.as_ref().map(InstanceId::as_str))
            .collect_vec(),
        &events.iter().map(|it| it.correlation_id.as_str()).collect_vec(),
        &events.iter().map(|it| it.event_type.as_str()).collect_vec(),
        &events.iter().map(|it| it.source.as_str()).collect_vec(),
        &events.iter().map(|it| it.time).collect_vec(),
        &events.iter().map(|it| it.data.as_str()).collect_vec(),
    ];
    work.query(crate::retention::HOLD_OFF_REMOVAL, &[]).await?;
    work.query(SQL, &params)
        .await?
        .iter()
        .map(|row| column::<Vec<Uuid>>(row, "ids"))
        .flatten_ok()
        .collect()
}

record! {
    /// An envelope as it was stored.
    Event {
        event_id: Uuid,
        tenant_id: TenantId,
        business_instance_id: Option<InstanceId>,
        correlation_id: String,
        #[serde(rename = "type")]
        event_type: String,
        source: String,
        time: Time,
        data: Payload,
        /// Rises in the order accepted. It may skip numbers.
        sequence: i64,
        received_at: Time,
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Flow {
    /// Only the events of this flow.
    pub(crate) correlation_id: Option<String>,
}

macro_rules! select {
    ($filter:literal) => {
        paged!(concat!(
            "SELECT event_id, tenant_id, business_instance_id, correlation_id, type AS event_type, source, time,
                    sequence, received_at, data
             FROM runtime.events WHERE tenant_id = $1 AND sequence > $2 ",
            $filter,
            " ORDER BY sequence LIMIT $3"
        ))
    };
}

pub(crate) async fn list(caller: &Caller, flow: &Flow, paging: &Paging) -> Result<Page<Event>> {
    let sql = if flow.correlation_id.is_some() {
        select!("AND correlation_id = $4")
    } else {
        select!("")
    };
    let params: [&dyn Param; _] =
        [&paging.after_or(0_i64)?, &paging.fetch()?, &flow.correlation_id];
    let rows = caller.read_page(Action::EventRead, "", sql, &params).await?;
    paging.page(&rows, |event: &Event| event.sequence)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_events, post_events))
}

/// List events in the order accepted
#[utoipa::path(get, path = "/v1/events", tag = "events", params(Flow, Paging), responses((status = OK, body = Page<Event>)))]
async fn get_events(
    caller: Caller,
    flow: Query<Flow>,
    paging: Query<Paging>,
) -> Result<Json<Page<Event>>> {
    list(&caller, &flow.0, &paging.0).await.map(Json)
}

/// Deliver a batch of events
#[utoipa::path(post, path = "/v1/events", tag = "events", request_body = EventBatch<Envelope>,
    responses((status = OK, body = EventReceipts)))]
async fn post_events(
    caller: Caller,
    batch: Body<EventBatch<Box<RawValue>>>,
) -> Result<Json<EventReceipts>> {
    deliver(&caller, &batch.0.events).await.map(Json)
}
