//! The flags that say what the probes may touch. Each secret can come from the environment.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use partywall_posture::{Service, Targets};
use url::Url;

use partywall_checker::ModelArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Databases")]
pub(crate) struct TargetArgs {
    /// The service's database, as a role that can switch to the tenant-facing ones. It is only read
    #[arg(long, value_name = "URL", env = "PARTYWALL_PROBE_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The same database, with the credential that the service runs on
    #[arg(long, value_name = "URL", env = "PARTYWALL_PROBE_RUNTIME_URL", hide_env_values = true)]
    runtime_url: Option<String>,
    /// Another consumer's database, with its credential
    #[arg(long, value_name = "URL", env = "PARTYWALL_PROBE_NEIGHBOUR_URL", hide_env_values = true)]
    neighbour_url: Option<String>,
    /// Keep all of the service's connections busy for this long, and time the neighbour
    #[arg(long, value_name = "SECONDS", requires_all = ["runtime_url", "neighbour_url"], value_parser = clap::value_parser!(u64).range(1..=60))]
    load: Option<u64>,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The running service")]
struct ServiceArgs {
    /// Its base URL. Requests go below it and nowhere else
    #[arg(long, requires_all = ["token_a", "token_b"])]
    url: Option<Url>,
    /// A token of tenant A, which should own objects of every kind
    #[arg(long, value_name = "TOKEN", env = "PARTYWALL_PROBE_TOKEN_A", hide_env_values = true)]
    token_a: Option<String>,
    /// A token of tenant B, with the same rights
    #[arg(long, value_name = "TOKEN", env = "PARTYWALL_PROBE_TOKEN_B", hide_env_values = true)]
    token_b: Option<String>,
    /// Tenant A's identifier [default: the claim in its token]
    #[arg(long, value_name = "ID")]
    tenant_a: Option<String>,
    /// Tenant B's identifier [default: the claim in its token]
    #[arg(long, value_name = "ID")]
    tenant_b: Option<String>,
    /// A token that is properly signed, and names a malformed tenant
    #[arg(
        long,
        value_name = "TOKEN",
        env = "PARTYWALL_PROBE_MALFORMED_TOKEN",
        hide_env_values = true
    )]
    malformed_token: Option<String>,
    /// Its OpenAPI document [default: probes.openapi, or the path /openapi.json]
    #[arg(long, value_name = "FILE")]
    openapi: Option<PathBuf>,
    /// Send more than GET: the declaration's own requests, and B's attempts to change and delete A's objects
    #[arg(long)]
    allow_writes: bool,
    /// Act as a second AuthZEN decision point at this address
    #[arg(long, value_name = "ADDR", requires = "url")]
    pdp_listen: Option<SocketAddr>,
    /// The instance that asks that decision point [default: --url]
    #[arg(long, value_name = "URL", requires = "pdp_listen")]
    second_url: Option<Url>,
    /// The operator's listener
    #[arg(long, value_name = "URL", requires = "operator_token")]
    operator_url: Option<Url>,
    /// Its bearer token
    #[arg(
        long,
        value_name = "TOKEN",
        env = "PARTYWALL_PROBE_OPERATOR_TOKEN",
        hide_env_values = true
    )]
    operator_token: Option<String>,
}

impl TargetArgs {
    pub(super) fn names_any(&self) -> bool {
        self.database_url.is_some() || self.service.url.is_some()
    }

    /// The `partywall.toml` that counts is the one that governs `declaration`.
    pub(super) fn resolve(self, declaration: Option<&Path>) -> Result<Targets> {
        let it = self.service;
        let trimmed = |token: String| token.trim().to_owned();
        let service = it.url.zip(it.token_a.zip(it.token_b)).map(|(url, (a, b))| Service {
            url,
            tokens: [a, b].map(trimmed),
            malformed_token: it.malformed_token.map(trimmed),
            openapi: it.openapi,
            allow_writes: it.allow_writes,
            pdp_listen: it.pdp_listen,
            second_url: it.second_url,
        });
        Ok(Targets {
            database_url: self.database_url,
            model: self.model.resolve(declaration.and_then(Path::to_str))?,
            runtime_url: self.runtime_url,
            neighbour_url: self.neighbour_url,
            load: self.load.map(Duration::from_secs),
            tenants: [it.tenant_a, it.tenant_b],
            service,
            operator: it.operator_url.zip(it.operator_token.map(trimmed)),
        })
    }
}
