//! A real agent behind a link that is cut.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::bench::{Bench, Pooled};
use crate::planes::{Agent, Host, Tenant, Wire, text};
use crate::report::Notes;

const READ_ONLY: &str = "report.read";

async fn agent_behind_link(bench: &Bench) -> Result<(&Tenant, Wire, Agent)> {
    let (Pooled { a, control, .. }, lab) = (bench.pooled().await?, &bench.lab);
    let link = Wire::try_to(&control.url, None).await?;
    let args = ["--read-only", READ_ONLY];
    let agent = Agent::start(lab, &Host::Here, &link.url, &a.data_plane, &args).await?;
    Ok((a, link, agent))
}

async fn received(tenant: &Tenant, flow: &str) -> Result<Vec<Value>> {
    tenant.admin.try_items(&format!("/v1/events?correlation_id={flow}")).await
}

pub(super) async fn fails_closed(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let (tenant, link, agent) = agent_behind_link(bench).await?;
    let first = agent.ask("in-flight", "mail.send").await?;
    notes.require(first.status == 201, format!("a step while connected: {}", first.status));
    agent.succeed(&first).await?;

    link.cut_and_wait().await;
    // At once, and with the action that was just allowed: a remembered decision would let it through.
    let status = agent.ask("in-flight", "mail.send").await?.status;
    notes.require(
        status == 503,
        format!("that work's next step, just after the link is cut: {status}"),
    );
    agent.until("connected", false).await?;
    for (what, action) in
        [("a new request to execute", "execute"), ("an unknown action", "never.seen")]
    {
        let status = agent.ask("new-work", action).await?.status;
        notes.require(status == 503, format!("{what} in the outage: {status}"));
    }

    let read = agent.ask("reading", READ_ONLY).await?;
    notes.require(read.status == 201, format!("a read-only step in the outage: {}", read.status));
    agent.succeed(&read).await?;
    agent.emit("reading", "report.finished").await?;
    let early = received(tenant, "reading").await?.len();
    notes.require(early == 0, format!("{early} of its events arrived during the outage"));

    link.mend();
    agent.wait_for_delivery().await?;
    let kinds =
        received(tenant, "reading").await?.iter().map(|event| text(&event["type"])).collect_vec();
    let text = format!("on reconnection these arrived: [{}]", kinds.join(", "));
    notes.require(kinds == ["step.succeeded", "report.finished"], text);
    let status = agent.ask("in-flight", "mail.send").await?.status;
    notes.require(status == 201, format!("the paused step, asked again: {status}"));
    Ok(())
}

pub(super) async fn restart(bench: &Bench, notes: &mut Notes) -> Result<()> {
    const FLOWS: [&str; 3] = ["held-1", "held-2", "held-3"];
    const ROUNDS: usize = 10;
    let (tenant, link, mut agent) = agent_behind_link(bench).await?;
    let open_step = agent.ask("left-open", "wire.send").await?.success()?["step_id"].clone();
    link.cut_and_wait().await;

    let mut emitted = FLOWS.map(|flow| (flow, Vec::new()));
    for round in 0..2 * ROUNDS {
        if round == ROUNDS {
            let held = agent.status().await?["held"].clone();
            let text =
                format!("killed with SIGKILL in an outage, holding {held} events and an open step");
            notes.require(held == ROUNDS * FLOWS.len(), text);
            agent = agent.kill().start(&bench.lab, &tenant.data_plane).await??;
        }
        for (flow, ids) in &mut emitted {
            ids.push(agent.emit(flow, "report.read").await?);
        }
    }
    link.lose_reply_to("POST /v1/events");
    link.mend();
    agent.wait_for_delivery().await?;
    let verb = if link.lost_all() { "lost" } else { "could not lose" };
    notes.require(link.lost_all(), format!("the link {verb} the answer to the first delivery"));

    let (mut lost, mut repeated, mut disordered, mut stored) = (0, 0, Vec::new(), Vec::new());
    for (flow, ids) in &emitted {
        let events = received(tenant, flow).await?;
        let arrived = events.iter().map(|event| text(&event["event_id"])).collect_vec();
        let expected = ids.iter().filter(|id| arrived.contains(id)).collect_vec();
        lost += ids.len() - expected.len();
        repeated += arrived.len() - expected.len();
        if !arrived.iter().filter(|id| ids.contains(id)).unique().eq(expected) {
            disordered.push(flow.to_string());
        }
        stored.extend(events);
    }
    let all = 2 * ROUNDS * FLOWS.len();
    let counts = format!(
        "of {all} events acknowledged around the restart, {lost} lost and {repeated} repeated"
    );
    notes.require(lost == 0 && repeated == 0, counts);
    notes.require_none("flows out of order", &disordered);

    let receipts =
        tenant.data_plane.try_post("/v1/events", json!({"events": stored})).await?.success()?;
    let results = receipts["results"].as_array().into_iter().flatten();
    let (dropped, sent) =
        (results.filter(|result| result["status"] == "duplicate").count(), stored.len());
    notes.require(
        dropped == sent,
        format!("sent again, {dropped} of {sent} were dropped as duplicates"),
    );

    let events = received(tenant, "left-open").await?;
    let endings = events.iter().filter(|event| event["data"]["step_id"] == open_step);
    let endings = endings.map(|event| text(&event["type"])).collect_vec();
    notes.require(
        endings == ["step.unknown"],
        format!("the open step ended as [{}]", endings.join(", ")),
    );
    Ok(())
}
