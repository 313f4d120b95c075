//! Pooled operation: what running many tenants adds to the control plane, which does not depend on it.

mod address;
mod billing;
pub mod cell;
mod file;
mod metrics;
pub mod moves;
mod names;
mod pages;
mod placement;
mod plans;
mod separation;
mod survey;
mod tenants;
mod triggers;

use axum::http::StatusCode;
use axum::routing::MethodRouter;
use futures_util::future::BoxFuture;
use partywall_control::console::Section;
use partywall_control::states::TenantState;
use partywall_control::{Entitlement, Error, Fleet, Gauge, Metric, Operator, Result};
use utoipa_axum::router::OpenApiRouter;

pub use crate::file::FleetFile;
pub use crate::placement::Placement;
pub use crate::separation::{Attempt, Separation, SeparationVerdict};
pub use crate::survey::{FleetStatus, Placed};

/// What a suspended tenant may still do: sign in, see why, cut off a credential, and keep a data plane's from lapsing.
const WHILE_SUSPENDED: &[&str] = &[
    "usage.read",
    "credential.revoke",
    "credential.renew",
    "session.start",
    "session.read",
    "session.end",
];

/// Enforces each tenant's state and plan, and lets the operator change them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pooled {}

impl Fleet for Pooled {
    fn admit(&self, entitlement: &Entitlement, action: &str) -> Result<()> {
        if entitlement.state == TenantState::Active || WHILE_SUSPENDED.contains(&action) {
            return Ok(());
        }
        Err(Error::new(
            StatusCode::FORBIDDEN,
            "suspended",
            "the operator has suspended this tenant",
        ))
    }

    fn quota(&self, entitlement: &Entitlement, metric: Metric) -> Option<i64> {
        match metric {
            Metric::Instances => entitlement.limits.instances,
            Metric::Executions => entitlement.limits.executions_per_month,
            Metric::Events => entitlement.limits.events_per_month,
        }
    }

    fn routes(&self) -> OpenApiRouter<Operator> {
        OpenApiRouter::new()
            .merge(billing::routes())
            .merge(cell::routes())
            .merge(moves::routes())
            .merge(plans::routes())
            .merge(tenants::routes())
            .merge(triggers::routes())
    }

    fn pages(&self) -> Vec<(Section, MethodRouter<Operator>)> {
        pages::all()
    }

    fn gauges<'a>(&self, operator: &'a Operator) -> BoxFuture<'a, Vec<Gauge>> {
        Box::pin(metrics::gauges(operator))
    }
}
