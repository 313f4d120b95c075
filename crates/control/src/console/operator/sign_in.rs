//! The operator signs in with a one-time link, or with the operator's token.

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use axum_extra::extract::CookieJar;
use maud::html;
use partywall_page::{Tone, code_block, notice};
use partywall_tenancy::PLATFORM;
use serde::Deserialize;
use url::Url;

use super::{Door, HOME};
use crate::console::browser::{self, Slot};
use crate::console::view::{confirm_link, spent_link};
use crate::console::{SESSION_SECONDS, View};
use crate::http::outbound::is_loopback;
use crate::{Error, Operator, Path, Result};

const SIGN_IN: &str = "/operator/sign-in";
/// The names of its cookies.
const SESSION: &str = "operator";
const WANTED: &str = "operator-wanted";

const FIND: &str = "
    SELECT FROM identity.operator_sessions WHERE tenant_id = $1 AND digest = $2 AND kind = $3 AND expires_at > now()";
const REMOVE: &str = "
    DELETE FROM identity.operator_sessions WHERE tenant_id = $1 AND digest = $2 AND kind = $3 AND expires_at > now()
    RETURNING kind";

pub(super) fn routes() -> Router<Operator> {
    Router::new()
        .route(SIGN_IN, get(async || page(None, None)).post(with_token))
        .route("/operator/link/{secret}", get(open_link).post(open_link))
}

/// Anywhere but on loopback, the browser is told to send the operator's cookie only over HTTPS.
fn slot(request: &Parts, name: &str) -> Result<Slot> {
    let site = browser::host(request).and_then(|host| Url::parse(&format!("http://{host}")).ok());
    let mut site = site.ok_or_else(|| Error::malformed("the request names no host"))?;
    if !is_loopback(&site) {
        let _ = site.set_scheme("https");
    }
    Ok(Slot::new(name, HOME, &site))
}

impl Door {
    /// Stores a new `link` or `session`, and gives its secret.
    pub(super) async fn open(
        &self,
        operator: &Operator,
        kind: &str,
        seconds: i32,
    ) -> Result<String> {
        const SQL: &str = "
            WITH lapsed AS (DELETE FROM identity.operator_sessions WHERE tenant_id = $1 AND expires_at < now())
            INSERT INTO identity.operator_sessions (tenant_id, digest, kind, expires_at)
            VALUES ($1, $2, $3, now() + $4 * interval '1 second')";
        let secret = browser::secret();
        operator.pool().query(PLATFORM, SQL, &[&&*self.digest(&secret), &kind, &seconds]).await?;
        Ok(secret)
    }

    /// Whether [`FIND`] or [`REMOVE`] meets a row.
    async fn meets(
        &self,
        operator: &Operator,
        sql: &'static str,
        kind: &str,
        secret: &str,
    ) -> Result<bool> {
        Ok(!operator
            .pool()
            .query(PLATFORM, sql, &[&&*self.digest(secret), &kind])
            .await?
            .is_empty())
    }

    async fn start(&self, operator: &Operator, request: &Parts) -> Result<CookieJar> {
        let slot = slot(request, SESSION)?;
        let secret = self.open(operator, "session", SESSION_SECONDS).await?;
        tracing::info!("the operator signed in to the console");
        Ok(slot.set(CookieJar::new(), secret, SESSION_SECONDS))
    }
}

/// The secret of the request's session, if it has one that stands.
pub(super) async fn session(
    operator: &Operator,
    door: &Door,
    request: &Parts,
) -> Result<Option<String>> {
    match slot(request, SESSION)?.read(&request.headers) {
        Some(secret) if door.meets(operator, FIND, "session", &secret).await? => Ok(Some(secret)),
        _ => Ok(None),
    }
}

/// The sign-in page, in place of one that needs it.
pub(super) fn demand(request: &Parts) -> Response {
    let jar = slot(request, WANTED).ok().map(|slot| slot.keep_wanted(request));
    (StatusCode::UNAUTHORIZED, jar, page(browser::wanted(request).as_deref(), None)).into_response()
}

fn page(next: Option<&str>, refusal: Option<&str>) -> View {
    let body = html! {
        @if let Some(refusal) = refusal { (notice(Tone::Bad, refusal)) }
        form method="post" action=(SIGN_IN) {
            input type="hidden" name="next" value=(browser::landing(HOME, next));
            label { "The operator's token" input type="password" name="token" required autocomplete="current-password"; }
            button.primary { "Sign in" }
        }
        p.muted { "Or print a one-time link. Away from this machine, both need HTTPS." }
        (code_block("partywall console --operator"))
    };
    View::new("Sign in as the operator", body)
}

#[derive(Deserialize)]
struct Attempt {
    token: String,
    next: Option<String>,
}

async fn with_token(
    State(operator): State<Operator>,
    Extension(door): Extension<Door>,
    request: Parts,
    Form(attempt): Form<Attempt>,
) -> Result<Response> {
    browser::refuse_other_sites(&request)?;
    let next = attempt.next.as_deref();
    if !door.takes(attempt.token.trim()) {
        let page = page(next, Some("This is not the operator's token."));
        return Ok((StatusCode::UNAUTHORIZED, page).into_response());
    }
    Ok((door.start(&operator, &request).await?, Redirect::to(browser::landing(HOME, next)))
        .into_response())
}

async fn open_link(
    State(operator): State<Operator>,
    Extension(door): Extension<Door>,
    Path(secret): Path<String>,
    request: Parts,
) -> Result<Response> {
    let is_deliberate = browser::is_deliberate(&request);
    if !door.meets(&operator, if is_deliberate { REMOVE } else { FIND }, "link", &secret).await? {
        Ok(spent_link(HOME))
    } else if is_deliberate {
        Ok(slot(&request, WANTED)?.land(door.start(&operator, &request).await?, HOME, &request))
    } else {
        Ok(confirm_link(html! { "the operator" }).into_response())
    }
}

pub(super) async fn sign_out(
    State(operator): State<Operator>,
    Extension(door): Extension<Door>,
    request: Parts,
) -> Result<(CookieJar, Redirect)> {
    let slot = slot(&request, SESSION)?;
    door.meets(&operator, REMOVE, "session", &slot.read(&request.headers).unwrap_or_default())
        .await?;
    Ok((slot.clear(CookieJar::new()), Redirect::to(SIGN_IN)))
}
