//! Steps: intent, live decision, and one event at the end.

use serde_json::{Value, json};

use super::{Planes, each, keyed};
use crate::support::{eventually, text};

const NEEDS_APPROVAL: &str = r#"context.action == "wire.send" && !context.approved"#;

fn ask(action: &str, flow: &str) -> Value {
    json!({"action": action, "correlation_id": flow})
}

#[tokio::test]
async fn a_step_ends_in_one_event_whatever_is_repeated() {
    let planes = Planes::start(&[]).await;
    let (api, send) = (&planes.agent.api, ask("mail.send", "a"));
    let step = keyed(api, "/v1/steps", "k", &send).await.expect(201);
    let again = keyed(api, "/v1/steps", "k", &send).await.expect(201);
    assert_eq!(again["step_id"], step["step_id"]);
    assert_eq!((&step["resumed"], &again["resumed"]), (&json!(false), &json!(true)));
    assert!(
        keyed(api, "/v1/steps", "k", &ask("other", "a"))
            .await
            .problem(409)
            .contains("different step")
    );

    let first = planes.report(&step, "succeeded").await.expect(202);
    assert_eq!(planes.report(&step, "succeeded").await.expect(202), first);
    assert!(planes.report(&step, "failed").await.problem(409).contains("another outcome"));
    assert_eq!(keyed(api, "/v1/steps", "k", &send).await.expect(409)["state"], "succeeded");

    let failing = planes.step("mail.send", "a").await.expect(201);
    planes.report(&failing, "failed").await.expect(202);
    planes.forbid(r#"context.action == "wire.send""#).await;
    let rejected = planes.step("wire.send", "a").await.expect(403);
    assert!(planes.report(&rejected, "succeeded").await.problem(409).contains("not allowed"));

    let events = planes.flow("a").await;
    assert_eq!(each(&events, "/type"), ["step.succeeded", "step.failed", "step.rejected"]);
    assert_eq!(each(&events, "/data/step_id"), each(&[step, failing, rejected], "/step_id"));
    assert_eq!(events[0]["event_id"], first["event_id"]);
    assert_eq!(planes.agent.status().await["buffer_bytes"], 0);
}

#[tokio::test]
async fn an_outage_pauses_side_effects_and_lets_listed_reads_go_on() {
    let planes = Planes::start(&["--read-only", "crm.read.*"]).await;
    let in_flight = planes.step("mail.send", "a").await.expect(201);
    let repeated =
        keyed(&planes.agent.api, "/v1/steps", "k", &ask("mail.send", "b")).await.expect(201);
    planes.forbid(r#"context.action == "crm.read.secrets""#).await;
    planes.step("crm.read.secrets", "c").await.expect(403);
    planes.outage().await;

    let paused = planes.step("mail.send", "a").await;
    assert_eq!(
        (paused.status, &paused.json["type"]),
        (503, &json!("urn:partywall:problem:paused"))
    );
    let claim = json!({"action": "mail.send", "correlation_id": "a", "read_only": true});
    planes.agent.api.post("/v1/steps", claim).await.problem(422);
    // A decision from before the outage is not used again.
    keyed(&planes.agent.api, "/v1/steps", "k", &ask("mail.send", "b")).await.problem(503);
    let resume = format!("/v1/steps/{}/resume", text(&repeated["step_id"]));
    planes.agent.api.post(&resume, json!({})).await.problem(503);
    assert_eq!(planes.agent.status().await["open_steps"], 2);

    planes.report(&in_flight, "succeeded").await.expect(202);
    let read = planes.step("crm.read.contacts", "a").await.expect(201);
    planes.report(&read, "succeeded").await.expect(202);

    let patient = json!({"action": "mail.send", "correlation_id": "d", "wait_seconds": 120});
    let (waited, ()) = tokio::join!(planes.agent.api.post("/v1/steps", patient), async {
        planes.step("mail.send", "a").await.problem(503);
        planes.wire.mend();
    });
    waited.expect(201);
    let events = planes.flow("a").await;
    assert_eq!(each(&events, "/data/action"), ["mail.send", "crm.read.contacts"]);
    assert_eq!(each(&events, "/data/undecided"), [Value::Null, json!(true)]);
}

#[tokio::test]
async fn a_lost_decision_allows_nothing_and_a_key_resumes_it() {
    let planes = Planes::start(&[]).await;
    planes.wire.lose_reply_to("POST /v1/decisions");
    let lost = planes.step("mail.send", "unkeyed").await.expect(503);
    let events = planes.flow("unkeyed").await;
    assert_eq!(each(&events, "/type"), ["step.rejected"]);
    assert_eq!(events[0]["data"]["step_id"], lost["step_id"]);

    planes.agent.connected().await;
    planes.wire.lose_reply_to("POST /v1/decisions");
    let lost =
        keyed(&planes.agent.api, "/v1/steps", "k", &ask("mail.send", "keyed")).await.expect(503);
    planes.report(&lost, "succeeded").await.problem(409);
    planes.agent.connected().await;
    let step =
        keyed(&planes.agent.api, "/v1/steps", "k", &ask("mail.send", "keyed")).await.expect(201);
    assert_eq!((&step["step_id"], &step["resumed"]), (&lost["step_id"], &json!(false)));
}

#[tokio::test]
async fn a_restart_ends_open_steps_without_guessing() {
    let mut planes = Planes::start(&[]).await;
    let allowed =
        keyed(&planes.agent.api, "/v1/steps", "allowed", &ask("mail.send", "a")).await.expect(201);
    planes.wire.lose_reply_to("POST /v1/decisions");
    let undecided = keyed(&planes.agent.api, "/v1/steps", "undecided", &ask("mail.send", "a"))
        .await
        .expect(503);
    planes.outage().await;
    planes.agent.restart().await;
    planes.agent.restart().await;

    let api = &planes.agent.api;
    assert_eq!(
        keyed(api, "/v1/steps", "allowed", &ask("mail.send", "a")).await.expect(409)["state"],
        "unknown"
    );
    for _ in 0..2 {
        assert_eq!(planes.report(&allowed, "succeeded").await.expect(202)["state"], "unknown");
    }
    planes.reconnect().await;
    let afresh = keyed(api, "/v1/steps", "undecided", &ask("mail.send", "a")).await.expect(201);
    assert_ne!(afresh["step_id"], undecided["step_id"]);
    let events = planes.flow("a").await;
    assert_eq!(each(&events, "/type"), ["step.unknown", "step.rejected", "step.reported_late"]);
    assert_eq!(
        each(&events, "/data/step_id"),
        each(&[allowed.clone(), undecided, allowed], "/step_id")
    );
    assert_eq!(events[2]["data"]["outcome"], "succeeded");
}

#[tokio::test]
async fn a_step_past_its_deadline_is_unknown_even_if_policy_has_turned() {
    let planes = Planes::start(&[]).await;
    let brief = json!({"action": "mail.send", "correlation_id": "a", "timeout_seconds": 1});
    planes.agent.api.post("/v1/steps", brief).await.expect(201);
    planes.agent.until("open_steps", 0).await;
    assert_eq!(each(&planes.flow("a").await, "/type"), ["step.unknown"]);

    let step = keyed(&planes.agent.api, "/v1/steps", "k", &ask("wire.send", "b")).await.expect(201);
    planes.forbid(r#"context.action == "wire.send""#).await;
    keyed(&planes.agent.api, "/v1/steps", "k", &ask("wire.send", "b")).await.problem(403);
    planes.report(&step, "succeeded").await.expect(202);
    assert_eq!(each(&planes.flow("b").await, "/type"), ["step.succeeded"]);
}

#[tokio::test]
async fn a_step_awaiting_approval_survives_a_restart() {
    let mut planes = Planes::start(&[]).await;
    planes.forbid(NEEDS_APPROVAL).await;
    let approved = planes.step("wire.send", "a").await.expect(202);
    let denied =
        keyed(&planes.agent.api, "/v1/steps", "k", &ask("wire.send", "a")).await.expect(202);
    planes.report(&approved, "succeeded").await.problem(409);
    planes.agent.restart().await;
    planes.agent.connected().await;

    let decide = async |step: &Value, verb| {
        let path = format!("/v1/approvals/{}/{verb}", text(&step["approval_id"]));
        planes.tenant.approver.post(&path, json!({})).await.expect(200);
    };
    let (api, path) = (&planes.agent.api, format!("/v1/steps/{}", text(&approved["step_id"])));
    assert_eq!(api.get(&path).await.expect(200)["state"], "awaiting_approval");
    let resume = format!("{path}/resume");
    api.post(&resume, json!({})).await.expect(202);
    let (resumed, ()) =
        tokio::join!(api.post(&resume, json!({"wait_seconds": 120})), decide(&approved, "approve"));
    planes.report(&resumed.expect(201), "succeeded").await.expect(202);
    decide(&denied, "deny").await;
    for _ in 0..2 {
        assert!(
            keyed(api, "/v1/steps", "k", &ask("wire.send", "a"))
                .await
                .problem(403)
                .contains("denied")
        );
    }
    assert_eq!(each(&planes.flow("a").await, "/type"), ["step.succeeded", "step.rejected"]);
}

#[tokio::test]
async fn an_approval_that_lapses_ends_its_step_with_no_caller() {
    let serve = crate::support::Serve::on_scratch(&["--pooled", "--approval-seconds", "1"]).await;
    let planes = Planes::on(serve, &[], |_, _| {}).await;
    planes.forbid(NEEDS_APPROVAL).await;
    planes.step("wire.send", "a").await.expect(202);
    let ended = eventually("the step ends", async || planes.flow("a").await.pop()).await;
    assert_eq!(ended["type"], "step.rejected");
}
