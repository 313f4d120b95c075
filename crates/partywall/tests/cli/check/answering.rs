//! Severities on the command line, and the way from a question to its answer.

use std::process::Command;

use super::{NOTES, Project};
use crate::support::finish;

const SLUG: &str = "ALTER TABLE notes ADD slug text UNIQUE;\n";
const JOBS: &str =
    "CREATE POLICY jobs ON notes USING (current_setting('app.job', true) = 'yes');\n";

#[test]
fn fail_on_names_the_least_severity_that_fails_in_every_format() {
    let project = Project::with(&[
        ("old.sql", NOTES),
        ("low.sql", &format!("{NOTES}{SLUG}")),
        ("high.sql", &format!("{NOTES}{SLUG}{JOBS}")),
    ]);
    project.run("check low.sql", 1);
    assert!(project.run("check low.sql --fail-on MEDIUM", 0).stdout.starts_with("leaks: 1 low"));
    assert!(project.run("check low.sql --fail-on worst", 2).stderr.contains("not a severity"));

    let log = project.json("check high.sql --fail-on high --format sarif", 1);
    for (place, level, severity) in [(0, "error", "high"), (1, "warning", "low")] {
        let result = &log["runs"][0]["results"][place];
        assert_eq!(
            (&result["level"], &result["properties"]["severity"]),
            (&level.into(), &severity.into())
        );
    }
    assert!(
        project
            .run("check low.sql --fail-on high --format junit", 0)
            .stdout
            .contains("failures=\"0\"")
    );
    for format in ["junit", "markdown", "html"] {
        let text = project.run(&format!("check high.sql --format {format}"), 1).stdout;
        assert!(text.find("high leak").unwrap() < text.find("low leak").unwrap(), "{text}");
    }
    assert_eq!(
        project.json("diff old.sql high.sql --format json", 1)["changes"][0]["severity"],
        "high"
    );
}

#[test]
fn a_lesser_leak_hides_no_doubt() {
    let vague =
        "CREATE POLICY vague ON notes FOR SELECT USING (md5(body) = md5(tenant_id::text || 'x'));";
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{SLUG}{vague}"))]);
    project.run("check schema.sql --fail-on high", 3);
}

#[test]
fn a_baseline_notices_a_known_leak_that_gets_worse() {
    let policy = |clauses: &str| format!("{NOTES}CREATE POLICY open ON notes {clauses};");
    for (known, worse) in [
        ("FOR INSERT WITH CHECK (true)", "USING (true)"),
        ("FOR SELECT USING (true)", "USING (true)"),
        ("FOR DELETE USING (body IS NULL)", "FOR DELETE USING (true)"),
        ("FOR SELECT USING (body = 'published')", "FOR SELECT USING (true)"),
    ] {
        let project =
            Project::with(&[("known.sql", &policy(known)), ("worse.sql", &policy(worse))]);
        project.run("check known.sql --write-baseline known.json", 0);
        project.run("check known.sql --baseline known.json", 0);
        project.run("check worse.sql --baseline known.json", 1);
    }
}

#[test]
fn a_baseline_notices_a_function_that_reaches_a_further_table() {
    let reading = |query: &str| {
        format!(
            "{NOTES}CREATE TABLE salaries (tenant_id text NOT NULL, amount text);
            CREATE FUNCTION peek() RETURNS SETOF text LANGUAGE sql SECURITY DEFINER
                SET search_path = public, pg_temp AS 'SELECT body FROM notes {query}';"
        )
    };
    let worse = reading("UNION ALL SELECT amount FROM salaries");
    let project = Project::with(&[("known.sql", &reading("")), ("worse.sql", &worse)]);
    project.run("check known.sql --write-baseline known.json", 0);
    project.run("check known.sql --baseline known.json", 0);
    project.run("check worse.sql --baseline known.json", 1);
}

#[test]
fn a_suppression_accepts_one_object_of_a_cause() {
    let files =
        "CREATE TABLE files (tenant_id uuid NOT NULL); GRANT TRUNCATE ON notes, files TO app;";
    let accepted =
        "[[suppress]]\nrule = 'truncate-granted'\nobject = 'public.files'\nreason = 'Scratch.'";
    let project =
        Project::with(&[("schema.sql", &format!("{NOTES}{files}")), ("partywall.toml", accepted)]);
    assert!(
        project.run("check schema.sql", 1).stdout.contains("every tenant's rows of public.notes")
    );
}

