//! Liquibase: follows a changelog's includes, and turns each changeset into SQL.

mod changes;
mod conditions;
mod filter;
mod formatted;
mod node;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::paths::{above, files_below, has_extension, parent};
use super::{Input, Plan, settings};
use crate::Options;
use crate::source::script::{Pattern, Text, Unit, pattern, read_text};
use filter::Filter;
pub(in crate::source) use formatted::is_formatted;
use node::Node;

const FORMATS: &[&str] = &["xml", "yaml", "yml", "json", "sql"];
const HEAD_BYTES: u64 = 8192;
const MAX_DEPTH: usize = 32;

static ROOT: Pattern =
    LazyLock::new(|| pattern(r#"(?m)<databaseChangeLog\b|^[\s{]*"?databaseChangeLog"?\s*:"#));
static LISTS: Pattern =
    LazyLock::new(|| pattern(r"(?im)^\s*--\s*include(?:All)?\s+(?:file|path):"));
static PROPERTY: Pattern = LazyLock::new(|| pattern(r"\$\{([^}]+)\}"));

/// Formatted SQL counts only if it includes others. Alone it is found as any SQL file is.
pub(super) fn is_changelog(file: &Path) -> bool {
    let mut head = Vec::new();
    let is_read = has_extension(file, FORMATS)
        && file.is_file()
        && std::fs::File::open(file)
            .and_then(|own| own.take(HEAD_BYTES).read_to_end(&mut head))
            .is_ok();
    let head = encoding_rs::UTF_8.decode(&head).0;
    is_read
        && match has_extension(file, &["sql"]) {
            true => is_formatted(&head) && LISTS.is_match(&head),
            false => ROOT.is_match(&head),
        }
}

/// The changelog and each file that it draws on, in the order they are read.
pub(in crate::source) fn files(changelog: &Path) -> Result<Vec<PathBuf>> {
    Ok(Update::run(changelog, &Options::default(), &mut Plan::default())?.files)
}

pub(super) fn add(changelog: &Path, options: &Options, plan: &mut Plan) -> Result<()> {
    let Update { mut changesets, has_contexts, .. } = Update::run(changelog, options, plan)?;
    changesets.sort_by_key(|(order, _)| *order);
    plan.inputs.extend(changesets.into_iter().map(|(_, unit)| Input::Sql(unit)));
    let note =
        "The changesets of every context and label ran, as they do when Liquibase is given none.";
    if has_contexts && !plan.assumptions.iter().any(|own| own == note) {
        plan.assumptions.push(note.to_owned());
    }
    Ok(())
}

/// What `liquibase update` would do to an empty database.
#[derive(Default)]
struct Update {
    /// The first value of each holds.
    properties: BTreeMap<String, String>,
    files: Vec<PathBuf>,
    /// Each with its `runOrder`.
    changesets: Vec<(i8, Unit)>,
    filter: Filter,
    has_contexts: bool,
}

impl Update {
    fn run(changelog: &Path, options: &Options, plan: &mut Plan) -> Result<Self> {
        let settings = settings::of("liquibase", &parent(changelog));
        let mut update = Self {
            properties: options.variables.clone(),
            filter: Filter::of(&settings),
            ..Self::default()
        };
        for setting in settings {
            let name =
                [".parameter.", ".parameters."].iter().find_map(|own| setting.key.split_once(own));
            if let Some((_, name)) = name.filter(|_| !setting.value.contains("${")) {
                update.properties.entry(name.to_owned()).or_insert(setting.value);
            }
        }
        update
            .properties
            .entry("database.defaultSchemaName".to_owned())
            .or_insert("public".to_owned());
        update.read(changelog, 0, plan)?;
        Ok(update)
    }

    fn fill(&self, text: &str) -> String {
        let value = |found: &regex::Captures| {
            self.properties.get(&found[1]).map_or(&found[0], String::as_str).to_owned()
        };
        PROPERTY.replace_all(text, value).into_owned()
    }

    fn read(&mut self, file: &Path, depth: usize, plan: &mut Plan) -> Result<()> {
        // A changeset runs once, however often it is included.
        let real = file.canonicalize().ok();
        if self
            .files
            .iter()
            .any(|own| own.file_name() == file.file_name() && own.canonicalize().ok() == real)
        {
            return Ok(());
        }
        ensure!(depth < MAX_DEPTH, "{}: includes go over {MAX_DEPTH} deep", file.display());
        self.files.push(file.to_owned());
        if !has_extension(file, FORMATS) {
            plan.leave(file, 1, "this changelog is not XML, YAML, JSON or SQL");
            return Ok(());
        }
        for mut node in Node::parse(file, &read_text(file)?)?.children {
            node.fill(&|text| self.fill(text));
            self.has_contexts |= self.filter.is_lacking_for(&node);
            let runs = self.filter.admits(&node);
            if !node.is_for_us() || node.is("ignore", "true") || runs == Some(false) {
                continue;
            }
            if runs.is_none() {
                let why = "the project's contexts or labels decide whether this runs; run Liquibase with --migrate";
                plan.leave(file, node.line, why);
            }
            match node.name.as_str() {
                "property" => self.define(file, &node)?,
                "changeSet" => self.changeset(file, &node, plan)?,
                "include" | "includeAll" => self.include(file, &node, depth, plan)?,
                "preConditions" | "objectQuotingStrategy" | "logicalFilePath" => {}
                other => plan.leave(
                    file,
                    node.line,
                    format!("Liquibase's {other} is not supported; run it with --migrate"),
                ),
            }
        }
        Ok(())
    }

    fn define(&mut self, file: &Path, node: &Node) -> Result<()> {
        let listed = locate(file, node, "file")
            .map(|file| read_text(&file))
            .transpose()?
            .unwrap_or_default();
        let listed = listed.lines().filter_map(|line| line.split_once('='));
        for (name, value) in node.get("name").zip(node.get("value")).into_iter().chain(listed) {
            self.properties
                .entry(name.trim().to_owned())
                .or_insert_with(|| value.trim().to_owned());
        }
        Ok(())
    }

    fn include(&mut self, file: &Path, node: &Node, depth: usize, plan: &mut Plan) -> Result<()> {
        let key = if node.name == "include" { "file" } else { "path" };
        let Some(found) = locate(file, node, key) else {
            if !node.is("errorIfMissing", "false") && !node.is("errorIfMissingOrEmpty", "false") {
                let name = node.get(key).unwrap_or_default();
                plan.leave(
                    file,
                    node.line,
                    format!("the changelog includes {name}, which was not found"),
                );
            }
            return Ok(());
        };
        if ["filter", "resourceFilter", "resourceComparator", "minDepth"]
            .iter()
            .any(|key| node.get(key).is_some())
        {
            plan.leave(
                file,
                node.line,
                "a filter chooses or orders these files; run Liquibase with --migrate",
            );
        }
        let levels = node.get("maxDepth").and_then(|own| own.parse().ok()).unwrap_or(MAX_DEPTH);
        let ending = node.get("endsWithFilter").unwrap_or_default();
        let within = files_below(&found, levels.saturating_sub(1)).into_iter();
        let within = within
            .filter(|own| has_extension(own, FORMATS) && own.to_string_lossy().ends_with(ending))
            .sorted_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        for included in within.chain(found.is_file().then(|| found.clone())) {
            self.read(&included, depth + 1, plan)?;
        }
        Ok(())
    }

    fn changeset(&mut self, file: &Path, node: &Node, plan: &mut Plan) -> Result<()> {
        let mut unit = Unit { texts: Vec::new(), in_transaction: true, only_if: None };
        // By default a precondition that fails stops the update, so a database that exists passed it.
        let may_skip = |own: &&Node| own.is("onFail", "MARK_RAN") || own.is("onFail", "CONTINUE");
        if let Some(guard) = node.all("preConditions").find(may_skip) {
            match conditions::all(guard) {
                Some(holds) => {
                    let sql = format!("SELECT {holds}");
                    unit.only_if = Some(Text { file: file.to_owned(), line: guard.line, sql });
                }
                None => plan.leave(
                    file,
                    guard.line,
                    "this precondition is not supported, and was taken to hold",
                ),
            }
        }
        for change in node.children.iter().filter(|own| own.is_for_us()) {
            let mut change = change.clone();
            let mut place = (file.to_owned(), change.line);
            if let Some(path) = change.get("path").map(str::to_owned) {
                let Some(found) = locate(file, &change, "path") else {
                    plan.leave(
                        file,
                        change.line,
                        format!("the change reads {path}, which was not found"),
                    );
                    continue;
                };
                let at = || format!("{}:{}", file.display(), change.line);
                change.text = self.fill(&read_text(&found).with_context(at)?);
                change.name = change.name.replace("sqlFile", "sql");
                self.files.push(found.clone());
                place = (found, 1);
            }
            match changes::to_sql(&change) {
                Some(sql) => unit.texts.push(Text {
                    file: place.0,
                    line: place.1,
                    sql: delimited(&change, sql),
                }),
                None => {
                    let reason = format!(
                        "Liquibase's {} is not supported as written; run it with --migrate",
                        change.name
                    );
                    plan.leave(file, change.line, reason);
                }
            }
        }
        let order = i8::from(node.is("runOrder", "last")) - i8::from(node.is("runOrder", "first"));
        self.changesets.push((order, unit));
        Ok(())
    }
}

/// Puts a semicolon where the change's own delimiter ends a line.
fn delimited(change: &Node, sql: String) -> String {
    let delimiter = change.get("endDelimiter").unwrap_or(";").replace("\\n", "").replace('\\', "");
    let delimiter = delimiter.trim().trim_start_matches('^');
    let delimiter =
        if delimiter.ends_with("$$") { delimiter } else { delimiter.trim_end_matches('$') };
    if matches!(delimiter, "" | ";" | "$$") {
        return sql;
    }
    let ended = |line: &str| {
        let before = line.trim_end().strip_suffix(delimiter);
        // Not the end of a comment or of a word.
        let is_word = delimiter.starts_with(char::is_alphanumeric);
        let before = before
            .filter(|own| !own.ends_with(|c: char| c == '*' || (is_word && !c.is_whitespace())));
        before.map_or_else(|| line.to_owned(), |before| format!("{before};"))
    };
    sql.lines().map(ended).join("\n")
}

/// The file or folder under `key`. Liquibase's search path is not known, so each folder above is tried.
fn locate(changelog: &Path, node: &Node, key: &str) -> Option<PathBuf> {
    let name = node.get(key)?.trim_start_matches("classpath*:").trim_start_matches("classpath:");
    let name = name.replace('\\', "/");
    let name = name.trim_start_matches('/').trim_start_matches("./");
    let folder = parent(changelog);
    if node.is("relativeToChangelogFile", "true") {
        return Some(folder.join(name)).filter(|path| path.exists());
    }
    above(&folder).map(|own| own.join(name)).find(|path| path.exists())
}
