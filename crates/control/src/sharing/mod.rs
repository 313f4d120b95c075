//! Grants: one tenant lets another read one task graph or definition. No row policy is widened for it.

mod crossing;

use axum::Json;
use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::TenantId;
use partywall_tenancy::limits::check_name;
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use self::crossing::Shared;
use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Record, Time, record};
use crate::stored::{Before, Kind};
use crate::{Body, Error, Path, Query, Result};

record! {
    /// The grantee reads the object at `/v1/shared/{tenant_id}/{id}`.
    Grant {
        id: Uuid,
        /// The grantor.
        tenant_id: TenantId,
        grantee: TenantId,
        graph_id: Option<Uuid>,
        definition_id: Option<String>,
        created_by: String,
        created_at: Time,
        expires_at: Option<Time>,
        revoked_at: Option<Time>,
    }
}

/// Names either a task graph or one of the tenant's own definitions.
#[derive(Deserialize, ToSchema)]
struct NewGrant {
    grantee: TenantId,
    graph_id: Option<Uuid>,
    definition_id: Option<String>,
    expires_at: Option<Time>,
}

async fn grant(caller: &Caller, new: &NewGrant) -> Result<Grant> {
    const SQL: &str = "
        INSERT INTO policy.grants (tenant_id, id, grantee, graph_id, definition_id, created_by, expires_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING *";
    if new.graph_id.is_some() == new.definition_id.is_some() {
        return Err(Error::invalid("name either `graph_id` or `definition_id`"));
    }
    if new.expires_at.is_some_and(|time| time.0 <= jiff::Timestamp::now()) {
        return Err(Error::invalid("`expires_at` has passed"));
    }
    new.definition_id.iter().try_for_each(|id| check_name("definition_id", id))?;
    let id = Uuid::now_v7();
    let mut work = caller.begin(Action::GrantWrite, &id.to_string()).await?;
    if new.grantee == *caller.tenant()
        || !crossing::is_neighbour(caller, &mut work, &new.grantee).await?
    {
        return Err(Error::invalid(
            "`grantee` must be another tenant of this control plane; a grant cannot leave its cell",
        ));
    }
    let expires_at = new.expires_at.map(|time| time.0);
    let params: [&dyn Param; _] = [
        &id,
        &new.grantee.as_str(),
        &new.graph_id,
        &new.definition_id,
        &work.subject(),
        &expires_at,
    ];
    let before = Before::writing(&mut work, Kind::Grants).await?;
    let grant = Grant::found(&work.query(SQL, &params).await?)?;
    before.expect_room(&mut work).await?;
    work.entry.detail = Some(
        json!({"grantee": new.grantee, "graph_id": new.graph_id, "definition_id": new.definition_id}),
    );
    work.commit().await?;
    Ok(grant)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_grants, post_grant))
        .routes(routes!(delete_grant))
        .routes(routes!(get_shared))
}

/// List the grants that this tenant has made
#[utoipa::path(get, path = "/v1/grants", tag = "sharing", params(Paging), responses((status = OK, body = Page<Grant>)))]
async fn get_grants(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<Grant>>> {
    const SQL: &str =
        paged!("SELECT * FROM policy.grants WHERE tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3");
    let rows = caller
        .read_page(Action::GrantRead, "", SQL, &[&paging.after_id(Order::Asc)?, &paging.fetch()?])
        .await?;
    paging.page(&rows, |grant: &Grant| grant.id).map(Json)
}

/// Let another tenant read a task graph or a definition
///
/// Each read also needs a policy of the grantor's that permits `cross_tenant.read`.
#[utoipa::path(post, path = "/v1/grants", tag = "sharing", request_body = NewGrant, responses((status = CREATED, body = Grant)))]
async fn post_grant(caller: Caller, new: Body<NewGrant>) -> Result<(StatusCode, Json<Grant>)> {
    Ok((StatusCode::CREATED, Json(grant(&caller, &new.0).await?)))
}

/// Revoke a grant
#[utoipa::path(delete, path = "/v1/grants/{id}", tag = "sharing", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_grant(caller: Caller, id: Path<Uuid>) -> Result<StatusCode> {
    const SQL: &str = "UPDATE policy.grants SET revoked_at = coalesce(revoked_at, now()) WHERE tenant_id = $1 AND id = $2 RETURNING id";
    let mut work = caller.begin(Action::GrantRevoke, &id.0.to_string()).await?;
    work.query(SQL, &[&id.0]).await?.first().ok_or_else(Error::not_found)?;
    work.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Read what another tenant has granted
///
/// Both tenants' audit indexes record it.
#[utoipa::path(get, path = "/v1/shared/{grantor}/{id}", tag = "sharing",
    params(("grantor" = String, Path), ("id" = Uuid, Path, description = "The grant")), responses((status = OK, body = Shared)))]
async fn get_shared(
    caller: Caller,
    Path((grantor, id)): Path<(TenantId, Uuid)>,
) -> Result<Json<Shared>> {
    crossing::read(&caller, &grantor, id).await.map(Json)
}
