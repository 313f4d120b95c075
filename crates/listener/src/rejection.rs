//! What a request gets from either plane when it cannot be served.

use std::fmt;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use partywall_tenancy::{BodyError, Invalid, Payload, Problem};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::UploadError;

/// A problem document on its way to the caller.
#[derive(Clone, Debug)]
pub struct Rejection(Box<Document>);

#[derive(Clone, Debug, Serialize)]
struct Document {
    #[serde(flatten)]
    problem: Problem,
    #[serde(flatten)]
    members: Map<String, Value>,
    /// Apart from the others, so that its numbers keep their digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Payload>,
    #[serde(skip)]
    retry_after: Option<u32>,
}

impl Rejection {
    /// `code` is the problem's stable name: a few hyphenated words.
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Problem::new(status.as_u16(), code, detail).into()
    }

    pub fn problem(&self) -> &Problem {
        &self.0.problem
    }

    /// Adds a member to the document.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.members.insert(name.to_owned(), serde_json::json!(value));
        self
    }

    /// Adds what a step has recorded.
    #[must_use]
    pub fn with_result(mut self, result: Option<Payload>) -> Self {
        self.0.result = result;
        self
    }

    /// Adds a `Retry-After` header.
    #[must_use]
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.0.retry_after = Some(seconds);
        self
    }

    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", detail)
    }

    pub fn unauthenticated(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    /// The same answer whether the thing does not exist or is another tenant's.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", "there is nothing at this address")
    }

    pub fn method_not_allowed() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", "see the Allow header")
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", detail)
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", detail)
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", detail)
    }

    /// The caller's share of something is in use for now.
    pub fn too_many(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too-many-requests", detail).retry_after(1)
    }

    /// The control plane cannot use its database for now.
    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail).retry_after(1)
    }

    /// The agent's link is down, or the control plane gave no answer.
    pub fn paused(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "paused", detail).retry_after(1)
    }

    /// The agent's buffer or disk has no room for now.
    pub fn full(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "full", detail).retry_after(1)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.problem.fmt(f)
    }
}

impl std::error::Error for Rejection {}

impl From<Problem> for Rejection {
    fn from(problem: Problem) -> Self {
        Self(Box::new(Document { problem, members: Map::new(), result: None, retry_after: None }))
    }
}

impl From<Invalid> for Rejection {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.to_string())
    }
}

impl From<BodyError> for Rejection {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Invalid(_) => Self::invalid(error.to_string()),
            BodyError::Malformed(_) => Self::malformed(error.to_string()),
        }
    }
}

impl From<UploadError> for Rejection {
    fn from(error: UploadError) -> Self {
        let detail = error.to_string();
        match error {
            UploadError::TooLarge => Self::too_large(detail),
            UploadError::TooSlow => Self::new(StatusCode::REQUEST_TIMEOUT, "too-slow", detail),
            UploadError::NoRoom => Self::too_many(detail),
            UploadError::Broken(_) => Self::malformed(detail),
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Document { problem, retry_after, .. } = &*self.0;
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response =
            (status, [(CONTENT_TYPE, Problem::CONTENT_TYPE)], axum::Json(&self.0)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(seconds) = *retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}
