//! The parts of a request, refused with problem documents.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use partywall_listener::UploadError;
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{BodyError, read_request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use uuid::Uuid;

use crate::{Error, Result};

/// A JSON body, whatever its `Content-Type`. An empty one is `{}`.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|refused| Error::malformed(refused.body_text()))?;
        Ok(Self(read_request(&bytes)?))
    }
}

impl From<UploadError> for Error {
    fn from(error: UploadError) -> Self {
        let (status, code) = error.kind();
        Self::new(status, code, error.to_string())
    }
}

impl From<BodyError> for Error {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Invalid(_) => Self::invalid(error.to_string()),
            BodyError::Malformed(_) => Self::malformed(error.to_string()),
        }
    }
}

/// The id in the path. Text that cannot be one names nothing.
#[derive(IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub(crate) struct Id(pub(crate) Uuid);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| Error::not_found())
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    pub(crate) limit: Option<usize>,
    /// The `next` of an earlier page.
    pub(crate) after: Option<String>,
}

pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|refused| Error::malformed(refused.body_text()))
    }
}

#[derive(IntoParams)]
#[into_params(names("Idempotency-Key"), parameter_in = Header)]
pub(crate) struct IdempotencyKey(pub(crate) Option<String>);

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(value) = parts.headers.get("idempotency-key") else { return Ok(Self(None)) };
        let key = str::from_utf8(value.as_bytes())
            .map_err(|_| Error::invalid("`Idempotency-Key` must be UTF-8"))?;
        check_name("Idempotency-Key", key)?;
        Ok(Self(Some(key.to_owned())))
    }
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok())
}

pub(crate) fn traceparent(headers: &HeaderMap) -> Option<String> {
    header(headers, "traceparent").and_then(partywall_tenancy::traceparent)
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
