//! The findings, one card for each cause.

use itertools::Itertools;
use maud::{Markup, html};
use partywall_page::{Tone, badge, code_block, counted, section};

use super::name;
use crate::{
    Acceptance, Class, Finding, Report,
    report::{kind, printable},
};

/// How many findings of one cause, or names in one list, are shown before the rest are folded away.
const SHOWN: usize = 5;

/// A longer witness would push the other findings out of sight.
const OPEN_LINES: usize = 14;

/// A finding with its place in the report, which the map links to.
type Numbered<'r> = (usize, &'r Finding);

pub(super) fn sections(report: &Report) -> Markup {
    let all = report.findings.iter().enumerate().collect_vec();
    let (faults, habits) =
        all.split_at(all.partition_point(|(_, finding)| finding.class != Class::Conformance));
    let causes = |findings: &[Numbered]| {
        let causes = findings.chunk_by(|(_, a), (_, b)| kind(a) == kind(b));
        html! { @for findings in causes { (cause(findings)) } }
    };
    html! {
        @if !faults.is_empty() { (section("Findings", causes(faults))) }
        @if !habits.is_empty() {
            (section("Conformance", html! {
                p.lede {
                    "Habits that keep a schema isolated as it changes. They do not affect the verdict."
                }
                (causes(habits))
            }))
        }
    }
}

fn cause(findings: &[Numbered]) -> Markup {
    let Some((_, first @ Finding { rule, class, .. })) = findings.first() else { return html! {} };
    let (tone, shown) = match class {
        Class::Leak if first.weight.is_serious() => (Tone::Bad, findings.len()),
        Class::Leak => (Tone::Bad, SHOWN),
        Class::Unproven => (Tone::Warn, SHOWN),
        Class::Conformance => (Tone::Quiet, 0),
    };
    let (shown, folded) = findings.split_at(shown.min(findings.len()));
    let background = rule.explanation().split("\n\n").skip(1);
    let background = background.filter(|text| !text.starts_with("Fix: ") && !shown.is_empty());
    html! {
        article.card.cause {
            header {
                h3 { (prose(rule.summary())) }
                div { code.muted { (rule) } " " (badge(tone, first.label())) }
            }
            @for text in background { p.lede { (prose(text)) } }
            @for (index, numbered) in shown.iter().enumerate() { (finding(*numbered, index == 0)) }
            @if !folded.is_empty() {
                details.rest {
                    summary {
                        (counted(folded.len(), if shown.is_empty() { "finding" } else { "more finding" }))
                    }
                    @for numbered in folded { (finding(*numbered, false)) }
                }
            }
            p.fix { strong { "Fix: " } (prose(&printable(&first.help))) }
        }
    }
}

fn finding((place, finding): Numbered, is_first: bool) -> Markup {
    let (named, others) = finding.affects.split_at(SHOWN.min(finding.affects.len()));
    html! {
        div.finding id={ "finding-" (place) } {
            p { (printable(&finding.summary())) }
            @if let Some(at) = &finding.location {
                p.muted { (name(&format!("{}:{}", at.file, at.line))) }
            }
            @if !named.is_empty() {
                p.muted {
                    "Also affects " (name(&named.join(", ")))
                    @if !others.is_empty() { " and " (counted(others.len(), "other")) }
                }
            }
            @if !finding.same_cause.is_empty() {
                details {
                    summary { (counted(finding.same_cause.len(), "more finding")) " with this cause" }
                    ul { @for own in &finding.same_cause { li { (printable(&own.headline())) } } }
                }
            }
            @if let Some(accepted) = &finding.accepted {
                p {
                    (badge(Tone::Quiet, "accepted")) " "
                    @match accepted {
                        Acceptance::Suppression { reason } => (printable(reason)),
                        Acceptance::Baseline => "It is in the baseline of known findings.",
                    }
                }
            }
            @if let Some(witness) = &finding.witness {
                details open[is_first && witness.sql.lines().count() <= OPEN_LINES] {
                    summary { "Witness: " (witness.state()) }
                    (code_block(&witness.sql.lines().map(printable).join("\n")))
                }
            }
        }
    }
}

/// Text of the manual, whose only markup is backticks.
pub(super) fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
