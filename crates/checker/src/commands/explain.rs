//! `partywall explain`

use partywall_check::Rule;

use crate::{output, status::Status};

#[derive(clap::Args)]
pub struct Args {
    /// The rule's name, as a finding gives it. Without one, all rules are listed
    rule: Option<Rule>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Status> {
    let line = |rule: Rule| format!("{:33}{}\n", rule.to_string(), rule.summary());
    output::print(&match args.rule {
        Some(rule) => format!("{rule}\n\n{}\n", rule.explanation()),
        None => Rule::all().map(line).collect(),
    })?;
    Ok(Status::Holds)
}
