//! A leak that survives a refactoring must not become isolated.
//!
//! `REFACTORING_SEED` chooses the sample, and `REFACTORING_ALL=1` makes every change to every case.
//! `CASE` and `REFACTORING_ONLY` keep the cases and the changes whose names contain some text.

mod change;
mod rename;
mod reorder;
mod subject;

use std::{cell::RefCell, env};

use futures_util::{StreamExt, stream};
use itertools::{Itertools, iproduct};
use partywall_check::Verdict;
use partywall_embedded::{Installation, Options, Server};
use tokio_postgres::NoTls;

use crate::case::{assert_all, check};
use change::CHANGES;
use subject::Subject;

const SAMPLE: usize = 100;
const AT_ONCE: usize = 2;
const PRINTED: usize = 3;

#[tokio::test]
async fn no_refactored_leak_is_isolated() {
    let subjects = leaking_cases().await;
    let seed = env::var("REFACTORING_SEED").map_or(0, |seed| seed.parse().unwrap());
    let wanted = env::var("REFACTORING_ONLY").unwrap_or_default();
    let changes = CHANGES.iter().filter(|(name, _)| name.contains(&wanted));
    let mut pairs = iproduct!(&subjects, changes).collect_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut pairs);
    let limit = if env::var_os("REFACTORING_ALL").is_some() { usize::MAX } else { SAMPLE };

    let installation = Installation::find(&Options::default()).await.unwrap();
    let server = Server::scratch(&installation).await.unwrap();
    let (mut variants, mut lost) = (Vec::new(), Vec::new());
    for (subject, (name, change)) in pairs {
        if variants.len() == limit {
            break;
        }
        // A setting that was once set is never absent again, so each gets a session of its own.
        let (client, connection) = server.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        let texts = change.apply(&client, subject, seed).await;
        if texts == subject.texts {
            continue;
        }
        let label = format!("{} after {name}", subject.name);
        match subject.leaks(&client, &texts).await {
            Ok(true) => variants.push((label, subject, texts.schema)),
            Ok(false) => lost.push(format!("{label}: the witness shows nothing")),
            Err(error) => lost.push(format!("{label}: {error:#}")),
        }
    }

    let checks = stream::iter(&variants).map(async |(label, subject, schema)| {
        match check(schema, &subject.options).await {
            Ok(report) if matches!(report.verdict, Verdict::Leaks | Verdict::Unproven) => None,
            Ok(report) => Some((format!("{label}: {}", report.verdict), schema)),
            Err(error) => Some((format!("{label}: {error:#}"), schema)),
        }
    });
    let faults: Vec<_> = checks.buffer_unordered(AT_ONCE).collect().await;
    let faults = faults.into_iter().flatten().sorted().collect_vec();
    for (fault, schema) in faults.iter().take(PRINTED) {
        println!("-- {fault}\n{schema}\n");
    }
    for line in lost.iter().sorted() {
        println!("skipped {line}");
    }
    println!("{} variants leak, and {} were skipped", variants.len(), lost.len());
    let lines = faults.iter().map(|(fault, _)| fault).join("\n");
    assert!(faults.is_empty(), "{} of {} variants:\n{lines}", faults.len(), variants.len());
    assert!(variants.len() > lost.len() * 2, "too few leaks survive their refactoring");
}

async fn leaking_cases() -> Vec<Subject> {
    let subjects = RefCell::new(Vec::new());
    assert_all(1, async |case| {
        subjects.borrow_mut().extend(case.leaks().then(|| Subject::of(case)));
        Vec::new()
    })
    .await;
    subjects.into_inner().into_iter().sorted_by(|a, b| a.name.cmp(&b.name)).collect()
}
