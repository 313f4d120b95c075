//! Graphile Migrate: committed and current migrations, their includes, and the hooks of `.gmrc`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::paths::{by_number, parent, sql_below};
use super::{Input, Migrations, Plan};
use crate::Options;
use crate::source::script::{Pattern, Text, Unit, pattern, read_text};

const CONFIGS: &[&str] = &[".gmrc", ".gmrc.js", ".gmrc.cjs", ".gmrc.mjs"];
const MAX_INCLUDES: usize = 10_000;

static INCLUDE: Pattern = LazyLock::new(|| pattern(r"(?m)^--![ \t]*include[ \t]+(.*\S)[ \t]*$"));
static PLACEHOLDER: Pattern = LazyLock::new(|| pattern(r"::|:([A-Z][A-Z0-9_]+)"));
/// A token of JSON5, which is also how settings in JavaScript are nearly always written.
static TOKEN: Pattern = LazyLock::new(|| {
    pattern(r#"(?s)//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|[\w.$]+|\S"#)
});
static ONLY_DUMPS: Pattern = LazyLock::new(|| pattern(r"^\s*pg_dump\s[^;&|]*$"));

fn config_of(folder: &Path) -> Option<PathBuf> {
    CONFIGS.iter().map(|name| parent(folder).join(name)).find(|file| file.is_file())
}

pub(super) fn is_folder(folder: &Path) -> bool {
    let has_current = || ["current.sql", "current"].iter().any(|name| folder.join(name).exists());
    folder.join("committed").is_dir() || (has_current() && config_of(folder).is_some())
}

/// What is committed, and then what is being worked on.
pub(super) fn files(folder: &Path) -> Vec<PathBuf> {
    let within = ["committed", "current"].map(|name| by_number(sql_below(&folder.join(name), 0)));
    let current = Some(folder.join("current.sql")).filter(|file| file.is_file());
    within.concat().into_iter().chain(current).collect()
}

pub(super) fn add(migrations: &Migrations, options: &Options, plan: &mut Plan) -> Result<()> {
    let folder = &migrations.folder;
    let config = config_of(folder).map(|file| Text::read(&file)).transpose()?;
    let mut run = Run { folder, config, plan, placeholders: BTreeMap::new(), includes: 0 };
    let stated = run.setting("placeholders").and_then(|(_, value)| value.as_object().cloned());
    let built_in = ["DATABASE_NAME", "DATABASE_OWNER"].map(|name| (name.to_owned(), Value::Null));
    for (name, value) in built_in.into_iter().chain(stated.into_iter().flatten()) {
        let name = name.trim_start_matches(':');
        let value =
            value.as_str().filter(|own| *own != "!ENV" && !options.variables.contains_key(name));
        let value = value.map_or_else(|| format!("${{{name}}}"), str::to_owned);
        run.placeholders.insert(name.to_owned(), value);
    }

    let usual_hook = folder.join("afterReset.sql");
    if run.config.is_none() && usual_hook.is_file() {
        run.file(&usual_hook)?;
    }
    let committed = folder.join("committed");
    let (committed, current): (Vec<_>, Vec<_>) =
        migrations.files.iter().partition(|file| file.starts_with(&committed));
    run.hooks("afterReset")?;
    run.hooks("beforeAllMigrations")?;
    committed.into_iter().try_for_each(|file| run.file(file))?;
    run.hooks("afterAllMigrations")?;
    run.hooks("beforeCurrent")?;
    current.into_iter().try_for_each(|file| run.file(file))?;
    run.hooks("afterCurrent")
}

struct Run<'a> {
    folder: &'a Path,
    config: Option<Text>,
    plan: &'a mut Plan,
    placeholders: BTreeMap<String, String>,
    includes: usize,
}

