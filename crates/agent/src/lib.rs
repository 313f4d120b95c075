//! The data plane's agent. Workloads talk to it, and only it talks to the control plane.
//!
//! | Module | Job |
//! |---|---|
//! | `journal` | Everything that must survive a crash, written in group commits |
//! | `link` | The outbound connection, its credential, and the key pinned at enrolment |
//! | `gate` | A step: intent on disk, live decision, outcome on disk |
//! | `events`, `delivery` | Events into the journal, and from there to the control plane |
//! | `dispatch` | Tasks for local workers |
//! | `witness` | The audit tree's signed heads, and what is sent again after a restore |
//! | `mask` | Credentials out of a task's error, before it leaves the data plane |
//! | `edge` | Hookdeck and CloudEvents in, Outpost out |
//! | `mcp` | A separate process, which puts an MCP server's tool calls to the gate |

mod config;
mod delivery;
mod dispatch;
mod edge;
mod events;
mod gate;
mod graphs;
mod http;
mod journal;
mod link;
mod mask;
pub mod mcp;
mod secret;
mod server;
mod status;
mod witness;
mod workers;

pub use config::Config;
pub use server::Server;
pub use witness::witnessed;

type Error = partywall_listener::Rejection;
type Result<T, E = Error> = std::result::Result<T, E>;

/// What every request and background job shares.
type Agent = std::sync::Arc<Parts>;

struct Parts {
    journal: journal::Journal,
    link: link::Link,
    read_only: globset::GlobSet,
    reports: dispatch::Reports,
    workers: workers::Workers,
    edge: edge::Edge,
    mask: mask::Mask,
}
