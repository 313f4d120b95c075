//! The error for a statement that nothing can repair.

use std::fmt;
use std::sync::LazyLock;

use anyhow::anyhow;
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};

use crate::Location;
use crate::source::script::{Pattern, Statement, pattern};

/// Signs of PostgreSQL 16 to 18.
static NEWER: Pattern = LazyLock::new(|| {
    pattern(
        r"(?ix) \b(uuidv[47] | uuid_extract_\w+ | virtual | enforced | without\s+overlaps | period | (pg_)?maintain
        | pg_create_subscription | pg_use_reserved_connections | any_value | pg_input_is_valid | casefold | system_user
        | json_(table|exists|query|value|array|arrayagg|objectagg|scalar|serialize) | is\s+(not\s+)?json | merge_action
        | array_(sort|reverse|shuffle|sample) | pg_c_utf8 | pg_unicode_fast | by\s+source | at\s+local | set\s+expression
        | (inherit|set|admin)\s+(true|false) | returning\s+(old|new|with) | constraint\s+\w+\s+not\s+null\s+\w+
        | generated\s+always\s+as\s*\()",
    )
});

/// A failure that a newer PostgreSQL may not have.
#[derive(Debug)]
pub(in crate::source) struct NeedsNewer(pub String);

impl fmt::Display for NeedsNewer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NeedsNewer {}

/// Whether the text is not SQL at all. PostgreSQL gives the same code to some mistakes of meaning.
pub(in crate::source) fn is_syntax_error(error: &DbError) -> bool {
    *error.code() == SqlState::SYNTAX_ERROR
        && ["syntax error", "at or near", "at end of input"]
            .iter()
            .any(|own| error.message().contains(own))
}

/// PostgreSQL's cause, in one line.
pub(in crate::source) fn summary(error: &DbError) -> String {
    brief(error.message())
}

/// An unclosed quote makes the rest of the file part of the message.
fn brief(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

/// The message for a broken file: its name, the line, and PostgreSQL's cause.
pub(in crate::source) fn explain(statement: &Statement, error: &DbError) -> anyhow::Error {
    let text = &statement.text;
    let before: String = match error.position() {
        Some(ErrorPosition::Original(position)) => {
            text.chars().take((*position as usize).saturating_sub(1)).collect()
        }
        _ => String::new(),
    };
    let below = before.matches('\n').count();
    let Location { file, line } = &statement.location;
    let mut message = format!("{file}:{}: {}", line + below, brief(error.message()));
    for (label, more) in
        [("detail", error.detail()), ("hint", error.hint()), ("in", error.where_())]
    {
        message.extend(more.map(|more| format!("\n  {label}: {}", brief(more))));
    }
    // Only the failing line counts, or any typo near such a word would start a download.
    let failing = if before.is_empty() { text } else { text.lines().nth(below).unwrap_or(text) };
    if NEWER.is_match(failing) { NeedsNewer(message).into() } else { anyhow!(message) }
}
