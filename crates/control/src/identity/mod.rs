//! Identity: service credentials from the built-in issuer, and users from issuers bound to a tenant.

pub(crate) mod credentials;
pub(crate) mod issuers;
mod keys;
mod origin;
mod users;
mod verifier;

use axum::Json;
use axum::extract::State;
use partywall_tenancy::limits::{check_batch, check_name};
use partywall_tenancy::{Invalid, Role, Scope};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::keys::Keys;
pub(crate) use self::origin::Origin;
pub(crate) use self::verifier::{IdToken, SESSION_AUDIENCE, Verified, Verifier};
use crate::Result;
use crate::gate::{Action, Caller};
use crate::plane::Plane;

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_keys))
        .routes(routes!(get_identity))
        .merge(credentials::routes())
        .merge(issuers::routes())
        .merge(users::routes())
}

pub(crate) fn check_packs(packs: Option<&Vec<String>>) -> Result<(), Invalid> {
    let packs = packs.map_or(&[][..], Vec::as_slice);
    check_batch("domain_packs", packs)?;
    packs.iter().try_for_each(|pack| check_name("domain_packs", pack))
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Identity {
    #[serde(flatten)]
    pub(crate) scope: Scope,
    pub(crate) tenant_name: String,
    pub(crate) issuer: String,
    pub(crate) subject: String,
    pub(crate) role: Role,
}

pub(crate) async fn identity(caller: &Caller) -> Result<Identity> {
    let profile = caller.standing_for(Action::IdentityRead).await?;
    Ok(Identity {
        scope: profile.principal.scope().clone(),
        tenant_name: profile.tenant.name.clone(),
        issuer: profile.principal.issuer().to_owned(),
        subject: profile.principal.subject().to_owned(),
        role: profile.role,
    })
}

/// Show who the token stands for
#[utoipa::path(get, path = "/v1/identity", tag = "identity", responses((status = OK, body = Identity)))]
async fn get_identity(caller: Caller) -> Result<Json<Identity>> {
    identity(&caller).await.map(Json)
}

/// Show the built-in issuer's public keys
#[utoipa::path(get, path = "/.well-known/jwks.json", tag = "identity", security(()), responses((status = OK, body = Value)))]
async fn get_keys(State(plane): State<Plane>) -> Json<Value> {
    Json(plane.keys.current().jwks().clone())
}