#[test]
fn init_adds_each_open_question_once_and_keeps_the_file() {
    let mine = "\u{feff}# Ours.\r\nsource = 'schema.sql'\r\n[model]\r\nroles = ['app']";
    let project =
        Project::with(&[("schema.sql", &format!("{NOTES}{SLUG}{JOBS}")), ("partywall.toml", mine)]);
    project.run("init", 0);
    let first = project.read("partywall.toml");
    assert!(first.starts_with(mine) && first.matches("# [[declare]]").count() == 2, "{first}");
    project.run("init", 0);
    assert_eq!(project.read("partywall.toml"), first);
    project.run("check", 1);

    let is_prose =
        |line: &&str| line.contains('?') || line.contains("For a yes") || line.contains("Ours");
    let lines =
        first.lines().filter(|line| !is_prose(line)).map(|line| line.trim_start_matches("# "));
    project.write("partywall.toml", &lines.collect::<Vec<_>>().join("\n"));
    assert!(project.run("check", 0).stdout.contains("setting:app.job = yes"));
    project.write("schema.sql", &format!("{NOTES}{SLUG}"));
    assert!(
        project
            .run("check", 0)
            .stderr
            .contains("app.job = yes in trusted_settings matches nothing")
    );
}

/// Runs `init` in a terminal, and types a line of `replies` at each prompt.
fn init_in_a_terminal(project: &Project, replies: &str) -> i32 {
    const TERMINAL: &str = "import os, pty, signal, sys
signal.alarm(120)
replies = os.environb[b'REPLIES'].splitlines(keepends=True)
seen = bytearray()
def read(terminal):
    seen.extend(text := os.read(terminal, 4096))
    if seen.endswith((b'later: ', b'reason) ')): os.write(terminal, replies.pop(0))
    return text
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:], read)))";
    let mut python = Command::new("python3");
    python.args(["-c", TERMINAL, env!("CARGO_BIN_EXE_partywall"), "init", "schema.sql"]);
    finish(python.current_dir(&project.0).env("REPLIES", replies)).status
}

#[test]
fn init_keeps_the_answers_given_before_ctrl_c() {
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{SLUG}{JOBS}"))]);
    assert_ne!(init_in_a_terminal(&project, "y\nFor jobs.\n\x03"), 0);
    assert_eq!(project.json("check --format json", 1)["declarations"][0]["reason"], "For jobs.");
}

#[test]
fn init_asks_in_a_terminal() {
    let project = Project::with(&[("schema.sql", &format!("{NOTES}{SLUG}{JOBS}"))]);
    assert_eq!(init_in_a_terminal(&project, "maybe\ny\nOnly \"jobs\" set it.\nn\n"), 0);

    let report = project.json("check --format json", 1);
    assert_eq!(report["declarations"][0]["reason"], "Only \"jobs\" set it.");
    assert_eq!(report["questions"], serde_json::json!([]));
    assert!(project.run("fix", 0).stdout.contains("UNIQUE (tenant_id, slug)"));
}

#[test]
fn diff_asks_for_review_of_a_new_or_wider_declaration() {
    let declare = |test: &str| {
        format!("[[declare]]\npublic_rows = \"notes where {test}\"\nreason = 'Meant.'")
    };
    let publish =
        |test: &str| format!("{NOTES}CREATE POLICY everyone ON notes FOR SELECT USING ({test});");
    let project = Project::with(&[("db/schema.sql", NOTES)]);
    project.commit();
    for test in ["id = 1", "id = 1 OR id = 2"] {
        project.write("db/schema.sql", &publish(test));
        project.run("diff --base HEAD db", 1);
        project.write("partywall.toml", &declare(test));
        assert!(project.run("diff --base HEAD db", 3).stdout.contains("newly declared"));
        project.commit();
        project.run("diff --base HEAD db", 0);
    }
}
