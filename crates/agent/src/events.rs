//! Events into the journal. One that the control plane would never take is refused here.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{Envelope, Invalid, Payload};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::http::{Body, IdempotencyKey, traceparent};
use crate::journal::{Chunk, Journal, Queue, Repeat};
use crate::secret::digest;
use crate::{Agent, Error, Result};

/// The `source` of what the agent itself states.
pub(crate) const OWN_SOURCE: &str = "partywall-agent";
const KEY_MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewEvent {
    #[serde(rename = "type")]
    pub(crate) event_type: String,
    pub(crate) correlation_id: String,
    pub(crate) source: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) time: Option<Timestamp>,
    #[serde(default)]
    pub(crate) data: Payload,
    pub(crate) task_id: Option<Uuid>,
    /// From the request's header.
    #[serde(skip)]
    pub(crate) traceparent: Option<String>,
}

impl NewEvent {
    /// Stamps it with the journal's tenant.
    pub(crate) fn seal(self, journal: &Journal, now: Timestamp) -> Result<Envelope, Invalid> {
        let start = self.event_type.trim_start().get(.."step.".len());
        if start.is_some_and(|start| start.eq_ignore_ascii_case("step.")) {
            return Err(Invalid::new(
                "type",
                "must not start with `step.`, which only the gate emits",
            ));
        }
        let source = self.source.unwrap_or_else(|| "workload".into());
        if source.trim().eq_ignore_ascii_case(OWN_SOURCE) {
            return Err(Invalid::new("source", "must not be the agent's own"));
        }
        let time = self.time.unwrap_or(now);
        let envelope =
            journal.owner.envelope(self.event_type, self.correlation_id, source, time, self.data);
        let envelope =
            Envelope { task_id: self.task_id, traceparent: self.traceparent, ..envelope };
        envelope.validate().map(|()| envelope)
    }
}

/// Events that are taken together, and recognised together when they come again.
pub(crate) struct Submission {
    repeat: Option<Repeat>,
    ids: Vec<Uuid>,
    chunks: Vec<Chunk>,
}

impl Submission {
    pub(crate) fn new(envelopes: &[Envelope], repeat: Option<Repeat>) -> Self {
        let ids = envelopes.iter().map(|envelope| envelope.event_id).collect();
        Self { repeat, ids, chunks: Chunk::pack(envelopes) }
    }
}

/// Puts all on disk or none, and gives their ids. A repeat gets the ids that it got before.
pub(crate) async fn record(agent: &Agent, submissions: Vec<Submission>) -> Result<Vec<Uuid>> {
    agent.link.expect_tenant()?;
    let written = agent.journal.write(move |writing| {
        let (mut ids, mut new, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        for submission in &submissions {
            let earlier = match &submission.repeat {
                Some(repeat) => writing
                    .recall(repeat)?
                    .or_else(|| seen.get(&repeat.key).map(|ids: &&Vec<Uuid>| ids.to_vec())),
                None => None,
            };
            if earlier.is_none() {
                seen.extend(submission.repeat.map(|repeat| (repeat.key, &submission.ids)));
                new.push(submission);
            }
            ids.extend(earlier.as_ref().unwrap_or(&submission.ids));
        }
        if !new.is_empty() {
            writing.admit(new.iter().map(|submission| Chunk::bytes(&submission.chunks)).sum())?;
        }
        for submission in new {
            writing.append(Queue::Events, &submission.chunks)?;
            if let Some(repeat) = &submission.repeat {
                writing.remember(repeat, &submission.ids)?;
            }
        }
        Ok(ids)
    });
    written.await
}

async fn take(
    agent: &Agent,
    events: Vec<NewEvent>,
    key: Option<String>,
    headers: &HeaderMap,
) -> Result<Vec<Uuid>> {
    let repeat = key.map(|key| {
        let asked =
            events.iter().flat_map(|it| [&it.event_type, &it.correlation_id, it.data.as_str()]);
        let fingerprint = digest(&asked.collect::<Vec<&str>>());
        Repeat { key: digest(&["event", &key]), fingerprint, remembered: KEY_MEMORY }
    });
    let (now, alone) = (Timestamp::now(), events.len() == 1);
    let sealed = events.into_iter().enumerate().map(|(index, event)| {
        let event = NewEvent { traceparent: traceparent(headers), ..event };
        event.seal(&agent.journal, now).map_err(|invalid| match alone {
            true => invalid.into(),
            false => Error::invalid(format!("events[{index}]: {invalid}")),
        })
    });
    let submission = Submission::new(&sealed.collect::<Result<Vec<_>>>()?, repeat);
    record(agent, vec![submission]).await
}

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new().routes(routes!(post_event)).routes(routes!(post_batch))
}

#[derive(Deserialize, ToSchema)]
struct NewEvents {
    #[schema(max_items = 1000)]
    events: Vec<NewEvent>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Taken {
    EventId(Option<Uuid>),
    EventIds(Vec<Uuid>),
}

/// Record an event
///
/// The answer comes once it is on disk.
#[utoipa::path(post, path = "/v1/events", tag = "events", params(IdempotencyKey), request_body = NewEvent,
    responses((status = ACCEPTED, body = Taken)))]
async fn post_event(
    State(agent): State<Agent>,
    IdempotencyKey(key): IdempotencyKey,
    headers: HeaderMap,
    Body(event): Body<NewEvent>,
) -> Result<(StatusCode, Json<Taken>)> {
    let id = take(&agent, vec![event], key, &headers).await?.pop();
    Ok((StatusCode::ACCEPTED, Json(Taken::EventId(id))))
}

/// Record up to 1,000 events, all or none
#[utoipa::path(post, path = "/v1/events/batch", tag = "events", params(IdempotencyKey), request_body = NewEvents,
    responses((status = ACCEPTED, body = Taken)))]
async fn post_batch(
    State(agent): State<Agent>,
    IdempotencyKey(key): IdempotencyKey,
    headers: HeaderMap,
    Body(batch): Body<NewEvents>,
) -> Result<(StatusCode, Json<Taken>)> {
    check_batch("events", &batch.events)?;
    Ok((
        StatusCode::ACCEPTED,
        Json(Taken::EventIds(take(&agent, batch.events, key, &headers).await?)),
    ))
}
