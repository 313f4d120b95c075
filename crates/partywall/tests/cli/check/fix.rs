//! `partywall fix`

use partywall_embedded::Settings;

use super::{NOTES, OPEN_TABLE, Project};
use crate::support::scratch_postgres;

/// No role and no row security: a root, keys that omit the tenant, a keyless child, a partition and a view.
const SHOP: &str = "
CREATE TABLE orgs (id int PRIMARY KEY, name text);
CREATE TABLE customers (id serial PRIMARY KEY, org_id int NOT NULL REFERENCES orgs, nickname text UNIQUE);
CREATE TABLE orders (id serial PRIMARY KEY, org_id int NOT NULL REFERENCES orgs,
    customer_id int REFERENCES customers ON DELETE SET NULL, code text);
CREATE UNIQUE INDEX orders_code ON orders (lower(code)) WHERE code <> '';
CREATE TABLE lines (order_id int NOT NULL REFERENCES orders, item text);
CREATE TABLE visits (org_id int NOT NULL REFERENCES orgs, day date) PARTITION BY RANGE (day);
CREATE TABLE visits_rest PARTITION OF visits DEFAULT;
CREATE VIEW codes AS SELECT code FROM orders;
INSERT INTO orgs VALUES (1, 'A'), (2, 'B');
INSERT INTO customers (org_id, nickname) VALUES (1, 'ann'), (2, 'bob');
INSERT INTO orders (org_id, customer_id, code) VALUES (1, 1, 'a'), (2, 2, 'b');
INSERT INTO lines VALUES (1, 'a'), (2, 'b');
";

#[tokio::test]
async fn a_live_schema_without_row_security_is_taken_to_isolated() {
    for online in ["", " --online"] {
        let server = scratch_postgres(&Settings::default()).await;
        let url = server.url("postgres", "postgres");
        let client = partywall_store::connect(&url).await.unwrap();
        client.batch_execute(SHOP).await.unwrap();
        let project = Project::with(&[]);

        let migration = project.run(&format!("fix {url}{online}"), 0).stdout;
        assert!(
            migration.contains("set_config('app.tenant_id', $1, true)")
                || migration.contains("set_config('app.org_id', $1, true)"),
            "{migration}"
        );
        assert_eq!(
            migration.contains("CONCURRENTLY") && migration.contains("NOT VALID"),
            !online.is_empty()
        );
        project.run(&format!("check {url}"), 3);
        for statement in migration.split_inclusive(";\n") {
            client.batch_execute(statement).await.unwrap();
        }
        let report = project.json(&format!("check {url} --format json"), 0);
        assert_eq!(project.run(&format!("fix {url}"), 0).stdout, "");

        let setting = report["model"]["context"].as_str().unwrap().trim_start_matches("setting:");
        let work = format!(
            "SET ROLE app_tenant; SET {setting} = '1';
            INSERT INTO customers (org_id, nickname) VALUES (1, 'bob'); DELETE FROM customers WHERE id = 1"
        );
        client.batch_execute(&work).await.unwrap();
        let seen = "SELECT concat((SELECT string_agg(name, '') FROM orgs), (TABLE codes), (SELECT item FROM lines))";
        assert_eq!(client.query_one(seen, &[]).await.unwrap().get::<_, &str>(0), "Aaa");
        client.batch_execute("UPDATE orders SET customer_id = 2").await.unwrap_err();
    }
}

#[tokio::test]
async fn an_owner_under_forced_row_security_still_validates_every_row() {
    let schema = format!(
        "{NOTES} ALTER TABLE notes ADD serial bigint GENERATED ALWAYS AS IDENTITY UNIQUE, ADD parent bigint REFERENCES notes (serial);
        CREATE ROLE migrator; GRANT CREATE ON SCHEMA public TO migrator; ALTER TABLE notes OWNER TO migrator;"
    );
    let migration = Project::with(&[("schema.sql", &schema)]).run("fix schema.sql", 0).stdout;

    let server = scratch_postgres(&Settings::default()).await;
    let client = partywall_store::connect(&server.url("postgres", "postgres")).await.unwrap();
    let rows = "INSERT INTO notes (tenant_id, id, parent) VALUES (gen_random_uuid(), 1, NULL), (gen_random_uuid(), 2, 1)";
    client.batch_execute(&format!("{schema} {rows}")).await.unwrap();
    let finder =
        migration.lines().find_map(|line| line.strip_prefix("-- Existing rows that break it: "));
    assert_eq!(client.query_one(finder.unwrap(), &[]).await.unwrap().get::<_, i32>("id"), 2);

    let as_owner = format!("SET ROLE migrator; {migration}");
    let refusal = client.batch_execute(&as_owner).await.unwrap_err();
    assert_eq!(refusal.code().unwrap().code(), "23503", "{refusal:?}");
    client.batch_execute("ROLLBACK; RESET ROLE; UPDATE notes SET parent = NULL").await.unwrap();
    client.batch_execute(&as_owner).await.unwrap();
    let forced = "SELECT relforcerowsecurity FROM pg_class WHERE relname = 'notes'";
    assert!(client.query_one(forced, &[]).await.unwrap().get::<_, bool>(0));
}

