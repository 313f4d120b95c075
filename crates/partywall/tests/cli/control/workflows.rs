//! Results, spawned tasks, the order of tasks, and workflows from the registry.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    REQUIRE_APPROVAL, claim, claim_all, complete, decide, each, event, lease, one_task, step,
    submit, succeed,
};
use crate::support::{Api, Reply, Serve, Tenant, eventually, text};

/// The one task that is ready, which has this key.
async fn next(api: &Api, key: &str) -> Value {
    let mut tasks = claim_all(api).await;
    assert_eq!(each(&tasks, "key"), [key]);
    tasks.remove(0)
}

async fn graph(tenant: &Tenant, id: &str) -> Value {
    tenant.member.get(&format!("/v1/task-graphs/{id}")).await.expect(200)
}

async fn shown(tenant: &Tenant, id: &Value) -> Value {
    tenant.member.get(&format!("/v1/tasks/{}", text(id))).await.expect(200)
}

fn fan() -> Value {
    json!([{"key": "split", "action": "a", "backoff_seconds": 0}, {"key": "join", "action": "a", "needs": ["split"]}])
}

#[tokio::test]
async fn a_task_spawns_once_and_its_dependants_get_every_result() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let (worker, id) = (&tenant.data_plane, submit(&tenant.member, fan()).await);
    let split = next(worker, "split").await;
    assert_eq!(split["results"], json!({}));
    let spawning = json!({"output": 1, "spawn": [
        {"key": "a", "action": "a"}, {"key": "b", "action": "a", "needs": ["a", "split"]},
    ]});
    for status in ["accepted", "duplicate"] {
        assert_eq!(succeed(worker, &split, spawning.clone()).await["status"], status);
    }
    let a = next(worker, "a").await;
    succeed(worker, &a, json!({"output": {"n": 2}, "spawn": [{"key": "deep", "action": "a"}]}))
        .await;
    succeed(worker, &next(worker, "deep").await, json!({})).await;
    let b = next(worker, "b").await;
    assert_eq!(b["results"], json!({"split": 1, "a": {"n": 2}, "deep": null}));
    succeed(worker, &b, json!({"output": "b"})).await;
    let join = next(worker, "join").await;
    assert_eq!(join["results"], json!({"split": 1, "a": {"n": 2}, "deep": null, "b": "b"}));
    succeed(worker, &join, json!({})).await;
    let graph = graph(&tenant, &id).await;
    assert_eq!(graph["state"], "succeeded");
    let parents = each(graph["tasks"].as_array().unwrap(), "spawned_by");
    assert_eq!(json!(parents), json!([null, null, "split", "split", "a"]));
}

#[tokio::test]
async fn a_spawn_that_the_graph_cannot_take_fails_the_attempt_and_adds_nothing() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let worker = &tenant.data_plane;
    for (task, why) in [
        (json!({"key": "join", "action": "a"}), "already has a task `join`"),
        (json!({"key": "x", "action": "a", "needs": ["join"]}), "cycle"),
        (json!({"key": "x", "action": "a", "needs": ["nobody"]}), "`nobody`"),
        (json!({"key": "x", "action": "a", "agent": "absent"}), "`absent`"),
    ] {
        let mut tasks = fan();
        tasks[0]["max_attempts"] = 1.into();
        let id = submit(&tenant.member, tasks).await;
        let spawn = json!({"spawn": [{"key": "fine", "action": "a"}, task]});
        let receipt = succeed(worker, &next(worker, "split").await, spawn).await;
        assert!(text(&receipt["error"]).contains(why), "{receipt}");
        let states = each(graph(&tenant, &id).await["tasks"].as_array().unwrap(), "state");
        assert_eq!(states, ["failed", "skipped"]);
    }

    submit(&tenant.member, json!([{"key": "0", "action": "a", "max_attempts": 1}])).await;
    for depth in 1..=101 {
        let spawn =
            json!({"spawn": [{"key": depth.to_string(), "action": "a", "max_attempts": 1}]});
        let receipt = succeed(worker, &next(worker, &(depth - 1).to_string()).await, spawn).await;
        assert_eq!(receipt["error"].is_string(), depth == 101, "{receipt}");
    }
}

#[tokio::test]
async fn ten_thousand_children_are_joined_and_large_results_are_paged() {
    let serve = Serve::pooled().await;
    let (tenant, other) = tokio::join!(serve.tenant("acme"), serve.tenant("other"));
    let worker = &tenant.data_plane;
    submit(&tenant.member, fan()).await;
    let children: Value =
        (0..10_000).map(|n| json!({"key": n.to_string(), "action": "child"})).collect();
    succeed(worker, &next(worker, "split").await, json!({"spawn": children})).await;
    for _ in 0..10 {
        let completion = |task: &Value| {
            let output = format!("{:>120}", text(&task["key"]));
            json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded", "output": output})
        };
        let tasks = claim_all(worker).await;
        assert!(tasks.len() == 1000 && tasks.iter().all(|it| it["action"] == "child"));
        let completions: Value = tasks.iter().map(completion).collect();
        worker.post("/v1/tasks/complete", json!({"completions": completions})).await.expect(200);
    }
    let join = next(worker, "join").await;
    assert_eq!(join["results"], Value::Null);
    let path = format!("/v1/tasks/{}/results?limit=1000", text(&join["task_id"]));
    let results = worker.items(&path).await;
    let is_own = |it: &&Value| it["output"].as_str().map(str::trim) == it["key"].as_str();
    assert_eq!((results.len(), results.iter().filter(is_own).count()), (10_001, 10_000));
    other.data_plane.get(&path).await.problem(404);
}

