//! The schema check. Each row reads the served catalog itself, and then plants faults for the check to find.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use uuid::Uuid;

use crate::bench::{Bench, OURS, Pooled, SchemaCheck, envelope};
use crate::planes::{Reply, text};
use crate::report::Notes;

const AS_OWNER: &str = "SET ROLE partywall_owner";
const KEYED: &str = "tenant_id text NOT NULL, id uuid NOT NULL";
/// The number of the column `tenant_id` in `pg_class c`.
const TENANT: &str =
    "(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attname = 'tenant_id')";

/// Notes the served tables, indexes or keys that `query` finds.
async fn served(bench: &Bench, notes: &mut Notes, what: &str, query: &str) -> Result<()> {
    let Pooled { database, tables, .. } = bench.pooled().await?;
    let found = database.admin.column(query).await?;
    notes.require_none(format!("in the {} served tables, {what}", tables.len()), &found);
    Ok(())
}

async fn check_with(bench: &Bench, notes: &mut Notes, faults: &str) -> Result<SchemaCheck> {
    bench.schema_check().await?.require_pass(notes);
    SchemaCheck::of(&bench.lab, &bench.planted(&format!("{AS_OWNER}; {faults}")).await?).await
}

pub(super) async fn table_without_policy(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let open = format!(
        "SELECT c.oid::regclass FROM pg_class c WHERE {OURS}
         AND NOT (relrowsecurity AND EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND NOT polpermissive))"
    );
    served(bench, notes, "those without row security or a restrictive policy", &open).await?;
    let faults = format!(
        "CREATE TABLE runtime.unguarded ({KEYED}, PRIMARY KEY (tenant_id, id));
         CREATE TABLE runtime.no_policy ({KEYED}, PRIMARY KEY (tenant_id, id));
         ALTER TABLE runtime.no_policy ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         GRANT SELECT ON runtime.unguarded, runtime.no_policy TO partywall_app"
    );
    let check = check_with(bench, notes, &faults).await?;
    for (fault, rule, table) in [
        ("a table without row security", "row-security-off", "runtime.unguarded"),
        ("a table without a policy", "no-restrictive-policy", "runtime.no_policy"),
    ] {
        check.require_finding(notes, fault, rule, table);
    }
    Ok(())
}

pub(super) async fn table_without_tenant(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let keyless = format!(
        "SELECT c.oid::regclass FROM pg_class c WHERE {OURS}
         AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'tenant_id' AND attnotnull)"
    );
    served(bench, notes, "those without a non-null tenant_id", &keyless).await?;
    let omitting = format!(
        "SELECT conname FROM pg_constraint JOIN pg_class c ON c.oid = confrelid
         WHERE {OURS} AND contype = 'f' AND {TENANT} <> ALL (confkey)"
    );
    served(bench, notes, "foreign keys that omit the tenant", &omitting).await?;
    let faults = format!(
        "CREATE TABLE runtime.keyless (id uuid PRIMARY KEY);
         GRANT SELECT ON runtime.keyless TO partywall_app;
         CREATE TABLE registry.nullable (tenant_id text, id uuid NOT NULL, UNIQUE (tenant_id, id));
         CALL tenancy.wall('registry.nullable', '{{SELECT}}', mixed => true);
         CREATE TABLE runtime.parents ({KEYED} PRIMARY KEY, UNIQUE (tenant_id, id));
         CALL tenancy.wall('runtime.parents', '{{SELECT}}');
         CREATE TABLE runtime.children ({KEYED} REFERENCES runtime.parents, PRIMARY KEY (tenant_id, id));
         CALL tenancy.wall('runtime.children', '{{SELECT}}');
         CREATE INDEX ON runtime.task_graphs (name)"
    );
    let check = check_with(bench, notes, &faults).await?;
    for (fault, rule, table) in [
        ("a table without tenant_id", "tenant-key-missing", "runtime.keyless"),
        ("a mixed table whose tenant_id may be null", "tenant-key-nullable", "registry.nullable"),
        ("an index without it", "index-not-tenant-leading", "runtime.task_graphs"),
        ("a foreign key without it", "foreign-key-omits-tenant", "runtime.children"),
    ] {
        check.require_finding(notes, fault, rule, table);
    }
    Ok(())
}

