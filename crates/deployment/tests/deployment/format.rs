use partywall_deployment::{Deployment, Rule};
use strum::IntoEnumIterator;

use crate::{AIR_GAPPED, EXPORT, POOLED, broken, changed, check};

#[test]
fn the_examples_are_valid() {
    let report = check(POOLED, Some(EXPORT));
    assert_eq!(report.findings, []);
    assert_eq!((report.tenants, report.data_planes, report.hookdeck_objects), (2, 2, 6));
    assert!(check(AIR_GAPPED, None).valid);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_findings() {
    let shared = changed(POOLED, "data_plane: globex", "data_plane: ACME");
    let expected = check(&shared, Some(EXPORT)).findings;
    assert_eq!((expected[0].location.line, expected[0].location.column), (47, 21));
    let windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    assert_eq!(check(&windows(&shared), Some(&windows(EXPORT))).findings, expected);
    let spelled = shared.replace("synedrix", "Provider").replace("mode: cloud", "mode: 1");
    let spelled =
        spelled.replace("variant: pooled", "variant: POOLED").replace("version: 1", "version: '1'");
    let spelled = changed(&spelled, "networks: [10.0.0.0/24]", "networks:");
    assert_eq!(check(&spelled, Some(EXPORT)).findings, expected);
}

#[test]
fn json_is_read_too() {
    let text = r#"{"allow_from": [], "control_plane": {"variant": "pooled"}, "tenants": [{"tenant_id": "a", "instances":
        [{"business_instance_id": "b", "deployment_mode": 3, "data_plane_operator": "synedrix"}]}]}"#;
    assert_eq!(broken(&check(text, None)), "air-gapped-managed");
}

#[test]
fn a_value_that_cannot_be_read_is_named_with_its_line_and_column() {
    for (from, to, place, cause) in [
        ("version: 1", "version: 2", "2:10", "reads version 1"),
        ("variant: pooled", "variant: shared", "5:12", "self-operated"),
        ("https://control", "http://control", "6:8", "only for loopback"),
        ("10.0.0.0/24", "10.0.0.5/24", "7:14", "write 10.0.0.0/24"),
        ("10.0.0.0/24", "ten", "7:14", "write a network"),
        ("tenant_id: acme", "tenant_id: platform", "18:16", "marks shared rows"),
        ("mode: cloud", "mode: clod", "23:26", "`air-gapped`"),
        ("deployment_mode: cloud", "deployment_mod: cloud", "23:9", "deployment_mod"),
        ("data_plane: acme", "data_plane: ../acme", "25:21", "letters, digits"),
        ("langgraph:", "n8n:", "29:11", "n8n"),
    ] {
        let error = Deployment::parse("file.yaml", &changed(POOLED, from, to)).unwrap_err();
        let error = error.to_string();
        assert!(error.starts_with(&format!("file.yaml:{place}: ")), "{to}: {error}");
        assert!(error.contains(cause), "{to}: {error}");
    }
}

#[test]
fn no_error_repeats_a_password() {
    let text = changed(POOLED, "redis://redis.acme.svc", "redis://:hunter2@redis.acme.svc");
    let report = check(&text, Some(EXPORT));
    assert_eq!(broken(&report), "bad-endpoint");
    let error = Deployment::parse("file.yaml", &changed(&text, "qdrant:", "- [")).unwrap_err();
    assert!(!format!("{report:?} {error:?}").contains("hunter2"));
}

#[test]
fn empty_deep_and_exploding_files_are_refused() {
    let laughs = (1..30).map(|n| format!("- &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let laughs = format!("allow_from:\n- &a0 x\n{}", laughs.collect::<String>());
    for text in [String::new(), "[".repeat(100_000), laughs] {
        assert!(Deployment::parse("file.yaml", &text).is_err());
    }
}

#[test]
fn the_manual_lists_every_rule() {
    let manual = include_str!("../../../../docs/deployment.md");
    for rule in Rule::iter() {
        assert!(manual.contains(&format!("`{rule}`")), "{rule}");
    }
}
