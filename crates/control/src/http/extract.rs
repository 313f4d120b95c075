//! How the control plane reads bodies and tokens.

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use partywall_listener::{ReadBody, Rejection};

use crate::gate::account;
use crate::plane::Plane;
use crate::{Error, Operator, Result};

impl ReadBody for Plane {
    async fn read(body: Body) -> Result<Bytes, Rejection> {
        Ok(account::body(body).await?.into())
    }
}

impl ReadBody for Operator {
    async fn read(body: Body) -> Result<Bytes, Rejection> {
        Plane::read(body).await
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str> {
    partywall_listener::bearer(headers)
        .ok_or_else(|| Error::unauthenticated("send the header `Authorization: Bearer TOKEN`"))
}
