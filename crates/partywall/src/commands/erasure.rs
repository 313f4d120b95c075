//! `partywall erasure`, and the commands of `partywall tenant` that take a whole tenant in or out.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use partywall_control::erasure::{self, Erasure, Verdict, Verification};
use partywall_control::export;
use partywall_control::upkeep::{Admin, AdminArgs};
use partywall_tenancy::TenantId;
use serde_json::json;

use crate::operator::{Format, Target};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say whether any query, file or backup can still bring an offboarded tenant back. Fails while one can
    Verify {
        id: TenantId,
        #[command(flatten)]
        how: Verification,
        /// Find its cell in this file, and look in every other cell too
        #[cfg(feature = "fleet")]
        #[arg(long, value_name = "FILE")]
        fleet: Option<PathBuf>,
        #[command(flatten)]
        database: Database,
    },
    /// List the offboarded tenants, with what was last found
    List(Target),
}

#[derive(clap::Args)]
pub(crate) struct Database {
    #[command(flatten)]
    admin: AdminArgs,
    /// How to print the result
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
}

pub(crate) async fn run(command: Command) -> Result<Status> {
    let (erasure, format) = match command {
        #[cfg(feature = "fleet")]
        Command::Verify { id, how, fleet: Some(file), database } => {
            let fleet = partywall_fleet::FleetFile::read(&file)?;
            let (home, others) = fleet.cell_that_deleted(&id).await?;
            let (home, cell) =
                (fleet.database(home).await?, async |cell: &str| fleet.database(cell).await);
            (erasure::verify(&home, &id, &how, Some(&others), cell).await?, database.format)
        }
        Command::Verify { id, how, database, .. } => (
            erasure::verify(&database.admin.open().await?, &id, &how, None, no_fleet).await?,
            database.format,
        ),
        Command::List(target) => {
            let columns = [
                "tenant_id",
                "verdict",
                "deleted_at",
                "verified_at",
                "recoverable_until",
                "scrubbed_at",
            ];
            target.format.table(&target.client().await?.list(&["erasures"]).await?, &columns)?;
            return Ok(Status::Holds);
        }
    };
    format.one(&json!(erasure), &describe(&erasure)?)?;
    Ok(if erasure.findings.verdict == Verdict::Erased { Status::Holds } else { Status::Fails })
}

async fn no_fleet(_cell: &str) -> Result<Admin> {
    bail!("run `partywall erasure verify` with --fleet")
}

fn describe(Erasure { tenant_id, findings, .. }: &Erasure) -> Result<String> {
    let mut text = match (findings.verdict, findings.recoverable_until) {
        (Verdict::Erased, _) => format!("{tenant_id}: erased\n"),
        (_, Some(date)) => format!("{tenant_id}: deleted, recoverable until {date:.0}\n"),
        (_, None) => format!("{tenant_id}: deleted, recoverable until each place below is clear\n"),
    };
    for place in &findings.places {
        writeln!(
            text,
            "  {}  {}: {}",
            if place.clear { "clear" } else { "HOLDS" },
            place.name,
            place.detail
        )?;
    }
    text.push_str(
        "Not searched: copies outside these places, and those that encode the id or leave it out.",
    );
    Ok(text)
}

#[derive(clap::Subcommand)]
pub(crate) enum Whole {
    /// Write all of a tenant's rows to a file
    Export {
        /// Its id or name
        tenant: String,
        file: PathBuf,
        #[command(flatten)]
        database: Database,
    },
    /// Add the tenant of an export, as the one tenant of a new self-operated control plane or to a pooled one
    Import {
        file: PathBuf,
        #[command(flatten)]
        database: Database,
    },
    /// Export a tenant, delete it for good, and keep its tombstone
    Offboard {
        /// Its id or name
        tenant: String,
        /// Where to write its export, which is complete before anything is deleted
        #[arg(long, value_name = "FILE", required_unless_present = "no_export")]
        export: Option<PathBuf>,
        /// Delete it without an export
        #[arg(long, conflicts_with = "export")]
        no_export: bool,
        /// What authorised it, such as a ticket. It is recorded, and never interpreted
        #[arg(long, value_name = "REFERENCE")]
        policy: String,
        /// The tenant's id again, to confirm. Its name is not accepted
        #[arg(long, value_name = "ID")]
        confirm: String,
        #[command(flatten)]
        database: Database,
    },
}

impl Whole {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Export { tenant, file, database } => {
                let admin = database.admin.open().await?;
                let id = admin.tenant(&tenant).await?;
                let rows = export::export(&admin, &id, &file).await?;
                let text = format!("wrote {rows} rows of {id} to {}", file.display());
                database.format.one(&json!({"tenant_id": id, "rows": rows}), &text)
            }
            Self::Import { file, database } => {
                let imported = export::import(&database.admin.open().await?, &file).await?;
                let replaced =
                    imported.replaced.as_ref().map(|it| format!(", in place of the unused {it}"));
                let text = format!(
                    "imported {} with {} rows{}; issue its tokens anew with `partywall token issue`",
                    imported.tenant_id,
                    imported.rows,
                    replaced.unwrap_or_default()
                );
                database.format.one(&json!(imported), &text)
            }
            Self::Offboard { tenant, export, policy, confirm, database, no_export: _ } => {
                let admin = database.admin.open().await?;
                let id = admin.tenant(&tenant).await?;
                ensure!(
                    confirm == id.as_str(),
                    "--confirm must repeat the tenant's id, {id}; nothing was done"
                );
                erasure::offboard(&admin, &id, export.as_deref(), &policy).await?;
                match erasure::verify(&admin, &id, &Verification::default(), None, no_fleet).await {
                    Ok(erasure) => database.format.one(&json!(erasure), &describe(&erasure)?),
                    Err(error) => {
                        let text =
                            format!("{id}: deleted, and its erasure is not verified: {error:#}");
                        database
                            .format
                            .one(&json!({"tenant_id": id, "verdict": Verdict::Deleted}), &text)
                    }
                }
            }
        }
    }
}
