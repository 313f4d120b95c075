//! Flyway: versioned, baseline and repeatable migrations, and the callbacks around them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;

use super::paths::{files_below, is_sql, name_of, parent};
use super::{Migrations, Plan, settings};
use crate::source::script::{Pattern, pattern, read_text};

const DEPTH: usize = 4;
/// The events of a `migrate` that succeeds, each group in order.
const AT_START: &[&str] = &[
    "beforeconnect",
    "afterconnect",
    "beforevalidate",
    "aftervalidate",
    "createschema",
    "beforecreateschema",
    "beforemigrate",
];
const BEFORE_EACH: &[&str] = &["beforeeachmigrate", "beforeeachmigratestatement"];
const AFTER_EACH: &[&str] = &["aftereachmigratestatement", "aftereachmigrate"];
const BETWEEN: &[&str] = &["afterversioned", "beforerepeatables"];
const AT_END: &[&str] = &["aftermigrateapplied", "aftermigrate", "aftermigrateoperationfinish"];

static MIGRATION: Pattern = LazyLock::new(|| pattern(r"^(?:([vb])(\d[\d._]*?)|r)(?:__|\.sql$)"));

static SHOULD_EXECUTE: Pattern =
    LazyLock::new(|| pattern(r"(?im)^\s*shouldExecute\s*=\s*(.*?)\s*$"));

/// `folder`, or the list of locations that has it. Flyway runs their files as one series.
fn locations(folder: &Path) -> Vec<PathBuf> {
    let all = settings::of("flyway", folder);
    let lists = all.iter().filter(|own| own.key.ends_with(".locations")).map(|list| {
        let homes = [list.home.clone(), list.home.join("src/main/resources"), parent(&list.home)];
        let find = |location: &str| {
            let path = location.rsplit(':').next()?.trim().replace("{vendor}", "postgresql");
            let path = path.trim_start_matches("./").trim_matches('/');
            homes.iter().map(|home| home.join(path)).find(|own| !path.is_empty() && own.is_dir())
        };
        list.value.split(',').filter_map(find).collect_vec()
    });
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let mut ours = lists.filter(|list| list.iter().any(|own| real(folder) == real(own)));
    ours.next().unwrap_or_else(|| vec![folder.to_owned()])
}

/// All that lies in the locations of `folder`.
pub(super) fn contents(folder: &Path) -> Vec<PathBuf> {
    let all = locations(folder).into_iter().flat_map(|own| files_below(&own, DEPTH));
    all.unique_by(|file| file.canonicalize().ok()).collect()
}

/// Runs a script unless the settings beside it say not to.
fn run(file: &Path, plan: &mut Plan) -> Result<()> {
    let settings = read_text(&file.with_added_extension("conf")).unwrap_or_default();
    match SHOULD_EXECUTE.captures(&settings).map(|found| found[1].to_lowercase()).as_deref() {
        Some("false") => return Ok(()),
        Some("true") | None => {}
        Some(_) => {
            plan.leave(file, 1, "its shouldExecute has a condition, which was taken to hold")
        }
    }
    plan.run(file, true)
}

pub(super) fn is_migration(file: &Path) -> bool {
    let name = name_of(file);
    name.contains("__") && MIGRATION.is_match(&name)
}

fn event_of(file: &Path) -> String {
    name_of(file).split(['_', '.']).next().unwrap_or_default().to_owned()
}

pub(super) fn is_callback(file: &Path) -> bool {
    [AT_START, BEFORE_EACH, AFTER_EACH, BETWEEN, AT_END].concat().contains(&&*event_of(file))
}

/// The newest baseline, the versions after it, and the repeatable ones.
pub(super) fn files(all: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for file in all.iter().filter(|file| is_sql(file)) {
        let name = name_of(file);
        let Some(found) = MIGRATION.captures(&name) else { continue };
        let group = |number| found.get(number).map_or("", |text| text.as_str());
        let stage = ["b", "v", ""].iter().position(|stage| *stage == group(1));
        let version =
            group(2).split(['.', '_']).filter_map(|part| part.parse::<u128>().ok()).collect_vec();
        files.push((stage, version, name.replace('_', " "), file.clone()));
    }
    files.sort();
    if let Some((_, baseline, ..)) = files.iter().rfind(|(stage, ..)| *stage == Some(0)).cloned() {
        files.retain(|(stage, version, ..)| match stage {
            Some(0) => *version == baseline,
            Some(1) => *version > baseline,
            _ => true,
        });
    }
    files.into_iter().map(|(.., file)| file).collect()
}

pub(super) fn add(Migrations { folder, files, .. }: &Migrations, plan: &mut Plan) -> Result<()> {
    // Callbacks often have a location of their own, beside the migrations'.
    let places = ["callback", "callbacks"].map(|name| parent(folder).join(name));
    let all = places.iter().flat_map(|place| files_below(place, DEPTH)).chain(contents(folder));
    let all = all.unique_by(|file| file.canonicalize().ok());
    for setting in settings::of("flyway", folder).into_iter().rev() {
        let name = setting.key.split_once(".placeholders.").map(|(_, name)| name.to_owned());
        plan.variables.extend(name.zip(Some(setting.value).filter(|own| !own.contains("${"))));
    }
    let (callbacks, scripts): (Vec<_>, Vec<_>) = all
        .filter(|file| is_callback(file) && !name_of(file).ends_with(".conf"))
        .sorted_by_cached_key(|file| name_of(file))
        .partition(|file| is_sql(file));
    for script in scripts {
        plan.leave(&script, 1, "this callback is not SQL");
    }
    let fire = |events: &[&str], plan: &mut Plan| {
        let of =
            |event: &&str| callbacks.iter().filter(|file| event_of(file) == *event).collect_vec();
        events.iter().flat_map(of).try_for_each(|file| run(file, plan))
    };
    let migrate = |files: &[PathBuf], plan: &mut Plan| {
        files.iter().try_for_each(|file| {
            fire(BEFORE_EACH, plan)?;
            run(file, plan)?;
            fire(AFTER_EACH, plan)
        })
    };
    let versioned = files.partition_point(|file| !name_of(file).starts_with('r'));
    fire(AT_START, plan)?;
    migrate(&files[..versioned], plan)?;
    fire(BETWEEN, plan)?;
    migrate(&files[versioned..], plan)?;
    fire(AT_END, plan)
}
