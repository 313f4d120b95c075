//! PostgreSQL's logical replication, filtered to one tenant, under a login that lasts as long as the move.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use partywall_control::upkeep::{Inventory, Table};
use partywall_tenancy::TenantId;
use postgres_protocol::escape::escape_literal;
use postgres_protocol::password::scram_sha_256;
use url::form_urlencoded::byte_serialize;
use uuid::Uuid;

use super::progress::{self, POLL, STALL};
use super::{Mover, Side, writes};

/// The parameters of a URL that say where a server is and how to trust it. All others may hold a login.
const ADDRESSING: [&str; 6] =
    ["host", "hostaddr", "port", "sslmode", "sslrootcert", "target_session_attrs"];

/// The tenant's own row is left out: changes to the platform touch it in both cells.
pub(super) fn replicated(inventory: &Inventory) -> impl Iterator<Item = &Table> {
    inventory.tables.iter().filter(|table| table.name != "tenancy.tenants")
}

/// The name of the role, publication and slot in the source, and of the subscription in the target.
pub(super) struct Replication(String);

impl Replication {
    pub(super) fn of(tenant: &TenantId) -> Self {
        Self(format!(
            "partywall_move_{}",
            Uuid::new_v5(&Uuid::NAMESPACE_OID, tenant.as_str().as_bytes()).simple()
        ))
    }

    /// Returns once every table has been copied and changes are flowing.
    pub(super) async fn copy(&self, mover: &Mover<'_>) -> Result<()> {
        const SLOT: &str =
            "SELECT FROM pg_replication_slots WHERE slot_name = $1 AND wal_status <> 'lost'";
        let Mover { source, target, .. } = mover;
        let name = &self.0;
        if self.is_enabled(target).await? == Some(true)
            && source.sql.query_opt(SLOT, &[name]).await?.is_some()
        {
            // The source may have come back at another address.
            let address = self.new_login(source, "ALTER").await?;
            target
                .sql
                .batch_execute(&format!("ALTER SUBSCRIPTION {name} CONNECTION {address}"))
                .await?;
        } else {
            self.unsubscribe(target).await?;
            self.withdraw(source).await?;
            writes::remove_copy(target, &mover.inventory, mover.tenant).await?;
            self.start(mover).await?;
        }
        progress::await_tables(target, name).await?;
        let tables = replicated(&mover.inventory).map(|table| &table.name).join(", ");
        Ok(target.sql.batch_execute(&format!("ANALYZE {tables}")).await?)
    }

    async fn start(
        &self,
        Mover { tenant, source, target, inventory, .. }: &Mover<'_>,
    ) -> Result<()> {
        const COPY_SLOTS: &str = "
            SELECT format('^pg_%s_sync_[0-9]+_%s$', s.oid, system_identifier)
            FROM pg_subscription s, pg_control_system() WHERE subname = $1";
        let (name, id) = (&self.0, escape_literal(tenant.as_str()));
        let address = self.new_login(source, "CREATE").await?;
        let tables = replicated(inventory)
            .map(|table| format!("{} WHERE (tenant_id = {id})", table.name))
            .join(", ");
        let publish = format!(
            "GRANT pg_read_all_data TO {name};
             CREATE PUBLICATION {name} FOR TABLE {tables} WITH (publish = 'insert, update, delete')"
        );
        source.sql.batch_execute(&publish).await?;
        source
            .sql
            .execute("SELECT FROM pg_create_logical_replication_slot($1, 'pgoutput')", &[name])
            .await?;

        // From 16 on, changes are otherwise applied as the tables' owner, whom row security stops.
        let newer = "SELECT current_setting('server_version_num')::integer >= 160000";
        let as_owner = if target.sql.query_one_scalar(newer, &[]).await? {
            ", run_as_owner = true"
        } else {
            ""
        };
        let subscribe = format!(
            "CREATE SUBSCRIPTION {name} CONNECTION {address} PUBLICATION {name}
             WITH (create_slot = false, enabled = false{as_owner})"
        );
        target.sql.batch_execute(&subscribe).await.with_context(|| {
            format!(
                "the database of `{}` cannot subscribe to that of `{}`",
                target.cell.name, source.cell.name
            )
        })?;
        // Each table's copy has a slot of its own. The source notes their names, to drop them without the target.
        let pattern: String = target.sql.query_one_scalar(COPY_SLOTS, &[name]).await?;
        source
            .sql
            .batch_execute(&format!("COMMENT ON ROLE {name} IS {}", escape_literal(&pattern)))
            .await?;
        Ok(target.sql.batch_execute(&format!("ALTER SUBSCRIPTION {name} ENABLE")).await?)
    }

