//! What the demo's tenants do: the graphs that they submit, and a worker beside each agent.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::planes::{Api, Reply, text};

/// How long a task pretends to work, so that it can be seen running.
const EFFORT: Duration = Duration::from_millis(400);

pub(super) fn routine(name: &str) -> Value {
    json!({"name": name, "tasks": [
        {"key": "orders", "action": "orders.read"},
        {"key": "stock", "action": "stock.read"},
        {"key": "invoice", "action": "invoice.create", "needs": ["orders", "stock"]},
        {"key": "notify", "action": "mail.send", "needs": ["invoice"]},
    ]})
}

pub(super) fn refund(order: u32) -> Value {
    json!({"name": format!("Refund order {order}"), "tasks": [
        {"key": "order", "action": "orders.read"},
        {"key": "refund", "action": "refund.issue", "max_attempts": 1,
         "input": {"order": order, "amount": 480}, "needs": ["order"]},
        {"key": "notify", "action": "mail.send", "needs": ["refund"]},
    ]})
}

/// Takes tasks from an agent for ever. It knows nothing of the control plane.
pub(super) async fn worker(agent: Api) {
    loop {
        let claim = json!({"wait_seconds": 20, "lease_seconds": 3600});
        let claimed = agent.try_post("/v1/tasks/claim", claim).await.map(|reply| reply.json);
        match claimed.ok().and_then(|claimed| claimed["tasks"].get(0).cloned()) {
            Some(task) => drop(tokio::spawn(perform(agent.clone(), task))),
            None => tokio::time::sleep(EFFORT).await,
        }
    }
}

async fn perform(agent: Api, task: Value) -> Result<()> {
    let lease = json!({"task_id": task["task_id"], "lease_id": task["lease_id"]});
    let step = json!({"action": task["action"], "input": task["input"], "lease": lease,
                      "correlation_id": task["graph_id"]});
    let answer = loop {
        let request = agent.request(Method::POST, "/v1/steps").json(&step);
        let answer = Reply::try_to(request.header("Idempotency-Key", "only")).await?;
        match answer.status {
            // The task is parked, and is claimed again once a person has approved.
            202 => return Ok(()),
            503 => tokio::time::sleep(EFFORT).await,
            _ => break answer,
        }
    };
    let mut completion = lease;
    if answer.status == 201 {
        tokio::time::sleep(EFFORT).await;
        let path = format!("/v1/steps/{}/outcome", text(&answer.json["step_id"]));
        agent.try_post(&path, json!({"outcome": "succeeded"})).await?;
    }
    if answer.status == 201 || answer.json["outcome"] == "succeeded" {
        completion["outcome"] = json!("succeeded");
    } else {
        (completion["outcome"], completion["error"]) = (json!("failed"), json!(answer.to_string()));
    }
    agent.try_post("/v1/tasks/complete", json!({"completions": [completion]})).await.map(drop)
}
