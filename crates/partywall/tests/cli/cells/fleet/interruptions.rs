//! Moves that are killed, fail or are abandoned. At no moment do two cells take the tenant's writes.

use std::time::Duration;

use serde_json::json;
use tokio_postgres::Client;

use super::{Fleet, takes_writes};
use crate::cells::load::Load;
use crate::cells::{count, furnish, printed, refused, rows_of};
use crate::support::{Process, Serve, Signal, eventually};

/// Runs the move until it must write to `table` in `cell`, and keeps it waiting there until the client is dropped.
async fn held_at(fleet: &Fleet<2>, tenant: &str, cell: &Serve, table: &str) -> (Process, Client) {
    let (holder, watcher) = (cell.sql().await, cell.sql().await);
    holder.batch_execute(&format!("BEGIN; LOCK {table} IN SHARE MODE")).await.unwrap();
    let mut mover = Process::spawn(&mut fleet.command(&["tenant", "move", tenant, "--to", "b"]));
    let waiting = format!("pg_locks WHERE NOT granted AND relation = '{table}'::regclass");
    eventually(&format!("the move waits for {table}"), async || {
        assert!(mover.finished().is_none(), "the move ended");
        (count(&watcher, &waiting).await > 0).then_some(())
    })
    .await;
    (mover, holder)
}

async fn killed_at(fleet: &Fleet<2>, tenant: &str, cell: &Serve, table: &str) {
    let (mut mover, holder) = held_at(fleet, tenant, cell, table).await;
    let is_running =
        async || cell.operator.items("/v1/moves").await.iter().any(|it| it["running"] == true);
    let is_open =
        cell.operator.items("/v1/moves").await.iter().any(|it| it["finished_at"].is_null());
    assert_eq!(is_running().await, is_open);
    mover.stop(Signal::SIGKILL).await;
    eventually("the move shows as dead", async || (!is_running().await).then_some(())).await;
    let watcher = cell.sql().await;
    let waiting = format!("pg_locks WHERE NOT granted AND relation = '{table}'::regclass");
    eventually("its session ends", async || (count(&watcher, &waiting).await == 0).then_some(()))
        .await;
    holder.batch_execute("COMMIT").await.unwrap();
}

async fn writable(fleet: &Fleet<2>, tenant: &str) -> [bool; 2] {
    // The target is asked first: if it takes writes, the source must have stopped before.
    let in_target = takes_writes(&fleet.cells[1], tenant).await;
    [takes_writes(&fleet.cells[0], tenant).await, in_target]
}

#[tokio::test]
async fn a_move_resumes_after_kill_at_each_of_its_steps() {
    let mut fleet = Fleet::<2>::embedded().await;
    let tenant = fleet.cells[0].tenant("acme").await;
    let id = &*tenant.id;
    for (cell, table) in [
        (1, "tenancy.absences"),
        (1, "identity.carried_keys"),
        (0, "policy.grants"),
        (0, "tenancy.absences"),
    ] {
        killed_at(&fleet, id, &fleet.cells[cell], table).await;
        assert_eq!(writable(&fleet, id).await, [true, false], "killed at {table}");
    }
    // Each start proves the schema, now with a move's objects in it, and the database gets a new address.
    for cell in &mut fleet.cells {
        cell.restart().await;
    }
    let [a, b] = &fleet.cells;
    let load = Load::start(&tenant, "flow").await;
    assert_eq!(printed(fleet.run(&["fleet", "status"]).await, 0)["moves"][0]["phase"], "copying");
    refused(a.command(&["sweep", "events", "--tenant", id, "--policy", "p"]), "is moving");
    refused(
        a.command(&["tenant", "offboard", id, "--confirm", id, "--policy", "p", "--no-export"]),
        "is moving",
    );

    killed_at(&fleet, id, b, "tenancy.tenants").await;
    assert_eq!(writable(&fleet, id).await, [false, false]);
    a.operator
        .post(&format!("/v1/tenants/{id}/credentials"), json!({"role": "admin"}))
        .await
        .problem(503);
    refused(fleet.run(&["tenant", "move", id, "--to", "b", "--abandon"]).await, "has not switched");
    for (cell, table) in [(a, "retention.erasures"), (a, "tenancy.moves"), (b, "tenancy.moves")] {
        killed_at(&fleet, id, cell, table).await;
        assert_eq!(writable(&fleet, id).await, [false, true], "killed at {table}");
    }
    assert_eq!(fleet.move_to(id, "b").await["number"], 1);
    load.finish().await;
    assert_eq!(rows_of(&a.sql().await, id).await, [].into());
    fleet.assert_nothing_is_left_of_replication().await;
}

