//! Triggers: each submits its graph on a schedule, or for every event of a type.

mod firing;
mod schedule;
mod write;

use axum::Json;
use axum::http::StatusCode;
use partywall_tenancy::Payload;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

pub(crate) use self::firing::fire;
use self::write::NewTrigger;
use crate::gate::{Action, Caller};
use crate::http::page::{Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Record, Time, record};
use crate::{Body, Path, Query, Result};

record! {
    Trigger {
        name: String,
        graph: Payload,
        cron: Option<String>,
        timezone: Option<String>,
        event: Option<String>,
        event_source: Option<String>,
        enabled: bool,
        updated_by: String,
        updated_at: Time,
        /// The schedule's first time that has not fired.
        next_at: Option<Time>,
        /// Events whose graphs have yet to be submitted.
        queued: i64,
        /// Why its graph cannot be submitted. Its firings wait until it can.
        error: Option<String>,
        /// How many graphs it has submitted.
        fired: i64,
        last_fired_at: Option<Time>,
        last_graph_id: Option<Uuid>,
        /// How often it has passed over missed times, or an event that it caused itself or that had been removed.
        skipped: i64,
        last_skipped_at: Option<Time>,
        last_skip: Option<String>,
    }
}

macro_rules! triggers {
    ($rest:literal) => {
        concat!(
            "SELECT *, event_type AS event, due_at AS next_at,
                    (SELECT count(*) FROM runtime.firings WHERE tenant_id = $1 AND trigger_name = name) AS queued
             FROM runtime.triggers WHERE tenant_id = $1 ",
            $rest
        )
    };
}

const ONE: &str = triggers!("AND name = $2");

pub(crate) async fn list(caller: &Caller, paging: &Paging) -> Result<Page<Trigger>> {
    const SQL: &str = paged!(triggers!("AND name > $2 ORDER BY name LIMIT $3"));
    let rows = caller
        .read_page(Action::TriggerRead, "", SQL, &[&paging.after_name(), &paging.fetch()?])
        .await?;
    let page = paging.page(&rows, |it: &Trigger| it.name.clone())?;
    caller.visible(Action::TriggerRead, page, |it| it.name.clone()).await
}

pub(crate) async fn get(caller: &Caller, name: &str) -> Result<Trigger> {
    Trigger::found(&caller.read(Action::TriggerRead, name, ONE, &[&name]).await?)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_triggers)).routes(routes!(
        get_trigger,
        put_trigger,
        delete_trigger
    ))
}

/// List triggers
#[utoipa::path(get, path = "/v1/triggers", tag = "work", params(Paging), responses((status = OK, body = Page<Trigger>)))]
async fn get_triggers(caller: Caller, paging: Query<Paging>) -> Result<Json<Page<Trigger>>> {
    list(&caller, &paging.0).await.map(Json)
}

/// Show a trigger, and how its firings went
#[utoipa::path(get, path = "/v1/triggers/{name}", tag = "work", params(("name" = String, Path)),
    responses((status = OK, body = Trigger)))]
async fn get_trigger(caller: Caller, name: Path<String>) -> Result<Json<Trigger>> {
    get(&caller, &name.0).await.map(Json)
}

/// Add a trigger, or replace it
///
/// Firings that are due stay so, unless the schedule or the kind of event changes or the trigger is disabled.
#[utoipa::path(put, path = "/v1/triggers/{name}", tag = "work", params(("name" = String, Path)),
    request_body = NewTrigger, responses((status = OK, body = Trigger)))]
async fn put_trigger(
    caller: Caller,
    name: Path<String>,
    new: Body<NewTrigger>,
) -> Result<Json<Trigger>> {
    write::put(&caller, &name.0, &new.0).await.map(Json)
}

/// Delete a trigger, with the firings that it has yet to submit
#[utoipa::path(delete, path = "/v1/triggers/{name}", tag = "work", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_trigger(caller: Caller, name: Path<String>) -> Result<StatusCode> {
    write::delete(&caller, &name.0).await.map(|()| StatusCode::NO_CONTENT)
}
