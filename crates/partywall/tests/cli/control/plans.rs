//! Plans, suspension, billing, and one tenant's load beside another's.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{REQUIRE_APPROVAL, claim, decide, each, event, lease, one_task, step, submit};
use crate::support::{Serve, Tenant, eventually, text};

fn put_on_plan(serve: &Serve, tenant: &Tenant, limits: &[&str]) {
    assert_eq!(serve.command(&[&["plan", "set", "small"], limits].concat()).status, 0);
    assert_eq!(serve.command(&["tenant", "set-plan", &tenant.id, "small"]).status, 0);
}

#[tokio::test]
async fn quotas_hold_under_concurrency_and_the_bill_matches() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("=a").await;
    submit(&tenant.member, (0..10).map(|n| json!({"key": n.to_string(), "action": "x"})).collect())
        .await;
    put_on_plan(
        &serve,
        &tenant,
        &["--executions-per-month", "3", "--events-per-month", "1", "--instances", "1"],
    );

    // Each changes only the limit that it names.
    put_on_plan(&serve, &tenant, &["--connections", "4"]);
    put_on_plan(&serve, &tenant, &["--connections", "none"]);
    let listed = serve.command(&["plan", "list"]).stdout;
    let small: Vec<&str> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(small, ["small", "-", "-", "1", "3", "1"]);

    let claims = join_all(
        (0..6).map(|_| tenant.data_plane.post("/v1/tasks/claim", json!({"max_tasks": 2}))),
    )
    .await;
    assert_eq!(
        claims.iter().filter_map(|reply| reply.json["tasks"].as_array()).flatten().count(),
        3
    );
    tenant
        .member
        .post("/v1/task-graphs", json!({"name": "n", "tasks": one_task()}))
        .await
        .problem(429);
    let batch = json!({"events": [event("f", json!(1))]});
    tenant.data_plane.post("/v1/events", batch.clone()).await.expect(200);
    tenant.data_plane.post("/v1/events", batch).await.expect(200);
    tenant
        .data_plane
        .post("/v1/events", json!({"events": [event("f", json!(2))]}))
        .await
        .problem(429);
    let instance =
        json!({"name": "n", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
    tenant.admin.post("/v1/instances", instance).await.problem(429);

    let month = text(&tenant.member.items("/v1/usage").await[0]["day"])[..7].to_owned();
    let bill = serve.command(&["plan", "billing", &month]).stdout;
    let line = |metric, quantity| {
        format!("{month},{},'=a,small,{},{metric},{quantity}", tenant.id, tenant.instance)
    };
    assert_eq!(
        bill.lines().skip(1).collect::<Vec<_>>(),
        [line("events", 1), line("executions", 3)]
    );
    assert!(serve.command(&["plan", "billing", "May"]).stderr.contains("YYYY-MM"));

    assert_eq!(
        serve.command(&["plan", "set", "small", "--executions-per-month", "none"]).status,
        0
    );
    assert_eq!(claim(&tenant.data_plane, json!({"max_tasks": 7})).await.len(), 7);
}

#[tokio::test]
async fn a_parked_task_finishes_when_the_quota_is_used_up() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    submit(&tenant.member, json!([{"key": "a", "action": "x"}, {"key": "b", "action": "x"}])).await;
    put_on_plan(&serve, &tenant, &["--executions-per-month", "1"]);
    let (task, mut refund) =
        (claim(&tenant.data_plane, json!({})).await.remove(0), step("refund", json!({})));
    refund["lease"] = lease(&task);
    let approval = text(&decide(&tenant.data_plane, &refund).await["approval_id"]);
    tenant.approver.post(&format!("/v1/approvals/{approval}/approve"), json!({})).await.expect(200);
    assert_eq!(
        each(&claim(&tenant.data_plane, json!({"max_tasks": 2})).await, "task_id"),
        [task["task_id"].clone()]
    );
    tenant.data_plane.post("/v1/tasks/claim", json!({})).await.problem(429);
}

