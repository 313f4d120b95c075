//! How a data plane finds out that the control plane has lost what it acknowledged.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// An audit record, by its number and the first eight bytes of its hash.
///
/// An answer's [`HEADER`](Self::HEADER) names the record of its transaction. A request's names the latest that its sender has had,
/// and is refused with [`Problem::GONE_BACK`](crate::Problem::GONE_BACK) if the control plane no longer has that record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mark {
    pub sequence: i64,
    pub hash: [u8; 8],
}

impl Mark {
    pub const HEADER: &str = "partywall-mark";
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.sequence, u64::from_be_bytes(self.hash))
    }
}

impl FromStr for Mark {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = |(sequence, hash): (&str, &str)| {
            Some(Self {
                sequence: sequence.parse().ok()?,
                hash: u64::from_str_radix(hash, 16).ok()?.to_be_bytes(),
            })
        };
        text.split_once('-')
            .and_then(read)
            .ok_or_else(|| Invalid::new(Self::HEADER, "must be as an earlier answer gave it"))
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        mark.to_string()
    }
}

impl TryFrom<String> for Mark {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}
