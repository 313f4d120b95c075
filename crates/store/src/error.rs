use tokio_postgres::error::SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the database could not be used. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("invalid database URL: {0}")]
    Url(String),
    #[error("cannot connect to {endpoint}")]
    Connect { endpoint: String, source: tokio_postgres::Error },
    #[error("no database login is in force: {0}")]
    Lease(String),
    #[error("the database did not answer in time")]
    TimedOut,
    #[error("every database connection is in use")]
    Busy,
    #[error("an earlier statement of this transaction failed")]
    Aborted,
    #[error(transparent)]
    Statement(#[from] tokio_postgres::Error),
}

impl Error {
    /// The server's code for a statement that it refused.
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Statement(error) => error.code(),
            _ => None,
        }
    }

    /// Whether the same work may succeed later: the server is down, read-only, full or contended.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Lease(_) | Self::TimedOut | Self::Busy => true,
            Self::Url(_) | Self::Aborted => false,
            Self::Statement(error) => match error.code() {
                Some(code) => ["08", "40", "53", "57", "58", "25006", "25P03", "55P03"]
                    .iter()
                    .any(|class| code.code().starts_with(class)),
                None => {
                    error.is_closed()
                        || std::error::Error::source(error)
                            .is_some_and(|e| e.is::<std::io::Error>())
                }
            },
        }
    }
}
