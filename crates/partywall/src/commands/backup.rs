//! `partywall backup` and `partywall restore`

use std::path::PathBuf;

use anyhow::Result;
use partywall_control::backup::{self, Restored};
use partywall_control::upkeep::Admin;
use partywall_tenancy::TenantId;
use serde_json::json;

use crate::operator::Target;
use crate::status::Status;

#[derive(clap::Args)]
struct Home {
    /// The control plane's signing key [default: signing.key in the data folder]
    #[arg(long, env = "PARTYWALL_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

impl Home {
    fn key(&self) -> PathBuf {
        self.signing_key.clone().unwrap_or_else(|| self.target.folder.signing_key())
    }
}

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// The folder to create. It will hold every tenant's data and the signing key, unencrypted
    folder: PathBuf,
    #[command(flatten)]
    home: Home,
}

impl Backup {
    pub(crate) async fn run(self) -> Result<Status> {
        let Target { folder, format } = &self.home.target;
        let made = backup::back_up(folder, &self.home.key(), &self.folder).await?;
        let text = format!(
            "wrote {}\nDelete it within {} days, as the erasure horizon assumes; `partywall retention backups --days N` changes that.",
            made.path.display(),
            made.backup_days
        );
        format.one(&json!(made), &text).map(|()| Status::Holds)
    }
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// What `partywall backup` wrote
    #[arg(id = "backup", value_name = "FOLDER", required_unless_present = "record")]
    folder: Option<PathBuf>,
    /// Only record the restore of this database, which other tools have restored. Run it before `serve`
    #[arg(long, value_name = "URL", conflicts_with = "backup")]
    record: Option<String>,
    /// The database that it replaces, to learn what was revoked or offboarded since
    #[arg(long, value_name = "URL", requires = "record")]
    replaces: Option<String>,
    #[command(flatten)]
    home: Home,
}

impl Restore {
    pub(crate) async fn run(self) -> Result<Status> {
        let Target { folder, format } = &self.home.target;
        let restored = match &self.record {
            Some(url) => {
                backup::record(
                    &Admin::new(url)?,
                    self.replaces.as_deref().map(Admin::new).transpose()?.as_ref(),
                )
                .await?
            }
            None => {
                backup::restore(folder, &self.home.key(), &self.folder.unwrap_or_default()).await?
            }
        };
        format.one(&json!(restored), &describe(&restored))?;
        Ok(if restored.unchecked.is_some() { Status::NeedsJudgement } else { Status::Holds })
    }
}

fn describe(restored: &Restored) -> String {
    let list = |ids: &[TenantId]| {
        let more = if ids.len() > 20 { ", and more that --format json lists" } else { "" };
        ids.iter().take(20).map(TenantId::as_str).collect::<Vec<_>>().join(", ") + more
    };
    let as_of = restored.taken_at.map(|at| format!(" as of {at:.0}")).unwrap_or_default();
    let mut lines =
        vec![format!("restored{as_of}, and recorded that in each tenant's audit trail")];
    lines.push(match &restored.unchecked {
        Some(it) => format!(
            "The replaced database could not be read, so it is unknown what was revoked since the backup. Check these, and revoke or \
             offboard them again if need be: {} credentials, {} grants, {} users, and the tenants {}. Do the same for cancelled graphs and disabled triggers.",
            it.credentials, it.grants, it.users, list(&restored.tenants)
        ),
        None => format!("Credentials, grants, users and issuers that were revoked again: {}.", restored.revoked_again),
    });
    for (words, ids) in [
        ("Offboarded or moved since, and removed again", &restored.removed_again),
        ("Added since, and lost", &restored.lost),
    ] {
        lines.extend((!ids.is_empty()).then(|| format!("{words}: {}.", list(ids))));
    }
    lines.push("Policies, plans, suspensions, issuers' keys and swept rows are as the backup has them, and everybody must sign in again.".into());
    lines.extend(restored.replaced.iter().map(|path| {
        format!(
            "The replaced database is in {}; remove it when you no longer need it.",
            path.display()
        )
    }));
    lines.join("\n")
}
