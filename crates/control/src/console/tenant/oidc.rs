//! Signing in at one of the tenant's issuers: OpenID Connect's code flow, with PKCE.
//!
//! One secret in a cookie is all the flow's state, so any replica can finish what another began.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;
use axum::{Extension, Router};
use axum_extra::extract::CookieJar;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use partywall_tenancy::TenantId;
use serde::Deserialize;
use url::{Url, form_urlencoded};
use uuid::Uuid;

use super::HOME;
use super::session::{self, Person};
use crate::console::browser::{self, derive};
use crate::console::parts::with_query;
use crate::http::observe::RequestId;
use crate::http::outbound;
use crate::identity::IdToken;
use crate::plane::Plane;
use crate::record::{Record, column, digest, record};
use crate::{Error, Path, Query, Result};

const FLOW: &str = "flow";
const FLOW_SECONDS: i32 = 600;
const ANSWER_TIME: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route("/console/oidc/{tenant}/{name}", get(begin))
        .route("/console/oidc/{tenant}/{name}/callback", get(finish))
}

fn address(public_url: &str, tenant: &TenantId, name: &str) -> Result<Url> {
    let mut url: Url = public_url.parse().map_err(Error::internal)?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(["console", "oidc", tenant.as_str(), name]);
    }
    Ok(url)
}

/// Each issuer has its own, so that a code from one is never sent to another.
pub(crate) fn redirect_uri(public_url: &str, tenant: &TenantId, name: &str) -> Result<String> {
    Ok(format!("{}/callback", address(public_url, tenant, name)?))
}

/// The name of each issuer that the tenant's people can sign in at, with the address that starts it.
pub(super) async fn offers(
    plane: &Plane,
    tenant: &TenantId,
    next: &str,
) -> Result<Vec<(String, String)>> {
    const SQL: &str = "SELECT issuer_name FROM identity.sign_in_providers WHERE tenant_id = $1 ORDER BY 1 LIMIT 20";
    let offer = |row| {
        let name: String = column(row, "issuer_name")?;
        let start =
            with_query(address(&plane.public_url, tenant, &name)?.as_str(), [("next", next)]);
        Ok((name, start))
    };
    plane.verifier.look_up(&plane.pool, tenant, SQL, &[]).await?.iter().map(offer).collect()
}

record! {
    Provider {
        issuer: String,
        client_id: String,
        client_secret: Option<String>,
        authorization_url: String,
        token_url: String,
    }
}

async fn provider(plane: &Plane, tenant: &TenantId, name: &str) -> Result<Provider> {
    const SQL: &str = "
        SELECT p.*, i.issuer FROM identity.sign_in_providers p, identity.issuers i
        WHERE p.tenant_id = $1 AND p.issuer_name = $2 AND i.tenant_id = $1 AND i.name = $2";
    Provider::found(&plane.verifier.look_up(&plane.pool, tenant, SQL, &[&name]).await?)
}

/// What ties one browser to one sign-in at one issuer.
struct Flow {
    state: String,
    nonce: String,
    verifier: String,
    redirect_uri: String,
}

impl Flow {
    fn new(secret: &str, redirect_uri: String) -> Self {
        let [state, nonce, verifier] =
            ["state", "nonce", "verifier"].map(|part| derive(&[part, secret, &redirect_uri]));
        Self { state, nonce, verifier, redirect_uri }
    }
}

#[derive(Deserialize)]
struct Start {
    next: Option<String>,
}

