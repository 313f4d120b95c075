//! A real `partywall agent`.
//!
//! ```ignore
//! let agent = Agent::start(&acme.data_plane, &[]).await;
//! agent.emit("order-1", json!({})).await;
//! agent.drained().await;
//! ```

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Finished, Process, Signal, eventually, partywall, partywall_under, text};

/// An agent on a free port, with a journal of its own. It is killed when dropped.
pub(crate) struct Agent {
    /// The workloads' listener.
    pub(crate) api: Api,
    /// The inbound sources' listener, if `--edge` names any.
    pub(crate) edge: Option<Api>,
    pub(crate) process: Process,
    pub(crate) home: AgentHome,
}

/// What an agent is started from. A change takes effect at the next start.
pub(crate) struct AgentHome {
    pub(crate) control_plane: String,
    pub(crate) listen: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(&'static str, String)>,
    /// Arguments of `ulimit`.
    pub(crate) limits: Option<&'static str>,
    folder: TempDir,
}

impl AgentHome {
    /// For the address and the token of `data_plane`.
    pub(crate) fn new(data_plane: &Api, args: &[&str]) -> Self {
        let home = Self {
            control_plane: data_plane.url.clone(),
            listen: "127.0.0.1:0".into(),
            args: args.iter().map(ToString::to_string).collect(),
            env: Vec::new(),
            limits: None,
            folder: TempDir::new().unwrap(),
        };
        home.file("token", data_plane.token.as_ref().unwrap());
        home
    }

    /// Writes a file in the agent's working folder, where `token` is its token file.
    pub(crate) fn file(&self, name: &str, content: &str) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = self.limits.map_or_else(partywall, partywall_under);
        command.current_dir(self.folder.path()).envs(self.env.clone());
        command.args([
            "agent",
            "--token-file",
            "token",
            "--data-dir",
            "data",
            "--edge-listen",
            "127.0.0.1:0",
        ]);
        command
            .args(["--control-plane", &self.control_plane, "--listen", &self.listen])
            .args(&self.args);
        command
    }

    /// Starts an agent, and does not wait for its link.
    pub(crate) async fn start(self) -> Agent {
        let (process, api, edge) = self.launch().await;
        Agent { api, edge, process, home: self }
    }

    async fn launch(&self) -> (Process, Api, Option<Api>) {
        let mut process = Process::spawn(&mut self.command());
        let said = eventually("the agent listens", async || {
            assert!(process.finished().is_none(), "the agent did not start");
            Some(process.stdout()).filter(|said| said.ends_with('\n'))
        })
        .await;
        let urls = said.split_whitespace().filter(|word| word.starts_with("http://"));
        let mut apis = urls.map(|url| Api::new(url.trim_end_matches("/v1/edge/SOURCE")));
        (process, apis.next().unwrap(), apis.next())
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
        (self.process, self.api, self.edge) = self.home.launch().await;
    }

    pub(crate) async fn status(&self) -> Value {
        self.api.get("/v1/status").await.expect(200)
    }

    /// Waits until a member of the status has this value, and gives the status.
    pub(crate) async fn until(&self, member: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let matching = async || Some(self.status().await).filter(|status| status[member] == value);
        eventually(&format!("the agent's `{member}` is {value}"), matching).await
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
