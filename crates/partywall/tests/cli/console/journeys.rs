//! What people come to the console to do.

use fantoccini::key::Key;
use serde_json::json;
use uuid::Uuid;

use super::browser::Browser;
use super::{link, sample};
use crate::support::{Agent, Serve, Signal, text};

#[tokio::test]
async fn a_graph_follows_its_tasks_without_losing_the_focus() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    browser.open(&link(&serve, &tenant.id, json!({"role": "member"})).await).await;
    browser.shows("No task graphs yet").await;
    let tasks = json!([{"key": "first", "action": "a"}, {"key": "second", "action": "b", "needs": ["first"]}]);
    tenant
        .member
        .post("/v1/task-graphs", json!({"name": "Payroll", "tasks": tasks}))
        .await
        .expect(201);
    browser.shows("Payroll").await;
    browser.tab_to("Payroll").await;
    browser.press(&Key::Enter).await;
    browser.shows("1 ready").await;

    browser.tab_to("second").await;
    for (running, done) in [("1 running", "1 succeeded"), ("1 running", "2 succeeded")] {
        let claimed = tenant
            .data_plane
            .post("/v1/tasks/claim", json!({"lease_seconds": 600}))
            .await
            .expect(200);
        browser.shows(running).await;
        let task = &claimed["tasks"][0];
        let completion = json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
        tenant
            .data_plane
            .post("/v1/tasks/complete", json!({"completions": [completion]}))
            .await
            .expect(200);
        browser.shows(done).await;
    }
    assert_eq!(
        browser.focus().await.split_whitespace().collect::<Vec<_>>(),
        ["second", "b", "succeeded"]
    );
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn a_page_says_when_it_is_out_of_date_and_closes_when_its_session_ends() {
    let (mut serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    browser.open(&link(&serve, &tenant.id, json!({"subject": "visitor"})).await).await;
    browser.click("Live").await;
    browser.click("Paused").await;
    serve.stop(Signal::SIGKILL).await;
    browser.shows("Not up to date").await;
    serve.restart().await;
    browser.shows("Live").await;

    let credentials = tenant.admin.items("/v1/credentials").await;
    let own = credentials.iter().find(|it| it["subject"] == "visitor").unwrap();
    tenant.admin.delete(&format!("/v1/credentials/{}", text(&own["id"]))).await.expect(204);
    assert!(!browser.shows("no longer valid").await.contains("Acme"));
}

#[tokio::test]
async fn a_denial_is_final_and_the_audit_search_finds_it() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    sample::hold_for_approval(&tenant, "wire.*").await;
    let step = json!({"step_id": Uuid::now_v7(), "action": "wire.send", "correlation_id": "flow", "on_behalf_of": "clerk"});
    tenant.data_plane.post("/v1/decisions", step.clone()).await.expect(200);
    let inbox = format!("{}/console/approvals", serve.url());
    for (visitor, words) in [
        (json!({"role": "member"}), "An approver or an administrator decides"),
        (json!({"subject": "clerk"}), "somebody else must decide"),
        (json!({"subject": "boss"}), "Deny"),
    ] {
        browser.open(&link(&serve, &tenant.id, visitor).await).await;
        browser.open(&inbox).await;
        assert_eq!(browser.shows(words).await.contains("Comment"), words == "Deny");
    }
    browser.tab_to("Comment").await;
    // Enter must not stand for "Approve".
    browser.press(&format!("wrong account{}", &*Key::Enter)).await;
    browser.tab_to("Deny").await;
    browser.press(&Key::Enter).await;
    browser.shows("boss: wrong account").await;
    assert_eq!(tenant.data_plane.post("/v1/decisions", step).await.expect(200)["decision"], "deny");

    browser.click("Audit").await;
    browser.shows("credential.issue").await;
    browser.tab_to("Actor").await;
    browser.press(&format!(" boss {}approval.decide{}", &*Key::Tab, &*Key::Enter)).await;
    browser.shows("Clear").await;
    assert_eq!(browser.run("return document.querySelectorAll('tbody tr').length").await, 1);
    let export =
        "const button = document.querySelector('[formaction]');
         return fetch(`${button.formAction}?${new URLSearchParams(new FormData(button.form, button))}`).then((it) => it.text())";
    let sheet = text(&browser.run(export).await);
    assert!(sheet.lines().count() == 2 && sheet.contains("boss,approval.decide"), "{sheet}");
    for (query, words) in [
        ("until=2001-01-01", "No record matches"),
        ("since=2001-01-01T09:30%2B02:00&decision=DENY", "denied"),
        ("since=yesterday", "Write since as"),
    ] {
        browser.open(&format!("{}/console/audit?{query}", serve.url())).await;
        browser.shows(words).await;
    }
}

