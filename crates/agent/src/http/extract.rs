//! The parts of a request that only the agent reads.

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use partywall_listener::{Path, ReadBody};
use partywall_tenancy::limits::{BODY_BYTES, check_name};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use crate::{Error, Result};

impl ReadBody for crate::Parts {
    /// [`LocalAccess`](super::LocalAccess) has already read it into the workloads' share.
    async fn read(body: Body) -> Result<Bytes> {
        to_bytes(body, BODY_BYTES).await.map_err(|error| Error::malformed(error.to_string()))
    }
}

/// The id in the path. Text that cannot be one names nothing.
#[derive(IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub(crate) struct Id(pub(crate) Uuid);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Path::from_request_parts(parts, state).await.map(|Path(id)| Self(id))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    pub(crate) limit: Option<usize>,
    /// The `next` of an earlier page.
    pub(crate) after: Option<String>,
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
