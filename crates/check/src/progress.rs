//! Progress of a long stage: a bar on a terminal, and elsewhere a log line now and then.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(5);

pub(crate) struct Progress {
    bar: ProgressBar,
    stage: &'static str,
    unit: &'static str,
    lines: AtomicU64,
}

impl Progress {
    pub(crate) fn new(stage: &'static str, total: usize, unit: &'static str) -> Result<Self> {
        let style =
            ProgressStyle::with_template(&format!("{stage} {{bar:30}} {{pos}}/{{len}} {unit}"))?;
        let bar =
            ProgressBar::new(total as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, stage, unit, lines: AtomicU64::new(0) })
    }

    pub(crate) fn add_work(&self, more: usize) {
        self.bar.inc_length(more as u64);
    }

    pub(crate) fn advance(&self) {
        let Self { bar, stage, unit, lines } = self;
        bar.inc(1);
        let due = bar.elapsed().as_secs() / BETWEEN_LINES.as_secs();
        if lines.fetch_max(due, Ordering::Relaxed) < due && bar.is_hidden() {
            let (done, total) = (bar.position(), bar.length().unwrap_or_default());
            tracing::info!("{stage}: {done} of {total} {unit}");
        }
    }
}
