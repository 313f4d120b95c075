//! The statements that failed under `--migrate`. A command can go past them and still exit with 0, as psql does.

use std::sync::LazyLock;

use super::origins::names_in;
use super::script::{Pattern, pattern};
use crate::model::names::is_tool_history;

/// Starts each line with the error's code, and the id of the transaction if it has written.
pub(super) const SETTINGS: [(&str, &str); 3] =
    [("log_line_prefix", "%e %x "), ("lc_messages", "C"), ("log_error_verbosity", "terse")];

static FAILURE: Pattern = LazyLock::new(|| {
    pattern(
        r"(?m)^(\w{5}) (\d+) (?:ERROR|FATAL):  (.*)(?:\n\t.*)*(?:\n\w{5} \d+ STATEMENT:  (.*(?:\n\t.*)*))?",
    )
});
static MAKES_CONTAINER: Pattern =
    LazyLock::new(|| pattern(r"(?i)^\s*create\s+(?:database|schema|extension|role|user)\s"));
static SELECTS: Pattern = LazyLock::new(|| pattern(r"(?i)^\s*select\s"));

/// The message of each failure in `log` that may have cost the schema something. `databases` exist by now.
pub(super) fn failures(log: &str, databases: &[String]) -> Vec<String> {
    let matters = |found: &regex::Captures| {
        let (message, statement) = (&found[3], found.get(4).map_or("", |own| own.as_str()));
        // Anything else would be rolled back with it.
        let is_alone =
            &found[2] == "0" && !statement.trim_end().trim_end_matches(';').contains(';');
        let is_harmless = match &found[1] {
            // Tools look for their database and their own table before they make them.
            "3D000" => databases.iter().any(|name| message.contains(&format!("\"{name}\""))),
            "42P01" => {
                SELECTS.is_match(statement)
                    && names_in(statement).any(|name| is_tool_history(&name))
            }
            "42P04" | "42P06" | "42710" => MAKES_CONTAINER.is_match(statement),
            _ => false,
        };
        !(is_alone && is_harmless)
    };
    FAILURE.captures_iter(log).filter(matters).map(|found| found[3].to_owned()).collect()
}
