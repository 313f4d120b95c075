//! Leases, retries, time-outs and cancellation.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{claim, complete, each, lease, one_task, submit};
use crate::support::{Api, Serve, Signal, eventually, text};

async fn states(api: &Api, graph: &str) -> (Value, Vec<Value>) {
    let graph = api.get(&format!("/v1/task-graphs/{graph}")).await.expect(200);
    (graph["state"].clone(), each(graph["tasks"].as_array().unwrap(), "state"))
}

async fn next(api: &Api, lease_seconds: u32) -> Value {
    let request = json!({"wait_seconds": 30, "lease_seconds": lease_seconds});
    eventually("a task is ready", async || claim(api, request.clone()).await.pop()).await
}

async fn heartbeat(api: &Api, task: &Value) -> Value {
    let body = json!({"leases": [lease(task)], "lease_seconds": 600});
    api.post("/v1/tasks/heartbeat", body).await.expect(200)["results"][0].clone()
}

#[tokio::test]
async fn tasks_wait_for_their_needs_and_a_failure_skips_what_follows() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let worker = &tenant.data_plane;
    let tasks = json!([
        {"key": "top", "action": "x"},
        {"key": "left", "action": "x", "needs": ["top"]},
        {"key": "right", "action": "x", "needs": ["top"], "max_attempts": 2, "backoff_seconds": 0},
        {"key": "join", "action": "x", "needs": ["left", "right"]},
        {"key": "last", "action": "x", "needs": ["join"]},
    ]);
    let (top, graph) = tokio::join!(next(worker, 600), submit(&tenant.member, tasks));
    assert_eq!(top["key"], "top");
    assert!(claim(worker, json!({})).await.is_empty());
    assert_eq!(complete(worker, &top, "succeeded").await, "accepted");
    assert_eq!(complete(worker, &top, "failed").await, "duplicate");

    let request = json!({"max_tasks": 10, "claim_id": uuid::Uuid::now_v7(), "lease_seconds": 600});
    let sides = claim(worker, request.clone()).await;
    assert_eq!(each(&sides, "key"), ["left", "right"]);
    assert_eq!(claim(worker, request).await, sides, "a repeated claim gives the same leases");
    complete(worker, &sides[0], "succeeded").await;
    complete(worker, &sides[1], "failed").await;
    let again = next(worker, 600).await;
    assert_eq!((&again["key"], &again["attempt"]), (&json!("right"), &json!(2)));
    complete(worker, &again, "failed").await;

    let (state, tasks) = states(&tenant.member, &graph).await;
    assert_eq!(state, "failed");
    assert_eq!(tasks, ["succeeded", "succeeded", "failed", "skipped", "skipped"]);
    assert_eq!(tenant.member.items("/v1/entitlements").await[0]["used"]["executions"], 4);
}

#[tokio::test]
async fn a_replaced_lease_cannot_complete_and_no_heartbeat_outlasts_the_time_out() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let worker = &tenant.data_plane;
    submit(
        &tenant.member,
        json!([{"key": "k", "action": "x", "backoff_seconds": 0, "timeout_seconds": 300}]),
    )
    .await;
    let lapsed = next(worker, 1).await;
    let current = next(worker, 200).await;
    assert_eq!(complete(worker, &lapsed, "succeeded").await, "stale");
    assert_eq!(heartbeat(worker, &lapsed).await["status"], "stale");
    assert_eq!(heartbeat(worker, &current).await["lease_expires_at"], current["deadline"]);
    assert_eq!(complete(worker, &current, "succeeded").await, "accepted");
    let attempts =
        tenant.member.items(&format!("/v1/tasks/{}/executions", text(&current["task_id"]))).await;
    assert_eq!(each(&attempts, "outcome"), ["expired", "succeeded"]);

    let slow = submit(
        &tenant.member,
        json!([{"key": "k", "action": "x", "max_attempts": 1, "timeout_seconds": 1}]),
    )
    .await;
    next(worker, 600).await;
    eventually("the attempt times out", async || {
        claim(worker, json!({})).await;
        (states(&tenant.member, &slow).await.0 == "failed").then_some(())
    })
    .await;

    submit(&tenant.member, json!([{"key": "k", "action": "x", "backoff_seconds": 3600}])).await;
    complete(worker, &next(worker, 600).await, "released").await;
    complete(worker, &next(worker, 600).await, "failed").await;
    assert!(claim(worker, json!({})).await.is_empty(), "a failed task waits out its backoff");
}

