//! Entitlement and the usage ledger. Usage is written with the rows that it counts, so a retry adds nothing.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use itertools::Itertools;
use jiff::civil::Date;
use partywall_store::Param;
use partywall_tenancy::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{Action, Caller, Work};
use crate::http::page::{Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{column, record};
use crate::stored::Stored;
use crate::{Entitlement, Error, Metric, Query, Result};

/// Counts one unit for each item, under its instance.
pub(crate) async fn count(
    work: &mut Work,
    metric: Metric,
    instances: Vec<Option<&str>>,
) -> Result<()> {
    // The total is written first, and its lock puts concurrent writers of the daily rows in line.
    const SQL: &str = "
        WITH daily AS (
            INSERT INTO metering.usage AS u (tenant_id, day, metric, business_instance_id, quantity)
            SELECT $1, (now() AT TIME ZONE 'UTC')::date, $2, * FROM unnest($3, $4)
            ON CONFLICT (tenant_id, day, metric, business_instance_id)
            DO UPDATE SET quantity = u.quantity + excluded.quantity
        )
        INSERT INTO metering.totals AS t (tenant_id, month, metric, quantity)
        VALUES ($1, date_trunc('month', now() AT TIME ZONE 'UTC'), $2, $5)
        ON CONFLICT (tenant_id, month, metric) DO UPDATE SET quantity = t.quantity + excluded.quantity";
    let total = instances.len() as i64;
    let (instances, quantities): (Vec<_>, Vec<_>) = instances
        .into_iter()
        .counts()
        .into_iter()
        .map(|(instance, quantity)| (instance, quantity as i64))
        .unzip();
    work.query(SQL, &[&<&str>::from(metric), &instances, &quantities, &total]).await.map(drop)
}

/// How much of this month's quota is left, if there is one. Others who ask wait for this transaction.
pub(crate) async fn remaining(work: &mut Work, metric: Metric) -> Result<Option<i64>> {
    const SQL: &str = "
        INSERT INTO metering.totals AS t (tenant_id, month, metric, quantity)
        VALUES ($1, date_trunc('month', now() AT TIME ZONE 'UTC'), $2, 0)
        ON CONFLICT (tenant_id, month, metric) DO UPDATE SET quantity = t.quantity RETURNING quantity";
    let Some(quota) = work.quota(metric) else { return Ok(None) };
    let rows = work.query(SQL, &[&<&str>::from(metric)]).await?;
    let used: i64 = rows.first().map_or(Ok(0), |row| column(row, "quantity"))?;
    match quota - used {
        left @ 1.. => Ok(Some(left)),
        _ => Err(used_up(metric, quota)),
    }
}

pub(crate) fn used_up(metric: Metric, quota: i64) -> Error {
    let detail = format!("the plan's quota of {quota} {metric} is used up");
    Error::new(StatusCode::TOO_MANY_REQUESTS, "quota-used-up", detail).retry_after(60)
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct EntitlementUse {
    #[serde(flatten)]
    pub(crate) entitlement: Entitlement,
    /// The whole tenant's `executions` and `events` in this calendar month (UTC).
    pub(crate) used: BTreeMap<String, i64>,
    #[serde(flatten)]
    stored: Stored,
}

pub(crate) async fn entitlement(caller: &Caller) -> Result<EntitlementUse> {
    const SQL: &str = "
        SELECT metric, quantity FROM metering.totals
        WHERE tenant_id = $1 AND month = date_trunc('month', now() AT TIME ZONE 'UTC')::date";
    let mut work = caller.begin(Action::UsageRead, "").await?;
    let mut used =
        BTreeMap::from([Metric::Executions, Metric::Events].map(|metric| (metric.to_string(), 0)));
    for row in work.query(SQL, &[]).await? {
        used.insert(column(&row, "metric")?, column(&row, "quantity")?);
    }
    let entitlement = work.profile.tenant.entitlement.clone();
    let stored = Stored::count(&mut work).await?;
    work.commit_unrecorded().await?;
    Ok(EntitlementUse { entitlement, used, stored })
}

record! {
    /// What one instance, or the tenant itself, used in one day (UTC).
    Usage {
        id: Uuid,
        #[schema(format = Date)]
        day: String,
        /// `executions` or `events`.
        metric: String,
        business_instance_id: Option<InstanceId>,
        quantity: i64,
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Period {
    /// The first day.
    #[param(value_type = Option<String>, format = Date)]
    pub(crate) from: Option<Date>,
    /// The last day.
    #[param(value_type = Option<String>, format = Date)]
    pub(crate) to: Option<Date>,
}

pub(crate) async fn ledger(
    caller: &Caller,
    period: &Period,
    paging: &Paging,
) -> Result<Page<Usage>> {
    // Under row security an index takes a bound from a subquery, but not from `coalesce` or a cast.
    const SQL: &str = paged!(
        "SELECT id, to_char(day, 'YYYY-MM-DD') AS day, metric, business_instance_id, quantity FROM metering.usage u
         WHERE tenant_id = $1 AND day <= (SELECT coalesce($5::date, 'infinity'))
           AND day >= (SELECT greatest($4::date, max(day), '-infinity') FROM metering.usage WHERE tenant_id = $1 AND id = $2)
           AND ($2 IS NULL OR (day, id) > (SELECT day, id FROM metering.usage WHERE tenant_id = $1 AND id = $2))
         ORDER BY u.day, id LIMIT $3"
    );
    let after = Some(paging.after_or(Uuid::nil())?).filter(|id| !id.is_nil());
    let [from, to] = [period.from, period.to].map(|day| day.map(|day| day.to_string()));
    let params: [&dyn Param; _] = [&after, &paging.fetch()?, &from, &to];
    paging.page(&caller.read_page(Action::UsageRead, "", SQL, &params).await?, |usage: &Usage| {
        usage.id
    })
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_entitlements)).routes(routes!(get_usage))
}

/// Show the tenant's plan, and how much of it is used
#[utoipa::path(get, path = "/v1/entitlements", tag = "usage", params(Paging),
    responses((status = OK, body = Page<EntitlementUse>)))]
async fn get_entitlements(
    caller: Caller,
    paging: Query<Paging>,
) -> Result<Json<Page<EntitlementUse>>> {
    paging.0.fetch()?;
    Ok(Json(Page { items: vec![entitlement(&caller).await?], next: None }))
}

/// List usage by day
#[utoipa::path(get, path = "/v1/usage", tag = "usage", params(Period, Paging), responses((status = OK, body = Page<Usage>)))]
async fn get_usage(
    caller: Caller,
    period: Query<Period>,
    paging: Query<Paging>,
) -> Result<Json<Page<Usage>>> {
    ledger(&caller, &period.0, &paging.0).await.map(Json)
}
