//! Every setting of `partywall mcp`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use url::Url;

#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The server's name in policies: a call of its tool T is the step NAME.T
    #[arg(long, value_name = "NAME")]
    pub name: String,
    /// The agent that decides each call
    #[arg(
        long,
        env = "PARTYWALL_AGENT_URL",
        value_name = "URL",
        default_value = "http://127.0.0.1:7410"
    )]
    pub agent: Url,
    /// A file with the agent's local token, if it has one
    #[arg(long, value_name = "FILE")]
    pub agent_token_file: Option<PathBuf>,
    /// Proxy the server at this streamable HTTP address, instead of a COMMAND
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    pub url: Option<Url>,
    /// A file of `Name: value` lines to send to --url, such as its credential
    #[arg(long, value_name = "FILE", requires = "url", conflicts_with = "command")]
    pub header_file: Option<PathBuf>,
    /// Serve streamable HTTP at ADDR/mcp, in place of standard input and output. Port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// A file with the bearer token that clients must send. Required to listen on any address but loopback
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub local_token_file: Option<PathBuf>,
    /// How long a call waits for an approval or the end of an outage, before the model is told to call again
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(..=86_400))]
    pub wait_seconds: u32,
    /// How long the server has to answer, before the outcome is unknown
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = value_parser!(u32).range(1..=86_400))]
    pub timeout_seconds: u32,
    /// The person whom the model works for, who then cannot approve its calls
    #[arg(long, value_name = "SUBJECT")]
    pub on_behalf_of: Option<String>,
    /// The correlation id of the calls' events [default: mcp:NAME]
    #[arg(long, value_name = "ID")]
    pub correlation_id: Option<String>,
    /// Print a Cedar policy for the server's tools, and exit. It calls no tool, and needs no agent
    #[arg(long)]
    pub draft_policy: bool,
    /// The command that starts the server
    #[arg(last = true, required_unless_present = "url")]
    pub command: Vec<OsString>,
}

impl Config {
    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }
}
