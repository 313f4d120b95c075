//! The n8n workflow. What needs n8n itself is ignored, and `scripts/test-n8n` runs it.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Planes, each, stand_in};
use crate::support::{
    Api, Finished, PATIENCE, Process, Reply, Signal, eventually, free_port, text,
};

const WORKFLOW: &str = include_str!("../../../../../clients/n8n/gated-step.json");

/// With these, n8n dials only what a workflow tells it to.
const OFFLINE: [(&str, &str); 8] = [
    ("N8N_DIAGNOSTICS_ENABLED", "false"),
    ("N8N_VERSION_NOTIFICATIONS_ENABLED", "false"),
    ("N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED", "false"),
    ("N8N_DYNAMIC_BANNERS_ENABLED", "false"),
    ("N8N_TEMPLATES_ENABLED", "false"),
    ("N8N_LICENSE_AUTO_RENEW_ENABLED", "false"),
    ("N8N_COMMUNITY_PACKAGES_ENABLED", "false"),
    ("N8N_DISABLED_MODULES", "community-packages,mcp-registry"),
];

/// Long enough for the workflow to ask twice more.
const TWO_TRIES: Duration = Duration::from_secs(12);

/// The workflow as it is shipped, for this agent.
fn workflow(planes: &Planes) -> Value {
    serde_json::from_str(&WORKFLOW.replace("http://127.0.0.1:7410", &planes.agent.api.url)).unwrap()
}

fn node<'a>(workflow: &'a mut Value, name: &str) -> &'a mut Value {
    let mut nodes = workflow["nodes"].as_array_mut().unwrap().iter_mut();
    nodes.find(|node| node["name"] == name).unwrap()
}

/// Puts another kind of node in a node's place, with the same settings.
fn replace(workflow: &mut Value, name: &str, kind: &str, version: f64, parameters: Value) {
    let node = node(workflow, name);
    node["type"] = format!("n8n-nodes-base.{kind}").into();
    (node["typeVersion"], node["parameters"]) = (version.into(), parameters);
}

/// As `eventually`, but n8n can take minutes to load on a busy machine.
async fn once_loaded<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + 5 * PATIENCE;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(250)).await;
    }
}

/// An n8n's folder and ports.
struct Home {
    folder: TempDir,
    port: u16,
    broker_port: u16,
}

impl Home {
    fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), port: free_port(), broker_port: free_port() }
    }

    fn spawn(&self, args: &[&str]) -> Process {
        let path = std::env::var("PARTYWALL_N8N_PATH").expect("scripts/test-n8n installs n8n");
        let mut command = Command::new("n8n");
        command.args(args).current_dir(self.folder.path());
        command.env_clear().envs(OFFLINE).env("HOME", self.folder.path());
        command.env("PATH", format!("{path}:/usr/bin:/bin"));
        command.env("N8N_DISABLE_UI", "true").env("N8N_LISTEN_ADDRESS", "127.0.0.1");
        command.env("N8N_PORT", self.port.to_string());
        Process::spawn(command.env("N8N_RUNNERS_BROKER_PORT", self.broker_port.to_string()))
    }

    async fn run(&self, args: &[&str]) -> Finished {
        let mut process = self.spawn(args);
        let finished = once_loaded("n8n ends", || process.finished()).await;
        assert_eq!(finished.status, 0, "{finished:#?}");
        finished
    }

    async fn start(&self) -> Process {
        let mut process = self.spawn(&["start"]);
        once_loaded("n8n listens", || {
            assert!(process.finished().is_none(), "n8n did not start: {}", process.stdout());
            process.stdout().contains("Editor is now accessible").then_some(())
        })
        .await;
        process
    }
}

/// `n8n start`, with a key for its API.
struct N8n {
    api: Api,
    key: String,
    process: Process,
    home: Home,
}

