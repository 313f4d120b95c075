//! A task whose step awaits approval is parked, and the decision is final.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::worker::{Attempt, REFUNDS_NEED_APPROVAL, refund, task_path};
use super::{Planes, each};
use crate::support::{Serve, eventually, text};

async fn guarded() -> Planes {
    let planes = Planes::start(&[]).await;
    planes.forbid(REFUNDS_NEED_APPROVAL).await;
    planes
}

/// Claims the next task, which asks for a large refund. Gives the approval's id too.
async fn park(planes: &Planes) -> (Attempt, Value) {
    let attempt = Attempt::claim(&planes.agent).await;
    let awaiting = attempt.ask(Some("pay"), refund(900_000)).await.expect(202);
    (attempt, awaiting["approval_id"].clone())
}

#[tokio::test]
async fn a_denial_ends_the_task_and_only_a_persons_retry_asks_again() {
    let mut planes = guarded().await;
    let tasks = json!([{"key": "refund", "action": "a", "backoff_seconds": 0}, {"key": "tell", "action": "b", "needs": ["refund"]}]);
    let graph = planes
        .tenant
        .member
        .post("/v1/task-graphs", json!({"name": "n", "tasks": tasks}))
        .await
        .expect(201);
    let (first, denied) = park(&planes).await;
    planes.decide(&denied, "deny").await.expect(200);
    assert!(first.ask(Some("pay"), refund(900_000)).await.problem(403).contains("approver denied"));
    first.ask(Some("another key"), refund(5)).await.problem(403);
    assert_eq!(first.end("succeeded").await, "stale");

    planes.serve.restart().await;
    planes.agent.restart().await;
    planes.agent.connected().await;
    planes.nothing_is_ready().await;
    let path = format!("/v1/task-graphs/{}", text(&graph["id"]));
    let shown = planes.tenant.member.get(&path).await.expect(200);
    assert_eq!(each(shown["tasks"].as_array().unwrap(), "/state"), ["failed", "skipped"]);
    assert_eq!(shown["tasks"][0]["error"], "approver denied the approval of `refund`: checked");
    assert!(planes.pending().await.is_empty());
    let events = planes.flow(&text(&graph["id"])).await;
    let endings: Vec<_> = events.iter().filter(|it| it["data"]["approval_id"] == denied).collect();
    assert!(endings.len() == 1 && endings[0]["type"] == "step.rejected", "{events:?}");

    // Not even the policy's removal lets the retry pay without a person.
    planes.tenant.admin.delete("/v1/policies/test").await.expect(204);
    let retry = task_path(&first, "/retry");
    planes.tenant.data_plane.post(&retry, json!({})).await.problem(403);
    planes.tenant.admin.post(&retry, json!({})).await.expect(200);
    let (_, again) = park(&planes).await;
    let earlier = planes.pending().await[0]["earlier_denial"].clone();
    assert_eq!(
        [&earlier["approval_id"], &earlier["decided_by"], &earlier["comment"]],
        [&denied, &json!("approver"), &json!("checked")]
    );
    let approve = format!("/v1/approvals/{}/approve", text(&again));
    planes.tenant.admin.post(&approve, json!({})).await.problem(403);
    planes.decide(&again, "approve").await.expect(200);
    let last = Attempt::claim(&planes.agent).await;
    assert_eq!(
        last.run(Some("pay"), refund(900_000), "succeeded").await,
        endings[0]["data"]["step_id"]
    );
    last.end("succeeded").await;
    assert_eq!(Attempt::claim(&planes.agent).await.task["key"], "tell");
}

