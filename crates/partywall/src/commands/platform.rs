//! `partywall platform`

use std::path::PathBuf;

use anyhow::Context;
use partywall_control::Page;
use partywall_tenancy::Payload;
use serde_json::{Value, json};

use crate::operator::{Target, read_json, read_text};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Publish agent and workflow definitions to every tenant
    Publish {
        /// JSON: {"domain_pack": NAME, "definitions": {ID: {"kind", "name", "spec"}}}
        file: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// List the policies that apply to every tenant
    Policies(Target),
    /// Add or replace a policy that applies to every tenant
    SetPolicy {
        name: String,
        /// Cedar text
        file: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// Remove a policy that applies to every tenant
    RemovePolicy {
        name: String,
        #[command(flatten)]
        target: Target,
    },
}

pub(crate) async fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Publish { file, target } => {
            let (pack, client) = (read_json::<Payload>(&file)?, target.client().await?);
            let published = client.post::<Page<Value>>(&["definitions"], &pack).await;
            target.format.table(
                &published.with_context(|| file.display().to_string())?.items,
                &["id", "version"],
            )?;
        }
        Command::Policies(target) => {
            target.format.table(
                &target.client().await?.list(&["policies"]).await?,
                &["name", "updated_at"],
            )?;
        }
        Command::SetPolicy { name, file, target } => {
            let (policy, client) = (json!({"cedar": read_text(&file)?}), target.client().await?);
            let stored: serde_json::Value = client
                .put(&["policies", &name], &policy)
                .await
                .with_context(|| file.display().to_string())?;
            for warning in stored["warnings"].as_array().into_iter().flatten() {
                eprintln!("warning: {}", warning.as_str().unwrap_or_default());
            }
            target.format.one(&stored, &format!("{name} is in force for every tenant"))?;
        }
        Command::RemovePolicy { name, target } => {
            target.client().await?.delete(&["policies", &name]).await?;
            target.format.one(&json!({"removed": name}), &format!("removed {name}"))?;
        }
    }
    Ok(Status::Holds)
}
