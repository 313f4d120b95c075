//! The tables that hold tenants' rows. They are read from the catalog, so a new one cannot be forgotten.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use partywall_tenancy::TenantId;
use tokio_postgres::GenericClient;

/// What a cell records about a tenant, which is not that tenant's data and stays behind.
const RECORDS: [&str; 6] = [
    "tenancy.absences",
    "tenancy.moves",
    "identity.carried_keys",
    "retention.erasures",
    "retention.export_files",
    "metering.final_usage",
];

/// The record of a tenant's sweeps. It moves and is exported with the tenant, and outlives its offboarding.
const SWEEPS: [&str; 2] = ["retention.sweeps", "retention.removals"];

const TABLES: &str = "
    SELECT c.oid::regclass::text, a.names, a.types,
           ARRAY(SELECT confrelid::regclass::text FROM pg_constraint
                 WHERE conrelid = c.oid AND contype = 'f' AND confrelid <> c.oid ORDER BY 1),
           EXISTS (SELECT FROM pg_index i JOIN pg_attribute k ON k.attrelid = c.oid AND k.attnum = i.indkey[0]
                   WHERE i.indrelid = c.oid AND i.indisprimary AND k.attname = 'tenant_id')
           AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'fence' AND tgenabled = 'O')
    FROM pg_class c, LATERAL (
        SELECT array_agg(quote_ident(attname) ORDER BY attname) AS names,
               array_agg(format_type(atttypid, atttypmod) ORDER BY attname) AS types
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
    WHERE c.relkind IN ('r', 'p') AND c.relowner = 'partywall_owner'::regrole
    ORDER BY 1";

/// Names are quoted for SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: String,
    /// Names and types, in the order of the names.
    pub(crate) columns: Vec<(String, String)>,
    parents: Vec<String>,
}

impl Table {
    pub fn column_list(&self) -> String {
        self.columns.iter().map(|(name, _)| name).join(", ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inventory {
    /// Each comes after those that it refers to.
    pub tables: Vec<Table>,
    /// The migrations that made them.
    pub migrations: Vec<i32>,
}

impl Inventory {
    /// Fails if a table's rows could not be told apart by tenant, or fenced.
    pub async fn read(client: &impl GenericClient) -> Result<Self> {
        let sql = "SELECT ARRAY(SELECT version FROM tenancy.migrations ORDER BY 1)";
        let migrations = client.query_one(sql, &[]).await;
        let migrations =
            migrations.context("this is not a control plane's database")?.try_get(0)?;
        let mut waiting = Vec::new();
        for row in client.query(TABLES, &[]).await? {
            let name: String = row.try_get(0)?;
            ensure!(
                row.try_get::<_, bool>(4)?,
                "export, move and erasure cannot cover {name}: it needs a primary key that \
                 `tenant_id` leads, and the trigger that `CALL tenancy.fence_tables()` adds"
            );
            let (names, types): (Vec<String>, Vec<String>) = (row.try_get(1)?, row.try_get(2)?);
            let columns = names.into_iter().zip(types).collect();
            if !RECORDS.contains(&&*name) {
                waiting.push(Table { name, columns, parents: row.try_get(3)? });
            }
        }
        let mut tables = Vec::new();
        while !waiting.is_empty() {
            let is_free =
                |table: &Table| !waiting.iter().any(|it| table.parents.contains(&it.name));
            let next = waiting.iter().position(is_free);
            tables.push(waiting.remove(next.context("the tables' foreign keys form a cycle")?));
        }
        Ok(Self { tables, migrations })
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.tables.iter().map(|table| &*table.name).collect()
    }

    /// The tables that offboarding empties.
    pub(crate) fn erasable(&self) -> Self {
        let tables = self.tables.iter().filter(|table| !SWEEPS.contains(&&*table.name));
        Self { tables: tables.cloned().collect(), migrations: self.migrations.clone() }
    }

    /// Deletes every row of the tenant, and gives their number.
    pub async fn delete(&self, client: &impl GenericClient, tenant: &TenantId) -> Result<u64> {
        let mut deleted = 0;
        for Table { name, .. } in self.tables.iter().rev().filter(|table| !is_read_only(table)) {
            let sql = format!("DELETE FROM {name} WHERE tenant_id = $1");
            let done = client.execute(&sql, &[&tenant.as_str()]).await;
            deleted += done.with_context(|| format!("cannot delete from {name}"))?;
        }
        Ok(deleted)
    }
}

/// Only migrations write these, and only the platform's rows.
fn is_read_only(table: &Table) -> bool {
    ["tenancy.migrations", "tenancy.installation"].contains(&&*table.name)
}
