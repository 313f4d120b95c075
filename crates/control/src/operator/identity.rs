//! The operator's part in identity: first credentials, binding issuers to tenants, and our signing keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::SignedDuration;
use partywall_store::{KeyRing, Param};
use partywall_tenancy::TenantId;
use partywall_tenancy::limits::{check_name, check_text};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use super::Operator;
use crate::http::outbound::is_loopback;
use crate::http::page::{Order, Page, Paging};
use crate::identity::credentials::{self, Credential, Issued};
use crate::identity::issuers::{BoundIssuer, checked_keys};
use crate::record::Record;
use crate::{Body, Error, NewCredential, Path, Query, Result};

impl Operator {
    pub(crate) async fn issue(&self, tenant: &TenantId, new: &NewCredential) -> Result<Issued> {
        self.tenant(tenant).await?;
        let mut transaction = self.operations.begin(tenant.as_str()).await?;
        let mut entry = super::entry("credential.issue", "");
        let issued =
            credentials::issue(&mut transaction, &mut entry, &self.keys.current(), new, Vec::new())
                .await?;
        entry.commit(transaction).await?;
        Ok(issued)
    }
}

pub(super) fn routes() -> OpenApiRouter<Operator> {
    OpenApiRouter::new()
        .routes(routes!(get_credentials, post_credential))
        .routes(routes!(delete_credential))
        .routes(routes!(put_issuer, delete_issuer))
        .routes(routes!(post_rotate))
}

/// List a tenant's credentials
#[utoipa::path(get, path = "/v1/tenants/{tenant}/credentials", tag = "identity", params(("tenant" = String, Path), Paging),
    responses((status = OK, body = Page<Credential>)))]
async fn get_credentials(
    State(operator): State<Operator>,
    Path(tenant): Path<TenantId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Credential>>> {
    operator.tenant(&tenant).await?;
    let params: [&dyn Param; _] = [&paging.after_id(Order::Asc)?, &paging.fetch()?];
    let rows = operator.operations.page(tenant.as_str(), credentials::LIST, &params).await?;
    paging.page(&rows, |credential: &Credential| credential.id).map(Json)
}

/// Issue a credential and its token
#[utoipa::path(post, path = "/v1/tenants/{tenant}/credentials", tag = "identity", params(("tenant" = String, Path)),
    request_body = NewCredential, responses((status = CREATED, body = Issued)))]
async fn post_credential(
    State(operator): State<Operator>,
    tenant: Path<TenantId>,
    new: Body<NewCredential>,
) -> Result<(StatusCode, Json<Issued>)> {
    Ok((StatusCode::CREATED, Json(operator.issue(&tenant.0, &new.0).await?)))
}

/// Revoke a credential
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/credentials/{id}", tag = "identity",
    params(("tenant" = String, Path), ("id" = Uuid, Path)), responses((status = NO_CONTENT)))]
async fn delete_credential(
    State(operator): State<Operator>,
    Path((tenant, id)): Path<(TenantId, Uuid)>,
) -> Result<StatusCode> {
    // The credential's row is locked before the tenant's, as when the tenant itself revokes.
    let mut transaction = operator.operations.begin(tenant.as_str()).await?;
    credentials::revoke(&mut transaction, id).await?;
    super::entry("credential.revoke", &id.to_string())
        .commit(transaction)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// With neither `jwks_url` nor `jwks`, the tenant uploads the keys, and those that it has uploaded stay.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct IssuerBinding {
    /// The `iss` claim of its tokens.
    issuer: String,
    /// Their `aud` claim.
    audience: String,
    /// An HTTPS address that the control plane may dial.
    jwks_url: Option<String>,
    jwks: Option<Value>,
}

