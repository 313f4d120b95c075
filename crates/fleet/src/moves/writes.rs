//! What each cell writes down in the course of a move. Every step can be repeated.
//!
//! A transaction here is left open on an error, and ends when the move drops its connections.

use anyhow::{Result, bail, ensure};
use partywall_control::states::{MovePhase, TenantPresence};
use partywall_control::upkeep::{Inventory, PlatformRows, REVISE, presence};
use partywall_tenancy::TenantId;
use serde_json::{Value, json};
use tokio_postgres::Client;

use super::{Move, Mover, Side};
use crate::separation::keys;

/// How long the new cell takes tokens that the old one signed.
const CARRIED_DAYS: i32 = 7;

impl Mover<'_> {
    /// Opens the move in the source, and takes room for the tenant in the target.
    pub(super) async fn begin(&self) -> Result<()> {
        const OPEN: &str = "
            INSERT INTO tenancy.moves (tenant_id, number, from_cell, to_cell, phase)
            SELECT $1, coalesce(max(number), 0) + 1, $2, $3, 'copying' FROM tenancy.moves WHERE tenant_id = $1";
        // The redirect of an earlier stay is kept, in case this move is abandoned.
        const ARRIVE: &str = "
            INSERT INTO tenancy.absences (tenant_id, state) VALUES ($1, 'arriving')
            ON CONFLICT (tenant_id) DO UPDATE SET state = 'arriving'";
        const FORGET: &str =
            "DELETE FROM tenancy.moves WHERE tenant_id = $1 AND finished_at IS NULL";
        let Self { tenant, source, target, .. } = self;
        let (id, from, to) = (tenant.as_str(), &source.cell.name, &target.cell.name);
        let state = presence(&target.sql, tenant).await?;
        ensure!(
            matches!(state, None | Some(TenantPresence::Moved | TenantPresence::Arriving)),
            "`{to}` has or had another tenant with the id `{id}`"
        );
        match Move::unfinished(&source.sql, tenant).await? {
            Some(begun) if begun.to_cell != *to => bail!(begun.in_the_way()),
            Some(_) => tracing::info!("resuming the move of `{id}` from `{from}` to `{to}`"),
            None => {
                tracing::info!("moving `{id}` from `{from}` to `{to}`");
                source.sql.execute(OPEN, &[&id, from, to]).await?;
            }
        }
        if let Err(error) = target.sql.execute(ARRIVE, &[&id]).await {
            let Some(full) = error.as_db_error().filter(|it| it.code().code() == "PW002") else {
                return Err(error.into());
            };
            source.sql.execute(FORGET, &[&id]).await?;
            bail!("{}", full.message());
        }
        copy_moves(&source.sql, &target.sql, tenant).await
    }

    /// Replication checks no foreign key, so what the tenant's rows refer to must be there already.
    pub(super) async fn bring_platform_rows(&self) -> Result<()> {
        const PLAN: &str = "
            SELECT row_to_json(p) FROM metering.plans p
            JOIN metering.entitlements e ON (e.plan_scope, e.plan) = (p.tenant_id, p.name)
            WHERE e.tenant_id = $1 AND p.tenant_id = 'platform'";
        const ADOPT: &str = "INSERT INTO metering.plans SELECT * FROM json_populate_record(NULL::metering.plans, $1) ON CONFLICT DO NOTHING";
        let (source, target) = (&self.source.sql, &self.target.sql);
        let plan = source.query_opt_scalar::<Value, _>(PLAN, &[&self.tenant.as_str()]).await?;
        let rows = PlatformRows::read(source).await?;
        target.batch_execute("BEGIN").await?;
        let mut brought = rows.adopt(target).await?;
        if let Some(plan) = plan {
            brought += target.execute(ADOPT, &[&plan]).await?;
        }
        target.batch_execute("COMMIT").await?;
        if brought > 0 {
            tracing::info!(
                "brought {brought} of the platform's plans and versions that the target lacked"
            );
        }
        Ok(())
    }

    /// Lets the target verify the tenant's tokens for a while. Only public keys pass.
    pub(super) async fn carry_keys(&self, source_keys: &Value, target_keys: &Value) -> Result<()> {
        const TRUSTED: &str = "
            SELECT json_agg(k) FROM (
                SELECT key, expires_at FROM identity.carried_keys WHERE tenant_id = $1 AND expires_at > now()
                UNION ALL SELECT json_array_elements($2), now() + make_interval(days => $3)) k";
        const CARRY: &str = "
            INSERT INTO identity.carried_keys (tenant_id, key_id, key, expires_at)
            SELECT DISTINCT ON (2) $1, key ->> 'x', key, expires_at
            FROM json_to_recordset($2) AS k(key json, expires_at timestamptz)
            WHERE key::jsonb NOT IN (SELECT jsonb_array_elements($3))
            ON CONFLICT (tenant_id, key_id) DO UPDATE SET expires_at = excluded.expires_at";
        let id = self.tenant.as_str();
        let [theirs, own] = [source_keys, target_keys].map(|set| json!(keys(set)));
        let trusted: Value =
            self.source.sql.query_one_scalar(TRUSTED, &[&id, &theirs, &CARRIED_DAYS]).await?;
        self.target.sql.execute(CARRY, &[&id, &trusted, &own]).await?;
        Ok(())
    }

    /// The commit that decides the move. It is made on the connection that holds the fence, or not at all.
    pub(super) async fn let_go(&self, target_keys: &Value, rows: i64) -> Result<()> {
        let switch = format!("
            WITH switched AS (
                UPDATE tenancy.moves SET phase = 'switched', rows = $4 WHERE tenant_id = $1 AND phase = 'copying' RETURNING number
            ), revised AS ({REVISE})
            INSERT INTO tenancy.absences (tenant_id, state, url, keys, moves) SELECT $1, 'moved', $2, $3, number FROM switched");
        // Replication does not wait for the target's disk or standbys. This commit does, for all before it.
        const FLUSH: &str =
            "UPDATE tenancy.absences SET since = now() WHERE tenant_id = $1 AND state = 'arriving'";
        let id = self.tenant.as_str();
        ensure!(
            self.target.sql.execute(FLUSH, &[&id]).await? == 1,
            "the target no longer expects the tenant"
        );
        let url = self.target.cell.url();
        ensure!(
            self.source.sql.execute(&switch, &[&id, &url, target_keys, &rows]).await? == 1,
            "the move is no longer open"
        );
        Ok(())
    }

    /// Makes the target serve the tenant, whose own row is brought last.
    pub(super) async fn admit(&self) -> Result<()> {
        const TENANT: &str = "SELECT to_jsonb(t) FROM tenancy.tenants t WHERE tenant_id = $1";
        const INSERT: &str = "INSERT INTO tenancy.tenants SELECT * FROM jsonb_populate_record(NULL::tenancy.tenants, $1)";
        const OPEN: &str = "
            WITH switched AS (UPDATE tenancy.moves SET phase = 'switched' WHERE tenant_id = $1 AND phase = 'copying')
            DELETE FROM tenancy.absences WHERE tenant_id = $1";
        let (id, target) = (self.tenant.as_str(), &self.target.sql);
        if self.target.is(self.tenant, TenantPresence::Arriving).await? {
            let tenant: Value = self.source.sql.query_one_scalar(TENANT, &[&id]).await?;
            target.batch_execute("BEGIN").await?;
            target.execute(INSERT, &[&tenant]).await?;
            // The target's replicas may recall this revision from an earlier stay.
            target.execute(REVISE, &[&id]).await?;
            target.execute(OPEN, &[&id]).await?;
            target.batch_execute("COMMIT").await?;
        }
        ensure!(
            self.target.is(self.tenant, TenantPresence::Here).await?,
            "the target does not have the tenant"
        );
        Ok(())
    }
}