impl N8n {
    async fn start() -> Self {
        let home = Home::new();
        let (process, api) =
            (home.start().await, Api::new(&format!("http://127.0.0.1:{}", home.port)));
        let owner = json!({"email": "ada@example.com", "firstName": "Ada", "lastName": "L",
                           "password": "Only-for-this-test-1"});
        let owner = api.post("/rest/owner/setup", owner).await;
        assert_eq!(owner.status, 200, "{}", owner.text);
        let cookie = owner.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        let key = json!({"label": "test", "expiresAt": null,
                         "scopes": ["workflow:create", "workflow:activate", "execution:read"]});
        let key = api.request(Method::POST, "/rest/api-keys").header("cookie", cookie).json(&key);
        let key = text(&Reply::to(key).await.expect(200)["data"]["rawApiKey"]);
        Self { api, key, process, home }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let mut request = self.api.request(method, &format!("/api/v1{path}"));
        if let Some(body) = body {
            request = request.json(&body);
        }
        Reply::to(request.header("x-n8n-api-key", &self.key)).await.expect(200)
    }

    /// Publishes a workflow that takes its items from a webhook, and gives the webhook's path.
    async fn publish(&self, mut workflow: Value) -> String {
        let path = uuid::Uuid::now_v7().to_string();
        let webhook = json!({"httpMethod": "POST", "path": path,
                             "options": {"responseData": "={{ $execution.id }}"}});
        replace(&mut workflow, "Start", "webhook", 2.0, webhook);
        let split = json!({"fieldToSplitOut": "body.items", "options": {}});
        replace(&mut workflow, "Your items", "splitOut", 1.0, split);
        workflow.as_object_mut().unwrap().remove("id");
        let id = text(&self.call(Method::POST, "/workflows", Some(workflow)).await["id"]);
        self.call(Method::POST, &format!("/workflows/{id}/publish"), Some(json!({}))).await;
        format!("/webhook/{path}")
    }

    /// Starts an execution with an item for each order, and gives its id.
    async fn send(&self, webhook: &str, orders: &[&str]) -> String {
        let items: Vec<_> = orders.iter().map(|order| json!({"id": order, "to": order})).collect();
        self.send_items(webhook, items.into()).await
    }

    async fn send_items(&self, webhook: &str, items: Value) -> String {
        let started = eventually("the webhook is registered", async || {
            let reply = self.api.post(webhook, json!({"items": items})).await;
            (reply.status != 404).then_some(reply)
        })
        .await;
        assert_eq!(started.status, 200, "{}", started.text);
        started.text
    }

    async fn execution(&self, id: &str) -> Execution {
        Execution(self.call(Method::GET, &format!("/executions/{id}?includeData=true"), None).await)
    }

    async fn until(&self, id: &str, what: &str, has: impl Fn(&Execution) -> bool) -> Execution {
        eventually(&format!("execution {id} {what}"), async || {
            sleep(Duration::from_secs(1)).await;
            Some(self.execution(id).await).filter(&has)
        })
        .await
    }

    async fn ended(&self, id: &str) -> Execution {
        let is_open = |it: &Execution| ["new", "running", "waiting"].contains(&it.status());
        self.until(id, "ends", |it| !is_open(it)).await
    }
}

struct Execution(Value);

impl Execution {
    fn status(&self) -> &str {
        self.0["status"].as_str().unwrap()
    }

    fn error(&self) -> String {
        text(&self.0["data"]["resultData"]["error"]["message"])
    }

    /// What each run of a node gave at a JSON pointer.
    fn gave(&self, node: &str, pointer: &str) -> Vec<Value> {
        let runs = self.0["data"]["resultData"]["runData"][node].as_array();
        each(runs.map_or(&[], Vec::as_slice), &format!("/data/main/0/0/json{pointer}"))
    }

    #[track_caller]
    fn expect(&self, status: &str, outcomes: &[&str]) {
        let error = &self.0["data"]["resultData"]["error"]["message"];
        assert_eq!(self.gave("Result", "/outcome"), outcomes, "{error}");
        assert_eq!(self.status(), status, "{error}");
    }
}

/// Planes, and the workflow with a mail service as its side effect.
struct Shop {
    planes: Planes,
    webhook: String,
    mails: Arc<Mutex<Vec<Value>>>,
    /// While this is set, the mail service takes a mail and does not answer.
    stalls: watch::Sender<bool>,
}

