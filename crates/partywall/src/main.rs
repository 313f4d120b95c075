//! The `partywall` binary: arguments in, a library call, output out.

mod commands;
mod operator;

use partywall_checker::{interrupt, output, status};

fn main() -> std::io::Result<std::process::ExitCode> {
    partywall_checker::main(commands::Command::run)
}
