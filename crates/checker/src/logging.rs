//! Logs go to standard error, so that standard output holds only results.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub(crate) struct Args {
    /// Which logs to print, such as `debug` or `warn,partywall_control=debug`
    #[arg(
        long,
        global = true,
        env = "PARTYWALL_LOG",
        value_name = "FILTER",
        default_value = "warn,partywall=info"
    )]
    log: String,
    /// How to print logs
    #[arg(
        long,
        global = true,
        env = "PARTYWALL_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(crate) fn start(args: &Args) {
    let logs =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::new(&args.log)).with_writer(stderr);
    match args.log_format {
        Format::Text => logs.with_target(false).with_ansi(stderr().is_terminal()).init(),
        Format::Json => logs.json().init(),
    }
}
