//! Every setting of `partywall serve`. Each is a flag and an environment variable.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::value_parser;
use url::Url;

use crate::stored::Amount;
use crate::{DataDir, DatabaseArgs};

#[derive(Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    #[command(flatten)]
    pub folder: DataDir,
    /// Where tenants connect. Port 0 takes a free one
    #[arg(long, env = "PARTYWALL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    pub listen: String,
    /// The address that callers know, behind a proxy [default: that of --listen]
    #[arg(long, env = "PARTYWALL_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<Url>,
    /// Serve the operator's API and /metrics here too, besides on a free loopback port
    #[arg(long, env = "PARTYWALL_OPERATOR_LISTEN", value_name = "ADDR")]
    pub operator_listen: Option<String>,
    /// The operator's credential, of at least 32 characters [default: DIR/operator.token]
    #[arg(long, env = "PARTYWALL_OPERATOR_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub operator_token: Option<String>,
    /// The keys that sign tokens, created at the first start. Replicas share it [default: DIR/signing.key]
    #[arg(long, env = "PARTYWALL_SIGNING_KEY", value_name = "FILE")]
    pub signing_key: Option<PathBuf>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "PARTYWALL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "PARTYWALL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Ask this AuthZEN decision point instead of the built-in Cedar engine
    #[arg(long, env = "PARTYWALL_PDP_URL", hide_env_values = true, value_name = "URL")]
    pub pdp_url: Option<Url>,
    /// A bearer token for that decision point
    #[arg(
        long,
        env = "PARTYWALL_PDP_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN",
        requires = "pdp_url"
    )]
    pub pdp_token: Option<String>,
    /// Print no one-time links to the console, even on a terminal
    #[arg(long, env = "PARTYWALL_NO_SIGN_IN_LINKS", value_parser = BoolishValueParser::new())]
    pub no_sign_in_links: bool,
    /// How long an approval may be decided and used, in seconds
    #[arg(long, env = "PARTYWALL_APPROVAL_SECONDS", value_name = "N", default_value_t = 86_400, value_parser = value_parser!(i32).range(1..))]
    pub approval_seconds: i32,

    #[command(flatten)]
    pub database: DatabaseArgs,
    /// Connections that serve tenants
    #[arg(long, env = "PARTYWALL_POOL_SIZE", value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    pub pool_size: u16,
    /// The most connections that one tenant uses at once, unless its plan says otherwise [default: half
    /// with --pooled, otherwise all]
    #[arg(long, env = "PARTYWALL_TENANT_CONNECTIONS", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub tenant_connections: Option<u16>,
    /// How many cores' time one tenant's heavy requests get while others are active [default: a
    /// sixteenth of the cores]
    #[arg(long, env = "PARTYWALL_TENANT_CPU", value_name = "CORES", value_parser = cores)]
    pub tenant_cpu: Option<f64>,
    /// With --pooled, how many objects of each kind one tenant may store: credentials, definitions and so on
    #[arg(long, env = "PARTYWALL_TENANT_OBJECTS", value_name = "N", default_value_t = 5000)]
    pub tenant_objects: u32,
    /// With --pooled, how many MiB one tenant's objects of one kind may take
    #[arg(long, env = "PARTYWALL_TENANT_OBJECTS_MIB", value_name = "N", default_value_t = 64)]
    pub tenant_objects_mib: u32,
    /// Use only unnamed statements, as PgBouncer before 1.21 needs in transaction mode
    #[arg(long, env = "PARTYWALL_NO_PREPARED_STATEMENTS", value_parser = BoolishValueParser::new())]
    pub no_prepared_statements: bool,
}

fn cores(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|cores| (0.01..=1024.0).contains(cores))
        .ok_or("give a number from 0.01 to 1024, such as 0.5")
}

impl Config {
    pub(super) fn most_stored(&self) -> Option<Amount> {
        let (objects, mib) = (self.tenant_objects.into(), i64::from(self.tenant_objects_mib));
        self.database.pooled.then_some(Amount { objects, bytes: mib << 20 })
    }

    pub(crate) fn connections_per_tenant(&self) -> usize {
        let share = if self.database.pooled { self.pool_size.div_ceil(2) } else { self.pool_size };
        self.tenant_connections.unwrap_or(share).into()
    }
}
