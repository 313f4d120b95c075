//! Prints what a run found.

use std::{cmp::Reverse, env, fs, path::Path};

use itertools::Itertools;
use partywall_check::Verdict;
use regex::Regex;

use super::Outcome;

const SCRIPTS: usize = 5;
const LINES: usize = 25;

/// Returns the number of failures.
pub(super) fn print(outcomes: &[Outcome], is_survey: bool) -> usize {
    let with = |verdict| outcomes.iter().filter(move |outcome| outcome.verdict == verdict);
    let failed = with(Verdict::Isolated).filter_map(|it| Some((&it.unit, it.difference.as_ref()?)));
    let failed = failed.sorted_by_key(|(unit, _)| unit.seed).collect_vec();
    if let Some(folder) = env::var_os("TWO_WORLDS_OUT") {
        fs::create_dir_all(&folder).unwrap();
        for (unit, difference) in &failed {
            let file = Path::new(&folder).join(format!("{}.sql", unit.seed));
            fs::write(file, &difference.script).unwrap();
        }
    }
    // A unit that is tried alone shows its script whatever its verdict.
    let alone = outcomes.iter().filter(|_| outcomes.len() == 1 && failed.is_empty());
    let alone = alone.filter_map(|outcome| outcome.difference.as_ref());
    for difference in failed.iter().map(|(_, difference)| *difference).chain(alone).take(SCRIPTS) {
        println!("{}", difference.script);
    }
    for (unit, difference) in failed.iter().take(LINES) {
        println!("unit {}: {} [{}]", unit.seed, difference.kind, unit.slips().join(", "));
    }

    let isolated = with(Verdict::Isolated).flat_map(|outcome| &outcome.unit.features).counts();
    let features = failed.iter().flat_map(|(unit, _)| &unit.features).counts();
    // The share that fails, damped so that one failure of a rare feature does not lead.
    let by_share = features.into_iter().sorted_by_key(|&(feature, count)| {
        (Reverse(count * 1000 / (isolated[feature] + 2)), feature)
    });
    for (feature, count) in by_share.take(LINES) {
        println!("{count:5} of {:5} isolated units fail with {feature}", isolated[feature]);
    }

    if is_survey {
        survey(Verdict::Unproven, outcomes);
        survey(Verdict::Leaks, outcomes);
    }
    for verdict in [Verdict::Isolated, Verdict::Unproven, Verdict::Leaks] {
        let kinds = with(verdict).filter_map(|it| Some(it.difference.as_ref()?.kind)).counts();
        println!(
            "{verdict}: {} units, {} tried, {} differ {:?}",
            with(verdict).count(),
            with(verdict).filter(|outcome| outcome.tried).count(),
            kinds.values().sum::<usize>(),
            kinds.iter().sorted().collect_vec(),
        );
    }
    failed.len()
}

/// The most frequent findings on units in which the oracle saw nothing, each with one such unit.
fn survey(verdict: Verdict, outcomes: &[Outcome]) {
    let names = Regex::new(r"\bu\d+(_private)?\.\w+").unwrap();
    let quiet = outcomes.iter().filter(|it| it.verdict == verdict && it.difference.is_none());
    let reasons = quiet.flat_map(|outcome| {
        let reasons = outcome.reasons.iter().map(|reason| names.replace_all(reason, "…"));
        reasons.unique().map(|reason| (reason, outcome.unit.seed))
    });
    let groups = reasons.into_group_map().into_iter();
    println!("The verdict is {verdict}, and the oracle saw nothing:");
    for (reason, seeds) in
        groups.sorted_by_key(|(_, seeds)| (Reverse(seeds.len()), seeds[0])).take(LINES)
    {
        println!("{:5} such as unit {}: {reason}", seeds.len(), seeds[0]);
    }
}