impl Shop {
    async fn open(n8n: &N8n) -> Self {
        let mut planes = Planes::start(&[]).await;
        // It comes back on the same port.
        planes.agent.home.listen = planes.agent.api.url.replace("http://", "");
        let (mails, stalls) = (Arc::<Mutex<Vec<Value>>>::default(), watch::Sender::new(false));
        let (taken, mut stalled) = (Arc::clone(&mails), stalls.subscribe());
        let send = move |Json(mail): Json<Value>| async move {
            taken.lock().unwrap().push(mail.clone());
            stalled.wait_for(|stalled| !stalled).await.unwrap();
            match mail["input"]["to"].as_str().unwrap() {
                "bounces" => (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({}))),
                "gives-no-items" => (StatusCode::OK, Json(json!([]))),
                "gives-two-items" => (StatusCode::OK, Json(json!([{"part": 1}, {"part": 2}]))),
                _ => (StatusCode::OK, Json(json!({"queued": true}))),
            }
        };
        let url = stand_in(axum::Router::new().route("/", axum::routing::post(send))).await;
        let request = json!({"method": "POST", "url": url, "sendBody": true, "specifyBody": "json",
                             "jsonBody": "={{ JSON.stringify($json) }}", "options": {}});
        let mut workflow = workflow(&planes);
        replace(&mut workflow, "Your side effect", "httpRequest", 4.2, request);
        Self { webhook: n8n.publish(workflow).await, planes, mails, stalls }
    }

    fn sent(&self) -> Vec<Value> {
        each(&self.mails.lock().unwrap(), "/input/to")
    }

    async fn has_sent(&self, orders: &[&str]) {
        eventually("the mail is sent", async || (self.sent() == orders).then_some(())).await;
    }

    /// The path of the one approval that is pending, which must show this order.
    async fn approval(&self, order: &str) -> String {
        let pending = eventually("an approval is asked for", async || {
            sleep(Duration::from_millis(500)).await;
            let pending = self.planes.tenant.approver.items("/v1/approvals?state=pending").await;
            (!pending.is_empty()).then_some(pending)
        })
        .await;
        assert_eq!(each(&pending, "/input"), [json!({"to": order})]);
        format!("/v1/approvals/{}", text(&pending[0]["id"]))
    }

    async fn decide(&self, order: &str, verb: &str) {
        let path = format!("{}/{verb}", self.approval(order).await);
        self.planes.tenant.approver.post(&path, json!({})).await.expect(200);
    }

    /// Asserts all that the control plane has of an order, after its `order.read`.
    async fn recorded(&self, order: &str, ending: &[&str]) {
        let events = self.planes.flow(order).await;
        assert_eq!(each(&events, "/type"), [&["order.read"], ending].concat(), "{order}");
    }
}

async fn approvals_and_a_denial(n8n: &N8n) {
    let shop = Shop::open(n8n).await;
    shop.planes.forbid("!context.approved").await;
    let id = n8n.send(&shop.webhook, &["a", "b", "c"]).await;
    shop.approval("a").await;
    sleep(TWO_TRIES).await;
    assert!(shop.sent().is_empty());
    for (order, verb) in [("a", "approve"), ("b", "deny"), ("c", "approve")] {
        shop.decide(order, verb).await;
    }
    let first = n8n.ended(&id).await;
    // Another execution neither repeats a step nor gets round the denial.
    let second = n8n.ended(&n8n.send(&shop.webhook, &["a", "b", "c"]).await).await;
    for execution in [first, second] {
        execution.expect("error", &["succeeded", "rejected", "succeeded"]);
        let error = execution.error();
        assert!(error.starts_with("b/mail.send: rejected") && error.contains("denied"), "{error}");
    }
    assert_eq!(shop.sent(), ["a", "c"]);
    for (order, ending) in [("a", "succeeded"), ("b", "rejected"), ("c", "succeeded")] {
        shop.recorded(order, &[&format!("step.{ending}")]).await;
    }
    let data = &shop.planes.flow("a").await[1]["data"];
    assert_eq!(data["step_id"], shop.mails.lock().unwrap()[0]["step_id"]);
    assert_eq!(data["detail"]["execution"], id);
}