impl IssuerBinding {
    fn validate(&self) -> Result<()> {
        check_name("issuer", &self.issuer)?;
        check_name("audience", &self.audience)?;
        if self.issuer == KeyRing::ISSUER {
            return Err(Error::invalid("`issuer` is the built-in issuer's name"));
        }
        let Some(url) = &self.jwks_url else { return Ok(()) };
        check_text("jwks_url", url)?;
        let safe = |url: url::Url| {
            url.password().is_none() && (url.scheme() == "https" || is_loopback(&url))
        };
        match (url.parse().is_ok_and(safe), &self.jwks) {
            (true, None) => Ok(()),
            (true, Some(_)) => Err(Error::invalid("give `jwks_url` or `jwks`, not both")),
            (false, _) => {
                Err(Error::invalid("`jwks_url` must be an https:// address without a password"))
            }
        }
    }
}

/// Trust an OpenID Connect issuer for one tenant
#[utoipa::path(put, path = "/v1/tenants/{tenant}/issuers/{name}", tag = "identity",
    params(("tenant" = String, Path), ("name" = String, Path)), request_body = IssuerBinding,
    responses((status = OK, body = BoundIssuer)))]
async fn put_issuer(
    State(operator): State<Operator>,
    Path((tenant, name)): Path<(TenantId, String)>,
    Body(binding): Body<IssuerBinding>,
) -> Result<Json<BoundIssuer>> {
    // A name keeps its issuer: the subjects of another one are other people, and must not inherit the users' roles.
    const SQL: &str = "
        INSERT INTO identity.issuers AS i (tenant_id, name, issuer, audience, jwks_url, jwks) VALUES ($1, $2, $3, $4, $5, $6::json)
        ON CONFLICT (tenant_id, name) DO UPDATE SET audience = $4, jwks_url = $5,
            jwks = CASE WHEN $5 IS NULL THEN coalesce($6::json, i.jwks) END,
            key_makers = CASE WHEN $5 IS NULL AND $6 IS NULL THEN i.key_makers ELSE '{}' END
        WHERE i.issuer = $3
        RETURNING *";
    check_name("name", &name)?;
    binding.validate()?;
    let keys = binding.jwks.as_ref().map(checked_keys).transpose()?;
    let mut change = operator.change(&tenant).await?;
    let rows = change
        .query(SQL, &[&name, &binding.issuer, &binding.audience, &binding.jwks_url, &keys])
        .await?;
    let bound = BoundIssuer::all(&rows)?.pop();
    let bound = bound
        .ok_or_else(|| Error::conflict("another issuer has this name; remove that one first"))?;
    operator.record(change, "issuer.bind", &name, json!({"issuer": binding.issuer})).await?;
    Ok(Json(bound))
}

/// Stop trusting an issuer for a tenant, and remove its users
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/issuers/{name}", tag = "identity",
    params(("tenant" = String, Path), ("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_issuer(
    State(operator): State<Operator>,
    Path((tenant, name)): Path<(TenantId, String)>,
) -> Result<StatusCode> {
    let mut change = operator.change(&tenant).await?;
    let sql = "DELETE FROM identity.issuers WHERE tenant_id = $1 AND name = $2 RETURNING *";
    let removed = BoundIssuer::found(&change.query(sql, &[&name]).await?)?;
    operator
        .record(change, "issuer.remove", &name, json!({"issuer": removed.issuer}))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How much longer the earlier keys verify.
    overlap_seconds: u32,
}

/// Sign with a new key from now on
#[utoipa::path(post, path = "/v1/keys/rotate", tag = "identity", request_body = Rotation,
    responses((status = OK, body = Value, description = "The public keys in force")))]
async fn post_rotate(
    State(operator): State<Operator>,
    rotation: Body<Rotation>,
) -> Result<Json<Value>> {
    let overlap = SignedDuration::from_secs(rotation.0.overlap_seconds.into());
    let rotated = tokio::task::spawn_blocking(move || operator.keys.rotate(overlap))
        .await
        .map_err(Error::internal)?;
    let keys = rotated.map_err(|error| Error::conflict(error.to_string()))?;
    tracing::info!("rotated the signing key; earlier keys verify for {overlap:#}");
    Ok(Json(keys.jwks().clone()))
}
