//! The cases of `tests/supabase.sql`, each as a project of its own.

use std::{fs, path::Path};

use partywall_check::{Class, Config, Report, Verdict};
use tempfile::TempDir;

async fn check(project: &Path, configuration: &str) -> Report {
    let file = project.join(Config::NAME);
    fs::write(&file, configuration).unwrap();
    let options = Config::read(&file).unwrap().options;
    partywall_check::check(&project.to_string_lossy(), &options).await.unwrap()
}

async fn cases(label: &str, wanted: Verdict) {
    let mut parts = include_str!("../supabase.sql").split("\n-- case: ");
    let start = parts.next().unwrap();
    let cases: Vec<_> = parts.filter_map(|part| part.strip_prefix(label)).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let (name, sql) = case.split_once('\n').unwrap();
        let lines = |mark| {
            sql.lines().filter_map(|line| line.strip_prefix(mark)).collect::<Vec<_>>().join("\n")
        };
        let project = TempDir::new().unwrap();
        let folder = project.path().join("supabase");
        fs::create_dir_all(folder.join("migrations")).unwrap();
        fs::write(folder.join("migrations/1_init.sql"), format!("{start}\n{sql}")).unwrap();
        if !lines("-- config: ").is_empty() {
            fs::write(folder.join("config.toml"), lines("-- config: ")).unwrap();
        }
        let mut configuration = format!("version = 1\n[model]\n{}\n", lines("-- model: "));
        let report = check(project.path(), &configuration).await;
        assert_eq!(report.verdict, wanted, "{name}: {:#?}", report.findings);
        for leak in report.findings.iter().filter(|own| own.class == Class::Leak) {
            assert!(leak.witness.as_ref().unwrap().confirmed, "{name}");
        }
        if label == "asks" {
            configuration.extend(report.questions.iter().map(|own| &*own.declaration));
            let report = check(project.path(), &configuration).await;
            assert_eq!(report.verdict, Verdict::Isolated, "{name}: {:#?}", report.findings);
        }
    }
}

#[tokio::test]
async fn isolated_projects_are_proved() {
    cases("isolated", Verdict::Isolated).await;
}

#[tokio::test]
async fn leaks_through_the_platform_are_shown() {
    cases("leaks", Verdict::Leaks).await;
}

#[tokio::test]
async fn a_declaration_settles_each_question() {
    cases("asks", Verdict::Unproven).await;
}

#[tokio::test]
async fn what_cannot_be_decided_is_not_passed() {
    cases("unproven", Verdict::Unproven).await;
}
