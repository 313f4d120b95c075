//! The GitHub Action and the pre-commit hook.

use std::{path::PathBuf, process::Command};

use super::{NOTES, OPEN_TABLE, Project};
use crate::support::finish;

const BINARY: &str = env!("CARGO_BIN_EXE_partywall");

fn repository() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", ".."].iter().collect()
}

fn read(file: &str) -> String {
    std::fs::read_to_string(repository().join(file)).unwrap()
}

#[test]
fn actionlint_accepts_the_action_and_the_manuals_workflow() {
    let manual = read("docs/ci.md");
    let workflow = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let project = Project::with(&[
        (".github/workflows/isolation.yml", workflow),
        (".github/partywall/action.yml", &read("action.yml")),
    ]);
    project.git("init --quiet");
    let lint = || finish(Command::new("actionlint").current_dir(&project.0));
    assert_eq!(lint().status, 0, "{:?}", lint());
    // It does read the action.
    project.write(".github/workflows/isolation.yml", &workflow.replace("source:", "sauce:"));
    assert!(lint().stdout.contains("sauce"));
}

#[test]
fn the_action_fails_a_pull_request_that_opens_a_leak() {
    let project = Project::with(&[("my db/1_notes.sql", NOTES)]);
    project.commit();
    let step = |base: &str| {
        let mut script = Command::new(repository().join("scripts/action"));
        script.envs([
            ("PROGRAM", BINARY),
            ("SOURCE", "my db"),
            ("BASE", base),
            ("ARGS", "--role app\n--access sql"),
            ("SARIF", "found.sarif"),
        ]);
        finish(script.env("GITHUB_STEP_SUMMARY", "summary.md").current_dir(&project.0)).status
    };
    assert_eq!(step(""), 0);
    assert!(project.read("summary.md").contains("partywall check: isolated"));
    project.write("my db/2_files.sql", OPEN_TABLE);
    assert_eq!(step("HEAD"), 1);
    assert!(project.read("summary.md").contains("partywall diff: dangerous"));
    assert!(project.read("found.sarif").contains("my%20db/2_files.sql"));
}

#[test]
fn the_hook_stops_a_commit_that_holds_a_leak() {
    let hooks = Project::with(&[(".pre-commit-hooks.yaml", &read(".pre-commit-hooks.yaml"))]);
    std::fs::create_dir(hooks.0.path().join("scripts")).unwrap();
    // With no remote there is no release, so the hook takes the partywall on PATH.
    for script in ["scripts/hook", "scripts/binary", "scripts/install.sh"] {
        std::fs::copy(repository().join(script), hooks.0.path().join(script)).unwrap();
    }
    hooks.commit();
    let project = Project::with(&[("db/1_notes.sql", NOTES), ("partywall.toml", "source = 'db'")]);
    project.commit();
    let folder = PathBuf::from(BINARY).with_file_name("");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let hook = |sql: &str| {
        project.write("db/2_next.sql", sql);
        project.git("add --all");
        let mut command = Command::new("pre-commit");
        command
            .arg("try-repo")
            .arg(hooks.0.path())
            .env("PATH", &path)
            .env("PRE_COMMIT_HOME", hooks.0.path().join(".git/home"));
        finish(command.current_dir(&project.0))
    };
    let passed = hook("CREATE INDEX ON notes (tenant_id, body);");
    assert!(passed.stdout.contains("Passed"), "{passed:?}");
    let failed = hook(OPEN_TABLE);
    assert!(failed.status == 1 && failed.stdout.contains("row-security-off"), "{failed:?}");
}
