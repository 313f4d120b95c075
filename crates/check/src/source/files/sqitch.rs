//! Sqitch: the plan lists the scripts to deploy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::paths::{above, has_extension, name_of, parent};
use crate::source::read_text;

pub(super) fn is_plan(file: &Path) -> bool {
    has_extension(file, &["plan"])
        && (name_of(file) == "sqitch.plan"
            || read_text(file).is_ok_and(|text| text.contains("%project")))
}

/// The folder of deploy scripts, and those that the plan lists, in order.
pub(super) fn read(plan: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let (home, settings) = settings(plan, &["[core]", "[engine \"pg\"]"]);
    let configured = |key: &str| settings.get(key).map(|path| home.join(path));
    let beside = parent(plan).join("deploy");
    let folder = configured("deploy_dir").filter(|folder| folder.is_dir() && !beside.is_dir());
    let top = configured("top_dir").map(|top| top.join("deploy")).filter(|_| !beside.is_dir());
    let folder = folder.or(top).unwrap_or(beside);
    let reworked = configured("reworked_deploy_dir")
        .or_else(|| Some(configured("reworked_dir")?.join("deploy")))
        .unwrap_or_else(|| folder.clone());
    let extension = settings.get("extension").map_or("sql", String::as_str);

    let text = read_text(plan)?;
    let names = text.lines().zip(1..).filter_map(|(line, number)| {
        let name = line.trim_start().trim_start_matches('+').split_whitespace().next()?;
        (!name.starts_with(['%', '#'])).then_some((name, number))
    });
    let names: Vec<(&str, usize)> = names.collect();
    let mut files = Vec::new();
    for (place, (name, line)) in names.iter().enumerate().filter(|(_, own)| !own.0.starts_with('@'))
    {
        let later = &names[place + 1..];
        // A change that is reworked later has its script under one of the tags in between.
        let file = match later.iter().position(|(other, _)| other == name) {
            None => Some(folder.join(format!("{name}.{extension}"))),
            Some(again) => later[..again]
                .iter()
                .filter(|(tag, _)| tag.starts_with('@'))
                .map(|(tag, _)| reworked.join(format!("{name}{tag}.{extension}")))
                .rfind(|file| file.is_file()),
        };
        ensure!(
            file.as_ref().is_some_and(|file| file.is_file()),
            "{}:{line}: {} has no script for {name}",
            plan.display(),
            folder.display()
        );
        files.extend(file);
    }
    Ok((folder, files))
}

pub(super) fn variables(plan: &Path) -> BTreeMap<String, String> {
    let sections = ["[core \"variables\"]", "[deploy \"variables\"]", "[engine \"pg.variables\"]"];
    settings(plan, &sections).1
}

/// The folder of the nearest `sqitch.conf`, and what that says in `sections`, of which a later one wins.
fn settings(plan: &Path, sections: &[&str]) -> (PathBuf, BTreeMap<String, String>) {
    let read = |folder: PathBuf| Some((read_text(&folder.join("sqitch.conf")).ok()?, folder));
    let (text, home) = above(&parent(plan)).find_map(read).unwrap_or_default();
    let (mut rank, mut pairs) = (None, Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            rank = sections.iter().position(|own| *own == line);
        } else if let Some((rank, (key, value))) = rank.zip(line.split_once('=')) {
            pairs.push((rank, key.trim(), value.trim().trim_matches('"')));
        }
    }
    let pairs = pairs.into_iter().sorted_by_key(|(rank, ..)| *rank);
    (home, pairs.map(|(_, key, value)| (key.to_owned(), value.to_owned())).collect())
}
