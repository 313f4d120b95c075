//! Long polls. One that is never woken ends empty, so a task in its answer shows that it was.

use std::cell::Cell;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use partywall_store::{Endpoint, Notifications};
use serde_json::{Value, json};

use super::pooler::Pooler;
use super::{REQUIRE_APPROVAL, claim, complete, decide, each, one_task, step, submit};
use crate::support::{Api, Serve, Signal, eventually, text};

async fn metric(serve: &Serve, name: &str) -> usize {
    let (metrics, name) = (serve.operator.get("/metrics").await.text, format!("partywall_{name} "));
    metrics.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

async fn until_asleep(serve: &Serve, polls: usize) {
    let are_asleep = async || (metric(serve, "long_polls").await == polls).then_some(());
    eventually(&format!("{polls} polls wait"), are_asleep).await;
}

async fn wait_for(worker: &Api, action: &str) -> Vec<Value> {
    claim(worker, json!({"actions": [action], "wait_seconds": 30, "lease_seconds": 600})).await
}

/// Does `cause` once `poll` is waiting at `serve`, and gives the poll's answer.
async fn woken<T>(serve: &Serve, poll: impl Future<Output = T>, cause: impl Future) -> T {
    tokio::join!(poll, until_asleep(serve, 1).then(|()| cause)).0
}

#[tokio::test]
async fn a_notification_wakes_another_replica_behind_a_pooler_and_names_nothing() {
    const LISTENING: &str =
        r#"SELECT pid FROM pg_stat_activity WHERE query = 'LISTEN "partywall_work"'"#;
    const STUCK: &str = "
        SELECT xact_start::text FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND query LIKE '%runtime.firings%' ORDER BY 1";
    let pooler = Pooler::start().await;
    let first = pooler.serve(&["app"]).await;
    let (second, tenant) = tokio::join!(first.replica(), first.tenant("a"));
    let (worker, sql, locker) =
        (tenant.data_plane.at(second.url()), first.sql().await, first.sql().await);
    let listeners = async |but: &[i32]| {
        let both = async || {
            let pids: Vec<i32> = sql.query_scalar(LISTENING, &[]).await.unwrap();
            (pids.len() == 2 && !pids.iter().any(|pid| but.contains(pid))).then_some(pids)
        };
        eventually("both replicas listen", both).await
    };
    let killed = listeners(&[]).await;
    sql.execute("SELECT pg_terminate_backend(unnest($1::integer[]))", &[&killed]).await.unwrap();
    listeners(&killed).await;
    let mut overheard =
        Notifications::open(&Endpoint::parse(&first.database_url).unwrap()).await.unwrap();
    overheard.listen("partywall_work").await.unwrap();

    // No sweep can find the task while both clocks wait for this lock.
    locker.batch_execute("BEGIN; LOCK runtime.firings").await.unwrap();
    let stuck = async || sql.query_scalar::<String, _>(STUCK, &[]).await.unwrap();
    eventually("a task arrives between two sweeps", async || {
        let before = Cell::new(Vec::new());
        let cause = async {
            let both = async || Some(stuck().await).filter(|clocks| clocks.len() == 2);
            before.set(eventually("both clocks are stuck", both).await);
            submit(&tenant.member, one_task()).await
        };
        assert_eq!(woken(&second, wait_for(&worker, "work"), cause).await.len(), 1);
        (stuck().await == before.take()).then_some(())
    })
    .await;

    let payload = overheard.receive().await.unwrap();
    let [_replica, tag] = payload.split(' ').collect::<Vec<_>>()[..] else { panic!("{payload}") };
    assert!(u128::from_str_radix(tag, 16).is_ok() && !tenant.id.contains(tag), "{payload}");
}

#[tokio::test]
async fn no_task_is_lost_when_no_notification_arrives() {
    let pooler = Pooler::start().await;
    let first = pooler.serve(&["app", "operations"]).await;
    let (mut second, tenant) = tokio::join!(first.replica(), first.tenant("a"));
    let (member, worker) = (tenant.member.at(second.url()), &tenant.data_plane);
    let cause = async {
        submit(&member, one_task()).await;
        second.stop(Signal::SIGKILL).await;
    };
    assert_eq!(woken(&first, wait_for(worker, "work"), cause).await.len(), 1);
    let warned = async || first.process.stderr().contains("no notification arrives").then_some(());
    eventually("serve says that it cannot listen", warned).await;
}

#[tokio::test]
async fn a_task_wakes_one_poll_of_its_tenant_and_action_and_idle_polls_send_no_query() {
    const LAST_QUERY: &str =
        "SELECT max(query_start)::text FROM pg_stat_activity WHERE usename = 'partywall_app'";
    let serve = Serve::pooled().await;
    let (tenant, neighbour, sql) = tokio::join!(serve.tenant("a"), serve.tenant("b"), serve.sql());
    let kinds = [(&tenant, "work"), (&tenant, "other"), (&neighbour, "work")];
    let polls = kinds
        .repeat(20)
        .into_iter()
        .map(|(it, action)| wait_for(&it.data_plane, action).boxed_local());
    let last_query = async || sql.query_one_scalar::<String, _>(LAST_QUERY, &[]).await.unwrap();
    let cause = async {
        until_asleep(&serve, 60).await;
        let before = last_query().await;
        // Longer than the time between two sweeps.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!((last_query().await, metric(&serve, "wakes_total").await), (before, 0));
        submit(&tenant.member, one_task()).await
    };
    let ((tasks, index, rest), _) = tokio::join!(select_all(polls), cause);
    assert_eq!((tasks.len(), index % 3), (1, 0));
    // A sweep that began before the lease may wake a second.
    assert!((1..=2).contains(&metric(&serve, "wakes_total").await));

    // More tasks than one survey sees.
    let (same, _others): (Vec<_>, Vec<_>) = {
        let mut kinds: Vec<_> = (0..60).collect();
        kinds.swap_remove(index);
        kinds.into_iter().zip(rest).partition(|(kind, _)| kind % 3 == 0)
    };
    submit(
        &tenant.member,
        (0..19).map(|n| json!({"key": n.to_string(), "action": "work"})).collect(),
    )
    .await;
    let answers = join_all(same.into_iter().map(|(_, poll)| poll)).await;
    assert_eq!(answers.iter().map(Vec::len).collect::<Vec<_>>(), [1; 19]);
}

#[tokio::test]
async fn a_poll_is_woken_by_all_that_can_give_it_an_answer() {
    let serve = Serve::pooled().await;
    let (tenant, sql) = tokio::join!(serve.tenant("a"), serve.sql());
    let (member, worker) = (&tenant.member, &tenant.data_plane);
    let keyed = |key| json!({"key": key, "action": key, "concurrency_key": "k"});
    submit(member, json!([keyed("first"), keyed("second")])).await;
    let first = wait_for(worker, "first").await.remove(0);
    let second =
        woken(&serve, wait_for(worker, "second"), complete(worker, &first, "succeeded")).await;
    assert_eq!(each(&second, "key"), ["second"], "its key has room");
    let failed = complete(worker, &second[0], "failed");
    let again = woken(&serve, wait_for(worker, "second"), failed).await;
    assert_eq!(each(&again, "attempt"), [2], "its backoff has passed");

    let id = uuid::Uuid::now_v7();
    let repeat = claim(worker, json!({"actions": ["second"], "claim_id": id, "wait_seconds": 30}));
    let taken = format!("UPDATE runtime.tasks SET claim_id = '{id}' WHERE state = 'running'");
    assert_eq!(
        woken(&serve, repeat, sql.batch_execute(&taken)).await,
        again,
        "its twin has leases"
    );

    let instance =
        json!({"name": "other", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
    let other =
        tenant.admin.post("/v1/instances", instance).await.expect(201)["business_instance_id"]
            .take();
    let held_to = async |instance: Value| {
        serve
            .credential(&tenant.id, json!({"role": "data-plane", "business_instance_id": instance}))
            .await
    };
    let (busy, quiet) = (held_to(json!(tenant.instance)).await, held_to(other).await);
    let tasks = |action: fn(usize) -> String| {
        (0..40).map(|n| json!({"key": n.to_string(), "action": action(n), "priority": 1})).collect()
    };
    submit(&busy, tasks(|_| "work".into())).await;
    let found = woken(&serve, wait_for(&quiet, "work"), submit(&quiet, one_task())).await;
    assert_eq!(each(&found, "key"), ["only"], "behind another instance's backlog");
    submit(member, tasks(|n| format!("a{n}"))).await;
    let last = submit(member, json!([{"key": "last", "action": "z"}]));
    assert_eq!(woken(&serve, wait_for(worker, "z"), last).await.len(), 1, "behind many actions");

    tenant.admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    let mut refund = step("refund", json!({}));
    let approve =
        format!("/v1/approvals/{}/approve", text(&decide(worker, &refund).await["approval_id"]));
    refund["wait_seconds"] = 30.into();
    let decision =
        woken(&serve, decide(worker, &refund), tenant.approver.post(&approve, json!({}))).await;
    assert_eq!(decision["decision"], "allow");

    let poll = quiet.post("/v1/tasks/claim", json!({"actions": ["none"], "wait_seconds": 30}));
    let credentials = tenant.admin.items("/v1/credentials").await;
    let newest = credentials.iter().map(|it| text(&it["id"])).max().unwrap();
    let revoke = format!("/v1/credentials/{newest}");
    woken(&serve, poll, tenant.admin.delete(&revoke)).await.problem(401);
}

#[tokio::test]
async fn a_claim_merges_its_actions_by_priority_and_reads_no_other_actions_backlog() {
    const READ: &str = "
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'runtime.tasks'::regclass
        AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename LIKE 'partywall%')";
    let mut serve = Serve::pooled().await;
    let (tenant, sql) = tokio::join!(serve.tenant("a"), serve.sql());
    let task =
        |key: &str, action, priority| json!({"key": key, "action": action, "priority": priority});
    submit(&tenant.member, (0..1000).map(|n| task(&n.to_string(), "backlog", 9)).collect()).await;
    sql.batch_execute("SET track_counts = off; ANALYZE runtime.tasks").await.unwrap();
    submit(
        &tenant.member,
        json!([task("4", "a", 4), task("1", "a", 1), task("3", "b", 3), task("2", "b", 2)]),
    )
    .await;
    let next = async |most| {
        each(
            &claim(&tenant.data_plane, json!({"actions": ["b", "a", "b"], "max_tasks": most}))
                .await,
            "key",
        )
    };
    assert_eq!(next(3).await, ["4", "3", "2"]);
    assert_eq!(next(3).await, ["1"]);
    // Past the fifth, PostgreSQL may change to a generic plan.
    for round in 0..8 {
        submit(&tenant.member, json!([task(&round.to_string(), "a", 0)])).await;
        assert_eq!(next(1).await, [round.to_string()]);
    }

    submit(&tenant.member, (0..30).map(|n| task(&n.to_string(), "a", -n)).collect()).await;
    let lock = "BEGIN; SELECT FROM runtime.tasks WHERE action = 'a' AND priority > -29 FOR UPDATE";
    sql.batch_execute(lock).await.unwrap();
    assert_eq!(next(1).await, ["29"], "other claims have locked all before it");
    sql.batch_execute("ROLLBACK").await.unwrap();

    serve.stop(Signal::SIGTERM).await;
    let ask = async || Some(sql.query_opt(READ, &[]).await.unwrap()?.get::<_, i64>(0));
    let read = eventually("its sessions have ended", ask).await;
    assert!((1..1000).contains(&read), "{read}");
}
