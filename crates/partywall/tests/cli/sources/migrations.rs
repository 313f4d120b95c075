//! Each migration adds a column, so a table's columns show what ran and in which order.

use super::Project;

pub(super) const START: &str = "CREATE TABLE t ();";
pub(super) const NEVER: &str = "DROP TABLE t;";

pub(super) fn add(column: &str) -> String {
    format!("ALTER TABLE t ADD {column} int;")
}

#[track_caller]
pub(super) fn runs_a_then_b(tool: &str, files: &[(&str, &str)]) {
    let loaded = Project::of(files).load(&["."]);
    assert_eq!(loaded.columns("t"), ["a", "b"]);
    loaded.assumes(&format!("in the order of {tool}"));
}

#[test]
fn a_flat_folder_runs_by_number() {
    let locks = format!("LOCK TABLE t; {}", add("b"));
    runs_a_then_b(
        "their names",
        &[
            ("1_t.sql", START),
            ("2_a.SQL", &add("a")),
            ("10_drill.down.b.sql", &locks),
            ("11_empty.sql", ""),
        ],
    );
}

#[test]
fn sqlx_leaves_out_down_files() {
    runs_a_then_b(
        "golang-migrate and sqlx",
        &[
            ("Cargo.toml", ""),
            ("migrations/1_t.up.sql", START),
            ("migrations/1_t.down.sql", NEVER),
            ("migrations/9_draft.sql", NEVER),
            ("migrations/9_a.up.sql", &add("a")),
            ("migrations/10_b.up.sql", &add("b")),
        ],
    );
}

#[test]
fn prisma_commits_where_a_statement_needs_it() {
    let first = format!("{START} CREATE TYPE mood AS ENUM ('sad');");
    let second = format!("{} CREATE INDEX CONCURRENTLY ON t (a);", add("a"));
    runs_a_then_b(
        "Prisma",
        &[
            ("prisma/migrations/0_init/migration.sql", &first),
            ("prisma/migrations/20240102_x.sql/migration.sql", &second),
            (
                "prisma/migrations/20240103_b/migration.SQL",
                "ALTER TYPE mood ADD VALUE 'ok'; ALTER TABLE t ADD b mood DEFAULT 'ok';",
            ),
            ("node_modules/other/migrations/1_other.sql", NEVER),
        ],
    );
}

#[test]
fn goose_and_dbmate_leave_out_down_sections() {
    for (tool, up, down) in [
        ("goose", "-- +goose Up", "-- +goose Down"),
        ("dbmate", "-- migrate:up", "-- migrate:down"),
    ] {
        let [t, a, b] = [START, &add("a"), &add("b")]
            .map(|sql| format!("{up}\r\n{sql}\r\n{down}\r\n{NEVER}\r\n"));
        runs_a_then_b(
            tool,
            &[
                ("db/migrations/01_t.sql", &t),
                ("db/migrations/02_a.sql", &a),
                ("db/migrations/10_b.sql", &b),
            ],
        );
    }
}

#[test]
fn flyway_orders_dotted_versions_and_repeats_last() {
    let first = format!("CREATE TABLE app.kept (); {START}");
    runs_a_then_b(
        "Flyway",
        &[
            ("src/main/resources/db/migration/V1.9__t.sql", &first),
            (
                "src/main/resources/db/migration/later/V1.10__a.sql",
                "ALTER TABLE ${flyway:defaultSchema}.t ADD a int;",
            ),
            ("src/main/resources/db/migration/U1.10__a.sql", NEVER),
            ("src/main/resources/db/migration/R__b.sql", &add("b")),
        ],
    );
}

#[test]
fn diesel_compares_versions_without_their_dashes() {
    runs_a_then_b(
        "Diesel",
        &[
            ("migrations/diesel/00000000000000_setup/up.sql", START),
            ("migrations/diesel/00000000000000_setup/down.sql", NEVER),
            ("migrations/diesel/20230101000000_a/up.sql", &add("a")),
            ("migrations/diesel/2024-01-01-000000_b/up.sql", &add("b")),
        ],
    );
}

