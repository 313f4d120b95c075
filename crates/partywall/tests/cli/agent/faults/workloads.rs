//! Workloads that keep going through every fault, and write down what they were told.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, eventually, text};

/// Leaves the machine some time for the planes.
const BREATH: Duration = Duration::from_millis(15);

#[derive(Default)]
pub(super) struct Told {
    /// For each flow, the ids that were acknowledged, in order.
    pub(super) events: HashMap<String, Vec<String>>,
    /// Every step that an answer named.
    pub(super) steps: HashSet<String>,
    /// The steps that were told to go ahead, and what each then reported.
    pub(super) acted: HashMap<String, Option<&'static str>>,
}

pub(super) struct Workloads {
    pub(super) agent: Api,
    pub(super) told: Mutex<Told>,
    /// Counts the starts and ends of outages, so it is odd during one.
    pub(super) outages: AtomicU64,
    pub(super) stopping: AtomicBool,
}

/// The status and body, unless the connection failed.
async fn attempt(api: &Api, path: &str, key: Option<&str>, body: &Value) -> Option<(u16, Value)> {
    let request = key.iter().fold(api.request(Method::POST, path), |request, key| {
        request.header("idempotency-key", *key)
    });
    let response = request.json(body).send().await.ok()?;
    Some((response.status().as_u16(), response.json().await.ok()?))
}

pub(super) async fn insist(api: &Api, path: &str, key: Option<&str>, body: &Value) -> (u16, Value) {
    eventually(path, async || {
        attempt(api, path, key, body).await.filter(|(status, _)| *status != 503)
    })
    .await
}

impl Workloads {
    pub(super) async fn goes_on(&self) -> bool {
        tokio::time::sleep(BREATH).await;
        !self.stopping.load(SeqCst)
    }

    /// Emits numbered events, `together` at a time.
    pub(super) async fn emit(self: Arc<Self>, flow: String, together: usize) {
        let mut number = 0;
        while self.goes_on().await {
            let event =
                |number| json!({"type": "thing.happened", "correlation_id": flow, "data": number});
            let (path, body) = match together {
                1 => ("/v1/events", event(number)),
                _ => (
                    "/v1/events/batch",
                    json!({"events": (number..number + together).map(event).collect::<Value>()}),
                ),
            };
            let (status, answer) =
                insist(&self.agent, path, Some(&format!("{flow}/{number}")), &body).await;
            assert_eq!(status, 202, "{answer}");
            let ids = answer["event_ids"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![answer["event_id"].clone()]);
            self.told
                .lock()
                .unwrap()
                .events
                .entry(flow.clone())
                .or_default()
                .extend(ids.iter().map(text));
            number += together;
        }
    }

    /// Takes steps with and without a key. Some are forbidden, some fail, and some never report.
    pub(super) async fn take_steps(self: Arc<Self>, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        while self.goes_on().await {
            let action = if random.u8(..5) == 0 { "forbidden" } else { "mail.send" };
            let key = random.bool().then(|| random.u128(..).to_string());
            let outcome = [Some("succeeded"), Some("failed"), None][random.usize(..8) % 3];
            let ask = json!({"action": action, "correlation_id": format!("steps-{seed}"), "timeout_seconds": 1 + random.u8(..3)});
            self.step(key.as_deref(), &ask, outcome).await;
        }
    }

    async fn step(&self, key: Option<&str>, ask: &Value, outcome: Option<&'static str>) {
        let (status, answer) = eventually("a step is decided", async || {
            let before = self.outages.load(SeqCst);
            let (status, answer) = attempt(&self.agent, "/v1/steps", key, ask).await?;
            let wholly_in_an_outage = before % 2 == 1 && self.outages.load(SeqCst) == before;
            assert!(
                status != 201 || !wholly_in_an_outage,
                "a step was allowed in an outage: {answer}"
            );
            self.told.lock().unwrap().steps.extend(answer["step_id"].as_str().map(str::to_owned));
            (status != 503).then_some((status, answer))
        })
        .await;
        assert!([201, 403, 409].contains(&status), "{answer}");
        if status == 201 {
            assert_ne!(ask["action"], "forbidden");
            let id = text(&answer["step_id"]);
            self.told.lock().unwrap().acted.insert(id.clone(), outcome);
            if let Some(outcome) = outcome {
                let report = json!({"outcome": outcome});
                let (status, answer) =
                    insist(&self.agent, &format!("/v1/steps/{id}/outcome"), None, &report).await;
                assert_eq!(status, 202, "{answer}");
            }
        }
    }
}
