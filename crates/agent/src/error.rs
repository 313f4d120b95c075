//! What a workload gets when its request cannot be served.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use partywall_tenancy::{Invalid, Payload, Problem};
use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A problem document on its way to the caller.
#[derive(Clone, Debug)]
pub(crate) struct Error(Box<Document>);

#[derive(Clone, Debug, Serialize)]
struct Document {
    #[serde(flatten)]
    problem: Problem,
    #[serde(flatten)]
    members: Map<String, Value>,
    /// Apart from the others, so that its numbers keep their digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Payload>,
}

impl Error {
    pub(crate) fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self::passed_on(Problem::new(status.as_u16(), code, detail))
    }

    /// The control plane's refusal, as it gave it.
    pub(crate) fn passed_on(problem: Problem) -> Self {
        Self(Box::new(Document { problem, members: Map::new(), result: None }))
    }

    /// Adds a member to the document.
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.members.insert(name.to_owned(), serde_json::json!(value));
        self
    }

    /// Adds what a step has recorded.
    pub(crate) fn with_result(mut self, result: Option<Payload>) -> Self {
        self.0.result = result;
        self
    }

    /// The link is down, or the control plane gave no answer. The same request may succeed later.
    pub(crate) fn paused(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "paused", detail)
    }

    /// The buffer or the disk has no room. The same request may succeed later.
    pub(crate) fn full(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "full", detail)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", "there is nothing at this address")
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", detail)
    }

    pub(crate) fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", detail)
    }

    pub(crate) fn too_large(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", detail)
    }

    pub(crate) fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", detail)
    }

    pub(crate) fn unauthenticated(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail)
    }

    pub(crate) fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.problem.fmt(f)
    }
}

impl std::error::Error for Error {}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.problem.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response =
            (status, [(CONTENT_TYPE, Problem::CONTENT_TYPE)], axum::Json(self.0)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => (RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
