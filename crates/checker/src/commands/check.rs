//! `partywall check`

use std::path::PathBuf;

use anyhow::{Context, Result};
use partywall_check::{Baseline, Interrupt, Report, Severity, TextStyle, Threshold};

use super::model_args::{self, ModelArgs};
use crate::{output, status::Status};

#[derive(clap::Args)]
pub struct Args {
    /// A PostgreSQL URL, a SQL file or dump, a migrations folder, a project or a snapshot.
    /// Several sources of files run in the order given [default: the source in partywall.toml]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// How to print the report
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
    /// Also fail on anything unproven and on any broken conformance rule
    #[arg(long)]
    strict: bool,
    /// The least severe leak that fails: critical, high, medium or low
    #[arg(long, value_name = "SEVERITY", default_value = "low")]
    fail_on: Severity,
    /// Run witnesses on a live database too, in transactions that are rolled back
    #[arg(long)]
    confirm: bool,
    /// Show every finding in full, and every object
    #[arg(short, long)]
    verbose: bool,
    /// Fail only on findings that this file does not list
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Save today's findings to this file, and accept them
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Junit,
    Markdown,
    Html,
}

pub(crate) async fn run(args: Args, interrupt: Interrupt) -> Result<Status> {
    let Args { strict, verbose, fail_on, .. } = args;
    let threshold = Threshold { fail_on, strict };
    let mut config = args.model.resolve(args.sources.first().map(String::as_str))?;
    (config.options.confirm, config.options.interrupt) = (args.confirm, interrupt);
    let source = model_args::sources(args.sources, &config)?;
    let mut baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;

    let mut report = partywall_check::check(&source, &config.options).await?;

    // A partial report says nothing about what is stale or gone, and is no baseline.
    let is_whole = !config.options.interrupt.is_requested();
    let warnings = report.suppress(&config.suppressions, output::now().date());
    for warning in warnings.into_iter().chain(report.stale_declarations()).filter(|_| is_whole) {
        eprintln!("warning: {warning}");
    }
    if let Some(file) = args.write_baseline.as_ref().filter(|_| is_whole) {
        std::fs::write(file, output::json(baseline.insert(Baseline::of(&report)))?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if let Some(gone @ 1..) = baseline.map(|baseline| baseline.accept(&mut report)) {
        // Beside an open finding, an entry may be left over because its leak has grown worse.
        if is_whole && !report.open_findings().any(|finding| threshold.fails(finding)) {
            eprintln!(
                "note: {gone} of the baseline's findings are gone; renew it with --write-baseline"
            );
        }
    }
    output::print(&match args.format {
        Format::Text => {
            report.to_text(TextStyle { color: output::is_colored(), threshold, verbose })
        }
        Format::Json => output::json(&report)?,
        Format::Sarif => output::json(&report.to_sarif(threshold))?,
        Format::Junit => report.to_junit(threshold)?,
        Format::Markdown => report.to_markdown(strict),
        Format::Html => report.to_html(
            &source.iter().map(|own| subject(own)).collect::<Vec<_>>().join(", "),
            output::now().date(),
        ),
    })?;
    crate::interrupt::stop_if_signalled();
    Ok(status(&report, threshold))
}

/// What a report that leaves the company may call the source: a URL holds a host and a password.
fn subject(source: &str) -> String {
    match std::path::absolute(source).ok().filter(|path| path.exists()) {
        Some(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        None if source == "-" => "standard input".to_owned(),
        None => "a live database".to_owned(),
    }
}

fn status(report: &Report, threshold: Threshold) -> Status {
    if report.open_findings().any(|finding| threshold.fails(finding)) {
        Status::Fails
    } else if report.has_open_doubt() {
        Status::NeedsJudgement
    } else {
        Status::Holds
    }
}
