//! A leak that survives a refactoring must not become isolated.
//!
//! `REFACTORING_SEED` chooses the sample, and `REFACTORING_ALL=1` makes every change to every case.
//! `CASE` and `REFACTORING_ONLY` keep the cases and the changes whose names contain some text.

mod change;
mod rename;
mod reorder;

use std::env;

use futures_util::{StreamExt, stream};
use itertools::{Itertools, iproduct};
use partywall_check::Verdict;
use partywall_embedded::{Installation, Options, Server};
use tokio_postgres::{Client, NoTls};

use crate::case::{Case, check};
use crate::labels::leaks;
use change::CHANGES;

const SAMPLE: usize = 100;
const AT_ONCE: usize = 2;
const PRINTED: usize = 3;

#[tokio::test]
async fn no_refactored_leak_is_isolated() {
    let cases = Case::all().into_iter().filter(Case::leaks).collect_vec();
    let seed = env::var("REFACTORING_SEED").map_or(0, |seed| seed.parse().unwrap());
    let wanted = env::var("REFACTORING_ONLY").unwrap_or_default();
    let changes = CHANGES.iter().filter(|(name, _)| name.contains(&wanted));
    let mut pairs = iproduct!(&cases, changes).collect_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut pairs);
    let limit = if env::var_os("REFACTORING_ALL").is_some() { usize::MAX } else { SAMPLE };

    let installation = Installation::find(&Options::default()).await.unwrap();
    let server = Server::scratch(&installation).await.unwrap();
    let (mut variants, mut lost) = (Vec::new(), Vec::new());
    for (case, (name, change)) in pairs {
        if variants.len() == limit {
            break;
        }
        // A setting that was once set is never absent again, so each gets a session of its own.
        let (client, connection) = server.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        let variant = change.apply(&client, case, seed).await;
        if variant == *case {
            continue;
        }
        let label = format!("{} after {name}", case.name);
        let outcome = leaks(&client, &variant, &variant.schema).await;
        client.batch_execute("ROLLBACK").await.unwrap();
        match outcome {
            Ok(true) => variants.push((label, case, variant.schema)),
            Ok(false) => lost.push(format!("{label}: the witness shows nothing")),
            Err(error) => lost.push(format!("{label}: {error:#}")),
        }
    }

    let checks = stream::iter(&variants).map(async |(label, case, schema)| {
        match check(schema, &case.options()).await {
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

/// The first column of a query on the loaded schema. `subject.role` and `subject.witness` are set.
async fn ask(client: &Client, case: &Case, query: &str) -> Vec<String> {
    client.batch_execute(&format!("BEGIN; {}", case.schema)).await.unwrap();
    // With no other schema in the path, PostgreSQL writes every name in full.
    let settings = "SELECT set_config('subject.role', $1, true), \
        set_config('subject.witness', $2, true), set_config('search_path', 'pg_catalog', true)";
    client.execute(settings, &[&case.field("role"), &case.witness]).await.unwrap();
    let rows = client.query(query, &[]).await;
    let rows = rows.unwrap_or_else(|error| panic!("{}: {error:?}", case.name));
    client.batch_execute("ROLLBACK").await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}
