//! Work on a whole tenant at once, straight on the database: what export, erasure and moves share.
//!
//! It runs in the operator's command and not in `serve`, which keeps no administrator's login.

mod inventory;
mod platform;

use anyhow::{Context, Result, ensure};
use partywall_store::Endpoint;
use partywall_tenancy::TenantId;
use tokio_postgres::{Client, GenericClient};

pub use self::inventory::{Inventory, Table};
pub use self::platform::PlatformRows;
use crate::DataDir;
use crate::database::logins::{self, APP, OPERATIONS, PUBLISHER};
use crate::states::TenantPresence;

/// Makes a row's text the same on any server, and ends the work of a command that was killed.
const SESSION: &str = "
    SET search_path = pg_catalog; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET bytea_output = 'hex';
    SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET jit = off;
    SET client_connection_check_interval = '500ms';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Makes every replica forget what it has cached about the tenant `$1`.
pub const REVISE: &str = concat!(crate::gate::new_revision!(), " WHERE tenant_id = $1");

/// Which database a command works on.
#[derive(Clone, clap::Args)]
pub struct AdminArgs {
    #[command(flatten)]
    folder: DataDir,
    /// The control plane's database, as its administrator [default: that of the data folder]
    #[arg(long, env = "PARTYWALL_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

impl AdminArgs {
    pub async fn open(&self) -> Result<Admin> {
        match &self.database_url {
            Some(url) => Admin::new(url),
            None => Admin::of(&self.folder).await,
        }
    }
}

/// The administrator's login to a control plane's database.
#[derive(Clone, Debug)]
pub struct Admin(Endpoint);

impl Admin {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self(Endpoint::parse(url)?))
    }

    /// Of the control plane that runs on a data folder.
    pub async fn of(folder: &DataDir) -> Result<Self> {
        Self::new(&folder.contact().await?.database_url.with_context(|| {
            format!(
                "the control plane on {} was started without an administrator's database URL; give that URL",
                folder.data_dir.display()
            )
        })?)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.0
    }

    /// The logins that `serve` derives from this one for its roles.
    pub fn derived_logins(&self) -> Vec<Endpoint> {
        [APP, OPERATIONS, PUBLISHER].map(|role| logins::derived(&self.0, role)).into()
    }

    /// `purpose` completes "… needs a superuser".
    pub async fn superuser(&self, purpose: &str) -> Result<Client> {
        let client = connect(&self.0).await?;
        ensure!(
            is_superuser(&client).await?,
            "{purpose} needs a superuser, and {} is not one",
            self.0
        );
        Ok(client)
    }

    /// Takes a deleted tenant out of the planner's statistics, as far as this login can.
    pub(crate) async fn resample(&self, inventory: &Inventory, tenant: &TenantId) -> Result<()> {
        let client = connect(&self.0).await?;
        if is_superuser(&client).await? {
            return crate::erasure::clear_statistics(&client, inventory, tenant).await;
        }
        Ok(client.batch_execute(&format!("ANALYZE {}", inventory.names().join(", "))).await?)
    }

    pub(crate) async fn operations(&self) -> Result<Client> {
        self.acting_as(OPERATIONS).await
    }

    pub(crate) async fn publisher(&self) -> Result<Client> {
        self.acting_as(PUBLISHER).await
    }

    async fn acting_as(&self, role: &str) -> Result<Client> {
        let client = connect(&self.0).await?;
        if client.batch_execute(&format!("SET ROLE {role}")).await.is_ok() {
            return Ok(client);
        }
        let derived = connect(&logins::derived(&self.0, role)).await;
        derived.with_context(|| format!("{} cannot act as {role}; grant it that role", self.0))
    }
}

async fn connect(endpoint: &Endpoint) -> Result<Client> {
    let client = endpoint.connect().await?;
    client.batch_execute(SESSION).await?;
    Ok(client)
}

async fn is_superuser(client: &Client) -> Result<bool> {
    Ok(client.query_one_scalar("SELECT current_setting('is_superuser')::boolean", &[]).await?)
}

/// Keeps every other move, import and offboarding of the tenant away until the connection closes.
pub async fn reserve(client: &Client, tenant: &TenantId) -> Result<()> {
    // The wait is for the session of a command that was just killed.
    client.batch_execute("SET lock_timeout = '10s'").await?;
    let sql = "SELECT FROM pg_advisory_lock(hashtextextended($1 || ' upkeep', 0))";
    let reserved = client.execute(sql, &[&tenant.as_str()]).await;
    reserved.with_context(|| format!("another command is moving or offboarding `{tenant}`"))?;
    Ok(client.batch_execute("RESET lock_timeout").await?)
}

/// Gives `here` for `$1`, or why the cell refuses it: `arriving`, `moved`, `closing` or `deleted`. Null if it never knew it.
pub const PRESENCE: &str = "
    SELECT coalesce((SELECT state FROM tenancy.absences WHERE tenant_id = $1),
                    (SELECT 'here' FROM tenancy.tenants WHERE tenant_id = $1))";

/// Runs [`PRESENCE`].
pub async fn presence(
    client: &impl GenericClient,
    tenant: &TenantId,
) -> Result<Option<TenantPresence>> {
    Ok(client.query_one(PRESENCE, &[&tenant.as_str()]).await?.try_get(0)?)
}
