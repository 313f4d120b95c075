//! What each level needs, and the record of what ran, against what and when.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ladder::Plane, yaml, yaml::Day};

const VERSION: u32 = 1;
/// After this many days a record no longer says how a service stands.
const RECORD_DAYS: i64 = 30;
const MOST_DETAILS: usize = 50;

/// One piece of evidence.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Probe {
    MalformedTenant,
    ForgedTenant,
    LiveRequery,
    AuthorizationChokePoint,
    UnboundRequest,
    EndpointDenial,
    SecondDecisionPoint,
    TenantKey,
    EnforcementChokePoint,
    CrossTenant,
    CrossTenantReview,
    ForcedRowSecurity,
    NoBypass,
    NoContext,
    WrongContext,
    QueryPlans,
    Proof,
    ConfinedCredential,
    Provisioning,
    OwnDatabase,
    NoisyNeighbour,
    NoisyNeighbourReview,
    OwnCluster,
    ClusterPerTenant,
    OwnRegion,
    Horizon,
    Sweeps,
    Erasure,
    ErasureReview,
}

impl Probe {
    /// What a level needs beyond the one that it rests on.
    pub(crate) fn added_at(plane: Plane, level: u8) -> &'static [Self] {
        use Probe::*;
        match (plane, level) {
            (Plane::I, 2) => &[MalformedTenant, ForgedTenant],
            (Plane::I, 3) => &[LiveRequery],
            (Plane::A, 2) => &[AuthorizationChokePoint, UnboundRequest],
            (Plane::A, 3) => &[EndpointDenial],
            (Plane::A, 4) => &[SecondDecisionPoint],
            (Plane::E, 1) => &[TenantKey],
            (Plane::E, 2) => &[EnforcementChokePoint, CrossTenant, CrossTenantReview],
            (Plane::E, 3) => {
                &[ForcedRowSecurity, NoBypass, NoContext, WrongContext, QueryPlans, Proof]
            }
            (Plane::E, 4) => &[ClusterPerTenant, ConfinedCredential],
            (Plane::P, 1) => &[Provisioning, OwnDatabase, NoisyNeighbour, NoisyNeighbourReview],
            (Plane::P, 2) => &[OwnCluster],
            (Plane::P, 3) => &[ClusterPerTenant],
            (Plane::P, 4) => &[OwnRegion],
            (Plane::R, 2) => &[Horizon],
            (Plane::R, 3) => &[Sweeps],
            (Plane::R, 4) => &[Erasure, ErasureReview],
            _ => &[],
        }
    }

    /// All that a level needs, each with the level that adds it. A cluster for each tenant has no
    /// neighbour and needs no filter, so P3 and E4 do not rest on the levels below them.
    pub(crate) fn needed_for(plane: Plane, level: u8) -> impl Iterator<Item = (u8, Self)> {
        let first = match (plane, level) {
            (Plane::E, 4) => 4,
            (Plane::P, 3..) => 3,
            _ => 0,
        };
        (first..=level)
            .flat_map(move |level| Self::added_at(plane, level).iter().map(move |it| (level, *it)))
    }

    pub(crate) fn is_review(self) -> bool {
        matches!(self, Self::CrossTenantReview | Self::NoisyNeighbourReview | Self::ErasureReview)
    }

    pub(crate) fn kind(self) -> &'static str {
        let is_reviewed = matches!(self, Self::CrossTenant | Self::NoisyNeighbour | Self::Erasure);
        if is_reviewed || self.is_review() { "adversarial" } else { "mechanical" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    #[strum(to_string = "passed")]
    Passed,
    #[strum(to_string = "failed")]
    Failed,
    /// Nothing was shown either way, which is no pass.
    #[strum(to_string = "missing")]
    Missing,
}

/// What a probe saw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub outcome: Outcome,
    pub summary: String,
    /// The further faults of a failure, or the limits of a pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

impl Seen {
    pub(crate) fn passed(summary: impl Into<String>) -> Self {
        Self { outcome: Outcome::Passed, summary: summary.into(), details: Vec::new() }
    }

