//! The parts of a request, refused with problem documents.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use partywall_tenancy::{BodyError, read_request};
use serde::de::DeserializeOwned;

use crate::gate::account;
use crate::{Error, Result};

/// A JSON body, whatever its `Content-Type`. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse(&account::body(request.into_body()).await?).map(Self)
    }
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    read_request(bytes).map_err(|error| match error {
        BodyError::Invalid(_) => Error::invalid(error.to_string()),
        BodyError::Malformed(_) => Error::malformed(error.to_string()),
    })
}

fn cause(refused: &dyn std::error::Error) -> String {
    let mut message = refused.source().unwrap_or(refused).to_string();
    message.truncate(message.floor_char_boundary(500));
    message
}

/// The path's parameters. One that cannot be an id names nothing.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| Error::not_found())
    }
}

/// The query string.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|refused| Error::malformed(cause(&refused)))
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str> {
    let credentials =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Error::unauthenticated("send the header `Authorization: Bearer TOKEN`")),
    }
}
