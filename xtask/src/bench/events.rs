//! Events from a workload, through the agent's journal, to stored rows: beside inserting those rows directly.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::de::IgnoredAny;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use uuid::Uuid;

use super::cpu::Meter;
use super::harness::{Bench, Comparison, Target};
use crate::planes::{Agent, Postgres, Serve, until};

pub(super) const BATCH: usize = 1000;
const FLOWS: usize = 100;
const TYPE: &str = "order.placed";

/// As a superuser, so with no policy, usage or audit record. Like the agent's delivery, it is one ordered stream.
const INSERT: &str = "
    INSERT INTO runtime.events
        (tenant_id, business_instance_id, sequence, event_id, correlation_id, type, source, time, data, data_bytes)
    SELECT $1, $2, $3 + n, id, flow, $4, 'workload', now(), data::json, octet_length(data)
    FROM unnest($5::uuid[], $6::text[], $7::text[]) WITH ORDINALITY AS e(id, flow, data, n)
    ON CONFLICT (tenant_id, event_id) DO NOTHING";

/// Each event's flow, and its data.
fn batch() -> (Vec<String>, Vec<Value>) {
    (0..BATCH)
        .map(|n| {
            (format!("flow-{}", n % FLOWS), json!({"order": n, "amount": 1999, "currency": "EUR"}))
        })
        .unzip()
}

/// Sends batches to the agent, and waits until it holds none.
pub(super) async fn deliver(agent: &Agent, batches: usize) -> Result<()> {
    let (flows, data) = batch();
    let event = |(flow, data)| json!({"type": TYPE, "correlation_id": flow, "data": data});
    let body = to_raw_value(&json!({"events": flows.iter().zip(&data).map(event).collect_vec()}))?;
    let send = async |_| agent.api.post::<IgnoredAny>("/v1/events/batch", &body).await.map(drop);
    stream::iter(0..batches).map(send).buffer_unordered(2).try_collect::<()>().await?;
    let delivered = async || Ok((agent.api.get("/v1/status").await?["held"] == 0).then_some(()));
    until("every event is delivered", delivered).await
}

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let batches = bench.size(60, 2);
    let postgres = Postgres::start().await?;
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let (tenant, other) = (serve.tenant().await?, serve.tenant().await?);
    let agent =
        Agent::start(&bench.binary, &serve.credential(&tenant, "data-plane").await?).await?;

    let (flows, data) = batch();
    let data = data.iter().map(Value::to_string).collect_vec();

    let mut sent = 0;
    let ours = async || {
        let meter = Meter::start(&[
            ("PostgreSQL", postgres.pid),
            ("serve", serve.pid()),
            ("agent", agent.pid()),
        ]);
        deliver(&agent, batches).await?;
        let sample = meter.rate(batches * BATCH);
        sent += batches * BATCH;
        let count = "SELECT count(*) FROM runtime.events WHERE tenant_id = $1";
        let stored: i64 = serve.sql.query_one(count, &[&tenant]).await?.try_get(0)?;
        ensure!(stored as usize == sent, "{sent} events were sent, and {stored} are stored");
        Ok(sample)
    };
    let (insert, mut before) = (serve.sql.prepare(INSERT).await?, 0_i64);
    let instance = format!("bi_{}", Uuid::now_v7().simple());
    let theirs = async || {
        let meter = Meter::start(&[("PostgreSQL", postgres.pid)]);
        for _ in 0..batches {
            let ids = (0..BATCH).map(|_| Uuid::now_v7()).collect_vec();
            serve
                .sql
                .execute(&insert, &[&other, &instance, &before, &TYPE, &ids, &flows, &data])
                .await?;
            before += BATCH as i64;
        }
        Ok(meter.rate(batches * BATCH))
    };
    Ok(vec![Comparison {
        work: "Events from an agent to stored rows".into(),
        beside: "Batched inserts of the same rows".into(),
        unit: "/s",
        target: Target::AtLeast(0.5),
        rounds: bench.interleave(ours, theirs).await?,
    }])
}
