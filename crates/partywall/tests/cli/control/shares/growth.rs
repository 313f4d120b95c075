//! Work that must grow no faster than the rows. It is counted in rows that the database read, which no load changes.

use serde_json::{Value, json};
use tokio_postgres::Client;

use super::{bulk, quickly};
use crate::control::event;
use crate::support::{Serve, eventually};

const ROWS: i32 = 2000;
const READ: &str = "
    SELECT pg_stat_get_tuples_returned($1::text::regclass)
           + (SELECT sum(pg_stat_get_tuples_returned(indexrelid))::bigint FROM pg_index WHERE indrelid = $1::text::regclass)";

/// A session reports what it has read when it ends.
async fn end_sessions(sql: &Client) {
    const END: &str =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename LIKE 'partywall%'";
    eventually("the sessions end", async || {
        sql.query(END, &[]).await.unwrap().is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_page_reads_only_its_own_rows_whatever_the_statistics_say() {
    let serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("a").await, bulk(&serve).await);
    sql.batch_execute("ALTER SYSTEM SET autovacuum = off").await.unwrap();
    sql.batch_execute("SELECT pg_reload_conf(); SET track_counts = off").await.unwrap();
    let fill = "SELECT path, source::text FROM pg_temp.fill_lists($1, $2)";
    let lists = sql.query(fill, &[&tenant.id, &ROWS]).await.unwrap();
    let lists: Vec<(String, String)> = lists.iter().map(|it| (it.get(0), it.get(1))).collect();
    for (path, _) in &lists {
        let items = tenant.admin.items(&format!("{path}?limit=50")).await;
        assert!((0..20).contains(&(items.len() as i32 - ROWS)), "{path}: {}", items.len());
    }
    let export = quickly(tenant.admin.get("/v1/audit/export")).await;
    assert_eq!(export.text.lines().count(), ROWS as usize + 5);
    end_sessions(&sql).await;
    for (path, table) in &lists {
        let read: i64 = sql.query_one(READ, &[table]).await.unwrap().get(0);
        assert!((1..6).contains(&(read / i64::from(ROWS))), "{path} read {read} rows of {table}");
    }
}

#[tokio::test]
async fn a_page_starts_no_parallel_workers() {
    // A parallel plan may not change a setting. The costs make a small table look like a large one.
    const NOT_IN_PARALLEL: &str = "
        CREATE FUNCTION public.alone() RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql
            AS $$ BEGIN RETURN set_config('test.alone', 'yes', true) = 'yes'; END $$;
        CREATE POLICY alone ON policy.approvals AS RESTRICTIVE USING (public.alone());
        ALTER ROLE ALL SET parallel_setup_cost = 0; ALTER ROLE ALL SET parallel_tuple_cost = 0;
        ALTER ROLE ALL SET min_parallel_index_scan_size = 0; ALTER ROLE ALL SET min_parallel_table_scan_size = 0;
        ANALYZE";
    let serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("a").await, bulk(&serve).await);
    sql.execute("SELECT pg_temp.add_history($1, $2, '0')", &[&tenant.id, &ROWS]).await.unwrap();
    sql.batch_execute(NOT_IN_PARALLEL).await.unwrap();
    end_sessions(&sql).await;
    assert_eq!(tenant.admin.items("/v1/approvals").await.len(), ROWS as usize);
}

#[tokio::test]
async fn an_expiry_reads_each_row_once_for_a_tenant_that_the_statistics_have_not_seen() {
    const ADD: &str = "SELECT pg_temp.add_graphs($1, $2, 1, $3::text::interval)";
    let serve = Serve::pooled().await;
    let (known, unseen, sql) =
        (serve.tenant("a").await, serve.tenant("b").await, bulk(&serve).await);
    sql.batch_execute("ALTER SYSTEM SET autovacuum = off").await.unwrap();
    sql.batch_execute("SELECT pg_reload_conf(); SET track_counts = off").await.unwrap();
    sql.execute(ADD, &[&known.id, &ROWS, &"0"]).await.unwrap();
    // In a large table the cascade's index comes to be a level taller than the primary key's.
    let taller =
        "ALTER INDEX runtime.executions_tenant_id_task_id_attempt_idx SET (fillfactor = 10);
        REINDEX TABLE runtime.executions; ANALYZE";
    sql.batch_execute(taller).await.unwrap();
    sql.execute(ADD, &[&unseen.id, &ROWS, &"500 days"]).await.unwrap();

    assert_eq!(serve.operator.post("/v1/expiry", json!({})).await.expect(200)["removed"], ROWS);
    end_sessions(&sql).await;
    for table in ["runtime.tasks", "runtime.executions"] {
        let read: i64 = sql.query_one(READ, &[&table]).await.unwrap().get(0);
        assert!((1..5).contains(&(read / i64::from(ROWS))), "read {read} rows of {table}");
    }
}

#[tokio::test]
async fn an_expiry_goes_in_small_batches_holds_up_no_delivery_and_says_what_it_left() {
    const REFUSE: &str = "
        CREATE FUNCTION public.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused'; END $$;
        CREATE TRIGGER refuse BEFORE DELETE ON runtime.task_graphs FOR EACH ROW
            WHEN (OLD.created_at > now() - interval '45 days') EXECUTE FUNCTION public.refuse()";
    let serve = Serve::pooled().await;
    let (tenant, sql) = (serve.tenant("a").await, bulk(&serve).await);
    let graphs = "SELECT pg_temp.add_graphs($1, 6, 1000, '50 days'), pg_temp.add_graphs($1, 1, 1, '40 days')";
    sql.execute(graphs, &[&tenant.id]).await.unwrap();
    let left = async || sql.query("SELECT FROM runtime.task_graphs", &[]).await.unwrap().len();

    sql.batch_execute(&format!("{REFUSE}; BEGIN; SELECT FROM runtime.task_graphs FOR UPDATE"))
        .await
        .unwrap();
    let mut expiry = Box::pin(serve.operator.post("/v1/expiry", json!({})));
    let delivery = async {
        let waiting = "SELECT FROM pg_locks WHERE NOT granted";
        eventually("the expiry waits", async || sql.query(waiting, &[]).await.unwrap().pop()).await;
        let batch = json!({"events": [event("flow", json!(1))]});
        quickly(tenant.data_plane.post("/v1/events", batch)).await.expect(200);
        sql.batch_execute("COMMIT").await.unwrap();
    };
    let first = tokio::join!(&mut expiry, delivery).0.expect(200);
    let second = serve.command(&["retention", "expire", "--format", "json"]);
    assert_eq!(second.status, 1, "{second:?}");
    let second: Value = serde_json::from_str(&second.stdout).unwrap();
    assert_eq!(second["postponed"], json!([tenant.id]));
    let removed = first["removed"].as_u64().unwrap() + second["removed"].as_u64().unwrap();
    assert_eq!((removed, left().await), (6, 1));
    let batches = tenant.admin.items("/v1/audit?action=retention.expire").await;
    let is_small = |it: &Value| it["detail"]["removed"].as_u64().unwrap() <= 2;
    assert!(!batches.is_empty() && batches.iter().all(is_small), "{batches:?}");

    sql.batch_execute("DROP FUNCTION public.refuse CASCADE").await.unwrap();
    assert_eq!((serve.command(&["retention", "expire"]).status, left().await), (0, 0));
}
