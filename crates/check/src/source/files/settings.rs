//! What a migration tool's own settings, or those of the framework that runs it, say about a run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use super::paths::above;
use crate::source::script::{Pattern, pattern, read_text};

/// Of those in one folder, the first has the last word.
const FILES: &str = "flyway.toml flyway.conf conf/flyway.toml conf/flyway.conf liquibase.properties \
    application-prod.properties application-prod.yml application-prod.yaml \
    application.properties application.yml application.yaml";

static VARIABLE: Pattern = LazyLock::new(|| pattern(r"\$\{[^}:]*:([^}]*)\}"));

/// One setting. A list is given with commas.
pub(super) struct Setting {
    /// The folder of its file.
    pub home: PathBuf,
    /// With dots between the levels, and starting with the tool's name.
    pub key: String,
    pub value: String,
}

/// The settings for `tool` in `folder` and above it, the nearest first.
pub(super) fn of(tool: &str, folder: &Path) -> Vec<Setting> {
    let mut settings = Vec::new();
    for home in above(folder) {
        for name in FILES.split_whitespace() {
            let Ok(text) = read_text(&home.join(name)) else { continue };
            for (key, value) in pairs(name, &text) {
                let key = match key.find(&format!("{tool}.")) {
                    Some(start) => key[start..].to_owned(),
                    None if name.starts_with(tool) => format!("{tool}.{key}"),
                    None => continue,
                };
                let value = VARIABLE.replace_all(&value, "$1").into_owned();
                settings.push(Setting { home: home.clone(), key, value });
            }
        }
    }
    settings
}

fn pairs(name: &str, text: &str) -> Vec<(String, String)> {
    let documents: Vec<Value> = match name.rsplit('.').next() {
        Some("toml") => Vec::from_iter(toml::from_str(text).ok()),
        Some("yml" | "yaml") => serde_saphyr::from_multiple(text).unwrap_or_default(),
        _ => {
            let text = text.replace("\\\n", "");
            let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', '!']));
            let pairs = lines.filter_map(|line| line.split_once(['=', ':']));
            return pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
        }
    };
    documents.iter().flat_map(|document| flattened("", document)).collect()
}

fn flattened(key: &str, value: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Value::Object(members) => {
            let dot = if key.is_empty() { "" } else { "." };
            let inner = |(name, value)| flattened(&format!("{key}{dot}{name}"), value);
            members.iter().flat_map(inner).collect()
        }
        Value::Array(items) => {
            vec![(key.into(), items.iter().map(text).collect::<Vec<_>>().join(","))]
        }
        _ => vec![(key.into(), text(value))],
    }
}
