//! Verdicts, exit statuses and the text report.

use super::{NOTES, OPEN_TABLE, Project, entry};

#[test]
fn an_isolated_schema_holds_but_fails_strict_on_conformance() {
    let project = Project::with(&[("schema.sql", NOTES)]);
    let text = project.run("check schema.sql", 0).stdout;
    assert!(text.starts_with("isolated. "), "{text}");
    assert!(
        text.contains("setting:app.tenant_id") && text.contains("enforcement plane (E)"),
        "{text}"
    );
    let text = project.run("check schema.sql --strict", 1).stdout;
    assert!(text.contains("conformance[no-restrictive-policy]"), "{text}");
}

#[test]
fn a_leak_comes_with_its_place_its_witness_and_what_to_do() {
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{OPEN_TABLE}"))]);
    let text = project.run("check schema.sql", 1).stdout;
    for part in [
        "leak[row-security-off]",
        "--> schema.sql:6",
        "CREATE TABLE files",
        "ROLLBACK;",
        "help: enable and force",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }

    let flags = "--tenant-key tenant_id --context setting:app.tenant_id --role app --access sql --shared-value all";
    let report = project.json(&format!("check schema.sql --format json {flags}"), 1);
    assert_eq!((&report["version"], &report["verdict"]), (&1.into(), &"leaks".into()));
    assert_eq!(report["model"]["shared_value"], "all");
    assert_eq!(entry(&report["objects"], "name", "public.notes")["verdict"], "isolated");
    assert_eq!(entry(&report["objects"], "name", "public.files")["verdict"], "leaks");
    assert_eq!(entry(&report["findings"], "class", "leak")["witness"]["confirmed"], true);
}

#[test]
fn a_privilege_is_reported_at_its_grant() {
    let project =
        Project::with(&[("schema.sql", &format!("{NOTES}GRANT TRUNCATE ON notes TO app;"))]);
    let report = project.json("check schema.sql --format json", 1);
    assert_eq!(entry(&report["findings"], "rule", "truncate-granted")["location"]["line"], 6);
}

#[test]
fn nothing_to_examine_is_never_a_pass() {
    let project = Project::with(&[
        ("empty.sql", "SELECT 1;"),
        ("keyless.sql", "CREATE TABLE colours (name text);"),
    ]);
    for words in ["check empty.sql", "check keyless.sql", "check", "fix keyless.sql"] {
        assert_eq!(project.run(words, 2).stdout, "");
    }
}

#[test]
fn a_schema_without_row_security_gets_one_finding_and_an_inventory() {
    let tables: String = (0..8)
        .map(|n| format!("CREATE TABLE t{n} (org_id int NOT NULL, name text UNIQUE);\n"))
        .collect();
    let granted =
        format!("{tables}CREATE ROLE app LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO app;");
    let project = Project::with(&[("bare.sql", &tables), ("granted.sql", &granted)]);
    for (file, status, verdict) in [("bare.sql", 3, "unproven"), ("granted.sql", 1, "leaks")] {
        let report = project.json(&format!("check {file} --format json"), status);
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
        assert_eq!(report["findings"][0]["rule"], "no-row-security");
        assert!(
            report["objects"].as_array().unwrap().iter().all(|object| object["verdict"] == verdict)
        );
    }
    let text = project.run("check bare.sql", 3).stdout;
    assert!(text.contains("8  keyed by org_id"), "{text}");
}

#[test]
fn a_migration_that_did_not_run_leaves_the_tables_unproven() {
    let project = Project::with(&[("db/1_notes.sql", NOTES), ("db/2_backfill.go", "package db")]);
    let report = project.json("check db --format json", 3);
    assert_eq!(entry(&report["objects"], "name", "public.notes")["verdict"], "unproven");
    assert_eq!(
        entry(&report["findings"], "rule", "statement-skipped")["location"]["file"],
        "db/2_backfill.go"
    );
}

#[test]
fn init_writes_a_model_that_check_reads_and_flags_override() {
    let plans = "CREATE TABLE plans (name text); GRANT SELECT, INSERT ON plans TO app;";
    let project = Project::with(&[("db/1.sql", &format!("{NOTES}{plans}"))]);
    project.run("init db", 0);
    assert_eq!(project.json("check --format json", 1)["findings"][0]["object"], "public.plans");

    let declared = "\"public.plans\" = \"Anybody may propose a plan.\"";
    project.write(
        "partywall.toml",
        &project.read("partywall.toml").replace("[shared]", &format!("[shared]\n{declared}")),
    );
    assert!(project.run("check", 0).stdout.contains("Anybody may propose a plan."));
    project.run("check --context setting:app.other", 1);

    project.write("partywall.toml", "[model]\nroles = [1]");
    assert!(project.run("check db", 2).stderr.contains("partywall.toml:2:10: "));
}

#[test]
fn explain_prints_the_manual() {
    let project = Project::with(&[]);
    assert!(
        project
            .run("explain view-not-barrier", 0)
            .stdout
            .contains("Fix: set `security_barrier = true`")
    );
    assert!(project.run("explain", 0).stdout.contains("index-unusable"));
    assert!(project.run("explain nonsense", 2).stderr.contains("there is no rule `nonsense`"));
}
