//! `check` on a live database with thousands of tables, beside pgrls and `pg_dump`.

pub(super) mod accuracy;
pub(super) mod functions;
pub(super) mod projects;
mod tables;

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use self::tables::{Database, Shape};
use super::harness::{Bench, Comparison, Rounds, Sample, Target};
use crate::planes::Postgres;
use crate::project::{output, python_peer};

const MEGABYTES: f64 = 150.0;

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, size) = (Postgres::start().await?, bench.size(2_000, 100));
    let conformant = tables::create(&postgres, Shape::Conformant, size).await?;
    let plain = tables::create(&postgres, Shape::Plain, size).await?;
    // Ten and fifteen times as fast as pgrls.
    let mut comparisons = beside_peers(bench, &postgres, &conformant, (0.1, 1.5)).await?;
    comparisons.extend(beside_peers(bench, &postgres, &plain, (0.066, 2.0)).await?);

    let arguments = ["check", &plain.url, "--format", "json"];
    let peak = super::cpu::peak_of_run(&bench.binary, &arguments).await?;
    comparisons.push(Comparison {
        work: format!("Peak memory of `check` with {size} tables"),
        beside: "Its budget".into(),
        unit: " MB",
        target: Target::AtMost(1.0),
        rounds: vec![(peak.into(), MEGABYTES.into())],
    });

    let large = tables::create(&postgres, Shape::Plain, 10 * size).await?;
    let check =
        async |database: &Database| timed(&bench.binary, &database.url, database.verdicts()).await;
    let rounds =
        bench.interleave(async || check(&large).await, async || check(&plain).await).await?;
    comparisons.push(comparison(&large, &format!("Of {size} tables"), 12.0, rounds));
    Ok(comparisons)
}

/// `most` has the targets beside pgrls and `pg_dump`.
async fn beside_peers(
    bench: &Bench,
    postgres: &Postgres,
    database: &Database,
    most: (f64, f64),
) -> Result<Vec<Comparison>> {
    let (url, pgrls) = (&database.url, python_peer("pgrls").await?);
    let ours = async || timed(&bench.binary, url, database.verdicts()).await;
    let peer = async || {
        let started = Instant::now();
        let read = ["--database-url", url, "--format", "json"];
        report(Command::new(&pgrls).arg("lint").args(read)).await?;
        for mode in ["anon", "cross-tenant", "write"] {
            let verify = ["verify", "--mode", mode];
            let found = report(Command::new(&pgrls).args(verify).args(read)).await?;
            ensure!(found["summary"]["tables"] == database.tables, "pgrls passed over some tables");
        }
        Ok(Sample::from(started.elapsed().as_secs_f64()))
    };
    let dump = async || {
        let (started, program) = (Instant::now(), postgres.installation.program("pg_dump"));
        output(Command::new(program).args(["--schema-only", url])).await?;
        Ok(Sample::from(started.elapsed().as_secs_f64()))
    };
    let (beside_peer, beside_dump) =
        (bench.interleave(ours, peer).await?, bench.interleave(ours, dump).await?);
    Ok(vec![
        comparison(database, "pgrls: `lint`, and `verify` in three modes", most.0, beside_peer),
        comparison(database, "`pg_dump --schema-only`", most.1, beside_dump),
    ])
}

fn comparison(database: &Database, beside: &str, most: f64, rounds: Rounds) -> Comparison {
    Comparison {
        work: format!("`check` of {} {} tables on a live URL", database.tables, database.shape),
        beside: beside.into(),
        unit: " s",
        target: Target::AtMost(most),
        rounds,
    }
}

/// The seconds that a check takes, which must find just so many objects isolated and leaking.
async fn timed(binary: &Path, url: &str, expected: [usize; 2]) -> Result<Sample> {
    let started = Instant::now();
    let text = verdict_text(Command::new(binary).args(["check", url, "--format", "json"])).await?;
    let seconds = started.elapsed().as_secs_f64();
    let found: Value = serde_json::from_slice(&text)?;
    let objects = found["objects"].as_array().context("the report lists no objects")?;
    let counts = ["isolated", "leaks"]
        .map(|verdict| objects.iter().filter(|object| object["verdict"] == verdict).count());
    ensure!(counts == expected, "{counts:?} objects are isolated and leak, and not {expected:?}");
    Ok(seconds.into())
}

/// The JSON of a command whose exit status is its verdict.
async fn report(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_slice(&verdict_text(command).await?)?)
}

async fn verdict_text(command: &mut Command) -> Result<Vec<u8>> {
    let done = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let program = command.as_std().get_program().display();
    let complaint = String::from_utf8_lossy(&done.stderr);
    ensure!(matches!(done.status.code(), Some(0 | 1 | 3)), "{program} failed: {complaint}");
    Ok(done.stdout)
}
