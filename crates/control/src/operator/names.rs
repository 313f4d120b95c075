//! Tenants by name. Names need not be unique, so an id always wins.

use std::collections::HashMap;

use anyhow::{anyhow, bail};
use axum::Json;
use axum::extract::State;
use itertools::Itertools;
use partywall_store::Row;
use partywall_tenancy::{PLATFORM, TenantId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Operator;
use crate::record::column;
use crate::search::pattern;
use crate::upkeep::Admin;
use crate::{OperatorClient, Query, Result};

/// `$2` is the text, and `$3` its [`pattern`].
const SQL: &str = "
    SELECT tenant_id FROM tenancy.tenants
    WHERE tenant_id <> $1 AND (tenant_id = $2 OR name COLLATE \"C\" ~ ('^' || $3 || '$'))
    UNION SELECT tenant_id FROM tenancy.absences WHERE tenant_id = $2 ORDER BY 1 LIMIT 100";

/// The tenants that have a text as their name, in any letter case, or have or had it as their id.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Namesakes {
    pub tenant_ids: Vec<TenantId>,
}

impl Namesakes {
    fn from_rows(rows: &[Row]) -> Result<Self> {
        Ok(Self { tenant_ids: rows.iter().map(|row| column(row, "tenant_id")).try_collect()? })
    }

    /// The tenant that `text` means. If nobody has it, it is taken as an id.
    pub fn pick(&self, text: &str) -> anyhow::Result<TenantId> {
        let by_id = self.tenant_ids.iter().find(|id| id.as_str() == text);
        match (by_id, &self.tenant_ids[..]) {
            (Some(id), _) | (None, [id]) => Ok(id.clone()),
            (None, []) => text.parse().map_err(|_| anyhow!("there is no tenant `{text}`")),
            (None, ids) => bail!(
                "several tenants are called `{text}`; give one's id: {}",
                ids.iter().join(", ")
            ),
        }
    }
}

impl OperatorClient {
    pub async fn namesakes(&self, text: &str) -> anyhow::Result<Namesakes> {
        Ok(self.download(&["namesakes"], &[("name", text)]).await?.json().await?)
    }

    /// The tenant that has this id or name.
    pub async fn tenant(&self, text: &str) -> anyhow::Result<TenantId> {
        self.namesakes(text).await?.pick(text)
    }
}

impl Admin {
    /// The tenant that has this id or name.
    pub async fn tenant(&self, text: &str) -> anyhow::Result<TenantId> {
        let rows = self
            .operations()
            .await?
            .query(SQL, &[&PLATFORM, &text, &pattern(text.trim())?])
            .await?;
        Namesakes::from_rows(&rows)?.pick(text)
    }
}

impl Operator {
    /// The names of those of these tenants that are in this cell.
    pub async fn names(&self, ids: Vec<&str>) -> Result<HashMap<String, String>> {
        let sql = "SELECT tenant_id, name FROM tenancy.tenants WHERE tenant_id = ANY ($2)";
        let rows = self.operations.query(PLATFORM, sql, &[&ids]).await?;
        rows.iter().map(|row| Ok((column(row, "tenant_id")?, column(row, "name")?))).collect()
    }
}

pub(super) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(get_namesakes))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// A name in any letter case, or an id.
    name: String,
}

/// Find the tenants that have a name
#[utoipa::path(get, path = "/v1/namesakes", tag = "tenants", params(Wanted), responses((status = OK, body = Namesakes)))]
async fn get_namesakes(
    State(operator): State<Operator>,
    Query(Wanted { name }): Query<Wanted>,
) -> Result<Json<Namesakes>> {
    let rows = operator.operations.query(PLATFORM, SQL, &[&name, &pattern(name.trim())?]).await?;
    Namesakes::from_rows(&rows).map(Json)
}
