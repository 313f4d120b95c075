//! A running `partywall agent`.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Api, Finished, Home, Process, try_eventually};

pub struct Agent {
    /// The workloads' listener.
    pub api: Api,
    /// The inbound sources' listener, if `--edge` names any.
    pub edge: Option<Api>,
    pub process: Process,
}

impl Agent {
    /// The file of its [`Home`] that holds its token.
    pub const TOKEN_FILE: &str = "token";

    pub fn command(home: &Home, control_plane: &str) -> Command {
        let mut command = home.command("agent");
        command.args(["--control-plane", control_plane, "--token-file", Self::TOKEN_FILE]);
        command.args(["--edge-listen", "127.0.0.1:0"]);
        command
    }

    /// Waits until it listens, but not until it connects. If it ends instead, gives what it left behind.
    pub async fn start(home: &Home, control_plane: &str) -> Result<Result<Self, Finished>> {
        let process = match Process::announced(&mut Self::command(home, control_plane)).await? {
            Ok(process) => process,
            Err(finished) => return Ok(Err(finished)),
        };
        let said = process.stdout();
        let urls = said.split_whitespace().filter(|word| word.starts_with("http://"));
        let mut apis = urls.map(|url| Api::new(url.trim_end_matches("/v1/edge/SOURCE")));
        let api = apis.next().context("the agent printed no address")?;
        Ok(Ok(Self { api, edge: apis.next(), process }))
    }

    pub async fn status(&self) -> Result<Value> {
        self.api.try_get("/v1/status").await?.success()
    }

    /// Waits until a member of the status has this value, and gives the status.
    pub async fn until(&self, member: &str, value: impl Into<Value>) -> Result<Value> {
        let value = value.into();
        let matching = async || Ok(Some(self.status().await?).filter(|it| it[member] == value));
        try_eventually(&format!("the agent's `{member}` is {value}"), matching).await
    }
}
