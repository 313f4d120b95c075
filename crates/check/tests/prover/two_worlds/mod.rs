//! Random schemas that the checker calls isolated must look the same to A whatever B's rows are.
//!
//! | Variable | Does |
//! |---|---|
//! | `TWO_WORLDS_SEED`, `TWO_WORLDS_UNITS` | Choose the run, and its number of units |
//! | `TWO_WORLDS_ONLY` | Replays the unit with that seed, and prints its SQL and report |
//! | `TWO_WORLDS_OUT` | Names a folder for every failure's script |
//! | `TWO_WORLDS_SURVEY` | Tries every unit, and lists why those that show nothing are not proved |
//! | `TWO_WORLDS_STRICT` | Adds the attacks that the assumptions `plain-upserts` and `missing-context-errors` rule out |

mod grammar;
mod oracle;
mod summary;
mod unit;

use std::{
    env,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use itertools::Itertools;
use partywall_check::{Class, Report, Verdict};
use partywall_embedded::{Installation, Options, Server};
use tokio::runtime::Builder;
use tokio_postgres::{Client, NoTls};

use oracle::{Difference, Oracle};
use unit::{Family, ROLES, Unit};

const UNITS: u64 = 80;
/// Runs with different seeds share no unit.
const UNITS_PER_SEED: u64 = 1_000_000;
const UNITS_PER_FILE: usize = 20;
const THREADS: usize = 2;
/// How many leaking units are tried, to show that the oracle sees leaks.
const CONTROLS: usize = 20;

struct Outcome {
    unit: Unit,
    verdict: Verdict,
    /// The findings that keep it from being isolated.
    reasons: Vec<String>,
    tried: bool,
    difference: Option<Difference>,
}

#[derive(Default)]
struct Results {
    outcomes: Vec<Outcome>,
    /// Collected, so that one does not cost a long run its results.
    errors: Vec<String>,
    checking: Duration,
    trying: Duration,
}

struct Run {
    server: Server,
    only: Option<u64>,
    is_survey: bool,
    controls: AtomicUsize,
    results: Mutex<Results>,
}

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

#[tokio::test]
async fn isolated_units_show_nothing_of_b() {
    let only = number("TWO_WORLDS_ONLY");
    let first = number("TWO_WORLDS_SEED").unwrap_or(0) * UNITS_PER_SEED;
    let all = first..first + number("TWO_WORLDS_UNITS").unwrap_or(UNITS);
    let seeds = only.map_or(all, |seed| seed..seed + 1);
    let is_survey = env::var_os("TWO_WORLDS_SURVEY").is_some();
    let (users, tenants): (Vec<_>, Vec<_>) = seeds.partition(|&it| Family::of(it) == Family::User);
    let files = Mutex::new(users.chunks(UNITS_PER_FILE).chain(tenants.chunks(UNITS_PER_FILE)));

    let installation = Installation::find(&Options::default()).await.unwrap();
    let server = Server::scratch(&installation).await.unwrap();
    Oracle::install(&server).await;
    let run = Run { server, only, is_survey, controls: 0.into(), results: Mutex::default() };
    // Threads, since proving one file would otherwise hold up the statements of another.
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let runtime = Builder::new_current_thread().enable_all().build().unwrap();
                let (_server, bench) = runtime.block_on(bench(&installation));
                for seeds in std::iter::from_fn(|| files.lock().unwrap().next()) {
                    runtime.block_on(run.judge(&bench, seeds));
                }
            });
        }
    });

    let Results { outcomes, errors, checking, trying } = run.results.into_inner().unwrap();
    let failures = summary::print(&outcomes, is_survey);
    println!("checking took {checking:.0?} and trying {trying:.0?}, over {THREADS} threads");
    assert!(errors.is_empty(), "not judged:\n{}", errors.join("\n"));
    assert!(failures == 0, "{failures} isolated units show B's rows or change them");
    if only.is_none() {
        let with = |verdict| outcomes.iter().filter(move |it| it.verdict == verdict && it.tried);
        assert!(with(Verdict::Isolated).count() * 5 >= outcomes.len(), "too few are isolated");
        let seen = with(Verdict::Leaks).filter(|it| it.difference.is_some()).count();
        assert!(seen * 2 > with(Verdict::Leaks).count(), "the oracle misses most known leaks");
    }
}

/// A server of one thread's own, in which it loads the units to check.
async fn bench(installation: &Installation) -> (Server, Client) {
    let server = Server::scratch(installation).await.unwrap();
    let (client, connection) = server.config().connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(ROLES).await.unwrap();
    (server, client)
}

/// No witness is run, since none can make a unit isolated.
async fn check(bench: &Client, units: &[Unit]) -> anyhow::Result<Report> {
    for unit in units {
        bench.batch_execute(&unit.sql).await?;
    }
    let report = partywall_check::check_connection(bench, &units[0].family.options()).await;
    for unit in units {
        bench
            .batch_execute(&format!("DROP SCHEMA IF EXISTS u{0}, u{0}_private CASCADE", unit.seed))
            .await?;
    }
    report
}

impl Run {
    async fn judge(&self, bench: &Client, seeds: &[u64]) {
        let results = || self.results.lock().unwrap();
        let units = seeds.iter().map(|&seed| Unit::draw(seed)).collect_vec();

        let start = Instant::now();
        let report = match check(bench, &units).await {
            Ok(report) => report,
            Err(error) => return results().errors.push(format!("units {seeds:?}: {error:#}")),
        };
        results().checking += start.elapsed();
        if self.only.is_some() {
            println!("{ROLES}{}\n{}", units[0].sql, serde_json::to_string_pretty(&report).unwrap());
        }
        let (start, oracle) = (Instant::now(), Oracle::connect(&self.server).await);
        for unit in units {
            let (verdict, reasons) = verdict(&unit, &report);
            let tried = self.is_worth_trying(verdict);
            match if tried { oracle.difference(&unit).await } else { Ok(None) } {
                Ok(difference) => {
                    results().outcomes.push(Outcome { unit, verdict, reasons, tried, difference });
                }
                Err(error) => results().errors.push(format!("unit {}: {error:#}", unit.seed)),
            }
        }
        results().trying += start.elapsed();
    }

    fn is_worth_trying(&self, verdict: Verdict) -> bool {
        match verdict {
            _ if self.is_survey || self.only.is_some() => true,
            Verdict::Leaks => self.controls.fetch_add(1, Ordering::Relaxed) < CONTROLS,
            verdict => verdict == Verdict::Isolated,
        }
    }
}

/// The worst of the unit's objects and findings, since a finding may be about a sequence or a type.
fn verdict(unit: &Unit, report: &Report) -> (Verdict, Vec<String>) {
    let objects = report.objects.iter().filter(|object| unit.owns(&object.name));
    let verdicts = objects.map(|object| object.verdict).collect_vec();
    assert!(!verdicts.is_empty(), "the report has no object of unit {}", unit.seed);
    let findings = report.findings.iter().filter(|finding| {
        finding.class != Class::Conformance
            && finding.affects.iter().chain([&finding.object]).any(|name| unit.owns(name))
    });
    let findings = findings.collect_vec();
    let verdict = if verdicts.contains(&Verdict::Leaks)
        || findings.iter().any(|finding| finding.class == Class::Leak)
    {
        Verdict::Leaks
    } else if verdicts.contains(&Verdict::Unproven) || !findings.is_empty() {
        Verdict::Unproven
    } else {
        Verdict::Isolated
    };
    (verdict, findings.iter().map(|it| format!("{}: {}", it.rule, it.message)).collect())
}
