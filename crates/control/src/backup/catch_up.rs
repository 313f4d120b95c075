//! Makes a restored database safe to serve: it takes away again what was taken away since, and records the restore.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use serde::Serialize;
use serde_json::json;
use tokio_postgres::{Client, GenericClient, Transaction};

use crate::audit::Entry;
use crate::data_planes::GONE_BACK;
use crate::upkeep::{Admin, Inventory, REVISE};

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restored {
    pub taken_at: Option<Timestamp>,
    /// Where the cluster that was replaced now is.
    pub replaced: Option<PathBuf>,
    pub tenants: Vec<TenantId>,
    /// Those of them that had been offboarded or had moved, and are gone again.
    pub removed_again: Vec<TenantId>,
    /// Credentials, grants, users and issuers that had been taken away, and are so again.
    pub revoked_again: u64,
    /// Tenants that came after the backup.
    pub lost: Vec<TenantId>,
    /// If the replaced database could not be asked: what is in force, and may have been taken away since.
    pub unchecked: Option<Unchecked>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Unchecked {
    pub credentials: i64,
    pub grants: i64,
    pub users: i64,
}

/// What stands in the replaced database for the tenant `$1`, and how the rest is taken away from the restored one.
const RIGHTS: [(&str, &str); 4] = [
    (
        "SELECT id::text FROM identity.credentials WHERE tenant_id = $1 AND revoked_at IS NULL",
        "UPDATE identity.credentials SET revoked_at = now() WHERE tenant_id = $1 AND revoked_at IS NULL AND id::text <> ALL ($2)",
    ),
    (
        "SELECT id::text FROM policy.grants WHERE tenant_id = $1 AND revoked_at IS NULL",
        "UPDATE policy.grants SET revoked_at = now() WHERE tenant_id = $1 AND revoked_at IS NULL AND id::text <> ALL ($2)",
    ),
    (
        "SELECT (id, role, business_instance_id, domain_packs)::text FROM identity.users WHERE tenant_id = $1",
        "DELETE FROM identity.users WHERE tenant_id = $1 AND (id, role, business_instance_id, domain_packs)::text <> ALL ($2)",
    ),
    (
        "SELECT (name, issuer, audience)::text FROM identity.issuers WHERE tenant_id = $1",
        "DELETE FROM identity.issuers WHERE tenant_id = $1 AND (name, issuer, audience)::text <> ALL ($2)",
    ),
];

/// Likewise for work that a person has stopped since.
const STOPPED: [(&str, &str); 2] = [
    (
        "SELECT DISTINCT graph_id::text FROM runtime.tasks WHERE tenant_id = $1 AND state = 'cancelled'",
        "WITH stopped AS (
             UPDATE runtime.tasks SET state = 'cancelled', lease_id = NULL, parked_lease = NULL, lapsed_lease = NULL
             WHERE tenant_id = $1 AND graph_id::text = ANY ($2) AND state IN ('waiting', 'ready', 'running', 'parked') RETURNING id
         )
         UPDATE policy.approvals SET state = 'withdrawn', superseded = true
         WHERE tenant_id = $1 AND state IN ('pending', 'approved') AND task_id IN (TABLE stopped)",
    ),
    (
        "SELECT name FROM runtime.triggers WHERE tenant_id = $1 AND enabled",
        "WITH dropped AS (DELETE FROM runtime.firings WHERE tenant_id = $1 AND trigger_name <> ALL ($2))
         UPDATE runtime.triggers SET enabled = false, due_at = NULL WHERE tenant_id = $1 AND name <> ALL ($2)",
    ),
];

/// What a cell keeps of a tenant that has left it.
const LEFT_BEHIND: [&str; 6] = [
    "tenancy.moves",
    "retention.export_files",
    "metering.final_usage",
    "retention.sweeps",
    "retention.removals",
    "retention.erasures",
];

/// For a database that other tools have restored. `replaced` is the one that it replaces, if that can still be read.
pub async fn record(restored: &Admin, replaced: Option<&Admin>) -> Result<Restored> {
    let replaced = match replaced {
        Some(replaced) => Some(replaced.operations().await?),
        None => None,
    };
    catch_up(&mut restored.operations().await?, replaced.as_ref()).await
}

