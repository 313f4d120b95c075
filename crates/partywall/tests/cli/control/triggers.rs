//! Schedules, and triggers on events.

use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    REQUIRE_APPROVAL, claim, claim_all, complete, decide, deliver, each, event, lease, step,
};
use crate::support::{Reply, Serve, Tenant, eventually, text};

fn graph() -> Value {
    json!({"name": "fired", "tasks": [{"key": "k", "action": "react", "max_attempts": 1}]})
}

async fn put(tenant: &Tenant, name: &str, mut trigger: Value) -> Value {
    trigger["graph"] = graph();
    tenant.admin.put(&format!("/v1/triggers/{name}"), trigger).await.expect(200)
}

async fn until(tenant: &Tenant, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/v1/triggers/{name}");
    let found = async || Some(tenant.admin.get(&path).await.expect(200)).filter(&holds);
    eventually(&format!("`{name}` has got there"), found).await
}

#[tokio::test]
async fn each_event_fires_once_with_two_replicas_redelivery_and_a_kill() {
    let mut serve = Serve::pooled().await;
    let (tenant, other, replica) =
        tokio::join!(serve.tenant("acme"), serve.tenant("other"), serve.replica());
    for owner in [&tenant, &other] {
        put(owner, "react", json!({"event": "thing.happened"})).await;
    }
    put(&tenant, "picky", json!({"event": "thing.happened", "event_source": "elsewhere"})).await;
    put(&tenant, "off", json!({"event": "thing.happened", "enabled": false})).await;
    let events = (0..300).map(|n| event("flow", json!(n))).collect_vec();
    let elsewhere = Tenant { data_plane: tenant.data_plane.at(replica.url()), ..tenant.clone() };
    tokio::join!(
        deliver(&tenant.data_plane, &events),
        deliver(&elsewhere.data_plane, &events[100..])
    );
    serve.restart().await;
    deliver(&elsewhere.data_plane, &events).await;

    until(&tenant, "react", |it| it["queued"] == 0).await;
    let tasks = claim_all(&tenant.data_plane).await;
    let numbers = tasks.iter().map(|it| it["trigger"]["event"]["data"].as_u64().unwrap());
    assert_eq!(numbers.sorted().collect_vec(), (0..300).collect_vec());
    assert_eq!(each(&tenant.admin.items("/v1/triggers").await, "fired"), [0, 0, 300]);
    assert_eq!(claim_all(&other.data_plane).await.len(), 0);
    let graphs = tenant.member.items("/v1/task-graphs?trigger=react").await;
    assert_eq!((graphs.len(), &graphs[0]["created_by"]), (300, &json!("trigger:react")));
}

#[tokio::test]
async fn a_schedule_fires_each_time_once_and_after_a_pause_only_the_latest() {
    let mut serve = Serve::pooled().await;
    let (tenant, _replica) = tokio::join!(serve.tenant("acme"), serve.replica());
    put(&tenant, "tick", json!({"cron": "* * * * * *"})).await;
    until(&tenant, "tick", |it| it["fired"].as_i64() >= Some(2)).await;
    serve.restart().await;
    until(&tenant, "tick", |it| it["fired"].as_i64() >= Some(5)).await;
    let stopped = put(&tenant, "tick", json!({"cron": "* * * * * *", "enabled": false})).await;
    let tasks = claim_all(&tenant.data_plane).await;
    assert_eq!(stopped["fired"], tasks.len());
    assert!(tasks.iter().map(|it| text(&it["trigger"]["scheduled_at"])).all_unique());

    let nightly =
        put(&tenant, "nightly", json!({"cron": "0 2 * * *", "timezone": "Asia/Kolkata"})).await;
    assert!(text(&nightly["next_at"]).contains("T20:30:00"), "{nightly}");
    let backdate =
        "UPDATE runtime.triggers SET due_at = due_at - interval '5 days' WHERE name = 'nightly'";
    serve.sql().await.batch_execute(backdate).await.unwrap();
    let caught_up = until(&tenant, "nightly", |it| it["fired"] == 1).await;
    assert_eq!((&caught_up["skipped"], &caught_up["next_at"]), (&json!(1), &nightly["next_at"]));
    assert_eq!(claim_all(&tenant.data_plane).await.len(), 1);
}

#[tokio::test]
async fn a_trigger_that_cannot_work_is_refused() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    for (mut trigger, why) in [
        (json!({"cron": "61 * * * *"}), "`cron`"),
        (json!({"cron": "every night"}), "`cron`"),
        (json!({"cron": "0 0 30 2 *"}), "never matches"),
        (json!({"cron": "0 2 * * *", "timezone": "Mars/Olympus"}), "`timezone`"),
        (json!({"cron": "0 2 * * *", "event": "a"}), "either"),
        (json!({}), "either"),
        (json!({"event": "a", "graph": {"workflow": "absent"}}), "`absent`"),
    ] {
        if trigger["graph"].is_null() {
            trigger["graph"] = graph();
        }
        let refusal = tenant.admin.put("/v1/triggers/t", trigger).await.problem(422);
        assert!(refusal.contains(why), "{refusal}");
    }
    assert_eq!(tenant.admin.items("/v1/triggers").await.len(), 0);
}

