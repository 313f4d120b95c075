//! Orders that Python workers pay at a stand-in bank, and the people who approve, deny and retry them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio_postgres::Client;

use super::workloads::{Workloads, insist};
use crate::support::{Api, text};

const MOST_UNFINISHED: usize = 8;
const PARTS: u64 = 3;

/// An order, and which of its payments.
type Part = (u64, u64);

/// It honours idempotency keys, and fails some calls before it pays and some after.
#[derive(Default)]
struct Books {
    /// By idempotency key.
    paid: HashMap<String, Part>,
    calls: Vec<Part>,
    /// Each order's one part that needs an approval.
    large: HashSet<Part>,
    approved: HashSet<u64>,
    denied: HashSet<u64>,
    /// Calls for a large part at a time when nobody had approved it.
    unapproved: Vec<Part>,
    orders: u64,
    tally: BTreeMap<&'static str, usize>,
}

#[derive(Clone, Default)]
pub(super) struct Orders(Arc<Mutex<Books>>);

impl Orders {
    fn books(&self) -> std::sync::MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    fn count(&self, what: &'static str) {
        *self.books().tally.entry(what).or_default() += 1;
    }

    pub(super) fn bank(&self) -> axum::Router {
        let orders = self.clone();
        axum::Router::new().fallback(async move |body: String| orders.pay(&body).await)
    }

    async fn pay(&self, body: &str) -> (StatusCode, String) {
        let payment: Value = serde_json::from_str(body).unwrap();
        let (key, part) = (
            text(&payment["key"]),
            (payment["order"].as_u64().unwrap(), payment["part"].as_u64().unwrap()),
        );
        let luck = fastrand::u8(..12);
        {
            let mut books = self.books();
            books.calls.push(part);
            if books.large.contains(&part) && !books.approved.contains(&part.0) {
                books.unapproved.push(part);
            }
            if luck > 0 {
                books.paid.entry(key.clone()).or_insert(part);
            }
        }
        // So that faults find workers in the middle of a step.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..60))).await;
        (if luck > 1 { StatusCode::OK } else { StatusCode::BAD_GATEWAY }, key)
    }

    /// Keeps a few orders unfinished until the faults end, and plays the people until all are settled.
    pub(super) async fn run(
        self,
        workloads: Arc<Workloads>,
        [member, approver]: [Api; 2],
        sql: &Client,
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut settling_since = None;
        loop {
            let goes_on = workloads.goes_on().await;
            self.decide(&approver, sql, &mut random).await;
            let retried = self.retry(&member, sql, &mut random).await;
            const UNFINISHED: &str = "SELECT FROM runtime.tasks WHERE state <> 'succeeded' AND (state <> 'failed' OR error NOT LIKE '%denied%')";
            let unfinished = sql.query(UNFINISHED, &[]).await.unwrap().len();
            if goes_on && unfinished < MOST_UNFINISHED {
                self.submit(&member, &mut random).await;
            } else if !goes_on && unfinished + retried == 0 {
                return;
            } else if !goes_on {
                let since = settling_since.get_or_insert_with(std::time::Instant::now);
                assert!(since.elapsed() < crate::support::PATIENCE, "{unfinished} tasks never end");
            }
        }
    }

    async fn submit(&self, member: &Api, random: &mut fastrand::Rng) {
        let (order, large) = (self.books().orders, random.u64(..PARTS + 1));
        let part = |number| {
            let (action, cents) =
                if number == large { ("refund", 900_000) } else { ("pay", random.u32(1..3)) };
            json!({"action": action, "cents": cents, "keyed": random.bool(), "repeatable": random.bool()})
        };
        let input = json!({"order": order, "parts": (0..PARTS).map(part).collect::<Value>()});
        let task = json!({"key": "only", "action": "order", "input": input, "max_attempts": 100, "backoff_seconds": 0});
        self.books().large.insert((order, large));
        let graph =
            json!({"name": "faults", "tasks": [task], "idempotency_key": order.to_string()});
        let (status, answer) = insist(member, "/v1/task-graphs", None, &graph).await;
        assert!(status < 300, "{answer}");
        self.books().orders += 1;
    }

