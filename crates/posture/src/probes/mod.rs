//! Runs every probe that the given databases, addresses and tokens allow.

mod database;
mod http;
mod retention;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use url::Url;

use crate::{Declaration, Record, yaml::Day};

/// What the probes may touch. Nothing else is contacted, apart from the databases whose URLs are in
/// the variables that `provisioning.tenants` names.
#[derive(Clone, Default)]
pub struct Targets {
    /// The service's database, as a role that can switch to the tenant-facing ones. It is only read.
    pub database_url: Option<String>,
    /// The tenancy model of that database, and the findings accepted in it.
    pub model: partywall_check::Config,
    /// The same database, with the credential that the service runs on.
    pub runtime_url: Option<String>,
    /// Another consumer's database, with its credential.
    pub neighbour_url: Option<String>,
    /// Use up the service's connections for this long, to see whether the neighbour suffers.
    pub load: Option<Duration>,
    /// The identifiers of tenants A and B, if their tokens do not show them.
    pub tenants: [Option<String>; 2],
    pub service: Option<Service>,
    /// The operator's listener and its bearer token.
    pub operator: Option<(Url, String)>,
}

/// A running service and two of its tenants. A should own objects of every kind.
#[derive(Clone)]
pub struct Service {
    pub url: Url,
    /// A's and B's.
    pub tokens: [String; 2],
    /// A token that is signed properly but names a malformed tenant.
    pub malformed_token: Option<String>,
    /// An OpenAPI file to read instead of the one that the declaration names.
    pub openapi: Option<std::path::PathBuf>,
    /// Whether anything but GET may be sent.
    pub allow_writes: bool,
    /// Where to stand in as an AuthZEN decision point.
    pub pdp_listen: Option<SocketAddr>,
    /// The instance of the service that asks that decision point, if it is not the one at `url`.
    pub second_url: Option<Url>,
}

/// Fails when something that was given cannot be reached. What was not given leaves its evidence missing.
pub async fn gather(
    declaration: &Declaration,
    targets: &Targets,
    now: Timestamp,
) -> Result<Record> {
    ensure!(
        targets.load.is_none_or(|time| time <= Duration::from_secs(60)),
        "the load lasts at most 60 seconds"
    );
    let mut record = Record::new(declaration.service(), now);
    record.held_to = declaration.probed_claims();
    let clients = http::Clients::new(targets)?;
    database::run(declaration, targets, &mut record).await?;
    // Before the HTTP probes, whose writes may change what is published.
    retention::run(declaration, &clients, Day::of(now), &mut record).await;
    if let Some(service) = &targets.service {
        http::run(declaration, targets, service, clients, &mut record).await?;
    }
    Ok(record)
}
