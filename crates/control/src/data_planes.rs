//! Each data plane's link and backlog, as it last reported them.

use axum::Json;
use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::limits::{check_name, check_range, check_text};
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
        /// Whether it has reported in the last minute.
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

/// What a tenant needs once its rows have gone back. `$2` is the data plane that noticed, if one did.
///
/// Events are numbered on from the clock, which is past any cursor that a reader holds. And each data plane that was
/// at work when the backup was taken is awaited.
pub(crate) const GONE_BACK: &str = "
    WITH renumbered AS (
        INSERT INTO tenancy.counters AS c VALUES ($1, 'events', extract(epoch FROM clock_timestamp()) * 1000000)
        ON CONFLICT (tenant_id, stream) DO UPDATE SET value = greatest(c.value, excluded.value)
    ), planes AS (
        SELECT id, reported_at FROM tenancy.data_planes WHERE tenant_id = $1
    )
    INSERT INTO tenancy.awaited SELECT $1, id FROM planes
    WHERE reported_at > (SELECT coalesce(max(reported_at) FILTER (WHERE id = $2::uuid), max(reported_at)) - interval '1 hour' FROM planes)
    ON CONFLICT DO NOTHING";

async fn report(caller: &Caller, id: Uuid, report: &LinkReport) -> Result<()> {
    const KNOWN: &str = "
        UPDATE tenancy.data_planes SET subject = $3, report = $4::json, reported_at = now(), rewinds = $6
        WHERE tenant_id = $1 AND id = $2 RETURNING id";
    const NEW: &str = "
        INSERT INTO tenancy.data_planes (tenant_id, id, subject, report, business_instance_id, rewinds)
        VALUES ($1, $2, $3, $4::json, $5, $6)";
    const HEARD: &str =
        "SELECT FROM tenancy.data_planes WHERE tenant_id = $1 AND id = $2 AND rewinds = $3";
    const AWAIT: &str = "INSERT INTO tenancy.awaited VALUES ($1, $2) ON CONFLICT DO NOTHING";
    const CAUGHT_UP: &str =
        "DELETE FROM tenancy.awaited WHERE tenant_id = $1 AND data_plane_id = $2";
    check_text("name", &report.name)?;
    check_text("version", &report.version)?;
    let actions = report.actions.as_deref().unwrap_or_default();
    check_range("actions", actions.len(), 0..=LinkReport::MOST_ACTIONS)?;
    actions.iter().try_for_each(|action| check_name("actions", action))?;
    let mut work = caller.begin(Action::DataPlaneReport, &id.to_string()).await?;
    let instance = work.instance().map(|instance| instance.to_string());
    let rewinds = i64::from(report.rewinds);
    let is_news = report.resending && work.query(HEARD, &[&id, &rewinds]).await?.is_empty();
    if is_news {
        work.query_whole_tenant(GONE_BACK, &[&Some(id)]).await?;
    }
    let params: [&dyn Param; _] = [&id, &work.subject(), &json(report)?, &instance, &rewinds];
    if work.query(KNOWN, &params).await?.is_empty() {
        let before = Before::writing(&mut work, Kind::DataPlanes).await?;
        work.query(NEW, &params).await?;
        before.expect_room(&mut work).await?;
    }
    work.query(if report.resending { AWAIT } else { CAUGHT_UP }, &[&id]).await?;
    if !is_news {
        // The answer's mark tells an idle agent that there is a new head to witness.
        return work.commit_repeat().await.map(drop);
    }
    // Not the record of a restore, which only the operator can vouch for.
    (work.entry.action, work.entry.actor_name) = ("data_plane.resend", Some(report.name.clone()));
    work.entry.reason = "the data plane found that the control plane had gone back".into();
    work.commit().await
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
