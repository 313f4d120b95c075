//! `check` of real projects, beside `snapshot`, which only loads them.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use tokio::process::Command;

use super::verdict_text;
use crate::bench::harness::{Bench, Comparison, Sample, Target};

pub(in crate::bench) async fn run(bench: &Bench, projects: &[PathBuf]) -> Result<Vec<Comparison>> {
    let own = [Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/control/migrations")];
    let mut comparisons = Vec::new();
    for project in if projects.is_empty() { &own } else { projects } {
        let time = async |command| {
            let started = Instant::now();
            verdict_text(Command::new(&bench.binary).arg(command).arg(project)).await?;
            Ok(Sample::from(started.elapsed().as_secs_f64()))
        };
        comparisons.push(Comparison {
            work: format!("`check` of {}", project.file_name().unwrap_or_default().display()),
            beside: "Its `snapshot`".into(),
            unit: " s",
            target: Target::AtMost(10.0),
            rounds: bench
                .interleave(async || time("check").await, async || time("snapshot").await)
                .await?,
        });
    }
    Ok(comparisons)
}
