//! `cargo xtask bench`: partywall beside its peers, on one machine, with `fsync` on for all.
//!
//! A comparison is a module with a `run`, and a line in [`Name`]. It sets both sides up, and gives
//! them to [`Bench::interleave`].

mod cpu;
mod harness;
mod reads;
mod report;
mod work;

// The comparisons.
mod audit;
mod check;
mod crowding;
mod events;
mod fan_out;
mod flood;
mod growth;
mod mcp;
mod policies;
mod read;
mod rows;
mod schedules;
mod tasks;
mod tenants;
mod waiting;
mod waking;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::harness::{Bench, Comparison};
use crate::project::Binary;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only this comparison. Repeatable
    #[arg(long, value_name = "NAME")]
    only: Vec<Name>,
    /// Use small sizes, to see that it works. The figures mean little
    #[arg(long)]
    quick: bool,
    /// How often each side is measured, after one round to warm up [default: 7, or 2 with --quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// A project for the comparison `projects`. Repeatable [default: the control plane's migrations]
    #[arg(long, value_name = "SOURCE")]
    project: Vec<PathBuf>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Name {
    /// An authenticated read over HTTP, beside pgbench
    Read,
    /// The same read, beside the same service without row security
    Policies,
    /// Tasks through an agent, beside DBOS queues
    Tasks,
    /// A task that spawns 10,000, beside one that spawns 1,000
    FanOut,
    /// Agents whose workers wait, beside polling once a second
    Waiting,
    /// A task's way to a waiting worker: through another replica, and with 500 waiting
    Waking,
    /// An idle database whose 10,000 tenants each have a nightly schedule
    Schedules,
    /// Events through an agent, beside batched inserts
    Events,
    /// The time that the gate adds to an MCP tool call, and that call beside a plain step
    Mcp,
    /// Tasks and events with the audit tree, beside none; and verifying a million records
    Audit,
    /// 10,000 tenants, beside 10
    Tenants,
    /// Ten times the stored rows, beside the usual size
    Rows,
    /// A quiet tenant while another floods, beside that tenant alone
    Flood,
    /// A quiet tenant and the memory of `serve`, while another tries everything at once with no plan set
    Crowding,
    /// Each list, export and expiry with ten times the rows
    Growth,
    /// `check` of 2,000 tables of two shapes, beside pgrls, pg_dump and ten times the tables
    Check,
    /// `check` of 500 definer functions that call each other, beside 50
    Functions,
    /// `check` of real projects, beside their `snapshot`
    Projects,
    /// The verdicts of `check` on the leak cases, beside those of pgrls
    Accuracy,
}

impl Name {
    async fn run(self, bench: &Bench, args: &Args) -> Result<Vec<Comparison>> {
        match self {
            Self::Read => read::run(bench).await,
            Self::Policies => policies::run(bench).await,
            Self::Tasks => tasks::run(bench).await,
            Self::FanOut => fan_out::run(bench).await,
            Self::Waiting => waiting::run(bench).await,
            Self::Waking => waking::run(bench).await,
            Self::Schedules => schedules::run(bench).await,
            Self::Events => events::run(bench).await,
            Self::Mcp => mcp::run(bench).await,
            Self::Audit => audit::run(bench).await,
            Self::Tenants => tenants::run(bench).await,
            Self::Rows => rows::run(bench).await,
            Self::Flood => flood::run(bench).await,
            Self::Crowding => crowding::run(bench).await,
            Self::Growth => growth::run(bench).await,
            Self::Check => check::run(bench).await,
            Self::Functions => check::functions::run(bench).await,
            Self::Projects => check::projects::run(bench, &args.project).await,
            Self::Accuracy => check::accuracy::run(bench).await,
        }
    }
}

/// Says whether every target was met.
pub(crate) async fn run(args: &Args) -> Result<bool> {
    let rounds = args.rounds.unwrap_or(if args.quick { 2 } else { 7 }).into();
    let bench = Bench { binary: args.binary.path().await?, quick: args.quick, rounds };
    print!("{}", report::heading(&bench).await?);
    let (mut comparisons, mut failure) = (Vec::new(), None);
    for name in Name::value_variants() {
        if args.only.is_empty() || args.only.contains(name) {
            eprintln!("measuring {name}");
            // The others' figures are worth having even if one cannot run.
            match name.run(&bench, args).await.with_context(|| format!("cannot measure {name}")) {
                Ok(measured) => comparisons.extend(measured),
                Err(error) => {
                    if let Some(earlier) = failure.replace(error) {
                        eprintln!("error: {earlier:#}");
                    }
                }
            }
        }
    }
    print!("{}", report::table(&comparisons));
    failure.map_or_else(|| Ok(comparisons.iter().all(Comparison::is_met)), Err)
}
