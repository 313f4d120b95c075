//! Removes what `DELETE` leaves behind: samples in the planner's statistics, and dead bytes in the files.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use itertools::Itertools;
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use tokio_postgres::Client;

use super::places::{OLD_SNAPSHOTS, OTHER_RELATIONS};
use crate::upkeep::Inventory;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Samples every table anew, unless that was done since the tenant was deleted here. It needs a superuser.
pub async fn clear_statistics(
    client: &Client,
    inventory: &Inventory,
    tenant: &TenantId,
) -> Result<()> {
    const DUE: &str = "SELECT FROM retention.erasures WHERE tenant_id = $1 AND cleared_at IS NULL";
    const FORGET: &str = "
        WITH extended AS (
            DELETE FROM pg_statistic_ext_data
            WHERE stxoid IN (SELECT oid FROM pg_statistic_ext WHERE stxrelid = $1::text::regclass)
        )
        DELETE FROM pg_statistic
        WHERE starelid = $1::text::regclass
           OR starelid IN (SELECT indexrelid FROM pg_index WHERE indrelid = $1::text::regclass)";
    const DONE: &str = "UPDATE retention.erasures SET cleared_at = now(), cleared_lsn = pg_current_wal_lsn() WHERE tenant_id = $1";
    if client.query_opt(DUE, &[&tenant.as_str()]).await?.is_none() {
        return Ok(());
    }
    // Deleted first, because `ANALYZE` keeps the old samples of an empty table. In one transaction,
    // so that no other tenant's query is planned without statistics.
    for name in inventory.names() {
        client.batch_execute(&format!("BEGIN; LOCK {name} IN SHARE UPDATE EXCLUSIVE MODE")).await?;
        client.execute(FORGET, &[&name]).await?;
        client.batch_execute(&format!("ANALYZE {name}; COMMIT")).await?;
    }
    client.execute(DONE, &[&tenant.as_str()]).await?;
    Ok(())
}

pub(super) async fn forget(client: &Client, tenant: &TenantId) -> Result<()> {
    let sql = "UPDATE retention.erasures SET scrubbed_at = NULL, scrubbed_lsn = NULL WHERE tenant_id = $1";
    client.execute(sql, &[&tenant.as_str()]).await?;
    Ok(())
}

/// A rewrite copies each dead row that a snapshot, a standby or a slot may still want.
pub(super) async fn await_readers(
    client: &Client,
    tenant: &TenantId,
    cleared_at: Timestamp,
) -> Result<()> {
    const HOLDERS: &str = "
        WITH erasure AS (SELECT age(xmin) AS age FROM retention.erasures WHERE tenant_id = $1)
        SELECT 'process ' || pid FROM pg_stat_activity, erasure
        WHERE greatest(age(backend_xmin), age(backend_xid)) >= erasure.age AND pid <> pg_backend_pid()
        UNION ALL SELECT 'the slot ' || slot_name FROM pg_replication_slots, erasure
        WHERE greatest(age(pg_replication_slots.xmin), age(catalog_xmin)) >= erasure.age
        UNION ALL SELECT 'the prepared transaction ' || gid FROM pg_prepared_xacts, erasure
        WHERE age(transaction) >= erasure.age";
    let id = tenant.as_str();
    if !client.query(OTHER_RELATIONS, &[]).await?.is_empty() {
        // Copies in those may have been deleted just now, so the record is made as young.
        forget(client, tenant).await?;
    }
    wait_until_none(async || {
        let mut holders = client.query_scalar(OLD_SNAPSHOTS, &[&cleared_at]).await?;
        holders.extend(client.query_scalar::<String, _>(HOLDERS, &[&id]).await?);
        Ok(holders)
    })
    .await
}

pub(super) async fn scrub(client: &Client, inventory: &Inventory, tenant: &TenantId) -> Result<()> {
    const DONE: &str = "UPDATE retention.erasures SET scrubbed_at = now(), scrubbed_lsn = $2::text::pg_lsn WHERE tenant_id = $1";
    tracing::info!("rewriting every table; each is locked meanwhile");
    let others: Vec<String> = client.query_scalar(OTHER_RELATIONS, &[]).await?;
    let tables = inventory.names().into_iter().chain(others.iter().map(String::as_str));
    let tables = tables.chain(["pg_statistic", "pg_statistic_ext_data"]).join(", ");
    client.batch_execute(&format!("VACUUM FULL {tables}")).await?;
    let lsn: String =
        client.query_one_scalar("SELECT pg_current_wal_insert_lsn()::text", &[]).await?;

    // Otherwise an old segment is renamed for later use, with its bytes in it.
    let recycles: bool =
        client.query_one_scalar("SELECT current_setting('wal_recycle')::boolean", &[]).await?;
    if recycles {
        configure(client, "SET wal_recycle = off").await?;
    }
    let cycled = cycle_wal(client).await;
    if recycles {
        configure(client, "RESET wal_recycle").await?;
    }
    cycled?;
    client.execute(DONE, &[&tenant.as_str(), &lsn]).await?;
    Ok(())
}

async fn configure(client: &Client, change: &str) -> Result<()> {
    client.batch_execute(&format!("ALTER SYSTEM {change}")).await?;
    Ok(client.batch_execute("SELECT pg_reload_conf()").await?)
}

/// Writes on until every WAL segment that exists now has been removed.
async fn cycle_wal(client: &Client) -> Result<()> {
    const LAST: &str =
        "SELECT max(right(name, 16)) FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'";
    const REACHED: &str = "SELECT right(pg_walfile_name(pg_current_wal_insert_lsn()), 16) > $1";
    const LEFT: &str = "
        SELECT 'the WAL segment ' || name || ', which archiving, a slot or wal_keep_size keeps' FROM pg_ls_waldir()
        WHERE name ~ '^[0-9A-F]{24}([.]partial)?$' AND substr(name, 9, 16) <= $1 ORDER BY name LIMIT 1";
    // The first checkpoint also makes sure that the checkpointer has read the new setting.
    client.batch_execute("CHECKPOINT").await?;
    let last: String = client.query_one_scalar(LAST, &[]).await?;
    while !client.query_one_scalar::<bool, _>(REACHED, &[&last]).await? {
        client
            .batch_execute(
                "SELECT pg_logical_emit_message(false, 'partywall', ''), pg_switch_wal()",
            )
            .await?;
    }
    wait_until_none(async || {
        client.batch_execute("CHECKPOINT").await?;
        Ok(client.query_scalar(LEFT, &[&last]).await?)
    })
    .await
}

async fn wait_until_none(holders: impl AsyncFn() -> Result<Vec<String>>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match &holders().await?[..] {
            [] => return Ok(()),
            left if Instant::now() > deadline => bail!("cannot scrub past {}", left.join(", ")),
            _ => tokio::time::sleep(POLL).await,
        }
    }
}
