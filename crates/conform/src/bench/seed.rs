//! Fills two tenants through the API, so that there is something to keep apart.

use std::ops::Deref;

use anyhow::Result;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::planes::{ControlPlane, Tenant, text};

const NEEDS_APPROVAL: &str = r#"forbid (principal, action == Action::"step", resource)
    when { context.action == "refund.issue" && !context.approved };"#;

pub(crate) struct Seeded {
    tenant: Tenant,
    /// A task graph of its business instance.
    pub(crate) graph: String,
    /// A task graph of the tenant as a whole, whose instance is null.
    pub(crate) tenant_level_graph: String,
}

impl Deref for Seeded {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

pub(super) async fn two_tenants(control: &ControlPlane) -> Result<[Seeded; 2]> {
    let (a, b) = tokio::try_join!(fill(control, "tenant-a"), fill(control, "tenant-b"))?;
    for (grantor, grantee) in [(&a, &b), (&b, &a)] {
        let grant = json!({"grantee": grantee.id, "definition_id": definition(grantor)});
        grantor.admin.try_post("/v1/grants", grant).await?.success()?;
    }
    Ok([a, b])
}

/// An event as a data plane delivers it.
pub(crate) fn envelope(tenant: &str, id: Uuid, flow: &str) -> Value {
    json!({"event_id": id, "tenant_id": tenant, "correlation_id": flow, "type": "report.read",
           "source": "conform", "time": "2026-01-01T00:00:00Z"})
}

fn definition(tenant: &Tenant) -> String {
    format!("{}-clerk", tenant.id)
}

async fn fill(control: &ControlPlane, name: &str) -> Result<Seeded> {
    let tenant = control.add_tenant(name).await?;
    let Tenant { admin, data_plane, .. } = &tenant;

    let (clerk, issuer) = (definition(&tenant), format!("{name}-login"));
    let path = format!("/v1/definitions/{clerk}");
    admin.try_put(&path, json!({"name": "Clerk", "spec": {}})).await?.success()?;
    admin.try_put(&format!("{path}/settings"), json!({"enabled": true})).await?.success()?;
    admin.try_put("/v1/policies/refunds", json!({"cedar": NEEDS_APPROVAL})).await?.success()?;
    let binding = json!({"issuer": issuer, "audience": "partywall"});
    control
        .serve
        .operator
        .try_put(&format!("/v1/tenants/{name}/issuers/{issuer}"), binding)
        .await?
        .success()?;
    let user = json!({"issuer_name": issuer, "subject": "user-1", "role": "member"});
    admin.try_post("/v1/users", user).await?.success()?;

    let submit = async |instance: Option<&str>| {
        let tasks = json!([{"key": "read", "action": "report.read", "agent": clerk},
                           {"key": "send", "action": "mail.send", "needs": ["read"]}]);
        let graph = json!({"name": name, "tasks": tasks, "business_instance_id": instance});
        anyhow::Ok(text(&admin.try_post("/v1/task-graphs", graph).await?.success()?["id"]))
    };
    let (graph, tenant_level_graph) = (submit(Some(&tenant.instance)).await?, submit(None).await?);
    let claimed = data_plane.try_post("/v1/tasks/claim", json!({})).await?.success()?;
    let task = &claimed["tasks"][0];
    let done =
        json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
    data_plane.try_post("/v1/tasks/complete", json!({"completions": [done]})).await?.success()?;

    let step =
        json!({"step_id": Uuid::now_v7(), "action": "refund.issue", "correlation_id": "seed"});
    data_plane.try_post("/v1/decisions", step).await?.success()?;
    let events = json!({"events": [envelope(name, Uuid::now_v7(), "seed")]});
    data_plane.try_post("/v1/events", events).await?.success()?;
    data_plane
        .try_put(&format!("/v1/data-planes/{}", Uuid::now_v7()), json!({}))
        .await?
        .success()?;
    Ok(Seeded { tenant, graph, tenant_level_graph })
}
