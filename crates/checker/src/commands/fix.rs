//! `partywall fix`

use anyhow::Result;
use partywall_check::{Scope, Severity, Written};

use super::model_args::{self, ModelArgs};
use crate::{output, status::Status};

#[derive(clap::Args)]
pub struct Args {
    /// A PostgreSQL URL, which is only read, a SQL file or dump, a migrations folder or a project.
    /// Several sources of files run in the order given [default: the source in partywall.toml]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// Avoid long locks; the migration then cannot run in a transaction
    #[arg(long)]
    online: bool,
    /// Close only the leaks that are at least this severe: critical, high, medium or low
    #[arg(long, value_name = "SEVERITY")]
    severity: Option<Severity>,
    /// Add the migration to the source's folder, as its tool expects, and print its path
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) async fn run(args: Args) -> Result<Status> {
    let config = args.model.resolve(args.sources.first().map(String::as_str))?;
    let source = model_args::sources(args.sources, &config)?;
    let now = output::now();
    let scope = Scope { online: args.online, severity: args.severity };
    let fix = partywall_check::fix(&source, &config, scope, now).await?;

    let mut written = Written::default();
    if args.write && fix.changes > 0 {
        written = fix.write(&source, &config.options, now).await?;
    }
    output::print(&written.path.map_or_else(|| fix.sql(), |path| format!("{}\n", path.display())))?;
    let verdict = fix.report.verdict;
    match (fix.changes, fix.left.len()) {
        (0, 0) => eprintln!("nothing to change; the verdict is: {verdict}"),
        (0, _) => eprintln!(
            "nothing can be changed mechanically. Left for a person:\n{}",
            [&fix.left[..], &fix.questions].concat().join("\n")
        ),
        (_, 0) => eprintln!("with this migration the verdict is: {verdict}"),
        (_, left) => eprintln!(
            "with this migration the verdict is: {verdict}; its first comment lists {left} left for a person"
        ),
    }
    if let Some(step) = &written.step {
        eprintln!("one step is left: {step}");
    }
    Ok(if fix.left.is_empty() && written.step.is_none() {
        Status::Holds
    } else {
        Status::NeedsJudgement
    })
}