    async fn decide(&self, approver: &Api, sql: &Client, random: &mut fastrand::Rng) {
        const PENDING: &str = "
            SELECT a.id::text, (t.input ->> 'order')::bigint FROM policy.approvals a JOIN runtime.tasks t ON t.id = a.task_id
            WHERE a.state = 'pending'";
        for row in sql.query(PENDING, &[]).await.unwrap() {
            let (order, approves) = (row.get::<_, i64>(1).unsigned_abs(), random.u8(..3) > 0);
            {
                let mut books = self.books();
                assert!(
                    !books.denied.contains(&order) && !books.approved.contains(&order),
                    "order {order} asked again"
                );
                if approves {
                    books.approved.insert(order)
                } else {
                    books.denied.insert(order)
                };
            }
            let path = format!(
                "/v1/approvals/{}/{}",
                row.get::<_, &str>(0),
                if approves { "approve" } else { "deny" }
            );
            let (status, answer) = insist(approver, &path, None, &json!({})).await;
            // A conflict is this decision itself, whose answer was lost.
            assert!([200, 409].contains(&status), "{answer}");
            self.count(if approves { "approved" } else { "denied" });
        }
    }

    /// Retries the tasks that stopped in doubt. Half of the time the person looks at the bank's books first.
    async fn retry(&self, member: &Api, sql: &Client, random: &mut fastrand::Rng) -> usize {
        const STOPPED: &str = "
            SELECT id::text, error, ARRAY(SELECT id::text FROM policy.steps WHERE task_id = t.id AND state IN ('running', 'unknown'))
            FROM runtime.tasks t WHERE state = 'failed' AND error NOT LIKE '%denied%'";
        let stopped = sql.query(STOPPED, &[]).await.unwrap();
        for row in &stopped {
            assert!(row.get::<_, &str>(1).contains("nobody knows"), "{}", row.get::<_, &str>(1));
            let (looks, in_doubt) = (random.bool(), row.get::<_, Vec<String>>(2));
            let found = in_doubt.iter().filter(|id| looks && self.books().paid.contains_key(*id));
            let word = json!({"succeeded": found.map(|id| json!({"step_id": id, "result": id})).collect::<Value>()});
            let (status, answer) =
                insist(member, &format!("/v1/tasks/{}/retry", row.get::<_, &str>(0)), None, &word)
                    .await;
            assert!([200, 409].contains(&status), "{answer}");
            self.count("stopped for a person");
        }
        stopped.len()
    }

    /// No denied step ran, none was paid twice, and no task succeeded with a step undone. Gives a summary.
    pub(super) async fn check(&self, sql: &Client) -> String {
        const TASKS: &str = "SELECT (input ->> 'order')::bigint, state, output FROM runtime.tasks";
        const LAPSED: &str = "SELECT FROM runtime.executions WHERE outcome = 'expired'";
        let (tasks, lapsed) =
            (sql.query(TASKS, &[]).await.unwrap(), sql.query(LAPSED, &[]).await.unwrap().len());
        let books = self.books();
        assert_eq!(books.unapproved, [], "these ran without an approval");
        let mut keys = HashMap::new();
        for (key, part) in &books.paid {
            assert_eq!(keys.insert(*part, key), None, "{part:?} was paid twice");
        }
        assert_eq!(tasks.len() as u64, books.orders);
        for task in &tasks {
            let order = task.get::<_, i64>(0).unsigned_abs();
            assert_eq!(
                task.get::<_, &str>(1),
                if books.denied.contains(&order) { "failed" } else { "succeeded" },
                "{order}"
            );
            if let Some(receipts) = task.get::<_, Option<Value>>(2) {
                let paid: Vec<_> = (0..PARTS).map(|part| keys.get(&(order, part))).collect();
                assert_eq!(
                    receipts,
                    json!(paid),
                    "order {order} succeeded with other payments than the bank has"
                );
            }
        }
        format!(
            "{} tasks, {} payments in {} calls, {lapsed} leases lapsed, {:?}",
            books.orders,
            books.paid.len(),
            books.calls.len(),
            books.tally
        )
    }
}
