//! What a request gets when it cannot be served.

use std::fmt;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use partywall_listener::UploadError;
use partywall_store::TokenError;
use partywall_tenancy::{Invalid, Problem};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A problem document on its way to the caller.
#[derive(Clone, Debug)]
pub struct Error {
    problem: Box<Problem>,
    retry_after: Option<u32>,
}

impl Error {
    /// `code` is the problem's stable name: a few hyphenated words.
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self { problem: Box::new(Problem::new(status.as_u16(), code, detail)), retry_after: None }
    }

    /// Adds a `Retry-After` header.
    #[must_use]
    pub fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    #[must_use]
    pub(crate) fn signed(mut self, signatures: Vec<String>) -> Self {
        self.problem.signatures = signatures;
        self
    }

    pub(crate) fn moving() -> Self {
        let detail = "the tenant is moving, or has moved to another cell";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "moving", detail).retry_after(0)
    }

    /// The same answer whether the thing does not exist or is another tenant's.
    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", "there is nothing at this address")
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", detail)
    }

    pub(crate) fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", detail)
    }

    pub(crate) fn unauthenticated(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail)
    }

    pub(crate) fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", detail)
    }

    pub(crate) fn one_tenant_only() -> Self {
        Self::conflict(
            "a self-operated control plane has exactly one tenant; for more, start a new one with --pooled",
        )
    }

    /// The tenant's share of something is in use for now.
    pub(crate) fn too_many(detail: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too-many-requests", detail).retry_after(1)
    }

    pub(crate) fn unavailable(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail).retry_after(1)
    }

    /// Logs the cause, which the caller is not told.
    pub fn internal(cause: impl Into<anyhow::Error>) -> Self {
        tracing::error!("{:#}", cause.into());
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "the log has the cause, under this request's id",
        )
    }

    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(f)
    }
}

impl std::error::Error for Error {}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.to_string())
    }
}

impl From<UploadError> for Error {
    fn from(error: UploadError) -> Self {
        let (status, code) = error.kind();
        let retry_after = matches!(error, UploadError::NoRoom).then_some(1);
        Self { retry_after, ..Self::new(status, code, error.to_string()) }
    }
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Expired => {
                Self::new(StatusCode::UNAUTHORIZED, Problem::TOKEN_EXPIRED, error.to_string())
            }
            _ => Self::unauthenticated(error.to_string()),
        }
    }
}

impl From<partywall_store::Error> for Error {
    fn from(error: partywall_store::Error) -> Self {
        if error.is_transient() {
            tracing::warn!("{:#}", anyhow::Error::from(error));
            return Self::unavailable(
                "the database is busy or cannot be reached; try again shortly",
            );
        }
        if let partywall_store::Error::Statement(refused) = &error
            && let Some(raised) = refused.as_db_error()
        {
            // Our own triggers raise the first two, with messages that are meant for the caller.
            match raised.code().code() {
                "PW001" => return Self::moving(),
                "PW002" => return Self::conflict(raised.message()),
                "23503"
                    if raised.constraint().is_some_and(|it| it.contains("business_instance")) =>
                {
                    return Self::invalid(
                        "`business_instance_id` names no instance of this tenant",
                    );
                }
                _ => {}
            }
        }
        // Any other message may quote a row, so it is never passed on.
        match error.code().map_or("", |code| code.code()) {
            "23001" => Self::one_tenant_only(),
            "23503" => {
                Self::invalid("the request names an issuer, plan or object that does not exist")
            }
            "23505" => Self::conflict("one with this id or name exists already"),
            code if code.starts_with("22") => {
                Self::invalid("a value is out of range, or has a NUL character")
            }
            _ => Self::internal(error),
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        partywall_store::Error::from(error).into()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(CONTENT_TYPE, Problem::CONTENT_TYPE)], axum::Json(self.problem))
                .into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}
