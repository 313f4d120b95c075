//! Listing folders and telling files by their names.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::report::first_of;
use crate::source::script::{Pattern, pattern};

const MAX_ABOVE: usize = 9;
static RUNS: Pattern = LazyLock::new(|| pattern(r"([0-9]+)|[^0-9]+"));

/// What a folder holds, in byte order and without hidden files.
pub(in crate::source) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths: std::io::Result<Vec<_>> =
        folder.read_dir().and_then(|entries| entries.map_ok(|entry| entry.path()).collect());
    let paths = paths.with_context(|| format!("cannot read {}", folder.display()))?;
    Ok(paths.into_iter().filter(|path| !name_of(path).starts_with('.')).sorted().collect())
}

/// What a folder holds, with the contents of its folders in their place, `depth` levels down.
pub(super) fn files_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let within = |path: PathBuf| match path.is_dir() {
        true if depth > 0 && name_of(&path) != "node_modules" => files_below(&path, depth - 1),
        true => Vec::new(),
        false => vec![path],
    };
    entries(folder).unwrap_or_default().into_iter().flat_map(within).collect()
}

pub(super) fn sql_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    files_below(folder, depth).into_iter().filter(|path| is_sql(path)).collect()
}

/// The folder that holds `path`, also where that is `.` or a bare name.
pub(in crate::source) fn parent(path: &Path) -> PathBuf {
    match path.file_name().and(path.parent()) {
        Some(parent) if parent.as_os_str().is_empty() => PathBuf::from("."),
        Some(parent) => parent.to_owned(),
        None => path.join(".."),
    }
}

/// `folder` and those above it, up to the top of its repository.
pub(super) fn above(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let next = |folder: &PathBuf| (!folder.join(".git").exists()).then(|| parent(folder));
    std::iter::successors(Some(folder.to_owned()), next).take(MAX_ABOVE)
}

/// The last part of a path, in lower case.
pub(in crate::source) fn name_of(path: &Path) -> String {
    let real = path.file_name().is_none().then(|| path.canonicalize().ok()).flatten();
    real.as_deref().unwrap_or(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(in crate::source) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)) && !path.is_dir()
}

pub(super) fn is_sql(path: &Path) -> bool {
    has_extension(path, &["sql", "psql", "pgsql"])
}

pub(super) fn is_numbered(path: &Path) -> bool {
    name_of(path).starts_with(|c: char| c.is_ascii_digit())
}

/// Whether a word of the name, as in `seed_data.sql`, is one of `words`.
pub(super) fn is_named(path: &Path, words: &str) -> bool {
    name_of(path)
        .split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| words.split_whitespace().contains(&word))
}

/// A sort key that puts `2_b` before `10_a`, and `1_a` before `1.1_a`.
pub(in crate::source) fn in_number_order(name: &str) -> String {
    let pad = |run: &regex::Captures| match run.get(1) {
        Some(digits) => format!("{:0>40}", digits.as_str()),
        None => run[0].replace(['_', '-'], " "),
    };
    RUNS.replace_all(name, pad).into_owned()
}

pub(super) fn by_number(files: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    files.into_iter().sorted_by_cached_key(|file| in_number_order(&name_of(file))).collect()
}

/// Up to five paths, for a sentence.
pub(super) fn listed<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    first_of(paths.into_iter().map(|path| path.display()), 5)
}

/// One word of a shell command that is printed for the user to run.
pub(super) fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+@=".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub(super) fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}
