//! Each data plane's link and backlog, as it last reported them.

use axum::Json;
use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::limits::check_text;
use partywall_tenancy::{InstanceId, LinkReport};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Time, json, record};
use crate::stored::{Before, Kind};
use crate::{Body, Error, Path, Query, Result};

record! {
    DataPlane {
        id: Uuid,
        business_instance_id: Option<InstanceId>,
        subject: String,
        /// Whether it has reported in the last 30 seconds.
        connected: bool,
        reported_at: Time,
        report: LinkReport,
    }
}

pub(crate) async fn list(caller: &Caller, paging: &Paging) -> Result<Page<DataPlane>> {
    const SQL: &str = paged!(
        "SELECT *, reported_at > now() - $4 * interval '1 second' AS connected FROM tenancy.data_planes
         WHERE tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3");
    let params: [&dyn Param; _] =
        [&paging.after_id(Order::Asc)?, &paging.fetch()?, &i64::from(LinkReport::SILENCE_SECONDS)];
    paging.page(
        &caller.read_page(Action::DataPlaneRead, "", SQL, &params).await?,
        |it: &DataPlane| it.id,
    )
}

async fn report(caller: &Caller, id: Uuid, report: &LinkReport) -> Result<()> {
    const KNOWN: &str = "
        UPDATE tenancy.data_planes SET subject = $3, report = $4::json, reported_at = now()
        WHERE tenant_id = $1 AND id = $2 RETURNING id";
    const NEW: &str = "
        INSERT INTO tenancy.data_planes (tenant_id, id, subject, report, business_instance_id)
        VALUES ($1, $2, $3, $4::json, $5)";
    check_text("name", &report.name)?;
    check_text("version", &report.version)?;
    let mut work = caller.begin(Action::DataPlaneReport, &id.to_string()).await?;
    let instance = work.instance().map(|instance| instance.to_string());
    let params: [&dyn Param; _] = [&id, &work.subject(), &json(report)?, &instance];
    if work.query(KNOWN, &params).await?.is_empty() {
        let before = Before::writing(&mut work, Kind::DataPlanes).await?;
        work.query(NEW, &params).await?;
        before.expect_room(&mut work).await?;
    }
    work.commit_unrecorded().await
}

async fn forget(caller: &Caller, id: Uuid) -> Result<()> {
    let mut work = caller.begin(Action::DataPlaneForget, &id.to_string()).await?;
    let sql = "DELETE FROM tenancy.data_planes WHERE tenant_id = $1 AND id = $2 RETURNING id";
    work.query(sql, &[&id]).await?.first().ok_or_else(Error::not_found)?;
    work.commit().await
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_data_planes))
        .routes(routes!(put_report, delete_data_plane))
}

/// List data planes with their link and backlog
#[utoipa::path(get, path = "/v1/data-planes", tag = "instances", params(Paging),
    responses((status = OK, body = Page<DataPlane>)))]
async fn get_data_planes(caller: Caller, paging: Query<Paging>) -> Result<Json<Page<DataPlane>>> {
    list(&caller, &paging.0).await.map(Json)
}

/// Report a data plane's backlog
#[utoipa::path(put, path = "/v1/data-planes/{id}", tag = "instances", params(("id" = Uuid, Path)),
    request_body = LinkReport, responses((status = NO_CONTENT)))]
async fn put_report(caller: Caller, id: Path<Uuid>, body: Body<LinkReport>) -> Result<StatusCode> {
    report(&caller, id.0, &body.0).await.map(|()| StatusCode::NO_CONTENT)
}

/// Take a retired data plane off the list
#[utoipa::path(delete, path = "/v1/data-planes/{id}", tag = "instances", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_data_plane(caller: Caller, id: Path<Uuid>) -> Result<StatusCode> {
    forget(&caller, id.0).await.map(|()| StatusCode::NO_CONTENT)
}
