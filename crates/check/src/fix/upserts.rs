//! The `ON CONFLICT` clauses of a schema's functions and of its application. Each names a unique key,
//! and fails once that key has another column.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::{
    catalog::{Index, Relation, Schema},
    model::names::fold,
    program::parse::loose_words,
};

const CODE: &str = "cs ex exs go java js jsx kt mjs php py rb rs scala sql svelte ts tsx vue";
/// What is not run in production, or not written by hand.
const LEFT_OUT: &str = "node_modules target vendor dist build venv deps \
    test tests __tests__ e2e spec testdata fixtures migration migrations seed seeds";
const MAX_ENTRIES: usize = 100_000;
const MAX_FILE: u64 = 1 << 20;
/// How many bytes before the clause its table is looked for.
const REACH: usize = 3_000;

/// As SQL, supabase-js, Drizzle, Knex, Kysely, SQLAlchemy, Ecto, Rails and Django spell it, with what follows.
static CLAUSE: LazyLock<Regex> = LazyLock::new(|| {
    let opening = r"(?:on[\s_]*conflict(?:\w*|\s)|conflict_target|unique_by|unique_fields)";
    let filler =
        r#"(?:[\s:=(\[{'"`\\]|//.*|\w+\)?\s*=>\s*\w+\s*\.columns?|target|index_elements)+"#;
    let list = r#"([\w\s,.:'"`\\]+)"#;
    Regex::new(&format!("(?i){opening}{filler}{list}"))
        .unwrap_or_else(|error| unreachable!("{error}"))
});

pub(super) struct Upsert {
    /// A function, or a file and line.
    pub place: String,
    /// The words before the clause and in it, folded.
    before: HashSet<String>,
    columns: HashSet<String>,
}

impl Upsert {
    /// Whether it may name `index`, and leaves `key` out.
    pub(super) fn needs(&self, table: &Relation, index: &Index, key: &str) -> bool {
        let name = fold(&table.name.name);
        let is_named = |column: &str| self.columns.contains(&fold(column));
        self.before.iter().any(|word| word.strip_suffix("table").unwrap_or(word) == name)
            && index.keys.iter().filter_map(|own| own.column.as_deref()).all(is_named)
            && table
                .columns
                .iter()
                .all(|own| !is_named(&own.name) || index.definition.contains(&own.name))
            && !is_named(key)
    }
}

/// Those in the schema's functions, and in the code of the projects that hold `sources`.
pub(super) fn find(schema: &Schema, sources: &[String]) -> Vec<Upsert> {
    let functions = schema.catalog.functions.iter().filter(|own| !own.extension);
    let mut found: Vec<_> =
        functions.flat_map(|own| within(&own.definition, |_| own.signature())).collect();
    for root in sources.iter().filter_map(|own| project(own)).unique() {
        let entries = WalkDir::new(&root).sort_by_file_name().into_iter();
        for file in entries.filter_entry(is_application).flatten().take(MAX_ENTRIES).filter(is_code)
        {
            let Ok(bytes) = fs::read(file.path()) else { continue };
            let name = file.path().strip_prefix(&root).unwrap_or(file.path()).display();
            found.extend(within(&String::from_utf8_lossy(&bytes), |line| format!("{name}:{line}")));
        }
    }
    found
}

/// The repository that holds `source`, or else `source` itself if it is a folder.
fn project(source: &str) -> Option<PathBuf> {
    let path = Path::new(source).canonicalize().ok()?;
    let root = path.ancestors().find(|own| own.join(".git").exists()).unwrap_or(&path);
    root.is_dir().then(|| root.to_owned())
}

fn is_application(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    let is_test = name.contains("_test.") || name.contains(".test.") || name.contains(".spec.");
    entry.depth() == 0
        || !(name.starts_with('.') || is_test || LEFT_OUT.split_whitespace().any(|own| own == name))
}

/// SQL files are migrations, which have run already, unless they are kept as queries.
fn is_code(entry: &DirEntry) -> bool {
    let (path, extension) = (entry.path(), entry.path().extension().unwrap_or_default());
    entry.metadata().is_ok_and(|own| own.is_file() && own.len() <= MAX_FILE)
        && CODE.split(' ').any(|own| extension == own)
        && (extension != "sql" || path.iter().any(|own| own == "queries" || own == "query"))
}

/// `place` is given the number of each clause's line.
fn within(text: &str, place: impl Fn(usize) -> String) -> Vec<Upsert> {
    let words = |text: &str| loose_words(text).map(|word| fold(&word)).collect();
    let (mut line, mut end) = (1, 0);
    let upsert = |found: regex::Captures| {
        let start = found.get_match().start();
        line += text[end..start].matches('\n').count();
        // An earlier clause ends an earlier statement.
        let from = text.ceil_char_boundary(start.saturating_sub(REACH)).max(end);
        end = start;
        Upsert { place: place(line), before: words(&text[from..start]), columns: words(&found[1]) }
    };
    CLAUSE.captures_iter(text).map(upsert).collect()
}
