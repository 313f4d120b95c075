//! What is asked is what is decided, and what is stored.

use reqwest::Method;
use serde_json::json;

use super::worker::{Attempt, REFUNDS_NEED_APPROVAL};
use super::{AgentHome, Planes};
use crate::support::{Api, Reply, Serve};

async fn send(api: &Api, path: &str, body: &str) -> Reply {
    Reply::to(api.request(Method::POST, path).body(body.to_owned())).await
}

#[tokio::test]
async fn an_unknown_member_or_parameter_is_refused_by_name() {
    let planes = Planes::start(&[]).await;
    let api = &planes.agent.api;
    let step = json!({"action": "a", "correlation_id": "a", "requires_approval": true});
    assert!(api.post("/v1/steps", step).await.problem(422).contains("`requires_approval`"));
    for value in [r#"{"n": 1e400}"#, r#"["\ud800"]"#, "1"] {
        let event = format!(r#"{{"type": "t", "correlation_id": "a", "payload": {value}}}"#);
        assert!(
            send(api, "/v1/events", &event).await.problem(422).contains("`payload`"),
            "{value}"
        );
    }
    for path in ["/v1/status?wait=1", "/v1/parked?wait=1", "/metrics?wait=1"] {
        assert!(api.get(path).await.problem(400).contains("`wait`"));
    }
    let event = json!({"type": "t", "correlation_id": "a", "tenant_id": "other"});
    api.post("/v1/events?dry_run=true", event.clone()).await.problem(400);
    api.post("/v1/events?tenant_id=other", event).await.expect(202);
    assert_eq!(planes.flow("a").await.len(), 1);
}

#[tokio::test]
async fn no_spelling_of_an_action_or_an_amount_gets_around_a_rule() {
    let planes = Planes::start(&[]).await;
    planes.forbid(REFUNDS_NEED_APPROVAL).await;
    let ask = async |action: &str, input: &str| {
        let step = format!(r#"{{"action": "{action}", "correlation_id": "a", "input": {input}}}"#);
        send(&planes.agent.api, "/v1/steps", &step).await
    };
    for action in ["Refund", "refund ", " REFUND", "re fund", r"refund\u00a0", r"re\u200bfund"] {
        assert!(
            ask(action, r#"{"cents": 999999}"#).await.problem(403).contains("`refund`"),
            "{action}"
        );
    }
    ask("refunds.list", "{}").await.expect(201);
    for input in [r#"{"cents":999999,"cents":1}"#, r#"{"cents":1,"to":[{"a":1,"\u0061":2}]}"#] {
        assert!(ask("refund", input).await.problem(422).contains("twice"));
    }
    for (cents, status) in [
        ("10000.0000000000000001", 403),
        ("1.00000000000000000001e4", 403),
        ("10000.0", 201),
        ("1e4", 201),
        ("10001", 202),
    ] {
        ask("refund", &format!(r#"{{"cents": {cents}}}"#)).await.expect(status);
    }
    ask("refund", r#"{"cents": 1, "wei": 123456789012345678901234567890}"#).await.expect(201);

    planes
        .forbid(r#"context.action like "wire.*" || ["mail.Send", "sms"].contains(context.action)"#)
        .await;
    for (action, status) in
        [("Wire.send", 403), ("wire .send", 403), ("mail.send", 403), ("SMS", 403), ("Wired", 201)]
    {
        ask(action, "{}").await.expect(status);
    }
    let platforms = r#"forbid (principal, action == Action::"step", resource) when { context.action == "erase" };"#;
    planes.serve.operator.put("/v1/policies/erase", json!({"cedar": platforms})).await.expect(200);
    planes.forbid(r#"context.action == "Erase" && context.approved"#).await;
    assert!(ask("Erase", "{}").await.problem(403).contains("platform"));
}

#[tokio::test]
async fn a_read_that_policy_last_refused_stays_refused_in_an_outage() {
    let mut planes = Planes::start(&["--read-only", "crm.read.*"]).await;
    let read = async |planes: &Planes, action: &str, id: u8| {
        let step = json!({"action": action, "correlation_id": "a", "input": {"id": id}});
        planes.agent.api.post("/v1/steps", step).await.status
    };
    planes.forbid(r#"context.action == "crm.read.freed""#).await;
    assert_eq!(read(&planes, "crm.read.freed", 0).await, 403);
    planes.forbid(
        r#"context.action == "crm.read.secrets" || (context.action == "crm.read.pay" && !context.approved)
           || (context.input has id && context.input.id == 13)"#,
    ).await;
    let asked = [
        ("crm.read.freed", 0),
        ("crm.read.secrets", 0),
        ("crm.read.pay", 0),
        ("crm.read.one", 13),
        ("crm.read.one", 1),
    ];
    for ((action, id), status) in asked.into_iter().zip([201, 403, 202, 403, 201]) {
        assert_eq!(read(&planes, action, id).await, status, "{action}");
    }
    planes.outage().await;
    planes.agent.restart().await;
    let more = [("crm.read.Secrets", 7), ("crm.read.new", 0)];
    for ((action, id), status) in
        asked.into_iter().chain(more).zip([201, 403, 503, 403, 201, 403, 201])
    {
        assert_eq!(read(&planes, action, id).await, status, "{action} in the outage");
    }
}

#[tokio::test]
async fn a_tasks_error_leaves_the_data_plane_without_its_credentials() {
    let with_secret =
        |home: &mut AgentHome, _: &_| home.env.push(("BANK_API_KEY", "sk-0042".into()));
    let planes = Planes::on(Serve::pooled().await, &[], with_secret).await;
    planes.submit_task(json!({})).await;
    let attempt = Attempt::claim(&planes.agent).await;
    let mut completion = attempt.lease();
    (completion["outcome"], completion["error"]) =
        ("failed".into(), "postgres://app:hunter2@db/x refused sk-0042".into());
    planes
        .agent
        .api
        .post("/v1/tasks/complete", json!({"completions": [completion]}))
        .await
        .expect(200);
    assert_eq!(planes.task_of(&attempt).await["error"], "postgres://***@db/x refused ***");
}
