//! Going on past a statement that fails.

use serde_json::Value;

use super::{Project, load_sql};
use crate::support::finish;

#[test]
fn a_failed_statement_touches_what_it_could_have_changed() {
    let loaded = load_sql(
        "CREATE TABLE t (a int); CREATE TABLE draft (); BEGIN;
         CREATE POLICY p ON t USING (b = 1);
         GRANT SELECT ON gone TO PUBLIC;
         INSERT INTO gone VALUES (1);
         GRANT SELECT ON ALL TABLES IN SCHEMA public, gone TO PUBLIC;
         DO $$ BEGIN ALTER TABLE t DROP b; END $$;
         DO $$ BEGIN EXECUTE format('DROP TABLE %I', 'gone'); END $$;
         ALTER TABLE draft DROP b; ALTER TABLE draft RENAME TO final;
         SET search_path = a, b; SET statement_timeout = 'never'; COMMIT;",
    );
    let expected =
        ["2 public.t", "3 gone", "4", "5 all", "6 public.t", "7 all", "8 public.final", "9 all"];
    assert_eq!(loaded.places_skipped(), expected.map(|own| format!("schema.sql:{own}")));
}

#[test]
fn the_rest_is_judged_and_a_leak_that_it_might_close_is_only_unproven() {
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (tenant_id text NOT NULL); GRANT SELECT ON {name} TO app;
             CREATE POLICY own ON {name} USING (tenant_id = nullif(current_setting('app.tenant', true), ''));"
        )
    };
    let later = "ALTER TABLE kept ENABLE ROW LEVEL SECURITY;\nALTER TABLE doubted ENABLE ROW LEVEL SECURITY, DROP absent;\n\
        ALTER TABLE gone DISABLE ROW LEVEL SECURITY;";
    let project = Project::of(&[("1.sql", &(table("kept") + &table("doubted"))), ("2.sql", later)]);
    let checked = finish(&mut project.command(&["check", ".", "--format=json"]));
    assert_eq!(checked.status, 3, "{checked:?}");
    let report: Value = serde_json::from_str(&checked.stdout).unwrap();
    let verdicts: Vec<_> =
        report["objects"].as_array().unwrap().iter().map(|own| &own["verdict"]).collect();
    assert_eq!(verdicts, ["unproven", "isolated"]);
    let skipped = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["rule"] == "statement-skipped");
    assert_eq!(skipped.map(|own| &own["location"]["line"]).collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn an_absent_extensions_functions_and_operators_do_not_cost_a_table() {
    let loaded = load_sql(
        "CREATE TABLE t (shape geometry(Polygon, 4326) CHECK (st_isvalid(shape)), meaning vector(3),
            points int GENERATED ALWAYS AS (st_npoints(shape)) STORED);
         CREATE VIEW near AS SELECT st_asgeojson(shape::geography) FROM t ORDER BY meaning <=> '[1,2,3]';",
    );
    assert_eq!((loaded.tables(), loaded.places_skipped()), (vec!["near", "t"], vec![]));
}

#[test]
fn files_that_lose_most_of_their_tables_get_a_command_and_no_verdict() {
    let lost = "CREATE TABLE a (o int REFERENCES orgs); CREATE TABLE b (o int REFERENCES orgs);";
    let message = Project::of(&[("1.sql", "CREATE TABLE t ();"), ("2.sql", lost)]).refusal(".");
    assert!(
        message.contains("2.sql:1: relation \"orgs\"") && message.contains("check . --migrate"),
        "{message}"
    );
}

