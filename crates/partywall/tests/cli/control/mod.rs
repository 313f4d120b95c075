//! The control plane, through `partywall serve` and its HTTP API.

mod approvals;
mod audit;
pub(crate) mod audit_trail;
mod dispatch;
mod enforcement;
mod events;
mod fuzzing;
mod graphs;
mod identity;
mod lifecycle;
mod names;
mod operation;
mod plans;
mod policy;
mod pooler;
mod proof;
mod registry;
mod roles;
mod shares;
mod sweep;
mod triggers;
mod waking;
#[cfg(not(feature = "fleet"))]
mod without_fleet;
mod workflows;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::{Api, text};

pub(crate) const REQUIRE_APPROVAL: &str = r#"forbid (principal, action == Action::"step", resource)
    when { context.action == "refund" } unless { context.approved };"#;
const PERMIT_SHARING: &str =
    r#"permit (principal, action == Action::"cross_tenant.read", resource);"#;

/// Submits a graph of these tasks, and gives its id.
pub(crate) async fn submit(api: &Api, tasks: Value) -> String {
    text(
        &api.post("/v1/task-graphs", json!({"name": "test", "tasks": tasks})).await.expect(201)["id"],
    )
}

pub(crate) fn one_task() -> Value {
    json!([{"key": "only", "action": "work"}])
}

pub(crate) async fn claim(api: &Api, request: Value) -> Vec<Value> {
    api.post("/v1/tasks/claim", request).await.expect(200)["tasks"].as_array().unwrap().clone()
}

async fn claim_all(api: &Api) -> Vec<Value> {
    claim(api, json!({"max_tasks": 1000, "lease_seconds": 600})).await
}

pub(crate) fn lease(task: &Value) -> Value {
    json!({"task_id": task["task_id"], "lease_id": task["lease_id"]})
}

/// Gives the receipt's status.
pub(crate) async fn complete(api: &Api, task: &Value, outcome: &str) -> String {
    let completion =
        json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": outcome});
    text(
        &api.post("/v1/tasks/complete", json!({"completions": [completion]})).await.expect(200)["results"]
            [0]["status"],
    )
}

/// Completes a task with these members, and gives the receipt.
pub(crate) async fn succeed(api: &Api, task: &Value, mut completion: Value) -> Value {
    (completion["task_id"], completion["lease_id"]) =
        (task["task_id"].clone(), task["lease_id"].clone());
    completion["outcome"] = "succeeded".into();
    api.post("/v1/tasks/complete", json!({"completions": [completion]})).await.expect(200)["results"][0].take()
}

pub(crate) fn event(flow: &str, data: Value) -> Value {
    json!({"event_id": Uuid::now_v7(), "type": "thing.happened", "correlation_id": flow, "source": "test",
           "time": "2026-01-02T03:04:05Z", "data": data})
}

/// Gives each receipt's status.
async fn deliver(api: &Api, events: &[Value]) -> Vec<Value> {
    each(
        api.post("/v1/events", json!({"events": events})).await.expect(200)["results"]
            .as_array()
            .unwrap(),
        "status",
    )
}

pub(crate) fn step(action: &str, input: Value) -> Value {
    json!({"step_id": Uuid::now_v7(), "action": action, "correlation_id": "flow", "input": input})
}

pub(crate) async fn decide(api: &Api, step: &Value) -> Value {
    api.post("/v1/decisions", step.clone()).await.expect(200)
}

/// One member of each item.
pub(crate) fn each(items: &[Value], member: &str) -> Vec<Value> {
    items.iter().map(|item| item[member].clone()).collect()
}