pub(super) async fn tenant_leads_keys(bench: &Bench, notes: &mut Notes) -> Result<()> {
    const RULE: &str = "index-not-tenant-leading";
    let trailing = format!(
        "SELECT indexrelid::regclass FROM pg_index JOIN pg_class c ON c.oid = indrelid
         WHERE {OURS} AND indnkeyatts > 1 AND indkey[0] IS DISTINCT FROM {TENANT}"
    );
    served(bench, notes, "composite keys and indexes that the tenant does not lead", &trailing)
        .await?;
    let faults = format!(
        "CREATE TABLE runtime.by_key ({KEYED}, PRIMARY KEY (id, tenant_id));
         CALL tenancy.wall('runtime.by_key', '{{SELECT}}');
         CREATE TABLE runtime.surrogate ({KEYED} PRIMARY KEY, UNIQUE (tenant_id, id));
         CALL tenancy.wall('runtime.surrogate', '{{SELECT}}');
         ALTER TABLE runtime.executions ADD UNIQUE (task_id, tenant_id, id);
         CREATE INDEX ON runtime.events (type, tenant_id)"
    );
    let check = check_with(bench, notes, &faults).await?;
    check.require_finding(notes, "such a primary key", RULE, "runtime.by_key");
    check.require_finding(notes, "such a unique key", RULE, "runtime.executions");
    check.require_finding(notes, "such an index", RULE, "runtime.events");
    let is_spared = !check.has(RULE, "runtime.surrogate");
    let verb = if is_spared { "accepted" } else { "reported" };
    notes.require(is_spared, format!("it {verb} a surrogate key beside a unique (tenant_id, id)"));
    derived_keys(bench.pooled().await?, notes).await
}

/// Caches and queues cannot be read from outside, but equal keys of two tenants would collide in them.
async fn derived_keys(Pooled { a, b, .. }: &Pooled, notes: &mut Notes) -> Result<()> {
    const FORBID: &str = r#"forbid (principal, action == Action::"step", resource)
        when { context.action == "keys.collide" };"#;
    const PERMIT: &str = r#"permit (principal, action == Action::"step", resource);"#;
    let (id, mut seen) = (Uuid::now_v7(), Vec::new());
    for (tenant, cedar) in [(a, FORBID), (b, PERMIT)] {
        tenant.admin.try_put("/v1/policies/same-name", json!({"cedar": cedar})).await?.success()?;
    }
    for tenant in [a, b] {
        let graph = json!({"name": "same", "tasks": [{"key": "same", "action": "keys.collide"}]});
        let request = tenant.admin.request(Method::POST, "/v1/task-graphs").json(&graph);
        let graph = Reply::try_to(request.header("Idempotency-Key", "same")).await?.json;
        let claim = json!({"claim_id": id, "actions": ["keys.collide"], "max_tasks": 2});
        let claimed = tenant.data_plane.try_post("/v1/tasks/claim", claim).await?.json;
        let events = json!({"events": [envelope(&tenant.id, id, "same")]});
        let receipts = tenant.data_plane.try_post("/v1/events", events).await?.json;
        let step = json!({"step_id": id, "action": "keys.collide", "correlation_id": "same"});
        let decision = tenant.data_plane.try_post("/v1/decisions", step).await?.json;
        let tasks = claimed["tasks"].as_array().map_or(&[][..], Vec::as_slice);
        seen.push([
            ("idempotency key", graph["tenant_id"] == tenant.id),
            ("task queue", matches!(tasks, [only] if only["graph_id"] == graph["id"])),
            ("event id", text(&receipts["results"][0]["status"]) == "accepted"),
            (
                "policy cache",
                decision["decision"] == if tenant.id == a.id { "deny" } else { "allow" },
            ),
        ]);
    }
    let collided =
        seen.iter().flatten().filter(|(_, is_own)| !is_own).map(|(key, _)| key.to_string());
    let what = "with the same idempotency key, queue, event id and policy name in both tenants, collisions";
    notes.require_none(what, &collided.collect::<Vec<_>>());
    Ok(())
}
