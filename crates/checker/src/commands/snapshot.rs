//! `partywall snapshot`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// A PostgreSQL URL, a SQL file or dump, a migrations folder or a project. Several run in order
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    loading: super::model_args::LoadArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Status> {
    let mut options = partywall_check::Options::default();
    args.loading.apply(&mut options);
    let text = partywall_check::snapshot(&args.sources, &options).await?;
    match args.output {
        Some(file) => std::fs::write(&file, text)
            .with_context(|| format!("cannot write {}", file.display()))?,
        None => std::io::stdout().write_all(text.as_bytes())?,
    }
    Ok(Status::Holds)
}
