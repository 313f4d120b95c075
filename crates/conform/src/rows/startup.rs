//! The check that `serve` makes before it serves, and the roles that it guards against.

use anyhow::Result;
use tokio_postgres::error::SqlState;

use crate::bench::{Bench, OURS, Pooled};
use crate::planes::{ControlPlane, Database, Host};
use crate::report::Notes;

const TABLE: &str = "runtime.task_graphs";

/// With `fault`, `serve ARGS` must end with "fails", not "could not run", and name `culprit`.
async fn require_refusal(
    bench: &Bench,
    notes: &mut Notes,
    args: &[String],
    fault: &str,
    culprit: &str,
) -> Result<()> {
    match ControlPlane::start(&bench.lab, &Host::Here, args).await? {
        Ok(_) => notes.require(false, format!("with {fault}, `serve` started")),
        Err(finished) => {
            let holds = finished.status == 1 && finished.stderr.contains(culprit);
            notes.require(holds, format!("with {fault}, `serve` {finished}"));
        }
    }
    Ok(())
}

pub(super) async fn single_tenant(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let database = Database::migrated(&bench.lab, false).await?;
    let control = ControlPlane::start(&bench.lab, &Host::Here, &database.flags()).await??;
    let tenants = control.serve.operator.try_items("/v1/tenants").await?.len();
    notes.require(
        tenants == 1,
        format!("a self-operated control plane started, with {tenants} tenant"),
    );
    drop(control);
    database.admin.execute(&format!("ALTER TABLE {TABLE} DISABLE ROW LEVEL SECURITY")).await?;
    require_refusal(bench, notes, &database.flags(), "row security disabled on one table", TABLE)
        .await
}

pub(super) async fn owner_or_unforced(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let Pooled { database, tables, .. } = bench.pooled().await?;
    let unsafe_tables = format!(
        "SELECT c.oid::regclass FROM pg_class c
         WHERE {OURS} AND (NOT relforcerowsecurity OR pg_has_role('{}', relowner, 'MEMBER'))",
        Database::APP
    );
    let text = format!(
        "of {} served tables, those unforced or owned by the tenant-facing role",
        tables.len()
    );
    notes.require_none(text, &database.admin.column(&unsafe_tables).await?);

    let planted = bench.planted("ALTER ROLE partywall_owner LOGIN").await?;
    let as_owner =
        [planted.flags(), vec!["--app-database-url".into(), planted.url("partywall_owner")]];
    let fault = "the owner as its tenant-facing login";
    require_refusal(bench, notes, &as_owner.concat(), fault, "partywall_owner").await?;
    planted.admin.execute(&format!("ALTER TABLE {TABLE} NO FORCE ROW LEVEL SECURITY")).await?;
    require_refusal(bench, notes, &planted.flags(), "row security not forced on one table", TABLE)
        .await
}

pub(super) async fn no_privileged_role(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let Pooled { database, control, a, .. } = bench.pooled().await?;
    let (app, name) = (database.app().await?, Database::APP);
    let powers = format!(
        "SELECT power FROM pg_roles, LATERAL (VALUES ('SUPERUSER', rolsuper), ('BYPASSRLS', rolbypassrls),
             ('CREATEROLE', rolcreaterole), ('REPLICATION', rolreplication)) p(power, held)
         WHERE rolname = '{name}' AND held"
    );
    notes.require_none("the tenant-facing role's own powers", &app.column(&powers).await?);
    let others = format!("SELECT quote_ident(rolname) FROM pg_roles WHERE rolname <> '{name}'");
    let (others, mut assumed) = (app.column(&others).await?, Vec::new());
    for role in &others {
        let outcome = app.attempt_for(&a.id, &format!("SET ROLE {role}")).await?;
        if !outcome.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
            assumed.push(role.clone());
        }
    }
    notes.require_none(
        format!("of the {} other roles, those that it can assume", others.len()),
        &assumed,
    );
    let reply = a.admin.at(&control.serve.operator.url).try_get("/v1/tenants").await?;
    let text =
        format!("a tenant administrator's token on the operator's listener: {}", reply.status);
    notes.require(reply.status == 401, text);

    let planted =
        bench.planted(&format!("CREATE ROLE unbound BYPASSRLS; GRANT unbound TO {name}")).await?;
    require_refusal(bench, notes, &planted.flags(), "a bypassing role within its reach", "unbound")
        .await?;
    planted.admin.execute(&format!("DROP ROLE unbound; GRANT partywall_owner TO {name}")).await?;
    require_refusal(bench, notes, &planted.flags(), "the owner within its reach", name).await
}
