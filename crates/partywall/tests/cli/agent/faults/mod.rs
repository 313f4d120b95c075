//! Seeded faults under running workloads. `PARTYWALL_FAULTS=1000` is the long form.
//!
//! `PARTYWALL_FAULT_SEED` fixes the faults and their order. Where each lands is up to the scheduler.

mod orders;
mod restore;
mod workloads;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::Value;

use self::orders::Orders;
use self::workloads::{Told, Workloads};
use super::worker::REFUNDS_NEED_APPROVAL;
use super::{Planes, python, setting, stand_in};
use crate::support::{Agent, Process, Signal, Wire, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillSecondAgent,
    KillWorker,
    /// Until its leases have run out, after which it carries on as if they had not.
    FreezeWorker,
    KillControlPlane,
    KillBoth,
    CutLink,
    LoseControlPlaneReply(&'static str),
    LoseAgentReply(&'static str),
}

/// Shuffled and dealt again and again, so that the short form has every kind too.
const DECK: [Fault; 25] = [
    Fault::KillAgent,
    Fault::KillAgent,
    Fault::KillAgent,
    Fault::KillAgent,
    Fault::KillSecondAgent,
    Fault::KillSecondAgent,
    Fault::KillWorker,
    Fault::KillWorker,
    Fault::KillWorker,
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::KillControlPlane,
    Fault::KillBoth,
    Fault::CutLink,
    Fault::CutLink,
    Fault::LoseControlPlaneReply("POST /v1/events"),
    Fault::LoseControlPlaneReply("POST /v1/events"),
    Fault::LoseControlPlaneReply("POST /v1/decisions"),
    Fault::LoseControlPlaneReply("POST /v1/decisions"),
    Fault::LoseControlPlaneReply("POST /v1/step-reports"),
    Fault::LoseControlPlaneReply("POST /v1/tasks/claim"),
    Fault::LoseControlPlaneReply("POST /v1/tasks/complete"),
    Fault::LoseAgentReply("POST /v1/events"),
    Fault::LoseAgentReply("POST /v1/steps "),
    Fault::LoseAgentReply("POST /v1/steps/"),
];

struct Rig {
    planes: Planes,
    /// Gives the workloads one address, whatever port the agent takes.
    to_agent: Wire,
    /// Of another business instance, with a link that is never cut.
    second: Agent,
    to_second: Wire,
    bank: String,
    /// One at each agent.
    workers: [Process; 2],
    workloads: Arc<Workloads>,
    random: fastrand::Rng,
}

fn start_worker(agent: &Wire, bank: &str) -> Process {
    let mut command = Command::new("python3");
    command.args(["-B", "-c", include_str!("worker.py")]).env("PYTHONPATH", python::client("src"));
    Process::spawn(command.env("PARTYWALL_AGENT_URL", &agent.url).env("BANK_URL", bank))
}

async fn restart(agent: &mut Agent, to_agent: &Wire) {
    agent.process.signal(Signal::SIGKILL);
    to_agent.cut();
    agent.restart().await;
    to_agent.point_at(&agent.api.url);
    to_agent.mend();
}

impl Rig {
    async fn dally(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.random.u64(..80))).await;
    }

    async fn restart_agent(&mut self) {
        restart(&mut self.planes.agent, &self.to_agent).await;
    }

    async fn inflict(&mut self, fault: Fault) {
        let (wire, request) = match fault {
            Fault::KillAgent => return self.restart_agent().await,
            Fault::KillSecondAgent => return restart(&mut self.second, &self.to_second).await,
            Fault::KillWorker => {
                let which = self.random.usize(..2);
                self.workers[which].signal(Signal::SIGKILL);
                self.workers[which] =
                    start_worker([&self.to_agent, &self.to_second][which], &self.bank);
                return;
            }
            Fault::FreezeWorker => {
                let worker = &mut self.workers[self.random.usize(..2)];
                worker.signal(Signal::SIGSTOP);
                tokio::time::sleep(Duration::from_millis(self.random.u64(2000..3500))).await;
                return worker.signal(Signal::SIGCONT);
            }
            Fault::KillControlPlane | Fault::KillBoth | Fault::CutLink => {
                return self.outage(fault).await;
            }
            Fault::LoseControlPlaneReply(request) => (&self.planes.wire, request),
            Fault::LoseAgentReply(request) => (&self.to_agent, request),
        };
        wire.lose_reply_to(request);
        eventually("the reply is lost", async || wire.lost_all().then_some(())).await;
    }

    async fn outage(&mut self, fault: Fault) {
        if fault != Fault::CutLink {
            self.planes.serve.process.signal(Signal::SIGKILL);
        }
        self.planes.wire.cut();
        self.workloads.outages.fetch_add(1, SeqCst);
        self.dally().await;
        if fault == Fault::KillBoth {
            self.restart_agent().await;
        }
        if fault != Fault::CutLink {
            self.planes.serve.restart().await;
        }
        self.workloads.outages.fetch_add(1, SeqCst);
        self.planes.wire.mend();
    }

    async fn run(&mut self, count: usize) -> BTreeMap<Fault, usize> {
        let (mut deck, mut tally) = (DECK, BTreeMap::new());
        for number in 0..count {
            if number % deck.len() == 0 {
                self.random.shuffle(&mut deck);
            }
            // Half of the faults find the planes still recovering from the last.
            if self.random.bool() {
                let acted = || self.workloads.told.lock().unwrap().acted.len();
                let before = acted();
                eventually("work goes on", async || (acted() > before).then_some(())).await;
            }
            self.dally().await;
            self.inflict(deck[number % deck.len()]).await;
            *tally.entry(deck[number % deck.len()]).or_default() += 1;
        }
        self.workloads.stopping.store(true, SeqCst);
        tally
    }
}

