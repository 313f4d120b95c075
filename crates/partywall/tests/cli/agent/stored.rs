//! Journals found at a start: a large one, and one written by the first version.

use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use super::worker::Attempt;
use super::{Planes, each, keyed, setting};
use crate::fixtures;
use crate::support::{Agent, AgentHome, Reply, Serve, Wire, eventually, text};

const MOST_MEMORY_KB: u64 = 64_000;
/// Over what an agent with an empty journal takes.
const MOST_GROWTH_KB: u64 = 24_000;

fn peak_memory_kb(agent: &Agent) -> u64 {
    agent.process.memory_kb("VmHWM:")
}

/// By default there are fewer than a million events, but still more bytes than the agent may keep in memory.
#[tokio::test]
async fn memory_does_not_grow_with_what_is_held() {
    let (count, data_bytes) =
        (setting("PARTYWALL_HELD_EVENTS", 40_000), setting("PARTYWALL_HELD_DATA_BYTES", 1800));
    let per_request = setting("PARTYWALL_HELD_BATCH", 250);
    let mut planes = Planes::start(&[]).await;
    planes.outage().await;
    let empty = peak_memory_kb(&planes.agent);
    let event = json!({"type": "thing.happened", "correlation_id": "a", "data": "x".repeat(data_bytes as usize)});
    let batch = json!({"events": vec![event; per_request as usize]}).to_string();
    for _ in 0..count / per_request {
        Reply::to(planes.agent.api.request(Method::POST, "/v1/events/batch").body(batch.clone()))
            .await
            .expect(202);
    }
    let (filling, killed) = (peak_memory_kb(&planes.agent), Instant::now());
    planes.agent.restart().await;
    let (status, restart) = (planes.agent.status().await, killed.elapsed());
    assert_eq!(status["held"], count);
    assert!(status["buffer_bytes"].as_u64().unwrap() > MOST_MEMORY_KB * 1024);
    let restarted = peak_memory_kb(&planes.agent);

    planes.wire.mend();
    let mut held = count;
    while held > 0 {
        let fewer = async || planes.agent.status().await["held"].as_u64().filter(|now| *now < held);
        held = eventually("more events are delivered", fewer).await;
    }
    let delivering = peak_memory_kb(&planes.agent);
    let stored: i64 = planes
        .serve
        .sql()
        .await
        .query_one("SELECT count(*) FROM runtime.events", &[])
        .await
        .unwrap()
        .get(0);
    assert_eq!(stored.unsigned_abs(), count);
    println!(
        "{count} events in {} bytes: restart in {restart:.2?}; peak kB: empty {empty}, filling {filling}, restarted {restarted}, delivering {delivering}",
        status["buffer_bytes"]
    );
    let peak = filling.max(delivering);
    assert!(peak < empty + MOST_GROWTH_KB, "{peak} kB");
    // Most of an unoptimised build's memory is its own code.
    assert!(cfg!(debug_assertions) || peak < MOST_MEMORY_KB, "{peak} kB");
}

