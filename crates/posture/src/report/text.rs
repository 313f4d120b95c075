//! The text of `posture guard` and `posture report`.

use super::SCOPE;
use crate::{
    evidence::{Outcome, Probe},
    guard::{Evidence, PlaneResult, Posture},
    ladder::Plane,
    words::{Lines, count},
};

impl Posture {
    /// The verdict, what each claim that fails is lacking, and the limits of what passed.
    pub fn to_verdict_text(&self) -> String {
        let mut text = self.head();
        let exceptions =
            self.exceptions.iter().map(|it| (format!(" for {}", it.tenants), &it.planes));
        for (whose, planes) in std::iter::once((String::new(), &self.planes)).chain(exceptions) {
            for (plane, result) in planes {
                text.add(format!(
                    "{:<14} {}",
                    format!("{}{whose}", plane.name()),
                    result.sentence(*plane)
                ));
                for evidence in result.lacking(*plane, result.declared).filter(|_| !result.holds())
                {
                    add_evidence(&mut text, *plane, evidence);
                }
                let is_limited = |it: &&Evidence| {
                    it.seen.outcome == Outcome::Passed
                        && !it.seen.details.is_empty()
                        && !it.probe.is_review()
                        && Probe::needed_for(*plane, result.declared)
                            .any(|(_, probe)| probe == it.probe)
                };
                for evidence in result.evidence.iter().filter(is_limited) {
                    add_evidence(&mut text, *plane, evidence);
                }
            }
        }
        self.remarks(&mut text);
        text.0
    }

    /// The ladders with all their evidence, the threats, and the blast radius.
    pub fn to_text(&self) -> String {
        let mut text = self.head();
        text.add(format!("Evidence: {}.", self.when_probed()));
        text.add(SCOPE);
        if !self.outside.is_empty() {
            text.add(format!("Outside them here: {}.", itertools::join(&self.outside, "; ")));
        }
        for (plane, result) in &self.planes {
            text.heading(format!("{} ({plane}): {}", plane.name(), result.sentence(*plane)));
            ladder(&mut text, *plane, result);
        }
        for exception in &self.exceptions {
            for (plane, result) in &exception.planes {
                text.heading(format!(
                    "{} for {}: {}",
                    plane.name(),
                    exception.tenants,
                    result.sentence(*plane)
                ));
                ladder(&mut text, *plane, result);
            }
        }
        text.heading(format!("Threats at E{}", self.planes[&Plane::E].held()));
        for threat in &self.threats {
            let state = if threat.stopped { "stopped" } else { "open" };
            text.add(format!("  {state:<8} {} (E{} stops it)", threat.threat, threat.needs));
        }
        if self.blast_radius.is_empty() {
            text.heading("Blast radius: not known without --database-url and a tenant-facing role");
        }
        for reach in &self.blast_radius {
            text.heading(format!("Blast radius: a leaked credential of {}", reach.role));
            reach.can.iter().for_each(|it| text.add(format!("  can    {it}")));
            reach.cannot.iter().for_each(|it| text.add(format!("  cannot {it}")));
        }
        for (index, (name, days)) in self.horizons().into_iter().enumerate() {
            if index == 0 {
                text.heading("Horizons");
            }
            text.add(format!("  {name}: {}", count(days, "day")));
        }
        self.remarks(&mut text);
        text.0
    }

    fn head(&self) -> Lines {
        let mut text = Lines::default();
        let (declared, evidenced) = (self.levels(|it| it.declared), self.levels(|it| it.evidenced));
        text.add(format!(
            "{} is {}: declared {declared}, evidenced {evidenced}",
            self.service,
            self.verdict()
        ));
        text.add("");
        text
    }

    fn remarks(&self, text: &mut Lines) {
        if !self.problems.is_empty() || !self.notes.is_empty() {
            text.add("");
        }
        for (label, remarks) in [("error", &self.problems), ("note", &self.notes)] {
            remarks.iter().for_each(|it| text.add(format!("{label}: {}: {}", it.at, it.message)));
        }
    }
}

fn ladder(text: &mut Lines, plane: Plane, result: &PlaneResult) {
    for (level, meaning) in (0..).zip(plane.rungs()) {
        let marks = result.marks(level).join(", ");
        let marks = if marks.is_empty() { marks } else { format!("  <- {marks}") };
        text.add(format!("  {plane}{level} {meaning}{marks}"));
        result.shown().filter(|it| it.level == level).for_each(|it| add_evidence(text, plane, it));
    }
    if let Some(gap) = &result.gap {
        text.add(format!("  Gap: {gap}"));
    }
}

fn add_evidence(text: &mut Lines, plane: Plane, evidence: &Evidence) {
    let Evidence { level, probe, seen, date, .. } = evidence;
    let date =
        date.filter(|_| !probe.is_review()).map(|date| format!(" [{date}]")).unwrap_or_default();
    text.add(format!("     {:<7} {plane}{level} {probe}: {}{date}", seen.outcome, seen.summary));
    seen.details.iter().for_each(|detail| text.add(format!("             {detail}")));
}

impl PlaneResult {
    /// What this level is to the service.
    pub(super) fn marks(&self, level: u8) -> Vec<&'static str> {
        let marks = [
            ("declared", Some(self.declared)),
            ("evidenced", Some(self.evidenced)),
            ("target", self.target),
        ];
        marks.into_iter().filter(|(_, at)| *at == Some(level)).map(|(mark, _)| mark).collect()
    }

    /// The evidence worth showing: for the levels that it claims or aims at, and whatever else ran.
    pub(super) fn shown(&self) -> impl Iterator<Item = &Evidence> {
        let wanted = self.declared.max(self.target.unwrap_or(0)).max(self.with_review);
        let is_run = |it: &Evidence| it.seen.outcome != Outcome::Missing;
        self.evidence.iter().filter(move |it| it.level <= wanted || is_run(it))
    }
}
