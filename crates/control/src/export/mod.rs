//! All of one tenant's rows as a file, which another control plane can import.
//!
//! The file is JSON Lines: a [`Header`], a line for each row with parents first, and a last line that counts them.

mod files;
mod import;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use itertools::Itertools;
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_postgres::{Client, GenericClient, IsolationLevel};

pub(crate) use self::files::remains;
use self::files::{draft_prefix, drafts};
pub use self::import::{Imported, import};
use crate::states::TenantPresence;
use crate::upkeep::{Admin, Inventory, PlatformRows, Table, presence};

const FORMAT: &str = "partywall-export";
const VERSION: u32 = 1;

/// These hold secrets of this control plane's sign-in, which are of no use at another.
const WITHHELD: [&str; 3] =
    ["identity.sessions", "identity.sign_in_links", "identity.sign_in_providers"];

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    tenant_id: TenantId,
    exported_at: jiff::Timestamp,
    migrations: Vec<i32>,
    tables: Vec<String>,
    platform: PlatformRows,
}

/// A JSON column is written as a string, which keeps every byte and tells its `null` from SQL's.
fn carried_as(column_type: &str) -> &str {
    if column_type == "json" { "text" } else { column_type }
}

fn exported(inventory: &Inventory) -> impl Iterator<Item = &Table> {
    inventory.tables.iter().filter(|table| !WITHHELD.contains(&&*table.name))
}

/// Writes the tenant as it was at one instant, and gives the number of rows. The file appears whole or not at all.
pub async fn export(admin: &Admin, tenant: &TenantId, path: &Path) -> Result<u64> {
    ensure!(!path.exists(), "{} exists already", path.display());
    write(&mut admin.operations().await?, tenant, path).await
}

async fn expect_exportable(client: &impl GenericClient, tenant: &TenantId) -> Result<()> {
    let state = presence(client, tenant).await?;
    ensure!(
        matches!(state, Some(TenantPresence::Here | TenantPresence::Closing)),
        "there is no tenant `{tenant}` here"
    );
    Ok(())
}

pub(crate) async fn write(client: &mut Client, tenant: &TenantId, path: &Path) -> Result<u64> {
    let unwritable = || format!("cannot write {}", path.display());
    // A link on the way may go, while the file stays where it is.
    let absolute = std::path::absolute(path).with_context(unwritable)?;
    let (folder, name) = absolute.parent().zip(absolute.file_name()).with_context(unwritable)?;
    let absolute = folder.canonicalize().with_context(unwritable)?.join(name);
    expect_exportable(client, tenant).await?;
    // First, so that not even a killed export leaves rows where nobody looks.
    files::record(client, tenant, &absolute).await?;
    let snapshot = client.build_transaction().isolation_level(IsolationLevel::RepeatableRead);
    let snapshot = snapshot.read_only(true).start().await?;
    expect_exportable(&snapshot, tenant).await?;
    let inventory = Inventory::read(&snapshot).await?;
    let header = Header {
        format: FORMAT.into(),
        version: VERSION,
        tenant_id: tenant.clone(),
        exported_at: jiff::Timestamp::now(),
        migrations: inventory.migrations.clone(),
        tables: exported(&inventory).map(|table| table.name.clone()).collect(),
        platform: PlatformRows::read(&snapshot).await?,
    };

    let folder = absolute.parent().with_context(unwritable)?;
    let draft = tempfile::Builder::new().prefix(&draft_prefix(path)).tempfile_in(folder);
    let draft = draft.with_context(unwritable)?;
    for earlier in drafts(&absolute).iter().filter(|it| *it != draft.path()) {
        std::fs::remove_file(earlier).with_context(unwritable)?;
    }
    let (mut file, mut rows) = (BufWriter::new(draft.as_file()), 0);
    writeln!(file, "{}", json!(header)).with_context(unwritable)?;
    for table in exported(&inventory) {
        let columns =
            table.columns.iter().map(|(name, kind)| format!("{name}::{}", carried_as(kind)));
        let sql = format!(
            "SELECT row_to_json(t.*)::text FROM (SELECT {} FROM {} WHERE tenant_id = $1) t",
            columns.format(", "),
            table.name
        );
        let name = json!(table.name);
        let mut stream = std::pin::pin!(snapshot.query_raw(&sql, [tenant.as_str()]).await?);
        while let Some(row) = stream.try_next().await? {
            writeln!(file, r#"{{"table":{name},"row":{}}}"#, row.try_get::<_, &str>(0)?)
                .with_context(unwritable)?;
            rows += 1;
        }
    }
    writeln!(file, "{}", json!({"rows": rows}))
        .and_then(|()| file.flush())
        .with_context(unwritable)?;
    drop(file);
    draft.as_file().sync_all().with_context(unwritable)?;
    draft.persist(path).with_context(unwritable)?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
    Ok(rows)
}
