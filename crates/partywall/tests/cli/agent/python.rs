//! The Python client, from its built wheel, and its use with LangGraph.

use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;

use super::worker::REFUNDS_NEED_APPROVAL;
use super::{Planes, each};
use crate::support::{AgentHome, Finished, Process, Serve, Wire, eventually, text};

const LOCAL_TOKEN: &str = "a-local-token-for-workloads";

/// A working folder that holds the client's wheel.
pub(super) struct Python(TempDir);

pub(super) fn client(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../clients/python").join(path)
}

/// Unlike `finish`, this leaves the test's wires running meanwhile.
async fn run(command: &mut Command) -> Finished {
    let mut process = Process::spawn(command);
    eventually("the program ends", async || process.finished()).await
}

/// Runs a program that must succeed, and gives what it printed.
pub(super) async fn succeed(command: &mut Command) -> String {
    let Finished { status, stdout, stderr } = run(command).await;
    assert_eq!(status, 0, "{}:\n{stdout}{stderr}", command.get_program().display());
    stdout
}

impl Python {
    pub(super) async fn with_wheel() -> Self {
        let folder = TempDir::new().unwrap();
        let mut build = Command::new("python3");
        succeed(
            build.args(["-m", "flit_core.wheel", "--outdir"]).arg(folder.path()).arg(client("")),
        )
        .await;
        Self(folder)
    }

    fn wheel(&self) -> PathBuf {
        self.0.path().join(format!("partywall-{}-py3-none-any.whl", env!("CARGO_PKG_VERSION")))
    }

    fn command(&self, agent: &str) -> Command {
        let mut command = Command::new("python3");
        command
            .current_dir(self.0.path())
            .env("PYTHONPATH", self.wheel())
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("LANGSMITH_TRACING", "false").env("PARTYWALL_AGENT_URL", agent);
        command
    }

    /// Plays scenarios with no other package in reach.
    pub(super) fn player(&self, style: &str) -> Command {
        let mut command = Command::new("python3");
        command.env("PYTHONPATH", self.wheel()).arg("-S").arg(client("tests/player.py")).arg(style);
        command
    }
}

#[tokio::test]
async fn the_wheel_installs_alone_outside_the_checkout() {
    const SHOW: &str = "
import importlib.metadata, importlib.resources, partywall
print([it.name for it in importlib.metadata.distributions()])
print(importlib.resources.files(partywall).joinpath('py.typed').is_file())";
    let python = Python::with_wheel().await;
    let (home, own) = (python.0.path().join("env"), python.0.path().join("env/bin/python"));
    succeed(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(home)).await;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(&own).args(["install", "--no-index"]);
    succeed(pip.arg(python.wheel())).await;
    let shown = succeed(Command::new(own).args(["-I", "-c", SHOW])).await;
    assert_eq!(shown, "['partywall']\nTrue\n");
}

#[tokio::test]
async fn the_client_passes_its_own_tests() {
    let serve = Serve::pooled().await;
    let (tenant, dead) = (serve.tenant("acme").await, Wire::to(serve.url()).await);
    dead.cut();
    let start = async |api| {
        let home = AgentHome::new(&api, &["--local-token-file", "local"]);
        home.file("local", LOCAL_TOKEN);
        home.start().await
    };
    let (online, offline) =
        (start(tenant.data_plane.clone()).await, start(dead.carry(&tenant.data_plane)).await);
    let planes = Planes { serve, tenant, wire: dead, agent: online };
    planes
        .forbid(
            r#"["forbidden", "shop.forbidden"].contains(context.action) || (!context.approved && (
                context.action == "large"
                || (context.action == "shop.refund" && context.input has cents && context.input.cents > 10000)))"#,
        )
        .await;
    let tools = r#"permit (principal, action == Action::"step", resource) when { context.action like "shop.*" };"#;
    let stored = planes.tenant.admin.put("/v1/policies/tools", json!({"cedar": tools})).await;
    assert!(stored.status < 300, "{}", stored.text);

    let python = Python::with_wheel().await;
    let files = std::fs::read_dir(client("tests")).unwrap().map(|file| file.unwrap());
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with("test_"));
    // Side by side, because they mostly wait.
    let runs = join_all(files.map(async |file| {
        let mut command = python.command(&planes.agent.api.url);
        command
            .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
            .env("PARTYWALL_AGENT_LOCAL_TOKEN", LOCAL_TOKEN)
            .env("OFFLINE_AGENT_URL", &offline.api.url);
        command
            .env("CONTROL_PLANE_URL", planes.serve.url())
            .env("APPROVER_TOKEN", planes.tenant.approver.token.as_ref().unwrap())
            .env("ADMIN_TOKEN", planes.tenant.admin.token.as_ref().unwrap());
        succeed(command.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(file.path()))
            .await
    }));
    assert!(!runs.await.is_empty());
}

