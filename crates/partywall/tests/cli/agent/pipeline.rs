//! The examples `invoices` and `chat`, as they are shipped, while each process is killed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::python::client;
use super::{Planes, each, stand_in};
use crate::support::{Process, Reply, Serve, Signal, eventually, finish, free_port, text};

const INVOICES: u64 = 150;

fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(path)
}

/// Every third invoice is overpaid, and two by so much that a person must agree.
fn overpaid(number: u64) -> u64 {
    match number {
        40 | 140 => 50_000,
        _ if number.is_multiple_of(3) => 100 + number,
        _ => 0,
    }
}

fn refunds(billing: &Path) -> Vec<Value> {
    let files = std::fs::read_dir(billing.join("refunds")).into_iter().flatten();
    files
        .map(|it| {
            serde_json::from_slice(&std::fs::read(it.unwrap().path()).unwrap()).unwrap_or_default()
        })
        .collect()
}

async fn webhook(planes: &Planes) {
    let event =
        json!({"specversion": "1.0", "id": "1", "source": "/billing", "type": "invoices.ready"});
    let edge = planes.agent.edge.as_ref().unwrap().with_token("billing-token");
    let request = edge.request(reqwest::Method::POST, "/v1/edge/billing");
    Reply::to(
        request.header("content-type", "application/cloudevents+json").body(event.to_string()),
    )
    .await
    .expect(202);
}

#[tokio::test]
async fn the_pipeline_runs_from_a_webhook_to_its_summary_while_every_process_is_killed() {
    let mut planes = Planes::on(Serve::pooled().await, &["--edge", "edge.toml"], |home, tenant| {
        let sources = "[sources.billing]\nkind = 'cloudevents'\ntoken_file = 'billing'";
        home.file("edge.toml", &format!("tenant_id = '{}'\n{sources}", tenant.id));
        home.file("billing", "billing-token");
        home.listen = format!("127.0.0.1:{}", free_port());
    })
    .await;
    let (admin, agent_url) = (planes.tenant.admin.clone(), planes.agent.api.url.clone());
    let mut setup = Command::new(example("invoices/setup.sh"));
    let stored = finish(
        setup
            .env("URL", &admin.url)
            .env("TOKEN", admin.token.as_ref().unwrap())
            .env("no_proxy", "*"),
    );
    assert_eq!(stored.status, 0, "{stored:?}");
    let tell =
        serde_json::from_slice(&std::fs::read(example("chat/trigger.json")).unwrap()).unwrap();
    admin.put("/v1/triggers/tell-approvers", tell).await.expect(200);
    // The real night must not come in the middle of the test.
    let (sql, nightly) = (
        planes.serve.sql().await,
        "UPDATE runtime.triggers SET due_at = due_at + $1::text::interval WHERE cron IS NOT NULL",
    );
    sql.execute(nightly, &[&"1 day"]).await.unwrap();

    let (billing, chat) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let invoice = |n| json!({"id": n, "due_cents": 1000, "paid_cents": 1000 + overpaid(n)});
    std::fs::write(
        billing.path().join("invoices.json"),
        (0..INVOICES).map(invoice).collect::<Value>().to_string(),
    )
    .unwrap();
    let heard = Arc::clone(&chat);
    let chat_url = stand_in(
        axum::Router::new().fallback(async move |body: String| heard.lock().unwrap().push(body)),
    )
    .await;
    let worker = |name: &str| {
        let mut command = Command::new("python3");
        command
            .arg(example(name).join("worker.py"))
            .env("PYTHONPATH", client("src"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("PARTYWALL_AGENT_URL", &agent_url).env("BILLING", billing.path());
        Process::spawn(command.env("CHAT_WEBHOOK_URL", &chat_url).env("no_proxy", "*"))
    };
    let (mut invoices, _teller) = (worker("invoices"), worker("chat"));
    let paid = async |count: usize| {
        eventually("refunds are paid", async || {
            (refunds(billing.path()).len() >= count).then_some(())
        })
        .await
    };

    planes.serve.stop(Signal::SIGKILL).await;
    webhook(&planes).await;
    planes.agent.restart().await;
    webhook(&planes).await;
    planes.serve.restart().await;
    paid(3).await;
    invoices.stop(Signal::SIGKILL).await;
    invoices = worker("invoices");
    paid(15).await;
    planes.agent.restart().await;
    paid(30).await;
    planes.serve.restart().await;

    let asked = eventually("two refunds wait", async || {
        Some(planes.pending().await).filter(|it| it.len() == 2)
    })
    .await;
    assert_eq!(each(&asked, "/graph_name"), ["Settle invoices"; 2]);
    invoices.stop(Signal::SIGKILL).await;
    let _invoices = worker("invoices");
    for approval in &asked {
        let link = format!("{}/console/approvals/{}", admin.url, text(&approval["id"]));
        eventually("the chat has the link", async || {
            chat.lock().unwrap().iter().any(|it| it.contains(&link)).then_some(())
        })
        .await;
        assert!(!refunds(billing.path()).contains(&approval["input"]));
        planes.decide(&approval["id"], "approve").await.expect(200);
    }

    let settled = async |runs: usize| {
        let succeeded = async || {
            Some(admin.items("/v1/task-graphs?state=succeeded&search=settle").await)
                .filter(|it| it.len() == runs)
        };
        eventually("the pipeline has succeeded", succeeded).await
    };
    assert_eq!(each(&settled(1).await, "/trigger"), ["invoices-on-webhook"]);
    let expected = (0..INVOICES)
        .filter(|n| overpaid(*n) > 0)
        .map(|n| json!({"invoice": n, "cents": overpaid(n)}));
    let by_invoice = refunds(billing.path()).into_iter().sorted_by_key(|it| it["invoice"].as_u64());
    assert_eq!(by_invoice.collect_vec(), expected.collect_vec());
    planes.agent.drained().await;
    let summary =
        json!({"invoices": INVOICES, "refunded_cents": (0..INVOICES).map(overpaid).sum::<u64>()});
    assert_eq!(each(&admin.items("/v1/events?type=invoices.settled").await, "/data"), [summary]);

    sql.execute(nightly, &[&"-2 days -1 hour"]).await.unwrap();
    assert_eq!(each(&settled(2).await, "/trigger"), ["invoices-on-webhook", "invoices-nightly"]);
    assert_eq!(admin.items("/v1/task-graphs?search=settle").await.len(), 2);
    assert_eq!(admin.items("/v1/approvals").await.len(), 2, "the second run refunds nothing");
}
