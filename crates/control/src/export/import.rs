//! Reads an export into a control plane, in one transaction.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use partywall_tenancy::{TenantId, Variant};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_postgres::Transaction;

use super::{FORMAT, Header, VERSION, carried_as, exported, files};
use crate::database::rewrites_since;
use crate::upkeep::{Admin, Inventory, Table, presence, reserve};

const LINE_BYTES: u64 = 64 << 20;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Imported {
    pub tenant_id: TenantId,
    pub rows: u64,
    /// The unused tenant that a self-operated control plane had started with.
    pub replaced: Option<TenantId>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a row, or the count of the rows")]
enum Line {
    Row { table: String, row: Map<String, Value> },
    End { rows: u64 },
}

struct Lines<'a> {
    path: &'a Path,
    file: BufReader<File>,
    number: u64,
}

impl Lines<'_> {
    fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.number)
    }

    fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            let mut line = String::new();
            self.number += 1;
            let read = self.file.by_ref().take(LINE_BYTES).read_line(&mut line);
            match read.with_context(|| self.place())? as u64 {
                0 => return Ok(None),
                LINE_BYTES => bail!("{}: a line is at most {LINE_BYTES} bytes", self.place()),
                _ => {}
            }
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if !line.is_empty() {
                return serde_json::from_str(line).map(Some).map_err(|error| self.placed(&error));
            }
        }
    }

    /// The parser saw only this line, so its own line number is left out.
    fn placed(&self, error: &serde_json::Error) -> anyhow::Error {
        let message = error.to_string();
        match message.rsplit_once(" at line ") {
            Some((what, _)) => anyhow!("{}:{}: {what}", self.place(), error.column()),
            None => anyhow!("{}: {message}", self.place()),
        }
    }

    fn header(&mut self) -> Result<Header> {
        let path = self.path.display();
        let first = self.next::<Value>().with_context(|| format!("{path} is not an export"))?;
        let first = first.unwrap_or_default();
        ensure!(first["format"] == FORMAT, "{path} is not an export");
        ensure!(first["version"] == VERSION, "{path} is from another version of partywall");
        serde_json::from_value(first).with_context(|| self.place())
    }
}

/// Adds the tenant of an export. Its tokens were signed elsewhere, so it needs new ones.
pub async fn import(admin: &Admin, path: &Path) -> Result<Imported> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut lines = Lines { path, file: BufReader::new(file), number: 0 };
    let header = lines.header()?;
    let tenant = &header.tenant_id;

    let mut client = admin.operations().await?;
    reserve(&client, tenant).await?;
    let transaction = client.transaction().await?;
    let inventory = Inventory::read(&transaction).await?;
    ensure!(
        !header.migrations.is_empty() && inventory.migrations.starts_with(&header.migrations),
        "{} is from another schema; import it with the version of partywall that wrote it, or a later one",
        path.display()
    );
    let state = presence(&transaction, tenant).await?;
    ensure!(
        state.is_none(),
        "this control plane has or had `{tenant}`, and an id is never used twice"
    );
    let variant = transaction.query_one("SELECT variant FROM tenancy.installation", &[]).await?;
    let variant: Variant = variant.try_get::<_, &str>(0)?.parse()?;
    let replaced = match variant {
        Variant::SelfOperated => make_way(&transaction, &inventory).await?,
        Variant::Pooled => None,
    };
    let mut publisher = admin.publisher().await?;
    let publishing = publisher.transaction().await?;
    header.platform.adopt(&publishing).await?;
    publishing.commit().await?;

    let rows = load(&transaction, &inventory, &mut lines, tenant, variant).await?;
    ensure!(presence(&transaction, tenant).await?.is_some(), "{} holds no tenant", path.display());
    for rewrite in rewrites_since(&header.migrations) {
        transaction
            .execute("SELECT set_config('app.tenant_id', $1, true)", &[&tenant.as_str()])
            .await?;
        transaction.batch_execute(rewrite).await.context("cannot bring the rows up to date")?;
    }
    if let Some(file) = path.canonicalize().ok().filter(|file| file.is_file()) {
        files::record(&transaction, tenant, &file).await?;
    }
    transaction.commit().await?;
    Ok(Imported { tenant_id: header.tenant_id, rows, replaced })
}

