//! The `partywall` binary: arguments in, a library call, output out.

mod commands;
mod interrupt;
mod logging;
mod operator;
mod output;
mod status;

use std::process::ExitCode;

use clap::Parser;

use crate::status::Status;

/// Keeps the tenants of a shared PostgreSQL system apart, and proves that it does.
#[derive(Parser)]
#[command(
    name = "partywall",
    version,
    after_help = "Exit status: 0 holds, 1 fails, 2 could not run, 3 needs a person's judgement."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    logging: logging::Args,
}

/// The deepest policy that is accepted needs nearly all of the default 2 MiB to be evaluated.
const STACK_BYTES: usize = 8 << 20;

fn main() -> std::io::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    Ok(runtime.block_on(run()))
}

async fn run() -> ExitCode {
    let cli = Cli::parse();
    logging::start(&cli.logging);
    let status = cli.command.run().await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Status::CouldNotRun
    });
    partywall_store::revoke_leases().await;
    status.into()
}