#[tokio::test]
async fn no_fault_loses_repeats_or_reorders_anything() {
    let (count, seed) = (setting("PARTYWALL_FAULTS", 25), setting("PARTYWALL_FAULT_SEED", 1));
    let planes = Planes::start(&[]).await;
    planes.forbid(&format!(r#"context.action == "forbidden" || ({REFUNDS_NEED_APPROVAL})"#)).await;
    let (second, orders, sql) =
        (planes.agent_elsewhere().await, Orders::default(), planes.serve.sql().await);
    let (to_second, bank) = (Wire::to(&second.api.url).await, stand_in(orders.bank()).await);
    let people = [planes.tenant.member.clone(), planes.tenant.approver.clone()];
    let to_agent = Wire::to(&planes.agent.api.url).await;
    let workloads = Arc::new(Workloads {
        agent: to_agent.carry(&planes.agent.api),
        told: Default::default(),
        outages: 0.into(),
        stopping: false.into(),
    });
    let running: [LocalBoxFuture<()>; _] = [
        Box::pin(workloads.clone().emit("single".into(), 1)),
        Box::pin(workloads.clone().emit("batched".into(), 4)),
        Box::pin(workloads.clone().take_steps(seed + 1)),
        Box::pin(workloads.clone().take_steps(seed + 2)),
        Box::pin(orders.clone().run(workloads.clone(), people, &sql, seed + 3)),
    ];
    let mut rig = Rig {
        workers: [&to_agent, &to_second].map(|agent| start_worker(agent, &bank)),
        planes,
        to_agent,
        second,
        to_second,
        bank,
        workloads: workloads.clone(),
        random: fastrand::Rng::with_seed(seed),
    };
    let (tally, _) = tokio::join!(rig.run(count as usize), join_all(running));

    rig.workers.iter_mut().for_each(|worker| worker.signal(Signal::SIGKILL));
    let (mut intents, mut runs) = (HashSet::new(), Vec::new());
    for (agent, wire) in [(&mut rig.planes.agent, &rig.to_agent), (&mut rig.second, &rig.to_second)]
    {
        // Ends the intents that nobody came back to, without waiting for their deadline.
        restart(agent, wire).await;
        let status = agent.until("buffer_bytes", 0).await;
        assert_eq!([&status["held"], &status["parked"], &status["open_steps"]], [0; 3]);
        agent.stop(Signal::SIGTERM).await;
        let journal = rusqlite::Connection::open(agent.home.data_dir().join("journal.db")).unwrap();
        let ids = |condition: &str| -> Vec<String> {
            let mut select =
                journal.prepare(&format!("SELECT step_id FROM steps WHERE {condition}")).unwrap();
            select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        };
        intents.extend(ids("step ->> '$.request.lease' IS NULL"));
        runs.extend(ids("step ->> '$.request.lease' IS NOT NULL AND step ->> 'state' IN ('succeeded', 'failed', 'unknown')"));
    }

    let told = std::mem::take(&mut *workloads.told.lock().unwrap());
    check_events(&sql, &told).await;
    let endings = check_steps(&sql, &told, &intents).await;
    check_runs(&sql, &mut runs).await;
    let events: usize = told.events.values().map(Vec::len).sum();
    println!(
        "seed {seed}: {tally:?}\n{events} events, {} intents: {endings:?}\n{} runs; {}",
        intents.len(),
        runs.len(),
        orders.check(&sql).await
    );
}

/// Each run of a task's step that went ahead has one ending, and had a decision of its own.
async fn check_runs(sql: &tokio_postgres::Client, runs: &mut [String]) {
    const ENDINGS: &str = "
        SELECT data ->> 'step_id' FROM runtime.events
        WHERE type IN ('step.succeeded', 'step.failed', 'step.unknown') AND data ->> 'task_id' IS NOT NULL";
    const ALLOWED: &str =
        "SELECT resource FROM audit.records WHERE action = 'step' AND decision = 'allow'";
    let mut endings: Vec<String> = sql.query_scalar(ENDINGS, &[]).await.unwrap();
    endings.sort();
    runs.sort();
    assert!(endings == runs, "{} runs have {} endings", runs.len(), endings.len());
    let allowed: Vec<String> = sql.query_scalar(ALLOWED, &[]).await.unwrap();
    for runs in runs.chunk_by(PartialEq::eq) {
        assert!(
            allowed.iter().filter(|id| **id == runs[0]).count() >= runs.len(),
            "{} ran undecided",
            runs[0]
        );
    }
}

/// Each flow holds exactly what was acknowledged, in that order.
async fn check_events(sql: &tokio_postgres::Client, told: &Told) {
    const SQL: &str = "SELECT event_id::text, data FROM runtime.events WHERE correlation_id = $1 ORDER BY sequence";
    assert_eq!(told.events.len(), 2);
    for (flow, acknowledged) in &told.events {
        let stored = sql.query(SQL, &[flow]).await.unwrap();
        assert_eq!(stored.len(), acknowledged.len(), "{flow}");
        for (number, (row, id)) in stored.iter().zip(acknowledged).enumerate() {
            assert_eq!(
                (row.get::<_, &str>(0), row.get::<_, Value>(1)),
                (&**id, number.into()),
                "{flow}"
            );
        }
    }
}

/// Each intent has one ending, which says nothing false. Counts the endings by type.
async fn check_steps(
    sql: &tokio_postgres::Client,
    told: &Told,
    intents: &HashSet<String>,
) -> BTreeMap<String, usize> {
    let ids = async |query: &str| -> HashSet<String> {
        sql.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    };
    let asked = ids("SELECT id::text FROM policy.steps WHERE task_id IS NULL").await;
    let allowed =
        ids("SELECT resource FROM audit.records WHERE action = 'step' AND decision = 'allow'")
            .await;
    assert!(
        asked.is_subset(intents) && told.steps.is_subset(intents),
        "a step had no intent on disk"
    );

    const FACTS: &str = "SELECT data ->> 'step_id', type FROM runtime.events WHERE type LIKE 'step.%' AND data ->> 'task_id' IS NULL ORDER BY sequence";
    let (mut facts, mut endings) = (HashMap::<String, Vec<String>>::new(), BTreeMap::new());
    for row in sql.query(FACTS, &[]).await.unwrap() {
        facts.entry(row.get(0)).or_default().push(row.get(1));
    }
    assert_eq!(facts.len(), intents.len());
    for id in intents {
        let types: Vec<&str> = facts[id].iter().map(|name| &name["step.".len()..]).collect();
        let truthful = match told.acted.get(id) {
            Some(Some(outcome)) => types == [*outcome] || types == ["unknown", "reported_late"],
            Some(None) => types == ["unknown"],
            // The permission may have been given and its reply lost.
            None => types == ["rejected"] || types == ["unknown"],
        };
        assert!(truthful, "{id} was told {:?}, and ended as {types:?}", told.acted.get(id));
        assert!(
            types == ["rejected"] || allowed.contains(id),
            "{id} went ahead without a decision"
        );
        *endings.entry(types.join("+")).or_default() += 1;
    }
    endings
}