#[test]
fn drizzle_follows_its_journal() {
    runs_a_then_b(
        "Drizzle",
        &[
            (
                "drizzle/meta/_journal.json",
                r#"{"entries": [{"tag": "0002_t"}, {"tag": "0001_b"}]}"#,
            ),
            (
                "drizzle/0002_t.sql",
                "CREATE TABLE t ()\n--> statement-breakpoint\nALTER TABLE t ADD a int",
            ),
            ("drizzle/0001_b.sql", &add("b")),
            ("drizzle/0003_abandoned.sql", NEVER),
        ],
    );
}

#[test]
fn graphile_runs_its_hook_then_committed_then_current() {
    runs_a_then_b(
        "Graphile Migrate",
        &[
            (
                "migrations/afterReset.sql",
                "GRANT CONNECT ON DATABASE :DATABASE_NAME TO :VISITOR; CREATE TABLE t ();",
            ),
            ("migrations/committed/000001.sql", &add("a")),
            ("migrations/current.sql", &add("b")),
        ],
    );
}

#[test]
fn numbered_folders_run_by_number() {
    runs_a_then_b(
        "their numbered folders",
        &[("9/2_t.sql", START), ("9/10_a.sql", &add("a")), ("10/1_b.sql", &add("b"))],
    );
}

#[test]
fn a_migration_that_is_a_program_may_have_changed_anything() {
    for program in [
        "src/main/resources/db/migration/V2__Fill.go",
        "src/main/java/shop/backfills/V2__Fill.java",
    ] {
        let loaded =
            Project::of(&[("src/main/resources/db/migration/V1__t.sql", START), (program, "")])
                .load(&["."]);
        loaded.assumes("The SQL is not the whole schema");
        assert_eq!(loaded.skipped()[0]["touches_all"], true);
    }
}

#[test]
fn rails_is_read_from_its_dump_and_never_from_stray_sql() {
    let project = Project::of(&[
        ("Gemfile", ""),
        ("db/migrate/20240101_t.rb", ""),
        ("db/views/report.sql", "CREATE TABLE stray ();"),
    ]);
    assert!(project.refusal(".").contains("--migrate 'bin/rails db:migrate'"));
    project.write(
        "db/structure.sql",
        format!("{START} INSERT INTO \"schema_migrations\" VALUES ('1');").as_bytes(),
    );
    assert_eq!(project.load(&["."]).tables(), ["t"]);
}

#[test]
fn a_project_with_two_schemas_must_name_one() {
    let message = Project::of(&[("a/migrations/1_t.sql", START), ("b/migrations/1_t.sql", START)])
        .refusal(".");
    assert!(
        message.contains("check ./a/migrations\n  partywall check ./b/migrations"),
        "{message}"
    );
}

#[test]
fn of_several_dialects_postgresql_is_taken() {
    let project = Project::of(&[
        ("migrations/9_stray.sql", NEVER),
        ("migrations/mssql/1_t.sql", NEVER),
        ("migrations/postgres/1_t.sql", START),
        ("migrations/postgres/2_a.sql", &add("a")),
    ]);
    for source in [".", "migrations"] {
        assert_eq!(project.load(&[source]).columns("t"), ["a"]);
    }
}

#[test]
fn a_journal_that_lists_a_missing_file_is_named() {
    let journal = ("drizzle/meta/_journal.json", r#"{"entries": [{"tag": "0000_lost"}]}"#);
    let message = Project::of(&[journal]).refusal(".");
    assert!(message.contains("_journal.json lists 0000_lost"), "{message}");
}

#[test]
fn a_grant_in_a_file_with_no_place_in_the_order_may_have_changed_anything() {
    let files =
        [("1_t.sql", START), ("access/t.sql", "GRANT ALL ON t TO PUBLIC;"), ("seeds/t.sql", NEVER)];
    let loaded = Project::of(&files).load(&["."]);
    let [skipped] = loaded.skipped() else { panic!("{:?}", loaded.skipped()) };
    assert_eq!(
        (&skipped["location"]["file"], &skipped["touches_all"]),
        (&"./access/t.sql".into(), &true.into())
    );
}
