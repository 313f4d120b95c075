//! Finding text in any letter case. The database's own `lower` knows only ASCII under the C locale.

use itertools::Itertools;
use partywall_tenancy::limits::check_text;

use crate::Result;

const MOST_CHARACTERS: usize = 256;

/// Whether `$text` has what the [`pattern`] `$pattern` was made of.
macro_rules! contains {
    ($text:literal, $pattern:literal) => {
        concat!($text, " COLLATE \"C\" ~ ", $pattern)
    };
}
pub(crate) use contains;

/// A regular expression that has each character in both its cases, and gives none a meaning.
pub(crate) fn pattern(wanted: &str) -> Result<String> {
    check_text("search", wanted)?;
    let either_case = |c: char| match c {
        c if c.is_ascii() && !c.is_ascii_alphanumeric() => format!("\\u{:04x}", u32::from(c)),
        c => {
            let cases = [c.to_string(), c.to_lowercase().to_string(), c.to_uppercase().to_string()];
            format!("(?:{})", cases.into_iter().unique().join("|"))
        }
    };
    Ok(wanted.chars().take(MOST_CHARACTERS).map(either_case).collect())
}