#[tokio::test]
async fn a_suspended_tenant_is_refused_at_once_and_keeps_its_data() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    submit(&a.member, one_task()).await;
    assert_eq!(serve.command(&["tenant", "suspend", &a.id, "--reason", "unpaid"]).status, 0);
    assert!(a.member.get("/v1/task-graphs").await.problem(403).contains("suspended"));
    a.data_plane.post("/v1/decisions", step("x", json!({}))).await.problem(403);
    assert_eq!(a.member.items("/v1/entitlements").await[0]["state"], "suspended");
    submit(&b.member, one_task()).await;
    assert_eq!(serve.command(&["tenant", "resume", &a.id]).status, 0);
    assert_eq!(a.member.items("/v1/task-graphs").await.len(), 1);
    assert_eq!(
        a.admin.items("/v1/audit?action=tenant.suspend").await[0]["detail"]["reason"],
        "unpaid"
    );
}

#[tokio::test]
async fn a_tenant_over_its_rate_gets_429_and_its_neighbour_does_not() {
    let serve = Serve::pooled().await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    put_on_plan(&serve, &noisy, &["--requests-per-second", "1"]);
    noisy.member.get("/v1/identity").await.expect(200);
    let replies = join_all(
        (0..30).flat_map(|_| [noisy.member.get("/v1/identity"), quiet.member.get("/v1/identity")]),
    )
    .await;
    assert!(replies.iter().skip(1).step_by(2).all(|reply| reply.status == 200));
    let refused = replies.into_iter().find(|reply| reply.status != 200).unwrap();
    assert_eq!(refused.headers["retry-after"], "1");
    refused.problem(429);
    eventually("the rate allows one more", async || {
        (noisy.member.get("/v1/identity").await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_tenant_whose_requests_hang_cannot_take_the_whole_pool() {
    let serve = Serve::on_scratch(&["--pooled", "--pool-size", "4"]).await;
    let (stuck, quiet) = (serve.tenant("stuck").await, serve.tenant("quiet").await);
    submit(&stuck.member, one_task()).await;
    let sql = serve.sql().await;
    let hold =
        format!("BEGIN; SELECT FROM tenancy.counters WHERE tenant_id = '{}' FOR UPDATE", stuck.id);
    sql.batch_execute(&hold).await.unwrap();

    let mut flood = tokio::task::JoinSet::new();
    for member in vec![stuck.member; 10] {
        flood.spawn(async move {
            member.post("/v1/task-graphs", json!({"name": "n", "tasks": one_task()})).await
        });
    }
    for _ in 0..8 {
        flood.join_next().await.unwrap().unwrap().problem(429);
    }
    submit(&quiet.member, one_task()).await;
    sql.batch_execute("COMMIT").await.unwrap();
    // On a slow machine they have given up on the lock by now.
    assert!(flood.join_all().await.iter().all(|reply| [201, 503].contains(&reply.status)));
}

#[tokio::test]
async fn a_request_whose_caller_gave_up_counts_against_the_share_while_it_hangs() {
    const WAITING: &str = "SELECT FROM pg_locks WHERE NOT granted";
    let serve = Serve::on_scratch(&["--pooled", "--tenant-connections", "1"]).await;
    let sql = serve.sql().await;
    for method in [Method::GET, Method::POST] {
        let member = serve.tenant("stuck").await.member;
        submit(&member, one_task()).await;
        sql.batch_execute("BEGIN; LOCK runtime.tasks").await.unwrap();
        let graph = if method == Method::POST {
            json!({"name": "n", "tasks": one_task()})
        } else {
            json!({})
        };
        tokio::select! {
            reply = member.request(method, "/v1/task-graphs").json(&graph).send() => panic!("{reply:?}"),
            _ = eventually("it hangs", async || sql.query(WAITING, &[]).await.unwrap().pop()) => {}
        }
        member.get("/v1/identity").await.problem(429);
        sql.batch_execute("COMMIT").await.unwrap();
        eventually("the share is free", async || {
            (member.get("/v1/identity").await.status == 200).then_some(())
        })
        .await;
    }
}
