//! A task's steps belong to the task, whichever attempt or agent asks.

use serde_json::{Value, json};

use super::worker::{Attempt, refund, task_path};
use super::{Planes, each};
use crate::support::{eventually, text};

#[tokio::test]
async fn a_failed_step_runs_again_under_its_id_and_a_result_reaches_any_agent() {
    let planes = Planes::start(&[]).await;
    let other = planes.agent_elsewhere().await;
    let graph = planes.submit_task(json!({})).await;
    let first = Attempt::claim(&planes.agent).await;
    let id = first.run(Some("pay"), refund(5), "failed").await;
    assert_eq!(first.run(Some("pay"), refund(5), "failed").await, id, "also within one attempt");
    first.end("failed").await;

    let second = Attempt::claim(&other).await;
    let again = second.ask(Some("pay"), refund(5)).await.expect(201);
    assert_eq!((&again["step_id"], &again["resumed"]), (&id, &json!(true)));
    second.report(&again, json!({"outcome": "succeeded", "result": {"receipt": "r-1"}})).await;
    second.end("failed").await;

    let third = Attempt::claim(&planes.agent).await;
    let ended = third.ask(Some("pay"), refund(5)).await.expect(409);
    assert_eq!(
        [&ended["step_id"], &ended["outcome"], &ended["result"]],
        [&id, &json!("succeeded"), &json!({"receipt": "r-1"})]
    );
    assert!(third.ask(Some("pay"), refund(6)).await.problem(409).contains("different step"));
    assert_eq!(third.end("succeeded").await, "accepted");
    assert_eq!(planes.task_of(&third).await["state"], "succeeded");

    other.drained().await;
    let events = planes.flow(&text(&graph["id"])).await;
    assert_eq!(each(&events, "/data/step_id"), [id.clone(), id.clone(), id.clone()]);
    assert_eq!(events.iter().filter(|it| it["type"] == "step.succeeded").count(), 1);

    planes.submit_task(json!({})).await;
    let unrelated = Attempt::claim(&planes.agent).await;
    assert_ne!(
        unrelated.run(Some("pay"), refund(5), "succeeded").await,
        id,
        "a key is its task's own"
    );
}

#[tokio::test]
async fn steps_without_a_key_are_found_again_in_any_order_and_never_done_twice() {
    let planes = Planes::start(&[]).await;
    planes.submit_task(json!({"max_attempts": 9})).await;
    let first = Attempt::claim(&planes.agent).await;
    let mut ids = Vec::new();
    for (cents, outcome) in [(1, "succeeded"), (2, "succeeded"), (2, "succeeded"), (3, "failed")] {
        ids.push(first.run(None, refund(cents), outcome).await);
    }
    assert_ne!(ids[1], ids[2], "two steps that are alike are two steps");
    first.end("failed").await;

    let second = Attempt::claim(&planes.agent).await;
    let changed = second.ask(None, refund(7)).await.problem(409);
    assert!(changed.contains("give each step a key"), "{changed}");
    for (cents, index) in [(2, 1), (1, 0)] {
        assert_eq!(second.ask(None, refund(cents)).await.expect(409)["step_id"], ids[index]);
    }
    planes.wire.lose_reply_to("POST /v1/decisions");
    second.ask(None, refund(2)).await.problem(503);
    planes.agent.connected().await;
    assert_eq!(second.ask(None, refund(2)).await.expect(409)["step_id"], ids[2]);
    second.ask(None, refund(4)).await.problem(409);
    assert_eq!(
        second.run(None, refund(3), "succeeded").await,
        ids[3],
        "a failed step keeps its id"
    );
    assert!(!ids.contains(&second.run(None, refund(2), "succeeded").await));
    second.end("succeeded").await;
    assert_eq!(planes.task_of(&second).await["state"], "succeeded");
}

