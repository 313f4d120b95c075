//! Where the time goes, from Linux's `/proc`. Elsewhere a sample has no costs.

use std::path::Path;
use std::time::Instant;

use tokio::process::Command;

use super::harness::Sample;
use crate::planes::{Postgres, Serve};
use crate::project::{output, python_peer};

/// `/proc` counts in hundredths of a second, whatever the kernel's own tick.
const TICK_MICROSECONDS: f64 = 10_000.0;

/// Times a piece of work, and the processor's part in it for each program.
pub(super) struct Meter {
    started: Instant,
    watched: Vec<(&'static str, u32, Option<u64>)>,
}

impl Meter {
    /// Each program counts with its children. This process, and those that it has waited for, are the `client`.
    pub(super) fn start(programs: &[(&'static str, u32)]) -> Self {
        let all = programs.iter().copied().chain([("client", std::process::id())]);
        let watched = all.map(|(name, pid)| (name, pid, ticks(pid))).collect();
        Self { watched, started: Instant::now() }
    }

    pub(super) fn of_plane(postgres: &Postgres, serve: &Serve) -> Self {
        Self::start(&[("PostgreSQL", postgres.pid), ("serve", serve.pid())])
    }

    /// Operations a second.
    pub(super) fn rate(self, operations: usize) -> Sample {
        let value = operations as f64 / self.started.elapsed().as_secs_f64();
        let cost = |(name, pid, before): (_, _, Option<u64>)| {
            let spent = ticks(pid)?.saturating_sub(before?);
            Some((name, spent as f64 * TICK_MICROSECONDS / operations as f64))
        };
        // The client is read last before and first after, so that reading the others is not counted.
        let mut costs: Vec<_> = self.watched.into_iter().rev().filter_map(cost).collect();
        costs.reverse();
        Sample { value, costs }
    }
}

/// A process's parent, and its user and system time with that of its children that have ended.
fn stat(pid: u32) -> Option<(u32, u64)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let times = fields.get(11..15)?.iter().filter_map(|field| field.parse::<u64>().ok());
    Some((fields.get(1)?.parse().ok()?, times.sum()))
}

fn ticks(pid: u32) -> Option<u64> {
    let (_, own) = stat(pid)?;
    if pid == std::process::id() {
        return Some(own);
    }
    let all = std::fs::read_dir("/proc").ok()?.flatten();
    let all = all.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?));
    Some(own + all.filter(|(parent, _)| *parent == pid).map(|(_, ticks)| ticks).sum::<u64>())
}

/// The most memory that a process has held, in megabytes.
pub(super) fn peak_megabytes(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Runs its arguments, and prints their peak memory in Linux's unit of 1,024 bytes.
const PEAK: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

/// The same, of a command that runs to its end.
pub(super) async fn peak_of_run(program: &Path, args: &[&str]) -> anyhow::Result<f64> {
    let mut measure = Command::new(python_peer("python").await?);
    Ok(output(measure.args(["-c", PEAK]).arg(program).args(args)).await?.trim().parse::<f64>()?
        * 1024.0
        / 1e6)
}
