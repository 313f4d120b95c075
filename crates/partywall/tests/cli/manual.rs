//! The manual says what the product does.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use regex::Regex;

use crate::support::{Process, eventually, free_port};

const END_OF_BLOCK: &str = "=== end of block";

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[tokio::test]
async fn the_tutorial_prints_what_it_shows() {
    let [serve, agent] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let page = fs::read_to_string(in_project("docs/tutorial.md")).unwrap();
    let page = page.replace("127.0.0.1:7400", &serve).replace("127.0.0.1:7410", &agent);
    let pair = Regex::new(r"(?s)```sh\n(.*?)```\s+```text\n(.*?)```").unwrap();
    let blocks: Vec<[&str; 2]> = pair.captures_iter(&page).map(|found| found.extract().1).collect();
    assert_eq!(blocks.len(), page.matches("```sh").count());
    let script: Vec<_> = blocks.iter().map(|[commands, _]| *commands).collect();

    let (folder, binary) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_partywall")));
    let path = format!("{}:{}", binary.parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-c", &script.join(&format!("echo '{END_OF_BLOCK}'\n"))]);
    shell.envs([("PATH", path), ("PARTYWALL_LISTEN", serve), ("PARTYWALL_AGENT_LISTEN", agent)]);
    let mut shell = Process::spawn(shell.current_dir(&folder));
    let finished = eventually("the tutorial ends", async || shell.finished()).await;

    let printed: Vec<_> = finished.stdout.split(END_OF_BLOCK).collect();
    assert_eq!(printed.len(), blocks.len());
    for ([_, shown], printed) in blocks.iter().zip(printed) {
        shown
            .lines()
            .for_each(|line| assert!(printed.contains(line), "no `{line}` in:\n{printed}"));
    }
}

#[test]
fn each_requirement_names_tests_that_exist() {
    let page = fs::read_to_string(in_project("docs/requirements.md")).unwrap();
    let link = Regex::new(r"\[`(\w+)`\]\(\.\./([^)]+)\)").unwrap();
    let is_row = |line: &&str| line.starts_with("| ") && !line.starts_with("| Requirement |");
    let rows: Vec<_> = page.lines().filter(is_row).collect();
    assert!(!rows.is_empty());
    for row in rows {
        assert!(link.is_match(row), "no test in: {row}");
        for (_, [test, file]) in link.captures_iter(row).map(|found| found.extract()) {
            let source = fs::read_to_string(in_project(file)).unwrap();
            assert!(source.contains(test), "{file} has no test {test}");
        }
    }
}
