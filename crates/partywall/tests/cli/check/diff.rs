//! `partywall diff`

use super::{NOTES, OPEN_TABLE, Project, entry};

const HELPER: &str =
    "CREATE OR REPLACE FUNCTION is_own(key uuid) RETURNS boolean LANGUAGE sql STABLE RETURN";

/// The class of adding `change` to a schema whose policy calls a helper.
fn class_of(change: &str, status: i32) -> serde_json::Value {
    let own = "key = nullif(current_setting('app.tenant_id', true), '')::uuid";
    let old = format!(
        "{NOTES} {HELPER} {own}; ALTER POLICY own ON notes USING (is_own(tenant_id)); CREATE ROLE operator BYPASSRLS; GRANT SELECT ON notes TO operator;"
    );
    let project = Project::with(&[("old.sql", &old), ("new.sql", &format!("{old}\n{change};"))]);
    project.json("diff old.sql new.sql --format json", status)
}

#[test]
fn a_leak_is_dangerous_wherever_the_change_is() {
    for change in [
        &format!("{HELPER} true"),
        "GRANT operator TO app",
        "ALTER TABLE notes OWNER TO app",
        "GRANT TRUNCATE ON notes TO PUBLIC",
        "ALTER POLICY own ON notes USING (tenant_id = current_setting('app.chosen')::uuid)",
    ] {
        let diff = class_of(change, 1);
        assert_eq!(
            entry(&diff["changes"], "object", "public.notes")["class"],
            "dangerous",
            "{change}"
        );
        assert_eq!(diff["changes"][0]["witness"]["confirmed"], true, "{change}");
    }
}

#[test]
fn a_changed_helper_is_named_as_the_cause() {
    let diff = class_of(&format!("{HELPER} true"), 1);
    let cause = entry(&diff["changes"], "object", "public.is_own");
    assert_eq!((&cause["class"], &cause["location"]["line"]), (&"dangerous".into(), &7.into()));
}

#[test]
fn taking_own_rows_away_is_breaking() {
    for change in [
        "REVOKE DELETE ON notes FROM app",
        "CREATE POLICY recent ON notes AS RESTRICTIVE USING (id > 10)",
        &format!("{HELPER} false"),
        "ALTER TABLE notes DROP COLUMN body",
        "REVOKE ALL ON notes FROM app",
    ] {
        assert_eq!(class_of(change, 3)["class"], "breaking", "{change}");
    }
}

#[test]
fn a_loss_of_the_role_that_a_login_switches_to_is_breaking() {
    let old =
        format!("{NOTES} ALTER ROLE app NOLOGIN; CREATE ROLE gateway LOGIN NOINHERIT IN ROLE app;");
    let new = format!("{old} REVOKE DELETE ON notes FROM app;");
    let project = Project::with(&[("old.sql", &old), ("new.sql", &new)]);
    assert_eq!(
        project.json("diff old.sql new.sql --role gateway --format json", 3)["class"],
        "breaking"
    );
}

#[test]
fn losing_a_definer_function_is_breaking() {
    let old = format!(
        "{NOTES} CREATE FUNCTION mine() RETURNS bigint LANGUAGE sql SECURITY DEFINER RETURN
        (SELECT count(*) FROM notes WHERE tenant_id = current_setting('app.tenant_id')::uuid);"
    );
    let new = format!("{old} REVOKE ALL ON FUNCTION mine FROM PUBLIC;");
    let project = Project::with(&[("old.sql", &old), ("new.sql", &new)]);
    assert_eq!(project.json("diff old.sql new.sql --format json", 3)["class"], "breaking");
}

#[test]
fn an_equivalent_rewrite_is_safe() {
    let rewrite = "DROP POLICY own ON notes; CREATE POLICY renamed ON notes TO app
        USING (NOT (SELECT nullif(current_setting('app.tenant_id', true), '')::uuid) <> tenant_id)";
    assert_eq!(entry(&class_of(rewrite, 0)["changes"], "object", "public.notes")["class"], "safe");
    assert_eq!(class_of("CREATE INDEX ON notes (body)", 0)["changes"], serde_json::json!([]));
}

#[test]
fn what_the_prover_cannot_follow_needs_review() {
    let opaque = "CREATE OR REPLACE FUNCTION is_own(key uuid) RETURNS boolean LANGUAGE plpgsql AS $$ DECLARE answer boolean;
        BEGIN EXECUTE reverse('eslaf TCELES') INTO answer; RETURN answer; END $$";
    assert_eq!(class_of(opaque, 3)["class"], "review");
}

#[test]
fn base_compares_the_working_tree_with_a_revision() {
    let project = Project::with(&[
        ("db/1_notes.sql", NOTES),
        ("db/2_known.sql", &OPEN_TABLE.replace("files", "known")),
    ]);
    project.write("fresh/.gitkeep", "");
    project.commit();
    project.run("diff --base HEAD db", 0);
    project.write("db/3_files.sql", OPEN_TABLE);
    let diff = project.json("diff --base HEAD db --format json", 1);
    assert_eq!(diff["changes"].as_array().unwrap().len(), 1, "{diff:#}");
    assert_eq!(diff["changes"][0]["location"]["file"], "db/3_files.sql");

    project.write("fresh/1_notes.sql", NOTES);
    project.run("diff --base HEAD fresh", 0);
    assert!(project.run("diff --base=--help db", 2).stderr.contains("git has no revision"));
}

#[test]
fn base_loads_the_revision_with_its_tools_settings() {
    let project = Project::with(&[
        ("flyway.conf", "flyway.placeholders.name=known"),
        ("db/V1__notes.sql", NOTES),
        ("db/V2__known.sql", &OPEN_TABLE.replace("files", "${name}_files")),
    ]);
    project.commit();
    project.run("diff --base HEAD db", 0);
}

#[test]
fn a_new_role_that_was_not_examined_needs_review() {
    let diff = class_of("CREATE ROLE exporter LOGIN BYPASSRLS IN ROLE app", 3);
    assert_eq!(entry(&diff["changes"], "object", "exporter")["class"], "review");

    let new = format!("{NOTES} CREATE ROLE web LOGIN; GRANT SELECT ON notes TO web;");
    let project = Project::with(&[("schema.sql", NOTES), ("new.sql", &new)]);
    project.run("init schema.sql", 0);
    assert_eq!(project.json("diff schema.sql new.sql --format json", 3)["class"], "review");
    assert!(project.run("check new.sql", 0).stdout.contains("left out  web"));
}
