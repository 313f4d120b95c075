//! An authenticated read over HTTP, and each of its two hops alone, beside the cheapest read that PostgreSQL serves.

use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::cpu::Meter;
use super::harness::{Bench, Comparison, Sample, Target};
use super::reads::{CLIENTS, Reads};
use crate::planes::{Postgres, Serve};
use crate::project::output;

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let postgres = Postgres::start().await?;
    let accounts = postgres.database("accounts").await?;
    let mut initialize = Command::new(postgres.installation.program("pgbench"));
    output(initialize.args(["--initialize", "--quiet", &accounts]).stderr(Stdio::piped())).await?;
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let reads = Reads::usual(bench, &serve).await?;
    let (_script, statement) = statement(&postgres, &serve, &reads).await?;

    let select = ["-S".to_owned(), accounts];
    let theirs = async || pgbench(bench, &postgres, &select).await;
    let rate = async |reads: &Reads| reads.rate(&postgres, &serve, bench.turn()).await;
    let compare = |work: &str, target, rounds| Comparison {
        work: work.into(),
        beside: "`pgbench -S -M prepared`".into(),
        unit: "/s",
        target,
        rounds,
    };
    Ok(vec![
        compare(
            "Authenticated read of a one-task graph",
            Target::AtLeast(0.25),
            bench.interleave(async || rate(&reads).await, theirs).await?,
        ),
        compare(
            "Its statement alone, sent by pgbench",
            Target::None,
            bench.interleave(async || pgbench(bench, &postgres, &statement).await, theirs).await?,
        ),
        compare(
            "A request alone, refused for having no token",
            Target::None,
            bench.interleave(async || rate(&reads.refused()).await, theirs).await?,
        ),
    ])
}

/// A script with the statement that `serve` sends for a read, and the arguments with which pgbench sends it as the same role.
async fn statement(
    postgres: &Postgres,
    serve: &Serve,
    reads: &Reads,
) -> Result<(NamedTempFile, Vec<String>)> {
    const SENT: &str = "
        SELECT query, usename::text, tenant_id, id::text
        FROM pg_stat_activity, (SELECT * FROM runtime.task_graphs LIMIT 1) graph
        WHERE query LIKE 'SELECT selected.%task_graphs%' LIMIT 1";
    reads.connect().await?.read().await?;
    let row = serve.sql.query_one(SENT, &[]).await.context("no session shows the read")?;
    let [sql, role, tenant, graph]: [String; 4] = std::array::from_fn(|place| row.get(place));
    let mut script = NamedTempFile::new()?;
    let values = [("$1", ":tenant"), ("$2", ":graph"), ("$3", "''"), ("$4", "''")];
    writeln!(
        script,
        "{};",
        values.iter().fold(sql, |sql, (name, value)| sql.replace(name, value))
    )?;
    serve
        .sql
        .batch_execute(&format!("ALTER ROLE postgres IN DATABASE plane SET role = {role}"))
        .await?;
    let arguments = vec![
        format!("--file={}", script.path().display()),
        format!("--define=tenant={tenant}"),
        format!("--define=graph={graph}"),
        postgres.url("plane"),
    ];
    Ok((script, arguments))
}

async fn pgbench(bench: &Bench, postgres: &Postgres, arguments: &[String]) -> Result<Sample> {
    let threads = std::thread::available_parallelism()?.get().min(CLIENTS);
    let meter = Meter::start(&[("PostgreSQL", postgres.pid)]);
    let load =
        [format!("-c{CLIENTS}"), format!("-j{threads}"), format!("-T{}", bench.turn().as_secs())];
    let mut command = Command::new(postgres.installation.program("pgbench"));
    let report = output(command.args(["-n", "-M", "prepared"]).args(load).args(arguments)).await?;
    let figure = |label: &str| {
        let rest = report.lines().find_map(|line| line.strip_prefix(label));
        rest.and_then(|rest| rest.split(' ').next()?.parse::<f64>().ok())
            .with_context(|| format!("pgbench printed no `{label}`"))
    };
    let done = figure("number of transactions actually processed: ")?;
    // Its own rate leaves out the time to connect.
    Ok(Sample { value: figure("tps = ")?, ..meter.rate(done as usize) })
}
