//! Tasks reach a data plane by long polling, at least once, under a lease.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::limits::{
    BATCH_ITEMS, LEASE_SECONDS, SPAWN_BYTES, SPAWN_TASKS, WAIT_SECONDS, check_batch, check_name,
    check_range, check_text,
};
use crate::{InstanceId, Invalid, NewTask, Payload};

/// The body of `POST /v1/tasks/claim`. It is answered as soon as any task is ready.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Claim {
    /// Repeating this id after a lost reply gives the tasks that it still holds, and takes no others.
    pub claim_id: Option<Uuid>,
    #[schema(minimum = 1, maximum = 1000)]
    pub max_tasks: u32,
    /// How long to wait when none is ready.
    #[schema(maximum = 30)]
    pub wait_seconds: u32,
    /// How long each lease runs without a heartbeat.
    #[schema(minimum = 1, maximum = 3600)]
    pub lease_seconds: u32,
    /// Only tasks with one of these actions. Empty means any.
    pub actions: Vec<String>,
}

impl Default for Claim {
    fn default() -> Self {
        Self {
            claim_id: None,
            max_tasks: 1,
            wait_seconds: 0,
            lease_seconds: default_lease(),
            actions: Vec::new(),
        }
    }
}

fn default_lease() -> u32 {
    60
}

impl Claim {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_range("max_tasks", self.max_tasks as usize, 1..=BATCH_ITEMS)?;
        check_range("wait_seconds", self.wait_seconds, 0..=WAIT_SECONDS)?;
        check_range("lease_seconds", self.lease_seconds, 1..=LEASE_SECONDS)?;
        check_batch("actions", &self.actions)?;
        self.actions.iter().try_for_each(|action| check_name("actions", action))
    }
}

/// The answer to `POST /v1/tasks/claim`. It is empty when the wait ran out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Claimed {
    pub tasks: Vec<ClaimedTask>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ClaimedTask {
    pub task_id: Uuid,
    /// Names this attempt, and is the id of its execution.
    pub lease_id: Uuid,
    #[schema(value_type = String, format = DateTime)]
    pub lease_expires_at: Timestamp,
    /// The task's time-out. No heartbeat extends the lease past it.
    #[schema(value_type = String, format = DateTime)]
    pub deadline: Timestamp,
    /// Counts from 1.
    pub attempt: u32,
    pub graph_id: Uuid,
    pub business_instance_id: Option<InstanceId>,
    pub key: String,
    pub action: String,
    pub input: Payload,
    /// The registry definition that the task names.
    #[serde(default)]
    pub agent: Option<AgentVersion>,
    /// What that definition says. Absent if the credential is held to other domain packs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<TaskDefinition>,
    /// The output of each task that it needs, by key. Past 1 MiB it is null: page through `GET /v1/tasks/{id}/results`.
    #[serde(default)]
    pub results: Option<BTreeMap<String, Payload>>,
    /// The `input` that its graph was submitted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph_input: Option<Payload>,
    /// If a trigger submitted its graph: the trigger's `name`, and `scheduled_at` or the `event`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Payload>,
    /// That of the request or the event that started its graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskDefinition {
    /// Of the version that was in use when the task was submitted.
    pub spec: Payload,
    /// The tenant's changes as they are now, for the worker to apply over `spec`.
    pub overrides: Option<Payload>,
}

impl ClaimedTask {
    pub fn lease(&self) -> Lease {
        Lease { task_id: self.task_id, lease_id: self.lease_id }
    }
}

/// One version of a definition in the registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentVersion {
    pub id: String,
    pub version: i32,
}

/// The right to work on one attempt at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub task_id: Uuid,
    pub lease_id: Uuid,
}

/// The body of `POST /v1/tasks/heartbeat`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Heartbeat {
    pub leases: Vec<Lease>,
    /// How long each runs from now.
    #[serde(default = "default_lease")]
    #[schema(minimum = 1, maximum = 3600)]
    pub lease_seconds: u32,
    /// The workers of those that are parked are still waiting, and so go first after the approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
}

impl Heartbeat {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_batch("leases", &self.leases)?;
        check_range("lease_seconds", self.lease_seconds, 1..=LEASE_SECONDS)
    }
}

/// The body of `POST /v1/tasks/complete`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Completions {
    pub completions: Vec<Completion>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Completion {
    pub task_id: Uuid,
    pub lease_id: Uuid,
    pub outcome: TaskOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When the work ended, if the report was held. It counts after the task's time-out only if this is before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// Tasks that join the graph if this one has succeeded. Whatever needs it then needs them too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 10000)]
    pub spawn: Option<Vec<NewTask>>,
}

impl Completion {
    pub fn lease(&self) -> Lease {
        Lease { task_id: self.task_id, lease_id: self.lease_id }
    }

    /// One invalid completion fails its whole batch, so a sender calls this first.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.output.as_ref().map_or(Ok(()), |output| output.check("output"))?;
        self.error.as_ref().map_or(Ok(()), |error| check_text("error", error))?;
        let Some(spawn) = &self.spawn else { return Ok(()) };
        let bytes = serde_json::to_vec(spawn).map_or(usize::MAX, |text| text.len());
        if spawn.len() > SPAWN_TASKS || bytes > SPAWN_BYTES {
            let most =
                format!("must have at most {SPAWN_TASKS} tasks, in {SPAWN_BYTES} bytes of JSON");
            return Err(Invalid::new("spawn", most));
        }
        NewTask::validate_all("spawn", spawn, 5 * SPAWN_TASKS)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskOutcome {
    Succeeded,
    /// Tried again after a pause, while attempts remain.
    Failed,
    /// Never started. It is ready again at once, and has lost no attempt.
    Released,
}

/// The answer to `POST /v1/tasks/heartbeat` and `POST /v1/tasks/complete`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LeaseReceipts {
    /// One for each lease, in the order sent.
    pub results: Vec<LeaseReceipt>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LeaseReceipt {
    pub task_id: Uuid,
    pub lease_id: Uuid,
    pub status: LeaseStatus,
    /// After an accepted heartbeat, the lease's new end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub lease_expires_at: Option<Timestamp>,
    /// Why a success was recorded as a failure: it left a step undone, or what it spawns cannot join the graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeaseStatus {
    /// The lease was extended, or the outcome recorded.
    Accepted,
    /// This lease has already reported its outcome.
    Duplicate,
    /// The task's graph was cancelled: stop work.
    Cancelled,
    /// A step awaits approval, so the task needs no heartbeat and takes no outcome. It will be ready again.
    Parked,
    /// The step has been approved, and nobody has claimed the task yet. Asking for the step again resumes this lease.
    Woken,
    /// The lease ran out or is unknown: stop work, for another worker may have the task.
    Stale,
}
