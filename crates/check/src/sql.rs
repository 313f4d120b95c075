//! Writing names and values so that they stay text in SQL.

use std::sync::{LazyLock, RwLock};

use pg_query::protobuf::KeywordKind;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use crate::program::parse::{Cache, cached};

/// An identifier, quoted only where PostgreSQL would quote it.
pub(crate) fn ident(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_');
    if plain && !is_reserved(name) { name.to_owned() } else { escape_identifier(name) }
}

/// Asking the scanner is slow, and the same few names recur.
fn is_reserved(word: &str) -> bool {
    static KNOWN: Cache<bool> = LazyLock::new(RwLock::default);
    cached(&KNOWN, word, |word| {
        let tokens = pg_query::scan(word).map(|scan| scan.tokens).unwrap_or_default();
        tokens.iter().any(|token| {
            !matches!(token.keyword_kind(), KeywordKind::NoKeyword | KeywordKind::UnreservedKeyword)
        })
    })
}

pub(crate) fn literal(text: &str) -> String {
    escape_literal(text).trim_start().to_owned()
}

/// A string whose quotes nothing in `text` can end.
pub(crate) fn dollar_quoted(text: &str) -> String {
    let mut tags = (0..).map(|length| format!("${}$", "q".repeat(length)));
    let tag = tags.find(|tag| !text.contains(tag)).unwrap_or_default();
    format!("{tag} {text} {tag}")
}

/// A `--` comment that no line break in `text` can end early.
pub(crate) fn comment(text: &str) -> String {
    format!("-- {}", text.replace(char::is_control, " "))
}

/// The names in a `search_path`. A comma inside quotes is part of a name, as in `"public, pg_temp"`.
pub(crate) fn path_names(path: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let entries = path.split(move |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    entries.map(|entry| {
        match entry.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(name) => name.replace("\"\"", "\""),
            None => entry.trim().to_lowercase(),
        }
    })
}
