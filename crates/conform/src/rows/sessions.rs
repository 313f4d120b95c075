//! What the database lets a session of the tenant-facing role reach, on every table.

use anyhow::Result;
use serde_json::json;
use tokio_postgres::error::SqlState;
use uuid::Uuid;

use crate::bench::{Bench, OURS, Pooled, Table};
use crate::planes::{Attempt, Database, literal};
use crate::report::Notes;

/// Each command, on the rows with this key. The policy judges an insert before its other columns are.
fn commands(table: &Table, key: &str) -> [String; 4] {
    let (Table { name, writable, .. }, key) = (table, literal(key));
    [
        format!("SELECT FROM {name} WHERE tenant_id = {key}"),
        format!("INSERT INTO {name} (tenant_id) VALUES ({key})"),
        format!("UPDATE {name} SET {writable} = {writable} WHERE tenant_id = {key}"),
        format!("DELETE FROM {name} WHERE tenant_id = {key}"),
    ]
}

/// The statements that were not denied, each with what it did.
async fn admitted(
    statements: impl IntoIterator<Item = String>,
    attempt: impl AsyncFn(&str) -> Result<Attempt>,
) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for sql in statements {
        let outcome = attempt(&sql).await?;
        if !outcome.is_denied() {
            found.push(format!("{sql} ({outcome})"));
        }
    }
    Ok(found)
}

/// How many tables show a row with this key to `reader`.
async fn showing(pooled: &Pooled, reader: &str, key: &str) -> Result<usize> {
    let (app, mut count) = (pooled.database.app().await?, 0);
    for [select, ..] in pooled.tables.iter().map(|table| commands(table, key)) {
        count += usize::from(app.attempt_for(reader, &select).await?.has_rows());
    }
    Ok(count)
}

pub(super) async fn other_tenants_rows(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let pooled @ Pooled { a, b, tables, .. } = bench.pooled().await?;
    let (filled, all) = (showing(pooled, &b.id, &b.id).await?, tables.len());
    notes.require(filled > 0, format!("B reads rows of its own in {filled} of {all} tables"));

    let app = pooled.database.app().await?;
    let statements = tables.iter().flat_map(|table| commands(table, &b.id));
    let found = admitted(statements, async |sql| app.attempt_for(&a.id, sql).await).await?;
    notes.require_none(format!("A's statements that reached B's rows in {all} tables"), &found);

    let mut answers = Vec::new();
    for id in [b.graph.clone(), Uuid::now_v7().to_string()] {
        let reply = a.admin.try_get(&format!("/v1/task-graphs/{id}")).await?;
        let members = ["type", "title", "detail"].map(|member| reply.json[member].to_string());
        answers.push((reply.status, members.concat().replace(&id, "")));
    }
    let (theirs, unknown) = (&answers[0], &answers[1]);
    let likeness = if theirs == unknown { "the same" } else { "not the same" };
    let text =
        format!("over HTTP, A got {} for B's graph, {likeness} as for an unknown id", theirs.0);
    notes.require(theirs.0 == 404 && theirs == unknown, text);

    let mut found = Vec::new();
    for list in ["task-graphs", "events", "agents", "instances", "credentials"] {
        let items = a.admin.try_items(&format!("/v1/{list}")).await?;
        if items.iter().any(|item| item["tenant_id"] == b.id) {
            found.push(list.to_owned());
        }
    }
    notes.require_none("A's lists that hold an item of B's", &found);
    Ok(())
}

pub(super) async fn no_context(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let pooled @ Pooled { a, tables, .. } = bench.pooled().await?;
    let shared = showing(pooled, &a.id, "platform").await?;
    notes.require(shared > 0, format!("with its context, A reads shared rows in {shared} tables"));

    let statements = || {
        let keys = [a.id.as_str(), "platform", ""];
        let keyed = tables.iter().flat_map(move |table| keys.map(|key| commands(table, key)));
        tables.iter().map(|table| format!("SELECT FROM {}", table.name)).chain(keyed.flatten())
    };
    // In this order: a session that has ever had the setting reads it as empty, not as absent.
    let (app, all) = (pooled.database.app().await?, tables.len());
    let found = admitted(statements(), async |sql| app.attempt(sql).await).await?;
    notes.require_none(format!("statements admitted with no setting in {all} tables"), &found);
    let found = admitted(statements(), async |sql| app.attempt_for("", sql).await).await?;
    notes.require_none("statements admitted with an empty setting", &found);

    let reply = pooled.control.serve.api.try_get("/v1/agents").await?;
    notes.require(reply.status == 401, format!("the shared registry without a token: {reply}"));
    Ok(())
}

