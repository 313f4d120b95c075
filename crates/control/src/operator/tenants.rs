//! Tenants. Each starts with one business instance, the starter policy and a plan.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use partywall_store::Param;
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{DeploymentMode, InstanceId, PLATFORM, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Operator;
use crate::http::page::{Page, Paging};
use crate::policy::STARTER;
use crate::record::{Record, Time, record};
use crate::states::TenantState;
use crate::{Error, Path, Query, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub name: String,
    /// One is issued if this is left out.
    pub tenant_id: Option<TenantId>,
    /// The default is `starter`, which sets no limit.
    pub plan: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct CreatedTenant {
    pub tenant_id: TenantId,
    pub business_instance_id: InstanceId,
}

record! {
    Tenant {
        tenant_id: TenantId,
        name: String,
        state: TenantState,
        plan: String,
        created_at: Time,
    }
}

macro_rules! tenants {
    ($rest:literal) => {
        concat!("SELECT t.*, e.plan FROM tenancy.tenants t JOIN metering.entitlements e USING (tenant_id) ", $rest)
    };
}

impl Operator {
    /// The database refuses a second tenant unless it was created pooled.
    pub async fn create_tenant(&self, new: &NewTenant) -> Result<CreatedTenant> {
        const TURN: &str =
            "SELECT FROM pg_advisory_xact_lock_shared(hashtextextended('partywall platform', 0))";
        const SQL: &str = "
            WITH tenant AS (
                INSERT INTO tenancy.tenants (tenant_id, name) VALUES ($1, $2)
            ), instance AS (
                INSERT INTO tenancy.instances (tenant_id, business_instance_id, name, deployment_mode, data_plane_operator)
                VALUES ($1, $3, $2, $4, $5)
            ), policy AS (
                INSERT INTO policy.policies (tenant_id, name, cedar, updated_by) VALUES ($1, 'starter', $6, 'operator')
            )
            INSERT INTO metering.entitlements (tenant_id, plan_scope, plan) VALUES ($1, 'platform', $7)";
        let plan = new.plan.as_deref().unwrap_or("starter");
        check_name("name", &new.name)?;
        check_name("plan", plan)?;
        let tenant_id = new.tenant_id.clone().unwrap_or_else(TenantId::generate);
        let instance = InstanceId::generate();
        let (mode, hosted_by) =
            (<&str>::from(DeploymentMode::Cloud), <&str>::from(self.variant.data_plane_operator()));
        let params: [&dyn Param; _] =
            [&new.name, &instance.as_str(), &mode, &hosted_by, &STARTER, &plan];
        let mut transaction = self.operations.begin(tenant_id.as_str()).await?;
        transaction.query(TURN, &[]).await?;
        transaction.query(SQL, &params).await?;
        self.record(transaction, "tenant.create", tenant_id.as_str(), json!({"plan": plan}))
            .await?;
        Ok(CreatedTenant { tenant_id, business_instance_id: instance })
    }

    /// The self-operated control plane's tenant, and whether this call created it.
    pub(crate) async fn ensure_one_tenant(&self) -> Result<(TenantId, bool)> {
        let existing = async || {
            Ok::<_, Error>(
                self.tenants(&Paging::default()).await?.items.pop().map(|it| it.tenant_id),
            )
        };
        if let Some(tenant) = existing().await? {
            return Ok((tenant, false));
        }
        match self
            .create_tenant(&NewTenant { name: "default".into(), ..NewTenant::default() })
            .await
        {
            Ok(created) => Ok((created.tenant_id, true)),
            // Another replica may have been first.
            Err(error) => Ok((existing().await?.ok_or(error)?, false)),
        }
    }

    pub(crate) async fn tenants(&self, paging: &Paging) -> Result<Page<Tenant>> {
        let sql = tenants!("WHERE tenant_id > $2 ORDER BY tenant_id LIMIT $3");
        let rows =
            self.operations.page(PLATFORM, sql, &[&paging.after_name(), &paging.fetch()?]).await?;
        paging.page(&rows, |tenant: &Tenant| tenant.tenant_id.clone())
    }

    pub(crate) async fn tenant(&self, id: &TenantId) -> Result<Tenant> {
        let found = Tenant::all(
            &self.operations.query(id.as_str(), tenants!("WHERE tenant_id = $1"), &[]).await?,
        )?
        .pop();
        found.ok_or_else(|| {
            Error::new(StatusCode::NOT_FOUND, "not-found", format!("there is no tenant `{id}`"))
        })
    }
}

pub(super) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().routes(routes!(get_tenants)).routes(routes!(get_tenant))
}

/// Provisioning belongs to the fleet. Without one, say why not.
pub(super) fn routes_without_fleet() -> OpenApiRouter<Operator> {
    OpenApiRouter::new().route("/v1/tenants", post(async || Error::one_tenant_only()))
}

/// List tenants
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(Paging), responses((status = OK, body = Page<Tenant>)))]
async fn get_tenants(
    State(operator): State<Operator>,
    paging: Query<Paging>,
) -> Result<Json<Page<Tenant>>> {
    operator.tenants(&paging.0).await.map(Json)
}

/// Show a tenant
#[utoipa::path(get, path = "/v1/tenants/{tenant}", tag = "tenants", params(("tenant" = String, Path)),
    responses((status = OK, body = Tenant)))]
async fn get_tenant(State(operator): State<Operator>, id: Path<TenantId>) -> Result<Json<Tenant>> {
    operator.tenant(&id.0).await.map(Json)
}
