//! Random schemas, judged once by the checker and once by trying everything in PostgreSQL.
//!
//! `PROPERTY_SEED` and `PROPERTY_WORLDS` choose the first seed and the number of databases.

mod expression;
mod truth;
mod unit;
mod world;

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use partywall_check::{Class, Report, Verdict};
use partywall_embedded::{Installation, Options, Server};

use crate::case::check;
use truth::Leak;
use unit::Unit;
use world::World;

/// One for each way of binding and type of key.
const WORLDS: u64 = 9;
const AT_ONCE: usize = 2;

struct Comparison {
    leaks: bool,
    verdict: Verdict,
    /// All that it takes to look into it.
    account: String,
}

impl Comparison {
    fn is_wrong(&self) -> bool {
        self.verdict != Verdict::Unproven && self.leaks != (self.verdict == Verdict::Leaks)
    }
}

#[tokio::test]
async fn verdicts_agree_with_postgresql() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, count) = (number("PROPERTY_SEED", 0), number("PROPERTY_WORLDS", WORLDS));
    let installation = Installation::find(&Options::default()).await.unwrap();
    let worlds = stream::iter(first..first + count).map(|seed| compare(seed, &installation));
    let all = worlds.buffered(AT_ONCE).concat().await;

    let leaking = all.iter().filter(|it| it.leaks).count();
    let wrong = all.iter().filter(|it| it.is_wrong()).collect_vec();
    let open = all.iter().filter(|it| it.verdict == Verdict::Unproven).collect_vec();
    for comparison in wrong.iter().chain(&open) {
        println!("{}\n", comparison.account);
    }
    let total = all.len();
    println!("{total} tables, {leaking} leak: {} wrong, {} unproven", wrong.len(), open.len());
    assert!(leaking * 4 > total && leaking * 4 < total * 3, "the draw is lopsided");
    assert!(wrong.is_empty(), "{} verdicts are wrong", wrong.len());
    assert!(open.len() * 50 <= total, "fewer than 98% are decided");
}

async fn compare(seed: u64, installation: &Installation) -> Vec<Comparison> {
    let (world, units) = world::draw(seed);
    let schema = world.sql() + &units.iter().map(|unit| &unit.sql).join("");
    let options = world.options();
    let tried = async {
        let server = Server::scratch(installation).await.unwrap();
        truth::leaks(&server, &schema, &world, &units).await
    };
    let (report, leaks) = tokio::join!(check(&schema, &options), tried);
    let report = report.unwrap_or_else(|error| panic!("seed {seed}: {error:#}\n{schema}"));
    let compared = units.iter().zip(leaks);
    compared.map(|(unit, leak)| judge(seed, &world, unit, leak.as_ref(), &report)).collect()
}

fn judge(
    seed: u64,
    world: &World,
    unit: &Unit,
    leak: Option<&Leak>,
    report: &Report,
) -> Comparison {
    // A view's leak may be laid to the view or its table, but the table's own must show on the table.
    let is_direct = leak.is_some_and(|leak| leak.path == unit.table);
    let names = unit.paths().take(if is_direct { 1 } else { 2 });
    let names = names.map(|name| format!("public.{name}")).collect_vec();
    let objects = report.objects.iter().filter(|object| names.contains(&object.name));
    let verdict = objects.map(|object| object.verdict).max().unwrap();
    let findings = report.findings.iter().filter(|finding| {
        finding.class != Class::Conformance
            && finding.affects.iter().chain([&finding.object]).any(|name| names.contains(name))
    });
    let findings = findings.take(3).map(|finding| {
        let witness = finding.witness.as_ref();
        let witness = witness.map(|it| format!("\n-- confirmed: {}\n{}", it.confirmed, it.sql));
        format!("-- {}: {}{}", finding.rule, finding.message, witness.unwrap_or_default())
    });
    let account = format!(
        "-- Seed {seed}, {world}: the checker says {verdict}, PostgreSQL {}\n{}{}",
        leak.map_or("shows no leak".to_owned(), |leak| format!("shows {}", leak.how)),
        unit.sql,
        findings.collect_vec().join("\n"),
    );
    Comparison { leaks: leak.is_some(), verdict, account }
}