    /// Creates or alters the role, and gives the way in as an SQL literal.
    async fn new_login(&self, source: &Side<'_>, verb: &str) -> Result<String> {
        let (name, password) = (&self.0, hex::encode(rand::random::<[u8; 32]>()));
        // Without BYPASSRLS the copy would succeed with no rows.
        let verifier = scram_sha_256(password.as_bytes());
        let sql = format!("{verb} ROLE {name} LOGIN REPLICATION BYPASSRLS PASSWORD '{verifier}'");
        source.sql.batch_execute(&sql).await?;
        let database: String =
            source.sql.query_one_scalar("SELECT current_database()::text", &[]).await?;
        let url = source.cell.replication_url.as_ref().unwrap_or(&source.url);
        Ok(escape_literal(&with_login(url, &database, name, &password)))
    }

    async fn is_enabled(&self, target: &Side<'_>) -> Result<Option<bool>> {
        const SQL: &str = "
            SELECT subenabled FROM pg_subscription
            WHERE subname = $1 AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())";
        Ok(target.sql.query_opt_scalar(SQL, &[&self.0]).await?)
    }

    /// Removes the subscription, and with it the source's password. It does not need the source.
    pub(super) async fn unsubscribe(&self, target: &Side<'_>) -> Result<()> {
        if self.is_enabled(target).await?.is_some() {
            let name = &self.0;
            target.sql.batch_execute(&format!("ALTER SUBSCRIPTION {name} DISABLE")).await?;
            target
                .sql
                .batch_execute(&format!("ALTER SUBSCRIPTION {name} SET (slot_name = NONE)"))
                .await?;
            target.sql.batch_execute(&format!("DROP SUBSCRIPTION {name}")).await?;
        }
        Ok(())
    }

    /// Removes the slots, the publication and the role. It does not need the target.
    pub(super) async fn withdraw(&self, source: &Side<'_>) -> Result<()> {
        const END_SESSIONS: &str =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1";
        const DROP_SLOTS: &str = "
            SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = $1 OR slot_name ~ (SELECT shobj_description(oid, 'pg_authid') FROM pg_roles WHERE rolname = $1)";
        let (name, sql) = (&self.0, &source.sql);
        if sql.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[name]).await?.is_none() {
            return Ok(());
        }
        sql.batch_execute(&format!("ALTER ROLE {name} NOLOGIN")).await?;
        let started = Instant::now();
        while sql.execute(END_SESSIONS, &[name]).await? > 0 {
            ensure!(started.elapsed() < STALL, "the sessions of {name} do not end");
            tokio::time::sleep(POLL).await;
        }
        sql.execute(DROP_SLOTS, &[name]).await?;
        Ok(sql
            .batch_execute(&format!("DROP PUBLICATION IF EXISTS {name}; DROP ROLE {name}"))
            .await?)
    }
}

/// The server of `url`, with nothing of the login that it had.
fn with_login(url: &str, database: &str, user: &str, password: &str) -> String {
    let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    let after_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let hosts =
        after_scheme.rsplit('@').next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
    let kept = query
        .split('&')
        .filter(|pair| pair.split_once('=').is_some_and(|(key, _)| ADDRESSING.contains(&key)));
    let database = byte_serialize(database.as_bytes()).collect::<String>().replace('+', "%20");
    format!(
        "postgresql://{user}:{password}@{hosts}/{database}?{}",
        kept.chain(["connect_timeout=10"]).join("&")
    )
}

#[cfg(test)]
mod tests {
    use super::with_login;

    #[test]
    fn the_administrators_login_never_reaches_the_other_cell() {
        for url in [
            "postgres://admin:hunter2@one:5432,two/app?sslmode=verify-full",
            "postgres://one:5432,two?user=admin&password=hunter2&sslmode=verify-full&sslkey=hunter2.key",
        ] {
            assert_eq!(
                with_login(url, "my db", "mover", "fresh"),
                "postgresql://mover:fresh@one:5432,two/my%20db?sslmode=verify-full&connect_timeout=10"
            );
        }
    }
}
