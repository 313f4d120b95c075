//! `partywall mcp`: stands between an MCP client and a tool server, and makes each tool call a step.
//!
//! It is a workload of the agent like any other. Messages keep the text of their values, so client and server
//! agree on a protocol version between themselves, and no number loses a digit.
//!
//! | Module | Job |
//! |---|---|
//! | `stdio`, `http` | The two ways that a client reaches the gate |
//! | `session` | One client's messages: which pass, which are refused, and which are tool calls |
//! | `call`, `twins`, `runs`, `steps` | A tool call's decision, its one execution, and its outcome |
//! | `server` | The tool server, as a child process or at a URL |
//! | `draft` | A policy from the server's list of tools |

mod call;
mod config;
mod draft;
mod headers;
mod http;
mod lines;
mod message;
mod methods;
mod runs;
mod server;
mod session;
mod stdio;
mod steps;
mod tool_call;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use partywall_listener::Budget;
use partywall_tenancy::limits::check_name;
use tokio_util::task::TaskTracker;

pub use self::config::Config;
pub use self::draft::draft_policy;
pub use self::http::Listening;
use self::runs::Runs;
use self::server::Target;
use self::steps::Steps;
use self::twins::Twins;

/// Of all clients together, those that wait for an approval included.
const MOST_REQUESTS: usize = 1000;
/// How long the agent gets at the end to take the last outcomes.
const LAST_REPORTS: Duration = Duration::from_secs(5);

/// What all of one server's clients share.
pub struct Gate {
    name: String,
    target: Arc<Target>,
    steps: Steps,
    twins: Twins,
    runs: Runs,
    wait: Duration,
    timeout: Duration,
    requests: Budget,
    tasks: TaskTracker,
}

impl Gate {
    pub fn new(config: &Config) -> Result<Arc<Self>> {
        check_name("--name", &config.name)?;
        Ok(Arc::new(Self {
            name: config.name.clone(),
            target: Target::new(config)?,
            steps: Steps::new(config)?,
            twins: Twins::default(),
            runs: Runs::default(),
            wait: Duration::from_secs(config.wait_seconds.into()),
            timeout: config.timeout(),
            requests: Budget::new(MOST_REQUESTS),
            tasks: TaskTracker::new(),
        }))
    }

    async fn finish_reports(&self) {
        self.tasks.close();
        let _ = tokio::time::timeout(LAST_REPORTS, self.tasks.wait()).await;
    }
}
