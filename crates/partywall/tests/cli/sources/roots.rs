//! Finding the schema from a project's root, and several sources.

use super::Project;
use super::migrations::{NEVER, START, add};
use crate::support::finish;

const POLICY: &str = "CREATE POLICY own ON t USING (true);";

#[test]
fn playgrounds_stray_queries_and_other_dialects_are_passed_over() {
    let loaded = Project::of(&[
        ("package.json", "{}"),
        ("report.sql", "SELECT * FROM t;"),
        ("playground/migrations/1_t.sql", "CREATE TABLE toy ();"),
        ("events/migrations/1_t.sql", "CREATE TABLE hits (at DateTime) ENGINE = MergeTree;"),
        ("db/functions.sql", "CREATE FUNCTION n() RETURNS bigint RETURN (SELECT count(*) FROM t);"),
        ("db/policies.sql", POLICY),
        ("db/schema.sql", START),
        ("db/seed.sql", NEVER),
    ])
    .load(&["."]);
    assert_eq!((loaded.tables(), loaded.each("t", "policies", "name")), (vec!["t"], vec!["own"]));
    assert_eq!(loaded.places_skipped(), [""; 0]);
}

#[test]
fn the_printed_command_for_each_service_works() {
    let project = Project::of(&[
        ("shop/go.mod", ""),
        ("shop/migrations/1_t.sql", START),
        ("shop/rls/policies.sql", POLICY),
        ("the till/go.mod", ""),
        ("the till/migrations/1_sales.sql", "CREATE TABLE sales ();"),
    ]);
    let message = project.refusal(".");
    let lines: Vec<_> = message.lines().skip(1).map(str::trim).collect();
    assert_eq!(
        lines,
        [
            "partywall check ./shop/migrations ./shop/rls/policies.sql",
            "partywall check './the till/migrations'"
        ]
    );
    assert_eq!(project.load_by(lines[0]).each("t", "policies", "name"), ["own"]);
}

#[test]
fn several_sources_run_in_the_order_given_also_from_the_settings() {
    let table = "CREATE TABLE t (tenant_id text); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING (tenant_id = current_setting('app.tenant'));";
    let project = Project::of(&[
        ("z/1_t.sql", table),
        ("a.sql", "CREATE ROLE app; GRANT TRUNCATE, SELECT ON t TO app;"),
        ("partywall.toml", "source = ['z', 'a.sql']"),
    ]);
    assert_eq!(project.load(&["z", "a.sql"]).grantees("t"), ["app", "postgres"]);
    let checked = finish(&mut project.command(&["check"]));
    assert!(checked.status == 1 && checked.stdout.contains("a.sql:1"), "{checked:?}");
}

#[test]
fn a_dump_must_record_every_migration_beside_it() {
    let dump =
        format!("{START}\nINSERT INTO \"schema_migrations\" (version) VALUES\n('20240101');");
    let project = Project::of(&[
        ("Gemfile", ""),
        ("db/migrate/20240101_t.rb", ""),
        ("db/structure.sql", &dump),
    ]);
    assert_eq!(project.load(&["."]).places_skipped(), [""; 0]);
    project.write("db/migrate/20240102_open.rb", b"");
    assert_eq!(project.load(&["."]).places_skipped(), ["./db/migrate/20240102_open.rb:1 all"]);
}

#[test]
fn a_folder_named_supabase_needs_more_than_its_name() {
    let project = Project::of(&[
        ("supabase/migrations/1_t.sql", START),
        ("supabase/migrations/2_a.sql", &add("a")),
        ("supabase/migrations/10_b.sql", &add("b")),
    ]);
    let plain = project.load(&["."]);
    assert_eq!((plain.columns("t"), plain.grantees("t")), (vec!["a", "b"], vec!["postgres"]));
    project.write("supabase/config.toml", b"project_id = 'shop'");
    assert!(project.load(&["."]).grantees("t").contains(&"anon"));
}

#[test]
fn only_what_the_declarative_schema_has_changed_is_in_doubt() {
    let tables = format!("{START} CREATE TABLE same (); {POLICY}");
    let project = Project::of(&[
        ("supabase/config.toml", "[db.migrations]\nschema_paths = ['./declared/**/*.sql']"),
        ("supabase/migrations/20240101_t.sql", &tables),
        (
            "supabase/declared/app/t.sql",
            &format!("{}\nALTER POLICY own ON t USING (false);", tables.to_lowercase()),
        ),
    ]);
    assert_eq!(project.load(&["."]).places_skipped(), ["./supabase/declared/app/t.sql:2 public.t"]);
    project.write("more.sql", b"CREATE TABLE more ();");
    assert_eq!(project.load(&[".", "more.sql"]).skipped().len(), 1);
}

#[test]
fn loose_files_do_not_hide_the_migrations_of_a_folder_with_no_manifest() {
    let files = [("report.sql", "SELECT * FROM t;"), ("db/migrations/1_t.sql", START)];
    assert_eq!(Project::of(&files).load(&["."]).tables(), ["t"]);
}
