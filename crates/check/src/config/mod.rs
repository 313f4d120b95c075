//! `partywall.toml`: the model, declarations, and accepted findings.

pub(crate) mod answers;
#[cfg(test)]
mod tests;
mod values;
mod write;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use serde::Deserialize;

use crate::{Access, Context, Options, Rule, Suppression, source::read_text};
use values::{Day, Many, Parsed, Text, Version};
pub use write::{Draft, Reply};

/// What a `partywall.toml` says.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The sources to use when a command names none.
    pub sources: Vec<PathBuf>,
    pub options: Options,
    /// Where it was read from.
    pub file: Option<PathBuf>,
    pub suppressions: Vec<Suppression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    #[serde(default, alias = "sources")]
    source: Many<Text>,
    #[serde(default)]
    model: Model,
    #[serde(default)]
    shared: BTreeMap<String, Text>,
    #[serde(default)]
    variables: BTreeMap<String, String>,
    #[serde(default)]
    suppress: Vec<Suppress>,
    #[serde(default)]
    declare: Vec<answers::Entry<true>>,
    #[serde(default)]
    deny: Vec<answers::Entry<false>>,
}

/// The flags' own spellings are taken too.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Model {
    #[serde(alias = "tenant_key", alias = "tenant-key")]
    tenant_keys: Many<Text>,
    #[serde(alias = "context")]
    contexts: Many<Parsed<Context>>,
    #[serde(alias = "role")]
    roles: Many<Text>,
    access: Option<Parsed<Access>>,
    #[serde(alias = "shared-value")]
    shared_value: Option<Text>,
    root: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suppress {
    rule: Parsed<Rule>,
    object: Text,
    part: Option<Text>,
    reason: Text,
    expires: Option<Day>,
}

impl Config {
    /// The file's usual name.
    pub const NAME: &str = "partywall.toml";

    /// The file that governs `source`: the nearest one at or above it within its git repository,
    /// or else the one that governs the working folder.
    pub fn find(source: Option<&str>) -> Option<PathBuf> {
        let here = std::env::current_dir().and_then(|here| here.canonicalize()).ok()?;
        let source = source.and_then(|source| Path::new(source).canonicalize().ok());
        let found = source.iter().chain([&here]).find_map(|start| nearest(start))?;
        Some(found.strip_prefix(&here).unwrap_or(&found).to_owned())
    }

    /// Reads the file. An error names its line and column.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, path)
    }

    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let file: File = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
            anyhow!("{}:{line}:{column}: {}", path.display(), error.message())
        })?;
        let (model, declared) = (file.model, file.declare.into_iter().flat_map(|own| own.0));
        let folder = path.parent().unwrap_or(Path::new(""));
        let suppression = |entry: Suppress| Suppression {
            rule: entry.rule.0,
            object: entry.object.0,
            part: entry.part.map(|part| part.0),
            reason: entry.reason.0,
            expires: entry.expires.map(|day| day.0),
        };
        Ok(Self {
            sources: file.source.0.into_iter().map(|source| folder.join(source.0)).collect(),
            options: Options {
                tenant_keys: model.tenant_keys.0.into_iter().map(|key| key.0).collect(),
                contexts: model.contexts.0.into_iter().map(|context| context.0).collect(),
                roles: model.roles.0.into_iter().map(|role| role.0).collect(),
                access: model.access.map(|access| access.0),
                shared_value: model.shared_value.map(|value| value.0),
                root: model.root.map(|root| root.0),
                shared_tables: file.shared.into_iter().map(|(name, why)| (name, why.0)).collect(),
                answers: declared.chain(file.deny.into_iter().flat_map(|own| own.0)).collect(),
                variables: file.variables,
                ..Options::default()
            },
            file: Some(path.to_owned()),
            suppressions: file.suppress.into_iter().map(suppression).collect(),
        })
    }
}

/// Outside a repository only the folder itself counts: what lies above may be anybody's.
fn nearest(start: &Path) -> Option<PathBuf> {
    let folder = if start.is_dir() { start } else { start.parent()? };
    let depth = folder.ancestors().position(|above| above.join(".git").exists()).unwrap_or(0);
    let mut candidates = folder.ancestors().take(depth + 1).map(|above| above.join(Config::NAME));
    candidates.find(|file| file.is_file())
}
