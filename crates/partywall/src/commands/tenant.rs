//! `partywall tenant`

use partywall_control::NewTenant;
use partywall_tenancy::TenantId;
use serde_json::{Value, json};

use crate::operator::{Target, cell};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a tenant to a pooled control plane, with its first business instance
    Create(Creation),
    /// List the tenants
    List(Target),
    /// Refuse a tenant's requests, and keep its data
    #[cfg(feature = "fleet")]
    Suspend(Suspension),
    /// Serve a suspended tenant again
    #[cfg(feature = "fleet")]
    Resume(Suspension),
    /// Put a tenant on a plan
    #[cfg(feature = "fleet")]
    SetPlan {
        /// Its id or name
        tenant: String,
        plan: String,
        #[command(flatten)]
        target: Target,
    },
    /// Say which region a tenant must be in. Without one it may be anywhere
    #[cfg(feature = "fleet")]
    SetResidency {
        /// Its id or name
        tenant: String,
        region: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Move a tenant to another cell while it keeps working. Run it again to resume
    #[cfg(feature = "fleet")]
    Move(super::fleet::Move),
    /// Stop accepting the tokens that a moved tenant's earlier cells signed
    #[cfg(feature = "fleet")]
    DropOldKeys {
        /// Its id or name
        tenant: String,
        #[command(flatten)]
        target: Target,
    },
    #[command(flatten)]
    Whole(super::erasure::Whole),
}

#[derive(clap::Args)]
pub(crate) struct Creation {
    name: String,
    /// Use this id instead of a new one
    #[arg(long)]
    id: Option<TenantId>,
    /// Its plan [default: starter, which sets no limit]
    #[arg(long)]
    plan: Option<String>,
    /// Add it although another tenant has this name. Commands then need their ids
    #[arg(long)]
    same_name: bool,
    #[cfg(feature = "fleet")]
    #[command(flatten)]
    placing: super::fleet::Placing,
    #[command(flatten)]
    target: Target,
}

#[cfg(feature = "fleet")]
#[derive(clap::Args)]
pub(crate) struct Suspension {
    /// Its id or name
    tenant: String,
    /// Kept in the tenant's audit index
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Create(creation) => creation.run().await?,
        Command::Whole(command) => command.run().await?,
        #[cfg(feature = "fleet")]
        Command::Move(command) => command.run().await?,
        #[cfg(feature = "fleet")]
        Command::SetResidency { tenant, region, target } => {
            let (client, id) = target.about(&tenant).await?;
            let path = ["tenants", id.as_str(), "residency"];
            let set = client.put(&path, &json!({"region": region})).await?;
            target.format.one(
                &set,
                &format!(
                    "{id} must be in {}",
                    region.as_deref().unwrap_or("no region in particular")
                ),
            )?;
        }
        #[cfg(feature = "fleet")]
        Command::DropOldKeys { tenant, target } => {
            let (client, id) = target.about(&tenant).await?;
            client.delete(&["tenants", id.as_str(), "carried-keys"]).await?;
            target
                .format
                .one(&json!({"tenant_id": id}), &format!("{id} can use only this cell's tokens"))?;
        }
        Command::List(target) => {
            let tenants = target.client().await?.list(&["tenants"]).await?;
            target.format.table(&tenants, &["tenant_id", "name", "state", "plan"])?;
        }
        #[cfg(feature = "fleet")]
        Command::Suspend(suspension) => suspension.set(true).await?,
        #[cfg(feature = "fleet")]
        Command::Resume(suspension) => suspension.set(false).await?,
        #[cfg(feature = "fleet")]
        Command::SetPlan { tenant, plan, target } => {
            let (client, id) = target.about(&tenant).await?;
            let set = client.put(&["tenants", id.as_str(), "plan"], &json!({"plan": plan})).await?;
            target.format.one(&set, &format!("{id} is on the plan {plan}"))?;
        }
    }
    Ok(Status::Holds)
}

impl Creation {
    async fn expect_new_name(&self) -> anyhow::Result<()> {
        let in_fleet = cfg_select! {
            feature = "fleet" => self.placing.namesakes(&self.name).await?,
            _ => None,
        };
        let taken = match in_fleet {
            Some(taken) => taken,
            None => self.target.client().await?.namesakes(&self.name).await?,
        };
        // A second use of an id has a refusal of its own.
        match taken.tenant_ids.iter().find(|id| Some(*id) != self.id.as_ref()) {
            Some(id) => anyhow::bail!(
                "`{}` already names the tenant {id}; add --same-name to create another",
                self.name
            ),
            None => Ok(()),
        }
    }

    async fn run(self) -> anyhow::Result<()> {
        if !self.same_name {
            self.expect_new_name().await?;
        }
        let new = NewTenant { name: self.name, tenant_id: self.id, plan: self.plan };
        let placed = cfg_select! {
            feature = "fleet" => self.placing.create(&new).await?,
            _ => None,
        };
        let created: Value = match placed {
            Some(placed) => placed,
            None => self.target.client().await?.post(&["tenants"], &json!(new)).await?,
        };
        let (tenant, instance) =
            (cell(&created["tenant_id"]), cell(&created["business_instance_id"]));
        let place =
            created["cell"].as_str().map(|name| format!(" in the cell {name}")).unwrap_or_default();
        self.target.format.one(
            &created,
            &format!("created the tenant {tenant} with the instance {instance}{place}"),
        )
    }
}

#[cfg(feature = "fleet")]
impl Suspension {
    async fn set(self, suspended: bool) -> anyhow::Result<()> {
        let body = json!({"suspended": suspended, "reason": self.reason});
        let (client, id) = self.target.about(&self.tenant).await?;
        let set = client.put(&["tenants", id.as_str(), "suspension"], &body).await?;
        self.target
            .format
            .one(&set, &format!("{id} is {}", if suspended { "suspended" } else { "active" }))
    }
}
