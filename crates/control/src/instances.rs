//! Business instances, and the declaration of where their data planes run.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::limits::{check_batch, check_name, check_text};
use partywall_tenancy::{
    DataPlaneOperator, DeploymentMode, InstanceDeclaration, InstanceId, TenantId, Variant,
};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::gate::{Action, Caller, Work};
use crate::http::page::{Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{self, Record, Time, record};
use crate::stored::{Before, Kind};
use crate::{Body, Error, Metric, Path, Query, Result, usage};

record! {
    Instance {
        tenant_id: TenantId,
        business_instance_id: InstanceId,
        name: String,
        deployment_mode: DeploymentMode,
        data_plane_operator: DataPlaneOperator,
        endpoints: BTreeMap<String, String>,
        allowed_hosts: Vec<String>,
        created_at: Time,
    }
}

/// In a change, `endpoints` and `allowed_hosts` stay as they are if they are left out.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub(crate) struct InstanceSettings {
    /// Of a new instance. One is issued if this is left out.
    business_instance_id: Option<InstanceId>,
    name: String,
    // Flattened, the declaration would hide an unknown member.
    deployment_mode: DeploymentMode,
    data_plane_operator: DataPlaneOperator,
    /// Each data-plane component's URL, by the component's name. The control plane never dials one.
    endpoints: Option<BTreeMap<String, String>>,
    /// Hosts inside an air gap whose names or addresses look public.
    allowed_hosts: Option<Vec<String>>,
}

impl InstanceSettings {
    fn validate(&self, variant: Variant) -> Result<()> {
        check_name("name", &self.name)?;
        let (endpoints, allowed_hosts) = (
            self.endpoints.clone().unwrap_or_default(),
            self.allowed_hosts.clone().unwrap_or_default(),
        );
        check_batch("allowed_hosts", &allowed_hosts)?;
        check_batch("endpoints", &endpoints.keys().collect_vec())?;
        allowed_hosts.iter().try_for_each(|host| check_name("allowed_hosts", host))?;
        for (component, endpoint) in &endpoints {
            check_name("endpoints", component)?;
            check_text("endpoints", endpoint)?;
        }
        let declaration = InstanceDeclaration {
            deployment_mode: self.deployment_mode,
            data_plane_operator: self.data_plane_operator,
            endpoints,
            allowed_hosts,
        };
        match &declaration.violations(Some(variant))[..] {
            [] => Ok(()),
            violations => Err(Error::invalid(violations.iter().take(10).join("; "))),
        }
    }

    async fn store(&self, mut work: Work, id: &InstanceId, sql: &'static str) -> Result<Instance> {
        let (mode, operator) =
            (<&str>::from(self.deployment_mode), <&str>::from(self.data_plane_operator));
        let params: [&dyn Param; _] = [
            &id.as_str(),
            &self.name,
            &mode,
            &operator,
            &record::json(&self.endpoints.clone().unwrap_or_default())?,
            &self.allowed_hosts.clone().unwrap_or_default(),
        ];
        let before = Before::writing(&mut work, Kind::Instances).await?;
        let instance = Instance::found(&work.query(sql, &params).await?)?;
        before.expect_room(&mut work).await?;
        work.entry.detail = Some(json!({"deployment_mode": mode, "data_plane_operator": operator}));
        work.commit().await?;
        Ok(instance)
    }
}

pub(crate) async fn create(caller: &Caller, new: &InstanceSettings) -> Result<Instance> {
    const SQL: &str = "
        INSERT INTO tenancy.instances
            (tenant_id, business_instance_id, name, deployment_mode, data_plane_operator, endpoints, allowed_hosts)
        VALUES ($1, $2, $3, $4, $5, $6::json, $7) RETURNING *";
    new.validate(caller.plane().variant)?;
    let id = new.business_instance_id.clone().unwrap_or_else(InstanceId::generate);
    let mut work = caller.begin(Action::InstanceCreate, id.as_str()).await?;
    if let Some(quota) = work.quota(Metric::Instances) {
        work.take_turn("instances").await?;
        let existing =
            work.query("SELECT FROM tenancy.instances WHERE tenant_id = $1", &[]).await?;
        if existing.len() as i64 >= quota {
            return Err(usage::used_up(Metric::Instances, quota));
        }
    }
    new.store(work, &id, SQL).await
}