/// Removes the one tenant of a self-operated control plane, if it has never been put to work.
async fn make_way(
    transaction: &Transaction<'_>,
    inventory: &Inventory,
) -> Result<Option<TenantId>> {
    const ONLY: &str = "
        SELECT tenant_id FROM tenancy.tenants, pg_advisory_xact_lock(hashtextextended(tenant_id || ' fence', 0))";
    const USED: &str = "
        SELECT FROM audit.records
        WHERE tenant_id = $1 AND decision = 'allow' AND action NOT IN ('tenant.create', 'credential.issue')
        UNION ALL SELECT FROM metering.totals WHERE tenant_id = $1
        UNION ALL SELECT FROM runtime.task_graphs WHERE tenant_id = $1
        UNION ALL SELECT FROM runtime.events WHERE tenant_id = $1 LIMIT 1";
    let Some(row) = transaction.query_opt(ONLY, &[]).await? else { return Ok(None) };
    let only: TenantId = row.try_get::<_, &str>(0)?.parse()?;
    ensure!(
        transaction.query_opt(USED, &[&only.as_str()]).await?.is_none(),
        "a self-operated control plane has one tenant, and `{only}` is in use; import into a new data folder"
    );
    inventory.delete(transaction, &only).await?;
    Ok(Some(only))
}

async fn load(
    transaction: &Transaction<'_>,
    inventory: &Inventory,
    lines: &mut Lines<'_>,
    tenant: &TenantId,
    variant: Variant,
) -> Result<u64> {
    let plans = "SELECT ARRAY(SELECT name FROM metering.plans WHERE tenant_id = 'platform')";
    let plans: Vec<String> = transaction.query_one(plans, &[]).await?.try_get(0)?;
    let (mut batch, mut count) = (None::<Batch>, 0);
    loop {
        let line = lines.next()?;
        let line = line.with_context(|| format!("{} was cut short", lines.path.display()))?;
        let joins = |batch: &mut Batch| {
            matches!(&line, Line::Row { table, .. } if *table == batch.table.name)
                && batch.rows.len() < BATCH_BYTES
        };
        if let Some(full) = batch.take_if(|batch| !joins(batch)) {
            full.insert(transaction).await?;
        }
        let (name, mut row) = match line {
            Line::Row { table, row } => (table, row),
            Line::End { rows } => {
                ensure!(
                    rows == count,
                    "{}: the export had {rows} rows, and {count} are left",
                    lines.place()
                );
                ensure!(
                    lines.next::<Value>()?.is_none(),
                    "{}: the export had ended",
                    lines.place()
                );
                return Ok(count);
            }
        };
        let table = exported(inventory).find(|table| table.name == name);
        let table = table.with_context(|| format!("{}: there is no such table", lines.place()))?;
        let is_own = row.get("tenant_id").is_some_and(|id| id == tenant.as_str());
        ensure!(is_own, "{}: the row does not belong to `{tenant}`", lines.place());
        adapt(&name, &mut row, variant, &plans);
        batch.get_or_insert_with(|| Batch::new(table, &row, lines.place())).push(row);
        count += 1;
    }
}

/// Who runs the data planes, and which plans exist, are facts about the control plane.
fn adapt(table: &str, row: &mut Map<String, Value>, variant: Variant, plans: &[String]) {
    if table == "tenancy.instances" {
        row.insert("data_plane_operator".into(), variant.data_plane_operator().to_string().into());
    } else if table == "metering.entitlements"
        && !plans.iter().any(|plan| row.get("plan").is_some_and(|it| it == plan))
    {
        row.insert("plan".into(), "starter".into());
    }
}

struct Batch<'a> {
    table: &'a Table,
    /// Those that the export has. One that a later migration added takes its default.
    columns: Vec<&'a (String, String)>,
    /// Its first line, for messages.
    start: String,
    /// JSON objects between commas.
    rows: String,
}

impl<'a> Batch<'a> {
    fn new(table: &'a Table, first: &Map<String, Value>, start: String) -> Self {
        let columns =
            table.columns.iter().filter(|(name, _)| first.contains_key(name.trim_matches('"')));
        Self { table, columns: columns.collect(), start, rows: String::new() }
    }

    fn push(&mut self, row: Map<String, Value>) {
        if !self.rows.is_empty() {
            self.rows.push(',');
        }
        self.rows.push_str(&Value::Object(row).to_string());
    }

    async fn insert(self, transaction: &Transaction<'_>) -> Result<()> {
        let (name, columns) = (&self.table.name, &self.columns);
        let sql = format!(
            "INSERT INTO {name} ({}) SELECT {} FROM json_to_recordset($1::text::json) AS t({})",
            columns.iter().map(|(name, _)| name).join(", "),
            columns.iter().map(|(name, kind)| format!("{name}::{kind}")).join(", "),
            columns.iter().map(|(name, kind)| format!("{name} {}", carried_as(kind))).join(", "),
        );
        let inserted = transaction.execute(&sql, &[&format!("[{}]", self.rows)]).await;
        inserted
            .map(drop)
            .with_context(|| format!("{}: {name} refuses a row from here on", self.start))
    }
}
