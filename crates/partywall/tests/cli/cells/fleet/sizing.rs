//! A cell that is filled to its size, and what its tenants' rows take on disk.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::Fleet;
use crate::cells::{count, printed};
use crate::control::{claim, event, submit};

/// `PARTYWALL_CELL_TENANTS=500 scripts/test a_full_cell -- --nocapture` runs it larger, and prints the figures.
#[tokio::test]
async fn a_full_cell_lists_and_expires_every_tenant() {
    let tenants: i64 = std::env::var("PARTYWALL_CELL_TENANTS").map_or(20, |it| it.parse().unwrap());
    let fleet = Fleet::<1>::start().await;
    fleet.declare([&format!("max_tenants = {tenants}")]);
    printed(fleet.run(&["fleet", "apply"]).await, 0);
    let ([cell], items) = (&fleet.cells, tenants * 5);
    let sql = cell.sql().await;
    let size = async |tables: &str| {
        let sum = format!(
            "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables WHERE relname ~ '{tables}'"
        );
        sql.query_one_scalar::<i64, _>(&sum, &[]).await.unwrap()
    };
    // Processor time of the tenants' sessions, which other work on the machine hardly changes. Only Linux tells it.
    let microseconds = async || {
        let sessions = "SELECT pid FROM pg_stat_activity WHERE usename = 'partywall_app'";
        let spent = |pid: i32| -> Option<i64> {
            std::fs::read_to_string(format!("/proc/{pid}/schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse()
                .ok()
        };
        let pids: Vec<i32> = sql.query_scalar(sessions, &[]).await.unwrap();
        pids.into_iter().filter_map(spent).sum::<i64>() / 1000
    };
    let busy = cell.tenant("busy").await;

    let empty = size("").await;
    let create =
        async |_| cell.operator.post("/v1/tenants", json!({"name": "tenant"})).await.status;
    let statuses: Vec<u16> =
        stream::iter(0..tenants).map(create).buffer_unordered(4).collect().await;
    assert_eq!(statuses.iter().filter(|status| **status != 201).collect::<Vec<_>>(), [&409]);
    let (with_tenants, at_rest) = (size("").await, microseconds().await);
    for flow in 0..items / 10 {
        let events: Vec<_> =
            (0..10).map(|n| event(&format!("flow-{flow}"), json!(format!("{n:0198}")))).collect();
        busy.data_plane.post("/v1/events", json!({"events": events})).await.expect(200);
    }
    let (with_events, after_events) = (size("").await, microseconds().await);
    for _ in 0..items / 10 {
        submit(
            &busy.member,
            (0..10).map(|n| json!({"key": n.to_string(), "action": "work"})).collect(),
        )
        .await;
        let tasks = claim(&busy.data_plane, json!({"max_tasks": 10})).await;
        let done = tasks.iter().map(|it| json!({"task_id": it["task_id"], "lease_id": it["lease_id"], "outcome": "succeeded"}));
        busy.data_plane
            .post("/v1/tasks/complete", json!({"completions": done.collect::<Vec<_>>()}))
            .await
            .expect(200);
    }
    assert_eq!(count(&sql, "runtime.executions").await, items);
    let (with_tasks, after_tasks) = (size("").await, microseconds().await);
    let report = format!("/v1/data-planes/{}", uuid::Uuid::now_v7());
    for _ in 0..tenants {
        busy.data_plane.put(&report, json!({"name": "idle"})).await.expect(204);
    }
    let after_reports = microseconds().await;
    for _ in 0..tenants {
        busy.data_plane.get("/v1/audit/checkpoint").await.expect(200);
    }
    println!(
        "microseconds in PostgreSQL: {} an event, {} a task, {} an agent's report, {} a checkpoint",
        (after_events - at_rest) / items,
        (after_tasks - after_events) / items,
        (after_reports - after_tasks) / tenants,
        (microseconds().await - after_reports) / tenants
    );
    let (audit, records) = (size("^records$").await, count(&sql, "audit.records").await);

    let status = printed(fleet.run(&["fleet", "status"]).await, 0);
    assert_eq!(
        (status["tenants"].as_array().unwrap().len() as i64, &status["cells"][0]["free"]),
        (tenants, &json!(0))
    );
    let ageing = "
        UPDATE runtime.events SET received_at = now() - interval '31 days';
        UPDATE audit.records SET time = now() - interval '401 days' WHERE action = 'tenant.create'; ANALYZE";
    sql.batch_execute(ageing).await.unwrap();
    let started = Instant::now();
    // Without the helper's time limit, which a large run may exceed.
    let expiry = cell
        .operator
        .request(reqwest::Method::POST, "/v1/expiry")
        .timeout(std::time::Duration::from_secs(3600));
    assert_eq!(
        crate::support::Reply::to(expiry).await.expect(200),
        json!({"removed": items + tenants, "postponed": []})
    );
    println!(
        "bytes: {} a tenant, {} an event, {} a task, {} an audit record, {} a removed event's id; the expiry took {:.1?}",
        (with_tenants - empty) / tenants,
        (with_events - with_tenants) / items,
        (with_tasks - with_events) / items,
        audit / records,
        size("^removed_events$").await / items,
        started.elapsed()
    );
}
