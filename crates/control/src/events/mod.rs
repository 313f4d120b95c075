//! The event receiver. It stamps the tenant, drops repeats and keeps the order of arrival.

mod read;
mod store;

use std::collections::HashSet;

use axum::Json;
use itertools::Itertools;
use partywall_tenancy::{
    Envelope, EventBatch, EventReceipt, EventReceipts, EventStatus, InstanceId, Payload, TenantId,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

pub(crate) use self::read::{Event, EventFilter, columns, list};
pub(crate) use self::store::{Statement, state};
use crate::gate::{Action, Caller, Work};
use crate::http::page::{Page, Paging};
use crate::plane::Plane;
use crate::record::{Time, column};
use crate::{Body, Metric, Query, Result, audit, usage};

pub(crate) const APPROVAL_REQUESTED: &str = "approval.requested";
pub(crate) const GRAPH_FAILED: &str = "graph.failed";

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
    task_id: Option<Uuid>,
    traceparent: Option<String>,
    #[serde(default, rename = "graph_id")]
    _graph_id: IgnoredAny,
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
        task_id: it.task_id,
        traceparent: it.traceparent,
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
    let mut stored = store::received(&mut work, &distinct).await?;
    let accepted = stored.len();
    if accepted == 0 {
        work.commit_repeat().await?;
    } else {
        // A batch that starts within the quota is taken whole. The data plane holds what follows.
        usage::remaining(&mut work, Metric::Events).await?;
        let new = distinct.iter().filter(|event| stored.contains(&event.event_id));
        let instances = new
            .clone()
            .map(|event| event.business_instance_id.as_ref().map(InstanceId::as_str))
            .collect();
        usage::count(&mut work, Metric::Events, instances).await?;
        audit::steps::record_ends(&mut work, new.copied()).await?;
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

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_events, post_events))
}

/// List events in the order accepted
#[utoipa::path(get, path = "/v1/events", tag = "events", params(EventFilter, Paging), responses((status = OK, body = Page<Event>)))]
async fn get_events(
    caller: Caller,
    filter: Query<EventFilter>,
    paging: Query<Paging>,
) -> Result<Json<Page<Event>>> {
    list(&caller, &filter.0, &paging.0).await.map(Json)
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
