use partywall_deployment::{HookdeckExport, Severity};
use serde_json::{Value, json};

use crate::{EXPORT, POOLED, broken, changed, check};

const CROSSED: &str = "shared-connection shared-destination shared-source";

fn connections() -> Vec<Value> {
    serde_json::from_str::<Value>(EXPORT).unwrap()["models"].as_array().unwrap().clone()
}

#[test]
fn an_object_that_two_tenants_declare_is_shared_whether_by_name_or_by_id() {
    for (to, rules) in [
        ("sources: [globex-orders, acme-payments]", CROSSED),
        ("sources: [globex-orders, src_acme1]", CROSSED),
        ("sources: [globex-orders]\n      connections: [payments]", CROSSED),
        ("sources: [globex-orders]\n      destinations: [des_acme1]", CROSSED),
        ("sources: [globex-orders, gone]", "hookdeck-unresolved"),
        ("sources: []", "hookdeck-unresolved"),
    ] {
        let text = changed(POOLED, "sources: [globex-orders]", to);
        assert_eq!(broken(&check(&text, Some(EXPORT))), rules, "{to}");
    }
}

#[test]
fn a_delivery_goes_to_its_own_tenants_receiver_with_its_own_credential() {
    const GLOBEX: &str = r#""auth_type": "BEARER_TOKEN", "auth": {"token": "example-two"}"#;
    for (from, to, rules) in [
        ("events.globex.example.com", "EVENTS.acme.example.com:443", CROSSED),
        ("events.globex.example.com", "elsewhere.example.com", "hookdeck-unresolved"),
        (r#""type": "HTTP""#, r#""type": "CLI""#, "hookdeck-unresolved"),
        ("example-two", "example-one", "shared-credential"),
        (
            GLOBEX,
            r#""auth_type": "API_KEY", "auth": {"api_key": "Bearer example-one"}"#,
            "shared-credential",
        ),
        (GLOBEX, r#""auth_type": "HOOKDECK_SIGNATURE", "auth": {}"#, "shared-credential"),
        (GLOBEX, r#""auth_type": null"#, "shared-credential"),
        (GLOBEX, r#""auth_type": "BEARER_TOKEN""#, "hookdeck-not-examined"),
        ("example-two", "****two", "hookdeck-not-examined"),
    ] {
        let report = check(POOLED, Some(&changed(EXPORT, from, to)));
        assert_eq!(broken(&report), rules, "{to}");
        assert!(!format!("{report:?}").contains("example-one"));
    }
}

#[test]
fn credentials_come_from_the_replies_for_single_destinations() {
    let mut list = connections();
    let single = |connection: &Value| connection["destination"].to_string();
    let singles = list.iter().map(single).collect::<Vec<_>>().join("\n");
    for connection in &mut list {
        connection["destination"]["config"]["auth"] = json!({});
    }
    let list = json!({"models": list});
    let shared = changed(&singles, "example-two", "example-one");
    for (export, rules) in [
        (list.to_string(), "hookdeck-not-examined"),
        (format!("{list}{singles}"), ""),
        (format!("{list}{shared}"), "shared-credential"),
        (format!("{shared}{list}"), "shared-credential"),
    ] {
        assert_eq!(broken(&check(POOLED, Some(&export))), rules, "{export}");
    }
    let both = HookdeckExport::default().add("export.json", &format!("{singles}{shared}"));
    assert!(both.unwrap_err().to_string().contains("another credential"));
}

#[test]
fn a_disabled_connection_to_another_tenant_still_counts() {
    let mut all = connections();
    all.push(json!({"id": "web_x", "disabled_at": "2026-01-01T00:00:00Z",
                    "source": all[0]["source"], "destination": all[1]["destination"]}));
    assert_eq!(broken(&check(POOLED, Some(&json!(all).to_string()))), CROSSED);
}

#[test]
fn a_finding_points_at_the_object_in_the_export() {
    let report = check(POOLED, Some(&changed(EXPORT, "example-two", "example-one")));
    assert_eq!(report.findings[0].location.to_string(), "export.json:18:5");
}

#[test]
fn an_export_that_is_absent_or_cut_short_is_no_pass() {
    let all = connections();
    let first = json!({"models": [all[0], all[1]], "pagination": {"next": "web_globex1"}});
    let last = json!({"models": [all[1]], "pagination": {"prev": "web_globex1"}});
    let ends = all.iter().flat_map(|own| [&own["source"], &own["destination"]]);
    let unconnected = json!(ends.collect::<Vec<_>>());
    for export in [None, Some(first.to_string()), Some(unconnected.to_string())] {
        let report = check(POOLED, export.as_deref());
        assert_eq!(broken(&report), "hookdeck-not-examined");
        assert_eq!(report.worst(), Some(Severity::Review));
    }
    assert!(check(POOLED, Some(&format!("{first}\n{last}"))).valid);
}

#[test]
fn a_source_without_a_connection_needs_a_tenant_too() {
    let sources = json!([{"id": "src_x", "name": "stray", "url": "https://hooks.example.com/x"}]);
    assert_eq!(broken(&check(POOLED, Some(&format!("{EXPORT}{sources}")))), "hookdeck-unresolved");
}

#[test]
fn what_is_no_export_is_refused_with_its_place() {
    let moved = changed(EXPORT, "events.acme", "events.globex");
    for (text, start) in [
        ("", "export.json:1:1: the export is empty"),
        ("[\n{\"id\": }]", "export.json:2:8: expected value"),
        ("{\"message\": \"Unauthorized\"}", "export.json:1:1: not a list"),
        ("[\n  {\"name\": \"x\"}]", "export.json:2:3: missing field `id`"),
        (&format!("{EXPORT}{moved}"), "export.json:37:5: this destination differs"),
    ] {
        let error = HookdeckExport::default().add("export.json", text).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
