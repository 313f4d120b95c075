//! Compares the evidence with the service's own declaration.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    declaration::{Adversarial, Declaration, Remark, Reviewer},
    evidence::{Outcome, Probe, Reach, Record, Seen},
    ladder::{Levels, Plane, THREATS},
    yaml::{Day, Text},
};

/// How long a review of adversarial evidence counts.
const REVIEW_DAYS: i64 = 180;

/// How a declaration stands against its evidence. It serialises as the JSON output.
#[derive(Clone, Debug, Serialize)]
pub struct Posture {
    version: u32,
    /// Whether the declaration claims no more than the evidence shows, and does not contradict itself.
    pub conformant: bool,
    pub(crate) service: String,
    pub(crate) today: Day,
    pub(crate) reviewed: Option<Day>,
    /// The day on which the probes ran. `None` if nothing was probed.
    pub(crate) probed: Option<Day>,
    pub(crate) planes: BTreeMap<Plane, PlaneResult>,
    pub(crate) exceptions: Vec<ExceptionResult>,
    pub(crate) problems: Vec<Remark>,
    pub(crate) notes: Vec<Remark>,
    pub(crate) threats: Vec<Threat>,
    pub(crate) blast_radius: Vec<Reach>,
    pub(crate) retention: Horizons,
    /// What the service names as outside every level.
    pub(crate) outside: Vec<Text>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct PlaneResult {
    pub declared: u8,
    pub evidenced: u8,
    /// The level that would be evidenced if every review were signed.
    pub with_review: u8,
    pub target: Option<u8>,
    pub previous: Option<u8>,
    pub status: Status,
    pub gap: Option<Text>,
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Status {
    Holds,
    /// It holds, at a level that was lowered on purpose.
    Downgrade,
    /// The previous revision claimed more than the evidence now shows, and so does this one.
    Regression,
    /// The claim is not evidenced, and is not known to have been made before.
    Overclaim,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Evidence {
    pub level: u8,
    pub probe: Probe,
    pub kind: &'static str,
    pub against: Option<String>,
    pub date: Option<Day>,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ExceptionResult {
    pub tenants: String,
    pub reason: Option<Text>,
    pub planes: BTreeMap<Plane, PlaneResult>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Threat {
    pub threat: &'static str,
    /// The lowest level of E that stops it.
    pub needs: u8,
    pub stopped: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Horizons {
    pub datasets: BTreeMap<String, u32>,
    pub declared_horizon_days: Option<u32>,
    pub published_horizon_days: Option<u32>,
    pub promised_days: Option<u32>,
}

impl PlaneResult {
    pub(crate) fn holds(&self) -> bool {
        matches!(self.status, Status::Holds | Status::Downgrade)
    }

    /// What is both claimed and shown.
    pub(crate) fn held(&self) -> u8 {
        self.declared.min(self.evidenced)
    }

    /// The evidence that `level` needs and does not have.
    pub(crate) fn lacking(&self, plane: Plane, level: u8) -> impl Iterator<Item = &Evidence> {
        self.evidence.iter().filter(move |evidence| {
            evidence.seen.outcome != Outcome::Passed
                && Probe::needed_for(plane, level).any(|(_, probe)| probe == evidence.probe)
        })
    }
}

impl Posture {
    /// `previous` is an earlier revision of the declaration, which tells a regression from a new claim.
    ///
    /// A record that is another service's, or not of the last 30 days, evidences nothing and is a problem.
    pub fn judge(
        declaration: &Declaration,
        record: &Record,
        previous: Option<&Declaration>,
        today: Day,
    ) -> Self {
        let Some(unfit) = record.unfit_for(&declaration.service(), today) else {
            return Self::taking(declaration, record, previous, today);
        };
        let mut posture = Self::taking(declaration, &Record::empty(), previous, today);
        let message = format!("{unfit}; probe {} again", posture.service);
        posture.problems.push(Remark { at: declaration.file.clone(), message });
        Self { conformant: false, ..posture }
    }

    /// Takes the record at its word, whosever and however old it is.
    pub(crate) fn taking(
        declaration: &Declaration,
        record: &Record,
        previous: Option<&Declaration>,
        today: Day,
    ) -> Self {
        let (tenancy, judge) = (&declaration.tenancy, Judge { declaration, record, today });
        let result = |plane| {
            let before = previous.map(|previous| previous.current()[plane]);
            let result = judge.result(plane, declaration.current()[plane], before, None);
            let target = tenancy.target.as_ref().map(|target| target.0[plane]);
            (plane, PlaneResult { target, gap: tenancy.gap.get(&plane).cloned(), ..result })
        };
        let planes = BTreeMap::from(Plane::ALL.map(result));
        let exceptions: Vec<_> = (tenancy.placement_exceptions.iter())
            .map(|exception| {
                let tenants = exception.label();
                let mut earlier = previous.iter().flat_map(|it| &it.tenancy.placement_exceptions);
                let earlier = earlier.find(|it| it.label() == tenants).map(|it| it.levels());
                let result = |(plane, level)| {
                    let before = earlier.as_ref().map(|levels| levels[plane]);
                    (plane, judge.result(plane, level, before, Some(&tenants)))
                };
                let planes = exception.levels().0.into_iter().map(result).collect();
                ExceptionResult { tenants, reason: exception.reason.clone(), planes }
            })
            .collect();

        let (mut problems, retention) = (declaration.contradictions(), declaration.retention());
        if let Some((promise, horizon)) = retention.promised_days.zip(record.erasure_horizon_days)
            && promise < horizon
        {
            let message = format!(
                "erasure is promised within {promise} days, but the published horizon is {horizon}"
            );
            problems.push(Remark { at: declaration.file.clone(), message });
        }
        let mut results =
            planes.values().chain(exceptions.iter().flat_map(|it| it.planes.values()));
        let enforcement = planes[&Plane::E].held();
        Self {
            version: 1,
            conformant: problems.is_empty() && results.all(PlaneResult::holds),
            service: declaration.service(),
            today,
            reviewed: tenancy.reviewed,
            probed: record.probed(),
            problems,
            notes: declaration.advice(today),
            threats: THREATS
                .map(|(threat, needs)| Threat { threat, needs, stopped: enforcement >= needs })
                .into(),
            blast_radius: record.blast_radius.clone(),
            retention: Horizons {
                datasets: retention.datasets,
                declared_horizon_days: retention.erasure_horizon_days,
                published_horizon_days: record.erasure_horizon_days,
                promised_days: retention.promised_days,
            },
            outside: tenancy.outside.clone(),
            planes,
            exceptions,
        }
    }

    pub(crate) fn levels(&self, of: impl Fn(&PlaneResult) -> u8) -> Levels {
        Levels(self.planes.iter().map(|(plane, result)| (*plane, of(result))).collect())
    }
}

struct Judge<'a> {
    declaration: &'a Declaration,
    record: &'a Record,
    today: Day,
}

impl Judge<'_> {
    fn result(
        &self,
        plane: Plane,
        declared: u8,
        previous: Option<u8>,
        tenants: Option<&str>,
    ) -> PlaneResult {
        let evidence: Vec<_> = (0..=plane.top())
            .flat_map(|level| Probe::added_at(plane, level).iter().map(move |it| (level, *it)))
            .map(|(level, probe)| self.evidence(level, probe, tenants))
            .collect();
        let highest = |excused: fn(Probe) -> bool| {
            let is_shown = |probe| {
                excused(probe)
                    || evidence
                        .iter()
                        .any(|it| it.probe == probe && it.seen.outcome == Outcome::Passed)
            };
            let holds = |level: &u8| match Probe::added_at(plane, *level) {
                // Such a level has nothing to show, so it holds only if it is claimed.
                [] => *level <= declared,
                _ => Probe::needed_for(plane, *level).all(|(_, probe)| is_shown(probe)),
            };
            (0..=plane.top()).rfind(holds).unwrap_or(0)
        };
        let (evidenced, with_review) = (highest(|_| false), highest(Probe::is_review));
        let status = match previous {
            Some(before) if evidenced < declared && evidenced < before => Status::Regression,
            _ if evidenced < declared => Status::Overclaim,
            Some(before) if declared < before => Status::Downgrade,
            _ => Status::Holds,
        };
        PlaneResult {
            declared,
            evidenced,
            with_review,
            target: None,
            previous,
            status,
            gap: None,
            evidence,
        }
    }

    fn evidence(&self, level: u8, probe: Probe, tenants: Option<&str>) -> Evidence {
        let tenancy = &self.declaration.tenancy;
        let choke_point = |plane| match tenancy.choke_points.get(&plane) {
            Some(place) => Seen::passed(place.to_string()),
            None => Seen::missing(format!(
                "under `choke_points.{plane}`, name the one place in the code that enforces this"
            )),
        };
        let declared = |seen, date| (seen, Some(self.declaration.file.clone()), date);
        let review = |of| {
            let (seen, date) = self.review(of);
            declared(seen, date)
        };
        let (seen, against, date) = match probe {
            Probe::AuthorizationChokePoint => declared(choke_point(Plane::A), tenancy.reviewed),
            Probe::EnforcementChokePoint => declared(choke_point(Plane::E), tenancy.reviewed),
            Probe::Provisioning => declared(self.provisioning(), tenancy.reviewed),
            Probe::CrossTenantReview => review(Adversarial::CrossTenant),
            Probe::NoisyNeighbourReview => review(Adversarial::NoisyNeighbour),
            Probe::ErasureReview => review(Adversarial::Erasure),
            _ => {
                let is_placed = matches!(
                    probe,
                    Probe::OwnDatabase
                        | Probe::OwnCluster
                        | Probe::ClusterPerTenant
                        | Probe::OwnRegion
                        | Probe::ConfinedCredential
                );
                let tenants = tenants.filter(|_| is_placed);
                let mut all = self.record.observations.iter();
                match all.find(|it| it.probe == probe && it.tenants.as_deref() == tenants) {
                    Some(_) if self.has_changed_for(probe, is_placed) => {
                        let why = "the declaration has changed since this probe ran; run the probes again";
                        (Seen::missing(why), None, None)
                    }
                    Some(it) => (
                        it.seen.clone(),
                        Some(it.against.clone()),
                        Some(Day::of(self.record.ran_at)),
                    ),
                    None => (Seen::missing(how_to_run(probe)), None, None),
                }
            }
        };
        let date = date.filter(|_| seen.outcome != Outcome::Missing);
        Evidence { level, probe, kind: probe.kind(), against, date, seen }
    }

    /// Whether the declaration claims something else than what `probe` was held to.
    fn has_changed_for(&self, probe: Probe, is_placed: bool) -> bool {
        let plane = match probe {
            Probe::Horizon | Probe::Sweeps => Plane::R,
            _ if is_placed => Plane::P,
            _ => return false,
        };
        match self.record.held_to.get(&plane) {
            Some(then) => self.declaration.probed_claims().get(&plane) != Some(then),
            // A record of version 0.1.0 shows only the horizon.
            None => {
                let declared = self.declaration.retention().erasure_horizon_days;
                let both = declared.zip(self.record.erasure_horizon_days);
                probe == Probe::Horizon && both.is_some_and(|(declared, seen)| declared < seen)
            }
        }
    }

    fn provisioning(&self) -> Seen {
        let provisioning = self.declaration.provisioning();
        match provisioning.substrate.zip(provisioning.database) {
            Some((substrate, database)) => {
                Seen::passed(format!("the database {database} on {substrate}"))
            }
            None => Seen::missing("name the `substrate` and the `database` under `provisioning`"),
        }
    }

    fn review(&self, of: Adversarial) -> (Seen, Option<Day>) {
        let reviews = self.declaration.tenancy.reviews.iter().filter(|review| review.of == of);
        let best = reviews.max_by_key(|review| {
            (review.reviewer == Reviewer::Person, review.date <= self.today, review.date)
        });
        let Some(review) = best else {
            let how = format!("nobody has signed: add a person's `{of}` review under `reviews`");
            return (Seen::missing(how), None);
        };
        let (by, date) = (&review.by, review.date);
        let seen = match self.today.days_since(date) {
            _ if review.reviewer == Reviewer::Model => {
                Seen::missing(format!("{by} is a model, and only a person's review is evidence"))
            }
            ..0 => {
                Seen::failed(format!("the review by {by} is dated {date}, which is after today"))
            }
            age @ 0..=REVIEW_DAYS => Seen::passed(format!(
                "reviewed by {by} on {date}; it goes stale in {}",
                crate::words::count(REVIEW_DAYS + 1 - age, "day")
            )),
            _ => Seen::failed(format!(
                "the review by {by} on {date} is stale: a review is valid for {REVIEW_DAYS} days"
            )),
        };
        (seen.with(review.notes.iter().map(Text::to_string)), Some(date))
    }
}

/// What to say of a probe that the run had no means to start.
fn how_to_run(probe: Probe) -> &'static str {
    use Probe::*;
    match probe {
        MalformedTenant | ForgedTenant | LiveRequery | UnboundRequest | EndpointDenial
        | SecondDecisionPoint | CrossTenant => "not run: give --url and two tenants' tokens",
        NoisyNeighbour => "not run: give --load, --runtime-url and --neighbour-url",
        ClusterPerTenant | OwnRegion | ConfinedCredential => {
            "not run: say which tenant is on which substrate under `provisioning.tenants`"
        }
        Horizon => "not run: say where the horizon is published under `probes.horizon`",
        Sweeps => "not run: say where sweeps are recorded under `probes.sweeps`",
        Erasure => "not run: say where erasures are recorded under `probes.erasures`",
        _ => "not run: give --database-url",
    }
}