#[tokio::test]
async fn an_approver_signs_in_approves_from_the_keyboard_and_sees_the_step_run() {
    let (serve, browser) = tokio::join!(Serve::on_scratch(&[]), Browser::start());
    let tenant = serve.only_tenant().await;
    sample::hold_for_approval(&tenant, "wire.*").await;
    browser.open(serve.command(&["console"]).stdout.trim()).await;
    browser.tab_to("Approvals").await;
    browser.press(&Key::Enter).await;
    browser.shows("Nothing is waiting").await;

    let agent = Agent::start(&tenant.data_plane, &[]).await;
    let step = json!({"action": "wire.send", "correlation_id": "flow", "input": {"amount": 900}});
    let step = format!(
        "/v1/steps/{}",
        text(&agent.api.post("/v1/steps", step).await.expect(202)["step_id"])
    );
    browser.shows(r#""amount": 900"#).await;
    browser.tab_to("Approve").await;
    browser.press(&Key::Enter).await;
    browser.shows("approved").await;
    agent.api.post(&format!("{step}/resume"), json!({"wait_seconds": 100})).await.expect(201);
    browser.shows("The step was allowed").await;
    agent.api.post(&format!("{step}/outcome"), json!({"outcome": "succeeded"})).await.expect(202);
    browser.shows("succeeded").await;

    browser.click("Data planes").await;
    assert!(!browser.shows("connected\n").await.contains("disconnected\n"));
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn a_person_settles_an_unknown_step_retries_and_is_shown_an_earlier_denial() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    sample::hold_for_approval(&tenant, "wire.*").await;
    let task = sample::stopped_in_doubt(&tenant, "mail.send").await;
    browser.open(&link(&serve, &tenant.id, json!({"subject": "clerk"})).await).await;
    browser.open(&format!("{}/console/task-graphs/tasks/{task}", serve.url())).await;
    browser.shows("nobody knows").await;
    browser.click("Retry the task").await;
    browser.shows("Was mail.send done?").await;
    browser.run("document.querySelector('select').value = 'succeeded'").await;
    browser.click("Retry the task").await;
    browser.shows("ready").await;

    let lease = sample::next_lease(&tenant, "settle").await;
    assert_eq!(sample::task_step(&tenant, &lease, "mail.send").await["refusal"], "succeeded");
    let approval = text(&sample::task_step(&tenant, &lease, "wire.send").await["approval_id"]);
    browser.shows("awaiting approval").await;
    tenant
        .approver
        .post(&format!("/v1/approvals/{approval}/deny"), json!({"comment": "too much"}))
        .await
        .expect(200);
    browser.shows("approver denied").await;
    browser.click("Retry the task").await;
    browser.shows("ready").await;
    sample::task_step(&tenant, &sample::next_lease(&tenant, "settle").await, "wire.send").await;
    browser.click("Approvals").await;
    let inbox = browser.shows("Denied before").await;
    assert!(inbox.contains("too much") && inbox.contains("somebody else must decide"), "{inbox}");
    assert_eq!(browser.complaints().await, [""; 0]);
}