#[tokio::test]
async fn a_parked_task_uses_no_attempt_and_no_time_and_wakes_at_any_agent() {
    let planes = guarded().await;
    let other = planes.agent_elsewhere().await;
    let graph = planes.submit_task(json!({"max_attempts": 1})).await;
    let (first, approval) = park(&planes).await;
    assert_eq!(first.ask(Some("pay"), refund(900_000)).await.expect(202)["approval_id"], approval);
    first.ask(Some("next"), refund(5)).await.expect(202);
    assert_eq!(first.end("succeeded").await, "parked");
    assert_eq!(planes.agent.status().await["open_steps"], 0);

    let overnight = "UPDATE runtime.tasks SET started_at = started_at - interval '14 hours'";
    planes.serve.sql().await.execute(overnight, &[]).await.unwrap();
    planes.nothing_is_ready().await;
    assert_eq!(planes.task_of(&first).await["state"], "parked");
    assert_eq!(planes.pending().await.len(), 1);

    let (second, _) = tokio::join!(Attempt::claim(&other), planes.decide(&approval, "approve"));
    assert_eq!(second.task["attempt"], 1);
    first.ask(Some("pay"), refund(900_000)).await.problem(403);
    second.run(Some("pay"), refund(900_000), "succeeded").await;
    second.end("succeeded").await;
    assert_eq!(planes.task_of(&second).await["state"], "succeeded");
    assert_eq!(planes.tenant.member.items("/v1/entitlements").await[0]["used"]["executions"], 1);
    other.drained().await;
    assert_eq!(each(&planes.flow(&text(&graph["id"])).await, "/type"), ["step.succeeded"]);
}

#[tokio::test]
async fn an_approval_stands_for_its_exact_input_and_a_waiting_worker_may_use_it() {
    let planes = guarded().await;
    planes.submit_task(json!({})).await;
    let (first, approval) = park(&planes).await;
    let mut patient = refund(900_000);
    patient["wait_seconds"] = 120.into();
    let (allowed, _) =
        tokio::join!(first.ask(Some("pay"), patient), planes.decide(&approval, "approve"));
    first.report(&allowed.expect(201), json!({"outcome": "failed"})).await;
    assert_eq!(first.end("failed").await, "accepted");

    let second = Attempt::claim(&planes.agent).await;
    let id = second.run(Some("pay"), refund(900_000), "failed").await;
    let larger = second.ask(Some("pay"), refund(900_001)).await.expect(202);
    assert!(larger["step_id"] == id && larger["approval_id"] != approval, "{larger}");
    assert_eq!(each(&planes.pending().await, "/input/cents"), [900_001]);
}

#[tokio::test]
async fn a_woken_task_is_kept_for_a_waiting_worker_only_while_that_shows_signs_of_life() {
    let planes = guarded().await;
    planes.submit_task(json!({})).await;
    let (first, approval) = park(&planes).await;
    let beat = async || {
        let waiting = json!({"leases": [first.lease()], "waiting": true});
        planes.agent.api.post("/v1/tasks/heartbeat", waiting).await.expect(200)["results"][0]["status"].take()
    };
    assert_eq!(beat().await, "parked");
    planes.decide(&approval, "approve").await.expect(200);
    assert_eq!(beat().await, "woken");
    let second = Attempt::claim(&planes.agent).await;
    assert_eq!(beat().await, "stale");
    let kept = "SELECT FROM runtime.tasks WHERE started_at >= awaited_until";
    assert_eq!(planes.serve.sql().await.query(kept, &[]).await.unwrap().len(), 1);
    second.run(Some("pay"), refund(900_000), "succeeded").await;
}

#[tokio::test]
async fn a_cancelled_graphs_request_cannot_be_approved() {
    let planes = guarded().await;
    let graph = planes.submit_task(json!({})).await;
    let (attempt, approval) = park(&planes).await;
    let cancel = format!("/v1/task-graphs/{}/cancel", text(&graph["id"]));
    assert_eq!(
        planes.tenant.member.post(&cancel, json!({})).await.expect(200)["state"],
        "cancelled"
    );
    assert!(planes.pending().await.is_empty());
    assert!(planes.decide(&approval, "approve").await.problem(409).contains("withdrawn"));
    attempt.ask(Some("pay"), refund(900_000)).await.problem(403);
    assert_eq!(attempt.end("succeeded").await, "cancelled");
    assert_eq!(
        each(&planes.flow(&text(&graph["id"])).await, "/data/reason"),
        ["its graph was cancelled"]
    );
}

