//! Dispatch: tasks go out under leases, at least once, on any number of replicas.
//!
//! Claims skip locked rows, and wait only to start a task with a concurrency key. That, and all that changes a
//! running or parked task, takes the tenant's turn first, so two batches cannot deadlock over the tasks that they share.

mod cancel;
mod claim;
mod concurrency;
pub(crate) mod dependents;
mod failure;
mod handout;
pub(crate) mod parking;
mod queue;
mod retry;
mod settle;

use axum::Json;
use partywall_tenancy::{Claim, Claimed, Completions, Heartbeat, LeaseReceipts};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::cancel::cancel;
pub(crate) use self::concurrency::has_room;
pub(crate) use self::retry::{Done, Retry, retry};
pub(crate) use self::settle::{forfeit, reclaim};
use crate::gate::{Caller, account};
use crate::plane::Plane;
use crate::{Body, Result};

pub(crate) const TURN: &str = "dispatch";

/// Joins the task `wanted.task_id` as `found`. The repeated condition has the planner expect one row.
macro_rules! found {
    () => {
        ", LATERAL (SELECT ctid AS place, id, state, lease_id, has_steps FROM runtime.tasks
                    WHERE tenant_id = $1 AND id = wanted.task_id OFFSET 0) found
         WHERE found.id = wanted.task_id "
    };
}
use found;

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(post_claim))
        .routes(routes!(post_heartbeat))
        .routes(routes!(post_complete))
}

/// Wait for ready tasks, and lease them
#[utoipa::path(post, path = "/v1/tasks/claim", tag = "dispatch", request_body = Claim,
    responses((status = OK, body = Claimed)))]
async fn post_claim(caller: Caller, request: Body<Claim>) -> Result<Json<Claimed>> {
    account::answer_at_once();
    claim::claim(&caller, request.0).await.map(Json)
}

/// Extend leases
#[utoipa::path(post, path = "/v1/tasks/heartbeat", tag = "dispatch", request_body = Heartbeat,
    responses((status = OK, body = LeaseReceipts)))]
async fn post_heartbeat(caller: Caller, request: Body<Heartbeat>) -> Result<Json<LeaseReceipts>> {
    account::answer_at_once();
    settle::heartbeat(&caller, &request.0).await.map(Json)
}

/// Report how tasks ended
#[utoipa::path(post, path = "/v1/tasks/complete", tag = "dispatch", request_body = Completions,
    responses((status = OK, body = LeaseReceipts)))]
async fn post_complete(caller: Caller, request: Body<Completions>) -> Result<Json<LeaseReceipts>> {
    account::answer_at_once();
    settle::complete(&caller, &request.0.completions).await.map(Json)
}
