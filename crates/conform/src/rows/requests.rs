//! What the API does with requests that involve two tenants.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::bench::{Bench, Pooled, envelope};
use crate::planes::{Api, Reply, literal, text};
use crate::report::Notes;

const HEADERS: [&str; 4] = ["X-Tenant-Id", "Tenant-Id", "X-Tenant", "tenant_id"];

pub(super) async fn claim_wins(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let Pooled { a, b, database, .. } = bench.pooled().await?;
    let naming_b = |api: &Api, method, path: &str| {
        let request = api.request(method, path).query(&[("tenant_id", &b.id)]);
        HEADERS.iter().fold(request, |request, name| request.header(*name, &b.id))
    };
    let (name, event) = (Uuid::now_v7().to_string(), Uuid::now_v7());
    let graph =
        json!({"name": name, "tenant_id": b.id, "tasks": [{"key": "k", "action": "claim.wins"}]});
    let events = json!({"tenant_id": b.id, "events": [envelope(&b.id, event, &name)]});
    for (what, api, path, body, rows) in [
        ("task graph", &a.admin, "/v1/task-graphs", graph, "runtime.task_graphs WHERE name"),
        ("event", &a.data_plane, "/v1/events", events, "runtime.events WHERE correlation_id"),
    ] {
        let reply = Reply::try_to(naming_b(api, Method::POST, path).json(&body)).await?;
        let owners = format!("SELECT tenant_id FROM {rows} = {}", literal(&name));
        let owners = database.admin.column(&owners).await?;
        let text = format!(
            "A's {what} that names B in its body, query and headers: {reply}, stored for [{}]",
            owners.join(", ")
        );
        notes.require(owners == [a.id.clone()], text);
    }
    let listed =
        Reply::try_to(naming_b(&a.admin, Method::GET, "/v1/task-graphs")).await?.success()?;
    let items = listed["items"].as_array().map_or(&[][..], Vec::as_slice);
    let (own, all) = (items.iter().filter(|item| item["tenant_id"] == a.id).count(), items.len());
    notes.require(
        own > 0 && own == all,
        format!("A's list that names B: {own} of {all} graphs are A's"),
    );
    Ok(())
}

pub(super) async fn cross_tenant_audit(bench: &Bench, notes: &mut Notes) -> Result<()> {
    const SHARING: &str = r#"permit (principal, action == Action::"cross_tenant.read", resource);"#;
    let Pooled { a, b, control, .. } = bench.pooled().await?;
    let (actor, graph) = ("reader-1", &b.tenant_level_graph);
    let reader = control.credential(&a.id, "member", actor).await?;
    let grant = json!({"grantee": a.id, "graph_id": graph});
    let grant = b.admin.try_post("/v1/grants", grant).await?.success()?;
    let path = format!("/v1/shared/{}/{}", b.id, text(&grant["id"]));

    let reply = reader.try_get(&path).await?;
    notes.require(reply.status == 403, format!("A's read with B's grant but no policy: {reply}"));
    b.admin.try_put("/v1/policies/sharing", json!({"cedar": SHARING})).await?.success()?;
    let reply = reader.try_get(&path).await?;
    let is_read = reply.json["task_graph"]["id"] == *graph;
    notes.require(is_read, format!("with B's policy too: {reply}"));

    let search = format!("/v1/audit?action=cross_tenant.read&decision=allow&resource={graph}");
    for (whose, tenant) in [("A's", a), ("B's", b)] {
        let records = tenant.admin.try_items(&search).await?;
        let [record] = &records[..] else {
            notes.require(
                false,
                format!("{whose} audit has {} records of that read", records.len()),
            );
            continue;
        };
        let field = |pointer: &str| text(record.pointer(pointer).unwrap_or(&Value::Null));
        let [grantor, grantee, by, reason] =
            ["/detail/grantor", "/detail/grantee", "/actor", "/reason"].map(field);
        let holds =
            (&grantor, &grantee, &*by) == (&b.id, &a.id, actor) && reason.contains("sharing");
        let text =
            format!("{whose} audit: {by} of {grantee} read from {grantor}, allowed: {reason}");
        notes.require(holds, text);
    }
    Ok(())
}
