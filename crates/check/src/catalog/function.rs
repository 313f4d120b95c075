//! Functions, procedures and aggregates.

use serde::{Deserialize, Serialize};

use super::{Grant, Name, Settings};

/// A function, procedure or aggregate. Those of extensions are included, but not the constructors
/// that come with a range type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Function {
    pub name: Name,
    pub kind: FunctionKind,
    pub owner: String,
    pub grants: Vec<Grant>,
    pub extension: bool,
    pub language: String,
    pub definer: bool,
    pub strict: bool,
    pub leakproof: bool,
    pub volatility: Volatility,
    /// The functions that an aggregate runs, without asking whether its caller may.
    pub steps: Vec<Name>,
    /// All of them in order, output and `TABLE` ones too.
    pub arguments: Vec<Argument>,
    /// As `format_type` gives it: `trigger`, `void`, `record`, `public.invoices`.
    pub returns: String,
    pub returns_set: bool,
    pub settings: Settings,
    /// For SQL and PL/pgSQL functions, `pg_get_functiondef`; empty for any other.
    pub definition: String,
    /// Whether a statement in the files picks an anonymous role out for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_offered: bool,
    /// The lines of its comment that start with `@`, which tell PostGraphile how to serve it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

impl Function {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.input)
    }

    /// The name with its argument types, as `GRANT` and `ALTER ROUTINE` take it.
    pub(crate) fn signature(&self) -> String {
        let types: Vec<_> = self.inputs().map(|argument| argument.sql_type.as_str()).collect();
        format!("{}({})", self.name, types.join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FunctionKind {
    Function,
    Procedure,
    /// Aggregate and window functions.
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Argument {
    /// Empty if it has none.
    pub name: String,
    pub sql_type: String,
    pub input: bool,
    pub output: bool,
    pub variadic: bool,
    pub default: Option<String>,
}
