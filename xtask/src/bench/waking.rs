//! From a submission to a worker that is waiting: through another replica, and with many workers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::cpu::Meter;
use super::harness::{Bench, Comparison, Sample, Spread, Target};
use super::work;
use crate::planes::{Api, Postgres, Serve};

/// Long enough for a worker to be waiting again.
const BETWEEN_TASKS: Duration = Duration::from_millis(20);

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (tasks, many) = bench.size((100, 500), (10, 50));
    let postgres = Postgres::start().await?;
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let replica = serve.replica(&bench.binary).await?;

    let mut near = Workers::start(&serve, &serve, 1).await?;
    let mut far = Workers::start(&serve, &replica, 1).await?;
    let delays = bench.interleave(
        async || far.median_delay(tasks).await.map(Sample::from),
        async || near.median_delay(tasks).await.map(Sample::from),
    );
    let delays = delays.await?;
    drop((far, replica));

    let mut crowd = Workers::start(&serve, &serve, many).await?;
    let cost = async |workers: &mut Workers| {
        let meter = Meter::of_plane(&postgres, &serve);
        workers.median_delay(tasks).await?;
        let costs = meter.rate(tasks).costs;
        let planes = costs.get(..2).context("processor time is measured only on Linux")?;
        Ok(Sample { value: planes.iter().map(|(_, spent)| spent / 1e3).sum(), costs })
    };
    let costs = bench.interleave(async || cost(&mut crowd).await, async || cost(&mut near).await);
    Ok(vec![
        Comparison {
            work: "A task's dispatch through another replica".into(),
            beside: "Through the same one".into(),
            unit: " ms",
            target: Target::AtMost(3.0),
            rounds: delays,
        },
        Comparison {
            work: format!("Processor time for one task, with {many} workers waiting"),
            beside: "With one".into(),
            unit: " ms",
            target: Target::AtMost(2.0),
            rounds: costs.await?,
        },
    ])
}

/// A tenant whose workers each claim one task at a time, and complete it.
struct Workers {
    member: Api,
    /// When each completed task had reached its worker.
    arrivals: mpsc::UnboundedReceiver<Result<Instant>>,
    _running: JoinSet<()>,
}

impl Workers {
    async fn start(submit_to: &Serve, wait_at: &Serve, count: usize) -> Result<Self> {
        let tenant = submit_to.tenant().await?;
        let data_plane = wait_at.credential(&tenant, "data-plane").await?;
        let ((sender, arrivals), mut running) = (mpsc::unbounded_channel(), JoinSet::new());
        for _ in 0..count {
            let (api, sender) = (data_plane.clone(), sender.clone());
            running.spawn(async move { while sender.send(work_once(&api).await).is_ok() {} });
            sleep(Duration::from_millis(2)).await;
        }
        Ok(Self {
            member: submit_to.credential(&tenant, "member").await?,
            arrivals,
            _running: running,
        })
    }

    /// Submits tasks one after another. Gives the milliseconds from sending one until a worker has it.
    async fn median_delay(&mut self, tasks: usize) -> Result<f64> {
        let mut delays = Vec::new();
        for _ in 0..tasks {
            sleep(BETWEEN_TASKS).await;
            let sent = Instant::now();
            work::submit(&self.member, 1).await?;
            let arrived = self.arrivals.recv().await.context("the workers have ended")??;
            delays.push((arrived - sent).as_secs_f64() * 1e3);
        }
        Ok(Spread::of(delays).median)
    }
}

async fn work_once(api: &Api) -> Result<Instant> {
    loop {
        let claim = json!({"actions": ["nothing"], "wait_seconds": 30});
        let claimed: Value = api.post("/v1/tasks/claim", &claim).await?;
        let (arrived, Some(task)) = (Instant::now(), claimed["tasks"].get(0)) else { continue };
        let done = json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
        let receipts: Value =
            api.post("/v1/tasks/complete", &json!({"completions": [done]})).await?;
        ensure!(receipts["results"][0]["status"] == "accepted", "a completion got {receipts}");
        return Ok(arrived);
    }
}
