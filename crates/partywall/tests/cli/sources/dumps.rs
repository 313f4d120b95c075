//! Real `pg_dump` output, live URLs and snapshots.

use std::process::Command;

use partywall_embedded::{Installation, Options, Server};

use super::{Project, Snapshot, load_sql};
use crate::support::finish;

const SCHEMA: &str = r"
    CREATE ROLE app;
    ALTER DATABASE postgres SET app.jwt_secret = 'hunter2';
    CREATE TABLE notes (tenant_id text NOT NULL, body text);
    INSERT INTO notes VALUES ('a', E'it''s;\n\\. :x ${y}');
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (tenant_id = current_setting('app.tenant_id'));
    GRANT SELECT ON notes TO app;";

#[tokio::test]
async fn every_dump_format_and_the_snapshot_say_what_the_live_database_says() {
    let installation = Installation::find(&Options::default()).await.unwrap();
    let server = Server::scratch(&installation).await.unwrap();
    let (client, connection) = server.config().connect(tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(SCHEMA).await.unwrap();
    let (project, url) = (Project::of(&[]), server.url("postgres", "postgres"));
    let live = project.load(&[&url]);
    assert_eq!(live.each("notes", "policies", "name"), ["own"]);
    assert_eq!(live.0["catalog"]["database"]["settings"]["app.jwt_secret"], "redacted");

    let dump = |program: &str, name: &str, flags: &[&str]| {
        let mut command = Command::new(installation.program(program));
        let dumped = finish(
            command.args(["--dbname", &url]).args(flags).arg("--file").arg(project.path(name)),
        );
        assert_eq!(dumped.status, 0, "{dumped:?}");
        project.load(&[name])
    };
    for format in ["plain", "custom", "directory", "tar"] {
        let loaded = dump("pg_dump", format, &["--format", format]);
        assert_eq!(loaded.relations(), live.relations(), "{format}");
        loaded.assumes("The role app is named but never created");
    }
    assert_eq!(dump("pg_dumpall", "cluster.sql", &["--clean"]).0["catalog"], live.0["catalog"]);
    dump("pg_dump", "bare.sql", &["--no-privileges", "--clean"]).assumes("The dump holds no GRANT");

    let piped = finish(
        project
            .command(&["snapshot", "-"])
            .stdin(std::fs::File::open(project.path("plain")).unwrap()),
    );
    assert_eq!(Snapshot::of(&piped).relations(), live.relations());
    assert_eq!(
        finish(&mut project.command(&["snapshot", &url, "--output", "saved.json"])).status,
        0
    );
    assert_eq!(project.load(&["saved.json"]), live);
}

#[test]
fn a_dump_leaves_no_setting_behind_for_the_next_file() {
    let dump = "\\restrict abc\n-- PostgreSQL database dump\nSET transaction_timeout = 0;\n\
        SELECT pg_catalog.set_config('search_path', '', false);\nCREATE TABLE public.a ();\n\\unrestrict abc\n";
    assert_eq!(
        Project::of(&[("1.sql", dump), ("2.sql", "CREATE TABLE b ();")]).load(&["."]).tables(),
        ["a", "b"]
    );
}

#[test]
fn an_old_dump_keeps_the_open_public_schema_of_its_day() {
    let loaded = load_sql("-- Dumped from database version 14.9\nCREATE TABLE public.t ();");
    let namespaces = loaded.0["catalog"]["namespaces"].as_array().unwrap();
    let grants =
        namespaces.iter().find(|it| it["name"] == "public").unwrap()["grants"].as_array().unwrap();
    assert!(
        grants
            .iter()
            .any(|it| it["grantee"] == "public" && it["privileges"].to_string().contains("CREATE"))
    );
}

#[test]
fn of_several_databases_the_fullest_or_the_named_one_is_examined() {
    let sql = "CREATE DATABASE big;\n\\c big\nCREATE TABLE a (); CREATE TABLE b ();\n\\c small\nCREATE TABLE c ();";
    let project = Project::of(&[("all.sql", sql)]);
    let fullest = project.load(&["all.sql"]);
    assert_eq!(fullest.tables(), ["a", "b"]);
    assert_eq!(fullest.places_skipped(), [":0 the database small"]);
    let chosen = project.load(&["all.sql", "--var", "database=small"]);
    assert_eq!((chosen.tables(), chosen.skipped().len()), (vec!["c"], 0));
    chosen.assumes("and not big");
}

#[test]
fn a_database_that_is_created_after_the_tables_is_another() {
    let sql =
        "CREATE TABLE t (); CREATE DATABASE other; REVOKE TEMPORARY ON DATABASE other FROM PUBLIC;";
    let database = |sql| {
        Project::of(&[("all.sql", sql)]).load(&["all.sql"]).0["catalog"]["database"]["grants"]
            .clone()
    };
    assert_eq!(database(sql), database("CREATE TABLE t ();"));
}

#[test]
fn a_user_that_one_file_connects_as_does_not_run_the_next() {
    let first = "CREATE ROLE web; GRANT CREATE ON SCHEMA public TO web;";
    let second = "\\c postgres web\nCREATE TABLE a ();";
    let project =
        Project::of(&[("1.sql", first), ("2.sql", second), ("3.sql", "CREATE TABLE b ();")]);
    let loaded = project.load(&["."]);
    assert_eq!(["a", "b"].map(|name| &loaded.table(name)["owner"]), ["web", "postgres"]);
}

#[test]
fn files_as_windows_saves_them_read_like_clean_ones() {
    let clean = "-- café\nCREATE TABLE café (a text DEFAULT 'x\ny');\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let project = Project::of(&[("clean.sql", clean), ("bom.sql", &windows)]);
    project
        .write("utf16.sql", &windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let expected = project.load(&["clean.sql"]);
    assert_eq!(expected.tables(), ["café"]);
    assert_eq!([&project.load(&["bom.sql"]), &project.load(&["utf16.sql"])], [&expected; 2]);
}
