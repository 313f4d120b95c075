//! `check` on a live database with thousands of tables, beside pgrls and `pg_dump`.

pub(super) mod accuracy;
mod tables;

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::harness::{Bench, Comparison, Sample, Target};
use crate::planes::Postgres;
use crate::project::{output, python_peer};

const MEGABYTES: f64 = 150.0;

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, size) = (Postgres::start().await?, bench.size(2_000, 100));
    let pgrls = python_peer("pgrls").await?;
    let usual = tables::create(&postgres, "usual", size).await?;
    let ours = async || check(&bench.binary, &usual, size).await;

    let peer = async || {
        let started = Instant::now();
        let read = ["--database-url", &usual, "--format", "json"];
        report(Command::new(&pgrls).arg("lint").args(read)).await?;
        for mode in ["anon", "cross-tenant", "write"] {
            let verify = ["verify", "--mode", mode];
            let found = report(Command::new(&pgrls).args(verify).args(read)).await?;
            ensure!(found["summary"]["tables"] == size, "pgrls passed over some tables");
        }
        Ok(Sample::from(started.elapsed().as_secs_f64()))
    };
    let dump = async || {
        let (started, program) = (Instant::now(), postgres.installation.program("pg_dump"));
        output(Command::new(program).args(["--schema-only", &usual])).await?;
        Ok(Sample::from(started.elapsed().as_secs_f64()))
    };
    let timed = |tables: usize, beside: &str, most, rounds| Comparison {
        work: format!("`check` of {tables} tables on a live URL"),
        beside: beside.into(),
        unit: " s",
        target: Target::AtMost(most),
        rounds,
    };
    let beside_peer = bench.interleave(ours, peer).await?;
    let mut comparisons = vec![
        // Fifteen times as fast.
        timed(size, "pgrls: `lint`, and `verify` in three modes", 0.066, beside_peer),
        timed(size, "`pg_dump --schema-only`", 2.0, bench.interleave(ours, dump).await?),
    ];

    let peak =
        super::cpu::peak_of_run(&bench.binary, &["check", &usual, "--format", "json"]).await?;
    comparisons.push(Comparison {
        work: format!("Peak memory of `check` with {size} tables"),
        beside: "Its budget".into(),
        unit: " MB",
        target: Target::AtMost(1.0),
        rounds: vec![(peak.into(), MEGABYTES.into())],
    });

    let large = tables::create(&postgres, "large", 10 * size).await?;
    let rounds = bench.interleave(async || check(&bench.binary, &large, 10 * size).await, ours);
    comparisons.push(timed(10 * size, &format!("Of {size} tables"), 12.0, rounds.await?));
    Ok(comparisons)
}

/// The seconds that a check takes, which must find just the leaks that are there.
async fn check(binary: &Path, url: &str, size: usize) -> Result<Sample> {
    let started = Instant::now();
    let text = verdict_text(Command::new(binary).args(["check", url, "--format", "json"])).await?;
    let seconds = started.elapsed().as_secs_f64();
    let found: Value = serde_json::from_slice(&text)?;
    let objects = found["objects"].as_array().context("the report lists no objects")?;
    let counts = ["isolated", "leaks"]
        .map(|verdict| objects.iter().filter(|object| object["verdict"] == verdict).count());
    let leaks = size / tables::ONE_LEAK_IN;
    ensure!(counts == [size - leaks, leaks], "of {size} tables, {counts:?} are isolated and leak");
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