pub(crate) async fn configure(
    caller: &Caller,
    id: &InstanceId,
    settings: &InstanceSettings,
) -> Result<Instance> {
    const SQL: &str = "
        UPDATE tenancy.instances
        SET name = $3, deployment_mode = $4, data_plane_operator = $5, endpoints = $6::json, allowed_hosts = $7
        WHERE tenant_id = $1 AND business_instance_id = $2 RETURNING *";
    const LOCK: &str = "SELECT * FROM tenancy.instances WHERE tenant_id = $1 AND business_instance_id = $2 FOR NO KEY UPDATE";
    let mut work = caller.begin(Action::InstanceWrite, id.as_str()).await?;
    let before = Instance::found(&work.query(LOCK, &[&id.as_str()]).await?)?;
    let mut settings = settings.clone();
    settings.endpoints.get_or_insert(before.endpoints);
    settings.allowed_hosts.get_or_insert(before.allowed_hosts);
    settings.validate(caller.plane().variant)?;
    settings.store(work, id, SQL).await
}

pub(crate) async fn list(caller: &Caller, paging: &Paging) -> Result<Page<Instance>> {
    const SQL: &str = paged!(
        "SELECT * FROM tenancy.instances WHERE tenant_id = $1 AND business_instance_id > $2
         ORDER BY business_instance_id LIMIT $3"
    );
    let rows = caller
        .read_page(Action::InstanceRead, "", SQL, &[&paging.after_name(), &paging.fetch()?])
        .await?;
    paging.page(&rows, |instance: &Instance| instance.business_instance_id.clone())
}

pub(crate) async fn get(caller: &Caller, id: &InstanceId) -> Result<Instance> {
    const SQL: &str =
        "SELECT * FROM tenancy.instances WHERE tenant_id = $1 AND business_instance_id = $2";
    Instance::found(&caller.read(Action::InstanceRead, id.as_str(), SQL, &[&id.as_str()]).await?)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_instances, post_instance))
        .routes(routes!(get_instance, put_instance))
}

/// List business instances
#[utoipa::path(get, path = "/v1/instances", tag = "instances", params(Paging),
    responses((status = OK, body = Page<Instance>)))]
async fn get_instances(caller: Caller, paging: Query<Paging>) -> Result<Json<Page<Instance>>> {
    list(&caller, &paging.0).await.map(Json)
}

/// Add a business instance
#[utoipa::path(post, path = "/v1/instances", tag = "instances", request_body = InstanceSettings,
    responses((status = CREATED, body = Instance)))]
async fn post_instance(
    caller: Caller,
    new: Body<InstanceSettings>,
) -> Result<(StatusCode, Json<Instance>)> {
    Ok((StatusCode::CREATED, Json(create(&caller, &new.0).await?)))
}

/// Show a business instance
#[utoipa::path(get, path = "/v1/instances/{id}", tag = "instances", params(("id" = String, Path)),
    responses((status = OK, body = Instance)))]
async fn get_instance(caller: Caller, id: Path<InstanceId>) -> Result<Json<Instance>> {
    get(&caller, &id.0).await.map(Json)
}

/// Replace a business instance's declaration
#[utoipa::path(put, path = "/v1/instances/{id}", tag = "instances", params(("id" = String, Path)),
    request_body = InstanceSettings, responses((status = OK, body = Instance)))]
async fn put_instance(
    caller: Caller,
    id: Path<InstanceId>,
    body: Body<InstanceSettings>,
) -> Result<Json<Instance>> {
    configure(&caller, &id.0, &body.0).await.map(Json)
}
