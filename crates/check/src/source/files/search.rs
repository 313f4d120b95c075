//! The places below a project's root that may hold its schema.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::outline::Outline;
use super::paths::{entries, has_extension, is_named, is_sql, name_of, parent};
use super::programs::{Program, code_migrations};
use super::tool::STRAY;
use super::{Migrations, Plan, SupabaseFolder, Tool, liquibase, sqitch};
use crate::Options;

const MAX_DEPTH: usize = 9;
const PACKAGE_SIGNS: &str = "package.json cargo.toml go.mod gemfile pom.xml build.gradle \
    build.gradle.kts pyproject.toml manage.py mix.exs composer.json";
const DIALECTS: &[&str] = &["postgres", "postgresql", "pg", "pgsql", "psql"];
const NOT_THE_SCHEMA: &str = "node_modules target vendor dist build venv site-packages deps _build \
    test tests __tests__ e2e e2e-tests spec testdata fixtures example examples samples demo demos docs \
    playground playgrounds sandbox scratch benchmarks archive archived backup backups drafts queries \
    bigquery cassandra clickhouse duckdb h2 mariadb mssql mysql oracle snowflake sqlserver sqlite sqlite3";

/// How surely a place holds the whole schema, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Supabase,
    /// The dump that Rails and Ecto keep.
    Dump,
    Migrations,
    /// Migrations that are programs, of a known tool.
    Program,
    /// Supabase's declarative schema.
    Declared,
    SchemaFile,
    SchemaFolder,
    Numbered,
    PartlyCode,
    /// Not a candidate, but a sign that whatever ranks lower is not the schema.
    OnlyCode,
    AnySql,
    /// Tables in a tool's own language, with no migrations.
    Model,
}

pub(super) struct Place {
    pub rank: Rank,
    pub path: PathBuf,
    /// The nearest folder with a manifest.
    pub package: PathBuf,
    pub files: Vec<PathBuf>,
    pub tool: Option<Tool>,
    pub program: Option<Program>,
    outline: OnceCell<Outline>,
}

impl Place {
    pub(super) fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| match self.tool {
            Some(Tool::Liquibase) => {
                let plan = Plan::of_place(&self.path, &Options::default()).unwrap_or_default();
                Outline::of(plan.texts().map(|text| text.sql.clone()))
            }
            _ if self.is_code() => Outline::default(),
            _ => Outline::of_files(&self.files),
        })
    }

    pub(super) fn is_code(&self) -> bool {
        matches!(self.rank, Rank::Program | Rank::OnlyCode | Rank::Model)
    }

    /// Whether a tool or a convention says that this is applied to a database.
    pub(super) fn is_applied(&self) -> bool {
        self.rank <= Rank::Program
    }
}

/// The places at and below `root`, best first.
pub(super) fn places(root: &Path) -> Vec<Place> {
    let mut search = Search::default();
    search.visit(root, root, 0);
    let Search { mut found, changelogs } = search;
    let mut listed = HashSet::new();
    for (file, package) in changelogs {
        let files = liquibase::files(&file).unwrap_or_default();
        let real = file.canonicalize().ok();
        let others = files.iter().map(|own| own.canonicalize().ok()).filter(|own| *own != real);
        listed.extend(others.flatten());
        found.push(Place {
            tool: Some(Tool::Liquibase),
            ..place(Rank::Migrations, &file, &package, files)
        });
    }
    // What a changelog includes is part of it. What lies among those and is not included never runs.
    let is_listed = |file: &PathBuf| file.canonicalize().is_ok_and(|file| listed.contains(&file));
    found.retain(|own| match own.tool {
        Some(Tool::Liquibase) => !is_listed(&own.path),
        _ => listed.is_empty() || !own.files.iter().any(is_listed),
    });
    let is_master = |own: &Place| own.tool == Some(Tool::Liquibase) && own.files.len() > 1;
    let masters = found.iter().filter(|own| is_master(own)).map(|own| parent(&own.path));
    let masters = masters.filter(|folder| folder != root).collect_vec();
    found
        .retain(|own| is_master(own) || !masters.iter().any(|folder| own.path.starts_with(folder)));
    found.sort_by_key(|own| (own.rank, own.path.components().count()));
    // Each of Flyway's locations has the files of all.
    let series = |own: &Place| match own.tool {
        Some(Tool::Flyway) => own.files.first().and_then(|file| file.canonicalize().ok()),
        _ => None,
    };
    let mut seen = HashSet::new();
    found.retain(|own| series(own).is_none_or(|first| seen.insert(first)));
    found
}

fn place(rank: Rank, path: &Path, package: &Path, files: Vec<PathBuf>) -> Place {
    let (path, package) = (path.to_owned(), package.to_owned());
    Place { rank, path, package, files, tool: None, program: None, outline: OnceCell::new() }
}

#[derive(Default)]
struct Search {
    found: Vec<Place>,
    /// Each with its package.
    changelogs: Vec<(PathBuf, PathBuf)>,
}

