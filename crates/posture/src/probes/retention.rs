//! R2 to R4: the published horizon, and the records of sweeps and erasures.

use anyhow::{Context, Error, Result, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::http::Clients;
use crate::{
    Declaration, Record,
    declaration::{Retention, Source},
    evidence::{Probe, Seen},
    words::count,
    yaml::{self, Day},
};

const MOST_PAGES: usize = 100;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(rename = "items")]
    _items: Vec<T>,
}

#[derive(Deserialize)]
struct Published {
    erasure_horizon_days: Option<u32>,
    datasets: Vec<Dataset>,
}

#[derive(Deserialize)]
struct Dataset {
    dataset: String,
    retention_days: Option<u32>,
}

/// Every field may be absent, so that a faulty record fails with its reason.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Sweep {
    swept_at: Option<Timestamp>,
    dataset: Option<String>,
    identifiers: Option<Vec<Value>>,
    policy_reference: Option<String>,
    dry_run: bool,
}

#[derive(Deserialize)]
struct Erasure {
    tenant_id: String,
    deleted_at: Timestamp,
    verified_at: Option<Timestamp>,
    verdict: Verdict,
    #[serde(default)]
    places: Vec<Place>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Erased,
    /// Other services have words of their own for this.
    #[serde(other)]
    NotYet,
}

#[derive(Deserialize)]
struct Place {
    kind: String,
    clear: bool,
}

pub(super) async fn run(
    declaration: &Declaration,
    clients: &Clients,
    today: Day,
    record: &mut Record,
) {
    let (probes, declared) = (&declaration.probes, declaration.retention());
    if let Some(source) = &probes.horizon {
        let published = clients.document(declaration, source, None).await.and_then(|document| {
            serde_json::from_value::<Published>(document).map_err(|error| {
                mistake_in::<Published>(declaration, source)
                    .unwrap_or_else(|| anyhow!("{}: {error}", clients.name(source)))
            })
        });
        record.erasure_horizon_days =
            published.as_ref().ok().and_then(|it| it.erasure_horizon_days);
        record.add(
            Probe::Horizon,
            clients.name(source),
            published.map(|it| horizon(&declared, &it)),
        );
    }
    if let Some(source) = &probes.sweeps {
        let seen =
            list(declaration, clients, source).await.map(|all| sweeps(&declared, &all, today));
        record.add(Probe::Sweeps, clients.name(source), seen);
    }
    if let Some(source) = &probes.erasures {
        let seen = list(declaration, clients, source).await.and_then(|all| {
            let days = record.erasure_horizon_days.context("no erasure horizon is published")?;
            Ok(erasures(&all, days, today))
        });
        record.add(Probe::Erasure, clients.name(source), seen);
    }
}

/// Reads a file again as a `T`, this time to learn the line and column of what does not fit.
fn mistake_in<T: DeserializeOwned>(declaration: &Declaration, source: &Source) -> Option<Error> {
    let Source::File(file) = source else { return None };
    let path = declaration.folder.join(file);
    yaml::parse::<T>(&yaml::read_text(&path).ok()?, &path.display().to_string()).err()
}

/// A list, pages of `items` that `next` and `after` join, or one record on its own.
async fn list<T: DeserializeOwned>(
    declaration: &Declaration,
    clients: &Clients,
    source: &Source,
) -> Result<Vec<T>> {
    let (mut all, mut after) = (Vec::new(), None);
    for _ in 0..MOST_PAGES {
        let mut page = clients.document(declaration, source, after.as_deref()).await?;
        after =
            page["next"].as_str().filter(|_| !matches!(source, Source::File(_))).map(str::to_owned);
        let is_paged = page.get("items").is_some();
        let (items, is_list) = match page.get_mut("items").map(Value::take).unwrap_or(page) {
            Value::Array(items) => (items, true),
            one => (vec![one], false),
        };
        for item in items {
            all.push(serde_json::from_value(item).map_err(|error| {
                let placed = match (is_paged, is_list) {
                    (true, _) => mistake_in::<Page<T>>(declaration, source),
                    (false, true) => mistake_in::<Vec<T>>(declaration, source),
                    (false, false) => mistake_in::<T>(declaration, source),
                };
                placed.unwrap_or_else(|| {
                    anyhow!("{}: record {}: {error}", clients.name(source), all.len() + 1)
                })
            })?);
        }
        if after.is_none() {
            return Ok(all);
        }
    }
    anyhow::bail!("the list has more than {MOST_PAGES} pages")
}

