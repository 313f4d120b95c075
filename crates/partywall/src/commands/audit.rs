//! `partywall audit`

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Result};
use partywall_audit::{Trust, Verdict, Verification, verify};
use serde_json::json;

use crate::operator::{Format, read_json};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Fail if a record of an export was changed, removed or reordered. It needs no server
    Verify {
        /// The answer of `GET /v1/audit/export?format=jsonl`
        file: PathBuf,
        /// Also compare it with the checkpoints that this agent has seen, which catches a trail that was rewritten and signed again
        #[arg(long, value_name = "DIR")]
        agent_data_dir: Option<PathBuf>,
        /// The control plane's `/.well-known/jwks.json`, in place of the keys that the export brings
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
        /// How to print the result
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        format: Format,
    },
}

pub(crate) fn run(
    Command::Verify { file, agent_data_dir, keys, format }: Command,
) -> Result<Status> {
    let trust = Trust {
        keys: keys.as_deref().map(read_json).transpose()?,
        heads: agent_data_dir.as_deref().map(partywall_agent::witnessed).transpose()?,
    };
    let export = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let found =
        verify(BufReader::new(export), &trust).with_context(|| file.display().to_string())?;
    let text = match &found.fault {
        Some(fault) => {
            let line = fault.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("altered: {}{line}: {}", file.display(), fault.reason)
        }
        None => describe(&found, &trust),
    };
    format.one(&json!(found), &text)?;
    Ok(match found.verdict {
        Verdict::Intact => Status::Holds,
        Verdict::Altered => Status::Fails,
        Verdict::Restored | Verdict::Unwitnessed => Status::NeedsJudgement,
    })
}

fn describe(found: &Verification, trust: &Trust) -> String {
    let Verification { records, size, witnessed, removed, before_chain, .. } = found;
    let (tenant, key) =
        (found.tenant_id.as_deref().unwrap_or_default(), found.key.as_deref().unwrap_or_default());
    let mut lines = vec![match found.verdict {
        Verdict::Restored => "restored: records that the agent witnessed are gone, and a restore is on record in their place".to_owned(),
        Verdict::Unwitnessed => "unwitnessed: the agent has witnessed none of these records, or no checkpoint from the key that signed them".to_owned(),
        _ => format!("intact: {records} records of {tenant} match their signed checkpoint"),
    }];
    lines.push(format!(
        "It ends at record {size}, and was signed at {:.0} by the key {key}.",
        found.signed_at.unwrap_or_default()
    ));
    lines.extend(
        (*removed > 0).then(|| {
            format!("{removed} records have been removed, and each removal is on record.")
        }),
    );
    lines.extend((*before_chain > 0).then(|| format!("{before_chain} records were written before hashing began, and could have been changed until then.")));
    lines.extend(found.restores.iter().map(|(sequence, at)| {
        format!("Record {sequence} says that the control plane was restored at {at:.0}.")
    }));
    lines.extend(
        (*witnessed > 0)
            .then(|| format!("The agent has witnessed this history up to record {witnessed}.")),
    );
    lines.extend(found.witnessed_since.map(|newest| {
        format!("It has since witnessed up to record {newest}, so export again to cover those.")
    }));
    if trust.heads.is_some() && witnessed < size {
        lines.push(format!(
            "Records {} to {size} are vouched for only by the signature.",
            witnessed + 1
        ));
    } else if trust.heads.is_none() {
        let who = if trust.keys.is_some() {
            "The operator"
        } else {
            "That key comes from the file itself, so whoever made the file"
        };
        lines.push(format!(
            "{who} could have rewritten it and signed it again. --agent-data-dir rules that out."
        ));
    }
    lines.join("\n")
}
