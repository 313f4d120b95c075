//! `estate` as one self-contained page.

use maud::{Markup, html};
use partywall_page::{Tone, badge, counted, empty, facts, meter, notice, report, table};

use super::{Severity, Survey, capacity::Capacity, services::Consumer, triggers::State};
use crate::{
    ladder::Plane,
    report::{
        SCOPE,
        html::{STYLES, prose, stacked},
    },
};

impl Survey {
    pub fn to_html(&self) -> String {
        let tone = |severity| if severity == Severity::Fails { Tone::Bad } else { Tone::Warn };
        let findings = html! {
            @for it in &self.findings {
                tr {
                    td { (badge(tone(it.severity), it.severity.to_string())) }
                    th.subject scope="row" { (it.subject) div.note.nowrap { (it.rule) } }
                    td.wrap { (prose(&it.message)) }
                }
            }
        };
        let has_services = !self.services.is_empty();
        let no_service =
            || empty("No service is declared", "Name a tenancy.yaml, or a folder that holds some.");
        let substrates = html! {
            @if self.substrates.is_empty() {
                (empty("No substrate is described", "Name an estate.yaml, or a CloudNativePG manifest."))
            }
            @for (index, it) in self.substrates.iter().enumerate() { (substrate(index, it)) }
        };
        let parts = [
            (!self.findings.is_empty()).then(|| {
                (
                    "findings",
                    "Findings",
                    stacked("Findings", &["Severity", "About", "Finding"], findings),
                )
            }),
            (!has_services).then(|| ("services", "Services", no_service())),
            has_services.then(|| ("levels", "Levels", self.levels())),
            has_services
                .then(|| ("horizons", "Erasure horizons and placement triggers", self.horizons())),
            Some(("substrates", "Substrates", substrates)),
            has_services.then(|| ("tenants", "Which tenant is where", self.tenants())),
        ];
        let body = html! {
            h1 { "Estate" }
            p.lede { "As of " (self.today.to_string()) ". " (SCOPE) }
            (notice(self.worst().map_or(Tone::Good, tone), html! { strong { (self.tally()) "." } }))
            @for it in &self.arrivals { (notice(if it.fits { Tone::Busy } else { Tone::Bad }, it.sentence())) }
            nav.contents aria-label="Contents" {
                ul {
                    @for (id, title, _) in parts.iter().flatten() {
                        li {
                            a href={ "#" (id) } { (title) }
                            @if *id == "substrates" {
                                @for (index, it) in self.substrates.iter().enumerate() {
                                    (if index == 0 { ": " } else { ", " }) a href={ "#substrate-" (index + 1) } { bdi { (it.name) } }
                                }
                            }
                        }
                    }
                }
            }
            @for (id, title, content) in parts.iter().flatten() { section id=(id) { h2 { (title) } (content) } }
        };
        report("Estate", STYLES, body)
    }

    fn levels(&self) -> Markup {
        let rows = html! {
            @for it in &self.services {
                tr {
                    th.subject scope="row" { (it.name) @if it.proposed { " " (badge(Tone::Busy, "proposed")) } }
                    @for plane in Plane::ALL { td.nowrap { (steps(it, plane)) } }
                    td.nowrap { (it.basis()) }
                }
            }
        };
        let headings: Vec<_> = ["Service"]
            .into_iter()
            .chain(Plane::ALL.map(Plane::name))
            .chain(["Evidence"])
            .collect();
        html! {
            p.lede { "The level in bold is declared. A filled step is evidenced, a hatched one only declared, and a dashed one a target." }
            (table("Levels", &headings, rows))
        }
    }

    fn horizons(&self) -> Markup {
        let rows = html! {
            @for it in &self.services {
                tr {
                    th.subject scope="row" { (it.name) }
                    td.number { (counted(it.backup_days, "day")) }
                    td.number { (it.erasure_horizon_days.map_or("not known".into(), |days| counted(days, "day"))) }
                    td.number { (it.promised_days.map_or("none".into(), |days| counted(days, "day"))) }
                    td.wrap {
                        @for trigger in it.triggers.iter().filter(|it| it.state != State::Clear) {
                            @let tone = if trigger.state == State::Fired { Tone::Warn } else { Tone::Quiet };
                            div { (badge(tone, format!("{} {}", trigger.kind, trigger.state))) " " span.note { (trigger.detail) } }
                        }
                        @if it.triggers.iter().all(|it| it.state == State::Clear) { (badge(Tone::Good, "all five clear")) }
                    }
                }
            }
        };
        let headings =
            ["Service", "#Backups asked", "#Real horizon", "#Promised", "Reasons to move"];
        html! {
            p.lede { "Backups cover a whole cluster, so deleted data stays recoverable for as long as any of its consumers needs them." }
            (table("Horizons", &headings, rows))
        }
    }

    fn tenants(&self) -> Markup {
        let rows = html! {
            @for it in &self.placements {
                tr {
                    th.subject scope="row" { (it.service) }
                    td.subject { @if it.tenant == "*" { span.muted { "by default" } } @else { (it.tenant) } }
                    td.subject { (it.substrate.as_deref().unwrap_or("not named")) }
                    td { "P" (it.level) }
                }
            }
        };
        table("Tenants", &["Service", "Tenant", "Substrate", "Level"], rows)
    }
}

fn steps(service: &Consumer, plane: Plane) -> Markup {
    let declared = service.declared[plane];
    let [evidenced, target] =
        [&service.evidenced, &service.target].map(|it| it.as_ref().map(|it| it[plane]));
    let name = |level: u8| format!("{plane}{level}");
    html! {
        strong { (name(declared)) }
        div.steps aria-hidden="true" {
            @for level in 1..=plane.top() {
                @let is_held = Some(level) <= evidenced;
                i.held[is_held].claimed[!is_held && level <= declared].aimed[!is_held && level > declared && Some(level) <= target] {}
            }
        }
        @match evidenced {
            Some(level) if level < declared => div { (badge(Tone::Bad, format!("only {}", name(level)))) },
            Some(level) => div.note { "evidenced " (name(level)) },
            None => {}
        }
        @if let Some(level) = target.filter(|level| *level != declared) { div.note { "target " (name(level)) } }
    }
}

fn substrate(index: usize, capacity: &Capacity) -> Markup {
    let (used, ceiling) = (capacity.consumers.len() as f64, f64::from(capacity.consumer_ceiling));
    let (tone, word) = match used.total_cmp(&ceiling) {
        std::cmp::Ordering::Less => (Tone::Good, "has room"),
        std::cmp::Ordering::Equal => (Tone::Warn, "full"),
        std::cmp::Ordering::Greater => (Tone::Bad, "over capacity"),
    };
    let fact = |(name, fact)| {
        (name, html! { (fact) @if name == "Consumers" { (meter(tone, used, ceiling)) } })
    };
    html! {
        div.card id={ "substrate-" (index + 1) } {
            h3 { bdi { (capacity.name) } " " (badge(tone, word)) }
            (facts(capacity.facts().into_iter().map(fact)))
        }
    }
}
