//! Who may call a listener for workloads, and how much they may have under way.

use std::path::Path;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use partywall_listener::{Budget, Connections, Listener, Upload};
use partywall_tenancy::limits::BODY_BYTES;

use super::{bearer, header};
use crate::link::is_loopback;
use crate::secret::Secret;
use crate::{Error, Result};

const SHORTEST_LOCAL_TOKEN: usize = 16;
/// Of the large bodies that workloads have under way.
const BODIES_BYTES: usize = 32 << 20;

/// What workloads may have under way. It leaves connections for `/healthz` and the edge.
#[derive(Clone)]
struct Share {
    requests: Budget,
    bodies: Budget,
}

pub(crate) struct LocalAccess {
    pub(crate) token: Option<Secret>,
    share: Share,
}

impl LocalAccess {
    /// Opens the port, which is on loopback unless there is a token.
    pub(crate) async fn bind(
        address: &str,
        token_file: Option<&Path>,
        connections: &Connections,
    ) -> anyhow::Result<(Self, Listener)> {
        let token = token_file.map(read_token).transpose()?;
        let socket = bind(address, connections).await?;
        let address = socket.address()?;
        ensure!(
            address.ip().is_loopback() || token.is_some(),
            "{address} is not loopback, so workloads need a token: give --local-token-file"
        );
        let requests = Budget::new(connections.capacity() * 3 / 4);
        Ok((Self { token, share: Share { requests, bodies: Budget::new(BODIES_BYTES) } }, socket))
    }

    pub(crate) fn protect<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        routes
            .route_layer(from_fn_with_state(self.share.clone(), admit))
            .route_layer(DefaultBodyLimit::max(BODY_BYTES))
            .route_layer(from_fn_with_state(self.token.clone(), guard))
    }
}

pub(crate) async fn bind(address: &str, connections: &Connections) -> anyhow::Result<Listener> {
    let listener = Listener::bind(address, None, connections).await;
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn read_token(path: &Path) -> anyhow::Result<Secret> {
    let token = Secret::read(path)?;
    ensure!(
        token.expose().len() >= SHORTEST_LOCAL_TOKEN,
        "{}: a local token has at least {SHORTEST_LOCAL_TOKEN} characters",
        path.display()
    );
    Ok(token)
}

async fn guard(
    State(token): State<Option<Secret>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let headers = request.headers();
    match token {
        Some(token) if !bearer(headers).is_some_and(|offered| token.is(offered)) => {
            Err(Error::unauthenticated("send the local token as `Authorization: Bearer TOKEN`"))
        }
        None if from_elsewhere(headers) => Err(Error::forbidden(
            "without a local token, a request must have a loopback `Host` and no `Origin` header",
        )),
        _ => Ok(next.run(request).await),
    }
}

async fn admit(State(share): State<Share>, request: Request, next: Next) -> Result<Response> {
    let _place = share
        .requests
        .try_one()
        .ok_or_else(|| Error::too_many("too many requests are under way"))?;
    let (request, body) = request.into_parts();
    let (body, _room) = Upload::start(body).await?.finish(Some(&share.bodies)).await?;
    Ok(next.run(Request::from_parts(request, body.into())).await)
}

/// A web page can make a browser on this machine call loopback, under its own name or across origins.
fn from_elsewhere(headers: &HeaderMap) -> bool {
    let is_local = |host| format!("http://{host}").parse().is_ok_and(|url| is_loopback(&url));
    headers.contains_key(ORIGIN) || !header(headers, HOST.as_str()).is_none_or(is_local)
}