#[tokio::test]
async fn priority_start_time_and_concurrency_order_one_tenants_tasks_only() {
    let serve = Serve::pooled().await;
    let (tenant, other) = tokio::join!(serve.tenant("acme"), serve.tenant("other"));
    let worker = &tenant.data_plane;
    let later = json!({"key": "later", "action": "a", "priority": 9, "not_before": "2200-01-01T00:00:00+02:00"});
    let ranked = [-1, 5, 0].map(|it| json!({"key": it.to_string(), "action": "a", "priority": it}));
    let id = submit(&tenant.member, ranked.into_iter().chain([later]).collect()).await;
    for key in ["5", "0", "-1"] {
        assert_eq!(each(&claim(worker, json!({"lease_seconds": 600})).await, "key"), [key]);
    }
    let waiting =
        shown(&tenant, &graph(&tenant, &id).await["tasks"][3]["id"]).await["waiting"].take();
    assert_eq!(waiting["reason"], "not_before");

    let limited = |n: i32| json!({"key": n.to_string(), "action": "a", "priority": -n, "concurrency_key": "bank", "concurrency_limit": 2});
    let id = submit(&tenant.member, (0..5).map(limited).collect()).await;
    submit(&other.member, (0..5).map(limited).collect()).await;
    let replica = serve.replica().await;
    let elsewhere = worker.at(replica.url());
    let (here, there) = tokio::join!(claim_all(worker), claim_all(&elsewhere));
    let running = [here, there].concat();
    assert_eq!(running.len(), 2);
    assert_eq!(claim_all(&other.data_plane).await.len(), 2);
    let last = graph(&tenant, &id).await["tasks"][4]["id"].take();
    assert_eq!(shown(&tenant, &last).await["waiting"]["reason"], "concurrency");

    complete(worker, &running[0], "succeeded").await;
    let third = next(worker, "2").await;
    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    let mut refund = step("refund", json!({}));
    refund["lease"] = lease(&third);
    let approval = decide(worker, &refund).await["approval_id"].take();
    assert_eq!(shown(&tenant, &third["task_id"]).await["waiting"]["approval_id"], approval);
    // A parked task leaves its place to the next.
    next(worker, "3").await;
    tenant.member.post(&format!("/v1/task-graphs/{id}/cancel"), json!({})).await.expect(200);
    submit(&tenant.member, (7..10).map(limited).collect()).await;
    assert_eq!(claim_all(worker).await.len(), 2);
}

#[tokio::test]
async fn a_retry_runs_what_was_skipped_although_another_need_was_met_meanwhile() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let (worker, member) = (&tenant.data_plane, &tenant.member);
    let tasks = json!([
        {"key": "bad", "action": "a", "max_attempts": 1, "priority": 1}, {"key": "slow", "action": "a"},
        {"key": "last", "action": "a", "needs": ["bad", "slow"]},
    ]);
    let id = submit(member, tasks).await;
    let [bad, slow] = [claim(worker, json!({})).await.remove(0), next(worker, "slow").await];
    complete(worker, &bad, "failed").await;
    assert_eq!(member.items("/v1/events?type=graph.failed").await.len(), 0);
    succeed(worker, &slow, json!({"output": 2})).await;
    let failed = member.items("/v1/events?type=graph.failed").await;
    assert_eq!((failed.len(), &failed[0]["data"]["key"]), (1, &json!("bad")));
    submit(member, json!([{"key": "k", "action": "a", "not_before": "2200-01-01T00:00:00Z"}]))
        .await;
    let listed =
        async |query: &str| each(&member.items(&format!("/v1/task-graphs?{query}")).await, "id");
    assert_eq!(listed("state=failed").await, [&*id]);
    assert_eq!(listed("state=pending&search=TES").await.len(), 1);
    assert_eq!(listed("search=.").await.len(), 0);
    let cancel = format!("/v1/task-graphs/{id}/cancel");
    assert!(member.post(&cancel, json!({})).await.problem(409).contains("finished as failed"));

    member.post(&format!("/v1/tasks/{}/retry", text(&bad["task_id"])), json!({})).await.expect(200);
    succeed(worker, &next(worker, "bad").await, json!({"output": 1})).await;
    let last = next(worker, "last").await;
    assert_eq!(last["results"], json!({"bad": 1, "slow": 2}));
    assert_eq!(listed("state=running").await, [&*id]);
    complete(worker, &last, "succeeded").await;
    assert_eq!(
        (listed("state=succeeded").await, listed("state=failed").await),
        (vec![json!(id)], vec![])
    );
    member.post(&cancel, json!({})).await.problem(409);
}

