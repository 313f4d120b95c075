//! What a check reports. These types serialise as the JSON output.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Access, Assumption, Rule, Severity, model::Subject, report::Root};

/// The outcome of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// The worst verdict of any object.
    pub verdict: Verdict,
    /// Whether the check was ended early, so that nothing but its leaks is known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    pub model: ModelSummary,
    /// What was taken for granted in loading this source.
    pub assumptions: Vec<String>,
    /// What every proof takes for granted.
    pub premises: Vec<Premise>,
    /// Every relation and definer function.
    pub objects: Vec<Object>,
    /// One for each cause, the most serious first.
    pub findings: Vec<Finding>,
    /// What only the schema's author can settle.
    pub questions: Vec<Question>,
    /// What `partywall.toml` declares, and so what the verdict rests on.
    pub declarations: Vec<Declaration>,
    /// The obligations on things that are not among `objects`, such as sequences and roles.
    pub other_obligations: Vec<Obligation>,
    /// The findings before those of one cause are joined. Each is accepted on its own.
    #[serde(skip)]
    pub(crate) each: Vec<Finding>,
}

/// An [`Assumption`] with its text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Premise {
    pub name: Assumption,
    pub text: String,
}

/// Something that a schema cannot say.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Question {
    pub id: String,
    pub text: String,
    /// TOML for `partywall.toml` that answers "yes".
    pub declaration: String,
    #[serde(skip)]
    pub(crate) subjects: Vec<Subject>,
}

impl Question {
    /// The tables, values or roles that it is about.
    pub fn subjects(&self) -> impl ExactSizeIterator<Item = &str> {
        self.subjects.iter().map(|(_, subject)| subject.as_str())
    }
}

/// One thing that the schema's author has declared.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Declaration {
    /// Its key in `partywall.toml`.
    pub key: String,
    pub subject: String,
    pub reason: String,
    /// Whether any proof needed it.
    pub used: bool,
    #[serde(skip)]
    pub(crate) exists: bool,
}

/// One thing that one role may do, which must not reach another tenant.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Obligation {
    pub role: String,
    /// The role that its session has switched to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_role: Option<String>,
    /// A privilege or attribute.
    pub action: String,
    pub object: String,
    pub status: Status,
    /// The argument, the name of the assumption, or the finding.
    pub how: String,
}

/// What became of an obligation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Proved,
    /// Closed by a named assumption.
    Assumed,
    Open,
    Broken,
}

impl Report {
    /// Whether every object is proven isolated and no conformance rule is broken.
    pub fn passes_strict(&self) -> bool {
        self.verdict == Verdict::Isolated && self.findings.is_empty()
    }

    /// Whether something is unproven and not accepted, on its own or beneath a leak.
    pub fn has_open_doubt(&self) -> bool {
        self.each.iter().any(|own| own.class == Class::Unproven && own.accepted.is_none())
    }

    /// The questions of the findings that are open.
    pub(crate) fn open_questions(&self) -> impl Iterator<Item = &Question> {
        let open = self.each.iter().filter(|own| own.accepted.is_none());
        let ids: BTreeSet<_> = open.filter_map(|own| own.question.as_ref()).collect();
        self.questions.iter().filter(move |own| ids.contains(&own.id))
    }

    /// The findings that no suppression or baseline covers.
    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.accepted.is_none())
    }
}

/// The tenancy that the verdict is about.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelSummary {
    pub tenant_keys: Vec<String>,
    /// The main context.
    pub context: String,
    pub contexts: Vec<String>,
    pub roles: Vec<String>,
    pub access: Access,
    pub shared_value: String,
    pub root: Option<String>,
    /// Why each part is what it is.
    pub reasons: Vec<Reason>,
}

/// One part of the model, with how it was arrived at.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// Such as `key`, `root`, `context`, `binding` or `role`.
    pub part: &'static str,
    pub value: String,
    pub why: String,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// Not tied to a tenant, and either out of tenants' reach or declared.
    Shared,
    Isolated,
    Unproven,
    Leaks,
}

/// A relation or definer function.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Object {
    /// Schema-qualified, quoted where SQL needs it.
    pub name: String,
    pub kind: &'static str,
    pub verdict: Verdict,
    /// For a table, whose its rows are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenancy: Option<Tenancy>,
    /// For a table: `off`, `on` or `forced`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_security: Option<&'static str>,
    /// What each tenant-facing role holds or inherits on it, or on some of its columns.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub privileges: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// What its verdict rests on. With none, no tenant-facing role holds any privilege on it.
    pub obligations: Vec<Obligation>,
    #[serde(skip)]
    pub(crate) has_tenant_data: bool,
    /// A function with its caller's rights, which is listed because a finding names it.
    #[serde(skip)]
    pub(crate) is_only_named: bool,
}

impl Object {
    /// Whose a table's rows are, or else what kind of object it is.
    pub(crate) fn describe(&self) -> String {
        match &self.tenancy {
            Some(Tenancy::Keyed { column }) => format!("keyed by {column}"),
            Some(Tenancy::Child { .. }) => "scoped through a parent".to_owned(),
            Some(Tenancy::PerUser { .. }) => "owned by a user".to_owned(),
            Some(Tenancy::Named) => "scoped by name".to_owned(),
            Some(Tenancy::DeclaredShared) => "declared shared".to_owned(),
            Some(Tenancy::Keyless) => "not tied to a tenant".to_owned(),
            None => self.kind.replace('_', " "),
        }
    }
}