pub(super) async fn tenant_policy_alone(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let Pooled { a, tables, database, .. } = bench.pooled().await?;
    // A new role, which the restrictive policies of one table name too, and no permissive one.
    let role_for = async |table: &Table, grants: &str| {
        let (name, tenant, app) = (&table.name, literal(&a.id), Database::APP);
        let policies = format!(
            "SELECT format('ALTER POLICY %I ON %s TO {app}, newcomer;', polname, polrelid::regclass)
             FROM pg_policy WHERE polrelid = {0}::regclass AND NOT polpermissive
             UNION ALL SELECT format('GRANT USAGE ON SCHEMA %s TO newcomer;', c.relnamespace::regnamespace)
             FROM pg_class c WHERE c.oid = {0}::regclass AND {OURS}",
            literal(name)
        );
        let policies = database.admin.column(&policies).await?.concat();
        let grants = grants.replace("{}", name);
        // Triggers are off, so that one of them cannot refuse in the policies' place.
        anyhow::Ok(format!(
            "CREATE ROLE newcomer; {policies} {grants}; SET LOCAL session_replication_role = replica;
             SET LOCAL ROLE newcomer; SET LOCAL app.tenant_id = {tenant}"
        ))
    };
    const PRIVILEGES: &str = "GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO newcomer";
    const POLICY: &str = "CREATE POLICY newcomer ON {} TO newcomer USING (true)";
    for (grants, having) in [
        ("", "nothing else"),
        (PRIVILEGES, "privileges only"),
        (POLICY, "a permissive policy only"),
    ] {
        let mut found = Vec::new();
        for table in tables {
            let setup = role_for(table, grants).await?;
            let attempt = async |sql: &str| database.admin.attempt_after(&setup, sql).await;
            found.extend(admitted(commands(table, &a.id), attempt).await?);
        }
        let text = format!(
            "statements admitted in {} tables, with the tenant policy and {having}",
            tables.len()
        );
        notes.require_none(text, &found);
    }

    let graphs =
        Table { name: "runtime.task_graphs".into(), is_mixed: false, writable: "name".into() };
    let ([select, ..], both) = (commands(&graphs, &a.id), format!("{PRIVILEGES}; {POLICY}"));
    let outcome = database.admin.attempt_after(&role_for(&graphs, &both).await?, &select).await?;
    notes.require(outcome.has_rows(), format!("with both, the same role read {outcome}"));
    Ok(())
}

pub(super) async fn platform_rows(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let Pooled { a, tables, database, control, .. } = bench.pooled().await?;
    let (app, all) = (database.app().await?, tables.len());
    let writes = tables.iter().flat_map(|table| commands(table, "platform").into_iter().skip(1));
    let found = admitted(writes, async |sql| app.attempt_for(&a.id, sql).await).await?;
    notes.require_none(format!("A's writes of platform rows admitted in {all} tables"), &found);

    let (mut tried, mut found) = (0, Vec::new());
    for Table { name, .. } in tables.iter().filter(|table| !table.is_mixed) {
        let sql = format!(
            "UPDATE {name} SET tenant_id = 'platform' WHERE tenant_id IN ('platform', {})",
            literal(&a.id)
        );
        // Foreign keys are off, so that only the table's own constraint can refuse.
        match database
            .admin
            .attempt_after("SET LOCAL session_replication_role = replica", &sql)
            .await?
        {
            Attempt::Rows(0) => continue,
            refused if refused.is(&SqlState::CHECK_VIOLATION) => {}
            other => found.push(format!("{name} ({other})")),
        }
        tried += 1;
    }
    let text = format!(
        "of {tried} tenant-owned tables with rows, those where even a superuser can store `platform`"
    );
    notes.require_none(text, &found);

    let definition = json!({"name": "Mine now", "spec": {}});
    let reply = a.admin.try_put("/v1/definitions/os-agt-001", definition).await?;
    notes.require(reply.status == 403, format!("A's write of a shared definition: {reply}"));
    let tenant = json!({"name": "Platform", "tenant_id": "platform"});
    let reply = control.serve.operator.try_post("/v1/tenants", tenant).await?;
    notes.require(
        matches!(reply.status, 400 | 422),
        format!("a tenant named `platform`: {}", reply.status),
    );
    Ok(())
}
