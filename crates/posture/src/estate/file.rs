//! `estate.yaml`: the substrates, and the minimum levels for each kind of work.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    ladder::{Levels, Plane},
    yaml::{Size, Text, Variable, Version},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    pub estate: Rules,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rules {
    pub substrates: Vec<Substrate>,
    pub tiers: BTreeMap<String, Requirement>,
    pub data_classes: BTreeMap<String, Requirement>,
    pub groupings: BTreeMap<String, Requirement>,
}

/// One PostgreSQL cluster. What is left out comes from its manifest, if it has one.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Substrate {
    pub name: Text,
    pub region: Option<Text>,
    pub instances: Option<u32>,
    pub cpus: Option<f64>,
    pub max_connections: Option<u32>,
    /// For superusers, the instance manager and monitoring.
    pub reserved_connections: Option<u32>,
    /// What a consumer that does not say is taken to open.
    pub consumer_connections: Option<u32>,
    pub memory: Option<Size>,
    pub shared_buffers: Option<Size>,
    pub memory_per_connection: Option<Size>,
    pub volume: Option<Size>,
    /// Where WAL is kept, if not on `volume`.
    pub wal_volume: Option<Size>,
    pub restore_per_second: Option<Size>,
    /// How long backups are kept, whatever the consumers ask for.
    pub backup_days: Option<u32>,
    pub backup_interval_days: Option<u32>,
    /// How long volume snapshots are kept. CloudNativePG itself removes none.
    pub snapshot_days: Option<u32>,
    /// Why its manifests let some backup stay for good, if they do.
    #[serde(skip)]
    pub unending: Option<String>,
    pub retention_floor_days: Option<u32>,
    pub retention_ceiling_days: Option<u32>,
    pub max_consumers: Option<u32>,
    /// Where the next consumer goes once this one is full.
    pub overflow: Option<Text>,
    pub statistics_url_env: Option<Variable>,
}

/// What a service must hold to carry a plan tier, a data class or a grouping of tenants.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Requirement {
    pub minimum: Levels,
    /// The availability floor: how many instances its substrate needs.
    pub instances: Option<u32>,
    pub claims: Vec<Claim>,
}

/// Something said to customers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    pub text: Text,
    /// The plane on which it is true.
    pub plane: Option<Plane>,
    /// What it amounts to, if its words do not show that.
    pub promises: Option<Promise>,
    /// The erasure horizon that is disclosed beside it.
    pub horizon_days: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Promise {
    Isolation,
    /// No other tenant can reach the customer's data.
    Unreachable,
    /// Deleted data is gone.
    Gone,
    Availability,
}
