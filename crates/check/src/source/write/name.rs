//! Naming a new migration as its tool would, so that it runs last.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;

use crate::source::files::paths::{in_number_order, name_of, parent};
use crate::source::files::{Migrations, Tool};
use crate::source::script::{Pattern, pattern};

static VERSION: Pattern = LazyLock::new(|| pattern(r"^[vb]?(\d+(?:[._-]\d+)*)"));
static DATE: Pattern = LazyLock::new(|| pattern(r"^(?:19|20)\d\d[._-]?(?:0\d|1[0-2])"));
static NUMBER: Pattern = LazyLock::new(|| pattern(r"\d+"));

/// The file for a migration called `name`, or `None` if no name sorts last. `now` is `YYYYMMDDHHMMSS`.
pub(super) fn next(migrations: &Migrations, name: &str, now: &str) -> Option<PathBuf> {
    let Migrations { folder, tool, files, .. } = migrations;
    let is_nested = matches!(tool, Tool::Prisma | Tool::Diesel | Tool::Folders);
    let label = |file: &Path| name_of(&if is_nested { parent(file) } else { file.to_owned() });
    let last = files.iter().map(|file| label(file)).rfind(|label| VERSION.is_match(label));
    let Some(last) = last else {
        return match tool {
            Tool::Flyway => Some(folder.join(format!("V1__{name}.sql"))),
            Tool::Prisma | Tool::Diesel => None,
            _ => Some(folder.join(format!("zz_{now}_{name}.sql"))),
        };
    };
    let whole = VERSION.captures(&last)?[1].to_owned();
    let first = NUMBER.find(&whole)?.as_str().to_owned();
    // In `20240101_01_name`, `2024-01-01-000000_name` and `V1.2__name` all of it is the version.
    let is_whole = matches!(tool, Tool::Flyway | Tool::Diesel)
        || (*tool == Tool::Plain && DATE.is_match(&whole));
    let version = if is_whole { whole } else { first };

    let mut versions = Vec::new();
    versions.extend(DATE.is_match(&version).then(|| shaped_like(&version, now)));
    // Prisma will name the next one by its time, which a number such as 3 would sort after.
    versions.extend((*tool == Tool::Prisma).then(|| now.to_owned()));
    versions.extend(incremented(&version));
    versions.extend((*tool == Tool::Prisma).then(|| format!("{last}_then")));

    let is_up = files.iter().any(|file| name_of(file).ends_with(".up.sql"));
    let ending = if is_up { "up.sql" } else { "sql" };
    let file = |version: &String| match tool {
        Tool::Prisma => format!("{version}_{name}/migration.sql"),
        Tool::Diesel => format!("{version}_{name}/up.sql"),
        Tool::Folders => format!("{version}/1_{name}.{ending}"),
        Tool::Flyway => format!("V{version}__{name}.sql"),
        _ => format!("{version}_{name}.{ending}"),
    };
    let sorts_as_text = matches!(tool, Tool::Prisma | Tool::Supabase | Tool::Dbmate | Tool::Atlas);
    let is_later = |new: &&String| match tool {
        Tool::Diesel => new.replace('-', "") > version.replace('-', ""),
        _ if sorts_as_text => **new != version && label(&folder.join(file(new))) > last,
        _ => in_number_order(new) > in_number_order(&version),
    };
    versions.iter().find(is_later).map(|version| folder.join(file(version)))
}

/// `now` with the separators of `version`, and as many digits.
fn shaped_like(version: &str, now: &str) -> String {
    let mut digits = now.chars().chain(std::iter::repeat('0'));
    version
        .chars()
        .map(|c| if c.is_ascii_digit() { digits.next().unwrap_or(c) } else { c })
        .join("")
}

/// With one added to its last number.
fn incremented(version: &str) -> Option<String> {
    let last = NUMBER.find_iter(version).last()?;
    let next = last.as_str().parse::<u128>().ok()?.checked_add(1)?;
    Some(format!("{}{next:0width$}", &version[..last.start()], width = last.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_migration_runs_last_in_every_tool() {
        for (existing, content, expected) in [
            ("0009_a.sql", "", "0010_wall.sql"),
            ("20990101000000_a.sql", "-- migrate:up", "20990101000001_wall.sql"),
            ("2024-03-01-a.sql", "", "2025-06-07_wall.sql"),
            ("00002_a.sql", "-- +goose Up", "00003_wall.sql"),
            ("1_a.up.sql", "", "2_wall.up.sql"),
            ("V9.1__a.sql", "", "V9.2__wall.sql"),
            ("V2024.01.15.1200__a.sql", "", "V2025.06.07.0809__wall.sql"),
            ("V2025.06.07.2300__a.sql", "", "V2025.06.07.2301__wall.sql"),
            ("20240101000000_a/migration.sql", "", "20250607080910_wall/migration.sql"),
            ("0_init/migration.sql", "", "20250607080910_wall/migration.sql"),
            ("9_a/migration.sql", "", "9_a_then_wall/migration.sql"),
            ("2024-01-01-000000_a/up.sql", "", "2025-06-07-080910_wall/up.sql"),
            ("9/1_a.up.sql", "", "10/1_wall.up.sql"),
            ("schema.sql", "", "zz_20250607080910_wall.sql"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let write = |path: &Path| {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, content).unwrap();
            };
            write(&folder.path().join(existing));
            let before = Migrations::read(folder.path()).unwrap();
            let new = next(&before, "wall", "20250607080910").unwrap();
            assert_eq!(new, before.folder.join(expected));
            write(&new);
            let after = Migrations::read(folder.path()).unwrap();
            assert_eq!((after.tool, after.files.last()), (before.tool, Some(&new)));
        }
    }
}
