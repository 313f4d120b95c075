//! Plans, and which tenant is on which.

use axum::Json;
use axum::extract::State;
use partywall_control::{Body, Limits, Operator, Page, Paging, Path, Query, Result};
use partywall_store::{Param, Row};
use partywall_tenancy::limits::{check_name, check_range};
use partywall_tenancy::{Invalid, PLATFORM, TenantId, present};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

#[derive(Serialize, ToSchema)]
struct Plan {
    name: String,
    limits: Limits,
}

fn plan(row: &Row) -> Result<Plan> {
    Ok(Plan { name: row.try_get("name")?, limits: Limits::of_plan(row)? })
}

/// A limit that is left out stays as it is, and `null` lifts it.
#[derive(Deserialize, ToSchema)]
struct LimitChanges {
    #[serde(default, deserialize_with = "present")]
    requests_per_second: Option<Option<i32>>,
    #[serde(default, deserialize_with = "present")]
    connections: Option<Option<i32>>,
    #[serde(default, deserialize_with = "present")]
    instances: Option<Option<i64>>,
    #[serde(default, deserialize_with = "present")]
    executions_per_month: Option<Option<i64>>,
    #[serde(default, deserialize_with = "present")]
    events_per_month: Option<Option<i64>>,
}

impl LimitChanges {
    fn apply(&self, mut limits: Limits) -> Result<Limits, Invalid> {
        limits.requests_per_second = self.requests_per_second.unwrap_or(limits.requests_per_second);
        limits.connections = self.connections.unwrap_or(limits.connections);
        limits.instances = self.instances.unwrap_or(limits.instances);
        limits.executions_per_month =
            self.executions_per_month.unwrap_or(limits.executions_per_month);
        limits.events_per_month = self.events_per_month.unwrap_or(limits.events_per_month);
        let at_least = |field, value: Option<i64>, least| {
            value.map_or(Ok(()), |it| check_range(field, it, least..=i64::MAX))
        };
        at_least("requests_per_second", limits.requests_per_second.map(i64::from), 1)?;
        at_least("connections", limits.connections.map(i64::from), 1)?;
        at_least("instances", limits.instances, 1)?;
        at_least("executions_per_month", limits.executions_per_month, 0)?;
        at_least("events_per_month", limits.events_per_month, 0)?;
        Ok(limits)
    }
}

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new()
        .routes(routes!(get_plans))
        .routes(routes!(put_plan))
        .routes(routes!(put_entitlement))
}

/// List plans
#[utoipa::path(get, path = "/v1/plans", tag = "plans", params(Paging), responses((status = OK, body = Page<Plan>)))]
async fn get_plans(
    State(operator): State<Operator>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Plan>>> {
    const SQL: &str =
        "SELECT * FROM metering.plans WHERE tenant_id = $1 AND name > $2 ORDER BY name LIMIT $3";
    let rows =
        operator.pool().query(PLATFORM, SQL, &[&paging.after_name(), &paging.fetch()?]).await?;
    paging.page_with(&rows, plan, |plan| plan.name.clone()).map(Json)
}

/// Add a plan, or change its limits for every tenant that is on it
#[utoipa::path(put, path = "/v1/plans/{name}", tag = "plans", params(("name" = String, Path)), request_body = LimitChanges,
    responses((status = OK, body = Plan)))]
async fn put_plan(
    State(operator): State<Operator>,
    Path(name): Path<String>,
    Body(changes): Body<LimitChanges>,
) -> Result<Json<Plan>> {
    const SQL: &str = "
        INSERT INTO metering.plans
            (tenant_id, name, requests_per_second, connections, instances, executions_per_month, events_per_month)
        VALUES ($1, $2, $3, $4, $5, $6, $7)
        ON CONFLICT (tenant_id, name) DO UPDATE
        SET requests_per_second = $3, connections = $4, instances = $5, executions_per_month = $6, events_per_month = $7";
    check_name("name", &name)?;
    let mut change = operator.change_platform().await?;
    let before = change
        .query("SELECT * FROM metering.plans WHERE tenant_id = $1 AND name = $2", &[&name])
        .await?;
    let limits =
        changes.apply(before.first().map(Limits::of_plan).transpose()?.unwrap_or_default())?;
    let params: [&dyn Param; _] = [
        &name,
        &limits.requests_per_second,
        &limits.connections,
        &limits.instances,
        &limits.executions_per_month,
        &limits.events_per_month,
    ];
    change.commit_with(SQL, &params).await?;
    Ok(Json(Plan { name, limits }))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Choice {
    plan: String,
}

/// Put a tenant on a plan
#[utoipa::path(put, path = "/v1/tenants/{tenant}/plan", tag = "plans", params(("tenant" = String, Path)),
    request_body = Choice, responses((status = OK, body = Choice)))]
async fn put_entitlement(
    State(operator): State<Operator>,
    tenant: Path<TenantId>,
    choice: Body<Choice>,
) -> Result<Json<Choice>> {
    const SQL: &str =
        "UPDATE metering.entitlements SET plan_scope = 'platform', plan = $2 WHERE tenant_id = $1";
    check_name("plan", &choice.0.plan)?;
    let mut change = operator.change(&tenant.0).await?;
    change.query(SQL, &[&choice.0.plan]).await?;
    operator
        .record(change, "tenant.set_plan", tenant.0.as_str(), json!({"plan": choice.0.plan}))
        .await?;
    Ok(Json(choice.0))
}
