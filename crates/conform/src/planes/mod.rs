//! Real planes to observe: the harness's processes, on databases and in network namespaces of their own.

mod agent;
mod control;
mod database;
mod dial;
mod host;
mod lab;

pub(crate) use partywall_harness::{Api, Finished, Reply, Wire, try_eventually};

pub use self::agent::Agent;
pub use self::control::ControlPlane;
pub(crate) use self::control::Tenant;
pub(crate) use self::database::{Attempt, Database, literal};
pub use self::dial::dial;
pub use self::host::Host;
pub use self::lab::Lab;

/// The text of a JSON string, or the JSON of anything else.
pub(crate) fn text(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
