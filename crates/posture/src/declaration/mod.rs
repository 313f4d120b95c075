//! `tenancy.yaml`: what a service claims. The comments on fields are the JSON Schema's descriptions.

mod couplings;
mod probes;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::couplings::Remark;
pub(crate) use self::probes::{Caller, Flip, Probes, Source, Step};
use crate::{
    ladder::{Levels, Plane, Vector},
    yaml::{self, Day, Located, Pattern, Size, Text, Variable, Version},
};

/// What a service claims about itself, and how to probe it.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// As messages name it.
    pub(crate) file: String,
    /// What its relative paths start from.
    pub(crate) folder: PathBuf,
    pub(crate) tenancy: Tenancy,
    pub(crate) probes: Probes,
}

/// A service's tenancy posture
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "tenancy.yaml")]
struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    tenancy: Tenancy,
    probes: Option<Probes>,
}

/// What the service claims. The levels cover its primary datastore only
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tenancy {
    /// The service's name. The default is the name of the file's folder
    pub service: Option<Text>,
    /// The levels that it holds today
    pub current: Located<Vector>,
    /// The levels that it means to reach
    pub target: Option<Located<Vector>>,
    /// When somebody last read this declaration over
    pub reviewed: Option<Day>,
    /// For each plane, what stands between today and the target
    #[serde(default)]
    pub gap: BTreeMap<Plane, Text>,
    /// Tenants that are placed differently from the rest. The first match counts
    #[serde(default)]
    pub placement_exceptions: Vec<Located<Exception>>,
    /// The service's caches, queues, search indexes and background jobs, which no level covers
    #[serde(default)]
    pub outside: Vec<Text>,
    /// The one place in the code that binds the tenant (A), and the one that filters by it (E)
    #[serde(default)]
    pub choke_points: BTreeMap<Plane, Text>,
    /// Who examined the adversarial evidence, and when
    #[serde(default)]
    pub reviews: Vec<Review>,
    pub provisioning: Option<Provisioning>,
    pub retention: Option<Located<Retention>>,
    pub credentials: Option<Credentials>,
    pub portability: Option<Portability>,
    pub serves: Option<Serves>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Exception {
    pub tenants: Vec<Pattern>,
    /// Their placement level
    #[serde(rename = "P", alias = "p")]
    #[serde(deserialize_with = "Plane::field::<{ Plane::P as usize }, _, _>")]
    #[schemars(range(max = 4))]
    pub placement: u8,
    /// Their enforcement level, if it differs too
    #[serde(rename = "E", alias = "e", default)]
    #[serde(deserialize_with = "Plane::field::<{ Plane::E as usize }, _, _>")]
    #[schemars(range(max = 4))]
    pub enforcement: Option<u8>,
    /// The plan tier that only these tenants have
    pub tier: Option<Text>,
    pub reason: Option<Text>,
}

impl Exception {
    pub(crate) fn covers(&self, tenant: &str) -> bool {
        self.tenants.iter().any(|pattern| pattern.matches(tenant))
    }

    /// The patterns, which name the exception in evidence and reports.
    pub(crate) fn label(&self) -> String {
        itertools::join(self.tenants.iter().map(|pattern| &pattern.text), ", ")
    }

    pub(crate) fn levels(&self) -> Levels {
        let enforcement = self.enforcement.map(|level| (Plane::E, level));
        Levels(enforcement.into_iter().chain([(Plane::P, self.placement)]).collect())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Review {
    pub of: Adversarial,
    /// The reviewer's name
    pub by: Text,
    /// A model's review is shown, but is not evidence
    pub reviewer: Reviewer,
    pub date: Day,
    pub notes: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Adversarial {
    CrossTenant,
    NoisyNeighbour,
    Erasure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reviewer {
    Person,
    Model,
}

/// Where the data is, and what the service was given there
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Provisioning {
    /// The cluster that holds every tenant not listed under `tenants`
    pub substrate: Option<Text>,
    pub database: Option<Text>,
    /// The region of that cluster
    pub region: Option<Text>,
    /// The region that the data must stay in
    pub residency: Option<Text>,
    /// The most connections that it opens, those for migrations included
    pub connections: Option<u32>,
    pub size: Option<Size>,
    pub wal_per_day: Option<Size>,
    /// Whether a busy neighbour is a reason to move it
    #[serde(default)]
    pub latency_critical: bool,
    /// Logins of the platform, such as monitoring, which are no other consumer
    #[serde(default)]
    pub platform_roles: Vec<Text>,
    /// The tenants that are on another cluster
    #[serde(default)]
    pub tenants: Vec<Placed>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Placed {
    /// The value of the tenant key in its rows
    pub tenant: Text,
    pub substrate: Text,
    pub region: Option<Text>,
    /// The variable that holds the URL with which the tenant's workload connects
    pub url_env: Option<Variable>,
    /// The variable that holds a URL which sees every row there, if row security binds the first
    pub admin_url_env: Option<Variable>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retention {
    /// How many days each dataset is kept
    #[serde(default)]
    pub datasets: BTreeMap<String, u32>,
    /// How many days back it must be able to restore. The default is the longest dataset's
    pub backup_days: Option<u32>,
    /// How many days deleted data stays recoverable
    pub erasure_horizon_days: Option<u32>,
    /// The shortest time within which it tells anybody that deleted data is erased
    pub promised_days: Option<u32>,
    /// The most days between two sweeps
    pub sweep_every_days: Option<u32>,
}

/// Whether the database credential expires by itself
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Credentials {
    Leased,
    Static,
}

/// That moving the service to another cluster needs no change to its code
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Portability {
    /// Its source names no cluster, host, namespace or database
    pub injected_credential: bool,
    /// It keeps no tables in another service's database
    pub whole_database: bool,
    /// Creating its schema twice does no harm
    pub idempotent_schema: bool,
    /// It counts on no other database being near
    pub no_cross_database_joins: bool,
}

/// The work that it takes on, for which an estate may set minimum levels
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Serves {
    #[serde(default)]
    pub tiers: Vec<Text>,
    #[serde(default)]
    pub data_classes: Vec<Text>,
    #[serde(default)]
    pub groupings: Vec<Text>,
}

impl Declaration {
    /// Reads a `tenancy.yaml`. An error names its line and column.
    pub fn read(path: &Path) -> Result<Self> {
        let declaration = Self::parse(&yaml::read_text(path)?, &path.display().to_string())?;
        Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), ..declaration })
    }

    /// Reads text that messages are to call `file`.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let File { tenancy, probes, .. } = yaml::parse(text, file)?;
        let probes = probes.unwrap_or_default();
        Ok(Self { file: file.to_owned(), folder: PathBuf::new(), tenancy, probes })
    }

    /// The JSON Schema of `tenancy.yaml`.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(File).into()
    }

    pub(crate) fn service(&self) -> String {
        let folder = || Some(self.folder.join(".").canonicalize().ok()?.file_name()?.to_owned());
        match &self.tenancy.service {
            Some(name) => name.to_string(),
            None => folder().map_or("service".into(), |name| name.to_string_lossy().into_owned()),
        }
    }

    /// What the probes of planes P and R compare their findings with.
    pub(crate) fn probed_claims(&self) -> BTreeMap<Plane, serde_json::Value> {
        let text = |own: &Option<Text>| own.as_ref().map(Text::to_string);
        let Provisioning { substrate, database, region, tenants, .. } = self.provisioning();
        let tenants = tenants.iter().map(|it| json!([*it.tenant, *it.substrate, text(&it.region)]));
        let Retention { datasets, erasure_horizon_days, sweep_every_days, .. } = self.retention();
        let placement = json!({
            "substrate": text(&substrate), "database": text(&database), "region": text(&region),
            "tenants": tenants.collect::<Vec<_>>(),
        });
        let retention = json!({
            "datasets": datasets, "erasure_horizon_days": erasure_horizon_days,
            "sweep_every_days": sweep_every_days,
        });
        BTreeMap::from([(Plane::P, placement), (Plane::R, retention)])
    }

    pub(crate) fn current(&self) -> &Levels {
        &self.tenancy.current.0
    }

    pub(crate) fn provisioning(&self) -> Provisioning {
        self.tenancy.provisioning.clone().unwrap_or_default()
    }

    pub(crate) fn retention(&self) -> Retention {
        self.tenancy.retention.as_deref().cloned().unwrap_or_default()
    }

    pub(crate) fn exception_for(&self, tenant: &str) -> Option<&Exception> {
        let mut exceptions = self.tenancy.placement_exceptions.iter();
        exceptions.find(|exception| exception.covers(tenant)).map(|exception| &exception.value)
    }
}
