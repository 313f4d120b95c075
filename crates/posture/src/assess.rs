//! Drafts a declaration from what the probes saw.

use itertools::Itertools;

use crate::{
    declaration::Declaration,
    evidence::{Outcome, Probe, Record},
    guard::{PlaneResult, Posture},
    ladder::Plane,
    words::Lines,
    yaml::Day,
};

/// A `tenancy.yaml` that claims what `record` evidences and no more, with the reasons as comments.
///
/// `known` is the declaration that the probes ran with, whose reviews and choke points count.
pub fn draft(known: &Declaration, record: &Record, today: Day) -> String {
    let mut posture = Posture::judge(known, record, None, today);
    // A tenant key is a local notion of a tenant, and a refused request is some check.
    for (plane, sign) in [(Plane::I, Probe::TenantKey), (Plane::A, Probe::UnboundRequest)] {
        let is_seen = record
            .observations
            .iter()
            .any(|it| it.probe == sign && it.seen.outcome == Outcome::Passed);
        posture
            .planes
            .entry(plane)
            .and_modify(|it| it.evidenced = it.evidenced.max(is_seen.into()));
    }
    let targets = Plane::ALL.map(|plane| (plane, target(plane, &posture.planes[&plane])));

    let mut text = Lines::default();
    text.add(
        "# Drafted from the evidence below. Choose a target that suits your data and your tenants.",
    );
    text.add("# The levels cover the primary datastore: not caches, queues, search indexes or background jobs.");
    if !known.file.is_empty() {
        text.add(format!(
            "# They depend on the other keys of {}, so merge them into that file.",
            known.file
        ));
    }
    for (plane, result) in &posture.planes {
        let level = result.evidenced;
        text.add("#");
        text.add(format!("# {plane}{level}: {}.", plane.rungs()[usize::from(level)]));
        let ran = |level, outcome| level <= result.evidenced + 1 || outcome != Outcome::Missing;
        for it in result.evidence.iter().filter(|it| ran(it.level, it.seen.outcome)) {
            text.add(format!(
                "#   {plane}{} {} {}: {}",
                it.level, it.probe, it.seen.outcome, it.seen.summary
            ));
        }
    }
    let flow = |levels: &mut dyn Iterator<Item = (Plane, u8)>| {
        format!("{{ {} }}", levels.map(|(plane, level)| format!("{plane}: {level}")).join(", "))
    };
    text.add("tenancy:");
    text.add(format!("  service: {}", quoted(&posture.service)));
    text.add(format!("  current: {}", flow(&mut posture.levels(|it| it.evidenced).0.into_iter())));
    text.add(format!("  target:  {}", flow(&mut targets.into_iter())));
    text.add(format!("  reviewed: \"{today}\""));
    let gaps = targets.iter().filter_map(|(plane, target)| {
        let result = &posture.planes[plane];
        let lacking = result.lacking(*plane, *target).map(|it| it.probe).join(", ");
        let gap = format!("{plane}{target} still needs: {lacking}.");
        (*target > result.evidenced && !lacking.is_empty())
            .then(|| format!("    {plane}: {}", quoted(&gap)))
    });
    for (index, gap) in gaps.enumerate() {
        if index == 0 {
            text.add("  gap:");
        }
        text.add(gap);
    }
    text.0
}

/// The highest level for which the service passed every probe of its own, so that what is left is
/// mostly to declare and to review.
fn target(plane: Plane, result: &PlaneResult) -> u8 {
    let is_near = |level: &u8| {
        let own = result.evidence.iter().filter(|it| it.level == *level).collect_vec();
        own.iter().any(|it| it.seen.outcome == Outcome::Passed)
            && own.iter().all(|it| it.seen.outcome != Outcome::Failed)
    };
    let near = (0..=plane.top()).rfind(is_near).unwrap_or(0);
    near.max(result.evidenced).max(result.target.unwrap_or(0))
}

/// A JSON string is a YAML one.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