#[test]
fn write_adds_the_migration_in_the_tools_naming() {
    let project =
        Project::with(&[("db/00007_notes.sql", &format!("-- +goose Up\n{NOTES}{OPEN_TABLE}"))]);
    assert!(project.run("fix db --write --online", 2).stderr.contains("in a transaction"));
    assert_eq!(project.run("fix db --write", 0).stdout, "db/00008_tenant_isolation.sql\n");
    assert!(!project.read("db/00008_tenant_isolation.sql").contains("COMMIT"));
    project.run("check db", 0);
    assert_eq!(project.run("fix db --write", 0).stdout, "");

    project.write("flyway/V1__notes.sql", NOTES);
    project.write(
        "flyway/R__all.sql",
        "CREATE VIEW every AS TABLE notes; GRANT SELECT ON every TO app;",
    );
    assert!(
        project.run("fix flyway --write", 3).stderr.contains("R__all.sql defines public.every")
    );
}

#[tokio::test]
async fn a_function_over_a_table_that_callers_cannot_read_gets_a_bound_owner() {
    let schema = format!(
        "{NOTES} CREATE TABLE secrets (tenant_id uuid NOT NULL, body text);
        INSERT INTO secrets VALUES (md5('a')::uuid, 'ours'), (md5('b')::uuid, 'theirs');
        CREATE FUNCTION peek() RETURNS SETOF text LANGUAGE sql SECURITY DEFINER
        BEGIN ATOMIC SELECT body FROM secrets; END;"
    );
    let migration = Project::with(&[("schema.sql", &schema)]).run("fix schema.sql", 0).stdout;
    let server = scratch_postgres(&Settings::default()).await;
    let client = partywall_store::connect(&server.url("postgres", "postgres")).await.unwrap();
    let session = "SET ROLE app; SELECT set_config('app.tenant_id', md5('a'), false)";
    client.batch_execute(&format!("{schema}{migration}{session}")).await.unwrap();
    assert_eq!(client.query_one("SELECT peek()", &[]).await.unwrap().get::<_, &str>(0), "ours");
    client.batch_execute("TABLE secrets").await.unwrap_err();
}

#[test]
fn a_keyless_child_that_refers_to_its_own_table_is_closed() {
    let replies = "CREATE TABLE threads (id serial PRIMARY KEY, tenant_id uuid NOT NULL);
        CREATE TABLE replies (id serial PRIMARY KEY, thread int NOT NULL REFERENCES threads, answers int REFERENCES replies);
        GRANT SELECT, INSERT ON threads, replies TO app;";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{replies}"))]);
    let migration = project.run("fix schema.sql", 0).stdout;
    assert!(migration.contains("CREATE FUNCTION public.replies_"), "{migration}");
}

#[test]
fn leaks_behind_other_roles_views_and_functions_are_closed_at_once() {
    let open_to = |role: &str| {
        format!(
            "CREATE ROLE {role}; GRANT {role} TO app; GRANT SELECT ON notes TO {role};
            CREATE POLICY everything ON notes TO {role} USING (true);"
        )
    };
    let definer =
        "RETURNS SETOF notes LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp";
    let nested = format!(
        "CREATE FUNCTION inside(key uuid) {definer} AS 'SELECT * FROM notes WHERE tenant_id = key';
        REVOKE ALL ON FUNCTION inside FROM PUBLIC;
        CREATE FUNCTION outside(key uuid) {definer} AS 'SELECT * FROM inside(key)';"
    );
    let hidden_parent = "CREATE TABLE folders (id serial PRIMARY KEY, tenant_id uuid NOT NULL);
        CREATE TABLE pages (folder int NOT NULL REFERENCES folders); GRANT SELECT ON pages TO app;";
    let stored = "CREATE MATERIALIZED VIEW stored AS TABLE notes; GRANT pg_read_all_data TO app;";
    let frozen = "CREATE FUNCTION me() RETURNS uuid LANGUAGE sql IMMUTABLE RETURN current_setting('app.tenant_id')::uuid;
        ALTER POLICY own ON notes USING (tenant_id = me());";
    for (fault, remedy) in [
        (&*open_to("readers"), "FOR ALL TO app, readers"),
        (&open_to("support"), "Is the role support only for staff"),
        (&nested, "public.outside(uuid)"),
        (hidden_parent, "through a definer function"),
        (stored, "REVOKE pg_read_all_data FROM app"),
        (frozen, "ALTER FUNCTION public.me() STABLE"),
    ] {
        let project = Project::with(&[("schema.sql", &format!("{NOTES}{fault}"))]);
        // Whether tenants still use `support` is a question for a person.
        let status = if remedy.contains("support") { 3 } else { 0 };
        let migration = project.run("fix schema.sql", status).stdout;
        assert!(migration.contains(remedy), "{migration}");
        if status == 3 {
            project.write("partywall.toml", "[[deny]]\nstaff_roles = 'support'");
            // Its policy still admits every row, so it stays unproven for whoever else has the role.
            let migration = project.run("fix schema.sql", 3).stdout;
            assert!(
                migration.contains("REVOKE support FROM app")
                    && migration.contains("role-left-out")
            );
        }
    }
}