#[tokio::test]
async fn a_lapsed_lease_shows_although_nobody_polls_and_the_metrics_count_what_waits() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let id = submit(&tenant.member, json!([{"key": "k", "action": "a", "max_attempts": 1}])).await;
    claim(&tenant.data_plane, json!({"lease_seconds": 1})).await;
    eventually("the graph has failed", async || {
        (graph(&tenant, &id).await["state"] == "failed").then_some(())
    })
    .await;

    let id = submit(&tenant.member, one_task()).await;
    let task = graph(&tenant, &id).await["tasks"][0]["id"].take();
    let link = format!("/v1/data-planes/{}", uuid::Uuid::now_v7());
    for (actions, reason) in [(["other"], "no_worker"), (["work"], "worker")] {
        tenant.data_plane.put(&link, json!({"actions": actions})).await.expect(204);
        assert_eq!(shown(&tenant, &task).await["waiting"]["reason"], reason);
    }
    let metrics = serve.operator.get("/metrics").await.text;
    for line in [
        r#"work_depth{state="ready"} 1"#,
        r#"work_depth{state="overdue"} 0"#,
        r#"work_oldest_seconds{state="parked"} 0"#,
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
}

#[tokio::test]
async fn a_workflow_is_submitted_by_id_and_its_task_gets_the_definition_and_the_trace() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let serve = Serve::pooled().await;
    let (tenant, other) = tokio::join!(serve.tenant("acme"), serve.tenant("other"));
    let (admin, worker) = (&tenant.admin, &tenant.data_plane);
    admin
        .put("/v1/definitions/clerk", json!({"name": "Clerk", "spec": {"model": "small"}}))
        .await
        .expect(200);
    admin
        .put("/v1/definitions/clerk/settings", json!({"overrides": {"model": "large"}}))
        .await
        .expect(200);
    let spec = json!({"tasks": [{"key": "book", "action": "a", "agent": "clerk"}]});
    admin
        .put("/v1/definitions/close", json!({"kind": "workflow", "name": "Close", "spec": spec}))
        .await
        .expect(200);
    let submission = json!({"workflow": "close", "input": {"month": 7}});
    let traced = worker
        .request(Method::POST, "/v1/task-graphs")
        .header("traceparent", TRACE)
        .json(&submission);
    let graph = Reply::to(traced).await.expect(201);
    assert_eq!((&graph["name"], &graph["workflow_version"]), (&json!("Close"), &json!(1)));
    other.member.post("/v1/task-graphs", submission).await.problem(422);
    assert!(
        admin
            .post("/v1/task-graphs", json!({"workflow": "clerk"}))
            .await
            .problem(422)
            .contains("not a workflow")
    );

    let task = next(worker, "book").await;
    assert_eq!(
        task["definition"],
        json!({"spec": {"model": "small"}, "overrides": {"model": "large"}})
    );
    assert_eq!((&task["graph_input"], &task["traceparent"]), (&json!({"month": 7}), &json!(TRACE)));
    let (mut asked, mut told) = (step("a", json!({})), event("flow", json!(1)));
    (asked["lease"], told["task_id"]) = (lease(&task), task["task_id"].clone());
    assert_eq!(decide(worker, &asked).await["traceparent"], TRACE);
    worker.post("/v1/events", json!({"events": [told]})).await.expect(200);
    let events = admin.items(&format!("/v1/events?graph_id={}", text(&graph["id"]))).await;
    assert_eq!(each(&events, "traceparent"), [TRACE]);
}

#[tokio::test]
async fn a_spawned_task_also_needs_what_its_need_has_already_spawned() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let worker = &tenant.data_plane;
    submit(&tenant.member, json!([{"key": "a", "action": "a"}, {"key": "b", "action": "b"}])).await;
    let run = async |key: &str, completion| {
        let task = claim(worker, json!({"actions": [key]})).await.remove(0);
        succeed(worker, &task, completion).await;
        task
    };
    let spawning = |key: &str, needs: Value| json!({"output": 1, "spawn": [{"key": key, "action": key, "needs": needs}]});
    run("a", spawning("child", json!([]))).await;
    run("child", spawning("grandchild", json!(["a"]))).await;
    run("b", spawning("late", json!(["a"]))).await;
    assert_eq!(claim(worker, json!({"actions": ["late"]})).await.len(), 0);
    assert_eq!(run("grandchild", json!({})).await["results"], json!({"a": 1}));
    assert_eq!(
        next(worker, "late").await["results"],
        json!({"a": 1, "child": 1, "grandchild": null})
    );
}
