//! A tenant's pages. Each reads through the API's own [`Caller`], so it shows what the API would.

mod approvals;
mod audit;
mod audit_record;
mod chart;
mod data_planes;
mod drawing;
mod events;
mod graph_list;
mod graphs;
mod layout;
mod oidc;
mod registry;
mod retention;
mod session;
mod sign_in;
mod steps;
mod tasks;
mod timeline;
mod triggers;
mod usage;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use maud::html;

pub(crate) use self::approvals::path as approval_path;
pub(crate) use self::graphs::path as graph_path;
pub(super) use self::oidc::redirect_uri;
use super::Section;
use super::browser::{self, FormToken};
use super::view::{Frame, doorway};
use crate::gate::{Action, Caller, Mark, Profile};
use crate::http::extract::bearer;
use crate::plane::Plane;
use crate::{Error, Result};

const HOME: &str = "/console";

/// Each is listed for the roles that have its action.
const SECTIONS: &[(Section, Action)] = &[
    (graphs::SECTION, Action::TaskGraphRead),
    (approvals::SECTION, Action::ApprovalRead),
    (triggers::SECTION, Action::TriggerRead),
    (events::SECTION, Action::EventRead),
    (audit::SECTION, Action::AuditRead),
    (registry::SECTION, Action::DefinitionRead),
    (usage::SECTION, Action::UsageRead),
    (data_planes::SECTION, Action::DataPlaneRead),
    (retention::SECTION, Action::RetentionRead),
];

pub(crate) fn router(plane: &Plane) -> Router<Plane> {
    let home = get(async || Redirect::to(graphs::SECTION.path));
    let pages = Router::new()
        .merge(approvals::routes())
        .merge(audit::routes())
        .merge(data_planes::routes())
        .merge(events::routes())
        .merge(graphs::routes())
        .merge(registry::routes())
        .merge(retention::routes())
        .merge(steps::routes())
        .merge(tasks::routes())
        .merge(triggers::routes())
        .merge(usage::routes())
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/{*unknown}", get(async || Error::not_found()))
        .route_layer(from_fn_with_state(plane.clone(), visit));
    let door = sign_in::routes().merge(oidc::routes()).route_layer(map_response(doorway));
    browser::protect(
        pages
            .merge(door)
            .route("/", home.clone())
            .route(HOME, home.clone())
            .route("/console/", home),
    )
}

/// Somebody who is signed in, or who sent a bearer token.
#[derive(Clone, FromRequestParts)]
#[from_request(via(Extension))]
struct Visitor {
    caller: Caller,
    profile: Arc<Profile>,
    form: FormToken,
    cookie: Option<String>,
}

impl Visitor {
    async fn of(plane: &Plane, request: &Parts) -> Result<Option<Self>> {
        let id = request.extensions.get().copied();
        // A proxy in front may use the header for a password of its own, so only `Bearer` counts.
        if let Ok(token) = bearer(&request.headers) {
            let caller = Caller::authenticate(plane, token, id).await?;
            let profile = caller.standing_for(Action::SessionRead).await?;
            return Ok(Some(Self { caller, profile, form: FormToken::of(token), cookie: None }));
        }
        let Some(cookie) = session::slot(plane, "session")?.read(&request.headers) else {
            return Ok(None);
        };
        let caller = Caller::of_session(plane, &cookie, id).await?;
        let profile = caller.in_session(&cookie).await?;
        Ok(Some(Self { caller, profile, form: FormToken::of(&cookie), cookie: Some(cookie) }))
    }

    async fn may(&self, action: Action, resource: &str) -> bool {
        self.caller.may(&self.profile, action, resource).await
    }

    async fn frame(&self, path: String) -> Frame {
        let (principal, role) = (&self.profile.principal, self.profile.role);
        let mut sections = Vec::new();
        let is_narrowed = principal.scope().is_narrowed();
        let is_open = |action: Action| {
            action.roles().contains(&role) && !(is_narrowed && action.is(Mark::Whole))
        };
        for (section, action) in SECTIONS.iter().filter(|(_, it)| is_open(*it)) {
            let counts = *action == Action::ApprovalRead;
            sections.push((*section, if counts { approvals::waiting(self).await } else { None }));
        }
        let scope = match &principal.scope().business_instance_id {
            Some(instance) => format!("Only {instance}"),
            None => principal.tenant().to_string(),
        };
        Frame {
            home: HOME,
            owner: (self.profile.tenant.name.clone(), scope),
            sections,
            visitor: html! {
                strong title=(principal.subject()) { (principal.subject()) }
                span.muted { (role) }
            },
            sign_out: self.cookie.as_ref().map(|_| self.form.clone()),
            path,
        }
    }
}

async fn visit(State(plane): State<Plane>, request: Request, next: Next) -> Response {
    let (mut request, body) = request.into_parts();
    let visitor = match Visitor::of(&plane, &request).await {
        Ok(Some(visitor)) => visitor,
        Err(error) if !sign_in::ENDS_A_SESSION.iter().any(|it| *it == error.problem().status) => {
            return doorway(error.into_response()).await;
        }
        outcome => return doorway(sign_in::demand(&plane, &request, outcome.err()).await).await,
    };
    let path = request.uri.path().to_owned();
    request.extensions.insert(visitor.clone());
    let response = match visitor.form.admit(request, body).await {
        Ok(request) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if response.status().is_redirection() {
        return response;
    }
    visitor.frame(path).await.around(response).await
}
