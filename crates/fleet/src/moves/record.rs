//! The record of a move, which both cells keep.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use partywall_control::states::MovePhase;
use partywall_control::{Error, Operator, Page, Paging, Query, Result};
use partywall_store::{Param, Row};
use partywall_tenancy::{PLATFORM, TenantId};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Move {
    pub tenant_id: TenantId,
    /// Counts the tenant's moves from 1.
    pub number: i32,
    pub from_cell: String,
    pub to_cell: String,
    pub phase: MovePhase,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// How many rows were compared.
    pub rows: Option<i64>,
    /// The longest that the fence held up the tenant's writes. Null if the command was killed at the switch.
    pub pause_ms: Option<i64>,
    /// Whether a command is working on it. An unfinished move without one waits until its command is run again.
    #[serde(default)]
    pub running: bool,
}

/// The rows of a [`Move`]. Its command holds the lock of [`reserve`](partywall_control::upkeep::reserve) while it lives.
macro_rules! moves {
    ($rest:literal) => {
        concat!(
            "SELECT *, finished_at IS NULL AND hashtextextended(tenant_id || ' upkeep', 0) IN (
                 SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) AS running
             FROM tenancy.moves ",
            $rest
        )
    };
}
pub(crate) use moves;

impl Move {
    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            tenant_id: row.try_get::<_, &str>("tenant_id")?.parse()?,
            number: row.try_get("number")?,
            from_cell: row.try_get("from_cell")?,
            to_cell: row.try_get("to_cell")?,
            phase: row.try_get("phase")?,
            started_at: row.try_get("started_at")?,
            finished_at: row.try_get("finished_at")?,
            rows: row.try_get("rows")?,
            pause_ms: row.try_get("pause_ms")?,
            running: row.try_get("running")?,
        })
    }

    pub(super) async fn latest(client: &Client, tenant: &TenantId) -> anyhow::Result<Self> {
        let sql = moves!("WHERE tenant_id = $1 ORDER BY number DESC LIMIT 1");
        Ok(Self::from_row(&client.query_one(sql, &[&tenant.as_str()]).await?)?)
    }

    pub(super) async fn unfinished(
        client: &Client,
        tenant: &TenantId,
    ) -> anyhow::Result<Option<Self>> {
        let sql = moves!("WHERE tenant_id = $1 AND finished_at IS NULL");
        Ok(client
            .query_opt(sql, &[&tenant.as_str()])
            .await?
            .as_ref()
            .map(Self::from_row)
            .transpose()?)
    }

    pub(super) fn in_the_way(&self) -> String {
        let Self { tenant_id, to_cell, .. } = self;
        format!(
            "the move of `{tenant_id}` to `{to_cell}` has not finished; run that again, or abandon it"
        )
    }
}

/// By tenant, and then in order.
pub async fn list(operator: &Operator, paging: &Paging) -> Result<Page<Move>> {
    const SQL: &str =
        moves!("WHERE (tenant_id, number) > ($2, $3) ORDER BY tenant_id, number LIMIT $4");
    let (tenant, number) = paging.after_name().split_once('/').unwrap_or(("", "0"));
    let number: i32 = number
        .parse()
        .map_err(|_| Error::invalid("`after` must be the `next` of an earlier page"))?;
    let params: [&dyn Param; _] = [&tenant, &number, &paging.fetch()?];
    let rows = operator.pool().query(PLATFORM, SQL, &params).await?;
    paging.page_with(&rows, Move::from_row, |it| format!("{}/{}", it.tenant_id, it.number))
}

pub(crate) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(get_moves))
}

/// List the moves of tenants that are or were in this cell
#[utoipa::path(get, path = "/v1/moves", tag = "cells", params(Paging), responses((status = OK, body = Page<Move>)))]
async fn get_moves(
    State(operator): State<Operator>,
    paging: Query<Paging>,
) -> Result<Json<Page<Move>>> {
    list(&operator, &paging.0).await.map(Json)
}