#[tokio::test]
async fn a_move_that_is_killed_ever_later_still_arrives() {
    let fleet = Fleet::<2>::start().await;
    let tenant = fleet.cells[0].tenant("acme").await;
    let load = Load::start(&tenant, "flow").await;
    let mut allowed = Duration::from_millis(40);
    loop {
        let mut mover =
            Process::spawn(&mut fleet.command(&["tenant", "move", &tenant.id, "--to", "b"]));
        tokio::time::sleep(allowed).await;
        let ended = mover.stop(Signal::SIGKILL).await;
        assert_ne!(writable(&fleet, &tenant.id).await, [true, true]);
        match ended.status {
            0 => break,
            -1 => allowed = allowed.mul_f64(1.2),
            _ => panic!("{ended:#?}"),
        }
    }
    load.finish().await;
    fleet.assert_nothing_is_left_of_replication().await;
}

/// A resumed move meets such errors when its target has a backlog and runs out of replication origins.
#[tokio::test]
async fn a_move_outlasts_copies_that_fail_at_first() {
    let fleet = Fleet::<2>::tuned(&[], &[("wal_retrieve_retry_interval", "200ms")]).await;
    let tenant = fleet.cells[0].tenant("acme").await;
    let target = fleet.cells[1].sql().await;
    let failing = "
        CREATE SEQUENCE public.tries;
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('public.tries') <= 6 THEN RAISE 'not yet'; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER fail BEFORE INSERT ON identity.credentials FOR EACH ROW EXECUTE FUNCTION fail();
        ALTER TABLE identity.credentials ENABLE REPLICA TRIGGER fail;
        CREATE TRIGGER fail BEFORE INSERT ON audit.records FOR EACH ROW EXECUTE FUNCTION fail();
        ALTER TABLE audit.records ENABLE REPLICA TRIGGER fail";
    target.batch_execute(failing).await.unwrap();
    assert_eq!(fleet.move_to(&tenant.id, "b").await["phase"], "done");
    assert_eq!(count(&target, "public.tries WHERE last_value > 6").await, 1);
    fleet.assert_nothing_is_left_of_replication().await;
}

#[tokio::test]
async fn copies_that_differ_stop_the_move_and_the_tenant_stays() {
    let fleet = Fleet::<2>::start().await;
    let [a, b] = &fleet.cells;
    let tenant = a.tenant("acme").await;
    furnish(a, &tenant, "mark").await;
    let (id, target) = (&*tenant.id, b.sql().await);
    let moving = ["tenant", "move", id, "--to", "b"];
    killed_at(&fleet, id, a, "tenancy.absences").await;
    target
        .batch_execute("UPDATE runtime.events SET source = 'damaged' WHERE sequence = 2")
        .await
        .unwrap();
    refused(fleet.run(&moving).await, "the two copies of runtime.events differ");
    fleet.assert_nothing_is_left_of_replication().await;

    // Damage after the first comparison, done as the mark before the second fence arrives.
    let damage = "
        CREATE FUNCTION damage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'COMMIT; SET enable_seqscan%') THEN
                UPDATE runtime.tasks SET error = 'damaged';
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER damage BEFORE UPDATE ON tenancy.counters FOR EACH ROW EXECUTE FUNCTION damage();
        ALTER TABLE tenancy.counters ENABLE REPLICA TRIGGER damage";
    target.batch_execute(damage).await.unwrap();
    refused(fleet.run(&moving).await, "the two copies of runtime.tasks differ");
    assert_eq!(writable(&fleet, id).await, [true, false]);
    assert_eq!(rows_of(&target, id).await, [].into());
    fleet.assert_nothing_is_left_of_replication().await;
}

#[tokio::test]
async fn a_move_can_be_abandoned_while_its_target_is_down() {
    let mut fleet = Fleet::<2>::embedded().await;
    let tenant = fleet.cells[0].tenant("acme").await;
    let abandon = ["tenant", "move", &tenant.id, "--to", "b", "--abandon"];
    killed_at(&fleet, &tenant.id, &fleet.cells[0], "tenancy.absences").await;
    fleet.cells[1].stop(Signal::SIGTERM).await;
    refused(fleet.run(&abandon).await, "may keep a partial copy");
    assert_eq!(count(&fleet.cells[0].sql().await, "pg_replication_slots").await, 0);
    assert!(takes_writes(&fleet.cells[0], &tenant.id).await);

    fleet.cells[1].restart().await;
    printed(fleet.run(&abandon).await, 0);
    assert_eq!(rows_of(&fleet.cells[1].sql().await, &tenant.id).await, [].into());
    fleet.assert_nothing_is_left_of_replication().await;
    assert_eq!(fleet.move_to(&tenant.id, "b").await["number"], 2);
}

#[tokio::test]
async fn the_fence_refuses_a_snapshot_that_could_miss_it() {
    let serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("acme").await, serve.sql().await);
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SET ROLE partywall_app; SET app.tenant_id = '{}'",
        tenant.id
    );
    sql.batch_execute(&begin).await.unwrap();
    let error = sql.batch_execute("UPDATE tenancy.counters SET value = value").await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("READ COMMITTED"));
}