/// The fixture is never written again. Every later version must open it and deliver what it holds.
#[tokio::test]
async fn a_version_1_journal_is_opened_and_delivered() {
    let serve = Serve::pooled().await;
    serve
        .operator
        .post("/v1/tenants", json!({"name": "fixture", "tenant_id": "fixture"}))
        .await
        .expect(201);
    let (tenant, wire) = (serve.tenant_with_id("fixture").await, Wire::to(serve.url()).await);
    let instance = json!({"business_instance_id": "plant", "name": "plant", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
    tenant.admin.post("/v1/instances", instance).await.expect(201);
    let data_plane = serve
        .credential("fixture", json!({"role": "data-plane", "business_instance_id": "plant"}))
        .await;
    let home = AgentHome::new(&wire.carry(&data_plane), &[]);
    std::fs::create_dir(home.data_dir()).unwrap();
    std::fs::write(home.data_dir().join("journal.db"), include_bytes!("journal-v1.db")).unwrap();
    wire.cut();
    let planes = Planes { serve, tenant, wire, agent: home.start().await };

    let (api, status) = (&planes.agent.api, planes.agent.status().await);
    let counts =
        ["held", "parked", "held_completions", "open_steps"].map(|member| status[member].clone());
    assert_eq!(counts, [5, 1, 1, 1]);
    assert_eq!(each(&api.items("/v1/parked").await, "/envelope/type"), ["was.parked"]);
    let first = json!({"type": "order.placed", "correlation_id": "a", "data": 1});
    let repeated = keyed(api, "/v1/events", "first", &first).await.expect(202);
    let ask = |action| json!({"action": action, "correlation_id": "a"});

    planes.reconnect().await;
    let events = planes.flow("a").await;
    assert_eq!(
        each(&events, "/type"),
        ["order.placed", "order.paid", "order.packed", "step.succeeded", "step.unknown"]
    );
    assert_eq!(events[0]["event_id"], repeated["event_id"]);
    assert_eq!(each(&events[..3], "/data"), [1, 2, 3].map(Value::from));
    let awaited = keyed(api, "/v1/steps", "awaiting", &ask("wire.send")).await.expect(201);
    assert_eq!(text(&awaited["step_id"]), "01a2aee0-6ad2-71d7-87e4-800c73812fde");
    planes.agent.until("held_completions", 0).await;
}

/// The control plane of that version knew no step's task or end, and only the agent did.
#[tokio::test]
async fn tasks_in_flight_under_the_first_version_keep_their_steps() {
    let serve = Serve::pooled().await;
    let export = fixtures::folder().join("export-0.1.0.jsonl");
    let imported = serve.command(&["tenant", "import", export.to_str().unwrap()]);
    assert_eq!(imported.status, 0, "{imported:?}");
    let sql = serve.sql().await;
    sql.batch_execute("UPDATE policy.approvals SET expires_at = now() + interval '1 day'")
        .await
        .unwrap();
    let makers = "SELECT makers FROM identity.credentials WHERE subject = 'second-hand'";
    assert_eq!(
        sql.query_one_scalar::<Vec<String>, _>(makers, &[]).await.unwrap(),
        ["admin", "deputy"]
    );
    let before: Vec<String> =
        sql.query_scalar("SELECT id::text FROM policy.steps", &[]).await.unwrap();

    let (tenant, wire) = (serve.tenant_with_id("fixture").await, Wire::to(serve.url()).await);
    let home = AgentHome::new(&wire.carry(&tenant.data_plane), &[]);
    let journal = home.data_dir().join("journal.db");
    std::fs::create_dir(home.data_dir()).unwrap();
    std::fs::copy(fixtures::folder().join("journal-0.1.0.db"), &journal).unwrap();
    let as_if_new = "UPDATE steps SET due = unixepoch() + 86400";
    rusqlite::Connection::open(&journal).unwrap().execute(as_if_new, []).unwrap();
    let planes = Planes { serve, tenant, wire, agent: home.start().await };
    planes.agent.connected().await;

    for _ in 0..5 {
        let attempt = Attempt::claim(&planes.agent).await;
        let ended_as = text(&attempt.task["key"]);
        let (action, status, state) = match &*ended_as {
            "succeeded" => ("pay", 409, "running"),
            "failed" => ("pay", 201, "running"),
            "unknown" => ("pay", 409, "failed"),
            "awaiting" => ("refund", 202, "parked"),
            _ => ("refund", 403, "failed"),
        };
        let (flow, lease) = (&attempt.task["graph_id"], attempt.lease());
        let step = format!(
            r#"{{"action": "{action}", "input": {{"cents": 5}}, "correlation_id": {flow}, "lease": {lease}}}"#
        );
        let request = attempt.agent.request(Method::POST, "/v1/steps").body(step);
        let answer = Reply::to(request.header("idempotency-key", format!("pay-{ended_as}"))).await;
        assert!(
            answer.status == status && before.contains(&text(&answer.json["step_id"])),
            "{ended_as}: {answer:?}"
        );
        assert_eq!(planes.task_of(&attempt).await["state"], state, "{ended_as}");
    }
    assert_eq!(planes.tenant.approver.items("/v1/approvals").await.len(), 2);
}
