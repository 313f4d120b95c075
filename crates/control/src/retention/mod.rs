//! How long each dataset is kept, and the horizon after which nothing can restore it.

mod event_ids;
mod expiry;
mod operator;
mod removal;
pub(crate) mod sweeps;

use axum::Json;
use partywall_store::{Row, Transaction};
use partywall_tenancy::limits::check_range;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::expiry::keep_expiring;
pub(crate) use self::operator::routes as operator_routes;
pub(crate) use self::removal::HOLD_OFF_REMOVAL;
use crate::gate::{Action, Caller};
use crate::plane::Plane;
use crate::record::{Record, column, record};
use crate::{Body, Error, Path, Result};

/// One tenant's rows of one kind.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Dataset {
    Events,
    /// Finished task graphs with their tasks and attempts, and decided steps with their approvals
    Executions,
    Audit,
    Usage,
}

/// What may be promised about deletion.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Horizon {
    /// Days from a deletion until no backup can undo it, the same for every tenant of the cell. Null
    /// until the operator has declared the backups.
    pub(crate) erasure_horizon_days: Option<i32>,
    /// The fewest days that a dataset can be kept for.
    pub(crate) floor_days: i32,
    pub(crate) ceiling_days: i32,
    pub(crate) datasets: Vec<DatasetRule>,
}

record! {
    DatasetRule {
        dataset: String,
        retention_days: i32,
        /// `tenant` or `platform`.
        declared_by: String,
        /// Days from a row's creation until nothing can restore it, counting one for its expiry to run.
        gone_after_days: Option<i32>,
    }
}

/// The rules in force for `$1`, one to a row.
const RULES: &str = "
    SELECT DISTINCT ON (dataset) dataset, days AS retention_days, days + 1 + backup_days AS gone_after_days,
           CASE r.tenant_id WHEN 'platform' THEN 'platform' ELSE 'tenant' END AS declared_by,
           backup_days, floor_days, ceiling_days
    FROM retention.rules r, retention.substrate s
    WHERE r.tenant_id IN ($1, 'platform') AND s.tenant_id = 'platform'
    ORDER BY dataset, r.tenant_id = 'platform'";

impl Horizon {
    fn of(rules: &[Row]) -> Result<Self> {
        let first = rules.first().ok_or_else(Error::not_found)?;
        Ok(Self {
            erasure_horizon_days: column(first, "backup_days")?,
            floor_days: column(first, "floor_days")?,
            ceiling_days: column(first, "ceiling_days")?,
            datasets: DatasetRule::all(rules)?,
        })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Days {
    days: i32,
}

async fn declare(transaction: &mut Transaction, dataset: Dataset, days: i32) -> Result<Horizon> {
    const SQL: &str = "
        INSERT INTO retention.rules (tenant_id, dataset, days) VALUES ($1, $2, $3)
        ON CONFLICT (tenant_id, dataset) DO UPDATE SET days = $3";
    let bounds = Horizon::of(&transaction.query(RULES, &[]).await?)?;
    check_range("days", days, bounds.floor_days..=bounds.ceiling_days)?;
    transaction.query(SQL, &[&<&str>::from(dataset), &days]).await?;
    Horizon::of(&transaction.query(RULES, &[]).await?)
}

pub(crate) async fn horizon(caller: &Caller) -> Result<Horizon> {
    Horizon::of(&caller.read(Action::RetentionRead, "", RULES, &[]).await?)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_retention)).routes(routes!(put_retention))
}

/// Show how long each dataset is kept, and the erasure horizon
#[utoipa::path(get, path = "/v1/retention", tag = "retention", responses((status = OK, body = Horizon)))]
async fn get_retention(caller: Caller) -> Result<Json<Horizon>> {
    horizon(&caller).await.map(Json)
}

/// Say how long a dataset is kept
///
/// Only the operator can lower the days of `audit`.
#[utoipa::path(put, path = "/v1/retention/{dataset}", tag = "retention", params(("dataset" = inline(Dataset), Path)),
    request_body = Days, responses((status = OK, body = Horizon)))]
async fn put_retention(
    caller: Caller,
    Path(dataset): Path<Dataset>,
    Body(Days { days }): Body<Days>,
) -> Result<Json<Horizon>> {
    let mut work = caller.begin(Action::RetentionWrite, dataset.into()).await?;
    if dataset == Dataset::Audit {
        work.take_turn("retention").await?;
        let rules = Horizon::of(&work.query(RULES, &[]).await?)?.datasets;
        let audit = rules.iter().find(|rule| rule.dataset == <&str>::from(dataset));
        // Those whom the records are about must not be able to have them removed.
        if let Some(kept) = audit.map(|rule| rule.retention_days).filter(|kept| days < *kept) {
            let refusal = format!(
                "audit records are kept for {kept} days, and only the operator can lower that"
            );
            return Err(work.deny(&refusal).await);
        }
    }
    let horizon = declare(&mut work.transaction, dataset, days).await?;
    work.entry.detail = Some(json!({"days": days}));
    work.commit().await.map(|()| Json(horizon))
}
