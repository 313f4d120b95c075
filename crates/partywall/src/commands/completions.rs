//! `partywall completions`

use std::io::Write;

use crate::status::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Status> {
    // Written through a buffer, because `generate` panics on a closed pipe.
    let mut script = Vec::new();
    let mut arguments = partywall_checker::arguments::<super::Command>();
    clap_complete::generate(args.shell, &mut arguments, "partywall", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Status::Holds)
}