/// Whose a table's rows are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tenancy {
    /// The tenant is in this column.
    Keyed { column: String },
    /// They belong to the tenant of a row in these tables.
    Child { parents: Vec<String> },
    /// They belong to the user in this column.
    PerUser { column: String },
    /// They belong to the tenant or user that their path, topic or name says.
    Named,
    /// The user declared the table shared.
    DeclaredShared,
    /// Nothing ties them to a tenant.
    Keyless,
}

/// Ordered from most to least serious.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    Leak,
    Unproven,
    Conformance,
}

/// A leak, a gap in the proof, or a broken conformance rule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub rule: Rule,
    pub class: Class,
    /// For a leak, the worst that it allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// The relation, function or role at fault.
    pub object: String,
    /// The policy, constraint, index or trigger of `object` at fault, if it is one of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
    /// The tenant-facing role that takes the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    pub message: String,
    /// What to do about it, in this schema's terms.
    pub help: String,
    /// Other objects whose verdict this finding decides.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub affects: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// The id of the question whose answer would settle it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// Why it does not fail the check. The verdict stays what it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Acceptance>,
    /// The other findings that have this one's cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same_cause: Vec<Finding>,
    /// Its severity, or the one that it would have as a leak.
    #[serde(skip)]
    pub(crate) weight: Severity,
    #[serde(skip)]
    pub(crate) is_takeover: bool,
    /// The start of `message`: who can do what.
    #[serde(skip)]
    pub(crate) deed: String,
    /// Each role and what it can do, for a baseline to notice more.
    #[serde(skip)]
    pub(crate) actions: BTreeSet<(String, String)>,
    /// The tables whose rows it reaches, likewise.
    #[serde(skip)]
    pub(crate) tables: BTreeSet<String>,
    /// The ways in which the policy at fault admits a row, likewise.
    #[serde(skip)]
    pub(crate) conditions: BTreeSet<String>,
    /// The cause that it may share with other findings.
    #[serde(skip)]
    pub(crate) root: Option<Root>,
    /// For a leak that could be neither shown nor ruled out, the rule that it would break.
    #[serde(skip)]
    pub(crate) suspected: Option<Rule>,
    /// What `question` is about.
    #[serde(skip)]
    pub(crate) asks: Option<Subject>,
}

/// How a finding came to be accepted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "by", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Acceptance {
    Suppression { reason: String },
    Baseline,
}

impl Finding {
    pub(crate) fn new(
        rule: Rule,
        class: Class,
        object: impl ToString,
        message: impl Into<String>,
    ) -> Self {
        Self {
            rule,
            class,
            severity: None,
            help: rule.help().to_owned(),
            same_cause: Vec::new(),
            weight: Severity::High,
            is_takeover: false,
            deed: String::new(),
            actions: BTreeSet::new(),
            tables: BTreeSet::new(),
            conditions: BTreeSet::new(),
            root: None,
            object: object.to_string(),
            part: None,
            role: None,
            message: message.into(),
            affects: Vec::new(),
            location: None,
            witness: None,
            accepted: None,
            suspected: None,
            question: None,
            asks: None,
        }
    }

    /// The rule that is broken, or may be.
    pub(crate) fn cause(&self) -> Rule {
        self.suspected.unwrap_or(self.rule)
    }

    /// `high leak`, or the class alone.
    pub(crate) fn label(&self) -> String {
        self.severity.map_or_else(|| self.class.to_string(), |own| format!("{own} {}", self.class))
    }

    /// `object`, then those that it affects.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.object).chain(&self.affects).map(String::as_str)
    }

    /// The message, after the object's name unless it holds that already.
    pub(crate) fn headline(&self) -> String {
        self.headline_for(&self.object)
    }

    /// The headline, and the question that may settle it.
    pub(crate) fn summary(&self) -> String {
        let question = self.question.iter().map(|id| format!(" (may be meant: see {id})"));
        self.headline() + &question.collect::<String>()
    }

    /// The headline for any of its objects.
    pub(crate) fn headline_for(&self, object: &str) -> String {
        let is_general = matches!(self.rule, Rule::NoRowSecurity | Rule::NoTenantRole);
        match is_general && object == self.object || self.message.contains(object) {
            true if self.message.starts_with("any ") || self.message.starts_with("anybody ") => {
                format!("A{}", &self.message[1..])
            }
            true => self.message.clone(),
            false => format!("{object}: {}", self.message),
        }
    }
}

/// A script that shows a leak and rolls back.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Witness {
    pub sql: String,
    /// Whether we ran it and saw the leak.
    pub confirmed: bool,
}

impl Witness {
    pub(crate) fn state(&self) -> &'static str {
        if self.confirmed {
            "we ran this and saw the leak"
        } else {
            "not run, or it showed nothing"
        }
    }
}

/// A place in the source files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Location {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
}