#[tokio::test]
async fn a_parked_task_fails_when_its_approval_expires_and_no_sooner() {
    let serve = Serve::on_scratch(&["--pooled", "--approval-seconds", "2"]).await;
    let planes = Planes::on(serve, &[], |_, _| {}).await;
    planes.forbid(REFUNDS_NEED_APPROVAL).await;
    planes.submit_task(json!({})).await;
    let (attempt, approval) = park(&planes).await;
    let task = eventually("the task fails", async || {
        planes.nothing_is_ready().await;
        Some(planes.task_of(&attempt).await).filter(|task| task["state"] == "failed")
    })
    .await;
    assert_eq!(task["error"], "the approval expired");
    assert!(planes.decide(&approval, "approve").await.problem(409).contains("expired"));
    let in_time =
        "SELECT FROM runtime.executions e, policy.approvals a WHERE e.ended_at >= a.expires_at";
    assert_eq!(planes.serve.sql().await.query(in_time, &[]).await.unwrap().len(), 1);

    planes.retry(&attempt, json!({})).await.expect(200);
    assert_ne!(park(&planes).await.1, approval);
}

#[tokio::test]
async fn a_thousand_parked_tasks_hold_nothing_and_survive_a_restart_of_both_planes() {
    const TASKS: usize = 1000;
    let mut planes = guarded().await;
    let task = |n: usize| json!({"key": n.to_string(), "action": "work", "max_attempts": 1});
    let graph = json!({"name": "many", "tasks": (0..TASKS).map(task).collect::<Value>()});
    planes.tenant.member.post("/v1/task-graphs", graph).await.expect(201);
    let all = json!({"max_tasks": TASKS, "lease_seconds": 3600});
    let claimed = planes.agent.api.post("/v1/tasks/claim", all.clone()).await.expect(200);
    let park = async |task: &Value| {
        let attempt = Attempt { agent: planes.agent.api.clone(), task: task.clone() };
        attempt.ask(None, refund(900_000)).await.expect(202);
    };
    stream::iter(claimed["tasks"].as_array().unwrap()).for_each_concurrent(4, park).await;

    let status = planes.agent.until("buffer_bytes", 0).await;
    assert_eq!(status["open_steps"], 0);
    let sql = planes.serve.sql().await;
    let count = async |query: &str| sql.query(query, &[]).await.unwrap().len();
    assert_eq!(
        count("SELECT FROM runtime.tasks WHERE state = 'parked' AND lease_id IS NULL").await,
        TASKS
    );
    let busy = "SELECT FROM pg_stat_activity WHERE usename = 'partywall_app' AND state <> 'idle'";
    eventually("no connection is in use", async || (count(busy).await == 0).then_some(())).await;
    for process in [&planes.serve.process, &planes.agent.process] {
        let files = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count();
        assert!(files < 100, "{files} open files");
    }

    planes.serve.restart().await;
    planes.agent.restart().await;
    planes.agent.connected().await;
    planes.nothing_is_ready().await;
    let pending = planes.pending().await;
    assert_eq!(pending.len(), TASKS);
    for approval in pending.iter().step_by(100) {
        planes.decide(&approval["id"], "approve").await.expect(200);
        let woken = Attempt::claim(&planes.agent).await;
        assert_eq!(woken.run(None, refund(900_000), "succeeded").await, approval["step_id"]);
        woken.end("succeeded").await;
    }
    assert_eq!(count("SELECT FROM runtime.tasks WHERE state = 'succeeded'").await, TASKS / 100);
    assert_eq!(count("SELECT FROM policy.approvals").await, TASKS);
}
