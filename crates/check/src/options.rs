//! What the user says about a schema. Whatever is left out is inferred.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// How to load a source, and the parts of the model that override inference.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tenant columns.
    pub tenant_keys: Vec<String>,
    /// Where a session's tenant or user comes from. The first is the main one.
    pub contexts: Vec<Context>,
    /// The tenant-facing roles.
    pub roles: Vec<String>,
    /// What a tenant's session can send.
    pub access: Option<Access>,
    /// The key of shared rows; `platform` if left out.
    pub shared_value: Option<String>,
    /// The table that lists the tenants.
    pub root: Option<String>,
    /// Tables shared on purpose, each with the reason.
    pub shared_tables: BTreeMap<String, String>,
    /// The author's answers to questions.
    pub answers: Vec<crate::Answer>,
    /// Values for placeholders in SQL files.
    pub variables: BTreeMap<String, String>,
    /// A shell command that builds the schema in a scratch database, in place of the source's files.
    pub migrate: Option<String>,
    /// Run witnesses on a live database too, in transactions that are rolled back.
    pub confirm: bool,
    /// Never download PostgreSQL.
    pub offline: bool,
    /// Lets another thread end the check early.
    pub interrupt: crate::Interrupt,
}

impl Options {
    pub(crate) fn declares(&self, topic: crate::Topic, subject: &str) -> bool {
        self.answers.iter().any(|own| own.is_meant && own.topic == topic && own.subject == subject)
    }

    /// These options, with the context and the access that `model` arrived at.
    pub(crate) fn pinned_to(&self, model: &crate::model::Model) -> Self {
        Self { contexts: model.contexts.clone(), access: Some(model.access), ..self.clone() }
    }
}

/// What a tenant's session can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    /// Any SQL.
    Sql,
    /// Only what PostgREST sends: no DDL, `TRUNCATE` or `SET ROLE`.
    Api,
}

impl FromStr for Access {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "sql" => Ok(Self::Sql),
            "api" => Ok(Self::Api),
            _ => Err(format!("`{text}` is not an access: write sql or api")),
        }
    }
}

/// Where a session's tenant comes from, such as `setting:app.tenant_id` or `user:claim:sub`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Context {
    pub(crate) input: Input,
    /// The value is a user or credential that a table ties to tenants, not the tenant itself.
    pub(crate) indirect: bool,
}

/// A value that a session brings with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Input {
    /// A setting, in lower case as PostgreSQL compares them, and a path into it if it holds JSON.
    Setting { name: String, path: Vec<String> },
    /// The name of the session's role.
    CurrentUser,
}

pub(crate) const CLAIMS: &str = "request.jwt.claims";
pub(crate) const HEADERS: &str = "request.headers";

/// How the settings begin in which the API repeats a request.
const FROM_REQUEST: [&str; 6] = [
    "request.header",
    "request.cookie",
    "request.path",
    "request.method",
    crate::catalog::TOPIC,
    crate::catalog::OPERATION,
];

impl Input {
    /// Whether it is the address or number that the user has signed in with.
    pub(crate) fn is_address(&self) -> bool {
        matches!(self, Self::Setting { name, path } if name == CLAIMS && (path == &["email"] || path == &["phone"]))
    }
    pub(crate) fn setting(name: &str, path: &[&str]) -> Self {
        Self::Setting {
            name: name.to_lowercase(),
            path: path.iter().map(ToString::to_string).collect(),
        }
    }

    pub(crate) fn is_in(&self, setting: &str) -> bool {
        matches!(self, Self::Setting { name, .. } if name == setting)
    }

    /// Whether it is a setting of the application's own, other than for its user or tenant.
    pub(crate) fn is_switch(&self) -> bool {
        matches!(self, Self::Setting { name, .. } if name.contains('.') && !name.starts_with("request."))
            && !self.is_editable()
            && !crate::model::names::names_identity(self)
    }

    /// Whether an ordinary API client picks this value itself.
    pub(crate) fn is_editable(&self) -> bool {
        match self {
            Self::Setting { name, path } if name == CLAIMS => path.first().is_some_and(|claim| {
                ["user_metadata", "unsafe_metadata"].contains(&claim.as_str())
            }),
            Self::Setting { name, .. } => FROM_REQUEST.iter().any(|start| name.starts_with(start)),
            Self::CurrentUser => false,
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CurrentUser => f.write_str("current_user"),
            Self::Setting { name, path } if path.is_empty() => write!(f, "setting:{name}"),
            Self::Setting { name, path } if name == CLAIMS => write!(f, "claim:{}", path.join(".")),
            Self::Setting { name, path } if name == HEADERS => {
                write!(f, "header:{}", path.join("."))
            }
            Self::Setting { name, path } => write!(f, "json:{name}:{}", path.join(".")),
        }
    }
}

impl Context {
    /// Whether the value is a user or credential that a table ties to tenants.
    pub fn names_a_user(&self) -> bool {
        self.indirect
    }

    /// The setting and its text that give a session this value. `None` if the context is the role.
    pub fn setting_for(&self, value: &str) -> Option<(String, String)> {
        let Input::Setting { name, path } = &self.input else { return None };
        let nested = path
            .iter()
            .rfold(value.into(), |inner: serde_json::Value, key| serde_json::json!({ key: inner }));
        Some((name.clone(), if path.is_empty() { value.to_owned() } else { nested.to_string() }))
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.indirect { "user:" } else { "" }, self.input)
    }
}

impl FromStr for Context {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (indirect, rest) =
            text.trim().strip_prefix("user:").map_or((false, text.trim()), |rest| (true, rest));
        let at =
            |name: &str, path: &str| Input::setting(name, &path.split('.').collect::<Vec<_>>());
        let input = match rest.split_once(':') {
            None if rest == "current_user" => Some(Input::CurrentUser),
            Some((_, "")) | None => None,
            Some(("setting", name)) => Some(Input::setting(name, &[])),
            Some(("claim", path)) => Some(at(CLAIMS, path)),
            Some(("header", name)) => Some(Input::setting(HEADERS, &[&name.to_lowercase()])),
            Some(("json", rest)) => rest.split_once(':').map(|(name, path)| at(name, path)),
            Some(_) => None,
        };
        input.map(|input| Self { input, indirect }).ok_or_else(|| {
            format!(
                "`{text}` is not a context: write setting:NAME, claim:PATH, header:NAME, json:SETTING:PATH or \
                 current_user, after `user:` if a table ties that value to tenants"
            )
        })
    }
}

impl From<Context> for String {
    fn from(context: Context) -> Self {
        context.to_string()
    }
}

impl TryFrom<String> for Context {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