async fn the_control_plane_is_killed(n8n: &N8n) {
    let mut shop = Shop::open(n8n).await;
    shop.planes.forbid(r#"context.correlation_id == "a" && !context.approved"#).await;
    shop.stalls.send_replace(true);
    let id = n8n.send(&shop.webhook, &["a", "b"]).await;

    // It dies after the approval, which the cut keeps the agent from hearing of.
    shop.approval("a").await;
    shop.planes.outage().await;
    shop.decide("a", "approve").await;
    shop.planes.serve.stop(Signal::SIGKILL).await;
    shop.planes.wire.mend();
    sleep(TWO_TRIES).await;
    assert!(shop.sent().is_empty());
    shop.planes.serve.restart().await;

    // It dies during one item's side effect, and so before the next item's decision.
    shop.has_sent(&["a"]).await;
    shop.planes.serve.stop(Signal::SIGKILL).await;
    shop.stalls.send_replace(false);
    shop.planes.agent.until("held", 2).await;
    sleep(TWO_TRIES).await;
    assert_eq!(shop.sent(), ["a"]);
    shop.planes.serve.restart().await;

    let execution = n8n.ended(&id).await;
    execution.expect("success", &["succeeded", "succeeded"]);
    assert!(execution.gave("Ask the gate", "/statusCode").contains(&json!(503)));
    assert_eq!(shop.sent(), ["a", "b"]);
    shop.recorded("a", &["step.succeeded"]).await;
    shop.recorded("b", &["step.succeeded"]).await;
}

async fn the_agent_is_killed(n8n: &N8n) {
    // "Retry On Fail" would give up after 20 seconds.
    let (mut shop, down) = (Shop::open(n8n).await, Duration::from_secs(30));
    shop.stalls.send_replace(true);
    shop.planes.agent.stop(Signal::SIGKILL).await;
    let id = n8n.send(&shop.webhook, &["a"]).await;
    sleep(down).await;
    assert!(shop.sent().is_empty());
    shop.planes.agent.restart().await;

    shop.has_sent(&["a"]).await;
    shop.planes.agent.stop(Signal::SIGKILL).await;
    shop.stalls.send_replace(false);
    sleep(down).await;
    shop.planes.agent.restart().await;

    n8n.ended(&id).await.expect("success", &["succeeded"]);
    assert_eq!(shop.sent(), ["a"]);
    shop.recorded("a", &["step.unknown", "step.reported_late"]).await;
    assert_eq!(shop.planes.flow("a").await[2]["data"]["outcome"], "succeeded");
}

async fn each_end_of_a_side_effect(n8n: &N8n) {
    let shop = Shop::open(n8n).await;
    let orders = ["bounces", "gives-no-items", "gives-two-items", "\"注文\""];
    for _ in 0..2 {
        let execution = n8n.ended(&n8n.send(&shop.webhook, &orders).await).await;
        execution.expect("error", &["failed", "succeeded", "succeeded", "succeeded"]);
        assert_eq!(shop.sent(), orders);
    }
    shop.recorded(orders[0], &["step.failed"]).await;
    for order in &orders[1..] {
        shop.recorded(order, &["step.succeeded"]).await;
    }

    // One has no id, and one the id of a step with another input. Neither passes for the gate's answer.
    let items = json!([{"to": "a", "statusCode": 201, "body": {}}, {"id": "bounces", "to": "b"}]);
    let execution = n8n.ended(&n8n.send_items(&shop.webhook, items).await).await;
    execution.expect("error", &["refused", "refused"]);
    assert_eq!(shop.sent(), orders);

    let mut workflow = workflow(&shop.planes);
    replace(&mut workflow, "Your side effect", "stopAndError", 1.0, json!({"errorMessage": "no"}));
    let id = n8n.send(&n8n.publish(workflow).await, &["throws"]).await;
    n8n.ended(&id).await.expect("error", &["unknown"]);
    shop.recorded("throws", &[]).await;

    shop.stalls.send_replace(true);
    let first = n8n.send(&shop.webhook, &["twice"]).await;
    let orders = [&orders[..], &["twice"]].concat();
    shop.has_sent(&orders).await;
    n8n.ended(&n8n.send(&shop.webhook, &["twice"]).await).await.expect("error", &["allowed"]);
    shop.stalls.send_replace(false);
    n8n.ended(&first).await.expect("success", &["succeeded"]);
    assert_eq!(shop.sent(), orders);
    shop.recorded("twice", &["step.succeeded"]).await;
}

/// The cases share one n8n, which is slow to start.
#[tokio::test]
#[ignore = "needs n8n: run scripts/test-n8n"]
async fn a_side_effect_runs_once_and_only_on_a_live_decision() {
    let n8n = N8n::start().await;
    tokio::join!(
        Box::pin(approvals_and_a_denial(&n8n)),
        Box::pin(the_control_plane_is_killed(&n8n)),
        Box::pin(the_agent_is_killed(&n8n)),
        Box::pin(each_end_of_a_side_effect(&n8n)),
    );
}

#[tokio::test]
#[ignore = "needs n8n: run scripts/test-n8n"]
async fn a_long_wait_survives_a_restart_of_n8n() {
    let mut n8n = N8n::start().await;
    let shop = Shop::open(&n8n).await;
    shop.planes.forbid(r#"context.correlation_id == "b" && !context.approved"#).await;
    let id = n8n.send(&shop.webhook, &["a", "b", "c"]).await;
    let stored = n8n.until(&id, "is put away", |it| it.status() == "waiting").await;
    n8n.process.signal_group(Signal::SIGKILL);
    n8n.process.stop(Signal::SIGKILL).await;
    n8n.process = n8n.home.start().await;
    let waits_anew =
        |it: &Execution| it.status() == "waiting" && it.0["waitTill"] != stored.0["waitTill"];
    n8n.until(&id, "is put away again", waits_anew).await;
    assert_eq!(shop.sent(), ["a"]);

    shop.decide("b", "approve").await;
    n8n.ended(&id).await.expect("success", &["succeeded"; 3]);
    assert_eq!(shop.sent(), ["a", "b", "c"]);
    for order in ["a", "b", "c"] {
        shop.recorded(order, &["step.succeeded"]).await;
    }
}

/// The commands of docs/n8n.md.
#[tokio::test]
#[ignore = "needs n8n: run scripts/test-n8n"]
async fn the_file_imports_and_runs_as_it_is() {
    let (planes, home) = (Planes::start(&[]).await, Home::new());
    std::fs::write(home.folder.path().join("step.json"), workflow(&planes).to_string()).unwrap();
    home.run(&["import:workflow", "--input=step.json"]).await;
    let executed = home.run(&["execute", "--id=partywallGated01"]).await;
    assert!(executed.stdout.contains("Execution was successful"), "{executed:#?}");
    assert_eq!(each(&planes.flow("order-17").await, "/type"), ["order.read", "step.succeeded"]);
}

/// Without n8n, so that CI notices a change to the agent that breaks the workflow.
#[tokio::test]
async fn the_workflows_requests_are_understood() {
    let planes = Planes::start(&[]).await;
    let send = async |name: &str, step_id: &str| {
        let mut workflow = workflow(&planes);
        let node = &node(&mut workflow, name)["parameters"];
        let fill = |value: &Value| {
            // A leading `=` marks a value that holds expressions.
            text(value)
                .trim_start_matches('=')
                .replace("$('Describe the step').first().json", "step")
                .replace("{{ step.agent }}", "")
                .replace("{{ encodeURI(step.key) }}", "order-17/mail.send")
                .replace("{{ JSON.stringify(step.action) }}", r#""mail.send""#)
                .replace("{{ JSON.stringify(step.correlation_id) }}", r#""order-17""#)
                .replace("{{ JSON.stringify(step.input) }}", r#"{"to": "ada"}"#)
                .replace("{{ $('Allowed').first().json.step_id }}", step_id)
                .replace("{{ $('Outcome').first().json.outcome }}", "succeeded")
        };
        let method = fill(&node["method"]).parse().unwrap();
        let mut request = planes.agent.api.request(method, &fill(&node["url"]));
        for header in node["headerParameters"]["parameters"].as_array().into_iter().flatten() {
            request = request.header(fill(&header["name"]), fill(&header["value"]));
        }
        Reply::to(request.body(fill(&node["jsonBody"]))).await
    };
    let mut step_id = String::new();
    for resumed in [false, true] {
        send("Record an event", "").await.expect(202);
        let step = send("Ask the gate", "").await.expect(201);
        assert_eq!(step["resumed"], resumed);
        step_id = text(&step["step_id"]);
    }
    assert_eq!(send("Report", &step_id).await.expect(202)["outcome"], "succeeded");
    assert_eq!(send("Ask the gate", "").await.expect(409)["outcome"], "succeeded");
    assert_eq!(each(&planes.flow("order-17").await, "/type"), ["order.read", "step.succeeded"]);
}