impl Run<'_> {
    /// A setting's line and value. What only JavaScript could compute is null.
    fn setting(&self, key: &str) -> Option<(usize, Value)> {
        let text = &self.config.as_ref()?.sql;
        let is_code =
            |token: &regex::Match| !["//", "/*"].iter().any(|it| token.as_str().starts_with(it));
        let mut tokens = TOKEN.find_iter(text).filter(is_code);
        let start = tokens.find(|token| token.as_str().trim_matches(['"', '\'']) == key)?.start();
        let line = 1 + text[..start].matches('\n').count();
        let tokens = tokens.map(|token| token.as_str()).collect_vec();
        let (mut json, mut depth) = (String::new(), 0);
        for (place, token) in tokens.iter().enumerate().skip(1) {
            let next = tokens.get(place + 1).copied().unwrap_or_default();
            match *token {
                "," if matches!(next, "]" | "}") => {}
                "[" | "{" | "]" | "}" | "," | ":" | "true" | "false" => json += token,
                _ if token.len() > 1 && token.starts_with(['"', '\'']) => {
                    json += &Value::from(&token[1..token.len() - 1]).to_string();
                }
                _ if next == ":" => json += &Value::from(*token).to_string(),
                _ => json += "null",
            }
            depth +=
                i32::from(matches!(*token, "[" | "{")) - i32::from(matches!(*token, "]" | "}"));
            if depth <= 0 {
                break;
            }
        }
        Some((line, serde_json::from_str(&json).unwrap_or_default()))
    }

    fn hooks(&mut self, key: &str) -> Result<()> {
        let Some(((line, value), config)) = self.setting(key).zip(self.config.as_ref()) else {
            return Ok(());
        };
        let config = config.file.clone();
        for action in value.as_array().cloned().unwrap_or_else(|| vec![value]) {
            let only_dumps = action["command"].as_str().is_some_and(|own| ONLY_DUMPS.is_match(own));
            if action["shadow"] == true || only_dumps {
                continue;
            }
            match action.as_str().or(action["file"].as_str()) {
                Some(name) => self
                    .file(&self.folder.join(name.trim_start_matches('!')))
                    .with_context(|| format!("{}:{line}", config.display()))?,
                None => self.plan.leave(&config, line, format!("an action of {key} is a program")),
            }
        }
        Ok(())
    }

    fn file(&mut self, file: &Path) -> Result<()> {
        let mut texts = Vec::new();
        let settings = self.setting("pgSettings").map(|(_, value)| value).unwrap_or_default();
        if let Some(path) = settings["search_path"].as_str() {
            let path = crate::sql::literal(path);
            let sql = format!("SELECT pg_catalog.set_config('search_path', {path}, false);");
            texts.push(Text { file: file.to_owned(), line: 1, sql });
        }
        self.expand(file, &mut Vec::new(), &mut texts)?;
        self.plan.inputs.push(Input::Sql(Unit { texts, in_transaction: true, only_if: None }));
        Ok(())
    }

    fn expand(
        &mut self,
        file: &Path,
        open: &mut Vec<PathBuf>,
        texts: &mut Vec<Text>,
    ) -> Result<()> {
        // Unlike psql's variables, these are also filled inside strings and bodies.
        let fill = |found: &regex::Captures| {
            let value = found.get(1).and_then(|name| self.placeholders.get(name.as_str()));
            value.map_or(&found[0], String::as_str).to_owned()
        };
        let sql = PLACEHOLDER.replace_all(&read_text(file)?, fill).into_owned();
        let (mut start, mut line) = (0, 1);
        open.push(file.to_owned());
        for found in INCLUDE.captures_iter(&sql) {
            let before = &sql[start..found.get_match().start()];
            texts.push(Text { file: file.to_owned(), line, sql: before.to_owned() });
            (start, line) = (found.get_match().end(), line + before.matches('\n').count());
            let (included, place) = (
                self.folder.join("fixtures").join(&found[1]),
                format!("{}:{line}", file.display()),
            );
            self.includes += 1;
            ensure!(
                !open.contains(&included) && self.includes <= MAX_INCLUDES,
                "{place}: includes go round in a circle, or number over {MAX_INCLUDES}"
            );
            self.expand(&included, open, texts).context(place)?;
        }
        open.pop();
        texts.push(Text { file: file.to_owned(), line, sql: sql[start..].to_owned() });
        Ok(())
    }
}
