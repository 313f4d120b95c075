//! Offboarding, and what `erasure verify` takes for erased.

use std::path::Path;

use serde_json::{Value, json};

use super::{Account, count, furnish, holding, offboard, printed, refused, rows_of, settings};
use crate::support::{Serve, free_port, scratch_postgres, text};

const MARK: &str = "zebra7q";

fn verify(serve: &Serve, tenant: &str, args: &[&str]) -> Value {
    let finished =
        serve.command(&[&["erasure", "verify", tenant, "--format", "json"], args].concat());
    let status = i32::from(!finished.stdout.contains(r#""verdict": "erased""#));
    printed(finished, status)
}

#[tokio::test]
async fn offboarding_needs_confirmation_and_a_finished_export_and_leaves_a_tombstone() {
    let serve = Serve::on_scratch(&["--no-sign-in-links"]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    furnish(&serve, &tenant, MARK).await;
    let (id, file) = (&*tenant.id, format!("{}/export", serve.data_dir().display()));
    let offboard = |confirm, file| {
        serve.command(&[
            "tenant",
            "offboard",
            id,
            "--policy",
            "ticket-7",
            "--confirm",
            confirm,
            "--export",
            file,
        ])
    };
    refused(serve.command(&["erasure", "verify", id]), "has not been offboarded");
    refused(offboard("yes", &file), "nothing was done");
    let unwritable = format!("{file}/no/such/folder");
    refused(offboard(id, &unwritable), "nothing was deleted");
    tenant.admin.put("/v1/retention/audit", json!({"days": 900})).await.expect(200);

    let earlier = format!("{file}-earlier");
    let link = serve.data_dir().join("current");
    std::os::unix::fs::symlink(serve.data_dir(), &link).unwrap();
    let linked = link.join("export-earlier");
    printed(serve.command(&["tenant", "export", id, linked.to_str().unwrap()]), 0);
    std::fs::remove_file(link).unwrap();
    let rows: usize = rows_of(&sql, id).await.values().map(Vec::len).sum();
    assert!(
        printed(offboard(id, &file), 0).as_str().unwrap().contains("deleted, recoverable until")
    );
    assert_eq!(std::fs::read_to_string(&file).unwrap().lines().count(), rows + 2);
    assert_eq!(rows_of(&sql, id).await, [].into());
    tenant.admin.get("/v1/events").await.problem(410);
    refused(serve.command(&["tenant", "import", &file]), "never used twice");

    assert_eq!(verify(&serve, id, &["--scrub"])["recoverable_until"], Value::Null);
    printed(serve.command(&["retention", "backups", "--days", "7"]), 0);
    let open_ended = verify(&serve, id, &[]);
    assert!(open_ended["places"].as_array().unwrap().iter().any(|it| it["until"].is_string()));
    assert_eq!(open_ended["recoverable_until"], Value::Null, "the files have no end");
    printed(serve.command(&["retention", "backups", "--none", "--earlier-gone"]), 0);
    assert_eq!(
        holding(&verify(&serve, id, &[])),
        [&file, &earlier].map(|it| format!("export: hand {it} over, and remove it"))
    );
    std::fs::remove_file(&file).unwrap();
    let draft = format!("{earlier}.partial-1");
    std::fs::rename(&earlier, &draft).unwrap();
    assert_eq!(holding(&verify(&serve, id, &[])), [format!("export: remove {draft}")]);
    std::fs::remove_file(&draft).unwrap();
    let erased = verify(&serve, id, &[]);
    assert_eq!(
        (&erased["verdict"], &erased["policy_reference"]),
        (&json!("erased"), &json!("ticket-7"))
    );
    assert_eq!(serve.operator.items("/v1/erasures").await, [erased]);

    let unscrubbed =
        r#"UPDATE retention.erasures SET findings = '{"verdict": "erased", "places": []}'"#;
    sql.batch_execute(unscrubbed).await.unwrap();
    assert_eq!(serve.operator.items("/v1/erasures").await[0]["verdict"], "deleted");
}

#[tokio::test]
async fn it_is_not_erased_while_any_query_or_restore_could_find_it() {
    let serve = Serve::on_scratch(&[]).await;
    let (tenant, sql, reader) = (serve.only_tenant().await, serve.sql().await, serve.sql().await);
    let id = &*tenant.id;
    furnish(&serve, &tenant, MARK).await;
    let copies = "
        ANALYZE;
        CREATE MATERIALIZED VIEW report AS SELECT tenant_id, correlation_id FROM runtime.events;
        CREATE TABLE spare AS SELECT to_jsonb(t) AS tenant FROM tenancy.tenants t;
        CREATE SCHEMA x;
        CREATE TABLE x.bytes AS SELECT convert_to('/' || upper(tenant_id), 'utf8') FROM tenancy.tenants;
        CREATE TABLE x.nested AS SELECT NULL::text AS tenant_id, to_jsonb('key:' || tenant_id) FROM tenancy.tenants;
        CREATE TABLE x.upper AS SELECT upper(tenant_id) AS tenant_id FROM tenancy.tenants;
        SELECT pg_create_physical_replication_slot('lagging', true)";
    sql.batch_execute(copies).await.unwrap();
    let sampled = format!("pg_statistic WHERE concat(stavalues1, stavalues2) LIKE '%{MARK}%'");
    assert_ne!(count(&sql, &sampled).await, 0);
    reader.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await.unwrap();

    let held = holding(&offboard(&serve, id)).join("\n");
    for expected in [
        "the open transaction",
        "public.report, public.spare, x.bytes, x.nested, x.upper",
        "the slot lagging",
        "backups: not declared",
    ] {
        assert!(held.contains(expected), "{expected} is not in {held}");
    }
    assert_eq!(count(&sql, &sampled).await, 0);
    assert_eq!(
        count(&reader, "runtime.events").await,
        5,
        "the old transaction really does see them"
    );
    reader.batch_execute("COMMIT").await.unwrap();
    sql.batch_execute(
        "ANALYZE report; REFRESH MATERIALIZED VIEW report; DROP TABLE spare; DROP SCHEMA x CASCADE",
    )
    .await
    .unwrap();
    sql.batch_execute("SELECT pg_drop_replication_slot('lagging')").await.unwrap();
    printed(serve.command(&["retention", "backups", "--none"]), 0);
    let held = holding(&verify(&serve, id, &["--scrub"]));
    assert_eq!(held[0], "planner statistics: may be read from public.report");
    assert!(matches!(&held[1..], [bytes] if bytes.contains("clear the places above")), "{held:?}");
    sql.batch_execute("DROP MATERIALIZED VIEW report").await.unwrap();

    printed(serve.command(&["retention", "backups", "--days", "7"]), 0);
    let now = async || text(&sql.query_one_scalar("SELECT to_json(now())", &[]).await.unwrap());
    let before_scrub = now().await;
    let unscrubbed = verify(&serve, id, &["--oldest-backup", &before_scrub]);
    assert_eq!((holding(&unscrubbed).len(), &unscrubbed["recoverable_until"]), (2, &Value::Null));
    verify(&serve, id, &["--scrub"]);
    let due = "SELECT to_char((scrubbed_at + interval '168 hours') AT TIME ZONE 'UTC', 'YYYY-MM-DD') FROM retention.erasures";
    let due: String = sql.query_one_scalar(due, &[]).await.unwrap();
    let said = printed(serve.command(&["erasure", "verify", id]), 1);
    assert!(
        said.as_str().unwrap().contains(&format!("deleted, recoverable until {due}")),
        "{said}"
    );
    for (time, why) in
        [(&*before_scrub, "not after the scrub"), ("2999-01-01T00:00:00Z", "in the future")]
    {
        assert!(holding(&verify(&serve, id, &["--oldest-backup", time]))[0].contains(why));
    }
    assert_eq!(
        verify(&serve, id, &["--scrub", "--oldest-backup", &now().await])["verdict"],
        "erased"
    );

    printed(serve.command(&["retention", "backups", "--none"]), 0);
    assert!(holding(&verify(&serve, id, &[]))[0].starts_with("earlier backups"));
    printed(serve.command(&["retention", "backups", "--none", "--earlier-gone"]), 0);
    assert_eq!(verify(&serve, id, &[])["verdict"], "erased");
}

fn files_with_mark(folder: &Path, found: &mut Vec<String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files_with_mark(&path, found);
        } else if std::fs::read(&path)
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(MARK))
        {
            found.push(path.display().to_string());
        }
    }
}