    pub(crate) fn failed(summary: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, ..Self::passed(summary) }
    }

    pub(crate) fn missing(summary: impl Into<String>) -> Self {
        Self { outcome: Outcome::Missing, ..Self::passed(summary) }
    }

    /// A failure if there is any fault, and otherwise a pass that says `summary`.
    pub(crate) fn unless(
        faults: impl IntoIterator<Item = String>,
        summary: impl Into<String>,
    ) -> Self {
        let mut faults = faults.into_iter();
        faults
            .next()
            .map_or_else(|| Self::passed(summary), |first| Self::failed(first).with(faults))
    }

    pub(crate) fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        let mut details = details.into_iter();
        self.details.extend(details.by_ref().take(MOST_DETAILS));
        if let more @ 1.. = details.count() {
            self.details.push(format!("and {more} more"));
        }
        self
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub probe: Probe,
    /// The placement exception that it is about, if not the whole service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenants: Option<String>,
    /// The database, URL or file, without any secret.
    pub against: String,
    #[serde(flatten)]
    pub seen: Seen,
}

/// What whoever holds one role's credential can and cannot do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub role: String,
    pub can: Vec<String>,
    pub cannot: Vec<String>,
}

/// Why a record does not say how a service stands today.
#[derive(Clone, Debug, strum::Display)]
pub(crate) enum Unfit {
    #[strum(to_string = "the evidence record belongs to another service, {service}")]
    Foreign { service: String },
    #[strum(to_string = "the evidence record is from {day}, more than {most} days ago")]
    Old { day: Day, most: i64 },
    #[strum(to_string = "the evidence record is dated {day}, which is after today")]
    Early { day: Day },
}

/// One run of the probes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub(crate) service: String,
    pub(crate) ran_at: Timestamp,
    tool: String,
    pub(crate) observations: Vec<Observation>,
    #[serde(default)]
    pub(crate) blast_radius: Vec<Reach>,
    /// The erasure horizon that the service published.
    #[serde(default)]
    pub(crate) erasure_horizon_days: Option<u32>,
    /// What the declaration said, where the probes of a plane were held to it.
    #[serde(default)]
    pub(crate) held_to: BTreeMap<Plane, Value>,
}

impl Record {
    pub(crate) fn new(service: String, ran_at: Timestamp) -> Self {
        Self {
            version: VERSION,
            service,
            ran_at,
            tool: concat!("partywall ", env!("CARGO_PKG_VERSION")).into(),
            observations: Vec::new(),
            blast_radius: Vec::new(),
            erasure_horizon_days: None,
            held_to: BTreeMap::new(),
        }
    }

    /// Where an estate looks for the record of the declaration at `path`.
    pub(crate) fn beside(path: &Path) -> PathBuf {
        path.with_extension("evidence.json")
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let (text, file) = (yaml::read_text(path)?, path.display());
        let unreadable = || format!("{file} is not an evidence record");
        let Head { version } = serde_json::from_str(&text).with_context(unreadable)?;
        ensure!(
            version == VERSION,
            "{file}: this partywall reads version {VERSION}, not {version}"
        );
        serde_json::from_str(&text).with_context(unreadable)
    }

    pub(crate) fn unfit_for(&self, service: &str, today: Day) -> Option<Unfit> {
        let day = Day::of(self.ran_at);
        match today.days_since(day) {
            _ if self.service != service => Some(Unfit::Foreign { service: self.service.clone() }),
            // Midnight may pass between reading the date and running the probes.
            ..-1 => Some(Unfit::Early { day }),
            -1..=RECORD_DAYS => None,
            _ => Some(Unfit::Old { day, most: RECORD_DAYS }),
        }
    }

    /// The day on which the probes ran, if any of them saw something.
    pub(crate) fn probed(&self) -> Option<Day> {
        let has_seen = self.observations.iter().any(|it| it.seen.outcome != Outcome::Missing);
        has_seen.then(|| Day::of(self.ran_at))
    }

    pub(crate) fn empty() -> Self {
        Self::new(String::new(), Timestamp::UNIX_EPOCH)
    }

    /// A probe that could not finish has shown nothing.
    pub(crate) fn add(&mut self, probe: Probe, against: impl ToString, seen: Result<Seen>) {
        self.add_for(None, probe, against, seen);
    }

    pub(crate) fn add_for(
        &mut self,
        tenants: Option<String>,
        probe: Probe,
        against: impl ToString,
        seen: Result<Seen>,
    ) {
        let seen = seen.unwrap_or_else(|error| Seen::missing(format!("{error:#}")));
        self.observations.push(Observation { probe, tenants, against: against.to_string(), seen });
    }
}
