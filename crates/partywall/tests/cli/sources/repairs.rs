//! What is made up or left out so that files load, and that each such step is reported.

use serde_json::json;

use super::{Project, load_sql};

const SUPABASE: &str = "
    CREATE TABLE notes (owner uuid REFERENCES auth.users, body text DEFAULT extensions.uuid_generate_v4());
    CREATE POLICY own ON notes USING (owner = auth.uid());";

#[test]
fn a_role_that_is_only_named_is_made_up_also_inside_a_transaction() {
    let loaded = load_sql(
        r#"BEGIN; CREATE TABLE t (); SET ROLE keeper; RESET ROLE; GRANT SELECT ON t TO app, "Other App"; COMMIT;
           CREATE ROLE app BYPASSRLS;"#,
    );
    assert_eq!(loaded.grantees("t"), ["Other App", "app", "postgres"]);
    loaded.assumes("The role Other App is named but never created");
    let roles = loaded.0["catalog"]["roles"].as_array().unwrap();
    assert!(roles.iter().any(|role| role["name"] == "app" && role["bypass_rls"] == true));
}

#[test]
fn a_rollback_undoes_only_its_own_transaction() {
    let loaded = load_sql(
        "CREATE TABLE kept (); BEGIN; SET LOCAL app.x = 1; CREATE TABLE undone (); ROLLBACK;",
    );
    assert_eq!(loaded.tables(), ["kept"]);
}

#[test]
fn contrib_extensions_are_installed_where_files_take_them_for_granted() {
    let loaded = load_sql(
        "CREATE TABLE t (id uuid DEFAULT uuid_generate_v4(), email public.citext, during tstzrange,
                         EXCLUDE USING gist (id WITH =, during WITH &&));
         CREATE INDEX ON t USING gin ((email::text) gin_trgm_ops);",
    );
    for extension in ["uuid-ossp", "citext", "btree_gist", "pg_trgm"] {
        loaded.assumes(&format!("The extension {extension} is used but never created"));
    }
}

#[test]
fn what_needs_an_absent_extension_is_skipped_with_all_it_touches() {
    let loaded = load_sql(
        "DO $$ BEGIN CREATE EXTENSION IF NOT EXISTS absent_one; CREATE TABLE made (); END $$;
         CREATE TABLE t (place geography(Point, 4326), owner text);
         CREATE FUNCTION places() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t GROUP BY place';
         GRANT USAGE ON SCHEMA public, absent TO app;
         CREATE INDEX ON t USING absent_method (place);
         CREATE POLICY near ON t AS RESTRICTIVE USING (absent_distance(place) < 1);
         CREATE FUNCTION protect() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM absent_call(); END';
         SELECT protect();
         GRANT ALL ON FUNCTION public.absent_distance(t text, text) TO app;",
    );
    assert_eq!(loaded.tables(), ["made", "t"]);
    loaded.assumes("were skipped: absent_one");
    loaded.assumes("taken to change nobody's access: schema.sql:5");
    let skips: Vec<_> = loaded
        .skipped()
        .iter()
        .map(|it| json!([it["location"]["line"], it["touches"], it["touches_all"]]))
        .collect();
    assert_eq!(
        skips,
        [
            json!([5, [], false]),
            json!([6, ["public.t"], false]),
            json!([8, ["public.protect"], true])
        ]
    );
    let namespaces = loaded.0["catalog"]["namespaces"].as_array().unwrap();
    assert!(
        namespaces
            .iter()
            .any(|it| it["name"] == "public" && it["grants"].to_string().contains("app"))
    );
}

#[test]
fn supabase_migrations_get_its_default_privileges_and_a_dump_does_not() {
    let dump = format!(
        "SELECT pg_catalog.set_config('search_path', '', false); SET search_path = public; {SUPABASE}"
    );
    let project =
        Project::of(&[("supabase/migrations/1_notes.sql", SUPABASE), ("supabase/dump.sql", &dump)]);
    let migrated = project.load(&["."]);
    assert!(migrated.grantees("notes").contains(&"anon") && migrated.0["supabase"] == true);
    migrated.assumes("default privileges were applied");
    let dumped = project.load(&["supabase/dump.sql"]);
    assert_eq!(dumped.grantees("notes"), ["postgres"]);
    dumped.assumes("default privileges were not applied");
}

#[test]
fn supabase_is_known_by_its_functions_and_they_read_the_claims() {
    let loaded = load_sql(&format!(
        r#"CREATE SCHEMA IF NOT EXISTS auth; {SUPABASE}
           SET request.jwt.claims = '{{"sub": "00000000-0000-0000-0000-00000000000a"}}';
           SELECT format('CREATE TABLE %I ()', right(auth.uid()::text, 2)) \gexec"#
    ));
    assert_eq!(loaded.tables(), ["0a", "notes"]);
}

