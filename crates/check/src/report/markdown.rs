//! Markdown for a pull-request comment. Whatever comes from a schema is set as code.

use itertools::Itertools;

use super::{LIMIT, count, printable};
use crate::{Class, Location, Report, Severity, Witness};

/// GitHub refuses a comment of more than 65,536 characters.
const BUDGET: usize = 60_000;
const SHOWN: usize = 10;
const SHOWN_SERIOUS: usize = 100;

impl Report {
    /// Conformance findings are only counted, unless `strict` is set.
    pub fn to_markdown(&self, strict: bool) -> String {
        let mut blocks = Vec::new();
        let mut counted = Vec::new();
        for group in self.groups() {
            let Some(first) = group.first() else { continue };
            let rule = first.rule;
            if first.class == Class::Conformance && !strict {
                counted.push(format!("`{rule}` ({})", group.len()));
                continue;
            }
            let items = list(
                group.iter().map(|found| (found.summary(), found.location.as_ref())),
                first.severity,
            );
            let mut block =
                format!("### {}: `{rule}`\n\n{}\n\n{items}", first.label(), rule.summary());
            block.extend(first.witness.as_ref().map(witness));
            // The advice may hold names from the schema.
            let example =
                first.help.strip_prefix(rule.help()).map(str::trim).filter(|own| !own.is_empty());
            blocks.push(format!(
                "{block}\n\nFix: {} {}",
                rule.help(),
                example.map(code).unwrap_or_default()
            ));
        }
        let questions =
            self.open_questions().map(|own| format!("- {}: {}", own.id, code(&own.text)));
        let declared = self.declarations.iter().filter(|own| own.used);
        let declared = declared.map(|own| {
            format!("- {}", code(&format!("{} {}: {}", own.key, own.subject, own.reason)))
        });
        for (title, lines) in
            [("Questions", questions.collect_vec()), ("Declared", declared.collect())]
        {
            blocks.extend(
                (!lines.is_empty()).then(|| format!("### {title}\n\n{}", lines.join("\n"))),
            );
        }
        if !counted.is_empty() {
            blocks.push(format!(
                "Conformance, which does not fail the check: {}.",
                counted.join(", ")
            ));
        }
        if let accepted @ 1.. = self.findings.len() - self.open_findings().count() {
            blocks.push(format!(
                "Accepted by a suppression or the baseline: {}.",
                count(accepted, "finding")
            ));
        }
        page(&format!("partywall check: {}", self.verdict), &self.tally(), blocks)
    }
}

/// A heading, as many blocks as a comment holds, and the limit of the verdict.
pub(crate) fn page(title: &str, lead: &str, blocks: Vec<String>) -> String {
    let mut page = format!("## {title}\n\n{lead}.\n\n");
    let mut left_out = 0;
    for block in blocks {
        if page.len() + block.len() > BUDGET {
            left_out += 1;
        } else {
            page += &(block + "\n\n");
        }
    }
    if left_out > 0 {
        page +=
            &format!("{} did not fit; the text format has all.\n\n", count(left_out, "section"));
    }
    page + &format!("<sub>This is about the enforcement plane (E): {LIMIT}.</sub>\n")
}

/// The messages, each with its place. Of those that are not serious, the first few.
pub(crate) fn list<'a>(
    items: impl ExactSizeIterator<Item = (String, Option<&'a Location>)>,
    worst: Option<Severity>,
) -> String {
    let most = if worst.is_some_and(Severity::is_serious) { SHOWN_SERIOUS } else { SHOWN };
    let more = (items.len() > most).then(|| format!("- and {} more", items.len() - most));
    let shown = items.take(most).map(|(message, location)| {
        let place = location.map(|at| format!(" at {}", code(&format!("{}:{}", at.file, at.line))));
        format!("- {}{}", code(&message), place.unwrap_or_default())
    });
    shown.chain(more).join("\n")
}

pub(crate) fn witness(witness: &Witness) -> String {
    let state = witness.state();
    let fence = fence(&witness.sql, 3);
    let sql = witness.sql.lines().map(printable).join("\n");
    format!(
        "\n\n<details><summary>Witness ({state})</summary>\n\n{fence}sql\n{sql}\n{fence}\n\n</details>"
    )
}

/// A code span, in which mentions, links and HTML are all text.
fn code(text: &str) -> String {
    let fence = fence(text, 1);
    format!("{fence} {} {fence}", printable(text))
}

/// More backticks than `text` has in a row.
fn fence(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}
