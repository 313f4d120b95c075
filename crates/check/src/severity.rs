//! How much harm a leak does, and which findings fail a check.

use serde::{Deserialize, Serialize};

use crate::{Class, Finding};

/// Ordered from worst to least.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// A caller can join or act as another tenant, or reach a tenant's rows without signing in.
    Critical,
    /// It can read, change or delete another tenant's rows or values.
    High,
    /// It can add a row to another tenant, refer to one of its rows, or write shared rows.
    Medium,
    /// It can learn only whether something exists.
    #[default]
    Low,
}

impl std::str::FromStr for Severity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::Critical, Self::High, Self::Medium, Self::Low].into_iter();
        all.find(|own| own.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            format!("`{text}` is not a severity: write critical, high, medium or low")
        })
    }
}

impl Severity {
    /// Whether another tenant's rows or values are at stake.
    pub(crate) fn is_serious(self) -> bool {
        self <= Self::High
    }
}

/// What fails a check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threshold {
    /// The least severe leak that does.
    pub fail_on: Severity,
    /// Whether all that is unproven does too, and each broken conformance rule.
    pub strict: bool,
}

impl Threshold {
    pub fn fails(self, finding: &Finding) -> bool {
        match finding.class {
            Class::Leak => finding.weight <= self.fail_on,
            Class::Unproven | Class::Conformance => self.strict,
        }
    }
}
