//! The commands that check a schema, and what they share with the other commands of `partywall`.
//!
//! They are also a program of their own, which builds in a fraction of the time.

mod commands;
pub mod interrupt;
mod logging;
pub mod output;
pub mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use crate::commands::{Command, ModelArgs};
use crate::status::Status;

/// A proof makes many small values on several threads, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps the tenants of a shared PostgreSQL system apart, and proves that it does.
#[derive(Parser)]
#[command(
    name = "partywall",
    bin_name = "partywall",
    version,
    after_help = "Exit status: 0 holds, 1 fails, 2 could not run, 3 needs a person's judgement."
)]
struct Cli<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    logging: logging::Args,
}

/// The deepest policy that is accepted needs nearly all of the default 2 MiB to be evaluated.
const STACK_BYTES: usize = 8 << 20;

/// The arguments of a program with these commands.
pub fn arguments<C: Subcommand>() -> clap::Command {
    <Cli<C> as clap::CommandFactory>::command()
}

/// Reads the arguments, and runs the command that they name.
pub fn main<C: Subcommand>(
    run: impl AsyncFnOnce(C) -> anyhow::Result<Status>,
) -> std::io::Result<ExitCode> {
    let cli = Cli::parse();
    logging::start(&cli.logging);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    Ok(runtime.block_on(async {
        let status = run(cli.command).await.unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            Status::CouldNotRun
        });
        partywall_store::revoke_leases().await;
        status.into()
    }))
}