fn horizon(declared: &Retention, published: &Published) -> Seen {
    let Some(claimed) = declared.erasure_horizon_days.filter(|_| !declared.datasets.is_empty())
    else {
        return Seen::missing("declare `datasets` and `erasure_horizon_days` under `retention`");
    };
    let Some(horizon) = published.erasure_horizon_days else {
        return Seen::failed("no erasure horizon is published");
    };
    let mut faults = Vec::new();
    if horizon > claimed {
        faults.push(format!(
            "the published horizon is {horizon} days, longer than the declared {claimed}"
        ));
    }
    if let Some(backup) = declared.backup_days.filter(|backup| *backup > horizon) {
        faults
            .push(format!("the published horizon is {horizon} days, but backups go back {backup}"));
    }
    for Dataset { dataset, retention_days } in &published.datasets {
        faults.extend(match (declared.datasets.get(dataset), retention_days) {
            (_, None) => Some(format!("{dataset} is kept for ever")),
            (None, _) => Some(format!("{dataset} is published but not declared")),
            (Some(days), Some(kept)) => (days != kept)
                .then(|| format!("{dataset} is kept {kept} days, not the declared {days}")),
        });
    }
    let is_published = |name: &&String| published.datasets.iter().any(|it| it.dataset == **name);
    let unpublished = declared.datasets.keys().filter(|name| !is_published(name));
    faults.extend(unpublished.map(|name| format!("{name} is declared but not published")));
    let datasets = count(published.datasets.len(), "dataset");
    Seen::unless(
        faults,
        format!("{datasets} as declared, and an erasure horizon of {}", count(horizon, "day")),
    )
}

fn sweeps(declared: &Retention, all: &[Sweep], today: Day) -> Seen {
    let is_blank =
        |text: &Option<String>| text.as_deref().is_none_or(|text| text.trim().is_empty());
    let real = || (1..).zip(all).filter(|(_, sweep)| !sweep.dry_run);
    let mut faults = Vec::new();
    for (number, sweep) in real() {
        let lacks = [
            (sweep.swept_at.is_none(), "its time"),
            (is_blank(&sweep.dataset), "its dataset"),
            (sweep.identifiers.is_none(), "the identifiers removed"),
            (is_blank(&sweep.policy_reference), "the policy that authorised it"),
        ];
        let lacks = lacks.into_iter().filter(|(lacks, _)| *lacks);
        faults.extend(lacks.map(|(_, what)| format!("sweep {number} does not record {what}")));
    }
    let is_declared =
        |it: &&Sweep| it.dataset.as_ref().is_some_and(|it| declared.datasets.contains_key(it));
    let days = || {
        real().map(|(_, sweep)| sweep).filter(is_declared).filter_map(|it| it.swept_at.map(Day::of))
    };
    let Some(latest) = days().filter(|day| *day <= today).max() else {
        let why = match days().min() {
            Some(first) => format!("the first sweep is dated {first}, which is after today"),
            None if real().next().is_some() => {
                "no sweep of a declared dataset has been recorded yet".into()
            }
            None => "no sweep has been recorded yet".into(),
        };
        return Seen::missing(why).with(faults);
    };
    if let Some(every) =
        declared.sweep_every_days.filter(|every| today.days_since(latest) > (*every).into())
    {
        faults.push(format!(
            "the last sweep was on {latest}, and one is due every {}",
            count(every, "day")
        ));
    }
    Seen::unless(
        faults,
        format!("{} recorded in full, the last on {latest}", count(real().count(), "sweep")),
    )
}

impl Erasure {
    /// What speaks against its own verdict of `erased`.
    fn contradictions(&self) -> Vec<String> {
        let is_shown =
            |kind: &&str| self.places.iter().any(|it| it.kind.eq_ignore_ascii_case(kind));
        let unshown = ["live", "backups", "derived"].into_iter().filter(|kind| !is_shown(kind));
        let holding = self.places.iter().filter(|it| !it.clear).map(|it| it.kind.as_str());
        let time = match self.verified_at {
            None => Some("it was never verified"),
            Some(at) => (at < self.deleted_at).then_some("it was verified before its deletion"),
        };
        let places =
            unshown.chain(holding).map(|kind| format!("its {kind} data is not shown to be gone"));
        let reasons = places.chain(time.map(str::to_owned));
        reasons.map(|why| format!("{} is called erased, but {why}", self.tenant_id)).collect()
    }
}

fn erasures(all: &[Erasure], horizon: u32, today: Day) -> Seen {
    let (mut faults, mut erased) = (Vec::new(), 0_usize);
    // A tenant is verified again and again until it is gone, so only its last word counts.
    let mut latest = std::collections::BTreeMap::<&str, &Erasure>::new();
    let mut ordered: Vec<_> =
        all.iter().filter(|it| it.verified_at.is_none_or(|at| Day::of(at) <= today)).collect();
    ordered.sort_by_key(|it| it.verified_at);
    for erasure in ordered {
        if erasure.verdict == Verdict::Erased {
            faults.extend(erasure.contradictions());
        }
        let kept = latest.entry(&erasure.tenant_id).or_insert(erasure);
        if kept.verdict != Verdict::Erased || erasure.verdict != Verdict::Erased {
            *kept = erasure;
        }
    }
    for (tenant, erasure) in latest {
        let verified = erasure.verified_at.filter(|_| erasure.verdict == Verdict::Erased);
        let took = match verified {
            Some(at) => (at.as_second() - erasure.deleted_at.as_second()) / 86_400,
            None => today.days_since(Day::of(erasure.deleted_at)),
        };
        if took > horizon.into() {
            faults.push(format!("{tenant} was not shown erased within {horizon} days of its deletion; it has taken {took}"));
        }
        erased += usize::from(verified.is_some());
    }
    if erased == 0 && faults.is_empty() {
        return Seen::missing("no erasure has been verified yet");
    }
    let erased = count(erased, "tenant");
    Seen::unless(
        faults,
        format!("{erased} erased from live data, backups and copies within the horizon"),
    )
}
