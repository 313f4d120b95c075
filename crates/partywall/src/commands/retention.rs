//! `partywall retention` and `partywall sweep`

use std::path::PathBuf;

use anyhow::Result;
use partywall_control::Dataset;
use partywall_tenancy::InstanceId;
use serde_json::{Value, json};

use crate::operator::{ForTenant, Format, Target, cell};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show how long each dataset is kept, and the erasure horizon
    Show(Whose),
    /// Say for how many days a dataset is kept
    Set {
        dataset: Dataset,
        days: i32,
        #[command(flatten)]
        whose: Whose,
    },
    /// Set the fewest and the most days that may be asked for
    Bounds {
        floor_days: i32,
        ceiling_days: i32,
        #[command(flatten)]
        target: Target,
    },
    /// Declare how the database is backed up, which publishes the erasure horizon
    Backups {
        /// The longest that a backup can restore a deleted row for
        #[arg(long, value_name = "N", required_unless_present = "none")]
        days: Option<i32>,
        /// No backups are taken
        #[arg(long, conflicts_with_all = ["days", "pgbackrest"])]
        none: bool,
        /// pgBackRest takes them, under this stanza
        #[arg(long, value_name = "STANZA")]
        pgbackrest: Option<String>,
        /// Its configuration file, on the machine that runs `erasure verify`
        #[arg(long, value_name = "FILE", requires = "pgbackrest")]
        pgbackrest_config: Option<PathBuf>,
        /// Confirm that no backup taken under an earlier declaration is left
        #[arg(long)]
        earlier_gone: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Expire old rows now, instead of at the next run
    Expire(Target),
    /// List the sweeps, newest first
    Sweeps(Target),
}

#[derive(clap::Args)]
pub(crate) struct Whose {
    /// Use the rules of the tenant with this id or name [default: the platform's, which apply to tenants that have none]
    #[arg(long, value_name = "TENANT")]
    tenant: Option<String>,
    #[command(flatten)]
    target: Target,
}

impl Whose {
    /// Shows the rules, after setting a dataset's days if they are given.
    async fn run(&self, change: Option<(&str, Value)>) -> Result<()> {
        let (client, id) = match &self.tenant {
            Some(tenant) => {
                self.target.about(tenant).await.map(|(client, id)| (client, Some(id)))?
            }
            None => (self.target.client().await?, None),
        };
        let path: Vec<_> =
            id.iter().flat_map(|id| ["tenants", id.as_str()]).chain(["retention"]).collect();
        let horizon = match change {
            Some((dataset, days)) => client.put(&[path, vec![dataset]].concat(), &days).await?,
            None => client.get(&path).await?,
        };
        show(&horizon, &self.target)
    }
}

pub(crate) async fn run(command: Command) -> Result<Status> {
    match command {
        Command::Show(whose) => whose.run(None).await?,
        Command::Set { dataset, days, whose } => {
            whose.run(Some((dataset.into(), json!({"days": days})))).await?
        }
        Command::Bounds { floor_days, ceiling_days, target } => {
            let bounds = json!({"floor_days": floor_days, "ceiling_days": ceiling_days});
            show(&target.client().await?.put(&["retention-bounds"], &bounds).await?, &target)?;
        }
        Command::Backups { days, pgbackrest, pgbackrest_config, earlier_gone, target, none: _ } => {
            let config = pgbackrest_config.map(std::path::absolute).transpose()?;
            let config = config.as_ref().map(|path| path.to_string_lossy());
            let backups = json!({"days": days.unwrap_or(0), "pgbackrest_stanza": pgbackrest, "pgbackrest_config": config, "earlier_gone": earlier_gone});
            show(&target.client().await?.put(&["backups"], &backups).await?, &target)?;
        }
        Command::Expire(target) => {
            let expired: Value = target.client().await?.run(&["expiry"], &json!({})).await?;
            let postponed = expired["postponed"].as_array().map_or(0, Vec::len);
            let text = format!(
                "removed {} rows, and left {postponed} tenants for the next run",
                expired["removed"]
            );
            target.format.one(&expired, &text)?;
            if postponed > 0 {
                eprintln!("error: rows that are due remain; the log of `serve` says why");
                return Ok(Status::Fails);
            }
        }
        Command::Sweeps(target) => {
            let columns = ["swept_at", "tenant_id", "dataset", "removed", "policy_reference", "id"];
            target.format.table(&target.client().await?.list(&["sweeps"]).await?, &columns)?;
        }
    }
    Ok(Status::Holds)
}

fn show(horizon: &Value, target: &Target) -> Result<()> {
    if let (Format::Text, Some(datasets)) = (target.format, horizon["datasets"].as_array()) {
        target
            .format
            .table(datasets, &["dataset", "retention_days", "declared_by", "gone_after_days"])?;
    }
    let said = match &horizon["erasure_horizon_days"] {
        Value::Null => {
            "The erasure horizon is unknown until `partywall retention backups` has run.".into()
        }
        days => format!("A deleted row can be restored for {days} days."),
    };
    let bounds = format!(
        "A dataset can be kept for {} to {} days.",
        horizon["floor_days"], horizon["ceiling_days"]
    );
    target.format.one(horizon, &format!("\n{said}\n{bounds}"))
}

#[derive(clap::Args)]
pub(crate) struct Sweep {
    dataset: Dataset,
    #[command(flatten)]
    tenant: ForTenant,
    /// Only this business instance's rows
    #[arg(long, value_name = "ID")]
    instance: Option<InstanceId>,
    /// What authorised it, such as a ticket. It is recorded, and never interpreted
    #[arg(long, value_name = "REFERENCE")]
    policy: String,
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn sweep(args: Sweep) -> Result<Status> {
    let Sweep { dataset, tenant, instance, policy, dry_run, target } = args;
    let client = target.client().await?;
    let tenant = tenant.id(&client).await?;
    let instruction = json!({"dataset": dataset, "business_instance_id": instance, "policy_reference": policy, "dry_run": dry_run});
    let sweep: Value = client.run(&["tenants", &tenant, "sweeps"], &instruction).await?;
    let what = format!("{} from the {dataset} of {tenant}", sweep["removed"]);
    let text = match dry_run {
        true => format!("would remove {what}"),
        false => format!("removed {what}; the record is {}", cell(&sweep["id"])),
    };
    target.format.one(&sweep, &text).map(|()| Status::Holds)
}
