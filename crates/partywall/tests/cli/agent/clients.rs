//! Every client plays clients/scenarios.json. The moves are described in clients/scenarios.md.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::each;
use super::python::{Python, succeed};
use super::typescript::Project;
use crate::support::{Agent, AgentHome, PATIENCE, Process, Serve, Signal, Tenant, Wire, text};

const POLICY: &str = r#"forbid (principal, action == Action::"step", resource)
    when { context.action == "forbidden" || (context.action == "large" && !context.approved) };"#;
const LOCAL_TOKEN: &str = "a-local-token-for-workloads";
/// For each client. The scenarios mostly wait, for leases and time-outs.
const AT_ONCE: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    name: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
    moves: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Move {
    Call { call: Value, gives: Value },
    Worker { worker: Value },
    Signal { signal: String },
    Submit { submit: Vec<Value> },
    Task { task: String, has: Map<String, Value>, error: Option<String> },
    Acted { acted: Value, ids: Option<usize> },
    Events { events: Value },
    Decide { decide: String },
    Retry { retry: String, result: Option<Value> },
    Planes { planes: Fault },
    Cancel { cancel: String },
    Release { release: String },
    Logged { logged: String, never: Option<Vec<String>> },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fault {
    Cut,
    Mend,
    Restart,
}

/// A client, with a tenant and an agent of its own.
struct Stage<'a> {
    client: &'static str,
    player: &'a dyn Fn() -> Command,
    tenant: Tenant,
    wire: Wire,
    agent: Mutex<Agent>,
    url: String,
}

/// One scenario on one stage.
struct Play<'a> {
    stage: &'a Stage<'a>,
    scenario: &'a Scenario,
    flow: String,
    folder: TempDir,
    worker: Option<Process>,
    /// What a failure is reported with.
    place: String,
}

#[tokio::test]
async fn every_client_passes_every_scenario() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../clients/scenarios.json");
    let mut scenarios: Vec<Scenario> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let wanted = std::env::var("PARTYWALL_SCENARIO").unwrap_or_default();
    scenarios.retain(|it| it.name.contains(&wanted));
    assert!(!scenarios.is_empty());
    // Those that disturb the planes come last, one at a time.
    let (alone, together): (Vec<_>, Vec<_>) =
        scenarios.iter().partition(|it| it.moves.iter().any(|it| it.get("planes").is_some()));

    let (serve, python, project) =
        tokio::join!(Serve::pooled(), Python::with_wheel(), Project::with_package());
    let players: [(_, &dyn Fn() -> Command); 3] = [
        ("blocking-python", &|| python.player("blocking")),
        ("async-python", &|| python.player("async")),
        ("typescript", &|| project.node("player.js")),
    ];
    join_all(players.map(async |(client, player)| {
        let stage = Stage::new(&serve, client, player).await;
        stream::iter(&together).for_each_concurrent(AT_ONCE, |it| stage.play(it)).await;
        stream::iter(&alone).for_each(|it| stage.play(it)).await;
    }))
    .await;
}

impl<'a> Stage<'a> {
    async fn new(serve: &Serve, client: &'static str, player: &'a dyn Fn() -> Command) -> Self {
        let (tenant, wire) = (serve.tenant(client).await, Wire::to(serve.url()).await);
        let policy = tenant.admin.put("/v1/policies/test", json!({"cedar": POLICY})).await;
        assert!(policy.status < 300, "{}", policy.text);
        let home =
            AgentHome::new(&wire.carry(&tenant.data_plane), &["--local-token-file", "local"]);
        home.file("local", LOCAL_TOKEN);
        let mut agent = home.start().await;
        agent.api = agent.api.with_token(LOCAL_TOKEN);
        agent.connected().await;
        let url = agent.api.url.clone();
        agent.home.listen = url.trim_start_matches("http://").to_owned();
        Self { client, player, tenant, wire, agent: Mutex::new(agent), url }
    }

    async fn play(&self, scenario: &Scenario) {
        let mut play = Play {
            stage: self,
            scenario,
            flow: uuid::Uuid::now_v7().to_string(),
            folder: TempDir::new().unwrap(),
            worker: None,
            place: String::new(),
        };
        for next in &scenario.moves {
            play.place = format!("{}: {}: {next}", self.client, scenario.name);
            let next = serde_json::from_str(&next.to_string().replace("$FLOW", &play.flow));
            let next = next.unwrap_or_else(|_| panic!("no such move: {}", play.place));
            play.make(next).await;
        }
    }

    async fn disturb(&self, fault: Fault) {
        let mut agent = self.agent.lock().await;
        match fault {
            Fault::Cut => {
                self.wire.cut();
                agent.disconnected().await;
            }
            Fault::Mend => self.wire.mend(),
            Fault::Restart => {
                agent.restart().await;
                agent.api = agent.api.with_token(LOCAL_TOKEN);
            }
        }
    }
}

