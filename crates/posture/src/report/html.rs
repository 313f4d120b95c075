//! `posture report` as one self-contained page.

use maud::{Markup, html};
use partywall_page::{
    Tone, badge, counted, empty, facts, notice, report, section, stat, stats, table,
};

use super::SCOPE;
use crate::{
    evidence::Outcome,
    guard::{PlaneResult, Posture, Status},
    ladder::Plane,
};

pub(crate) const STYLES: &str = include_str!("ladders.css");

/// A table whose rows become blocks on a narrow screen.
pub(crate) fn stacked(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! { div.stacked { (table(label, headings, rows)) } }
}

/// A message, with what it puts between backticks as code.
pub(crate) fn prose(message: &str) -> Markup {
    let is_paired = message.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (at, part) in message.split('`').enumerate() {
                @if at % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (message) }
    }
}

impl Posture {
    pub fn to_html(&self) -> String {
        let exceptions = self.exceptions.iter().map(|it| (Some(&it.tenants), &it.planes));
        let results: Vec<_> = std::iter::once((None, &self.planes))
            .chain(exceptions)
            .flat_map(|(whose, planes)| planes.iter().map(move |(plane, it)| (whose, *plane, it)))
            .collect();
        let targets = self.planes.values().all(|it| it.target.is_some());
        let body = html! {
            h1 { "Tenancy posture of " bdi { (self.service) } }
            p.lede { "A service conforms when it claims no more than its evidence shows, however low that is." }
            @if self.conformant {
                (notice(Tone::Good, html! { strong { "Conformant." } " Every declared level is evidenced." }))
            } @else {
                (notice(Tone::Bad, html! {
                    strong { "Not conformant." }
                    ul {
                        @for (whose, plane, it) in results.iter().filter(|(.., it)| !it.holds()) {
                            li { (title(*plane, *whose)) ", " (it.sentence(*plane)) "." }
                        }
                        @for it in &self.problems { li { code { (it.at) } " " (prose(&it.message)) } }
                    }
                }))
            }
            @for it in &self.notes { (notice(Tone::Warn, html! { code { (it.at) } " " (prose(&it.message)) })) }
            (stats(html! {
                @let read = self.reviewed.map(|day| format!("read over on {day}")).unwrap_or_default();
                (stat("Declared", self.levels(|it| it.declared).to_string(), read))
                (stat("Evidenced", self.levels(|it| it.evidenced).to_string(), self.when_probed()))
                @if targets { (stat("Target", self.levels(|it| it.target.unwrap_or(0)).to_string(), "")) }
            }))
            (section("Ladders", html! {
                p.lede {
                    (SCOPE)
                    @if !self.outside.is_empty() { " Outside them here: " (itertools::join(&self.outside, "; ")) "." }
                }
                div.ladders { @for (plane, it) in &self.planes { (ladder(*plane, it)) } }
            }))
            (self.threats())
            (self.blast())
            (section("Horizons", html! {
                @let horizons = self.horizons();
                @if horizons.is_empty() {
                    (empty("No retention is declared", "Nothing says how long data is kept, or how long deleted data can be recovered."))
                } @else {
                    p.lede { "The erasure horizon is how long deleted data can still be recovered, from a backup or any other copy." }
                    (facts(horizons.iter().map(|(name, days)| (name.as_str(), html! { (counted(*days, "day")) }))))
                }
            }))
            (section("Evidence", html! {
                p.lede { "Mechanical evidence comes from a probe. Adversarial evidence also needs a person's dated review." }
                @for (whose, plane, it) in &results { (evidence(&title(*plane, *whose), *plane, it)) }
            }))
        };
        report(&format!("Tenancy posture of {}", self.service), STYLES, body)
    }

    fn threats(&self) -> Markup {
        let rows = html! {
            @for it in &self.threats {
                tr {
                    th.wrap scope="row" { (it.threat) }
                    td { @if it.stopped { (badge(Tone::Good, "stopped")) } @else { (badge(Tone::Warn, "open")) } }
                    td.nowrap { "E" (it.needs) @if it.needs < 4 { " and above" } }
                }
            }
        };
        let title = format!("Threats at E{}", self.planes[&Plane::E].held());
        section(&title, stacked(&title, &["Threat", "Here", "Stopped at"], rows))
    }

    fn blast(&self) -> Markup {
        section(
            "Blast radius",
            html! {
                @if self.blast_radius.is_empty() {
                    (empty("Not computed", "It needs the service's database, and a role that serves tenants."))
                }
                @for reach in &self.blast_radius {
                    div.columns {
                        @for (verb, items) in [("can", &reach.can), ("cannot", &reach.cannot)] {
                            div.card {
                                h3 { "A leaked credential of " code { (reach.role) } " " (verb) }
                                ul { @for item in items { li { (item) } } }
                            }
                        }
                    }
                }
            },
        )
    }
}

fn title(plane: Plane, tenants: Option<&String>) -> String {
    plane.name().to_owned() + &tenants.map(|it| format!(" for {it}")).unwrap_or_default()
}

fn ladder(plane: Plane, result: &PlaneResult) -> Markup {
    let tone = match result.status {
        Status::Holds => Tone::Good,
        Status::Downgrade => Tone::Warn,
        Status::Regression | Status::Overclaim => Tone::Bad,
    };
    html! {
        div.card.ladder {
            h3 { (plane.name()) (badge(tone, result.status.to_string())) }
            ol {
                @for (level, meaning) in (0..).zip(plane.rungs()) {
                    @let (is_held, marks) = (level <= result.evidenced, result.marks(level));
                    li.rung.held[level == result.evidenced].below[level < result.evidenced].unearned[!is_held && level <= result.declared] {
                        b { (plane.to_string()) (level) } " " (meaning)
                        @if !marks.is_empty() { div.marks { @for mark in marks { span.(mark) { (mark) } " " } } }
                    }
                }
            }
        }
    }
}

fn evidence(title: &str, plane: Plane, result: &PlaneResult) -> Markup {
    let rows = html! {
        @for it in result.shown() {
            @let tone = match it.seen.outcome {
                Outcome::Passed => Tone::Good,
                Outcome::Failed => Tone::Bad,
                Outcome::Missing => Tone::Quiet,
            };
            tr {
                th.nowrap scope="row" { (plane.to_string()) (it.level) " " (it.probe.to_string()) div.note { (it.kind) } }
                td { (badge(tone, it.seen.outcome.to_string())) }
                td.wrap {
                    (prose(&it.seen.summary))
                    @if !it.seen.details.is_empty() { ul.note { @for detail in &it.seen.details { li { (prose(detail)) } } } }
                    @if let Some(against) = it.against.as_ref().filter(|_| it.date.is_some()) { div.note { "From " (against) } }
                }
                td.nowrap { @if let Some(date) = it.date { (date.to_string()) } }
            }
        }
    };
    html! {
        h3 { (title) }
        p.lede {
            (result.sentence(plane)) "."
            @if let Some(gap) = &result.gap { " Gap: " (gap.0) }
            @if result.shown().next().is_none() { " This level needs only the declaration." }
        }
        @if result.shown().next().is_some() { (stacked(title, &["Evidence", "Result", "What was seen", "Date"], rows)) }
    }
}
