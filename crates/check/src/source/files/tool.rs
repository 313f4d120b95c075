//! Migration tools: how each names and orders its files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::outline::{Outline, in_order_of_need, is_out_of_order};
use super::paths::{
    above, by_number, entries, in_number_order, is_named, is_numbered, is_sql, name_of, parent,
    sql_below,
};
use super::{flyway, graphile, liquibase, programs, sqitch};
use crate::source::script::{Pattern, pattern, read_text};

const NESTING: usize = 4;
/// Words in the names of files that lie beside a schema and are no part of it.
pub(super) const STRAY: &str = "backup check cleanup debug demo down drop example examples fixture fixtures \
    queries query reset rollback sample scratch seed seeds teardown template templates test tests testing tmp verify";

static MARKER: Pattern =
    LazyLock::new(|| pattern(r"(?im)^\s*--\s*(\+goose\s+|\+migrate\s+|migrate:)up\b"));
static UNDO: Pattern =
    LazyLock::new(|| pattern(r"(?:^|\.)(?:down|undo|rollback)\.\w+$|^\d+\.undo\.|^u\d[\d._]*__"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum Tool {
    Supabase,
    Prisma,
    Diesel,
    Flyway,
    Drizzle,
    Sqitch,
    Liquibase,
    Atlas,
    #[strum(to_string = "Graphile Migrate")]
    Graphile,
    #[strum(to_string = "goose")]
    Goose,
    #[strum(to_string = "dbmate")]
    Dbmate,
    #[strum(to_string = "sql-migrate")]
    SqlMigrate,
    #[strum(to_string = "sqlx")]
    Sqlx,
    /// `1_name.up.sql`
    #[strum(to_string = "golang-migrate and sqlx")]
    UpAndDown,
    /// `12/1_name.sql`
    #[strum(to_string = "their numbered folders")]
    Folders,
    /// Numbered files, or any others.
    #[strum(to_string = "their names, with numbers by value")]
    Plain,
}

impl Tool {
    pub(crate) fn uses_transactions(self) -> bool {
        !matches!(self, Self::Plain | Self::Folders | Self::Sqitch)
    }
}

/// A folder of migrations.
#[derive(Clone)]
pub(crate) struct Migrations {
    pub folder: PathBuf,
    pub tool: Tool,
    /// The up-migrations, in the order they run.
    pub files: Vec<PathBuf>,
    /// SQL that is neither those nor a down-migration.
    pub(super) unused: Vec<PathBuf>,
    /// The plan, changelog or journal that gives the order.
    pub(in crate::source) list: Option<PathBuf>,
}

impl Migrations {
    /// Whether Flyway runs this file after all the versioned ones.
    pub(crate) fn is_repeatable(file: &str) -> bool {
        name_of(Path::new(file)).starts_with("r__")
    }

    /// The migrations that `file` lists, if it is a Sqitch plan or a Liquibase changelog.
    pub(in crate::source) fn listed_in(file: &Path) -> Result<Option<Self>> {
        let (tool, (folder, files)) = if sqitch::is_plan(file) {
            (Tool::Sqitch, sqitch::read(file)?)
        } else if liquibase::is_changelog(file) {
            (Tool::Liquibase, (parent(file), liquibase::files(file)?))
        } else {
            return Ok(None);
        };
        Ok(Some(Self { folder, tool, files, unused: Vec::new(), list: Some(file.to_owned()) }))
    }

    pub(in crate::source) fn read(folder: &Path) -> Result<Self> {
        let all = entries(folder)?;
        let flat = all.iter().filter(|path| is_sql(path)).cloned().collect_vec();
        let inner = all.iter().flat_map(|path| sql_below(path, 0)).collect_vec();
        let nested =
            |name: &str| inner.iter().filter(|path| name_of(path) == name).cloned().collect_vec();
        let (prisma, diesel, journal) =
            (nested("migration.sql"), nested("up.sql"), folder.join("meta/_journal.json"));
        let below = if flat.is_empty() && !name_of(folder).starts_with("migration") {
            Vec::new()
        } else {
            sql_below(folder, NESTING)
        };
        let in_numbered = inner.iter().filter(|file| is_numbered(&parent(file))).collect_vec();

        let (tool, mut files) = if prisma.iter().any(|file| is_numbered(&parent(file)))
            || (!prisma.is_empty() && name_of(folder).contains("migration"))
        {
            (Tool::Prisma, prisma)
        } else if !diesel.is_empty() {
            // Its version is the name up to `_`, without dashes, and is compared as text.
            let version =
                |file: &PathBuf| name_of(&parent(file)).replace('-', "").replace('_', " ");
            (Tool::Diesel, diesel.into_iter().sorted_by_cached_key(version).collect())
        } else if journal.is_file() {
            (Tool::Drizzle, drizzle_files(folder, &journal)?)
        } else if graphile::is_folder(folder) {
            (Tool::Graphile, graphile::files(folder))
        } else if below.iter().any(|file| flyway::is_migration(file)) {
            (Tool::Flyway, flyway::files(&flyway::contents(folder)))
        } else if flat.is_empty() && !in_numbered.is_empty() {
            let key = |file: &PathBuf| {
                file.iter().map(|part| in_number_order(&part.to_string_lossy())).collect_vec()
            };
            (Tool::Folders, in_numbered.into_iter().cloned().sorted_by_cached_key(key).collect())
        } else {
            flat_files(folder, flat)
        };
        files.retain(|file| !is_undo(file));
        let used: HashSet<_> = files.iter().map(|file| file.canonicalize().ok()).collect();
        let is_unused = |file: &&PathBuf| {
            let is_hook =
                tool == Tool::Graphile || tool == Tool::Flyway && flyway::is_callback(file);
            !used.contains(&file.canonicalize().ok()) && !is_undo(file) && !is_hook
        };
        let unused = below.iter().filter(is_unused).cloned().collect();
        let list = (tool == Tool::Drizzle).then_some(journal);
        Ok(Self { folder: folder.to_owned(), tool, files, unused, list })
    }

    /// Whether the files are in a series, and not only in one folder.
    pub(super) fn is_series(&self) -> bool {
        self.tool != Tool::Plain || self.files.iter().any(|file| is_numbered(file))
    }
}

fn flat_files(folder: &Path, flat: Vec<PathBuf>) -> (Tool, Vec<PathBuf>) {
    let numbered = flat.iter().filter(|file| is_numbered(file)).cloned().collect_vec();
    let marker = numbered
        .iter()
        .take(3)
        .find_map(|file| Some(MARKER.captures(&read_text(file).ok()?)?[1].trim().to_lowercase()));
    let is_up = |file: &PathBuf| name_of(file).ends_with(".up.sql");
    let uses_sqlx = || {
        let manifest = above(folder).find_map(|own| read_text(&own.join("Cargo.toml")).ok());
        manifest.is_some_and(|text| text.contains("sqlx"))
    };
    match marker.as_deref() {
        Some("+goose") => (Tool::Goose, by_number(numbered)),
        Some("+migrate") => (Tool::SqlMigrate, by_number(flat)),
        Some(_) => (Tool::Dbmate, numbered),
        None if numbered.is_empty() => (Tool::Plain, plain_files(flat)),
        None if name_of(folder) == "migrations" && name_of(&parent(folder)) == "supabase" => {
            // The CLI sorts as text. Files that cannot run in that order are applied by hand.
            let by_value = by_number(numbered.clone());
            let is_by_hand = by_value != numbered
                && (!parent(folder).join("config.toml").is_file()
                    || (is_out_of_order(&numbered) && !is_out_of_order(&by_value)));
            let has_times = numbered.iter().any(|file| programs::version_of(file).len() >= 8);
            (Tool::Supabase, if is_by_hand && !has_times { by_value } else { numbered })
        }
        None if numbered.iter().any(is_up) => {
            // sqlx runs both kinds of file, and golang-migrate only these.
            let runs_all = uses_sqlx();
            (Tool::UpAndDown, by_number(numbered.into_iter().filter(|own| runs_all || is_up(own))))
        }
        None if folder.join("atlas.sum").is_file() => (Tool::Atlas, flat),
        None if name_of(folder) == "migrations" && uses_sqlx() => (Tool::Sqlx, by_number(numbered)),
        None => (Tool::Plain, plain_files(flat)),
    }
}

/// The numbered files by number, and each other one after what it needs.
fn plain_files(flat: Vec<PathBuf>) -> Vec<PathBuf> {
    let flat = by_number(flat.into_iter().filter(|file| !is_undo(file)));
    let (numbered, others): (Vec<_>, Vec<_>) = flat.into_iter().partition(|file| is_numbered(file));
    if others.is_empty() || (numbered.is_empty() && others.len() == 1) {
        return [numbered, others].concat();
    }
    let series = Outline::of_files(&numbered);
    let others = others.chunks(1).map(|file| (file.to_vec(), Outline::of_files(file)));
    let is_part = |(file, own): &(Vec<PathBuf>, Outline)| {
        let is_stray = own.is_foreign || (is_named(&file[0], STRAY) && own.tables.is_empty());
        !is_stray && !own.repeats(&series)
    };
    let others = others.filter(is_part).collect_vec();
    in_order_of_need([(numbered, series)].into_iter().chain(others).collect()).concat()
}

fn drizzle_files(folder: &Path, journal: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Journal {
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        tag: String,
    }
    let Journal { entries } = serde_json::from_str(&read_text(journal)?)
        .with_context(|| journal.display().to_string())?;
    let file = |Entry { tag }| {
        let file = folder.join(format!("{tag}.sql"));
        ensure!(
            file.is_file(),
            "{} lists {tag}, but there is no {tag}.sql. To have Drizzle build the schema from its source, run:\n  {}",
            journal.display(),
            programs::drizzle_push(folder)
        );
        Ok(file)
    };
    entries.into_iter().map(file).collect()
}

/// `5_drill_down.sql` is one only beside a `5_drill_up.sql`.
fn is_undo(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let has_twin = name
        .rsplit_once("down.")
        .is_some_and(|(stem, end)| file.with_file_name(format!("{stem}up.{end}")).exists());
    has_twin || UNDO.is_match(&name.to_lowercase())
}
