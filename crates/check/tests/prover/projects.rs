//! The folders of `tests/projects`, each with its own `partywall.toml` if it has one.

use std::{fs, path::Path};

use partywall_check::{Class, Config, Verdict};

/// The projects whose files cannot tell, so that a question is the right answer.
const ASKED: [&str; 5] = [
    "policies-without-a-role",
    "supabase-join-by-random-invite-code",
    "supabase-staff-mark-in-app-metadata",
    "supabase-staff-roles-table-managed-by-staff",
    "supabase-storage-policy-with-operation-helper",
];

#[tokio::test]
async fn every_project_gets_an_acceptable_verdict() {
    let folders =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/projects")).unwrap();
    let folders: Vec<_> =
        folders.map(|own| own.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let expected = fs::read_to_string(folder.join("EXPECTED")).unwrap();
        assert!(expected.contains("verdict: "), "{}", folder.display());
        let file = folder.join(Config::NAME);
        let config = if file.exists() { Config::read(&file).unwrap() } else { Config::default() };
        let report =
            partywall_check::check(&folder.to_string_lossy(), &config.options).await.unwrap();
        if ASKED.iter().any(|name| folder.ends_with(name)) {
            let mut open = report.findings.iter().filter(|own| own.class == Class::Unproven);
            assert_eq!(report.verdict, Verdict::Unproven, "{}", folder.display());
            assert!(open.all(|own| own.question.is_some()), "{}", folder.display());
            continue;
        }
        let first = report.findings.first();
        let worst = first.and_then(|own| own.severity);
        for (line, found) in [
            ("verdict: ", report.verdict.to_string()),
            ("worst: ", worst.map_or("none".into(), |own| own.to_string())),
            ("first: ", first.map(|own| own.object.clone()).unwrap_or_default()),
            ("questions: ", report.questions.len().to_string()),
        ] {
            let wanted = expected.lines().find_map(|own| own.strip_prefix(line));
            let is_right = wanted.is_none_or(|all| all.split(" or ").any(|own| own == found));
            assert!(is_right, "{} has {line}{found}", folder.display());
        }
    }
}
