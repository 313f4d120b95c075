//! The parts of a request, refused with problem documents.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use partywall_tenancy::read_request;
use serde::de::DeserializeOwned;

use crate::Rejection;

/// A router's state, which knows whose share of memory a body counts against.
pub trait ReadBody: Send + Sync {
    fn read(body: axum::body::Body) -> impl Future<Output = Result<Bytes, Rejection>> + Send;
}

impl<S: ReadBody> ReadBody for Arc<S> {
    async fn read(body: axum::body::Body) -> Result<Bytes, Rejection> {
        S::read(body).await
    }
}

/// A JSON body, whatever its `Content-Type`. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: ReadBody> FromRequest<S> for Body<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, _: &S) -> Result<Self, Rejection> {
        Ok(Self(read_request(&S::read(request.into_body()).await?)?))
    }
}

/// The path's parameters. One that cannot be an id names nothing.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Rejection> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| Rejection::not_found())
    }
}

/// The query string.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|refused| Rejection::malformed(cause(&refused)))
    }
}

fn cause(refused: &dyn std::error::Error) -> String {
    let mut message = refused.source().unwrap_or(refused).to_string();
    message.truncate(message.floor_char_boundary(500));
    message
}

/// The token in `Authorization: Bearer TOKEN`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let credentials = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
