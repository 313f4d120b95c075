//! Finding work that needs a person, and acting on it.

use fantoccini::key::Key;
use serde_json::{Value, json};

use super::browser::Browser;
use super::{link, operator_link, sample};
use crate::control::{claim, complete, one_task, submit};
use crate::support::Serve;

/// Posts the page's form twice at once, and gives both statuses.
async fn click_twice(browser: &Browser, action: &str) -> Value {
    let script = format!(
        "const form = document.querySelector('form[action$={action}]');
         const send = () => fetch(form.action, {{method: 'POST', body: new URLSearchParams(new FormData(form))}});
         return Promise.all([send(), send()]).then((all) => all.map((it) => it.status))"
    );
    browser.run(&script).await
}

#[tokio::test]
async fn the_one_failed_graph_among_500_is_found_retried_and_seen_to_succeed() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    let tasks = json!([{"key": "book", "action": "erp", "max_attempts": 1}, {"key": "mail", "action": "erp", "needs": ["book"]}]);
    tenant
        .member
        .post("/v1/task-graphs", json!({"name": "Clôture", "tasks": tasks}))
        .await
        .expect(201);
    let work = async |outcome| {
        let task = claim(&tenant.data_plane, json!({"actions": ["erp"], "wait_seconds": 30}))
            .await
            .remove(0);
        complete(&tenant.data_plane, &task, outcome).await;
    };
    work("failed").await;
    let others = vec![json!({"name": "Other", "tasks": one_task()}); 499];
    tenant.member.post("/v1/task-graph-batches", json!({"graphs": others})).await.expect(201);

    browser.open(&link(&serve, &tenant.id, json!({"role": "member"})).await).await;
    assert!(!browser.shows("500 in all").await.contains("Clôture"));
    browser.tab_to("Name or ID").await;
    browser.press(&format!("CLÔT{}", &*Key::Enter)).await;
    browser.shows("1 in all").await;
    browser.click("Clear").await;
    browser.shows("499 pending").await;
    browser.click("1 failed").await;
    assert!(!browser.shows("Clôture").await.contains("Other"));
    browser.click("Clôture").await;
    browser.shows("book failed").await;
    browser.click("Retry the task").await;
    browser.shows("asks for erp").await;
    work("succeeded").await;
    work("succeeded").await;
    browser.shows("2 succeeded").await;
    let timeline =
        "return [...document.querySelectorAll('#timeline .badge')].map((it) => it.innerText)";
    assert_eq!(
        browser.run(timeline).await,
        json!(["submitted", "failed", "event", "succeeded", "succeeded"])
    );

    let other = submit(&tenant.member, one_task()).await;
    browser.open(&format!("{}/console/task-graphs/{other}", serve.url())).await;
    assert_eq!(click_twice(&browser, "cancel").await, json!([200, 200]));
    browser.shows("1 cancelled").await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn an_approval_and_its_graph_lead_to_each_other_and_a_late_approver_learns_who_decided() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme").await;
    sample::hold_for_approval(&tenant, "wire.*").await;
    let graph = sample::spawning(&tenant).await;
    browser.open(&format!("{}/console/task-graphs/{graph}", serve.url())).await;
    browser.shows("Sign in").await;
    browser
        .open(&link(&serve, &tenant.id, json!({"role": "approver", "subject": "lead"})).await)
        .await;
    browser.shows("Waits for 2 tasks").await;
    browser.click("an approval").await;
    browser.shows("Task graph\nSettle invoices").await;
    browser.click("Live").await;
    assert_eq!(click_twice(&browser, "approve").await, json!([200, 200]));
    browser.click("Deny").await;
    browser.shows("lead had already approved this step").await;
    browser.click("Settle invoices").await;
    browser.shows("By lead").await;

    let late = sample::ask(&tenant, "wire.send", "flow", json!({})).await;
    browser.click("Approvals").await;
    browser.shows("Comment").await;
    tenant.approver.post(&format!("/v1/approvals/{late}/deny"), json!({})).await.expect(200);
    browser.run("document.querySelector('button.primary').click()").await;
    browser.shows("approver had already denied this step").await;

    let hidden = sample::ask(&tenant, "wire.secret", "flow", json!({})).await;
    let cedar = format!(
        r#"forbid (principal, action == Action::"approval.read", resource == approval::"{hidden}");"#
    );
    tenant.admin.put("/v1/policies/hide", json!({"cedar": cedar})).await.expect(200);
    tenant.approver.get(&format!("/v1/approvals/{hidden}")).await.problem(403);
    browser.click("Approvals").await;
    assert!(!browser.shows("Nothing is waiting").await.contains("wire.secret"));
    assert_eq!(browser.run("return document.querySelectorAll('.count').length").await, 0);
}

#[tokio::test]
async fn the_operator_filters_tenants_and_a_silent_data_plane_holds_an_unknown_number() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let (school, bank) = tokio::join!(serve.tenant("ÉCOLE"), serve.tenant("Bank"));
    serve.operator.put("/v1/plans/gold", json!({})).await.expect(200);
    assert_eq!(serve.command(&["tenant", "set-plan", "bank", "gold"]).status, 0);
    assert_eq!(serve.command(&["tenant", "suspend", "école"]).status, 0);
    let list = format!("{}/operator/tenants", serve.operator.url);
    browser.open(&format!("{list}?plan=gold")).await;
    browser.open(&operator_link(&serve)).await;
    assert!(!browser.shows(&bank.id).await.contains(&school.id));
    for query in ["find=école", "state=suspended&plan=&find="] {
        browser.open(&format!("{list}?{query}")).await;
        assert!(!browser.shows(&school.id).await.contains(&bank.id), "{query}");
    }

    bank.data_plane
        .put(&format!("/v1/data-planes/{}", uuid::Uuid::now_v7()), json!({}))
        .await
        .expect(204);
    let silence = "UPDATE tenancy.data_planes SET reported_at = '2020-02-03 04:05:06Z'";
    serve.sql().await.batch_execute(silence).await.unwrap();
    browser.open(&link(&serve, &bank.id, json!({})).await).await;
    browser.click("Data planes").await;
    browser.shows("unknown since 2020-02-03 04:05:06").await;
}
