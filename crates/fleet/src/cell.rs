//! What a cell knows of itself: its declared size, its headroom, and whom it holds.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use partywall_control::states::TenantPresence;
use partywall_control::{Body, Error, Operator, Page, Paging, Path, Query, Result};
use partywall_store::{Param, Row};
use partywall_tenancy::limits::{check_batch, check_name, check_range};
use partywall_tenancy::{PLATFORM, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::types::Json as Stored;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::triggers::Needs;

/// What the fleet's file says of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct CellDeclaration {
    /// Null until `partywall fleet apply` has run.
    pub name: Option<String>,
    pub region: Option<String>,
    /// 2 if tenants share it, 3 if it is dedicated to one, 4 if its region also has no shared cell.
    pub placement: i32,
    pub max_tenants: Option<i64>,
    pub max_bytes: Option<i64>,
    /// The cell that it names when it is full.
    pub overflow: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Headroom {
    #[serde(flatten)]
    pub declared: CellDeclaration,
    /// Those on their way here included.
    pub tenants: i64,
    pub bytes: i64,
    /// How many more tenants it takes. Null for no limit.
    pub free: Option<i64>,
}

impl Headroom {
    pub(crate) fn new(declared: CellDeclaration, tenants: i64, bytes: i64) -> Self {
        let free = match declared.max_bytes {
            Some(most) if bytes >= most => Some(0),
            _ => declared.max_tenants.map(|most| (most - tenants).max(0)),
        };
        Self { declared, tenants, bytes, free }
    }
}

/// Another cell of the fleet. All three figures are null if it did not answer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OtherCell {
    #[serde(flatten)]
    pub declared: CellDeclaration,
    pub tenants: Option<i64>,
    pub bytes: Option<i64>,
    /// How many more tenants it takes. Also null for no limit.
    pub free: Option<i64>,
}

