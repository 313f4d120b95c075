//! Where pooled operation plugs in. The control plane counts usage and stores plans; it enforces neither.

use axum::routing::MethodRouter;
use futures_util::future::BoxFuture;
use partywall_store::Row;
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::console::Section;
use crate::states::TenantState;
use crate::{Operator, Result};

/// What running many tenants adds to the control plane.
pub trait Fleet: Send + Sync + 'static {
    /// Whether the tenant may be served at all. Asked before each decision, with the action's name.
    fn admit(&self, entitlement: &Entitlement, action: &str) -> Result<()>;

    /// The most of `metric` that the tenant may use, or `None` for no limit.
    fn quota(&self, entitlement: &Entitlement, metric: Metric) -> Option<i64>;

    /// More routes for the operator's listener, behind its credential.
    fn routes(&self) -> OpenApiRouter<Operator>;

    /// More pages for the operator's console, each of which answers with a [`View`](crate::console::View).
    fn pages(&self) -> Vec<(Section, MethodRouter<Operator>)> {
        Vec::new()
    }

    /// More for `/metrics`, measured at each request.
    fn gauges<'a>(&self, _operator: &'a Operator) -> BoxFuture<'a, Vec<Gauge>> {
        Box::pin(async { Vec::new() })
    }
}

/// A metric with its present values.
#[derive(Clone, Debug)]
pub struct Gauge {
    /// Without `partywall_`.
    pub name: &'static str,
    pub help: &'static str,
    /// Each has its labels, none of which may name a tenant.
    pub samples: Vec<(Vec<(&'static str, String)>, i64)>,
}

/// What a tenant is entitled to.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Entitlement {
    pub tenant_id: TenantId,
    pub state: TenantState,
    pub plan: String,
    pub limits: Limits,
}

/// A plan's limits. One that is absent does not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// On each replica. A burst of one second's worth is allowed.
    pub requests_per_second: Option<i32>,
    /// Database connections in use at once, on each replica.
    pub connections: Option<i32>,
    pub instances: Option<i64>,
    pub executions_per_month: Option<i64>,
    pub events_per_month: Option<i64>,
}

impl Limits {
    /// Reads a row of `metering.plans`.
    pub fn of_plan(row: &Row) -> Result<Self> {
        Ok(Self {
            requests_per_second: row.try_get("requests_per_second")?,
            connections: row.try_get("connections")?,
            instances: row.try_get("instances")?,
            executions_per_month: row.try_get("executions_per_month")?,
            events_per_month: row.try_get("events_per_month")?,
        })
    }
}

/// Something that a plan can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Instances,
    /// Attempts at tasks, in this calendar month (UTC).
    Executions,
    /// Distinct events, in this calendar month (UTC).
    Events,
}
