//! Rules, the published horizon, row expiry and sweeps.

use serde_json::{Value, json};

use super::{count, printed, refused, rows_of};
use crate::control::{
    REQUIRE_APPROVAL, claim, complete, decide, each, event, lease, one_task, step, submit,
};
use crate::support::{Agent, Serve, Signal, Tenant, eventually, text};

fn rule<'a>(horizon: &'a Value, dataset: &str) -> &'a Value {
    horizon["datasets"].as_array().unwrap().iter().find(|rule| rule["dataset"] == dataset).unwrap()
}

async fn deliver(tenant: &Tenant, events: &[Value]) -> Vec<Value> {
    let receipts =
        tenant.data_plane.post("/v1/events", json!({"events": events})).await.expect(200);
    each(receipts["results"].as_array().unwrap(), "status")
}

async fn counted(tenant: &Tenant) -> Value {
    tenant.admin.items("/v1/entitlements").await[0]["used"]["events"].clone()
}

fn sweep(serve: &Serve, args: &[&str]) -> Value {
    printed(
        serve.command(
            &[&["sweep", "--policy", "legal/42 '; --", "--format", "json"], args].concat(),
        ),
        0,
    )
}

#[tokio::test]
async fn the_horizon_is_published_once_backups_are_declared_and_rules_keep_within_bounds() {
    let serve = Serve::on_scratch(&[]).await;
    let tenant = serve.only_tenant().await;
    let horizon = tenant.member.get("/v1/retention").await.expect(200);
    assert_eq!(horizon["erasure_horizon_days"], Value::Null);
    assert_eq!(rule(&horizon, "events")["declared_by"], "platform");

    printed(serve.command(&["retention", "backups", "--days", "14"]), 0);
    printed(serve.command(&["retention", "bounds", "7", "400"]), 0);
    for days in [6, 401] {
        let detail =
            tenant.admin.put("/v1/retention/events", json!({"days": days})).await.problem(422);
        assert!(detail.contains("from 7 to 400"), "{detail}");
    }
    tenant.member.put("/v1/retention/events", json!({"days": 7})).await.problem(403);
    let horizon = tenant.admin.put("/v1/retention/events", json!({"days": 7})).await.expect(200);
    assert_eq!(horizon["erasure_horizon_days"], 14);
    assert_eq!(
        *rule(&horizon, "events"),
        json!({"dataset": "events", "retention_days": 7, "declared_by": "tenant", "gone_after_days": 22})
    );
    assert_eq!(
        rule(&serve.operator.get("/v1/retention").await.expect(200), "events")["retention_days"],
        30
    );
    refused(serve.command(&["retention", "bounds", "8", "400"]), "keeps events for 7 days");
}