#[tokio::test]
async fn an_unknown_outcome_stops_the_task_until_a_person_says_what_happened() {
    let planes = Planes::start(&[]).await;
    let other = planes.agent_elsewhere().await;
    let cut_off = async |step: Value| {
        planes.submit_task(json!({})).await;
        let first = Attempt::claim(&planes.agent).await;
        let allowed = first.ask(Some("pay"), step).await.expect(201);
        first.end("failed").await;
        (allowed["step_id"].clone(), Attempt::claim(&other).await)
    };

    for was_done in [true, false] {
        let (id, second) = cut_off(refund(5)).await;
        let ended = second.ask(Some("pay"), refund(5)).await.expect(409);
        assert_eq!([&ended["state"], &ended["outcome"]], [&json!("unknown"), &Value::Null]);
        assert_eq!(second.end("succeeded").await, "stale");
        let task = planes.task_of(&second).await;
        assert!(task["state"] == "failed" && text(&task["error"]).contains(&text(&id)), "{task}");
        planes.nothing_is_ready().await;
        assert_eq!(
            each(&planes.tenant.member.items(&task_path(&second, "/steps")).await, "/state"),
            ["unknown"]
        );

        let word =
            if was_done { json!({"succeeded": [{"step_id": id, "result": 7}]}) } else { json!({}) };
        planes.retry(&second, word).await.expect(200);
        let third = Attempt::claim(&other).await;
        match was_done {
            true => assert_eq!(third.ask(Some("pay"), refund(5)).await.expect(409)["result"], 7),
            false => assert_eq!(third.run(Some("pay"), refund(5), "succeeded").await, id),
        }
        third.end("succeeded").await;
        planes.retry(&third, json!({})).await.problem(409);
    }

    let repeatable = json!({"action": "refund", "repeatable": true});
    let (id, second) = cut_off(repeatable.clone()).await;
    assert_eq!(second.run(Some("pay"), repeatable, "succeeded").await, id);
    second.end("succeeded").await;
    assert_eq!(planes.task_of(&second).await["state"], "succeeded");

    let (_, second) = cut_off(refund(5)).await;
    second.ask(Some("a new key"), refund(5)).await.problem(409);
    assert_eq!(planes.task_of(&second).await["state"], "failed");
}

#[tokio::test]
async fn a_task_cannot_succeed_past_a_step_that_is_undone() {
    let planes = Planes::start(&[]).await;
    for (outcome, why) in [(Some("failed"), "has not run again"), (None, "unknown outcome")] {
        planes.submit_task(json!({"max_attempts": 2})).await;
        let first = Attempt::claim(&planes.agent).await;
        let step = first.ask(Some("pay"), refund(5)).await.expect(201);
        if let Some(outcome) = outcome {
            first.report(&step, json!({"outcome": outcome})).await;
        }
        first.end("failed").await;
        let second = Attempt::claim(&planes.agent).await;
        second.end("succeeded").await;
        let task = planes.task_of(&second).await;
        assert!(task["state"] == "failed" && text(&task["error"]).contains(why), "{task}");

        planes.retry(&second, json!({"waived": [step["step_id"]]})).await.expect(200);
        Attempt::claim(&planes.agent).await.end("succeeded").await;
        assert_eq!(planes.task_of(&second).await["state"], "succeeded");
    }
}

#[tokio::test]
async fn a_success_counts_only_once_its_step_has_reported() {
    let planes = Planes::start(&[]).await;
    planes.submit_task(json!({})).await;
    let hasty = Attempt::claim(&planes.agent).await;
    let step = hasty.ask(Some("pay"), refund(5)).await.expect(201);
    hasty.end("succeeded").await;
    assert_eq!(planes.task_of(&hasty).await["state"], "ready");
    hasty.report(&step, json!({"outcome": "succeeded"})).await;
    let next = Attempt::claim(&planes.agent).await;
    assert_eq!(next.ask(Some("pay"), refund(5)).await.expect(409)["outcome"], "succeeded");
    next.end("succeeded").await;
    assert_eq!(planes.task_of(&next).await["state"], "succeeded");
}

