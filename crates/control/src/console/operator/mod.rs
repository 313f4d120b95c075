//! The operator's pages, which only read, and the part of the operator's API that lets people in.

mod links;
mod proof;
mod providers;
mod retention;
mod sign_in;
mod tenants;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use maud::html;
use utoipa_axum::router::OpenApiRouter;

pub use self::links::SignInLinks;
use super::Section;
use super::browser::{self, FormToken};
use super::view::{Frame, doorway};
use crate::http::extract::bearer;
use crate::record::digest;
use crate::{Contact, Error, Fleet, Operator};

const HOME: &str = "/operator";

/// Where the two consoles are, and the operator's token. The operator's router needs it as an extension.
#[derive(Clone)]
pub(crate) struct Door {
    tenant_url: Arc<str>,
    operator_url: Arc<str>,
    token: Arc<str>,
}

impl Door {
    /// `listening` is the address of `--operator-listen`.
    pub(crate) fn new(contact: &Contact, listening: Option<&str>) -> Self {
        Self {
            tenant_url: contact.url.as_str().into(),
            operator_url: listening.unwrap_or(&contact.operator_url).into(),
            token: contact.operator_token.as_str().into(),
        }
    }

    fn takes(&self, token: &str) -> bool {
        digest(token.as_bytes()) == digest(self.token.as_bytes())
    }

    /// What is stored of a link or a session. A new operator's token so ends them all.
    fn digest(&self, secret: &str) -> Vec<u8> {
        digest(browser::derive(&[&self.token, secret]).as_bytes()).into()
    }
}

/// Routes that go behind the operator's token.
pub(crate) fn api() -> OpenApiRouter<Operator> {
    links::routes().merge(providers::routes())
}

#[derive(Clone)]
struct Site {
    operator: Operator,
    sections: Arc<[Section]>,
}

pub(crate) fn router(operator: &Operator, fleet: Option<&dyn Fleet>) -> Router<Operator> {
    let mut pages = vec![(tenants::SECTION, get(tenants::list))];
    pages.extend(fleet.map(Fleet::pages).unwrap_or_default());
    pages.extend([
        (retention::SWEEPS, get(retention::sweeps)),
        (retention::ERASURES, get(retention::erasures)),
        (proof::SECTION, get(proof::show)),
    ]);
    let site =
        Site { operator: operator.clone(), sections: pages.iter().map(|page| page.0).collect() };
    let home = get(async || Redirect::to(tenants::SECTION.path));
    let pages = (pages.into_iter())
        .fold(Router::new(), |router, (section, page)| router.route(section.path, page))
        .route(proof::REPORT, get(proof::download))
        .route("/operator/sign-out", post(sign_in::sign_out))
        .route("/operator/{*unknown}", get(async || Error::not_found()))
        .route_layer(from_fn_with_state(site, visit));
    let door = sign_in::routes().route_layer(map_response(doorway));
    browser::protect(
        pages
            .merge(door)
            .route("/", home.clone())
            .route(HOME, home.clone())
            .route("/operator/", home),
    )
}

async fn visit(
    State(site): State<Site>,
    Extension(door): Extension<Door>,
    request: Request,
    next: Next,
) -> Response {
    let (request, body) = request.into_parts();
    let (form, has_session) = match bearer(&request.headers) {
        Ok(token) if door.takes(token) => (FormToken::of(token), false),
        _ => match sign_in::session(&site.operator, &door, &request).await {
            Ok(Some(secret)) => (FormToken::of(&secret), true),
            Ok(None) => return doorway(sign_in::demand(&request)).await,
            Err(error) => return doorway(error.into_response()).await,
        },
    };
    let frame = Frame {
        home: HOME,
        owner: ("Operator".into(), door.tenant_url.to_string()),
        sections: site.sections.iter().map(|section| (*section, None)).collect(),
        visitor: html! { span.muted { "Version " (env!("CARGO_PKG_VERSION")) } },
        sign_out: has_session.then(|| form.clone()),
        path: request.uri.path().to_owned(),
    };
    let response = match form.admit(request, body).await {
        Ok(request) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    frame.around(response).await
}