#[tokio::test]
async fn a_firing_waits_while_a_policy_or_the_quota_refuses_its_graph() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let trigger = json!({"event": "thing.happened"});
    put(&tenant, "react", trigger.clone()).await;
    let forbid = r#"forbid (principal, action == Action::"task_graph.create", resource);"#;
    tenant.admin.put("/v1/policies/freeze", json!({"cedar": forbid})).await.expect(200);
    deliver(&tenant.data_plane, &[event("flow", json!(1))]).await;
    let held = until(&tenant, "react", |it| it["error"].is_string()).await;
    assert!(text(&held["error"]).contains("freeze") && held["queued"] == 1, "{held}");

    let plan = async |executions: u32| {
        serve
            .operator
            .put("/v1/plans/small", json!({"executions_per_month": executions}))
            .await
            .expect(200);
        serve
            .operator
            .put(&format!("/v1/tenants/{}/plan", tenant.id), json!({"plan": "small"}))
            .await
            .expect(200);
    };
    plan(0).await;
    tenant.admin.delete("/v1/policies/freeze").await.expect(204);
    put(&tenant, "react", trigger.clone()).await;
    let held = until(&tenant, "react", |it| {
        it["error"].as_str().is_some_and(|it| it.contains("executions"))
    })
    .await;
    assert_eq!((&held["queued"], &held["fired"]), (&json!(1), &json!(0)));
    plan(10).await;
    let fired = until(&tenant, "react", |it| it["fired"] == 1).await;
    assert_eq!((&fired["error"], claim_all(&tenant.data_plane).await.len()), (&Value::Null, 1));
}

#[tokio::test]
async fn a_trigger_that_sets_itself_off_is_stopped() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    put(&tenant, "echo", json!({"event": "thing.happened"})).await;
    put(&tenant, "alarm", json!({"event": "graph.failed"})).await;
    let next = async || claim(&tenant.data_plane, json!({"wait_seconds": 30})).await.remove(0);
    deliver(&tenant.data_plane, &[event("flow", json!(1))]).await;
    let task = next().await;
    deliver(&tenant.data_plane, &[event(&text(&task["graph_id"]), json!(2))]).await;
    let echo = until(&tenant, "echo", |it| it["skipped"] == 1).await;
    assert!(text(&echo["last_skip"]).contains("set itself off") && echo["fired"] == 1, "{echo}");

    complete(&tenant.data_plane, &task, "failed").await;
    let alarm = next().await;
    assert_eq!(alarm["trigger"]["event"]["data"]["graph_id"], task["graph_id"]);
    complete(&tenant.data_plane, &alarm, "failed").await;
    assert_eq!(until(&tenant, "alarm", |it| it["skipped"] == 1).await["fired"], 1);
}

#[tokio::test]
async fn only_a_real_request_for_approval_tells_the_approvers_and_only_once() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    put(&tenant, "tell", json!({"event": "approval.requested"})).await;
    let mut forged = event("flow", json!({"url": "https://elsewhere.example"}));
    forged["type"] = "approval.requested".into();
    deliver(&tenant.data_plane, &[forged]).await;
    let refund = step("refund", json!({}));
    decide(&tenant.data_plane, &refund).await;
    let approval = text(&decide(&tenant.data_plane, &refund).await["approval_id"]);
    until(&tenant, "tell", |it| it["queued"] == 0).await;
    let told = claim_all(&tenant.data_plane)
        .await
        .iter()
        .map(|it| text(&it["trigger"]["event"]["data"]["url"]))
        .collect_vec();
    assert_eq!(told, [format!("{}/console/approvals/{approval}", serve.url())]);
}

#[tokio::test]
async fn a_loop_is_stopped_for_every_trigger_of_its_event_and_through_a_submitted_graph() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let narrowed = json!({"role": "data-plane", "business_instance_id": tenant.instance});
    let worker = serve.credential(&tenant.id, narrowed).await;
    for name in ["one", "two"] {
        put(&tenant, name, json!({"event": "graph.failed"})).await;
    }
    let next = async || claim(&worker, json!({"wait_seconds": 30})).await.remove(0);
    tenant.member.post("/v1/task-graphs", graph()).await.expect(201);
    complete(&worker, &next().await, "failed").await;
    let [first, second] = [next().await, next().await];
    assert_eq!(first["trigger"]["event"]["business_instance_id"], Value::Null);
    complete(&worker, &first, "failed").await;
    let nested = worker
        .request(Method::POST, "/v1/task-graphs")
        .header("partywall-task", text(&second["task_id"]));
    assert_eq!(Reply::to(nested.json(&graph())).await.expect(201)["trigger"], Value::Null);
    complete(&worker, &next().await, "failed").await;
    for name in ["one", "two"] {
        assert_eq!(until(&tenant, name, |it| it["skipped"] == 2).await["fired"], 1);
    }
}

#[tokio::test]
async fn the_author_of_a_triggers_workflow_cannot_approve_it_and_a_broken_one_can_be_disabled() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let author = serve.credential(&tenant.id, json!({"role": "admin", "subject": "author"})).await;
    author
        .put("/v1/definitions/flow", json!({"kind": "workflow", "name": "n", "spec": graph()}))
        .await
        .expect(200);
    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    let mut trigger = json!({"event": "thing.happened", "graph": {"workflow": "flow"}});
    tenant.admin.put("/v1/triggers/t", trigger.clone()).await.expect(200);
    deliver(&tenant.data_plane, &[event("flow", json!(1))]).await;
    let mut refund = step("refund", json!({}));
    refund["lease"] = lease(&claim(&tenant.data_plane, json!({"wait_seconds": 30})).await[0]);
    let approve = format!(
        "/v1/approvals/{}/approve",
        text(&decide(&tenant.data_plane, &refund).await["approval_id"])
    );
    for (person, status) in [(&author, 403), (&tenant.admin, 403), (&tenant.approver, 200)] {
        person.post(&approve, json!({})).await.expect(status);
    }

    author.put("/v1/definitions/flow/settings", json!({"enabled": false})).await.expect(200);
    trigger["enabled"] = false.into();
    tenant.admin.put("/v1/triggers/t", trigger).await.expect(200);
}
