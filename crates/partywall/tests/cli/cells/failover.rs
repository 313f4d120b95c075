//! A synchronous standby is promoted under load.

use partywall_embedded::{Installation, Options};
use partywall_store::connect;

use super::load::Load;
use super::{Account, count, settings};
use crate::support::{Serve, Signal, eventually, free_port, scratch_postgres};

#[tokio::test]
async fn serve_follows_a_promotion_and_no_acknowledged_event_is_missing() {
    let (first, second) = (free_port(), free_port());
    let primary = scratch_postgres(&settings(&[("synchronous_commit", "on")], Some(first))).await;
    let socket = primary.url("postgres", "postgres");
    let sql = connect(&socket).await.unwrap();
    sql.batch_execute("ALTER ROLE postgres PASSWORD 'secret'").await.unwrap();

    let (account, programs) =
        (Account::of(&sql).await, Installation::find(&Options::default()).await.unwrap());
    let data = account.path("standby");
    let copy =
        ["-d", &socket, "-D", &data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
    account.run(programs.program("pg_basebackup"), &copy);
    let mut standby = account.start_postgres(&programs, &data, second);
    sql.batch_execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await.unwrap();
    sql.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    let in_step = async || {
        (count(&sql, "pg_stat_replication WHERE sync_state = 'sync'").await == 1).then_some(())
    };
    eventually("the standby is synchronous", in_step).await;

    let url = format!(
        "postgres://postgres:secret@127.0.0.1:{first},127.0.0.1:{second}/postgres?target_session_attrs=read-write"
    );
    let mut serve = Serve::start(&["--database-url", &url]).await;
    let tenant = serve.only_tenant().await;
    let loads = [Load::start(&tenant, "one").await, Load::start(&tenant, "two").await];

    // A scratch server stops as in a crash: at once, and with no checkpoint.
    primary.stop().await;
    eventually("serve notices", async || {
        (serve.api.get("/healthz").await.status == 503).then_some(())
    })
    .await;
    let promoted =
        connect(&format!("postgres://postgres:secret@127.0.0.1:{second}/postgres")).await.unwrap();
    promoted.batch_execute("SELECT pg_promote()").await.unwrap();

    for load in loads {
        let failures = load.finish().await.failures;
        assert!(failures.iter().all(|problem| problem.contains("\"status\":503")), "{failures:?}");
    }
    serve.operator.get("/v1/tenants").await.expect(200);
    assert!(serve.process.finished().is_none());
    standby.stop(Signal::SIGQUIT).await;
}
