//! `partywall init`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use partywall_check::Config;

use super::model_args::ModelArgs;
use crate::status::Status;

#[derive(clap::Args)]
#[command(mut_arg("config", |arg| arg.help("Write this file instead of ./partywall.toml")))]
pub(crate) struct Args {
    /// A PostgreSQL URL, a SQL file or dump, a migrations folder, a project or a snapshot
    #[arg(value_name = "SOURCE", default_value = ".")]
    sources: Vec<String>,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) async fn run(args: Args) -> Result<Status> {
    let file = args.model.named_file().unwrap_or_else(|| PathBuf::from(Config::NAME));
    ensure!(!file.exists(), "{} exists already; edit it, or move it away first", file.display());
    let options = args.model.over(Config::default()).options;
    let saved: Vec<_> = args.sources.iter().filter_map(|source| relative(source, &file)).collect();
    let text = partywall_check::init(&args.sources, &saved, &options).await?;
    std::fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
    eprintln!("wrote {}; read it over, then run `partywall check`", file.display());
    Ok(Status::Holds)
}

/// The source as seen from `file`. A URL, which may hold a password, has no such path.
fn relative(source: &str, file: &Path) -> Option<String> {
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
    let source = Path::new(source).canonicalize().ok()?;
    let path = source.strip_prefix(folder).unwrap_or(&source).to_str()?;
    Some(if path.is_empty() { "." } else { path }.to_owned())
}
