//! Provisioning and suspension.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use partywall_control::states::TenantState;
use partywall_control::{Body, CreatedTenant, NewTenant, Operator, Path, Result};
use partywall_tenancy::TenantId;
use partywall_tenancy::limits::check_text;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(post_tenant)).routes(routes!(put_suspension))
}

/// Create a tenant with its first business instance
#[utoipa::path(post, path = "/v1/tenants", tag = "tenants", request_body = NewTenant,
    responses((status = CREATED, body = CreatedTenant)))]
async fn post_tenant(
    State(operator): State<Operator>,
    new: Body<NewTenant>,
) -> Result<(StatusCode, Json<CreatedTenant>)> {
    Ok((StatusCode::CREATED, Json(operator.create_tenant(&new.0).await?)))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Suspension {
    suspended: bool,
    /// Kept in the tenant's audit index.
    reason: Option<String>,
}

/// Suspend a tenant, or let it resume
///
/// It keeps its data, and its data planes hold their events and pause their steps meanwhile.
#[utoipa::path(put, path = "/v1/tenants/{tenant}/suspension", tag = "tenants", params(("tenant" = String, Path)),
    request_body = Suspension, responses((status = OK, body = Suspension)))]
async fn put_suspension(
    State(operator): State<Operator>,
    Path(tenant): Path<TenantId>,
    Body(suspension): Body<Suspension>,
) -> Result<Json<Suspension>> {
    const SQL: &str = "UPDATE tenancy.tenants SET state = $2 WHERE tenant_id = $1 AND state IN ('active', 'suspended') RETURNING state";
    suspension.reason.iter().try_for_each(|reason| check_text("reason", reason))?;
    let (state, action) = if suspension.suspended {
        (TenantState::Suspended, "tenant.suspend")
    } else {
        (TenantState::Active, "tenant.resume")
    };
    let mut change = operator.change(&tenant).await?;
    change
        .query(SQL, &[&state.as_ref()])
        .await?
        .first()
        .ok_or_else(partywall_control::Error::not_found)?;
    operator.record(change, action, tenant.as_str(), json!({"reason": suspension.reason})).await?;
    Ok(Json(suspension))
}
