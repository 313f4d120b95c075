//! A base backup is taken under load, and later put in the database's place with nobody told.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::{LocalBoxFuture, join_all};
use partywall_embedded::{Installation, Options};
use partywall_store::connect;
use serde_json::Value;

use super::workloads::Workloads;
use super::{check_events, restart};
use crate::cells::{Account, settings};
use crate::control::audit_trail::{export, verify};
use crate::support::{
    Agent, Api, Serve, Signal, Wire, eventually, free_port, run, scratch_postgres, text,
};

/// Reads on from `cursor`, as a consumer of the events does.
async fn read_on(api: &Api, cursor: &mut i64, seen: &mut HashSet<String>) {
    loop {
        let page = async || {
            api.get(&format!("/v1/events?limit=1000&after={cursor}")).await.json["items"]
                .as_array()
                .cloned()
        };
        let events: Vec<Value> = eventually("a page is read", page).await;
        let Some(last) = events.last() else { return };
        *cursor = last["sequence"].as_i64().unwrap();
        seen.extend(events.iter().map(|event| text(&event["event_id"])));
        if events.len() < 1000 {
            return;
        }
    }
}

#[tokio::test]
async fn no_acknowledged_event_is_lost_or_counted_twice_in_a_restore() {
    let port = free_port();
    let primary = scratch_postgres(&settings(&[("synchronous_commit", "on")], Some(port))).await;
    let socket = primary.url("postgres", "postgres");
    let sql = connect(&socket).await.unwrap();
    sql.batch_execute("ALTER ROLE postgres PASSWORD 'secret'").await.unwrap();
    let url = format!("postgres://postgres:secret@127.0.0.1:{port}/postgres");
    let serve = Serve::start(&["--database-url", &url]).await;
    let tenant = serve.only_tenant().await;
    let cedar = r#"forbid (principal, action == Action::"step", resource) when { context.action == "forbidden" };"#;
    tenant.admin.put("/v1/policies/test", serde_json::json!({"cedar": cedar})).await.expect(200);
    let mut agent = Agent::start(&tenant.data_plane, &[]).await;
    let to_agent = Wire::to(&agent.api.url).await;
    let workloads = Arc::new(Workloads {
        agent: to_agent.carry(&agent.api),
        told: Default::default(),
        outages: 0.into(),
        stopping: false.into(),
    });
    let running: [LocalBoxFuture<()>; _] = [
        Box::pin(workloads.clone().emit("single".into(), 1)),
        Box::pin(workloads.clone().emit("batched".into(), 4)),
        Box::pin(workloads.clone().take_steps(1)),
    ];
    let (account, programs) =
        (Arc::new(Account::of(&sql).await), Installation::find(&Options::default()).await.unwrap());
    let (data, mut cursor, mut seen) = (account.path("copy"), 0, HashSet::new());

    let faults = async {
        let work_goes_on = async || {
            let acted = || workloads.told.lock().unwrap().acted.len();
            let before = acted();
            eventually("work goes on", async || (acted() > before + 40).then_some(())).await;
        };
        work_goes_on().await;
        let (copier, program, to) =
            (Arc::clone(&account), programs.program("pg_basebackup"), data.clone());
        tokio::task::spawn_blocking(move || {
            copier.run(program, &["-d", &socket, "-D", &to, "--checkpoint=fast", "--no-sync"])
        })
        .await
        .unwrap();
        work_goes_on().await;
        read_on(&tenant.admin, &mut cursor, &mut seen).await;

        primary.stop().await;
        let copy = account.start_postgres(&programs, &data, port);
        agent.until("rewinds", 1).await;
        restart(&mut agent, &to_agent).await;
        work_goes_on().await;
        workloads.stopping.store(true, SeqCst);
        copy
    };
    let (mut copy, _) = tokio::join!(faults, join_all(running));

    restart(&mut agent, &to_agent).await;
    assert_eq!(agent.until("buffer_bytes", 0).await["parked"], 0);
    let (sql, told) =
        (connect(&url).await.unwrap(), std::mem::take(&mut *workloads.told.lock().unwrap()));
    check_events(&sql, &told).await;
    const ENDED: &str = "SELECT data ->> 'step_id' FROM runtime.events WHERE type LIKE 'step.%' AND type <> 'step.reported_late'";
    let ended: Vec<String> = sql.query_scalar(ENDED, &[]).await.unwrap();
    assert!(told.acted.keys().all(|step| ended.iter().filter(|it| *it == step).count() == 1));
    const COUNTED: &str = "SELECT (SELECT sum(quantity) FROM metering.usage WHERE metric = 'events') = (SELECT count(*) FROM runtime.events)";
    assert!(sql.query_one_scalar::<bool, _>(COUNTED, &[]).await.unwrap());
    read_on(&tenant.admin, &mut cursor, &mut seen).await;
    assert!(told.events.values().flatten().all(|id| seen.contains(id)));

    assert_eq!(run(&["restore", "--record", &url]).status, 3);
    assert_eq!(
        verify(&export(&tenant.admin).await, &[], 0)["restores"].as_array().unwrap().len(),
        1
    );
    copy.stop(Signal::SIGQUIT).await;
}
