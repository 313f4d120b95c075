//! Whether a dump is as new as the migrations beside it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::programs::version_of;
use crate::source::read_text;

/// The migrations that `dump` does not list as applied, as Rails, Ecto and dbmate do at its end.
pub(super) fn not_in(dump: &Path, migrations: &[PathBuf]) -> Vec<PathBuf> {
    let text = read_text(dump).unwrap_or_default();
    let lower = text.to_ascii_lowercase();
    let fills = |(at, _): &(usize, &str)| {
        let statement = lower[..*at].rsplit('\n').next().unwrap_or_default();
        statement.starts_with("insert") || statement.starts_with("copy")
    };
    let start = lower.match_indices("migrations").find(fills).map_or(text.len(), |(at, _)| at);
    let applied: HashSet<_> = text[start..]
        .split(|c: char| !c.is_ascii_digit())
        .filter(|number| !number.is_empty())
        .map(|number| number.trim_start_matches('0'))
        .collect();
    let is_missing = |file: &&PathBuf| !applied.contains(version_of(file).trim_start_matches('0'));
    migrations.iter().filter(is_missing).cloned().collect_vec()
}
