//! A tenant's outside issuers. The operator binds one; the tenant may upload the keys of a private one.

use axum::Json;
use partywall_store::{Issuer, Param};
use partywall_tenancy::Payload;
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::gate::{Action, Caller, account, revise};
use crate::http::page::{Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Record, record};
use crate::{Body, Error, Path, Query, Result};

const KEY_SET_BYTES: usize = 64 << 10;

record! {
    BoundIssuer {
        name: String,
        /// The `iss` claim of its tokens.
        issuer: String,
        /// Their `aud` claim.
        audience: String,
        /// Where its keys are fetched from.
        jwks_url: Option<String>,
        /// Its uploaded keys.
        jwks: Option<Payload>,
    }
}

/// The text of a JSON Web Key Set that holds usable keys, all of them public.
pub(crate) fn checked_keys(jwks: &Value) -> Result<String> {
    let text = jwks.to_string();
    if text.len() > KEY_SET_BYTES {
        return Err(Error::invalid(format!("a key set is at most {KEY_SET_BYTES} bytes")));
    }
    Issuer::new("", "", &text).map_err(|error| Error::invalid(error.to_string()))?;
    Ok(text)
}

pub(super) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_issuers)).routes(routes!(put_keys))
}

/// List the issuers that the operator has bound to the tenant
#[utoipa::path(get, path = "/v1/issuers", tag = "identity", params(Paging),
    responses((status = OK, body = Page<BoundIssuer>)))]
async fn get_issuers(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<BoundIssuer>>> {
    const SQL: &str = paged!(
        "SELECT * FROM identity.issuers WHERE tenant_id = $1 AND name > $2 ORDER BY name LIMIT $3"
    );
    let params: [&dyn Param; _] = [&paging.after_name(), &paging.fetch()?];
    paging
        .page(&caller.read_page(Action::IssuerRead, "", SQL, &params).await?, |it: &BoundIssuer| {
            it.name.clone()
        })
        .map(Json)
}

/// Replace a private issuer's public keys
///
/// The body is a JSON Web Key Set. To rotate, upload both keys, and later only the new one.
#[utoipa::path(put, path = "/v1/issuers/{name}/keys", tag = "identity", params(("name" = String, Path)),
    request_body = Object, responses((status = OK, body = BoundIssuer)))]
async fn put_keys(
    caller: Caller,
    Path(name): Path<String>,
    jwks: Body<Payload>,
) -> Result<Json<BoundIssuer>> {
    const SQL: &str = "
        UPDATE identity.issuers SET jwks = CASE WHEN jwks_url IS NULL THEN $3::json END, key_makers = $4
        WHERE tenant_id = $1 AND name = $2 RETURNING *";
    // Unpacked only once it is known to be short.
    jwks.0.check("body")?;
    let _room = account::unpack(&jwks.0).await?;
    let jwks = serde_json::from_str(jwks.0.as_str());
    let keys = checked_keys(&jwks.map_err(|error| Error::invalid(error.to_string()))?)?;
    let mut work = caller.begin(Action::IssuerWrite, &name).await?;
    let issuer = BoundIssuer::found(&work.query(SQL, &[&name, &keys, &work.as_maker()]).await?)?;
    if issuer.jwks_url.is_some() {
        return Err(Error::conflict(
            "this issuer's keys are fetched from the address that the operator gave",
        ));
    }
    revise(&mut work.transaction).await?;
    work.commit().await?;
    Ok(Json(issuer))
}
