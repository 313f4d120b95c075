//! Adding a migration so that its tool will apply it.

mod atlas;
mod lists;
mod name;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::civil::DateTime;

use super::files::{self, Migrations, Tool};
use super::read_text;
use super::script::Script;
use crate::{Options, catalog::Catalog, ordinary::Ordinary};

/// How many of the newest migrations show a project's habits.
const RECENT: usize = 5;

/// What became of adding a migration.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Written {
    /// The file that holds it. `None` if nothing was written.
    pub path: Option<PathBuf>,
    /// What a person must still do before the tool applies it.
    pub step: Option<String>,
}

impl Written {
    fn at(path: PathBuf) -> Self {
        Self { path: Some(path), step: None }
    }

    pub(crate) fn not(step: impl Into<String>) -> Self {
        Self::default().but(step)
    }

    fn but(self, step: impl Into<String>) -> Self {
        Self { step: Some(step.into()), ..self }
    }
}

impl Migrations {
    /// Whether a file should say `BEGIN` and `COMMIT`. Under a runner that opens the transaction, a
    /// `COMMIT` would come before its bookkeeping, so with no known tool the other files decide.
    pub(crate) fn open_own_transactions(&self) -> bool {
        let opens_one = |file: &PathBuf| {
            let script = read_text(file).and_then(|text| Script::verbatim("", &text));
            script.is_ok_and(|script| script.statements().any(|own| own.is("begin|start")))
        };
        self.tool == Tool::Sqitch
            || (!self.tool.uses_transactions()
                && self.files.iter().rev().take(RECENT).any(opens_one))
    }

    /// Adds `sql` as a migration called `name`, after all the others.
    pub(crate) fn add(&self, name: &str, sql: &str, now: DateTime) -> Result<Written> {
        match (self.tool, &self.list) {
            (Tool::Sqitch, Some(plan)) => lists::sqitch(self, plan, name, sql, now),
            (Tool::Liquibase, Some(changelog)) => lists::liquibase(changelog, name, sql, now),
            (Tool::Drizzle, Some(journal)) => lists::drizzle(self, journal, name, sql, now),
            (Tool::Graphile, _) => self.add_to_current(sql),
            _ => self.add_file(name, sql, now),
        }
    }

    fn add_file(&self, name: &str, sql: &str, now: DateTime) -> Result<Written> {
        let Some(path) = name::next(self, name, &now.strftime("%Y%m%d%H%M%S").to_string()) else {
            let step = format!(
                "no name sorts after the last migration in the order of {}; renumber them, and add this SQL",
                self.tool
            );
            return Ok(Written::not(step));
        };
        let last = self.files.last().and_then(|file| read_text(file).ok()).unwrap_or_default();
        let (header, footer) = match self.tool {
            Tool::Goose => ("-- +goose Up\n-- +goose StatementBegin\n", "-- +goose StatementEnd\n"),
            Tool::SqlMigrate => {
                ("-- +migrate Up\n-- +migrate StatementBegin\n", "-- +migrate StatementEnd\n")
            }
            Tool::Dbmate => ("-- migrate:up\n", "\n-- migrate:down\n"),
            _ => ("", ""),
        };
        let sum = self.folder.join(atlas::FILE);
        // Renewing a sum that is stale would vouch for somebody else's change.
        let is_signed = sum.is_file() && read_text(&sum)? == atlas::sum(&self.folder)?;
        if files::liquibase::is_formatted(&last) {
            let id = path.file_stem().unwrap_or_default().to_string_lossy();
            create(&path, &lists::formatted(&id, sql))?;
            return Ok(Written::at(path)
                .but("include it in Liquibase's changelog, unless an includeAll takes it in"));
        }
        create(&path, &format!("{header}{sql}{footer}"))?;
        if is_signed {
            fs::write(&sum, atlas::sum(&self.folder)?).with_context(|| cannot_write(&sum))?;
        } else if sum.is_file() {
            return Ok(Written::at(path)
                .but("atlas.sum was out of date already; run `atlas migrate hash`"));
        }
        Ok(Written::at(path))
    }

    /// Graphile Migrate signs a migration as it commits it, against a database of its own.
    fn add_to_current(&self, sql: &str) -> Result<Written> {
        let folder = self.folder.join("current");
        let path = match self.files.last().filter(|file| file.starts_with(&folder)) {
            Some(last) => last.clone(),
            None if folder.is_dir() => folder.join("1-current.sql"),
            None => self.folder.join("current.sql"),
        };
        match path.exists() {
            true => amend(&path, |text| Some(format!("{}\n{sql}", lists::ended(text))))?,
            false => create(&path, sql)?,
        }
        Ok(Written::at(path).but(
            "run `graphile-migrate commit`, with `watch` stopped, since the SQL cannot run twice",
        ))
    }
}

/// If SQL that the tool runs after `written` leaves another schema than `expected`, a sentence that says so.
pub(crate) async fn undone_by(
    sources: Vec<&str>,
    options: &Options,
    written: &Path,
    expected: &Catalog,
) -> Result<Option<String>> {
    let paths = sources.iter().map(Path::new).collect_vec();
    let plan = files::plan(&paths, options)?;
    if let Some(declared) = plan.declared()? {
        let files = declared.texts().map(|text| text.file.display().to_string()).unique();
        return Ok(Some(format!(
            "the next `supabase db diff` would undo it; make the same change in the declarative schema: {}",
            crate::report::first_of(files, RECENT)
        )));
    }
    let files = plan.texts().map(|text| &text.file).collect_vec();
    let later = files
        .iter()
        .rev()
        .take_while(|file| !file.ends_with(written.file_name().unwrap_or_default()));
    let later = later.unique().map(|file| file.display()).take(RECENT).join(", ");
    if later.is_empty() {
        return Ok(None);
    }
    let mut found = super::scratch::load(&paths, options).await?;
    Ordinary::supply_named(&mut found, &mut options.clone()).await?;
    let access = |catalog: &Catalog| serde_json::to_value((&catalog.relations, &catalog.functions));
    Ok((access(&found.catalog)? != access(expected)?)
        .then(|| format!("what runs after it undoes part of it; make the same change in {later}")))
}

fn create(path: &Path, text: &str) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| cannot_write(path))
}

/// Changes a file of the user's, and keeps its line endings.
fn amend(path: &Path, change: impl FnOnce(&str) -> Option<String>) -> Result<()> {
    let Some(text) = change(&read_text(path)?) else { return Ok(()) };
    let is_crlf = fs::read(path)?.windows(2).any(|pair| pair == b"\r\n");
    let text = if is_crlf { text.replace('\n', "\r\n") } else { text };
    fs::write(path, text).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
