//! What agents cost the database while their workers wait, beside another action's backlog.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use super::cpu::Meter;
use super::harness::{Bench, Comparison, Rounds, Sample, Target};
use super::work;
use crate::planes::{Agent, Api, Postgres, Serve};

/// What polling costs with no index by action, which `coalesce` rules out.
const LOOK: &str = "
    SELECT EXISTS (SELECT FROM runtime.tasks WHERE tenant_id = $1 AND state = 'ready' AND NOT blocked
                     AND due_at <= now() AND coalesce(action = 'rare', false))";
/// An idle agent's reports, and its worker's polls, come this far apart.
const PERIOD: Duration = Duration::from_secs(30);

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let mut comparisons = beside_a_backlog(bench).await?;
    comparisons.push(many_tenants(bench).await?);
    Ok(comparisons)
}

/// The sweep's cost grows with the tenants that have a poll, and a cell is sized by it.
async fn many_tenants(bench: &Bench) -> Result<Comparison> {
    let (postgres, tenants) = (Postgres::start().await?, bench.size(1000, 20));
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let mut workers = Vec::new();
    for _ in 0..tenants {
        let worker = serve.credential(&serve.tenant().await?, "data-plane").await?;
        work::run(&serve, &worker, &worker, 1).await?;
        workers.push(worker);
    }
    serve.settle().await?;
    let share = async || {
        let sample = measure(&postgres, &serve, sleep(bench.turn() * 3).map(Ok)).await?;
        anyhow::Ok(Sample { value: percent_of_a_core(&sample)?, ..sample })
    };
    let without_polls = share().await?;
    let rounds = async {
        let mut rounds = Vec::new();
        for _ in 0..=bench.rounds {
            rounds.push((share().await?, without_polls.clone()));
        }
        Ok(rounds.split_off(1))
    };
    Ok(Comparison {
        work: format!("PostgreSQL with a waiting worker for each of {tenants} tenants"),
        beside: "With none".into(),
        unit: "% of a core",
        target: Target::None,
        rounds: while_waiting(workers.iter(), rounds).await?,
    })
}

async fn beside_a_backlog(bench: &Bench) -> Result<Vec<Comparison>> {
    let (count, backlog) = bench.size((40, 50_000), (4, 1_000));
    let (short, long) = bench.size((PERIOD / 3, PERIOD), (bench.turn(), bench.turn()));
    let postgres = Postgres::start().await?;
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let tenant = serve.tenant().await?;
    work::submit(&serve.credential(&tenant, "member").await?, backlog).await?;
    serve.settle().await?;
    // A session that has gone idle reports its counts within ten seconds.
    sleep(short + bench.turn()).await;
    let without_agents = measure(&postgres, &serve, sleep(short).map(Ok)).await?.value;

    let mut agents = Vec::new();
    for _ in 0..count {
        let data_plane = serve.credential(&tenant, "data-plane").await?;
        agents.push(Agent::start(&bench.binary, &data_plane).await?);
    }
    let polling = async || {
        let (end, mut turns) = (Instant::now() + short, interval(Duration::from_secs(1) / count));
        let look = serve.sql.prepare(LOOK).await?;
        while turns.tick().await.into_std() < end && Instant::now() < end {
            serve.sql.execute(&look, &[&tenant]).await?;
        }
        Ok(())
    };
    let rounds = async {
        // Until the agents count as idle.
        sleep(long).await;
        let ours = async || measure(&postgres, &serve, sleep(long).map(Ok)).await;
        bench.interleave(ours, async || measure(&postgres, &serve, polling()).await).await
    };
    let rounds = while_waiting(agents.iter().map(|agent| &agent.api), rounds).await?;

    let compare = |work: String, unit, value: &dyn Fn(&Sample) -> Result<f64>| {
        let sides = |(ours, theirs): &(_, _)| Ok((value(ours)?.into(), value(theirs)?.into()));
        let rounds = rounds.iter().map(sides).collect::<Result<_>>()?;
        let beside = "Each also looking once a second".into();
        anyhow::Ok(Comparison { work, beside, unit, target: Target::AtMost(0.05), rounds })
    };
    let for_each_agent = |it: &Sample| Ok((it.value - without_agents) / f64::from(count));
    let work = format!("PostgreSQL with {count} waiting agents, beside a backlog of {backlog}");
    Ok(vec![
        compare("Transactions for each waiting agent".into(), "/s", &for_each_agent)?,
        compare(work, "% of a core", &percent_of_a_core)?,
    ])
}

/// Takes the rounds while a worker at each of these addresses waits for a task that never comes.
async fn while_waiting(
    workers: impl Iterator<Item = &Api>,
    rounds: impl Future<Output = Result<Rounds>>,
) -> Result<Rounds> {
    let claim = json!({"actions": ["rare"], "wait_seconds": PERIOD.as_secs()});
    let wait = async |worker: &Api| {
        while worker.post::<Value>("/v1/tasks/claim", &claim).await?["tasks"] == json!([]) {}
        Err::<(), _>(anyhow!("a waiting worker got another action's task"))
    };
    tokio::select! {
        rounds = rounds => rounds,
        Err(error) = try_join_all(workers.map(wait)) => Err(error),
    }
}

fn percent_of_a_core(sample: &Sample) -> Result<f64> {
    Ok(sample.costs.first().context("processor time is measured only on Linux")?.1 / 1e4)
}

/// Transactions a second, and the processor time of each second.
async fn measure(
    postgres: &Postgres,
    serve: &Serve,
    work: impl Future<Output = Result<()>>,
) -> Result<Sample> {
    const SQL: &str = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()";
    let transactions = async || {
        serve.sql.batch_execute("SELECT pg_stat_force_next_flush()").await?;
        anyhow::Ok(serve.sql.query_typed_one(SQL, &[]).await?.try_get::<_, i64>(0)?)
    };
    let (before, meter) = (transactions().await?, Meter::of_plane(postgres, serve));
    work.await?;
    let Sample { value: per_second, costs } = meter.rate(1);
    // Two are this function's own.
    let value = (transactions().await? - before - 2) as f64 * per_second;
    Ok(Sample {
        value,
        costs: costs.into_iter().map(|(name, it)| (name, it * per_second)).collect(),
    })
}
