//! The sign-in page, and opening a one-time link.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use maud::html;
use partywall_page::{Tone, code_block, notice};
use partywall_store::KeyRing;
use partywall_tenancy::{InstanceId, Role, Scope, TenantId};
use serde::Deserialize;

use super::session::{self, Person};
use super::{HOME, oidc};
use crate::audit::Entry;
use crate::console::parts::typed;
use crate::console::view::{confirm_link, sentence, spent_link};
use crate::console::{SESSION_SECONDS, View, browser};
use crate::http::observe::RequestId;
use crate::identity::credentials;
use crate::plane::Plane;
use crate::record::{Record, digest, record};
use crate::{Error, NewCredential, Path, Query, Result};

/// The session is unknown, or its tenant has been offboarded or has moved.
pub(super) const ENDS_A_SESSION: [StatusCode; 3] =
    [StatusCode::UNAUTHORIZED, StatusCode::GONE, StatusCode::MISDIRECTED_REQUEST];

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route("/console/sign-in", get(show))
        .route("/console/link/{tenant}/{secret}", get(open_link).post(open_link))
}

#[derive(Deserialize)]
struct Choice {
    tenant: Option<String>,
    next: Option<String>,
}

async fn show(State(plane): State<Plane>, choice: Query<Choice>, request: Parts) -> Result<View> {
    page(&plane, &request, &choice.0, None).await
}

/// The sign-in page, in place of one that needs it.
pub(super) async fn demand(plane: &Plane, request: &Parts, refusal: Option<Error>) -> Response {
    let choice = Choice { tenant: None, next: browser::wanted(request) };
    let problem = refusal.as_ref().map(Error::problem);
    let status =
        problem.and_then(|it| it.status.try_into().ok()).unwrap_or(StatusCode::UNAUTHORIZED);
    let why = problem.map(|problem| match status {
        StatusCode::UNAUTHORIZED => "your session or token is no longer valid",
        _ => problem.detail.as_str(),
    });
    let jar = session::slot(plane, "wanted").ok().map(|slot| slot.keep_wanted(request));
    page(plane, request, &choice, why).await.map(|page| (status, jar, page)).into_response()
}

async fn page(plane: &Plane, request: &Parts, choice: &Choice, why: Option<&str>) -> Result<View> {
    let (only, named) = (plane.only_tenant.get(), typed(choice.tenant.as_ref()));
    let remembered = session::slot(plane, "tenant")?.read(&request.headers);
    let written = named.or(remembered.as_deref());
    let tenant = only.cloned().or_else(|| written?.parse().ok());
    let next = browser::landing(HOME, choice.next.as_deref());
    let providers = match &tenant {
        Some(tenant) => oidc::offers(plane, tenant, next).await?,
        None => Vec::new(),
    };
    let command = match (only, &tenant) {
        (Some(_), _) => "partywall console".to_owned(),
        (None, tenant) => {
            format!("partywall console --tenant {}", tenant.as_ref().map_or("ID", TenantId::as_str))
        }
    };
    let body = html! {
        @if let Some(why) = why { (notice(Tone::Warn, sentence(why))) }
        @if named.is_some() && providers.is_empty() {
            // The same words whether or not there is such a tenant.
            (notice(Tone::Warn, "No identity provider is set up for this tenant ID."))
        }
        @if !providers.is_empty() {
            div.choices {
                @for (name, address) in &providers {
                    a.button.primary href=(address) { "Continue with " bdi { (name) } }
                }
            }
        }
        @if only.is_none() {
            form method="get" action="/console/sign-in" {
                input type="hidden" name="next" value=(next);
                label {
                    "Tenant ID"
                    input name="tenant" value=[written] required autocapitalize="none" spellcheck="false";
                }
                @if providers.is_empty() {
                    button.primary { "Find my identity provider" }
                } @else {
                    button { "Change tenant" }
                }
            }
        }
        p.muted {
            @if only.is_some() && providers.is_empty() { "Ask" } @else { "Or ask" }
            " your operator for a one-time link. This command prints one:"
        }
        (code_block(&command))
    };
    Ok(View::new("Sign in", body))
}

record! {
    Link {
        subject: Option<String>,
        role: Role,
        business_instance_id: Option<InstanceId>,
        domain_packs: Option<Vec<String>>,
    }
}

async fn open_link(
    State(plane): State<Plane>,
    Path((tenant, secret)): Path<(TenantId, String)>,
    Extension(id): Extension<RequestId>,
    request: Parts,
) -> Result<Response> {
    const FIND: &str = "
        SELECT FROM identity.sign_in_links WHERE tenant_id = $1 AND digest = $2 AND expires_at > now()";
    const SPEND: &str =
        "DELETE FROM identity.sign_in_links WHERE tenant_id = $1 AND digest = $2 RETURNING *";
    let digest = digest(secret.as_bytes());
    if plane.verifier.look_up(&plane.pool, &tenant, FIND, &[&&digest[..]]).await?.is_empty() {
        return Ok(spent_link(HOME));
    }
    if !browser::is_deliberate(&request) {
        return Ok(confirm_link(html! { "the tenant " code { (tenant) } }).into_response());
    }

    let keys = plane.keys.current();
    let mut transaction = plane.pool.begin(&keys.act_for(tenant.clone(), "console")).await?;
    let Some(link) = Link::all(&transaction.query(SPEND, &[&&digest[..]]).await?)?.pop() else {
        return Ok(spent_link(HOME));
    };
    let Link { subject, role, business_instance_id, domain_packs } = link;
    let lifetime_seconds = Some(SESSION_SECONDS);
    let new = NewCredential { role, subject, business_instance_id, domain_packs, lifetime_seconds };
    let mut entry = Entry {
        reason: "a sign-in link was opened".into(),
        request_id: Some(id.0),
        ..Entry::new("operator", "credential.issue", "")
    };
    let credential =
        credentials::issue(&mut transaction, &mut entry, &keys, &new, Vec::new()).await?.credential;
    entry.commit(transaction).await?;

    let mut scope = Scope::from(tenant);
    (scope.business_instance_id, scope.domain_packs) = (new.business_instance_id, new.domain_packs);
    let person = Person {
        iss: KeyRing::ISSUER,
        sub: &credential.subject,
        jti: credential.id,
        scope: &scope,
    };
    Ok(session::slot(&plane, "wanted")?.land(
        session::start(&plane, &person, id).await?,
        HOME,
        &request,
    ))
}
