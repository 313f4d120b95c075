//! An agent on a [`Host`], and what a workload asks of it.

use std::ops::Deref;

use anyhow::{Context, Result};
use partywall_harness::{Agent as Running, Home};
use serde_json::json;
use uuid::Uuid;

use super::{Api, Finished, Host, Lab, Reply, Wire, text};

pub struct Agent {
    running: Running,
    /// Its listener, as its own network knows it.
    pub(crate) address: String,
    journal: Journal,
    _tunnel: Option<Wire>,
}

/// An agent's folder and settings, which outlive its process.
pub(crate) struct Journal {
    home: Home,
    host: Host,
    control_plane: String,
    local_token: Option<String>,
}

impl Deref for Agent {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl Agent {
    /// Starts one with a new journal and the token of `credential`, and waits until it is connected.
    ///
    /// In a namespace it asks its workloads for a token, so that `args` may name any address.
    pub async fn start(
        lab: &Lab,
        host: &Host,
        control_plane: &str,
        credential: &Api,
        args: &[&str],
    ) -> Result<Self> {
        let mut home = lab.home(host, args)?;
        let local_token = matches!(host, Host::Namespace(_)).then(|| Uuid::new_v4().to_string());
        if let Some(token) = &local_token {
            home.args.extend(["--local-token-file".into(), home.try_file("local-token", token)?]);
        }
        let journal =
            Journal { home, host: host.clone(), control_plane: control_plane.into(), local_token };
        let agent = journal.start(lab, credential).await?.context("the agent did not start")?;
        agent.until("connected", true).await?;
        Ok(agent)
    }

    /// `kill -9`.
    pub(crate) fn kill(self) -> Journal {
        self.journal
    }

    /// Waits until it holds nothing and is connected.
    pub async fn wait_for_delivery(&self) -> Result<()> {
        self.until("held", 0).await?;
        self.until("connected", true).await.map(drop)
    }

    /// Gives the event's id, once the agent has acknowledged it.
    pub async fn emit(&self, flow: &str, kind: &str) -> Result<String> {
        let event = json!({"type": kind, "correlation_id": flow});
        Ok(text(&self.api.try_post("/v1/events", event).await?.success()?["event_id"]))
    }

    pub async fn ask(&self, flow: &str, action: &str) -> Result<Reply> {
        self.api.try_post("/v1/steps", json!({"action": action, "correlation_id": flow})).await
    }

    /// Reports that the step which `allowed` let go ahead has succeeded.
    pub async fn succeed(&self, allowed: &Reply) -> Result<()> {
        let path = format!("/v1/steps/{}/outcome", text(&allowed.clone().success()?["step_id"]));
        self.api.try_post(&path, json!({"outcome": "succeeded"})).await?.success().map(drop)
    }
}

impl Journal {
    /// Starts an agent on this journal. If it ends instead of listening, gives what it left behind.
    pub(crate) async fn start(
        self,
        lab: &Lab,
        credential: &Api,
    ) -> Result<Result<Agent, Finished>> {
        self.home.try_file(Running::TOKEN_FILE, credential.token.as_ref().context("no token")?)?;
        let mut running = match Running::start(&self.home, &self.control_plane).await? {
            Ok(running) => running,
            Err(finished) => return Ok(Err(finished)),
        };
        let address = running.api.url.trim_start_matches("http://").to_owned();
        running.api.token.clone_from(&self.local_token);
        let tunnel = self.host.reach(lab, &mut running.api).await?;
        Ok(Ok(Agent { running, address, journal: self, _tunnel: tunnel }))
    }
}