impl OtherCell {
    pub(crate) fn new(declared: CellDeclaration, seen: Option<&Headroom>) -> Self {
        let (tenants, bytes) = seen.map(|it| (it.tenants, it.bytes)).unzip();
        Self { declared, tenants, bytes, free: seen.and_then(|it| it.free) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct CellStatus {
    #[serde(flatten)]
    pub headroom: Headroom,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub declared_at: Option<Timestamp>,
    /// The other cells as they were at `declared_at`. A cell holds no credential to ask them.
    pub others: Vec<OtherCell>,
    /// Its public keys, as a JSON Web Key Set.
    pub keys: Value,
    /// Keys of other cells that it still takes, for tenants that came from them.
    pub carried_keys: Vec<Value>,
}

pub async fn status(operator: &Operator) -> Result<CellStatus> {
    const SQL: &str = "
        SELECT name, region, coalesce(placement, 2) AS placement, max_tenants, max_bytes, overflow, declared_at,
               coalesce(others, '[]') AS others, pg_database_size(current_database()) AS bytes,
               (SELECT count(*) FROM tenancy.tenants)
                   + (SELECT count(*) FROM tenancy.absences WHERE state = 'arriving') AS tenants,
               ARRAY(SELECT DISTINCT key::jsonb FROM identity.carried_keys
                     WHERE expires_at > now() AND tenant_id IN (SELECT tenant_id FROM tenancy.tenants)) AS carried_keys
        FROM (SELECT) one LEFT JOIN tenancy.cell ON tenant_id = $1";
    let rows = operator.pool().query(PLATFORM, SQL, &[]).await?;
    let row = rows.first().ok_or_else(Error::not_found)?;
    let declared = CellDeclaration {
        name: row.try_get("name")?,
        region: row.try_get("region")?,
        placement: row.try_get("placement")?,
        max_tenants: row.try_get("max_tenants")?,
        max_bytes: row.try_get("max_bytes")?,
        overflow: row.try_get("overflow")?,
    };
    Ok(CellStatus {
        headroom: Headroom::new(declared, row.try_get("tenants")?, row.try_get("bytes")?),
        declared_at: row.try_get("declared_at")?,
        others: row.try_get::<_, Stored<_>>("others")?.0,
        keys: operator.public_keys(),
        carried_keys: row.try_get("carried_keys")?,
    })
}

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new()
        .routes(routes!(get_cell, put_cell))
        .routes(routes!(get_residents))
        .routes(routes!(get_presence))
        .routes(routes!(put_residency))
        .routes(routes!(delete_carried_keys))
}

/// Show this cell and its headroom
#[utoipa::path(get, path = "/v1/cell", tag = "cells", responses((status = OK, body = CellStatus)))]
async fn get_cell(State(operator): State<Operator>) -> Result<Json<CellStatus>> {
    status(&operator).await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct CellUpdate {
    #[serde(flatten)]
    pub(crate) declared: CellDeclaration,
    #[serde(default)]
    pub(crate) others: Vec<OtherCell>,
    #[serde(default)]
    pub(crate) needs: Needs,
    /// The URLs of cells by name, which correct the redirects of tenants that went there.
    #[serde(default)]
    pub(crate) urls: BTreeMap<String, String>,
}

/// Declare this cell's region and size, which its database then enforces
#[utoipa::path(put, path = "/v1/cell", tag = "cells", request_body = CellUpdate, responses((status = OK, body = CellStatus)))]
async fn put_cell(
    State(operator): State<Operator>,
    Body(update): Body<CellUpdate>,
) -> Result<Json<CellStatus>> {
    const SQL: &str = "
        INSERT INTO tenancy.cell AS c (tenant_id, name, region, placement, max_tenants, max_bytes, overflow, others, needs)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8::json, $9::json)
        ON CONFLICT (tenant_id) DO UPDATE
        SET region = $3, placement = $4, max_tenants = $5, max_bytes = $6, overflow = $7, others = $8::json,
            needs = $9::json, declared_at = now()
        WHERE c.name = $2 RETURNING name";
    const REDIRECT: &str = "
        UPDATE tenancy.absences a SET url = cell.value FROM tenancy.moves m, json_each_text($2::json) cell
        WHERE a.tenant_id <> $1 AND (a.tenant_id, a.moves) = (m.tenant_id, m.number)
          AND cell.key = m.to_cell AND a.url <> cell.value";
    let CellDeclaration { name, region, placement, max_tenants, max_bytes, overflow } =
        &update.declared;
    check_name("name", name.as_deref().unwrap_or_default())?;
    check_range("placement", *placement, 2..=4)?;
    check_range("max_tenants", max_tenants.unwrap_or(0), 0..=i64::MAX)?;
    check_range("max_bytes", max_bytes.unwrap_or(0), 0..=i64::MAX)?;
    check_batch("others", &update.others)?;
    let (others, needs) = (json!(update.others).to_string(), json!(update.needs).to_string());
    let params: [&dyn Param; _] =
        [name, region, placement, max_tenants, max_bytes, overflow, &others, &needs];
    if operator.pool().query(PLATFORM, SQL, &params).await?.is_empty() {
        return Err(Error::conflict(
            "a cell cannot be renamed, since the records of moves refer to it",
        ));
    }
    if !update.urls.is_empty() {
        operator.pool().query(PLATFORM, REDIRECT, &[&json!(update.urls).to_string()]).await?;
    }
    status(&operator).await.map(Json)
}

/// What decides where a tenant may be.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Resident {
    pub tenant_id: TenantId,
    pub name: String,
    pub plan: String,
    pub residency: Option<String>,
}

fn resident(row: &Row) -> Result<Resident> {
    Ok(Resident {
        tenant_id: row.try_get::<_, &str>("tenant_id")?.parse()?,
        name: row.try_get("name")?,
        plan: row.try_get("plan")?,
        residency: row.try_get("region")?,
    })
}

/// List the tenants that this cell serves, with plan and residency
#[utoipa::path(get, path = "/v1/residents", tag = "cells", params(Paging), responses((status = OK, body = Page<Resident>)))]
async fn get_residents(
    State(operator): State<Operator>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Resident>>> {
    const SQL: &str = "
        SELECT tenant_id, name, plan, region
        FROM tenancy.tenants t JOIN metering.entitlements USING (tenant_id) LEFT JOIN tenancy.residencies USING (tenant_id)
        WHERE tenant_id > $2 AND NOT EXISTS (SELECT FROM tenancy.absences a WHERE a.tenant_id = t.tenant_id)
        ORDER BY tenant_id LIMIT $3";
    let rows =
        operator.pool().query(PLATFORM, SQL, &[&paging.after_name(), &paging.fetch()?]).await?;
    paging.page_with(&rows, resident, |it| it.tenant_id.clone()).map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Presence {
    /// Null if this cell never knew the tenant.
    pub(crate) state: Option<TenantPresence>,
}

/// Say whether a tenant is or was in this cell
#[utoipa::path(get, path = "/v1/tenants/{tenant}/presence", tag = "cells", params(("tenant" = String, Path)),
    responses((status = OK, body = Presence)))]
async fn get_presence(
    State(operator): State<Operator>,
    Path(tenant): Path<TenantId>,
) -> Result<Json<Presence>> {
    let rows =
        operator.pool().query(tenant.as_str(), partywall_control::upkeep::PRESENCE, &[]).await?;
    Ok(Json(Presence { state: rows.first().ok_or_else(Error::not_found)?.try_get(0)? }))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Residency {
    /// Null lets it be anywhere.
    region: Option<String>,
}

/// Say which region a tenant must be in
#[utoipa::path(put, path = "/v1/tenants/{tenant}/residency", tag = "cells", params(("tenant" = String, Path)),
    request_body = Residency, responses((status = OK, body = Residency)))]
async fn put_residency(
    State(operator): State<Operator>,
    Path(tenant): Path<TenantId>,
    Body(residency): Body<Residency>,
) -> Result<Json<Residency>> {
    let mut change = operator.change(&tenant).await?;
    change.query("DELETE FROM tenancy.residencies WHERE tenant_id = $1", &[]).await?;
    if let Some(region) = &residency.region {
        check_name("region", region)?;
        change
            .query("INSERT INTO tenancy.residencies (tenant_id, region) VALUES ($1, $2)", &[region])
            .await?;
    }
    operator.record(change, "tenant.set_residency", tenant.as_str(), json!(residency)).await?;
    Ok(Json(residency))
}

/// Stop taking tokens that the tenant's earlier cells signed
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/carried-keys", tag = "cells", params(("tenant" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_carried_keys(
    State(operator): State<Operator>,
    Path(tenant): Path<TenantId>,
) -> Result<StatusCode> {
    let mut change = operator.change(&tenant).await?;
    let removed = change
        .query("DELETE FROM identity.carried_keys WHERE tenant_id = $1 RETURNING 1", &[])
        .await?;
    operator
        .record(change, "tenant.drop_old_keys", tenant.as_str(), json!({"keys": removed.len()}))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