#[tokio::test]
async fn a_decision_that_never_arrived_leaves_no_doubt() {
    let planes = Planes::start(&[]).await;
    planes.submit_task(json!({})).await;
    let first = Attempt::claim(&planes.agent).await;
    planes.wire.lose_reply_to("POST /v1/decisions");
    first.ask(Some("pay"), refund(5)).await.problem(503);
    first.end("failed").await;
    let allowed = Attempt::claim(&planes.agent).await.ask(Some("pay"), refund(5)).await.expect(201);
    assert_eq!(allowed["resumed"], false);
}

#[tokio::test]
async fn work_finished_in_an_outage_counts_unless_the_task_was_claimed_since() {
    let planes = Planes::start(&[]).await;
    let tasks = json!([
        {"key": "unnoticed", "action": "a", "backoff_seconds": 0},
        {"key": "reclaimed", "action": "a", "max_attempts": 1},
        {"key": "taken", "action": "taken", "backoff_seconds": 0},
        {"key": "after", "action": "after", "needs": ["reclaimed"]},
    ]);
    let graph = planes
        .tenant
        .member
        .post("/v1/task-graphs", json!({"name": "n", "tasks": tasks}))
        .await
        .expect(201);
    let mut attempts = Vec::new();
    for _ in 0..3 {
        let attempt = Attempt::claim(&planes.agent).await;
        let step = attempt.ask(Some("pay"), refund(5)).await.expect(201);
        attempts.push((attempt, step));
    }
    planes.outage().await;
    let sql = planes.serve.sql().await;
    let lapse = async |keys: &[&str]| {
        sql.execute("UPDATE runtime.tasks SET due_at = now() WHERE key = ANY ($1)", &[&keys])
            .await
            .unwrap();
    };
    lapse(&["reclaimed", "taken"]).await;
    let rival = planes
        .tenant
        .data_plane
        .post("/v1/tasks/claim", json!({"actions": ["taken"], "wait_seconds": 30}));
    assert_eq!(rival.await.expect(200)["tasks"][0]["attempt"], 2);
    lapse(&["unnoticed"]).await;
    let path = format!("/v1/task-graphs/{}", text(&graph["id"]));
    let states = async || {
        each(planes.tenant.member.get(&path).await.json["tasks"].as_array().unwrap(), "/state")
    };
    assert_eq!(states().await, ["running", "failed", "running", "skipped"]);
    for (attempt, step) in &attempts {
        attempt.report(step, json!({"outcome": "succeeded"})).await;
        assert_eq!(attempt.end("succeeded").await, Value::Null);
    }

    // This claim waits for the link, and must not get there before the finished work does.
    let (next, ()) = tokio::join!(Attempt::claim(&planes.agent), async { planes.wire.mend() });
    assert_eq!(next.task["key"], "after");
    assert_eq!(states().await, ["succeeded", "succeeded", "running", "running"]);
    for (attempt, _) in &attempts {
        assert_eq!(
            each(&planes.tenant.member.items(&task_path(attempt, "/steps")).await, "/state"),
            ["succeeded"]
        );
    }
}

#[tokio::test]
async fn a_lease_under_which_a_step_was_refused_cannot_complete_its_task() {
    let planes = Planes::start(&[]).await;
    planes.submit_task(json!({})).await;
    let late = Attempt::with_lease(&planes.agent, 1).await;
    let sql = planes.serve.sql().await;
    let lapsed = async || {
        sql.query_opt("SELECT FROM runtime.tasks WHERE due_at < now()", &[]).await.unwrap()
    };
    eventually("the lease lapses", lapsed).await;
    assert!(late.ask(Some("pay"), refund(5)).await.problem(403).contains("lease"));
    assert_eq!(late.end("succeeded").await, "stale");
    assert_eq!(Attempt::claim(&planes.agent).await.task["attempt"], 2);
}
