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
    assert_eq!(skipped.map(|own| &own["location"]["line"]).collect::<Vec<_>>(), [3, 2]);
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
