//! The report as one HTML file that loads nothing and runs nothing.

mod findings;
mod objects;

use itertools::Itertools;
use jiff::civil::Date;
use maud::{Markup, html};
use partywall_page::{
    Tone, badge, code_block, counted, notice, number, section, stat, stats, table,
};

use super::{LIMIT, printable};
use crate::{Class, Report, Verdict};

const STYLES: &str = include_str!("report.css");

/// From worst to best, each with what it means to a reader who has not read the manual.
const VERDICTS: [(Verdict, &str); 4] = [
    (Verdict::Leaks, "A tenant can reach what is not its own"),
    (Verdict::Unproven, "Neither a leak nor isolation was shown"),
    (Verdict::Isolated, "Proven: no path to another tenant's rows"),
    (Verdict::Shared, "Not tied to a tenant"),
];

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Leaks => Tone::Bad,
        Verdict::Unproven => Tone::Warn,
        Verdict::Isolated => Tone::Good,
        Verdict::Shared => Tone::Quiet,
    }
}

fn verdict_badge(verdict: Verdict) -> Markup {
    badge(tone(verdict), verdict.to_string())
}

/// Text from the schema.
fn name(text: &str) -> Markup {
    html! { code { (printable(text)) } }
}

impl Report {
    /// `subject` says what was checked, and must hold no secret.
    pub fn to_html(&self, subject: &str, today: Date) -> String {
        let body = html! {
            h1 { "Tenant isolation report" }
            p.lede { (name(subject)) ", checked on " time { (today) } }
            (self.conclusion())
            (stats(html! {
                @for (verdict, meaning) in VERDICTS {
                    (stat(verdict_badge(verdict), number(self.count_of(verdict)), meaning))
                }
            }))
            (section("Map", objects::map(self)))
            (findings::sections(self))
            @if !self.questions.is_empty() { (section("Questions", self.asked())) }
            (section("Who reaches what", objects::reach(self)))
            (section("What was checked", self.basis()))
        };
        partywall_page::report(&format!("Tenant isolation: {}", self.verdict), STYLES, body)
    }

    fn conclusion(&self) -> Markup {
        let (lead, rest) = match self.verdict {
            Verdict::Leaks => (
                "This schema leaks.",
                "A session that acts for one tenant can reach what is not its own.",
            ),
            Verdict::Unproven => (
                "Isolation is not proven.",
                "No leak was shown, but part of the schema needs a person's review.",
            ),
            Verdict::Isolated | Verdict::Shared => (
                "This schema is isolated.",
                "A session that acts for one tenant cannot read, change or refer to another's rows.",
            ),
        };
        let scope = format!(
            "The verdict covers {} on the enforcement plane (E), which is what the database \
             itself refuses. Its limit: {LIMIT}.",
            counted(self.objects.len(), "object")
        );
        let mut faults =
            self.findings.iter().enumerate().filter(|(_, own)| own.class != Class::Conformance);
        let worst =
            faults.clone().find(|(_, own)| own.accepted.is_none()).or_else(|| faults.next());
        let content = html! {
            p { strong { (lead) } " " (rest) }
            @if let Some((place, finding)) = worst {
                p {
                    "The worst finding: " (badge(tone(self.verdict), finding.label())) " "
                    a href={ "#finding-" (place) } { (printable(&finding.summary())) }
                }
            }
            p.small { (scope) }
        };
        notice(tone(self.verdict), content)
    }

    fn asked(&self) -> Markup {
        html! {
            p.lede { "Only the schema's author can answer these. For a yes, add its lines to " code { "partywall.toml" } "." }
            @for question in &self.questions {
                div.card {
                    p { strong { (question.id) } " " (printable(&question.text)) }
                    (code_block(&question.declaration.lines().map(printable).join("\n")))
                }
            }
        }
    }

    fn basis(&self) -> Markup {
        let model = html! {
            @for reason in &self.model.reasons {
                tr {
                    th.nowrap scope="row" { (reason.part) }
                    td.wrap { (name(&reason.value)) }
                    td.wrap { (printable(&reason.why)) }
                }
            }
        };
        html! {
            p.lede {
                "For each tenant-facing role, a solver looked for a way to another tenant's rows: \
                 directly, and through views, partitions, functions, triggers, constraints and other \
                 roles. The verdict holds for this model of the tenancy. It says nothing of how the \
                 application chooses a session's tenant."
            }
            (table("The model", &["Part", "Value", "Why"], model))
            @if self.declarations.iter().any(|own| own.used) {
                h3 { "Declarations" }
                ul {
                    @for own in self.declarations.iter().filter(|own| own.used) {
                        li { (own.key) " " (name(&own.subject)) ": " (printable(&own.reason)) }
                    }
                }
            }
            h3 { "Assumptions" }
            ul {
                @for assumption in &self.assumptions { li { (printable(assumption)) } }
                @for premise in &self.premises { li { (findings::prose(&premise.text)) } }
            }
        }
    }
}
