//! A replica that has stopped, and a database that has gone back in time.

use futures_util::future::join_all;
use serde_json::json;
use tokio_postgres::Client;

use super::quickly;
use crate::control::{decide, event, one_task, step, submit};
use crate::support::{Api, Reply, Serve, Signal, eventually, text};

async fn deliver(api: &Api) -> Reply {
    api.post("/v1/events", json!({"events": [event("flow", json!(1))]})).await
}

async fn deliver_at_last(api: &Api) {
    eventually("a delivery succeeds", async || (deliver(api).await.status == 200).then_some(()))
        .await;
}

/// Stops the replica while `work` waits for rows that `lock` holds, and then lets its transactions have them.
async fn stop_during<T>(
    replica: &mut Serve,
    sql: &Client,
    lock: &str,
    waiters: usize,
    work: impl Future<Output = T>,
) {
    const WAITING: &str = "SELECT FROM pg_locks WHERE NOT granted";
    sql.batch_execute(&format!("BEGIN; {lock}")).await.unwrap();
    let waiting = eventually("the replica waits", async || {
        (sql.query(WAITING, &[]).await.unwrap().len() >= waiters).then_some(())
    });
    let mut work = std::pin::pin!(work);
    tokio::select! {
        _ = &mut work => panic!("the work did not wait"),
        () = waiting => replica.process.signal(Signal::SIGSTOP),
    }
    sql.batch_execute("COMMIT").await.unwrap();
}

#[tokio::test]
async fn a_stopped_replica_holds_up_only_the_tenants_that_it_was_writing_and_not_for_long() {
    let serve = Serve::pooled().await;
    let (mut stopped, sql) = (serve.replica().await, serve.sql().await);
    let (a, b, quiet) =
        (serve.tenant("a").await, serve.tenant("b").await, serve.tenant("quiet").await);
    let planes = [&a.data_plane, &b.data_plane];
    join_all(planes.map(deliver_at_last)).await;

    let there = planes.map(|api| api.at(stopped.url()));
    let writes = join_all(there.iter().cycle().take(6).map(deliver_at_last));
    let lock = "SELECT FROM tenancy.counters WHERE stream = 'events' FOR UPDATE";
    stop_during(&mut stopped, &sql, lock, 6, writes).await;
    let involved = join_all(planes.into_iter().cycle().take(24).map(deliver_at_last));
    let uninvolved = async {
        for _ in 0..20 {
            serve.api.get("/healthz").await.expect(200);
            submit(&quiet.member, one_task()).await;
        }
    };
    quickly(async { tokio::join!(involved, uninvolved) }).await;
    stopped.process.signal(Signal::SIGCONT);

    let (operator, path) = (stopped.operator.clone(), format!("/v1/tenants/{}/sweeps", a.id));
    let sweep = operator.post(&path, json!({"dataset": "events", "policy_reference": "ticket"}));
    let idle = "SELECT FROM pg_stat_activity WHERE usename = 'partywall_app' AND state <> 'idle'";
    eventually("the writes end", async || {
        sql.query(idle, &[]).await.unwrap().is_empty().then_some(())
    })
    .await;
    stop_during(&mut stopped, &sql, "SELECT FROM runtime.events FOR UPDATE", 1, sweep).await;
    quickly(deliver_at_last(&a.data_plane)).await;
}

#[tokio::test]
async fn nothing_that_was_cached_outlives_a_restore() {
    const BACK_UP: &str = "
        CREATE TEMP TABLE old_tenants AS TABLE tenancy.tenants;
        CREATE TEMP TABLE old_policies AS TABLE policy.policies;
        CREATE TEMP TABLE old_credentials AS TABLE identity.credentials";
    const RESTORE: &str = "
        UPDATE tenancy.tenants SET revision = (SELECT revision FROM old_tenants);
        DELETE FROM policy.policies; INSERT INTO policy.policies TABLE old_policies;
        DELETE FROM identity.credentials; INSERT INTO identity.credentials TABLE old_credentials";
    let serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("a").await, serve.sql().await);
    let admin = &tenant.admin;
    let issued = admin.post("/v1/credentials", json!({"role": "member"})).await.expect(201);
    let member = admin.with_token(&text(&issued["token"]));
    let store = async |effect| {
        let cedar = format!(r#"{effect} (principal, action == Action::"step", resource);"#);
        admin.put("/v1/policies/p", json!({"cedar": cedar})).await.expect(200);
    };
    let verdict =
        async || decide(&tenant.data_plane, &step("x", json!({}))).await["decision"].take();
    sql.batch_execute(BACK_UP).await.unwrap();

    store("permit").await;
    assert_eq!(verdict().await, "allow");
    sql.batch_execute(RESTORE).await.unwrap();
    store("forbid").await;
    assert_eq!(verdict().await, "deny");

    member.get("/v1/identity").await.expect(200);
    sql.batch_execute(RESTORE).await.unwrap();
    admin.delete(&format!("/v1/credentials/{}", text(&issued["id"]))).await.expect(204);
    member.get("/v1/identity").await.problem(401);

    sql.batch_execute(RESTORE).await.unwrap();
    let later = serve.credential(&tenant.id, json!({"role": "member"})).await;
    later.get("/v1/identity").await.expect(200);
    sql.batch_execute(RESTORE).await.unwrap();
    later.get("/v1/identity").await.problem(401);
}
