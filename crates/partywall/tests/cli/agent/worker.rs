//! A worker that speaks HTTP, one call at a time.

use serde_json::{Value, json};

use super::{Planes, keyed};
use crate::control;
use crate::support::{Agent, Api, Reply, eventually, text};

pub(super) const REFUNDS_NEED_APPROVAL: &str = r#"context.action == "refund" && !context.approved && !(context.input has cents && context.input.cents <= 10000)"#;

/// One claim of a task, through one agent.
pub(super) struct Attempt {
    pub(super) agent: Api,
    pub(super) task: Value,
}

impl Attempt {
    pub(super) async fn claim(agent: &Agent) -> Self {
        Self::with_lease(agent, 600).await
    }

    pub(super) async fn with_lease(agent: &Agent, lease_seconds: u32) -> Self {
        Self::matching(agent, json!({"lease_seconds": lease_seconds})).await
    }

    /// Waits for a task that a claim with these members gets.
    pub(super) async fn matching(agent: &Agent, mut claim: Value) -> Self {
        claim["wait_seconds"] = 30.into();
        let claimed = async || {
            agent.api.post("/v1/tasks/claim", claim.clone()).await.json["tasks"].get(0).cloned()
        };
        Self { agent: agent.api.clone(), task: eventually("a task is ready", claimed).await }
    }

    pub(super) fn lease(&self) -> Value {
        control::lease(&self.task)
    }

    /// Asks for a step, such as `{"action": "pay"}`.
    pub(super) async fn ask(&self, key: Option<&str>, mut step: Value) -> Reply {
        (step["lease"], step["correlation_id"]) = (self.lease(), self.task["graph_id"].clone());
        match key {
            Some(key) => keyed(&self.agent, "/v1/steps", key, &step).await,
            None => self.agent.post("/v1/steps", step).await,
        }
    }

    pub(super) async fn report(&self, step: &Value, report: Value) {
        self.agent
            .post(&format!("/v1/steps/{}/outcome", text(&step["step_id"])), report)
            .await
            .expect(202);
    }

    /// Asks for a step that goes ahead, and reports this outcome. Gives its id.
    pub(super) async fn run(&self, key: Option<&str>, step: Value, outcome: &str) -> Value {
        let allowed = self.ask(key, step).await.expect(201);
        self.report(&allowed, json!({"outcome": outcome})).await;
        allowed["step_id"].clone()
    }

    /// Gives the receipt's status, or null if the completion is held.
    pub(super) async fn end(&self, outcome: &str) -> Value {
        let mut completion = self.lease();
        completion["outcome"] = outcome.into();
        let reply =
            self.agent.post("/v1/tasks/complete", json!({"completions": [completion]})).await;
        assert!(reply.status < 300, "{}", reply.text);
        reply.json["results"][0]["status"].clone()
    }
}

impl Planes {
    /// Another agent of the tenant, for another of its business instances.
    pub(super) async fn agent_elsewhere(&self) -> Agent {
        let instance = json!({"name": "second", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
        let instance = self.tenant.admin.post("/v1/instances", instance).await.expect(201);
        let credential =
            json!({"role": "data-plane", "business_instance_id": instance["business_instance_id"]});
        Agent::start(&self.serve.credential(&self.tenant.id, credential).await, &[]).await
    }

    /// Submits a task with these settings, and gives its graph.
    pub(super) async fn submit_task(&self, mut task: Value) -> Value {
        (task["key"], task["action"], task["backoff_seconds"]) =
            ("first".into(), "work".into(), 0.into());
        let graph = json!({"name": "test", "tasks": [task]});
        self.tenant.member.post("/v1/task-graphs", graph).await.expect(201)
    }

    /// The attempt's task, as the control plane shows it now.
    pub(super) async fn task_of(&self, attempt: &Attempt) -> Value {
        self.tenant.member.get(&task_path(attempt, "")).await.expect(200)
    }

    pub(super) async fn retry(&self, attempt: &Attempt, body: Value) -> Reply {
        self.tenant.member.post(&task_path(attempt, "/retry"), body).await
    }

    pub(super) async fn pending(&self) -> Vec<Value> {
        self.tenant.approver.items("/v1/approvals?state=pending&limit=1000").await
    }

    pub(super) async fn decide(&self, approval: &Value, verb: &str) -> Reply {
        let path = format!("/v1/approvals/{}/{verb}", text(approval));
        self.tenant.approver.post(&path, json!({"comment": "checked"})).await
    }

    pub(super) async fn nothing_is_ready(&self) {
        assert_eq!(
            self.agent.api.post("/v1/tasks/claim", json!({})).await.expect(200)["tasks"],
            json!([])
        );
    }
}

pub(super) fn task_path(attempt: &Attempt, rest: &str) -> String {
    format!("/v1/tasks/{}{rest}", text(&attempt.task["task_id"]))
}

pub(super) fn refund(cents: u32) -> Value {
    json!({"action": "refund", "input": {"cents": cents}})
}
