//! `fix --write` adds a migration that the tool will apply, or says what step is left.

use super::{NOTES, OPEN_TABLE, Project};

fn leaking() -> String {
    format!("{NOTES}{OPEN_TABLE}")
}

/// Returns the project and the new file's text, once the tool's own order takes that file in.
#[track_caller]
fn written(files: &[(&str, &str)]) -> (Project, String) {
    let project = Project::with(files);
    let text = project.read(project.run("fix . --write", 0).stdout.trim());
    project.run("check .", 0);
    (project, text)
}

#[test]
fn a_plan_changelog_or_journal_gains_an_entry() {
    let plan = "%project=shop\r\nnotes 2024-01-01T00:00:00Z A <a@b>";
    let (project, text) = written(&[("sqitch.plan", plan), ("deploy/notes.sql", &leaking())]);
    assert!(text.contains("COMMIT;") && project.read("sqitch.plan").ends_with("apart.\r\n"));

    for (name, changelog) in [
        ("db/master.xml", r#"<databaseChangeLog><include file="db/1.sql"/></databaseChangeLog>"#),
        ("db/master.yaml", "databaseChangeLog:\n  - include: {file: db/1.sql}"),
        ("db/master.json", r#"{"databaseChangeLog": [{"include": {"file": "db/1.sql"}}]}"#),
    ] {
        let (_, text) = written(&[(name, changelog), ("db/1.sql", &leaking())]);
        assert!(text.starts_with("--liquibase formatted sql") && !text.contains("COMMIT"));
    }

    let journal = r#"{"entries": [{"idx": 0, "when": 99999999999999, "tag": "0000_notes"}]}"#;
    let (project, _) =
        written(&[("drizzle/meta/_journal.json", journal), ("drizzle/0000_notes.sql", &leaking())]);
    assert!(project.read("drizzle/meta/_journal.json").contains("100000000000000"));
}

#[test]
fn sqlx_keeps_its_own_transaction() {
    let (project, text) =
        written(&[("Cargo.toml", "sqlx = '1'"), ("migrations/1_notes.sql", &leaking())]);
    assert!(!text.contains("COMMIT"), "{text}");
    project.write("migrations/3_more.sql", &OPEN_TABLE.replace("files", "more"));
    project.run("fix . --write --online", 2);
}

#[test]
fn atlas_gets_a_new_sum_only_if_the_old_one_was_right() {
    const SUM: &str = "import base64, glob, hashlib, os
text = lambda hash: base64.b64encode(hash.digest()).decode()
running, lines = hashlib.sha256(), []
for name in sorted(glob.glob('*.sql')):
    running.update(name.encode() + open(name, 'rb').read()); lines.append((name, text(running)))
print('h1:' + text(hashlib.sha256(''.join(map(''.join, lines)).encode())))
for line in lines: print('%s h1:%s' % line)";
    let project = Project::with(&[("20240101000000_notes.sql", &leaking())]);
    let sum = || {
        let mut python = std::process::Command::new("python3");
        crate::support::finish(python.args(["-c", SUM]).current_dir(&project.0)).stdout
    };
    project.write("atlas.sum", &sum());
    project.run("fix . --write", 0);
    assert_eq!((project.read("atlas.sum"), sum().lines().count()), (sum(), 3));
    project.write("20990101000000_more.sql", &OPEN_TABLE.replace("files", "more"));
    assert!(project.run("fix . --write", 3).stderr.contains("atlas migrate hash"));
}

#[test]
fn a_step_that_is_left_exits_3() {
    let graphile = Project::with(&[("migrations/committed/000001.sql", &leaking())]);
    assert!(graphile.run("fix . --write", 3).stderr.contains("graphile-migrate commit"));
    graphile.run("check .", 0);

    let flyway = Project::with(&[
        ("V1__notes.sql", NOTES),
        ("afterMigrate.sql", "GRANT ALL ON notes TO app;"),
    ]);
    assert!(flyway.run("fix . --write", 3).stderr.contains("same change in ./afterMigrate.sql"));
    let file = Project::with(&[("schema.sql", &leaking())]);
    assert!(file.run("fix schema.sql --write", 3).stdout.contains("CREATE POLICY"));
}