impl Search {
    fn visit(&mut self, folder: &Path, package: &Path, depth: usize) {
        let all = entries(folder).unwrap_or_default();
        let package = if all.iter().any(|file| is_manifest(file)) { folder } else { package };
        let mut claimed = Vec::new();
        for file in &all {
            if sqitch::is_plan(file) {
                let (deploy, files) = sqitch::read(file).unwrap_or_default();
                claimed
                    .extend(["deploy", "revert", "verify"].map(|name| deploy.with_file_name(name)));
                let plan = place(Rank::Migrations, file, package, files);
                self.found.push(Place { tool: Some(Tool::Sqitch), ..plan });
            } else if may_be_changelog(file) && liquibase::is_changelog(file) {
                self.changelogs.push((file.clone(), package.to_owned()));
            }
        }
        if let Some((file, program)) =
            all.iter().find_map(|file| Some((file, Program::of_model(file)?)))
        {
            self.found.push(Place {
                program: Some(program),
                ..place(Rank::Model, file, package, Vec::new())
            });
        }
        if let Some(supabase) = SupabaseFolder::at(folder).filter(|own| !own.schemas.is_empty()) {
            claimed.push(folder.join("schemas"));
            self.found.push(place(Rank::Declared, folder, package, supabase.schemas));
        }
        let own = examine(folder, package);
        let is_whole = own.as_ref().is_some_and(|own| depth > 0 && !own.is_code());
        if own.is_none() || depth == 0 {
            let loose = all.iter().filter(|file| is_sql(file) && !is_named(file, STRAY));
            let taken = own.as_ref().map(|own| own.files.as_slice()).unwrap_or_default();
            for file in loose.filter(|file| !taken.contains(file)) {
                let rank = match name_of(file).as_str() {
                    "structure.sql" => Rank::Dump,
                    "schema.sql" => Rank::SchemaFile,
                    _ => Rank::AnySql,
                };
                self.found.push(place(rank, file, package, vec![file.clone()]));
            }
        }
        // Of a folder of plain files, only the subfolders that are migrations themselves count apart.
        let has_tool =
            own.as_ref().is_some_and(|own| own.tool.is_some_and(|tool| tool != Tool::Plain));
        self.found.extend(own);
        let is_searched = |path: &&PathBuf| {
            path.is_dir()
                && !path.is_symlink()
                && depth < MAX_DEPTH
                && !claimed.contains(path)
                && !NOT_THE_SCHEMA.split_whitespace().contains(&name_of(path).as_str())
                && (!is_whole || (!has_tool && is_usual(&name_of(path))))
        };
        for path in all.iter().filter(is_searched) {
            self.visit(&dialect_folder(path).unwrap_or_else(|| path.clone()), package, depth + 1);
        }
    }
}

/// The folder as one place, unless it only holds loose files.
fn examine(folder: &Path, package: &Path) -> Option<Place> {
    let name = name_of(folder);
    let is_in_usual = is_usual(&name_of(&parent(folder)));
    let is_for_migrations = name.contains("migrat") || name == "versions" || is_in_usual;
    // A folder that cannot be read is a candidate still, so that its error is the one shown.
    let Ok(migrations) = Migrations::read(folder) else {
        return is_usual(&name).then(|| place(Rank::Migrations, folder, package, Vec::new()));
    };
    let has_files = !migrations.files.is_empty();
    let code = if is_for_migrations || has_files { code_migrations(folder) } else { Vec::new() };
    if is_for_migrations && code.len() > migrations.files.len() {
        let program = Program::behind(folder, &code);
        if program.is_some() || !has_files {
            let rank = if program.is_some() { Rank::Program } else { Rank::OnlyCode };
            return Some(Place { program, ..place(rank, folder, package, code) });
        }
    }
    let rank = match (name.as_str(), migrations.tool) {
        _ if !has_files => return None,
        _ if !code.is_empty() && (is_for_migrations || migrations.is_series()) => Rank::PartlyCode,
        (_, Tool::Supabase) => Rank::Supabase,
        (_, Tool::Prisma | Tool::Drizzle | Tool::Graphile | Tool::Atlas) => Rank::Migrations,
        _ if is_usual(&name) || is_in_usual => Rank::Migrations,
        ("schema" | "schemas", _) => Rank::SchemaFolder,
        _ if migrations.is_series() => Rank::Numbered,
        _ => return None,
    };
    let files = [migrations.files, code].concat();
    Some(Place { tool: Some(migrations.tool), ..place(rank, folder, package, files) })
}

/// The folder named for PostgreSQL inside one of migrations, if it holds more of them.
pub(super) fn dialect_folder(folder: &Path) -> Option<PathBuf> {
    let count = |folder: &Path| Migrations::read(folder).map_or(0, |found| found.files.len());
    let mut inside = is_usual(&name_of(folder)).then(|| entries(folder).ok())??.into_iter();
    inside.find(|path| DIALECTS.contains(&name_of(path).as_str()) && count(path) > count(folder))
}

pub(super) fn is_usual(name: &str) -> bool {
    ["migrations", "migration", "migrate", "drizzle"].contains(&name)
}

pub(super) fn is_manifest(file: &Path) -> bool {
    PACKAGE_SIGNS.split_whitespace().contains(&name_of(file).as_str())
        || has_extension(file, &["csproj"])
}

/// Spares reading every YAML, JSON and XML file of a large repository.
fn may_be_changelog(file: &Path) -> bool {
    let words = "changelog changelogs changeset changesets changes liquibase master db database migration migrations";
    file.ancestors().take(3).any(|part| is_named(part, words))
}
