//! Entering a new migration in the plan, changelog or journal, without which it never runs.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use serde_json::{Value, json};

use super::{Written, amend, create, name};
use crate::source::files::paths::{has_extension, parent};
use crate::source::files::{Migrations, liquibase};
use crate::source::read_text;

const NO_REVERT: &str = "DO $$ BEGIN RAISE 'this change has no revert script yet'; END $$;\n";

pub(super) fn sqitch(
    migrations: &Migrations,
    plan: &Path,
    name: &str,
    sql: &str,
    now: DateTime,
) -> Result<Written> {
    let name = format!("{name}_{}", now.strftime("%Y%m%d%H%M%S"));
    let extension =
        migrations.files.last().and_then(|file| file.extension()).unwrap_or("sql".as_ref());
    let script = |folder: &Path| folder.join(&name).with_extension(extension);
    let path = script(&migrations.folder);
    create(&path, sql)?;
    create(&script(&parent(&migrations.folder).join("revert")), NO_REVERT)?;
    let time = now.strftime("%Y-%m-%dT%H:%M:%SZ");
    let line = format!("{name} {time} partywall <partywall@localhost> # Keep tenants apart.\n");
    amend(plan, |text| Some(ended(text) + &line))?;
    Ok(Written::at(path))
}

pub(super) fn liquibase(changelog: &Path, name: &str, sql: &str, now: DateTime) -> Result<Written> {
    let name = format!("{name}-{}", now.strftime("%Y%m%d%H%M%S"));
    let file = format!("{name}.sql");
    let path = parent(changelog).join(&file);
    create(&path, &formatted(&name, sql))?;
    let place = || {
        let files = liquibase::files(changelog).ok()?;
        Some(files.iter().rev().position(|own| own.ends_with(&file)))
    };
    // An `includeAll` may take it in already.
    let before = std::fs::read(changelog)?;
    if place() == Some(None) {
        amend(changelog, |text| with_include(changelog, text, &file))?;
    }
    if place() == Some(Some(0)) {
        return Ok(Written::at(path));
    }
    std::fs::write(changelog, before)?;
    Ok(Written::at(path).but(format!("include it at the end of {}", changelog.display())))
}

/// A changelog of one changeset.
pub(super) fn formatted(id: &str, sql: &str) -> String {
    format!("--liquibase formatted sql\n\n--changeset partywall:{id} splitStatements:false\n{sql}")
}

fn with_include(changelog: &Path, text: &str, file: &str) -> Option<String> {
    if has_extension(changelog, &["xml"]) {
        let (before, after) = text.split_at(text.rfind("</databaseChangeLog")?);
        Some(format!(
            "{}    <include file=\"{file}\" relativeToChangelogFile=\"true\"/>\n{after}",
            ended(before)
        ))
    } else if has_extension(changelog, &["json"]) {
        let mut value: Value = serde_json::from_str(text).ok()?;
        let include = json!({"include": {"file": file, "relativeToChangelogFile": true}});
        value.get_mut("databaseChangeLog")?.as_array_mut()?.push(include);
        Some(serde_json::to_string_pretty(&value).ok()? + "\n")
    } else if has_extension(changelog, &["yaml", "yml"]) {
        let first = text
            .lines()
            .find(|line| line.trim_start().starts_with('-') && !line.starts_with("---"))?;
        let indent = &first[..first.find('-')?];
        Some(format!(
            "{}{indent}- include:\n{indent}    file: {file}\n{indent}    relativeToChangelogFile: true\n",
            ended(text)
        ))
    } else {
        None
    }
}

pub(super) fn drizzle(
    migrations: &Migrations,
    journal: &Path,
    name: &str,
    sql: &str,
    now: DateTime,
) -> Result<Written> {
    let mut value: Value = serde_json::from_str(&read_text(journal)?)?;
    let entries = value["entries"].as_array_mut().context("the journal has no entries")?;
    let stamp = now.strftime("%Y%m%d%H%M%S").to_string();
    let Some(path) = name::next(migrations, name, &stamp) else {
        return Ok(Written::not(
            "make a file with `drizzle-kit generate --custom`, and put this SQL there",
        ));
    };
    create(&path, sql)?;
    // Drizzle runs what is later than the last one applied.
    let latest = |key: &str| {
        entries.iter().filter_map(|entry| entry[key].as_i64()).max().map_or(0, |own| own + 1)
    };
    let when = jiff::tz::TimeZone::UTC.to_timestamp(now)?.as_millisecond().max(latest("when"));
    let version =
        entries.last().and_then(|last| last.get("version")).cloned().unwrap_or(json!("7"));
    let tag = path.file_stem().unwrap_or_default().to_string_lossy();
    let entry = json!({"idx": latest("idx"), "version": version, "when": when, "tag": tag, "breakpoints": true});
    entries.push(entry);
    let text = serde_json::to_string_pretty(&value)? + "\n";
    amend(journal, |_| Some(text))?;
    Ok(Written::at(path))
}

pub(super) fn ended(text: &str) -> String {
    if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
}
