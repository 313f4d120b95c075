//! What a piece of SQL mentions. Reading too much into it only costs a few more candidates or rows.

use std::sync::{Arc, LazyLock, RwLock};

use indexmap::IndexSet;
use pg_query::protobuf::Token;
use regex::Regex;

use crate::program::parse::{Cache, cached};

/// Whether deparsed SQL names the column.
pub(super) fn mentions(sql: &str, column: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '\'';
    let column = column.replace('"', "\"\"");
    sql.match_indices(&column).any(|(at, _)| {
        let (before, after) = (&sql[..at], &sql[at + column.len()..]);
        !before.ends_with(in_word) && !before.ends_with("::") && !after.starts_with(in_word)
    })
}

/// The names of the functions outside `pg_catalog` that deparsed SQL calls.
pub(super) fn qualified_calls(sql: &str) -> impl Iterator<Item = &str> {
    let before_brackets = sql.rsplit('(').skip(1);
    let names = before_brackets.filter_map(|text| text.rsplit([' ', ':', '[', '\'']).next());
    names.filter_map(|name| Some(name.rsplit_once('.')?.1))
}

/// `None` if it is a pattern that only PostgreSQL reads.
pub(super) fn compiled(pattern: &str) -> Option<Arc<Regex>> {
    static KNOWN: Cache<Option<Arc<Regex>>> = LazyLock::new(RwLock::default);
    cached(&KNOWN, pattern, |pattern| Regex::new(pattern).ok().map(Arc::new))
}

/// The literals of some SQL.
#[derive(Default)]
pub(super) struct Constants {
    /// Strings and numbers, and the elements of array literals.
    pub values: IndexSet<String>,
    /// Regular expressions, also those that `LIKE` and `SIMILAR TO` patterns stand for.
    pub patterns: IndexSet<String>,
}

impl Constants {
    pub(super) fn read(&mut self, sql: &str) {
        static KNOWN: Cache<Arc<Constants>> = LazyLock::new(RwLock::default);
        let found = cached(&KNOWN, sql, |sql| {
            let mut found = Self::default();
            found.scan(sql);
            Arc::new(found)
        });
        self.values.extend(found.values.iter().cloned());
        self.patterns.extend(found.patterns.iter().cloned());
    }

    fn scan(&mut self, sql: &str) {
        let mut operator = "";
        for token in pg_query::scan(sql).map(|scan| scan.tokens).unwrap_or_default() {
            let Some(text) = sql.get(token.start as usize..token.end as usize) else { continue };
            match token.token() {
                Token::Iconst | Token::Fconst => drop(self.values.insert(text.to_owned())),
                // The body of a function.
                Token::Sconst if text.starts_with('$') => {
                    let tag = text[1..].find('$').map_or(0, |end| end + 2);
                    self.scan(text.get(tag..text.len() - tag).unwrap_or_default());
                }
                Token::Sconst => {
                    self.add_string(&unquote(text), operator);
                    operator = "";
                }
                _ if text.starts_with(['~', '!']) => operator = text,
                _ if text.starts_with("regexp_") => operator = "~",
                _ if text.ends_with("like") || text.ends_with("LIKE") => operator = "~~",
                _ if text.starts_with("similar") => operator = text,
                _ => {}
            }
        }
    }

    fn add_string(&mut self, text: &str, operator: &str) {
        let wildcards = |pattern: String| format!("^(?:{})$", pattern.replace('%', ".*"));
        match operator {
            "~" | "~*" => self.patterns.insert(text.to_owned()),
            "~~" | "~~*" => self.patterns.insert(wildcards(regex::escape(&text.replace('\\', "")))),
            "similar" | "similar_to_escape" => self.patterns.insert(wildcards(text.to_owned())),
            _ => self.values.insert(text.to_owned()),
        };
        if let Some(list) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            let elements = list.split(',').map(|element| element.trim_matches('"').to_owned());
            self.values.extend(elements.filter(|element| !element.is_empty()));
        }
    }
}

fn unquote(literal: &str) -> String {
    let inner = |text: &str| {
        let text = text.strip_prefix('\'').unwrap_or(text);
        text.strip_suffix('\'').unwrap_or(text).replace("''", "'")
    };
    match literal.strip_prefix(['E', 'e']) {
        Some(escaped) => inner(escaped).replace("\\\\", "\\"),
        None => inner(literal),
    }
}