async fn begin(
    State(plane): State<Plane>,
    Path((tenant, name)): Path<(TenantId, String)>,
    Query(start): Query<Start>,
) -> Result<(CookieJar, Redirect)> {
    let provider = provider(&plane, &tenant, &name).await?;
    let secret = browser::secret();
    let flow = Flow::new(&secret, redirect_uri(&plane.public_url, &tenant, &name)?);
    let mut url: Url = provider.authorization_url.parse().map_err(Error::internal)?;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("scope", "openid"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &flow.redirect_uri),
        ("state", &flow.state),
        ("nonce", &flow.nonce),
        ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(digest(flow.verifier.as_bytes()))),
        ("code_challenge_method", "S256"),
    ]);
    let kept = format!("{secret}:{}", browser::landing(HOME, start.next.as_deref()));
    let jar = session::slot(&plane, FLOW)?.set(CookieJar::new(), kept, FLOW_SECONDS);
    Ok((session::remember(&plane, jar, &tenant)?, Redirect::to(url.as_str())))
}

#[derive(Deserialize)]
struct Answer {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

async fn finish(
    State(plane): State<Plane>,
    Path((tenant, name)): Path<(TenantId, String)>,
    Query(answer): Query<Answer>,
    Extension(id): Extension<RequestId>,
    headers: HeaderMap,
) -> Result<(CookieJar, Redirect)> {
    let slot = session::slot(&plane, FLOW)?;
    let kept = slot.read(&headers).unwrap_or_default();
    let not_ours = || refused("this sign-in did not start in this browser, or took too long");
    let (secret, next) = kept.split_once(':').ok_or_else(not_ours)?;
    let flow = Flow::new(secret, redirect_uri(&plane.public_url, &tenant, &name)?);
    if answer.state.as_ref() != Some(&flow.state) {
        return Err(not_ours());
    }
    let code = answer.code.ok_or_else(|| {
        let error = partywall_page::shorten(answer.error.as_deref().unwrap_or("no code"), 80);
        refused(format!("the identity provider answered `{error}`"))
    })?;

    let provider = provider(&plane, &tenant, &name).await?;
    let token = provider.exchange(&code, &flow).await.map_err(|error| {
        tracing::warn!(%tenant, issuer = name, "cannot exchange a sign-in's code: {error:#}");
        let detail = "the identity provider gave no ID token; the operator's log says why";
        Error::new(StatusCode::BAD_GATEWAY, "not-signed-in", detail)
    })?;
    let expected = IdToken { client_id: &provider.client_id, nonce: &flow.nonce };
    let principal = plane
        .verifier
        .verify_id_token(&plane.pool, &token, (&provider.issuer, tenant), expected)
        .await?;
    let (iss, sub) = (principal.issuer(), principal.subject());
    let person = Person { iss, sub, jti: Uuid::new_v4(), scope: principal.scope() };
    let jar = session::start(&plane, &person, id).await.map_err(|error| {
        match error.problem().status == StatusCode::UNAUTHORIZED {
            true => refused(format!("`{sub}` has no role in this tenant; ask its administrator")),
            false => error,
        }
    })?;
    Ok((slot.clear(jar), Redirect::to(browser::landing(HOME, Some(next)))))
}

fn refused(detail: impl Into<String>) -> Error {
    Error::new(StatusCode::FORBIDDEN, "not-signed-in", detail)
}

impl Provider {
    /// Trades a code for an ID token, at the address that the operator chose.
    async fn exchange(&self, code: &str, flow: &Flow) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Tokens {
            id_token: String,
        }
        let url: Url = self.token_url.parse()?;
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &flow.redirect_uri),
            ("code_verifier", &flow.verifier),
        ];
        let mut request = outbound::client(&url, ANSWER_TIME)?.post(url);
        // The client names itself in one place only. Okta refuses a request that has both.
        match &self.client_secret {
            Some(secret) => {
                // OAuth form-encodes both before they go into the header.
                let [id, secret] = [&self.client_id, secret].map(|text| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                });
                request = request.basic_auth(id, Some(secret));
            }
            None => form.push(("client_id", &self.client_id)),
        }
        // The parser's message is left out, because it may quote a token.
        let tokens = serde_json::from_str::<Tokens>(&outbound::text(request.form(&form)).await?);
        Ok(tokens.map_err(|_| anyhow::anyhow!("the answer has no `id_token`"))?.id_token)
    }
}
