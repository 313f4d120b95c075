//! The formats for CI, with a name that tries to be markup in each.

use std::process::Command;

use super::{NOTES, OPEN_TABLE, Project};
use crate::support::{finish, node_modules, scratch_postgres};

const NAME: &str = "\"<b>&`[x](y){0}\u{1b}[2J\n# @all\"";

fn hostile() -> Project {
    Project::with(&[
        ("old.sql", NOTES),
        ("my#schema.sql", &format!("{NOTES}{}", OPEN_TABLE.replace("files", NAME))),
    ])
}

/// The faults that the standard's own schema finds in a log.
fn sarif_faults(project: &Project, log: &serde_json::Value) -> String {
    const SCHEMA: &str = "@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json";
    const VALIDATE: &str = "import json, sys, jsonschema
schema, log = (json.load(open(path, encoding='utf-8')) for path in sys.argv[1:])
for fault in jsonschema.Draft7Validator(schema).iter_errors(log): print(fault.message)";
    let schema = node_modules(SCHEMA).join(SCHEMA);
    project.write("log.sarif", &log.to_string());
    let mut python = Command::new("python3");
    let finished =
        finish(python.args(["-c", VALIDATE]).arg(schema).arg("log.sarif").current_dir(&project.0));
    assert_eq!(finished.status, 0, "{finished:?}");
    finished.stdout
}

#[test]
fn sarif_is_valid_against_its_schema() {
    let project = hostile();
    let accepted =
        "[[suppress]]\nrule = 'no-restrictive-policy'\nobject = 'public.notes'\nreason = 'Later.'";
    project.write("partywall.toml", accepted);
    for words in ["check my#schema.sql", "diff old.sql my#schema.sql"] {
        let mut log = project.json(&format!("{words} --format sarif"), 1);
        assert_eq!(sarif_faults(&project, &log), "");
        log["runs"][0]["results"][0]["level"] = "dreadful".into();
        assert!(sarif_faults(&project, &log).contains("dreadful"));
    }
}

#[test]
fn a_browser_shows_the_html_report_with_names_as_text() {
    let project = hostile();
    let page = project.run("check my#schema.sql --format html", 1).stdout;
    project.write("report.html", &page);
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    browser.args(["--disable-background-networking", "--user-data-dir=profile", "--dump-dom"]);
    let shown =
        finish(browser.arg(project.0.path().join("report.html")).current_dir(&project.0)).stdout;
    for part in [
        "This schema leaks.",
        "The worst finding:",
        "&lt;b&gt;&amp;",
        "my#schema.sql:6",
        "ROLLBACK;",
        "Fix: ",
        "select, insert, update, delete",
    ] {
        assert!(shown.contains(part), "no {part} in {shown}");
    }
    assert!(!shown.contains("<b>") && !shown.contains("<script") && !shown.contains(" src="));
    for link in shown.split(" href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        let is_inside =
            link.strip_prefix('#').is_some_and(|id| shown.contains(&format!("id=\"{id}\"")));
        assert!(is_inside || link.starts_with("data:"), "{link}");
    }
}

#[tokio::test]
async fn the_html_report_does_not_name_a_live_database() {
    let server = scratch_postgres(&Default::default()).await;
    let url = server.url("postgres", "postgres");
    partywall_store::connect(&url).await.unwrap().batch_execute(NOTES).await.unwrap();
    let page = Project::with(&[]).run(&format!("check {url} --format html"), 0).stdout;
    assert!(page.contains("This schema is isolated.") && !page.contains("://postgres"), "{page}");
}

#[test]
fn sarif_has_file_line_and_rule() {
    let project = hostile();
    for words in ["check my#schema.sql", "diff old.sql my#schema.sql"] {
        let log = project.json(&format!("{words} --format sarif"), 1);
        let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
        assert_eq!((&log["version"], &result["level"]), (&"2.1.0".into(), &"error".into()));
        assert_eq!(result["ruleId"], run["tool"]["driver"]["rules"][0]["id"]);
        let place = &result["locations"][0]["physicalLocation"];
        assert_eq!(place["artifactLocation"]["uri"], "my%23schema.sql");
        assert_eq!(place["region"]["startLine"], 6);
        assert!(
            result["message"]["text"].as_str().unwrap().contains("\\[x\\](y){{0}}"),
            "{result}"
        );
    }
}

#[test]
fn names_stay_text_in_junit_markdown_and_the_terminal() {
    let project = hostile();
    let junit = project.run("check my#schema.sql --format junit", 1).stdout;
    assert!(junit.contains("tests=\"2\"") && junit.contains("failures=\"1\""), "{junit}");
    assert!(junit.contains("&lt;b&gt;&amp;") && !junit.contains("<b>"), "{junit}");

    for words in ["check my#schema.sql", "diff old.sql my#schema.sql"] {
        let page = project.run(&format!("{words} --format markdown"), 1).stdout;
        let outside_fences = page.split("```").step_by(2).collect::<String>();
        let outside_code = outside_fences.split("``").step_by(2).collect::<String>();
        assert!(
            page.contains("@all")
                && !outside_code.contains("@all")
                && !outside_code.contains("<b>"),
            "{page}"
        );
        assert!(!project.run(words, 1).stdout.contains('\u{1b}'));
    }
}

#[test]
fn names_stay_text_in_a_migration() {
    let project = hostile();
    let migration = project.run("fix my#schema.sql", 0).stdout;
    project.write("fixed.sql", &(project.read("my#schema.sql") + &migration));
    project.run("check fixed.sql", 0);
}

#[test]
fn sarif_places_every_result_in_a_file_and_leaves_out_accepted_ones() {
    let schema = "CREATE TABLE notes (owner uuid REFERENCES auth.users); ALTER ROLE authenticated BYPASSRLS;
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (owner = auth.uid());";
    let project = Project::with(&[("schema.sql", schema)]);
    let log = project.json("check schema.sql --format sarif", 1);
    let results = log["runs"][0]["results"].as_array().unwrap();
    assert!(!results.is_empty());
    for result in results {
        assert_eq!(
            result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
            "schema.sql"
        );
    }
    let accepted = project.json("check schema.sql --format sarif --write-baseline all.json", 0);
    assert_eq!(accepted["runs"][0]["results"], serde_json::json!([]));
}
