//! The edge. Deliveries come in on a listener of their own, so that exposing it exposes nothing else.
//!
//! A source is known by its address and its credential. Nothing in a delivery chooses the tenant.

mod cloudevents;
mod hookdeck;
pub(crate) mod outpost;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Extension, Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use partywall_listener::{Budget, Upload};
use partywall_tenancy::Payload;
use serde::{Deserialize, Serialize};

use crate::events::{self, NewEvent, Submission, Taken};
use crate::http::{bearer, header};
use crate::journal::{Repeat, to_json};
use crate::secret::{Digest, Secret, digest};
use crate::{Agent, Error, Result};

/// Hookdeck keeps an event, and so can send it again, for at most 30 days.
const DELIVERY_MEMORY: SignedDuration = SignedDuration::from_hours(31 * 24);
/// Of the large deliveries that one source has under way.
const SOURCE_BYTES: usize = 16 << 20;

/// Each source has a budget of its own. Those who are plainly no source share one.
struct Budgets {
    sources: BTreeMap<String, Budget>,
    strangers: Budget,
}

#[derive(Default)]
pub(crate) struct Edge {
    sources: BTreeMap<String, Source>,
    outpost: Option<outpost::Outpost>,
}

impl Edge {
    pub(crate) fn receives(&self) -> bool {
        !self.sources.is_empty()
    }
}

struct Source {
    name: String,
    kind: Kind,
    credential: Credential,
    /// What its deliveries call it.
    outside_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Hookdeck,
    CloudEvents,
}

enum Credential {
    Token(Secret),
    Signature { secret: Secret, header: String },
}

impl Credential {
    fn secret(&self) -> &Secret {
        let (Self::Token(secret) | Self::Signature { secret, .. }) = self;
        secret
    }

    /// What can be told without the body.
    fn may_verify(&self, headers: &HeaderMap) -> bool {
        match self {
            Self::Token(_) => self.verifies(headers, &[]),
            Self::Signature { header: name, .. } => {
                headers.contains_key(name) || headers.contains_key(format!("{name}-2"))
            }
        }
    }

    fn verifies(&self, headers: &HeaderMap, body: &[u8]) -> bool {
        match self {
            Self::Token(token) => bearer(headers).is_some_and(|offered| token.is(offered)),
            Self::Signature { secret, header: name } => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
                // While a secret is being rotated, the second header has the other one's signature.
                [name, &format!("{name}-2")]
                    .into_iter()
                    .filter_map(|name| BASE64_STANDARD.decode(header(headers, name)?).ok())
                    .any(|signature| hmac::verify(&key, body, &signature).is_ok())
            }
        }
    }
}

/// An event from outside, and the digest by which its sender tells it from others.
struct Arrival {
    identity: Digest,
    event: NewEvent,
}

/// A body as a member of an event's data: as JSON if it is that, and otherwise unchanged in Base64.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Data(Payload),
    DataBase64(String),
}

impl Content {
    fn of(body: &[u8]) -> Self {
        serde_json::from_slice(body)
            .map_or_else(|_| Self::DataBase64(BASE64_STANDARD.encode(body)), Self::Data)
    }

    /// The attributes and this content, as one object.
    fn beside(self, attributes: &impl Serialize) -> Payload {
        #[derive(Serialize)]
        struct Both<A> {
            #[serde(flatten)]
            attributes: A,
            #[serde(flatten)]
            content: Content,
        }
        Payload::parse(to_json(&Both { attributes, content: self }))
            .expect("serialised JSON parses")
    }
}

pub(crate) fn router(agent: Agent) -> Router {
    // Hookdeck forwards a webhook's method, and appends its path.
    let receive = post(receive).put(receive).patch(receive);
    let routes = Router::new()
        .route("/v1/edge/{source}", receive.clone())
        .route("/v1/edge/{source}/", receive.clone())
        .route("/v1/edge/{source}/{*path}", receive);
    let sources = agent.edge.sources.keys().map(|name| (name.clone(), Budget::new(SOURCE_BYTES)));
    let budgets = Budgets { sources: sources.collect(), strangers: Budget::new(SOURCE_BYTES) };
    crate::http::finish(routes.layer(Extension(Arc::new(budgets))), agent)
}

#[derive(Deserialize)]
struct Address {
    source: String,
}

async fn receive(
    State(agent): State<Agent>,
    address: Result<Path<Address>, PathRejection>,
    headers: HeaderMap,
    Extension(budgets): Extension<Arc<Budgets>>,
    body: Body,
) -> Result<(StatusCode, Json<Taken>)> {
    let source = (address.ok().and_then(|address| agent.edge.sources.get(&address.source)))
        .filter(|source| source.credential.may_verify(&headers));
    let budget = source.and_then(|it| budgets.sources.get(&it.name)).unwrap_or(&budgets.strangers);
    let (body, _room) = Upload::start(body).await?.finish(Some(budget)).await?;
    // One answer for both, so that a stranger cannot list the sources.
    let source =
        source.filter(|source| source.credential.verifies(&headers, &body)).ok_or_else(|| {
            Error::unauthenticated("no source of this tenant has this address and credential")
        })?;
    let arrivals = match source.kind {
        Kind::Hookdeck => vec![hookdeck::read(source, &headers, &body)?],
        Kind::CloudEvents => {
            cloudevents::read(source, &agent.journal.owner.tenant_id, &headers, &body)?
        }
    };
    let now = Timestamp::now();
    let submissions = arrivals.into_iter().map(|Arrival { identity, mut event }| {
        event.source = Some(format!("edge/{}", source.name));
        event.traceparent = event.traceparent.or_else(|| crate::http::traceparent(&headers));
        let repeat =
            Repeat { key: identity, fingerprint: digest(&[]), remembered: DELIVERY_MEMORY };
        Ok(Submission::new(&[event.seal(&agent.journal, now)?], Some(repeat)))
    });
    let ids = events::record(&agent, submissions.collect::<Result<_>>()?).await?;
    Ok((StatusCode::ACCEPTED, Json(Taken::EventIds(ids))))
}

fn foreign_source() -> Error {
    Error::new(
        StatusCode::FORBIDDEN,
        "foreign-source",
        "the delivery's source does not resolve to this tenant",
    )
}
