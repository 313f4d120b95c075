//! The billing export: a month's usage for each tenant, instance and metric.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jiff::civil::Date;
use partywall_control::{Error, Operator, Query, Result, as_text};
use partywall_tenancy::PLATFORM;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const COLUMNS: [&str; 7] =
    ["month", "tenant_id", "tenant_name", "plan", "business_instance_id", "metric", "quantity"];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// A calendar month in UTC, as YYYY-MM.
    month: String,
}

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(get_billing))
}

/// Export a month's usage as CSV
///
/// `plan` is the one that the tenant is on now. An offboarded tenant has its last plan, and no name.
#[utoipa::path(get, path = "/v1/billing", tag = "plans", params(Period),
    responses((status = OK, body = String, content_type = "text/csv")))]
async fn get_billing(
    State(operator): State<Operator>,
    Query(period): Query<Period>,
) -> Result<Response> {
    const SQL: &str = "
        SELECT to_char($2::date, 'YYYY-MM') AS month, tenant_id, t.name AS tenant_name, e.plan,
               coalesce(business_instance_id, '') AS business_instance_id, metric, sum(quantity)::text AS quantity
        FROM metering.usage JOIN tenancy.tenants t USING (tenant_id) JOIN metering.entitlements e USING (tenant_id)
        WHERE day >= $2::date AND day < $2::date + interval '1 month'
        GROUP BY 2, 3, 4, 5, 6
        UNION ALL
        SELECT to_char(month, 'YYYY-MM'), tenant_id, '', plan, business_instance_id, metric, quantity::text
        FROM metering.final_usage WHERE month = $2::date
        ORDER BY 2, 5, 6";
    let first_day = Date::strptime("%Y-%m-%d", format!("{}-01", period.month.trim()));
    let first_day = first_day.map_err(|_| Error::invalid("`month` must be written as YYYY-MM"))?;
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(COLUMNS).map_err(Error::internal)?;
    for row in operator.pool().query(PLATFORM, SQL, &[&first_day.to_string()]).await? {
        let cells: Result<Vec<_>, _> =
            COLUMNS.iter().map(|column| row.try_get(column).map(as_text)).collect();
        sheet.write_record(cells?).map_err(Error::internal)?;
    }
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], sheet.into_inner().map_err(Error::internal)?)
        .into_response())
}