#[test]
fn jobs_and_webhooks_do_not_cost_a_supabase_project_its_verdict() {
    let loaded = load_sql(&format!(
        "{SUPABASE}
         CREATE TRIGGER hook AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION supabase_functions.http_request('x');
         DO $$ BEGIN PERFORM cron.schedule('tidy', '* * * * *', 'DELETE FROM notes'), vault.create_secret('x'); END $$;
         CREATE TABLE cron.mine ();"
    ));
    assert!(loaded.skipped().is_empty());
    loaded.assumes("Calls to pg_cron went to a stand-in");
    let stand_ins = loaded.0["stand_ins"].as_array().unwrap();
    assert!(stand_ins.contains(&json!("cron.job")) && !stand_ins.contains(&json!("cron.mine")));
}

#[test]
fn placeholders_take_given_values_and_made_up_ones_are_reported() {
    let project = Project::of(&[(
        "schema.sql",
        "CREATE TABLE ${prefix}_t (greeting text DEFAULT 'Hi {{name}}', part int[] CHECK (part[1:part[1]] <> '{}'));
         DO $$ BEGIN GRANT SELECT ON ${prefix}_t TO {{APP}}; END $$
         GRANT SELECT ON ${prefix}_t TO :\"reader\";",
    )]);
    let loaded = project.load(&["schema.sql", "--var", "prefix=shop", "--var", "reader=Read Only"]);
    assert_eq!(loaded.grantees("shop_t"), ["Read Only", "app", "postgres"]);
    assert_eq!(loaded.table("shop_t")["columns"][0]["default"], "'Hi {{name}}'::text");
    loaded.assumes("which --var overrides: APP=app.");
}

#[test]
fn shell_commands_and_file_copies_are_not_run() {
    let project = Project::of(&[
        ("schema.sql", "\\ir parts/t.sql\nCOPY t FROM PROGRAM 'false';\n\\! touch ran"),
        ("parts/t.sql", "CREATE TABLE t (a int);"),
    ]);
    let loaded = project.load(&["schema.sql"]);
    assert!(!project.path("ran").exists());
    assert_eq!(
        loaded.skipped().iter().map(|skip| &skip["touches_all"]).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn the_superuser_owner_is_reported_where_it_changes_a_verdict() {
    load_sql(
        "CREATE TABLE t (); ALTER TABLE t FORCE ROW LEVEL SECURITY; CREATE VIEW v AS TABLE t;",
    )
    .assumes("The files ran as the superuser postgres");
}

#[test]
fn a_block_that_swallows_errors_does_not_hide_its_tables() {
    let loaded = load_sql(
        "DO $$ BEGIN
           CREATE EXTENSION absent_one;
           CREATE TABLE passages (meaning vector(3));
           CREATE INDEX near ON passages USING absent_method (meaning);
         EXCEPTION WHEN OTHERS THEN RAISE NOTICE 'no search here'; END $$;
         CREATE EXTENSION citext;
         DO $$ BEGIN CREATE EXTENSION citext; EXCEPTION WHEN OTHERS THEN CREATE TABLE handled (); END $$;",
    );
    assert_eq!(loaded.tables(), ["handled", "passages"]);
    assert!(loaded.skipped().is_empty());
}

#[test]
fn tables_that_need_an_absent_wrapper_or_validator_are_still_examined() {
    let loaded = load_sql(
        "CREATE EXTENSION absent_one;
         CREATE TABLE forms (answers jsonb CHECK (jsonb_matches_schema('{}', answers)));
         CREATE FOREIGN DATA WRAPPER payments HANDLER payments_handler VALIDATOR payments_validator;
         CREATE SERVER bank FOREIGN DATA WRAPPER payments OPTIONS (region 'north');
         CREATE SERVER old FOREIGN DATA WRAPPER absent_one;
         CREATE FOREIGN TABLE charges (amount int) SERVER bank;
         GRANT SELECT ON charges TO app;",
    );
    assert_eq!(loaded.tables(), ["charges", "forms"]);
    assert!(loaded.grantees("charges").contains(&"app") && loaded.skipped().is_empty());
}

#[test]
fn no_foreign_schema_is_imported_and_no_verdict_rests_on_that() {
    let loaded = load_sql(
        "CREATE TABLE t (); CREATE FOREIGN DATA WRAPPER far; CREATE SERVER there FOREIGN DATA WRAPPER far;
         IMPORT FOREIGN SCHEMA shop FROM SERVER there INTO public;",
    );
    assert_eq!(loaded.skipped()[0]["touches_all"], true);
}

#[test]
fn supabase_tables_that_the_stand_in_lacks_are_told_from_typos() {
    let project = Project::of(&[
        ("hosted.sql", &format!("{SUPABASE} DELETE FROM auth.one_time_tokens;")),
        ("typo.sql", &format!("{SUPABASE} DELETE FROM auth.user;")),
    ]);
    project.load(&["hosted.sql"]).assumes("for want of hosted Supabase");
    project.load(&["typo.sql"]).assumes(r#"\"auth.user\" does not exist)"#);
}
