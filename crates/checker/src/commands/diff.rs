//! `partywall diff`

use anyhow::{Result, bail};
use partywall_check::{Impact, Old, TextStyle};

use super::model_args::{self, ModelArgs};
use crate::{output, status::Status};

#[derive(clap::Args)]
#[command(
    override_usage = "partywall diff [OPTIONS] OLD NEW\n       partywall diff [OPTIONS] --base REF [SOURCE]..."
)]
pub struct Args {
    /// The old and the new schema, each any source that `check` takes; with --base, the new one's sources
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// Compare the working tree with this git revision
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// How to print the changes
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
    /// Show every change in full
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    Markdown,
}

pub(crate) async fn run(args: Args) -> Result<Status> {
    let old_config = args.model.clone().read(args.sources.first().map(String::as_str))?;
    let config = args.model.resolve(args.sources.last().map(String::as_str))?;
    let (old, new) = match (&args.base, args.sources.as_slice()) {
        (None, [old, new]) => (Old::Source(old, &old_config), vec![new.clone()]),
        (Some(base), _) => {
            (Old::Revision(base), model_args::sources(args.sources.clone(), &config)?)
        }
        _ => bail!("name the old and the new schema, or one source and --base REF"),
    };
    let diff = partywall_check::diff(old, &new, &config, output::now().date()).await?;
    let style =
        TextStyle { color: output::is_colored(), verbose: args.verbose, ..TextStyle::default() };
    output::print(&match args.format {
        Format::Text => diff.to_text(style),
        Format::Json => output::json(&diff)?,
        Format::Sarif => output::json(&diff.to_sarif())?,
        Format::Markdown => diff.to_markdown(),
    })?;
    Ok(match diff.class {
        Impact::Dangerous => Status::Fails,
        Impact::Review | Impact::Breaking => Status::NeedsJudgement,
        Impact::Safe => Status::Holds,
    })
}
