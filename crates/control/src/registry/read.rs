//! Reading the registry. If the platform later publishes an id that a tenant has, the tenant's own still wins.

use std::collections::HashMap;

use partywall_store::{Param, Row};
use partywall_tenancy::{InstanceId, Payload};
use serde::Serialize;
use utoipa::ToSchema;

use super::Kind;
use crate::gate::{Action, Caller, Work};
use crate::http::page::{Page, Paging, paged};
use crate::record::{Record, Time, column, record};
use crate::{Error, Result};

/// The definitions that meet `$filter`, with this tenant's settings, as `d`.
macro_rules! definitions {
    ($filter:literal) => {
        concat!(
            "(SELECT DISTINCT ON (d.id) d.*, coalesce(s.enabled, true) AS enabled, s.pinned_version, s.overrides
              FROM registry.definitions d
              LEFT JOIN registry.settings s ON s.tenant_id = $1 AND s.definition_scope = d.tenant_id AND s.definition_id = d.id
              WHERE d.tenant_id IN ($1, 'platform') AND ",
            $filter,
            " ORDER BY d.id, d.tenant_id = 'platform') d"
        )
    };
}

/// The definition `$2` at the version `$3`, or if that is null at the one in use.
pub(crate) const DETAIL: &str = concat!(
    "SELECT d.*, v.version, v.spec, v.created_by FROM ",
    definitions!("d.id = $2"),
    " JOIN registry.versions v ON v.tenant_id = d.tenant_id AND v.definition_id = d.id
      AND v.version = coalesce($3, d.pinned_version, d.latest_version)"
);

record! {
    Definition {
        id: String,
        /// The tenant, or `platform`.
        tenant_id: String,
        /// `agent` or `workflow`.
        kind: String,
        name: String,
        description: String,
        domain_pack: Option<String>,
        business_instance_id: Option<InstanceId>,
        latest_version: i32,
        updated_at: Time,
        /// Whether this tenant's tasks may name it.
        enabled: bool,
        pinned_version: Option<i32>,
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct DefinitionDetail {
    #[serde(flatten)]
    pub(crate) definition: Definition,
    /// The version that `spec` is of.
    pub(crate) version: i32,
    pub(crate) spec: Payload,
    /// This tenant's changes, for its data plane to apply over `spec`.
    pub(crate) overrides: Option<Payload>,
}

impl Record for DefinitionDetail {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            definition: Definition::from_row(row)?,
            version: column(row, "version")?,
            spec: column(row, "spec")?,
            overrides: column(row, "overrides")?,
        })
    }
}

record! {
    Version {
        version: i32,
        created_by: String,
        created_at: Time,
    }
}

pub(crate) async fn list(caller: &Caller, kind: Kind, paging: &Paging) -> Result<Page<Definition>> {
    // Each owner's are read in the order of the key, and then merged.
    const SQL: &str = paged!(
        "SELECT d.*, coalesce(s.enabled, true) AS enabled, s.pinned_version
         FROM (SELECT * FROM (
                   (SELECT * FROM registry.definitions WHERE tenant_id = $1 AND id > $2 AND kind = $4 ORDER BY id LIMIT $3)
                   UNION ALL
                   (SELECT * FROM registry.definitions p WHERE tenant_id = 'platform' AND id > $2 AND kind = $4
                      AND (SELECT true FROM registry.definitions WHERE tenant_id = $1 AND id = p.id) IS NULL
                    ORDER BY id LIMIT $3)) either
               ORDER BY id LIMIT $3) d
         LEFT JOIN LATERAL (SELECT enabled, pinned_version FROM registry.settings
                            WHERE tenant_id = $1 AND definition_scope = d.tenant_id AND definition_id = d.id LIMIT 1) s ON true
         ORDER BY d.id"
    );
    let params: [&dyn Param; _] = [&paging.after_name(), &paging.fetch()?, &<&str>::from(kind)];
    paging.page(
        &caller.read_page(Action::DefinitionRead, "", SQL, &params).await?,
        |it: &Definition| it.id.clone(),
    )
}

pub(crate) async fn get(
    caller: &Caller,
    id: &str,
    version: Option<i32>,
) -> Result<DefinitionDetail> {
    DefinitionDetail::found(
        &caller.read(Action::DefinitionRead, id, DETAIL, &[&id, &version]).await?,
    )
}

pub(crate) async fn versions(caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Version>> {
    const SQL: &str = paged!(
        "SELECT version, created_by, created_at FROM registry.versions
         WHERE tenant_id = (SELECT coalesce(max(tenant_id), 'platform') FROM registry.definitions WHERE tenant_id = $1 AND id = $2)
           AND definition_id = $2 AND version > $3 ORDER BY version LIMIT $4"
    );
    let after = paging.after_or(0_i32)?;
    let rows =
        caller.read_page(Action::DefinitionRead, id, SQL, &[&id, &after, &paging.fetch()?]).await?;
    if rows.is_empty() && after == 0 {
        return Err(Error::not_found());
    }
    paging.page(&rows, |it: &Version| it.version)
}

record! {
    /// What a task that names a definition will run.
    Resolved {
        id: String,
        scope: String,
        version: i32,
        enabled: bool,
        business_instance_id: Option<String>,
    }
}

pub(crate) async fn resolve(work: &mut Work, ids: Vec<&str>) -> Result<HashMap<String, Resolved>> {
    const SQL: &str = concat!(
        "SELECT id, tenant_id AS scope, coalesce(pinned_version, latest_version) AS version, enabled, business_instance_id
         FROM ",
        definitions!("d.id = ANY ($2)")
    );
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    Ok(Resolved::all(&work.query(SQL, &[&ids]).await?)?
        .into_iter()
        .map(|it| (it.id.clone(), it))
        .collect())
}

impl Resolved {
    /// The definition `id`, if a graph of `instance` may use it.
    pub(crate) fn usable<'a>(
        found: &'a HashMap<String, Self>,
        id: &str,
        instance: Option<&str>,
    ) -> Result<&'a Self> {
        let refused = |why| Err(Error::invalid(format!("the definition `{id}` {why}")));
        match found.get(id) {
            None => refused("is not in the registry"),
            Some(it) if !it.enabled => refused("is disabled"),
            Some(it)
                if it.business_instance_id.as_deref().is_some_and(|own| Some(own) != instance) =>
            {
                refused("belongs to another instance than the graph")
            }
            Some(it) => Ok(it),
        }
    }
}