#[test]
fn a_credential_stays_unique_across_tenants() {
    let tokens = "ALTER TABLE notes ADD share_token text UNIQUE, ADD title text UNIQUE;";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{tokens}"))]);
    let migration = project.run("fix schema.sql", 3).stdout;
    assert!(migration.contains("UNIQUE (tenant_id, title)"), "{migration}");
    assert!(!migration.contains("UNIQUE (tenant_id, share_token)"), "{migration}");
}

#[test]
fn what_needs_a_person_is_listed_with_the_reason() {
    let tags = "CREATE TABLE tags (tenant_id uuid NOT NULL, name text);
        CREATE FUNCTION total() RETURNS bigint LANGUAGE sql SECURITY DEFINER RETURN (SELECT count(*) FROM notes);
        CREATE POLICY small ON tags USING (total() < 10);";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{tags}"))]);
    let finished = project.run("fix schema.sql", 3);
    assert_eq!(finished.stdout, "");
    assert!(
        finished.stderr.contains("public.total") && finished.stderr.contains("policies call it"),
        "{finished:?}"
    );
}

#[test]
fn a_snapshot_gets_the_migration_of_its_source_and_holds_no_secret() {
    let remote = "CREATE EXTENSION postgres_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host 'hunter2.example');
        CREATE USER MAPPING FOR app SERVER far OPTIONS (password 'hunter2');
        ALTER DATABASE postgres SET app.jwt_secret = 'hunter2';";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{OPEN_TABLE}{remote}"))]);
    project.run("snapshot schema.sql --output saved.json", 0);
    assert!(!project.read("saved.json").contains("hunter2"));
    assert_eq!(project.run("fix saved.json", 0).stdout, project.run("fix schema.sql", 0).stdout);
}

#[test]
fn what_would_break_a_function_is_left_for_a_person() {
    let users = "ALTER TABLE notes ADD title text UNIQUE;
        CREATE MATERIALIZED VIEW stored AS TABLE notes; GRANT SELECT ON stored TO app;
        CREATE FUNCTION put(key uuid) RETURNS void LANGUAGE sql
            AS 'INSERT INTO notes VALUES (key, 1) ON CONFLICT (title) DO NOTHING';
        CREATE FUNCTION renew() RETURNS void LANGUAGE sql AS 'REFRESH MATERIALIZED VIEW stored';";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{users}"))]);
    let fixed = project.run("fix schema.sql", 3);
    assert_eq!(fixed.stdout, "");
    for reason in ["an ON CONFLICT in public.put(uuid)", "public.renew() refreshes it"] {
        assert!(fixed.stderr.contains(reason), "{}", fixed.stderr);
    }
}

#[test]
fn a_declarative_schema_is_left_as_a_step() {
    let schema = "CREATE TABLE notes (user_id uuid NOT NULL REFERENCES auth.users, body text);
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes TO authenticated USING (user_id = auth.uid());
        CREATE POLICY oops ON notes FOR DELETE TO authenticated USING (true);";
    let project = Project::with(&[
        ("supabase/config.toml", "project_id = 'notes'"),
        ("supabase/migrations/20250101000000_notes.sql", schema),
        ("supabase/schemas/notes.sql", schema),
    ]);
    let stderr = project.run("fix . --write", 3).stderr;
    assert!(stderr.contains("declarative schema") && stderr.contains("notes.sql"), "{stderr}");
}
