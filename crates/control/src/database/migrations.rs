//! Brings the schema up to date, in one transaction, however many replicas start at once.

use anyhow::{Context, Result, ensure};
use partywall_embedded::MAJORS;
use partywall_store::Endpoint;
use partywall_tenancy::Variant;
use tokio_postgres::GenericClient;
use tokio_postgres::types::Type;

pub(super) const LOCK: &str =
    "SELECT pg_advisory_xact_lock(hashtextextended('partywall migrations', 0))";

struct Migration {
    version: i32,
    name: &'static str,
    sql: &'static str,
    /// It only rewrites tenants' rows, so an import of earlier rows needs it too.
    rewrites_rows: bool,
}

macro_rules! migration {
    ($version:literal, $name:literal) => {
        Migration {
            version: $version,
            name: $name,
            sql: include_str!(concat!("../../migrations/", $name, ".sql")),
            rewrites_rows: false,
        }
    };
}

/// Each runs as `partywall_owner`, and walls its tables in with `tenancy.wall`.
const MIGRATIONS: &[Migration] = &[
    // One to a line, in order.
    migration!(1, "0001_control_plane"),
    migration!(2, "0002_cells"),
    migration!(3, "0003_retention"),
    migration!(5, "0005_console"),
    migration!(6, "0006_placement_triggers"),
    migration!(7, "0007_task_steps"),
    Migration { rewrites_rows: true, ..migration!(8, "0008_makers") },
    migration!(9, "0009_shares"),
    migration!(10, "0010_offboarding"),
    migration!(11, "0011_workflows"),
    Migration { rewrites_rows: true, ..migration!(12, "0012_results") },
    migration!(13, "0013_audit_tree"),
    Migration { rewrites_rows: true, ..migration!(14, "0014_audit_leaves") },
    migration!(15, "0015_queues_by_action"),
    migration!(16, "0016_removed_event_ids"),
];

/// What brings up to date the rows that were written under these migrations.
pub(crate) fn rewrites_since(applied: &[i32]) -> impl Iterator<Item = &'static str> {
    MIGRATIONS
        .iter()
        .filter(|it| it.rewrites_rows && !applied.contains(&it.version))
        .map(|it| it.sql)
}

/// Lets the owner reach every tenant's rows around `sql`, which no other transaction sees.
async fn across_tenants(client: &impl GenericClient, sql: &str) -> Result<String> {
    const FORCED: &str = "
        SELECT oid::regclass::text FROM pg_class
        WHERE relforcerowsecurity AND relowner = 'partywall_owner'::regrole ORDER BY oid";
    let (mut lift, mut restore) = (String::new(), String::new());
    for row in client.query_typed(FORCED, &[]).await? {
        let table: &str = row.try_get(0)?;
        lift += &format!("ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY;");
        restore += &format!("ALTER TABLE {table} FORCE ROW LEVEL SECURITY;");
    }
    Ok(format!("{lift} {sql}; {restore}"))
}

/// Roles belong to the cluster, so a dump of the database lacks them.
pub(crate) const ROLES: &str = include_str!("../../migrations/roles.sql");

pub(crate) async fn apply(admin: &Endpoint, variant: Variant) -> Result<Vec<&'static str>> {
    let mut client = admin.connect().await?;
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(&format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {LOCK}"))
        .await?;
    expect_supported(&transaction).await?;
    let roles = transaction.batch_execute(ROLES).await;
    roles.with_context(|| {
        format!("cannot set up the roles: {admin} must have CREATEROLE and own the database")
    })?;
    transaction.batch_execute("SET LOCAL ROLE partywall_owner").await?;

    let pending = pending(&transaction, variant).await?;
    for Migration { version, name, sql, rewrites_rows } in &pending {
        let sql = match rewrites_rows {
            true => across_tenants(&transaction, sql).await?,
            false => (*sql).to_owned(),
        };
        // With row security off, a statement that a policy would silently narrow fails instead.
        let script = format!(
            "SET LOCAL row_security = off; {sql};
             SET LOCAL row_security = on;
             INSERT INTO tenancy.migrations (tenant_id, version) VALUES ('platform', {version});
             INSERT INTO tenancy.installation VALUES ('platform', '{variant}') ON CONFLICT DO NOTHING"
        );
        transaction
            .batch_execute(&script)
            .await
            .with_context(|| format!("migration {name} failed"))?;
    }
    if !pending.is_empty() {
        transaction.batch_execute("CALL tenancy.fence_tables()").await?;
    }
    transaction.commit().await?;
    Ok(pending.iter().map(|migration| migration.name).collect())
}

pub(super) async fn expect_current(operations: &Endpoint, variant: Variant) -> Result<()> {
    let behind = pending(&operations.connect().await?, variant).await?;
    ensure!(
        behind.is_empty(),
        "the schema of {operations} is behind this version; run `partywall migrate`"
    );
    Ok(())
}

async fn expect_supported(client: &impl GenericClient) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding')";
    let row = client.query_typed_one(sql, &[]).await?;
    let (major, encoding) = (row.try_get::<_, i32>(0)?.unsigned_abs(), row.try_get::<_, &str>(1)?);
    ensure!(
        major >= *MAJORS.start(),
        "PostgreSQL {major} is too old; use {} to {}",
        MAJORS.start(),
        MAJORS.end()
    );
    ensure!(
        ["UTF8", "SQL_ASCII"].contains(&encoding),
        "the database's encoding is {encoding}; create one in UTF8"
    );
    Ok(())
}

/// Also refuses a database of the other variant, or of a later version.
async fn pending(client: &impl GenericClient, variant: Variant) -> Result<Vec<&'static Migration>> {
    const STATE: &str = "
        SELECT variant, ARRAY(SELECT version FROM tenancy.migrations) FROM tenancy.installation WHERE tenant_id = $1";
    if !client
        .query_typed_one("SELECT to_regclass('tenancy.migrations') IS NOT NULL", &[])
        .await?
        .try_get(0)?
    {
        return Ok(MIGRATIONS.iter().collect());
    }
    let state = client.query_typed_one(STATE, &[(&partywall_tenancy::PLATFORM, Type::TEXT)]).await;
    let state = state.context("cannot read the migration history")?;
    let (stored, applied): (Variant, Vec<i32>) =
        (state.try_get::<_, &str>(0)?.parse()?, state.try_get(1)?);
    let advice = if stored == Variant::Pooled {
        "add --pooled"
    } else {
        "leave out --pooled, or use a new database"
    };
    ensure!(stored == variant, "this database was created {stored}; {advice}");
    ensure!(
        applied.iter().all(|version| MIGRATIONS.iter().any(|known| known.version == *version)),
        "this database was migrated by a later version of partywall"
    );
    Ok(MIGRATIONS.iter().filter(|migration| !applied.contains(&migration.version)).collect())
}
