//! What a data plane says about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// The body of `PUT /v1/data-planes/{id}`, where `id` is a UUID that the data plane keeps with its
/// journal. A data plane that has not reported for [`LinkReport::SILENCE_SECONDS`] is shown as disconnected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct LinkReport {
    /// For people, such as the host's name.
    pub name: String,
    /// The agent's version.
    pub version: String,
    /// Events not yet delivered.
    pub held: u64,
    /// Events that the control plane rejected.
    pub parked: u64,
    pub buffer_bytes: u64,
    pub buffer_limit_bytes: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest_held_at: Option<Timestamp>,
    /// The actions that its workers have lately asked for. Null if they take any, or if it cannot say.
    pub actions: Option<Vec<String>>,
    /// How often it has found that the control plane had gone back.
    pub rewinds: u32,
    /// It has yet to deliver what it knows of tasks' steps since the last of those.
    pub resending: bool,
    /// The first event that its journal holds or keeps, or the id of all `f`s if there is none. It will send no
    /// event again that it delivered before this one. Null if it cannot say.
    pub first_event_id: Option<Uuid>,
}

impl LinkReport {
    pub const SILENCE_SECONDS: u32 = 60;
    pub const MOST_ACTIONS: usize = 200;
}
