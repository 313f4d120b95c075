//! One module per command. Each has an `Args` and a `run`.

mod check;
mod diff;
mod explain;
mod fix;
mod init;
mod model_args;
mod snapshot;

use partywall_check::Interrupt;

pub use self::model_args::ModelArgs;
use crate::status::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Prove that a schema keeps tenants apart, or show a leak
    Check(check::Args),
    /// Print a migration that closes a schema's leaks
    Fix(fix::Args),
    /// Say whether a change to a schema is safe, breaking, dangerous or needs review
    Diff(diff::Args),
    /// Write the inferred model to partywall.toml
    Init(init::Args),
    /// Say what a rule means and what to do about it
    Explain(explain::Args),
    /// Save a schema's catalog, without rows, as a file that is itself a source
    Snapshot(snapshot::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<Status> {
        let interrupt = Interrupt::default();
        crate::interrupt::stops_after_report(&interrupt)?;
        match self {
            Self::Check(args) => check::run(args, interrupt).await,
            Self::Fix(args) => fix::run(args).await,
            Self::Diff(args) => diff::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Explain(args) => explain::run(&args),
            Self::Snapshot(args) => snapshot::run(args).await,
        }
    }
}
