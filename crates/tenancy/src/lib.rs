//! The vocabulary that the control plane and the data planes share. Nothing here does I/O.
//!
//! A data plane opens every connection, and sends `Authorization: Bearer TOKEN` with these messages:
//!
//! | Route on the control plane | Request | Answer |
//! |---|---|---|
//! | `POST /v1/events` | [`EventBatch`] | [`EventReceipts`] |
//! | `POST /v1/decisions` | [`StepRequest`] | [`StepDecision`] |
//! | `POST /v1/step-reports` | [`StepReports`] | [`StepReceipts`] |
//! | `POST /v1/tasks/claim` | [`Claim`] | [`Claimed`] |
//! | `POST /v1/tasks/heartbeat` | [`Heartbeat`] | [`LeaseReceipts`] |
//! | `POST /v1/tasks/complete` | [`Completions`] | [`LeaseReceipts`] |
//! | `POST /v1/credentials/renew` | none | [`Renewed`] |
//! | `PUT /v1/data-planes/{id}` | [`LinkReport`] | 204 |
//! | `GET /v1/whereabouts` | none | [`Signed`] |
//! | `GET /v1/audit/checkpoint` | none | `partywall_audit::Extension` |
//!
//! Each is safe to repeat. Any status but 2xx carries a [`Problem`] and says nothing about the items
//! of the request: keep them and try again, after `Retry-After` if it is given.

mod address;
mod body;
mod credential;
mod deployment;
mod dispatch;
mod event;
mod exact;
mod id;
pub mod limits;
mod link;
mod mark;
pub mod openapi;
mod payload;
mod problem;
mod redirect;
mod step;
mod task;
mod trace;

pub use address::Address;
pub use body::{BodyError, NoMembers, check_query, present, read_document, read_request};
pub use credential::{Claims, Renewed, Role};
pub use deployment::{DataPlaneOperator, DeploymentMode, InstanceDeclaration, Variant, Violation};
pub use dispatch::{
    AgentVersion, Claim, Claimed, ClaimedTask, Completion, Completions, Heartbeat, Lease,
    LeaseReceipt, LeaseReceipts, LeaseStatus, TaskDefinition, TaskOutcome,
};
pub use event::{Envelope, EventBatch, EventReceipt, EventReceipts, EventStatus};
pub use exact::Exact;
pub use id::{InstanceId, PLATFORM, Scope, TenantId, TenantKey};
pub use limits::Invalid;
pub use link::LinkReport;
pub use mark::Mark;
pub use payload::Payload;
pub use problem::Problem;
pub use redirect::{Signed, Whereabouts};
pub use step::{
    Refusal, RunOutcome, StepDecision, StepReceipts, StepReport, StepReports, StepRequest, Verdict,
    fold_name,
};
pub use task::NewTask;
pub use trace::traceparent;
