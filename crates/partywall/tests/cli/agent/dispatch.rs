//! Tasks for local workers.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Planes, each, keyed};
use crate::control::lease;
use crate::support::{eventually, text};

impl Planes {
    /// Submits a graph of so many independent tasks, and gives its path.
    async fn submit(&self, tasks: usize) -> String {
        let tasks: Value = (0..tasks)
            .map(|n| json!({"key": n.to_string(), "action": "work", "backoff_seconds": 0}))
            .collect();
        let graph = self
            .tenant
            .member
            .post("/v1/task-graphs", json!({"name": "test", "tasks": tasks}))
            .await
            .expect(201);
        format!("/v1/task-graphs/{}", text(&graph["id"]))
    }

    async fn claim(&self, most: usize) -> Vec<Value> {
        let claim = json!({"max_tasks": most, "wait_seconds": 30, "lease_seconds": 600});
        self.agent.api.post("/v1/tasks/claim", claim).await.expect(200)["tasks"]
            .as_array()
            .unwrap()
            .clone()
    }
}

fn ending(tasks: &[Value], outcome: &str) -> Value {
    let completion = |task: &Value| json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": outcome});
    json!({"completions": tasks.iter().map(completion).collect::<Value>()})
}

#[tokio::test]
async fn workers_that_report_at_once_each_get_their_own_receipts() {
    let planes = Planes::start(&[]).await;
    let graph = planes.submit(100).await;
    planes.wire.lose_reply_to("POST /v1/tasks/claim");
    let tasks = planes.claim(100).await;
    assert!(planes.wire.lost_all());
    assert_eq!(each(&tasks, "/attempt"), [1; 100]);
    let beat =
        planes.agent.api.post("/v1/tasks/heartbeat", json!({"leases": [lease(&tasks[0])]})).await;
    assert_eq!(beat.expect(200)["results"][0]["status"], "accepted");

    join_all(tasks.chunks(3).map(async |own| {
        let receipts =
            planes.agent.api.post("/v1/tasks/complete", ending(own, "succeeded")).await.expect(200);
        let receipts = receipts["results"].as_array().unwrap();
        assert_eq!(each(receipts, "/task_id"), each(own, "/task_id"));
        assert_eq!(each(receipts, "/status"), vec!["accepted"; own.len()]);
    }))
    .await;
    assert_eq!(planes.tenant.member.get(&graph).await.expect(200)["state"], "succeeded");
    planes.agent.api.post("/v1/tasks/claim", json!({"max_tasks": 0})).await.problem(422);
}

#[tokio::test]
async fn work_finished_in_an_outage_is_reported_after_it() {
    let mut planes = Planes::start(&[]).await;
    let graph = planes.submit(1).await;
    let kept = planes.claim(1).await;
    let other = planes.submit(1).await;
    let cancelled = planes.claim(1).await;
    planes.outage().await;
    planes.tenant.member.post(&format!("{other}/cancel"), json!({})).await.expect(200);

    planes.agent.api.post("/v1/tasks/claim", json!({})).await.problem(503);
    planes
        .agent
        .api
        .post("/v1/tasks/heartbeat", json!({"leases": [lease(&kept[0])]}))
        .await
        .problem(503);
    for tasks in [&kept, &cancelled] {
        assert_eq!(
            planes
                .agent
                .api
                .post("/v1/tasks/complete", ending(tasks, "succeeded"))
                .await
                .expect(202)["held"],
            1
        );
    }
    planes.agent.restart().await;
    planes.wire.mend();
    planes.agent.until("held_completions", 0).await;
    assert_eq!(planes.tenant.member.get(&graph).await.expect(200)["state"], "succeeded");
    assert_eq!(
        each(&planes.flow(&text(&cancelled[0]["task_id"])).await, "/type"),
        ["task.reported_late"]
    );
    assert!(planes.flow(&text(&kept[0]["task_id"])).await.is_empty());
}

#[tokio::test]
async fn a_step_needs_its_current_lease_and_is_not_allowed_again_under_the_next() {
    let planes = Planes::start(&[]).await;
    planes.submit(1).await;
    let step = async |key, task: &Value| {
        let ask = json!({"action": "mail.send", "correlation_id": "a", "lease": lease(task)});
        keyed(&planes.agent.api, "/v1/steps", key, &ask).await
    };
    let first = planes.claim(1).await;
    step("begun", &first[0]).await.expect(201);
    planes.agent.api.post("/v1/tasks/complete", ending(&first, "failed")).await.expect(200);
    assert!(step("late", &first[0]).await.problem(403).contains("lease"));

    let second = eventually("the task is ready again", async || planes.claim(1).await.pop()).await;
    assert_eq!(step("begun", &second).await.expect(409)["state"], "unknown");
    assert!(step("late", &second).await.problem(403).contains("nobody knows"));
    assert_eq!(
        each(&planes.flow("a").await, "/type"),
        ["step.rejected", "step.unknown", "step.rejected"]
    );
}
