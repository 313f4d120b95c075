//! One tool call after another on standard input and output, through `partywall mcp` and straight to the server.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::harness::{Bench, Comparison, Sample, Spread, Target};
use crate::planes::{Agent, Api, Postgres, Serve, text};

/// A server that takes next to no time, so that the difference is the gate's.
const SERVER: [&str; 3] = ["sed", "-u", r#"s/,"method".*/,"result":{"content":[]}}/"#];
const POLICY: &str = r#"permit (principal, action == Action::"step", resource) when { context.action == "s.read" };"#;
const MOST_ADDED_MS: f64 = 5.0;

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, calls) = (Postgres::start().await?, bench.size(500, 50));
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let tenant = serve.tenant().await?;
    serve
        .credential(&tenant, "admin")
        .await?
        .put("/v1/policies/s", &json!({"cedar": POLICY}))
        .await?;
    let agent =
        Agent::start(&bench.binary, &serve.credential(&tenant, "data-plane").await?).await?;
    let mut gate = Command::new(&bench.binary);
    gate.args(["mcp", "--name", "s", "--agent", &agent.api.url, "--"]).args(SERVER);
    let mut gated = Client::start(&mut gate)?;
    let mut direct = Client::start(Command::new(SERVER[0]).args(&SERVER[1..]))?;

    let to_server = bench
        .interleave(
            async || median(calls, async || gated.call().await).await,
            async || median(calls, async || direct.call().await).await,
        )
        .await?;
    let to_step = bench
        .interleave(
            async || median(calls, async || gated.call().await).await,
            async || median(calls, async || step(&agent.api).await).await,
        )
        .await?;
    let added = to_server.iter().map(|(ours, theirs)| (ours.value - theirs.value).into());
    let comparison = |work: &str, beside: &str, target, rounds| Comparison {
        work: work.into(),
        beside: beside.into(),
        unit: " ms",
        target,
        rounds,
    };
    Ok(vec![
        comparison(
            "What the gate adds to a tool call",
            "The most that it may",
            Target::AtMost(1.0),
            added.map(|added| (added, MOST_ADDED_MS.into())).collect(),
        ),
        comparison(
            "A gated tool call",
            "A step and its outcome at the agent",
            Target::None,
            to_step,
        ),
    ])
}

async fn median(count: usize, mut work: impl AsyncFnMut() -> Result<()>) -> Result<Sample> {
    let mut times = Vec::new();
    for _ in 0..count {
        let started = Instant::now();
        work().await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Spread::of(times).median.into())
}

async fn step(agent: &Api) -> Result<()> {
    let step: Value =
        agent.post("/v1/steps", &json!({"action": "a", "correlation_id": "c"})).await?;
    let path = format!("/v1/steps/{}/outcome", text(&step["step_id"])?);
    agent.post::<Value>(&path, &json!({"outcome": "succeeded"})).await.map(drop)
}

struct Client {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    calls: u64,
    _child: Child,
}

impl Client {
    fn start(command: &mut Command) -> Result<Self> {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { input, output: BufReader::new(output).lines(), calls: 0, _child: child })
    }

    async fn call(&mut self) -> Result<()> {
        self.calls += 1;
        let params =
            json!({"name": "read", "arguments": {"path": format!("/notes/{}", self.calls)}});
        let call =
            json!({"jsonrpc": "2.0", "id": self.calls, "method": "tools/call", "params": params});
        self.input.write_all(format!("{call}\n").as_bytes()).await?;
        let answer = self.output.next_line().await?.context("the server ended")?;
        ensure!(answer.ends_with(r#""result":{"content":[]}}"#), "the call failed: {answer}");
        Ok(())
    }
}
