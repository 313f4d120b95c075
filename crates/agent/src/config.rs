//! Every setting of `partywall agent`. Each is a flag and an environment variable.

use std::path::PathBuf;

use clap::value_parser;
use globset::Glob;
use url::Url;

#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The control plane: https, or http on loopback. A signed redirect replaces it until this flag changes
    #[arg(long, env = "PARTYWALL_AGENT_CONTROL_PLANE", value_name = "URL")]
    pub control_plane: Url,
    /// A file with a data-plane token. It is never written, and is read again when it changes
    #[arg(long, env = "PARTYWALL_AGENT_TOKEN_FILE", value_name = "FILE")]
    pub token_file: PathBuf,
    /// The folder of the journal, which belongs to one tenant and one process
    #[arg(long, env = "PARTYWALL_AGENT_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where workloads connect. Port 0 takes a free one
    #[arg(
        long,
        env = "PARTYWALL_AGENT_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:7410"
    )]
    pub listen: String,
    /// A file with the bearer token that workloads must send. Required to listen on any address but loopback
    #[arg(long, env = "PARTYWALL_AGENT_LOCAL_TOKEN_FILE", value_name = "FILE")]
    pub local_token_file: Option<PathBuf>,
    /// Trust only these PEM certificates for the control plane [default: the system's]
    #[arg(long, env = "PARTYWALL_AGENT_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// How much the journal holds before new work pauses
    #[arg(long, env = "PARTYWALL_AGENT_BUFFER_BYTES", value_name = "N", default_value_t = 1 << 30,
        value_parser = value_parser!(i64).range(16_384..))]
    pub buffer_bytes: i64,
    /// For how many days delivered events are kept, to be sent again if the control plane is restored
    #[arg(long, env = "PARTYWALL_AGENT_KEEP_DAYS", value_name = "N", default_value_t = 7)]
    pub keep_days: u16,
    /// Actions that have no side effect and are allowed during an outage, such as `crm.read.*`. Repeatable
    #[arg(long, env = "PARTYWALL_AGENT_READ_ONLY", value_name = "PATTERN", value_delimiter = ',')]
    pub read_only: Vec<Glob>,
    /// The name that the control plane shows for this data plane [default: the token's subject]
    #[arg(long, env = "PARTYWALL_AGENT_NAME", value_name = "NAME")]
    pub name: Option<String>,
    /// A TOML file of inbound sources, and of the Outpost to publish through
    #[arg(long, env = "PARTYWALL_AGENT_EDGE", value_name = "FILE")]
    pub edge: Option<PathBuf>,
    /// Where inbound sources deliver, if there are any
    #[arg(
        long,
        env = "PARTYWALL_AGENT_EDGE_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:7411"
    )]
    pub edge_listen: String,
}
