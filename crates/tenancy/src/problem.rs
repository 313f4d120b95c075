//! Errors on the wire.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An RFC 9457 problem document.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error,
)]
#[serde(default)]
#[error("{detail}")]
pub struct Problem {
    /// `urn:partywall:problem:` and the [`code`](Self::code).
    #[serde(rename = "type")]
    pub problem_type: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// With [`Problem::TENANT_MOVED`]: the [`Whereabouts`](crate::Whereabouts) of the tenant, signed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
}

impl Problem {
    pub const CONTENT_TYPE: &str = "application/problem+json";
    /// The code of a 401 that `POST /v1/credentials/renew` may cure.
    pub const TOKEN_EXPIRED: &str = "token-expired";
    /// The code of a 421 from a cell that the tenant has left.
    pub const TENANT_MOVED: &str = "tenant-moved";
    /// The code of a 410 for a tenant that the operator has offboarded.
    pub const OFFBOARDED: &str = "offboarded";
    /// The control plane lacks the record that the request's [`Mark`](crate::Mark) names, as after a restore.
    pub const GONE_BACK: &str = "gone-back";

    const PREFIX: &str = "urn:partywall:problem:";

    /// `code` is a few hyphenated words, and also gives the title.
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        let mut title = code.replace('-', " ");
        if let Some(initial) = title.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        Self {
            problem_type: format!("{}{code}", Self::PREFIX),
            title,
            status,
            detail: detail.into(),
            signatures: Vec::new(),
        }
    }

    /// The stable name of this kind of problem.
    pub fn code(&self) -> &str {
        self.problem_type.strip_prefix(Self::PREFIX).unwrap_or(&self.problem_type)
    }
}
