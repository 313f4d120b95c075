//! Why a request was not served, and what the caller is told of a token's or the database's errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use partywall_listener::{Rejection, UploadError};
use partywall_store::TokenError;
use partywall_tenancy::{BodyError, Invalid, Problem};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`Rejection`] that `?` also makes from the errors of the store, which the agent does not link.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Rejection);

macro_rules! as_rejection {
    (fn $($name:ident),*; From $($source:ty),*) => {
        impl Error {$(
            pub fn $name(detail: impl Into<String>) -> Self {
                Self(Rejection::$name(detail))
            }
        )*}
        $(impl From<$source> for Error {
            fn from(source: $source) -> Self {
                Self(source.into())
            }
        })*
    };
}

as_rejection! {
    fn malformed, unauthenticated, forbidden, conflict, invalid, too_many, unavailable;
    From Rejection, Invalid, BodyError, UploadError
}

impl Error {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self(Rejection::new(status, code, detail))
    }

    pub fn not_found() -> Self {
        Self(Rejection::not_found())
    }

    #[must_use]
    pub fn retry_after(self, seconds: u32) -> Self {
        Self(self.0.retry_after(seconds))
    }

    #[must_use]
    pub(crate) fn signed(self, signatures: Vec<String>) -> Self {
        Self(Problem { signatures, ..self.problem().clone() }.into())
    }

    pub(crate) fn moving() -> Self {
        let detail = "the tenant is moving, or has moved to another cell";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "moving", detail).retry_after(0)
    }

    pub(crate) fn one_tenant_only() -> Self {
        Self::conflict(
            "a self-operated control plane has exactly one tenant; for more, start a new one with --pooled",
        )
    }

    /// Logs the cause, which the caller is not told.
    pub fn internal(cause: impl Into<anyhow::Error>) -> Self {
        tracing::error!("{:#}", cause.into());
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "internal error; the server's log has the cause, under this request's id",
        )
    }

    pub fn problem(&self) -> &Problem {
        self.0.problem()
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        error.0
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
        self.0.into_response()
    }
}
