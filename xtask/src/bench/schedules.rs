//! What it costs to wait: many tenants have a nightly schedule, and nothing is due.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::cpu::Meter;
use super::harness::{Bench, Comparison, Target};
use crate::planes::{Postgres, Serve};

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, tenants) = (Postgres::start().await?, bench.size(10_000, 100));
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let sql = "SELECT extract(hour FROM (now() + interval '12 hours') AT TIME ZONE 'UTC')::integer";
    let hour: i32 = serve.sql.query_one(sql, &[]).await?.try_get(0)?;
    let graph = json!({"name": "nightly", "tasks": [{"key": "only", "action": "nothing"}]});
    for number in 0..tenants {
        let admin = serve.credential(&serve.tenant().await?, "admin").await?;
        let trigger = json!({"cron": format!("{} {hour} * * *", number % 60), "graph": graph});
        admin.put("/v1/triggers/nightly", &trigger).await?;
    }
    // The upkeep that so many new rows bring on is no part of idling.
    serve.sql.batch_execute("VACUUM ANALYZE").await?;
    serve.sql.batch_execute("CHECKPOINT").await?;
    let (seconds, mut rounds) = (bench.size(20, 2), Vec::new());
    for _ in 0..bench.rounds {
        let meter = Meter::of_plane(&postgres, &serve);
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let mut sample = meter.rate(seconds as usize);
        let (_, microseconds) =
            sample.costs.first().context("processor time is measured only on Linux")?;
        sample.value = microseconds / 1e4;
        rounds.push((sample, 1.0.into()));
    }
    Ok(vec![Comparison {
        work: format!("An idle database with {tenants} nightly schedules"),
        beside: "Its budget".into(),
        unit: "% of a core",
        target: Target::AtMost(1.0),
        rounds,
    }])
}