#[tokio::test]
async fn scrub_clears_the_dead_bytes_from_every_file_and_is_recorded() {
    let serve = Serve::on_scratch(&[]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    furnish(&serve, &tenant, MARK).await;
    let copy = "CREATE TABLE copied AS SELECT tenant_id, correlation_id FROM runtime.events";
    sql.batch_execute(&format!("{copy}; DELETE FROM copied; ANALYZE; CHECKPOINT")).await.unwrap();
    printed(serve.command(&["retention", "backups", "--none"]), 0);
    let data = Account::of(&sql).await.data;
    let marked = || {
        let mut found = Vec::new();
        files_with_mark(&data, &mut found);
        found
    };
    assert_eq!(offboard(&serve, &tenant.id)["scrubbed_at"], Value::Null);
    for part in ["/base/", "/pg_wal/"] {
        assert!(marked().iter().any(|file| file.contains(part)), "a delete leaves bytes in {part}");
    }
    let left = holding(&verify(&serve, &tenant.id, &[]));
    assert!(matches!(&left[..], [only] if only.ends_with("--scrub`")), "{left:?}");
    let erased = verify(&serve, &tenant.id, &["--scrub"]);
    assert!(erased["verdict"] == "erased" && erased["scrubbed_at"].is_string());
    assert_eq!(marked(), [""; 0]);
    assert_eq!(count(&sql, "pg_file_settings WHERE name = 'wal_recycle'").await, 0);
}

#[cfg(feature = "fleet")]
#[tokio::test]
async fn the_neighbour_the_sweeps_and_the_bill_stay_and_the_id_is_never_used_again() {
    let serve = Serve::pooled().await;
    let (tenant, neighbour, sql) =
        (serve.tenant("a").await, serve.tenant("b").await, serve.sql().await);
    furnish(&serve, &tenant, MARK).await;
    furnish(&serve, &neighbour, "theirs").await;
    let theirs = rows_of(&sql, &neighbour.id).await;
    let sweep = ["sweep", "audit", "--tenant", &tenant.id, "--policy", "LEGAL-1"];
    printed(serve.command(&sweep), 0);
    printed(serve.command(&["retention", "backups", "--none"]), 0);
    let month: String = sql
        .query_one_scalar("SELECT to_char(min(day), 'YYYY-MM') FROM metering.usage", &[])
        .await
        .unwrap();
    let records = async || {
        let bill = serve.operator.get(&format!("/v1/billing?month={month}")).await.text;
        (serve.operator.items("/v1/sweeps").await, bill)
    };
    let (sweeps, bill) = records().await;
    assert!(sweeps[0]["identifiers"][0].is_string() && bill.contains(&format!("{},a,", tenant.id)));

    offboard(&serve, &tenant.id);
    assert_eq!(verify(&serve, &tenant.id, &["--scrub"])["verdict"], "erased");
    assert_eq!(records().await, (sweeps, bill.replace(",a,", ",,")));
    assert_eq!(rows_of(&sql, &neighbour.id).await, theirs);
    refused(serve.command(&["tenant", "create", "again", "--id", &tenant.id]), "never used again");
}

#[tokio::test]
async fn an_administrator_who_is_no_superuser_can_offboard_but_not_verify() {
    let port = free_port();
    let postgres = scratch_postgres(&settings(&[], Some(port))).await;
    let setup = partywall_store::connect(&postgres.url("postgres", "postgres")).await.unwrap();
    setup.batch_execute("CREATE ROLE managed LOGIN CREATEROLE PASSWORD 'secret'").await.unwrap();
    setup.batch_execute("CREATE DATABASE app OWNER managed").await.unwrap();
    let serve = Serve::start(&[
        "--database-url",
        &format!("postgres://managed:secret@127.0.0.1:{port}/app"),
    ])
    .await;
    let tenant = serve.only_tenant().await;
    furnish(&serve, &tenant, MARK).await;
    let file = format!("{}/export", serve.data_dir().display());
    printed(serve.command(&["tenant", "export", &tenant.id, &file]), 0);
    assert!(std::fs::read_to_string(file).unwrap().contains(MARK));

    assert_eq!(offboard(&serve, &tenant.id)["verdict"], "deleted");
    let sql = partywall_store::connect(&postgres.url("postgres", "app")).await.unwrap();
    assert_eq!(rows_of(&sql, &tenant.id).await, [].into());
    refused(serve.command(&["erasure", "verify", &tenant.id]), "needs a superuser");
}
