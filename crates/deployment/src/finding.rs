//! What a check of a deployment reports. These types serialise as the JSON output.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// Whether there is no finding at all.
    pub valid: bool,
    pub tenants: usize,
    pub instances: usize,
    pub data_planes: usize,
    pub hookdeck_objects: usize,
    /// In the order of the files' text.
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub location: Location,
    pub severity: Severity,
    pub rule: Rule,
    pub message: String,
}

impl Finding {
    pub(crate) fn new(location: Location, rule: Rule, message: impl ToString) -> Self {
        let severity = match rule {
            Rule::SharedHost | Rule::HookdeckNotExamined => Severity::Review,
            _ => Severity::Error,
        };
        // Names come from files, and must not reach a terminal as control codes.
        let message = message.to_string().replace(char::is_control, "\u{fffd}");
        Self { location, severity, rule, message }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}[{}] {}", self.location, self.severity, self.rule, self.message)
    }
}

/// Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Location {
    pub file: Arc<str>,
    pub line: u64,
    pub column: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// The files do not settle it.
    Review,
    Error,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Rule {
    Duplicate,
    NoInstance,
    NoAllowFrom,
    OneTenantOnly,
    WrongOperator,
    AirGappedManaged,
    AirGapBreached,
    BadEndpoint,
    SharedDataPlane,
    SharedEndpoint,
    SharedHost,
    SharedNetwork,
    SharedSource,
    SharedConnection,
    SharedDestination,
    SharedCredential,
    HookdeckUnresolved,
    HookdeckNotExamined,
    CannotRender,
}
