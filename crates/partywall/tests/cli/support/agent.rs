//! An agent for a test.
//!
//! ```ignore
//! let agent = Agent::start(&acme.data_plane, &[]).await;
//! agent.emit("order-1", json!({})).await;
//! agent.drained().await;
//! ```

use std::ops::{Deref, DerefMut};
use std::process::Command;

use partywall_harness::{Agent as Running, Home};
use serde_json::{Value, json};

use super::{Api, Finished, Signal, home, text};

/// An agent on a free port, with a journal of its own. It is killed when dropped.
pub(crate) struct Agent {
    running: Running,
    pub(crate) home: AgentHome,
}

pub(crate) struct AgentHome {
    pub(crate) control_plane: String,
    home: Home,
}

extends!(Agent, running: Running);
extends!(AgentHome, home: Home);

impl AgentHome {
    /// For the address and the token of `data_plane`. The token is in the file `token`.
    pub(crate) fn new(data_plane: &Api, args: &[&str]) -> Self {
        let home = home(args);
        home.file(Running::TOKEN_FILE, data_plane.token.as_ref().unwrap());
        Self { control_plane: data_plane.url.clone(), home }
    }

    pub(crate) fn command(&self) -> Command {
        Running::command(self, &self.control_plane)
    }

    /// Starts an agent, and does not wait for its link.
    pub(crate) async fn start(self) -> Agent {
        Agent { running: self.launch().await, home: self }
    }

    async fn launch(&self) -> Running {
        Running::start(self, &self.control_plane).await.unwrap().expect("the agent starts")
    }
}

impl Agent {
    /// Starts an agent with the address and the token of `data_plane`, and waits for its link.
    pub(crate) async fn start(data_plane: &Api, args: &[&str]) -> Self {
        let agent = AgentHome::new(data_plane, args).start().await;
        agent.connected().await;
        agent
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> Finished {
        self.process.stop(signal).await
    }

    /// Starts it again on the same journal, after `kill -9` if it still runs. It takes a new port.
    pub(crate) async fn restart(&mut self) {
        self.stop(Signal::SIGKILL).await;
        self.running = self.home.launch().await;
    }

    pub(crate) async fn status(&self) -> Value {
        self.running.status().await.unwrap()
    }

    /// Waits until a member of the status has this value, and gives the status.
    pub(crate) async fn until(&self, member: &str, value: impl Into<Value>) -> Value {
        self.running.until(member, value).await.unwrap()
    }

    pub(crate) async fn connected(&self) {
        self.until("connected", true).await;
    }

    pub(crate) async fn disconnected(&self) {
        self.until("connected", false).await;
    }

    /// Waits until every event is delivered.
    pub(crate) async fn drained(&self) {
        self.until("held", 0).await;
    }

    /// Emits a `thing.happened`, and gives its id.
    pub(crate) async fn emit(&self, flow: &str, data: Value) -> String {
        let event = json!({"type": "thing.happened", "correlation_id": flow, "data": data});
        text(&self.api.post("/v1/events", event).await.expect(202)["event_id"])
    }
}