#[test]
fn lost_rows_touch_everything_if_later_sql_defines_by_them() {
    let grant = "DO $$ DECLARE r text; BEGIN FOR r IN SELECT name FROM readers LOOP
        EXECUTE format('GRANT SELECT ON t TO %I', r); END LOOP; END $$;";
    let function = "CREATE FUNCTION admit(r text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('GRANT SELECT ON t TO %I', r); END $$;";
    let trigger = format!(
        "{function} CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM admit(NEW.name); RETURN NEW; END $$;
         CREATE TRIGGER fire AFTER INSERT ON readers FOR EACH ROW EXECUTE FUNCTION fire();"
    );
    let insert = "INSERT INTO readers SELECT name FROM gone;";
    for (before, lost, after, touches) in [
        ("", insert, grant, " all"),
        ("", "\\copy readers FROM 'readers.csv'", grant, " all"),
        ("", insert, "SELECT format('GRANT SELECT ON t TO %I', name) FROM readers \\gexec", " all"),
        (function, insert, "SELECT admit(name) FROM public.readers; DROP FUNCTION admit;", " all"),
        (
            function,
            insert,
            "CREATE TABLE kept AS TABLE readers; CREATE VIEW v AS SELECT * FROM kept; SELECT admit(name) FROM v;",
            " all",
        ),
        (&trigger, insert, "", " all"),
        (function, insert, "CREATE TABLE done AS SELECT admit(name)::text FROM readers;", " all"),
        (function, insert, "ALTER TABLE readers RENAME TO todo; SELECT admit(name) FROM todo;", " all"),
        (function, insert, "SELECT set_config('a.b', max(name), false) FROM readers; SELECT admit(current_setting('a.b')) WHERE false;", " all"),
        (&format!("{function} CREATE FUNCTION seen() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM admit(name) FROM readers; END $$;
                   CREATE EVENT TRIGGER seen ON sql_drop EXECUTE FUNCTION seen();"), insert, "DROP EVENT TRIGGER seen;", " all"),
        ("INSERT INTO readers VALUES ('postgres');", "UPDATE readers SET absent = 1;", grant, " all"),
        ("", "UPDATE readers SET absent = 1;", grant, ""),
        ("", insert, "DO $$ BEGIN PERFORM 'Create a note' FROM readers; END $$;", ""),
        (grant, insert, "", ""),
        (function, insert, "SELECT count(*) FROM readers; SELECT admit('postgres');", ""),
        (
            "",
            insert,
            "DO $$ BEGIN CREATE POLICY p ON t USING (EXISTS (SELECT FROM readers)); END $$;",
            "",
        ),
    ] {
        let first = format!("CREATE TABLE t (); CREATE TABLE readers (name text); {before}");
        let project = Project::of(&[("1.sql", &first), ("2.sql", lost), ("3.sql", after)]);
        let skipped = project.load(&["1.sql", "2.sql", "3.sql"]).places_skipped();
        assert_eq!(skipped, [format!("2.sql:1{touches}")], "{before} {lost} {after}");
    }
}

#[test]
fn a_leak_that_lost_rows_might_have_closed_is_only_unproven() {
    let schema = "CREATE TABLE notes (tenant_id text); GRANT SELECT ON notes TO app; CREATE TABLE secured (name text);
        CREATE POLICY own ON notes USING (tenant_id = current_setting('app.tenant'));
        \\copy secured FROM 'secured.csv'
        SELECT format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name) FROM secured \\gexec";
    let checked = finish(&mut Project::of(&[("1.sql", schema)]).command(&["check", "1.sql"]));
    assert_eq!(checked.status, 3, "{checked:?}");
}

#[test]
fn a_changelogs_rows_are_stored_or_known_to_be_missing() {
    let changelog = |change: &str| {
        format!(
            "databaseChangeLog:\n- changeSet:\n    id: 1\n    author: a\n    changes:\n    \
             - sql: {{sql: 'CREATE TABLE wanted (name text)'}}\n    - {change}\n    \
             - sql: {{splitStatements: false, sql: 'DO $$ BEGIN IF EXISTS (SELECT FROM wanted) THEN CREATE TABLE made (); END IF; END $$'}}\n"
        )
    };
    let load =
        |change| Project::of(&[("changelog.yaml", &changelog(change))]).load(&["changelog.yaml"]);
    let inserted = load("insert: {tableName: wanted, columns: [column: {name: name, value: a}]}");
    assert_eq!((inserted.tables(), inserted.skipped().len()), (vec!["made", "wanted"], 0));
    assert_eq!(
        load("loadData: {tableName: wanted, file: wanted.csv}").skipped()[0]["touches_all"],
        true
    );
}
