//! A quiet tenant's slowest reads while a neighbour asks as fast as it can, on many connections.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::json;

use super::harness::{Bench, Comparison, Sample, Target};
use super::reads::Reads;
use super::work;
use crate::planes::{Postgres, Serve};

const CONNECTIONS: usize = 64;
const PLAN_RATE: u32 = 500;
const PLAN_CONNECTIONS: u32 = 2;
/// The quiet tenant's pause between reads.
const PAUSE: Duration = Duration::from_millis(3);
/// Lets the flood use up its plan's burst first.
const LEAD: Duration = Duration::from_millis(500);

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let postgres = Postgres::start().await?;
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let limits = json!({"requests_per_second": PLAN_RATE, "connections": PLAN_CONNECTIONS});
    serve.operator.put("/v1/plans/limited", &limits).await?;
    let on_plan = async |plan| {
        let (tenant, mut reads) = (serve.tenant().await?, Reads::default());
        let member = serve.credential(&tenant, "member").await?;
        reads.add(&member, &work::submit(&member, bench.size(1000, 100)).await?);
        serve.operator.put(&format!("/v1/tenants/{tenant}/plan"), &json!({"plan": plan})).await?;
        anyhow::Ok(reads)
    };
    let (quiet, limited, unlimited) =
        (on_plan("starter").await?, on_plan("limited").await?, on_plan("starter").await?);
    serve.settle().await?;

    let mut comparisons = Vec::new();
    let plan = format!("held to {PLAN_RATE} requests a second and {PLAN_CONNECTIONS} connections");
    for (noisy, plan, target) in [
        (limited, &*plan, Target::AtMost(2.0)),
        (unlimited, "with no limit in its plan", Target::None),
    ] {
        let alone = async || {
            tokio::time::sleep(LEAD).await;
            p99(quiet.clone(), bench.turn()).await
        };
        let flooded = async || {
            tokio::select! {
                sample = alone() => sample,
                ended = flood(&noisy) => bail!("the flood ended: {ended:?}"),
            }
        };
        comparisons.push(Comparison {
            work: format!("A quiet tenant's p99 while another floods, {plan}"),
            beside: "Its p99 alone".into(),
            unit: " ms",
            target,
            rounds: bench.interleave(flooded, &alone).await?,
        });
    }
    Ok(comparisons)
}

/// Never pauses, whatever `Retry-After` says.
async fn flood(reads: &Reads) -> Result<Vec<()>> {
    let client = async |_| {
        let mut reader = reads.connect().await?;
        loop {
            let status = reader.try_read().await?;
            ensure!([200, 429].contains(&status), "a read got {status}");
        }
    };
    try_join_all((0..CONNECTIONS).map(client)).await
}

/// On a thread of its own, so that it never waits for the flood's client.
pub(super) async fn p99(reads: Reads, time: Duration) -> Result<Sample> {
    let measure = async move {
        let (mut reader, mut times) = (reads.connect().await?, Vec::new());
        let end = Instant::now() + time;
        while times.is_empty() || Instant::now() < end {
            let sent = Instant::now();
            reader.read().await?;
            times.push(sent.elapsed());
            tokio::time::sleep(PAUSE).await;
        }
        times.sort();
        Ok((times[(times.len() * 99).div_ceil(100) - 1].as_secs_f64() * 1000.0).into())
    };
    let alone =
        || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure);
    tokio::task::spawn_blocking(alone).await?
}
