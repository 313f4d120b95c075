//! Events: facts in the past tense, delivered at least once and stored once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::limits::{check_name, check_time};
use crate::{InstanceId, Invalid, Payload, TenantId};

/// One event. A retry sends the same envelope again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Envelope {
    /// The receiver drops a repeat of this id.
    pub event_id: Uuid,
    /// On delivery this is ignored, and the credential's tenant is stored.
    pub tenant_id: TenantId,
    /// On delivery the credential's instance, if it has one, is stored instead.
    #[serde(default)]
    pub business_instance_id: Option<InstanceId>,
    /// Events with the same value keep their order.
    pub correlation_id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub source: String,
    /// When it happened. Stored to the microsecond.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    #[serde(default)]
    pub data: Payload,
    /// The task that caused it. The event then belongs to that task's graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Uuid>,
    /// The default is that of its graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

impl Envelope {
    /// Everything that the receiver asks of an envelope on its own. A sender calls this before it
    /// acknowledges an event, so that it never holds one that cannot be delivered.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("type", &self.event_type)?;
        check_name("correlation_id", &self.correlation_id)?;
        check_name("source", &self.source)?;
        check_time("time", self.time)?;
        if self.traceparent.as_deref().and_then(crate::traceparent) != self.traceparent {
            return Err(Invalid::new("traceparent", "must be a W3C traceparent of version 00"));
        }
        self.data.check("data")
    }
}

/// The body of `POST /v1/events`: at most [`BATCH_ITEMS`](crate::limits::BATCH_ITEMS) events in
/// [`BODY_BYTES`](crate::limits::BODY_BYTES), stored in this order and in one transaction.
///
/// `E` is whatever serialises as an [`Envelope`], such as its stored JSON text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventBatch<E = Envelope> {
    #[serde(deserialize_with = "crate::body::batch", bound(deserialize = "E: Deserialize<'de>"))]
    pub events: Vec<E>,
}

/// The answer to `POST /v1/events`, sent after the commit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventReceipts {
    /// One for each event, in the order sent.
    pub results: Vec<EventReceipt>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventReceipt {
    /// Absent when the envelope could not be read.
    pub event_id: Option<Uuid>,
    pub status: EventStatus,
    /// Why it was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventStatus {
    /// Stored now.
    Accepted,
    /// Stored before.
    Duplicate,
    /// Not stored, and sending it again will not help.
    Rejected,
}
