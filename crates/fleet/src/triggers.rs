//! The placement triggers of this cell's tenants, from live statistics and what the fleet's file asks.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use partywall_control::{Error, Operator, Page, Paging, Query, Result};
use partywall_posture::estate::triggers::{self, Facts, Statistics, Trigger};
use partywall_store::Row;
use partywall_tenancy::PLATFORM;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tokio_postgres::types::Json as Stored;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::file::{APART, SHARED};

/// What a plan needs of a cell.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tier {
    /// The lowest level of placement.
    #[serde(deserialize_with = "level")]
    pub(crate) placement: i32,
    /// The days within which deleted data is promised to be beyond recovery.
    erasure_days: Option<u32>,
    /// Whether a busy neighbour is a reason to move.
    latency_critical: bool,
}

impl Tier {
    /// The rule for a plan. A difference in letter case must not drop it.
    pub(crate) fn of<'a>(plans: &'a BTreeMap<String, Self>, plan: &str) -> Option<&'a Self> {
        let alike = || plans.iter().find(|(name, _)| name.eq_ignore_ascii_case(plan));
        plans.get(plan).or_else(|| alike().map(|(_, tier)| tier))
    }
}

/// Takes `3` and `"P3"`.
fn level<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
    let written = match Value::deserialize(from)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    let level = written.strip_prefix(['P', 'p']).unwrap_or(&written).parse().ok();
    level.filter(|level| (0..=APART).contains(level)).ok_or_else(|| {
        serde::de::Error::custom("`placement` must be from 0 to 4, written as 3 or \"P3\"")
    })
}

/// What a cell is told, so that it can evaluate its triggers by itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Needs {
    pub(crate) plans: BTreeMap<String, Tier>,
    /// The cores of its database server.
    pub(crate) cpus: Option<u16>,
}

/// Tenants that ask the same of a cell, and so have the same triggers.
#[derive(Serialize, ToSchema)]
#[schema(as = PlacementGroup)]
pub(crate) struct Group {
    pub(crate) plan: String,
    pub(crate) residency: Option<String>,
    pub(crate) tenants: i64,
    /// The first ten of their ids.
    pub(crate) examples: Vec<String>,
    /// All five, each with its `kind`, a `state` of `clear`, `fired` or `unknown`, and a `detail`.
    #[schema(value_type = Vec<Object>)]
    pub(crate) triggers: Vec<Trigger>,
}

impl Group {
    pub(crate) fn has_fired(&self) -> bool {
        self.triggers.iter().any(|trigger| trigger.state == triggers::State::Fired)
    }

    fn of(row: &Row, statistics: &Statistics) -> Result<Self> {
        let (plan, placement): (String, i32) = (row.try_get("plan")?, row.try_get("placement")?);
        let Stored::<Needs>(needs) = row.try_get("needs")?;
        let tier = Tier::of(&needs.plans, &plan).cloned().unwrap_or_default();
        let facts = Facts {
            statistics: Some(statistics.clone()),
            // In a shared cell the neighbours are in the tenant's own database, so none is left out.
            database: (placement == SHARED).then(String::new),
            latency_critical: tier.latency_critical,
            cpus: needs.cpus.map(f64::from),
            residency: row.try_get("residency")?,
            region: row.try_get("region")?,
            placement_shortfall: (tier.placement > placement).then(|| {
                format!("the plan needs P{}, and this cell is P{placement}", tier.placement)
            }),
            erasure_horizon_days: row
                .try_get::<_, Option<i32>>("backup_days")?
                .map(i32::unsigned_abs),
            promised_days: tier.erasure_days,
            ..Facts::default()
        };
        let (tenants, examples) = (row.try_get("tenants")?, row.try_get("examples")?);
        Ok(Self { plan, tenants, examples, triggers: facts.triggers(), residency: facts.residency })
    }
}

/// Those with a trigger that has fired come first.
pub(crate) async fn evaluate(operator: &Operator) -> Result<Vec<Group>> {
    const SQL: &str = "
        SELECT groups.*, c.region, coalesce(c.placement, 2) AS placement, coalesce(c.needs, '{}') AS needs, s.backup_days
        FROM (SELECT plan, region AS residency, count(*) AS tenants, (array_agg(tenant_id ORDER BY tenant_id))[:10] AS examples
              FROM metering.entitlements e LEFT JOIN tenancy.residencies USING (tenant_id)
              WHERE NOT EXISTS (SELECT FROM tenancy.absences a WHERE a.tenant_id = e.tenant_id) GROUP BY 1, 2) groups
        LEFT JOIN tenancy.cell c ON c.tenant_id = $1 LEFT JOIN retention.substrate s ON s.tenant_id = $1
        ORDER BY plan, residency";
    let rows = operator.pool().query(PLATFORM, SQL, &[]).await?;
    let statistics = Statistics::read(&operator.connect().await?).await.map_err(Error::internal)?;
    let mut groups =
        rows.iter().map(|row| Group::of(row, &statistics)).collect::<Result<Vec<_>>>()?;
    groups.sort_by_key(|group| !group.has_fired());
    Ok(groups)
}

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(get_triggers))
}

/// Evaluate the placement triggers for each plan and residency in this cell
#[utoipa::path(get, path = "/v1/placement-triggers", tag = "cells", params(Paging), responses((status = OK, body = Page<Group>)))]
async fn get_triggers(
    State(operator): State<Operator>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Group>>> {
    paging.page_of(evaluate(&operator).await?).map(Json)
}
