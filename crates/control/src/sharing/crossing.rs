//! The only code that binds a request's transaction to another tenant than its token's.

use std::sync::Arc;

use partywall_store::{Principal, Transaction};
use partywall_tenancy::{Payload, TenantId, Verdict};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::Grant;
use crate::audit::Entry;
use crate::gate::{Action, Caller, Unparsed, Work, account};
use crate::graphs::{GRAPH, TaskGraph};
use crate::policy::Question;
use crate::record::{Record, record};
use crate::{Error, Result};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Shared {
    TaskGraph(TaskGraph),
    Definition(SharedDefinition),
}

record! {
    /// The latest version, without the grantor's own settings.
    SharedDefinition {
        id: String,
        tenant_id: TenantId,
        kind: String,
        name: String,
        description: String,
        version: i32,
        spec: Payload,
    }
}

fn acting_for(caller: &Caller, tenant: &TenantId) -> Principal {
    caller.plane().keys.current().act_for(tenant.clone(), "sharing")
}

/// Whether this database holds `other`. Nothing else of it is read.
pub(super) async fn is_neighbour(
    caller: &Caller,
    work: &mut Work,
    other: &TenantId,
) -> Result<bool> {
    work.transaction.rebind(&acting_for(caller, other)).await?;
    let found = work.transaction.revision().is_some();
    work.transaction.rebind(&work.profile.principal).await?;
    Ok(found)
}

/// Given a grant to the caller's tenant and the grantor's decision, reads that one object and audits both tenants.
pub(super) async fn read(caller: &Caller, grantor: &TenantId, id: Uuid) -> Result<Shared> {
    const GRANT: &str = "
        SELECT * FROM policy.grants
        WHERE tenant_id = $1 AND id = $2 AND grantee = $3 AND revoked_at IS NULL AND coalesce(expires_at > now(), true)";
    let plane = caller.plane();
    let mut work = caller.begin(Action::GrantUse, &id.to_string()).await?;
    let (reader, owner) = (Arc::clone(&work.profile), acting_for(caller, grantor));
    let transaction = &mut work.transaction;
    transaction.rebind(&owner).await?;
    let grant = Grant::found(&transaction.query(GRANT, &[&id, &caller.tenant().as_str()]).await?)?;
    let theirs = Unparsed::read(plane, transaction).await?.ok_or_else(Error::not_found)?;
    let theirs = theirs.parse(plane).await?;
    if let Some(fleet) = &plane.fleet {
        fleet
            .admit(&theirs.entitlement, Question::CROSS_TENANT_READ)
            .map_err(|_| Error::not_found())?;
    }

    let (kind, object) = match grant.graph_id {
        Some(graph) => ("task_graph", graph.to_string()),
        None => ("definition", grant.definition_id.clone().unwrap_or_default()),
    };
    let ruling = plane
        .engine
        .decide(&theirs.rules, &Question::of_grant(&reader, grantor, kind, &object))
        .await?;
    let shared = if ruling.allowed { Some(granted(transaction, &grant).await?) } else { None };

    // A failure may quote the grantor's policy, which is not the reader's to see.
    let told = if ruling.allowed {
        ruling.reason.clone()
    } else {
        "the grantor's policy does not permit it".into()
    };
    let ours = Entry {
        action: Question::CROSS_TENANT_READ,
        resources: vec![object],
        decision: if ruling.allowed { Verdict::Allow } else { Verdict::Deny },
        reason: told.clone(),
        detail: Some(
            json!({"grantor": grantor, "grantee": caller.tenant(), "grant_id": id, "kind": kind}),
        ),
        ..work.entry.clone()
    };
    let theirs = Entry { business_instance_id: None, reason: ruling.reason, ..ours.clone() };
    // In the order of the tenants, or two that read from each other would deadlock on their counters.
    let mut records = [(&reader.principal, ours), (&owner, theirs)];
    records.sort_by_key(|(principal, _)| principal.tenant().clone());
    for (principal, entry) in records {
        work.transaction.rebind(principal).await?;
        entry.write(&mut work.transaction).await?;
    }
    work.commit_unrecorded().await?;
    shared.ok_or_else(|| Error::forbidden(told))
}

async fn granted(transaction: &mut Transaction, grant: &Grant) -> Result<Shared> {
    const DEFINITION: &str = "
        SELECT d.*, v.version, v.spec FROM registry.definitions d
        JOIN registry.versions v ON v.tenant_id = d.tenant_id AND v.definition_id = d.id AND v.version = d.latest_version
        WHERE d.tenant_id = $1 AND d.id = $2";
    let rows = match grant.graph_id {
        Some(graph) => transaction.query(GRAPH, &[&graph]).await?,
        None => transaction.query(DEFINITION, &[&grant.definition_id]).await?,
    };
    account::rows(&rows).await?;
    match grant.graph_id {
        Some(_) => TaskGraph::from_rows(&rows).map(Shared::TaskGraph),
        None => SharedDefinition::found(&rows).map(Shared::Definition),
    }
}