impl Play<'_> {
    async fn make(&mut self, next: Move) {
        let Tenant { admin, member, approver, .. } = &self.stage.tenant;
        match next {
            Move::Call { call, gives } => {
                let printed = succeed(&mut self.player("call", &call)).await;
                assert_eq!(printed.parse::<Value>().unwrap(), gives, "{}", self.place);
            }
            Move::Worker { worker } => {
                self.worker = Some(Process::spawn(&mut self.player("worker", &worker)));
            }
            Move::Signal { signal } => {
                let signal: Signal = signal.parse().unwrap();
                let ended = self.worker.take().unwrap().stop(signal).await;
                assert!(
                    signal == Signal::SIGKILL || ended.status == 0,
                    "{}: {ended:?}",
                    self.place
                );
            }
            Move::Submit { mut submit } => {
                for task in &mut submit {
                    (task["action"], task["backoff_seconds"]) = (json!(self.flow), json!(0));
                }
                let graph = json!({"name": self.flow, "tasks": submit});
                member.post("/v1/task-graphs", graph).await.expect(201);
            }
            Move::Task { task, has, error } => {
                let path = self.task_path(&task).await;
                let has_all = |it: &Value| has.iter().all(|(name, value)| it[name] == *value);
                let task = self.until(async || admin.get(&path).await.expect(200), has_all).await;
                let says = |part: String| text(&task["error"]).contains(&part);
                assert!(error.is_none_or(says), "{}: {task}", self.place);
            }
            Move::Acted { acted, ids } => {
                self.until(async || json!(self.acted().0), |it| *it == acted).await;
                let distinct = self.acted().1.len();
                assert_eq!(distinct, ids.unwrap_or(distinct), "{}", self.place);
            }
            Move::Events { events } => {
                self.until(async || json!(each(&self.events().await, "/type")), |it| *it == events)
                    .await;
            }
            Move::Decide { decide } => {
                let asked = self.until(async || self.pending().await, Value::is_object).await;
                let path = format!("/v1/approvals/{}/{decide}", text(&asked["id"]));
                approver.post(&path, json!({})).await.expect(200);
            }
            Move::Retry { retry, result } => {
                let path = self.task_path(&retry).await;
                let steps = admin.items(&format!("{path}/steps")).await;
                let open = steps.iter().filter(|it| result.is_some() && it["state"] != "succeeded");
                let done: Vec<_> =
                    open.map(|it| json!({"step_id": it["id"], "result": result})).collect();
                member.post(&format!("{path}/retry"), json!({"succeeded": done})).await.expect(200);
            }
            Move::Planes { planes } => self.stage.disturb(planes).await,
            Move::Cancel { cancel } => {
                assert_eq!(cancel, "graph");
                let path = format!("/v1/task-graphs/{}/cancel", self.graph().await.unwrap());
                member.post(&path, json!({})).await.expect(200);
            }
            Move::Release { release } => fs::write(self.folder.path().join(release), "").unwrap(),
            Move::Logged { logged, never } => {
                let worker = self.worker.as_ref().unwrap();
                let log = async || json!(worker.stderr());
                let log = text(&self.until(log, |it| text(it).contains(&logged)).await);
                let leaked = never.iter().flatten().find(|secret| log.contains(*secret));
                assert_eq!(leaked, None, "{}: {log}", self.place);
            }
        }
    }

    fn player(&self, command: &str, argument: &Value) -> Command {
        let mut player = (self.stage.player)();
        player.current_dir(self.folder.path()).arg(command).arg(argument.to_string());
        player.envs(&self.scenario.env).envs([
            ("FLOW", self.flow.as_str()),
            ("PARTYWALL_AGENT_URL", self.stage.url.as_str()),
            ("PARTYWALL_AGENT_LOCAL_TOKEN", LOCAL_TOKEN),
        ]);
        player
    }

    /// Unlike `eventually`, a failure shows what was last seen.
    async fn until(&self, look: impl AsyncFn() -> Value, holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let seen = look().await;
            if holds(&seen) {
                return seen;
            }
            assert!(Instant::now() < deadline, "{}: still {seen}", self.place);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// The actions of the side effects so far, and their steps' ids.
    fn acted(&self) -> (Vec<String>, HashSet<String>) {
        let noted = fs::read_to_string(self.folder.path().join("acted")).unwrap_or_default();
        let lines = noted.lines().filter_map(|line| line.split_once(' '));
        lines.map(|(action, id)| (action.to_owned(), id.to_owned())).unzip()
    }

    async fn graph(&self) -> Option<String> {
        let path = format!("/v1/task-graphs?search={}", self.flow);
        let graphs = self.stage.tenant.admin.items(&path).await;
        assert!(graphs.len() <= 1, "{}: the graph was submitted twice", self.place);
        graphs.first().map(|it| text(&it["id"]))
    }

    async fn task_path(&self, key: &str) -> String {
        let path = format!("/v1/task-graphs/{}", self.graph().await.unwrap());
        let graph = self.stage.tenant.admin.get(&path).await.expect(200);
        let task = graph["tasks"].as_array().unwrap().iter().find(|it| it["key"] == key);
        format!("/v1/tasks/{}", text(&task.unwrap()["id"]))
    }

    /// The `correlation_id` outside a task, and the one in the graph.
    async fn flows(&self) -> Vec<String> {
        [self.flow.clone()].into_iter().chain(self.graph().await).collect()
    }

    async fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        for flow in self.flows().await {
            let path = format!("/v1/events?correlation_id={flow}");
            events.extend(self.stage.tenant.admin.items(&path).await);
        }
        events
    }

    async fn pending(&self) -> Value {
        let flows = self.flows().await;
        let pending = self.stage.tenant.approver.items("/v1/approvals?state=pending").await;
        let own = pending.into_iter().find(|it| flows.contains(&text(&it["correlation_id"])));
        own.unwrap_or_default()
    }
}