#[tokio::test]
async fn cancelling_ends_leases_and_denies_their_steps() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let graph = submit(&tenant.member, one_task()).await;
    let task = next(&tenant.data_plane, 600).await;
    let decide = async || {
        let step = json!({"step_id": uuid::Uuid::now_v7(), "action": "x", "correlation_id": "c", "lease": lease(&task)});
        tenant.data_plane.post("/v1/decisions", step).await.expect(200)["decision"].clone()
    };
    assert_eq!(decide().await, "allow");
    let cancelled =
        tenant.member.post(&format!("/v1/task-graphs/{graph}/cancel"), json!({})).await.expect(200);
    assert_eq!(cancelled["state"], "cancelled");
    assert_eq!(decide().await, "deny");
    assert_eq!(heartbeat(&tenant.data_plane, &task).await["status"], "cancelled");
    assert_eq!(complete(&tenant.data_plane, &task, "succeeded").await, "cancelled");
}

#[tokio::test]
async fn workers_on_two_replicas_run_each_task_once_and_after_its_needs() {
    let first = Serve::pooled().await;
    let second = first.replica().await;
    let tenant = first.tenant("a").await;
    let task = |n: usize| json!({"key": n.to_string(), "action": "x", "needs": if n < 20 { vec![] } else { vec![(n - 20).to_string(), (n - 19).to_string()] }});
    let graph = submit(&tenant.member, (0..120).map(task).collect()).await;

    let started = std::cell::RefCell::new(Vec::new());
    let work = async |worker: Api| {
        eventually("the graph is done", async || {
            let tasks = claim(&worker, json!({"max_tasks": 3, "lease_seconds": 600})).await;
            started
                .borrow_mut()
                .extend(tasks.iter().map(|task| text(&task["key"]).parse::<usize>().unwrap()));
            for task in &tasks {
                assert_eq!(complete(&worker, task, "succeeded").await, "accepted");
            }
            (started.borrow().len() >= 120).then_some(())
        })
        .await;
    };
    join_all(
        [&first, &second].repeat(3).iter().map(|serve| work(tenant.data_plane.at(serve.url()))),
    )
    .await;

    let started = started.take();
    let place = |n| started.iter().position(|it| *it == n).unwrap();
    assert_eq!(started.len(), 120);
    assert!((20..120).all(|n| place(n) > place(n - 20) && place(n) > place(n - 19)));
    assert_eq!(states(&tenant.member, &graph).await.0, "succeeded");
    assert_eq!(tenant.member.items("/v1/entitlements").await[0]["used"]["executions"], 120);
}

#[tokio::test]
async fn dispatch_reads_no_more_tasks_as_a_tenant_gains_them() {
    const ROUNDS: i64 = 30;
    const GRAPHS: i64 = 20;
    let mut serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("a").await, serve.sql().await);
    // Plans are then made, and kept, for a table that seems nearly empty.
    sql.batch_execute("ALTER TABLE runtime.tasks SET (autovacuum_enabled = false)").await.unwrap();
    let tasks = json!([{"key": "a", "action": "x"}, {"key": "b", "action": "x", "needs": ["a"]}]);
    let graphs = json!({"graphs": vec![json!({"name": "n", "tasks": tasks}); GRAPHS as usize]});
    for _ in 0..ROUNDS {
        tenant.member.post("/v1/task-graph-batches", graphs.clone()).await.expect(201);
        for _ in ["a", "b"] {
            let claimed = claim(&tenant.data_plane, json!({"max_tasks": GRAPHS})).await;
            let mut leases: Vec<_> = claimed.iter().map(lease).collect();
            assert_eq!(leases.len() as i64, GRAPHS);
            tenant
                .data_plane
                .post("/v1/tasks/heartbeat", json!({"leases": leases}))
                .await
                .expect(200);
            leases.iter_mut().for_each(|lease| lease["outcome"] = "succeeded".into());
            tenant
                .data_plane
                .post("/v1/tasks/complete", json!({"completions": leases}))
                .await
                .expect(200);
        }
    }
    // A session reports its counts when it ends.
    serve.stop(Signal::SIGTERM).await;
    let counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'runtime.tasks'::regclass
        AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = 'partywall_app')";
    let ask = async || Some(sql.query_opt(counts, &[]).await.unwrap()?.get::<_, i64>(0));
    let for_each_task = eventually("its sessions have ended", ask).await / (ROUNDS * GRAPHS * 2);
    assert!((1..12).contains(&for_each_task), "{for_each_task}");
}