#[tokio::test]
async fn the_langgraph_example_pauses_in_an_outage_and_resumes() {
    let (mut planes, python) = (Planes::start(&[]).await, Python::with_wheel().await);
    let example = |planes: &Planes| {
        let mut command = python.command(&planes.agent.api.url);
        command.arg(client("examples/langgraph_refund.py")).arg("order-17");
        command
    };
    let done = || {
        let ledger =
            std::fs::read_to_string(python.0.path().join("ledger.txt")).unwrap_or_default();
        ledger.lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    planes.forbid(r#"context.action == "mail.send" && !context.approved"#).await;

    planes.outage().await;
    let paused = run(&mut example(&planes)).await;
    assert!(
        paused.status == 3 && paused.stdout.contains("paused at payment.refund"),
        "{paused:#?}"
    );
    assert_eq!((done().len(), &planes.agent.status().await["held"]), (0, &json!(1)));

    planes.reconnect().await;
    let awaiting = run(&mut example(&planes)).await;
    assert!(
        awaiting.status == 3 && awaiting.stdout.contains("paused at mail.send"),
        "{awaiting:#?}"
    );

    // Work in flight, and already approved, stops at its next side effect all the same.
    planes.outage().await;
    let approval = text(&planes.tenant.approver.items("/v1/approvals").await[0]["id"]);
    planes
        .tenant
        .approver
        .post(&format!("/v1/approvals/{approval}/approve"), json!({}))
        .await
        .expect(200);
    planes.agent.restart().await;
    let mut waiting = Process::spawn(example(&planes).arg("--wait"));
    eventually("the example pauses", async || {
        waiting.stdout().contains("paused at mail.send").then_some(())
    })
    .await;
    assert_eq!(done(), ["payment.refund"]);

    planes.wire.mend();
    assert_eq!(eventually("the example ends", async || waiting.finished()).await.status, 0);
    assert_eq!(done(), ["payment.refund", "mail.send"]);
    assert_eq!(
        each(&planes.flow("order-17").await, "/type"),
        ["order.read", "step.succeeded", "step.succeeded"]
    );
}

#[tokio::test]
async fn a_worker_from_the_first_manual_runs_unchanged_with_either_client() {
    let planes = Planes::start(&[]).await;
    planes.forbid(REFUNDS_NEED_APPROVAL).await;
    for client in [crate::fixtures::folder().join("client-0.1.0"), client("src")] {
        let mut command = Command::new("python3");
        command.args(["-B", "-u", "-c", include_str!("first_worker.py")]);
        let worker = Process::spawn(
            command.env("PYTHONPATH", client).env("PARTYWALL_AGENT_URL", &planes.agent.api.url),
        );
        // The amount, how many calls to the bank fail, the decision, and what must come of it.
        for (cents, failures, verb, state, calls) in [
            (900_000, 0, Some("deny"), "failed", 0),
            (900_001, 1, Some("approve"), "succeeded", 2),
            (5, 1, None, "succeeded", 2),
            (6, 9, None, "failed", 3),
        ] {
            let graph =
                planes.submit_task(json!({"input": {"cents": cents, "failures": failures}})).await;
            if let Some(verb) = verb {
                let asked =
                    eventually("the approval is asked for", async || planes.pending().await.pop())
                        .await;
                planes.decide(&asked["id"], verb).await.expect(200);
            }
            let path = format!("/v1/tasks/{}", text(&graph["tasks"][0]["id"]));
            let is_over = |task: &serde_json::Value| {
                task["state"] == "failed" || task["state"] == "succeeded"
            };
            let task = eventually("the task ends", async || {
                Some(planes.tenant.member.get(&path).await.json).filter(is_over)
            })
            .await;
            assert!(
                task["state"] == state
                    && (state == "failed" || task["output"] == json!({"sent": true})),
                "{task}"
            );
            let printed = worker.stdout();
            let keys: Vec<_> = printed
                .lines()
                .filter_map(|line| line.strip_prefix(&format!("{cents} ")))
                .collect();
            assert!(keys.len() == calls && keys.iter().all(|key| *key == keys[0]), "{printed}");
        }
        assert!(planes.pending().await.is_empty());
    }
    assert_eq!(planes.tenant.approver.items("/v1/approvals").await.len(), 4);
}
