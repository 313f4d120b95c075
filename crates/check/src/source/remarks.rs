//! What the files say beyond what they leave in the catalog. It only ever raises a question.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;

use super::origins::names_in;
use super::script::{Pattern, pattern};
use crate::{catalog::Catalog, model::names};

static COMMENT: Pattern = LazyLock::new(|| pattern(r"(?s)(?:--[^\n]*\s*)+|/\*.*?\*/\s*"));
static SUBJECT: Pattern =
    LazyLock::new(|| pattern(r"(?i)(?-u:\b)rls(?-u:\b)|row[ -]level[ -]security|row security"));
static UNFINISHED: Pattern = LazyLock::new(|| pattern(r"(?i)\b(?:todo|fixme|forg[eo]t\w*)\b"));
pub(super) static ENABLE: Pattern = LazyLock::new(|| pattern(r"(?i)\benable\s+row\s+level\b"));
static DISABLE: Pattern = LazyLock::new(|| pattern(r"(?i)(\S+)\s+disable\s+row\s+level\b"));
static CREATE: Pattern =
    LazyLock::new(|| pattern(r"(?i)\bcreate\s+table\s+(?:if\s+not\s+exists\s+)?([^\s(]+)"));

static GRANT: Pattern = LazyLock::new(|| {
    pattern(
        r"(?i)\b(grant|revoke)\s+execute\s+on\s+function\s+([^\s(]+)[^;]*?\b(?:to|from)\s+([^;]*)",
    )
});

pub(super) fn note(catalog: &mut Catalog, files: &[&str]) {
    note_offered(catalog, files);
    let names = files.iter().flat_map(|sql| remarked(sql));
    let names: HashSet<_> = names.map(|own| own.to_lowercase()).collect();
    for table in catalog.relations.iter_mut().filter(|own| own.is_table() && !own.row_security) {
        table.is_left_open = names.contains(&table.name.name.to_lowercase());
    }
}

/// Supabase grants every function to `anon`, so only the statement shows that its author chose to.
/// One that lists `service_role` too is a habit.
fn note_offered(catalog: &mut Catalog, files: &[&str]) {
    let mut offered = HashMap::new();
    for found in files.iter().flat_map(|sql| GRANT.captures_iter(sql)) {
        let roles = names_in(&found[3]).collect_vec();
        if roles.iter().any(|own| names::is_anonymous_role(own)) {
            let is_chosen =
                found[1].eq_ignore_ascii_case("grant") && !roles.contains(&"service_role".into());
            offered.extend(names_in(&found[2]).last().map(|name| (name, is_chosen)));
        }
    }
    for function in &mut catalog.functions {
        function.is_offered = offered.get(&function.name.name) == Some(&true);
    }
}

/// The names in a comment about row security, and the table below it. Where the file secures no
/// table, such a comment is about all that it makes.
fn remarked(sql: &str) -> Vec<String> {
    let last_name = |found: regex::Captures| names_in(&found[1]).last();
    let comments = COMMENT.find_iter(sql).filter(|own| SUBJECT.is_match(own.as_str()));
    let comments = comments.filter(|own| !UNFINISHED.is_match(own.as_str())).collect_vec();
    let ends: HashSet<_> = comments.iter().map(regex::Match::end).collect();
    let is_all = !comments.is_empty() && !ENABLE.is_match(sql);
    let made =
        CREATE.captures_iter(sql).filter(|own| is_all || ends.contains(&own.get_match().start()));
    let named = comments.iter().flat_map(|own| names_in(own.as_str()));
    made.chain(DISABLE.captures_iter(sql)).filter_map(last_name).chain(named).collect()
}
