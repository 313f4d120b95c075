//! `partywall estate`

use std::path::PathBuf;

use anyhow::Result;
use partywall_posture::estate::{Estate, Severity};

use super::posture::Clock;
use crate::{output, status::Status};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Declarations, estate files and CloudNativePG manifests, or folders to search for them
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// The declaration of a planned service, to see whom it would affect. Repeatable
    #[arg(long = "add", value_name = "FILE")]
    proposed: Vec<PathBuf>,
    /// Read the statistics of each substrate that has a statistics_url_env
    #[arg(long)]
    live: bool,
    /// How to print the report
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
    #[command(flatten)]
    clock: Clock,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
    Prometheus,
}

pub(crate) async fn run(args: Args) -> Result<Status> {
    let survey =
        Estate::read(&args.paths, &args.proposed)?.survey(args.live, args.clock.today()).await?;
    output::print(&match args.format {
        Format::Text => survey.to_text(),
        Format::Json => output::json(&survey)?,
        Format::Html => survey.to_html(),
        Format::Prometheus => survey.to_metrics(),
    })?;
    Ok(match survey.worst() {
        Some(Severity::Fails) => Status::Fails,
        Some(Severity::Review) => Status::NeedsJudgement,
        None => Status::Holds,
    })
}
