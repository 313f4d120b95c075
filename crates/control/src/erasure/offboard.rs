//! Deletes a tenant for good.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use partywall_tenancy::TenantId;
use partywall_tenancy::limits::check_name;
use tokio_postgres::Client;

use crate::export;
use crate::states::TenantPresence;
use crate::upkeep::{Admin, Inventory, REVISE, presence, reserve};

/// Stops the tenant's writes, exports it, deletes it and keeps its tombstone. Run it again if it was interrupted.
pub async fn offboard(
    admin: &Admin,
    tenant: &TenantId,
    export_to: Option<&Path>,
    policy_reference: &str,
) -> Result<()> {
    const RECORD: &str = "
        WITH tombstone AS (UPDATE tenancy.absences SET state = 'deleted', since = now() WHERE tenant_id = $1),
             keys AS (DELETE FROM identity.carried_keys WHERE tenant_id = $1)
        INSERT INTO retention.erasures (tenant_id, policy_reference) VALUES ($1, $2)";
    const KEEP_USAGE: &str = "
        INSERT INTO metering.final_usage (tenant_id, month, business_instance_id, metric, plan, quantity)
        SELECT tenant_id, date_trunc('month', day), coalesce(business_instance_id, ''), metric, plan, sum(quantity)
        FROM metering.usage JOIN metering.entitlements USING (tenant_id) WHERE tenant_id = $1 GROUP BY 1, 2, 3, 4, 5";
    check_name("policy", policy_reference)?;
    let mut client = admin.operations().await?;
    reserve(&client, tenant).await?;
    let inventory = Inventory::read(&client).await?;
    let export_to = export_to.map(std::path::absolute).transpose()?;
    match presence(&client, tenant).await? {
        Some(TenantPresence::Here) => {
            if let Some(path) = &export_to {
                ensure!(!path.exists(), "{} exists already", path.display());
            }
            close(&mut client, tenant).await?;
        }
        Some(TenantPresence::Closing) => {}
        Some(TenantPresence::Deleted) => {
            bail!("`{tenant}` was offboarded before; see `partywall erasure verify`")
        }
        _ => bail!("there is no tenant `{tenant}` here"),
    }
    if let Some(path) = &export_to
        && let Err(error) = export::write(&mut client, tenant, path).await
    {
        client
            .execute("DELETE FROM tenancy.absences WHERE tenant_id = $1", &[&tenant.as_str()])
            .await?;
        return Err(error.context("nothing was deleted, and the tenant is served again"));
    }
    let deletion = client.transaction().await?;
    deletion.execute(KEEP_USAGE, &[&tenant.as_str()]).await?;
    inventory.erasable().delete(&deletion, tenant).await?;
    // An earlier stay in this cell may have left a record.
    deletion
        .execute("DELETE FROM retention.erasures WHERE tenant_id = $1", &[&tenant.as_str()])
        .await?;
    deletion.execute(RECORD, &[&tenant.as_str(), &policy_reference]).await?;
    deletion.commit().await?;
    admin.resample(&inventory, tenant).await
}

async fn close(client: &mut Client, tenant: &TenantId) -> Result<()> {
    const MOVING: &str = "SELECT FROM tenancy.moves WHERE tenant_id = $1 AND finished_at IS NULL";
    const CLOSE: &str = "INSERT INTO tenancy.absences (tenant_id, state) VALUES ($1, 'closing')";
    let (closing, id) = (client.transaction().await?, tenant.as_str());
    ensure!(
        closing.query(MOVING, &[&id]).await?.is_empty(),
        "`{tenant}` is moving; finish or abandon that first"
    );
    closing
        .execute("SELECT FROM pg_advisory_xact_lock(hashtextextended($1 || ' fence', 0))", &[&id])
        .await?;
    closing.execute(REVISE, &[&id]).await?;
    closing.execute(CLOSE, &[&id]).await?;
    Ok(closing.commit().await?)
}
