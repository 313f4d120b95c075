//! `partywall mcp`, before a scripted server and before real ones.

mod calls;
mod http;
mod protocol;
mod sdk;

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::Planes;
use crate::support::{PATIENCE, eventually, partywall, text};

/// The scripted server's working folder.
struct Scripted(TempDir);

/// A client on the gate's standard input and output.
struct Client {
    gate: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// Read, and not yet asked for.
    unclaimed: Vec<Value>,
}

impl Scripted {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The gate, under the name `s`.
    fn command(&self, agent: &str, args: &[&str]) -> Command {
        let mut command = partywall();
        command.current_dir(&self.0).args(["mcp", "--agent", agent, "--name", "s"]).args(args);
        command.args(["--", "python3", "-c", include_str!("scripted_server.py")]);
        command
    }

    fn client(&self, planes: &Planes, args: &[&str]) -> Client {
        Client::of(self.command(&planes.agent.api.url, args))
    }

    fn received(&self) -> String {
        std::fs::read_to_string(self.0.path().join("received")).unwrap_or_default()
    }

    /// How many calls of a tool have reached the server.
    fn calls(&self, tool: &str) -> usize {
        self.received().matches(&format!(r#""name":"{tool}""#)).count()
    }

    async fn until_received(&self, words: &str) {
        let has = async || self.received().contains(words).then_some(());
        eventually(&format!("the server gets {words}"), has).await;
    }

    fn finish_slow_calls(&self) {
        std::fs::write(self.0.path().join("finish"), "").unwrap();
    }
}

impl Client {
    fn of(command: Command) -> Self {
        let mut command = tokio::process::Command::from(command);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut gate = command.spawn().unwrap();
        let lines = BufReader::new(gate.stdout.take().unwrap()).lines();
        Self { gate, lines, unclaimed: Vec::new() }
    }

    async fn write(&mut self, line: &str) {
        self.gate.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(&message.to_string()).await;
    }

    /// Starts a call, whose id is also its progress token.
    async fn start(&mut self, id: &str, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": id}});
        self.send(json!({"id": id, "method": "tools/call", "params": params})).await;
    }

    async fn cancel(&mut self, id: &str) {
        self.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}})).await;
    }

    async fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unclaimed.iter().position(&is_wanted) {
                return self.unclaimed.remove(index);
            }
            let line = tokio::time::timeout(PATIENCE, self.lines.next_line()).await;
            let line = line.expect("the gate hangs").unwrap().expect("the gate has ended");
            self.unclaimed.push(serde_json::from_str(&line).unwrap());
        }
    }

    async fn response(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        self.next(|it| it.get("id") == Some(&id)).await
    }

    async fn progress(&mut self, id: &str) -> Value {
        self.next(|it| it["params"]["progressToken"] == id).await["params"].take()
    }

    /// What the model reads, as an error if it is marked as one.
    async fn result(&mut self, id: &str) -> Result<String, String> {
        let result = self.response(id).await["result"].take();
        let said = text(&result["content"][0]["text"]);
        if result["isError"] == true { Err(said) } else { Ok(said) }
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        self.start("call", tool, arguments).await;
        let result = self.result("call").await;
        self.unclaimed.retain(|it| it["params"]["progressToken"] != "call");
        result
    }
}

impl Planes {
    async fn permit(&self, condition: &str) {
        let cedar = format!(
            r#"permit (principal, action == Action::"step", resource) when {{ {condition} }};"#
        );
        let reply = self.tenant.admin.put("/v1/policies/tools", json!({"cedar": cedar})).await;
        assert!(reply.status < 300, "{}", reply.text);
    }

    async fn with_all_tools_permitted() -> Self {
        let planes = Self::start(&[]).await;
        planes.permit(r#"context.action like "s.*""#).await;
        planes
    }

    /// Decides the one approval that is pending.
    async fn decide_only(&self, verb: &str) -> Value {
        let asked = eventually("an approval is asked for", async || {
            Some(self.pending().await).filter(|it| !it.is_empty())
        });
        let [approval] = &asked.await[..] else { panic!("several approvals are pending") };
        self.decide(&approval["id"], verb).await.expect(200);
        approval.clone()
    }

    /// Waits until these many calls have ended, and gives the type and action of each end.
    async fn ends(&self, count: usize) -> Vec<String> {
        let ended = async || Some(self.flow("mcp:s").await).filter(|it| it.len() >= count);
        let events = eventually("the calls' ends are recorded", ended).await;
        events
            .iter()
            .map(|it| format!("{} {}", text(&it["type"]), text(&it["data"]["action"])))
            .collect()
    }
}

#[track_caller]
fn assert_says(result: Result<String, String>, words: &str) {
    assert!(result.as_ref().is_err_and(|said| said.contains(words)), "no {words:?} in {result:?}");
}