pub(super) async fn catch_up(restored: &mut Client, replaced: Option<&Client>) -> Result<Restored> {
    const BIRTH: &str = "SELECT min(applied_at) FROM tenancy.migrations";
    const SERVED: &str = "
        SELECT tenant_id FROM tenancy.tenants EXCEPT SELECT tenant_id FROM tenancy.absences ORDER BY 1";
    const SIGN_OUT: &str = "DELETE FROM identity.sessions; DELETE FROM identity.sign_in_links; DELETE FROM identity.operator_sessions";
    const IN_FORCE: &str = "
        SELECT (SELECT count(*) FROM identity.credentials WHERE revoked_at IS NULL),
               (SELECT count(*) FROM policy.grants WHERE revoked_at IS NULL), (SELECT count(*) FROM identity.users)";
    let new = restored.transaction().await?;
    let inventory = Inventory::read(&new).await?;
    let mut done = Restored { tenants: tenants(&new, SERVED).await?, ..Restored::default() };
    if let Some(old) = replaced {
        let births: [Timestamp; 2] =
            [old.query_one_scalar(BIRTH, &[]).await?, new.query_one(BIRTH, &[]).await?.try_get(0)?];
        ensure!(
            births[0] == births[1],
            "the database that it would replace is another control plane's; restore into a new data folder"
        );
        for tenant in
            tenants(old, "SELECT tenant_id FROM tenancy.absences WHERE state <> 'arriving'").await?
        {
            remove_again(&new, old, &inventory, &tenant).await?;
            done.removed_again
                .extend(done.tenants.binary_search(&tenant).is_ok().then_some(tenant));
        }
        done.lost = tenants(old, SERVED).await?;
        done.lost.retain(|tenant| done.tenants.binary_search(tenant).is_err());
        copy(&new, old, "retention.backups", "platform").await?;
    } else {
        let row = new.query_one(IN_FORCE, &[]).await?;
        done.unchecked = Some(Unchecked {
            credentials: row.try_get(0)?,
            grants: row.try_get(1)?,
            users: row.try_get(2)?,
        });
    }
    for tenant in tenants(&new, SERVED).await? {
        let (id, mut revoked) = (tenant.as_str(), 0);
        for (old, (profile, revoke)) in
            replaced.into_iter().flat_map(|old| RIGHTS.map(|it| (old, it)))
        {
            revoked += new
                .execute(revoke, &[&id, &old.query_scalar::<String, _>(profile, &[&id]).await?])
                .await?;
        }
        for (old, (found, stop)) in replaced.into_iter().flat_map(|old| STOPPED.map(|it| (old, it)))
        {
            new.execute(stop, &[&id, &old.query_scalar::<String, _>(found, &[&id]).await?]).await?;
        }
        new.execute(GONE_BACK, &[&id, &None::<uuid::Uuid>]).await?;
        new.execute(REVISE, &[&id]).await?;
        let detail = json!({"revocations_known": replaced.is_some(), "revoked_again": revoked});
        Entry { detail: Some(detail), ..crate::operator::entry(partywall_audit::RESTORE, id) }
            .write_for(&new, &tenant)
            .await?;
        done.revoked_again += revoked;
    }
    new.batch_execute(SIGN_OUT).await?;
    new.commit().await?;
    Ok(done)
}

/// Sorted as Rust sorts them.
async fn tenants(client: &impl GenericClient, sql: &str) -> Result<Vec<TenantId>> {
    let rows = client.query(sql, &[]).await?;
    let mut ids = rows
        .iter()
        .map(|row| Ok(row.try_get::<_, &str>(0)?.parse()?))
        .collect::<Result<Vec<TenantId>>>()?;
    ids.sort();
    Ok(ids)
}

async fn remove_again(
    new: &Transaction<'_>,
    old: &Client,
    inventory: &Inventory,
    tenant: &TenantId,
) -> Result<()> {
    const STATE: &str = "SELECT state FROM tenancy.absences WHERE tenant_id = $1";
    // The backup and these files hold it again, so what `erasure verify` had found no longer stands.
    const UNVERIFIED: &str = "
        UPDATE retention.erasures SET cleared_at = NULL, cleared_lsn = NULL, scrubbed_at = NULL, scrubbed_lsn = NULL,
            verified_at = NULL, findings = NULL WHERE tenant_id = $1";
    let id = tenant.as_str();
    // An offboarding that was under way is finished by running it again.
    if old.query_one_scalar::<String, _>(STATE, &[&id]).await? != "closing" {
        inventory.delete(new, tenant).await?;
    }
    for table in LEFT_BEHIND.into_iter().rev().chain(["tenancy.absences"]) {
        new.execute(&format!("DELETE FROM {table} WHERE tenant_id = $1"), &[&id]).await?;
    }
    for table in LEFT_BEHIND.into_iter().chain(["tenancy.absences"]) {
        copy(new, old, table, id).await?;
    }
    Ok(new.execute(UNVERIFIED, &[&id]).await.map(drop)?)
}

async fn copy(new: &Transaction<'_>, old: &Client, table: &str, tenant: &str) -> Result<()> {
    // The replaced database may be of an earlier version.
    if old.query_one_scalar("SELECT to_regclass($1) IS NULL", &[&table]).await? {
        return Ok(());
    }
    let select =
        format!("SELECT coalesce(json_agg(t), '[]')::text FROM {table} t WHERE tenant_id = $1");
    let rows: String = old.query_one_scalar(&select, &[&tenant]).await?;
    let insert = format!(
        "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::text::json) ON CONFLICT DO NOTHING"
    );
    Ok(new.execute(&insert, &[&rows]).await.map(drop)?)
}