#[tokio::test]
async fn the_control_plane_expires_old_rows_itself_and_a_redelivery_stays_a_duplicate() {
    let mut serve = Serve::on_scratch(&[]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    let old: Vec<_> = (0..300).map(|n| event("old", json!(n))).collect();
    deliver(&tenant, &old).await;
    submit(&tenant.admin, one_task()).await;
    complete(&tenant.data_plane, &claim(&tenant.data_plane, json!({})).await[0], "succeeded").await;
    let unfinished = submit(&tenant.admin, one_task()).await;
    let ageing = "
        UPDATE runtime.events SET received_at = now() - interval '31 days';
        UPDATE runtime.task_graphs SET created_at = now() - interval '31 days';
        UPDATE audit.records SET time = now() - interval '31 days'";
    sql.batch_execute(ageing).await.unwrap();
    deliver(&tenant, &[event("young", json!(0))]).await;
    let audited = count(&sql, "audit.records").await;
    sql.batch_execute("UPDATE retention.substrate SET expired_at = now() - interval '1 day'")
        .await
        .unwrap();
    serve.restart().await;

    let expired = async || (count(&sql, "runtime.task_graphs").await == 1).then_some(());
    eventually("the finished graph expires", expired).await;
    assert_eq!(each(&tenant.admin.items("/v1/task-graphs").await, "id"), [json!(unfinished)]);
    assert_eq!(count(&sql, "audit.records WHERE action <> 'retention.expire'").await, audited);
    assert_eq!(deliver(&tenant, &old).await, vec![json!("duplicate"); 300]);
    assert_eq!(each(&tenant.admin.items("/v1/events").await, "correlation_id"), ["young"]);
    assert_eq!(counted(&tenant).await, 301);
}

#[tokio::test]
async fn a_removed_events_id_is_forgotten_unless_an_agent_may_still_send_it() {
    let serve = Serve::on_scratch(&[]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    let pass = async |days: u32| {
        let ageing = format!(
            "UPDATE runtime.events SET received_at = received_at - interval '{days} days';
             UPDATE retention.removed_events
             SET received_at = received_at - interval '{days} days', removed_at = removed_at - interval '{days} days';
             UPDATE tenancy.data_planes SET reported_at = reported_at - interval '{days} days'"
        );
        sql.batch_execute(&ageing).await.unwrap();
        assert_eq!(
            serve.operator.post("/v1/expiry", json!({})).await.expect(200)["postponed"],
            json!([])
        );
        count(&sql, "retention.removed_events").await
    };
    let never_sent = event("late", json!(0));
    deliver(&tenant, &[event("before", json!(0))]).await;
    pass(3).await;
    let mut agent = Agent::start(&tenant.data_plane, &[]).await;
    let kept = agent.emit("kept", json!(0)).await;
    agent.drained().await;
    agent.restart().await;
    agent.connected().await;
    agent.stop(Signal::SIGKILL).await;
    let plane = tenant.admin.items("/v1/data-planes").await.remove(0);
    assert_eq!(plane["report"]["first_event_id"], kept);
    pass(3).await;
    deliver(&tenant, &[event("after", json!(0))]).await;
    // More than one batch.
    let bulk = "INSERT INTO retention.removed_events SELECT $1, gen_random_uuid(), now() FROM generate_series(1, 5000)";
    sql.execute(bulk, &[&tenant.id]).await.unwrap();
    assert_eq!(pass(29).await, 5002);
    assert_eq!(pass(2).await, 3);
    assert_eq!(pass(1000).await, 1, "the absent agent holds on to what it may repeat, and no more");

    // A lost audit trail makes the agent send again all that it keeps.
    sql.batch_execute("UPDATE audit.records SET hash = sha256(hash)").await.unwrap();
    agent.restart().await;
    let resent = async || {
        (count(&sql, "runtime.events WHERE type = 'control_plane.gone_back'").await > 0)
            .then_some(())
    };
    eventually("the agent has sent its events again", resent).await;
    assert_eq!(count(&sql, "runtime.events WHERE correlation_id = 'kept'").await, 0);
    assert_eq!(deliver(&tenant, &[never_sent]).await, ["accepted"]);

    agent.stop(Signal::SIGKILL).await;
    let path = format!("/v1/data-planes/{}", text(&plane["id"]));
    for (report, left) in [(json!({}), 1), (json!({"first_event_id": uuid::Uuid::max()}), 0)] {
        tenant.data_plane.put(&path, report).await.expect(204);
        assert_eq!(pass(0).await, left);
    }
}

#[tokio::test]
async fn a_sweep_records_what_it_removed_and_a_dry_run_changes_nothing() {
    let serve = Serve::on_scratch(&[]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    let events: Vec<_> = (0..400).map(|n| event("flow", json!(n))).collect();
    deliver(&tenant, &events).await;
    let instance =
        json!({"name": "other", "deployment_mode": "cloud", "data_plane_operator": "customer"});
    let other =
        tenant.admin.post("/v1/instances", instance).await.expect(201)["business_instance_id"]
            .clone();
    let data_plane = serve
        .credential(&tenant.id, json!({"role": "data-plane", "business_instance_id": other}))
        .await;
    data_plane.post("/v1/events", json!({"events": [event("kept", json!(0))]})).await.expect(200);

    let before = rows_of(&sql, &tenant.id).await;
    let dry = sweep(&serve, &["events", "--instance", &tenant.instance, "--dry-run"]);
    assert_eq!((&dry["removed"], &dry["dry_run"]), (&json!(400), &json!(true)));
    assert_eq!(rows_of(&sql, &tenant.id).await, before);
    refused(
        serve.command(&["sweep", "events", "--policy", "p", "--instance", "absent"]),
        "names no instance",
    );

    let swept = sweep(&serve, &["events", "--instance", &tenant.instance]);
    assert_eq!(serve.operator.items("/v1/sweeps").await, std::slice::from_ref(&swept));
    assert_eq!(
        (&swept["dataset"], &swept["policy_reference"]),
        (&json!("events"), &json!("legal/42 '; --"))
    );
    let listed =
        format!("/v1/tenants/{}/sweeps/{}/identifiers?limit=70", tenant.id, text(&swept["id"]));
    assert_eq!(each(&serve.operator.items(&listed).await, "identifier"), each(&events, "event_id"));
    assert_eq!(deliver(&tenant, &events).await, vec![json!("duplicate"); 400]);
    assert_eq!(each(&tenant.admin.items("/v1/events").await, "correlation_id"), ["kept"]);

    sweep(&serve, &["usage"]);
    assert_eq!(count(&sql, "metering.usage").await, 0);
    assert_eq!(counted(&tenant).await, 401, "a sweep does not refill the quota");
}

#[cfg(feature = "fleet")]
#[tokio::test]
async fn sweeping_each_dataset_leaves_the_neighbour_and_open_work_alone() {
    let serve = Serve::pooled().await;
    let (tenant, neighbour, sql) =
        (serve.tenant("a").await, serve.tenant("b").await, serve.sql().await);
    super::furnish(&serve, &tenant, "mark").await;
    super::furnish(&serve, &neighbour, "mark").await;
    let theirs = rows_of(&sql, &neighbour.id).await;
    let removed = ["events", "executions", "usage", "audit"]
        .map(|it| sweep(&serve, &[it, "--tenant", &tenant.id])["removed"].clone());
    assert_eq!(removed[..3], [5, 0, 2], "the graph has a task to go, and the step awaits approval");
    assert_eq!(
        each(&tenant.admin.items("/v1/audit").await, "action"),
        ["audit.remove", "retention.sweep"]
    );
    assert_eq!(rows_of(&sql, &neighbour.id).await, theirs);
}

#[tokio::test]
async fn redeliveries_that_race_with_sweeps_are_counted_once() {
    let serve = Serve::on_scratch(&[]).await;
    let tenant = serve.only_tenant().await;
    let sweeps = format!("/v1/tenants/{}/sweeps", tenant.id);
    for _ in 0..25 {
        let events: Vec<_> = (0..20).map(|n| event("flow", json!(n))).collect();
        deliver(&tenant, &events).await;
        let swept =
            serve.operator.post(&sweeps, json!({"dataset": "events", "policy_reference": "p"}));
        let again = || async {
            for _ in 0..3 {
                assert_eq!(deliver(&tenant, &events).await, vec![json!("duplicate"); 20]);
            }
        };
        assert_eq!(tokio::join!(swept, again(), again()).0.expect(200)["removed"], 20);
    }
    assert_eq!(counted(&tenant).await, 500);
}

#[tokio::test]
async fn only_the_operator_lowers_audit_retention_and_a_parked_tasks_steps_never_expire() {
    let serve = Serve::on_scratch(&[]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    let keep =
        async |days: u32| tenant.admin.put("/v1/retention/audit", json!({"days": days})).await;
    assert!(keep(1).await.problem(403).contains("only the operator"));
    keep(500).await.expect(200);
    keep(499).await.problem(403);
    printed(serve.command(&["retention", "set", "audit", "90", "--tenant", &tenant.id]), 0);
    assert_eq!(rule(&keep(90).await.expect(200), "audit")["retention_days"], 90);

    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    let graph = submit(&tenant.admin, one_task()).await;
    let task = claim(&tenant.data_plane, json!({})).await.remove(0);
    for action in ["send", "refund"] {
        let mut step = step(action, json!({}));
        step["lease"] = lease(&task);
        decide(&tenant.data_plane, &step).await;
    }
    let ageing = "UPDATE runtime.task_graphs SET created_at = '2020-01-01'; UPDATE policy.steps SET created_at = '2020-01-01'";
    sql.batch_execute(ageing).await.unwrap();
    printed(serve.command(&["retention", "expire"]), 0);
    assert_eq!(count(&sql, "policy.steps").await, 2);
    tenant.admin.post(&format!("/v1/task-graphs/{graph}/cancel"), json!({})).await.expect(200);
    printed(serve.command(&["retention", "expire"]), 0);
    assert_eq!((count(&sql, "policy.steps").await, count(&sql, "policy.approvals").await), (0, 0));
}
