//! Sessions. The cookie is a token that we sign for the console alone, and that stands while its row does.
//!
//! It names the issuer and subject that signed in, so roles, policies and revocation apply as they do to the API.

use axum::extract::State;
use axum::response::Redirect;
use axum_extra::extract::CookieJar;
use jiff::Timestamp;
use partywall_store::Param;
use partywall_tenancy::{Scope, TenantId};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::{HOME, Visitor};
use crate::console::SESSION_SECONDS;
use crate::console::browser::Slot;
use crate::gate::{Action, Caller};
use crate::http::observe::RequestId;
use crate::identity::{SESSION_AUDIENCE, credentials};
use crate::plane::Plane;
use crate::record::digest;
use crate::stored::{Before, Kind};
use crate::{Error, Result};

/// Browsers drop a cookie of more than 4,096 bytes, name included.
const COOKIE_BYTES: usize = 4000;
const YEAR: i32 = 365 * 24 * 3600;

pub(super) fn slot(plane: &Plane, name: &str) -> Result<Slot> {
    Ok(Slot::new(name, HOME, &plane.public_url.parse().map_err(Error::internal)?))
}

/// Who has proved themselves.
#[derive(Serialize)]
pub(super) struct Person<'a> {
    pub(super) iss: &'a str,
    pub(super) sub: &'a str,
    /// The credential, if the issuer is our own. Otherwise it only makes each cookie different.
    pub(super) jti: Uuid,
    #[serde(flatten)]
    pub(super) scope: &'a Scope,
}

/// Gives the cookies to set.
pub(super) async fn start(
    plane: &Plane,
    person: &Person<'_>,
    request: RequestId,
) -> Result<CookieJar> {
    const SQL: &str = "
        WITH lapsed AS (DELETE FROM identity.sessions WHERE tenant_id = $1 AND expires_at < now())
        INSERT INTO identity.sessions (tenant_id, digest, expires_at, user_id)
        VALUES ($1, $2, now() + $3 * interval '1 second', (
            SELECT id FROM identity.users WHERE tenant_id = $1 AND subject = $5
              AND issuer_name = (SELECT name FROM identity.issuers WHERE tenant_id = $1 AND issuer = $4)))";
    let mut claims = json!(person);
    claims["aud"] = SESSION_AUDIENCE.into();
    claims["exp"] = (Timestamp::now().as_second() + i64::from(SESSION_SECONDS)).into();
    let cookie = plane.keys.current().sign(&claims).map_err(Error::internal)?;
    if cookie.len() > COOKIE_BYTES {
        return Err(Error::invalid("this sign-in names more domain packs than a cookie can hold"));
    }
    let caller = Caller::of_session(plane, &cookie, Some(request)).await?;
    let mut work = caller.begin(Action::SessionStart, "").await?;
    let digest = digest(cookie.as_bytes());
    let params: [&dyn Param; _] = [&&digest[..], &SESSION_SECONDS, &person.iss, &person.sub];
    let before = Before::writing(&mut work, Kind::Sessions).await?;
    work.query(SQL, &params).await?;
    before.expect_room(&mut work).await?;
    work.entry.detail = Some(json!({"issuer": person.iss}));
    work.commit().await?;

    let jar = slot(plane, "session")?.set(CookieJar::new(), cookie, SESSION_SECONDS);
    remember(plane, jar, caller.tenant())
}

/// Spares typing the tenant's id at the next sign-in.
pub(super) fn remember(plane: &Plane, jar: CookieJar, tenant: &TenantId) -> Result<CookieJar> {
    Ok(slot(plane, "tenant")?.set(jar, tenant.to_string(), YEAR))
}

pub(super) async fn sign_out(
    State(plane): State<Plane>,
    visitor: Visitor,
) -> Result<(CookieJar, Redirect)> {
    const SQL: &str = "
        DELETE FROM identity.sessions WHERE tenant_id = $1 AND digest = $2 RETURNING user_id IS NULL";
    let digest = digest(visitor.cookie.ok_or_else(Error::not_found)?.as_bytes());
    let mut work = visitor.caller.begin(Action::SessionEnd, "").await?;
    if let Some(ended) = work.query(SQL, &[&&digest[..]]).await?.first()
        && ended.try_get(0)?
        && let Some(credential) = visitor.caller.credential_id()
    {
        credentials::revoke(&mut work.transaction, credential).await?;
    }
    work.commit().await?;
    Ok((slot(&plane, "session")?.clear(CookieJar::new()), Redirect::to("/console/sign-in")))
}