/// Deletes a copy that the cell does not serve, and records that for `erasure verify`.
pub(super) async fn remove_copy(
    side: &Side<'_>,
    inventory: &Inventory,
    tenant: &TenantId,
) -> Result<()> {
    const RECORD: &str = "
        INSERT INTO retention.erasures (tenant_id) VALUES ($1) ON CONFLICT (tenant_id) DO UPDATE
        SET deleted_at = now(), cleared_at = NULL, cleared_lsn = NULL, scrubbed_at = NULL, scrubbed_lsn = NULL";
    ensure!(
        !side.is(tenant, TenantPresence::Here).await?,
        "`{}` serves the tenant",
        side.cell.name
    );
    side.sql.batch_execute("BEGIN").await?;
    inventory.delete(&side.sql, tenant).await?;
    side.sql.execute(RECORD, &[&tenant.as_str()]).await?;
    Ok(side.sql.batch_execute("COMMIT").await?)
}

/// Leaves the target of an abandoned move as it was before.
pub(super) async fn turn_away(target: &Side<'_>, tenant: &TenantId) -> Result<()> {
    const SQL: &str = "
        WITH left_before AS (UPDATE tenancy.absences SET state = 'moved' WHERE tenant_id = $1 AND url IS NOT NULL),
             keys AS (DELETE FROM identity.carried_keys WHERE tenant_id = $1)
        DELETE FROM tenancy.absences WHERE tenant_id = $1 AND url IS NULL";
    remove_copy(target, &Inventory::read(&target.sql).await?, tenant).await?;
    close(&target.sql, tenant, MovePhase::Abandoned).await?;
    target.sql.execute(SQL, &[&tenant.as_str()]).await?;
    Ok(())
}

pub(super) async fn close(client: &Client, tenant: &TenantId, phase: MovePhase) -> Result<()> {
    let sql = "UPDATE tenancy.moves SET phase = $2, finished_at = now() WHERE tenant_id = $1 AND finished_at IS NULL";
    client.execute(sql, &[&tenant.as_str(), &phase.as_ref()]).await?;
    Ok(())
}

pub(super) async fn copy_moves(source: &Client, target: &Client, tenant: &TenantId) -> Result<()> {
    const READ: &str = "SELECT json_agg(m) FROM tenancy.moves m WHERE tenant_id = $1";
    const WRITE: &str = "
        INSERT INTO tenancy.moves SELECT * FROM json_populate_recordset(NULL::tenancy.moves, $1)
        ON CONFLICT (tenant_id, number) DO UPDATE
        SET (phase, finished_at, rows, pause_ms) = (excluded.phase, excluded.finished_at, excluded.rows, excluded.pause_ms)";
    let moves: Value = source.query_one_scalar(READ, &[&tenant.as_str()]).await?;
    target.execute(WRITE, &[&moves]).await?;
    Ok(())
}
