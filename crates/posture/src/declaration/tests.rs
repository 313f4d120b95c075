use super::*;
use crate::{Posture, Record};

const WORKED: &str = r#"tenancy:
  current:  { I: 2, A: 3, E: 2, P: 1, R: 1 }
  target:   { I: 2, A: 3, E: 3, P: 1, R: 2 }
  reviewed: "2026-08-17"
  gap:
    E: "The filter is in one place. Row security waits for
        the platform."
  placement_exceptions:
    - tenants: ["tenant:enterprise:*"]
      P: 3
      reason: "sold as its own cluster"
"#;

fn read(text: &str) -> Declaration {
    Declaration::parse(text, "t.yaml").unwrap()
}

#[test]
fn levels_gaps_and_exceptions_are_read() {
    let declaration = read(WORKED);
    assert_eq!(declaration.current().to_string(), "I2 A3 E2 P1 R1");
    assert_eq!(
        declaration.tenancy.gap[&Plane::E].0,
        "The filter is in one place. Row security waits for the platform."
    );
    assert_eq!(declaration.exception_for("tenant:enterprise:acme").unwrap().placement, 3);
    assert!(declaration.exception_for("tenant:small:acme").is_none());
    assert!(declaration.contradictions().is_empty());
}

#[test]
fn other_spellings_of_a_vector_mean_the_same() {
    for spelling in
        ["I2 A3 E2 P1 R1", "r1, p1, e2, a3, i2", "{ i: '2', A: A3, enforcement: 2, P: 1, R: 1 }"]
    {
        let text =
            WORKED.replace("{ I: 2, A: 3, E: 2, P: 1, R: 1 }", spelling).replace('\n', "\r\n");
        assert_eq!(read(&text).current().to_string(), "I2 A3 E2 P1 R1", "{spelling}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_column() {
    for (right, wrong, expected) in [
        ("reviewed:", "reveiwed:", "t.yaml:4:3: unknown field `reveiwed`"),
        (
            "{ I: 2, A: 3, E: 2",
            "{ I: 4, A: 3, E: 2",
            "t.yaml:2:18: `4` is not a level of I, which goes from 0 to 3",
        ),
        ("E: 2,", "E: P2,", "t.yaml:2:30: `P2` is not a level of E"),
        ("E: 2,", "E: 2.5,", "t.yaml:2:30: `2.5` is not a level of E"),
        ("E: 2,", "X: 2,", "t.yaml:2:27: `X` is not a plane"),
        ("E: 2, ", "", "t.yaml:2:"),
        ("P: 3", "P: 5", "t.yaml:10:10: `5` is not a level of P"),
        ("2026-08-17", "17/08/2026", "t.yaml:4:13: `17/08/2026` is not a date"),
        ("2026-08-17", "2026-02-30", "t.yaml:4:13: `2026-02-30` is not a date"),
        ("  gap:", "  current: I0 A0 E0 P0 R0\n  gap:", "t.yaml:5:3: duplicate"),
        (
            "reviewed: ",
            "reviewed:\u{a0}",
            "t.yaml:4:3: simple key expected ':'; there is a no-break",
        ),
        ("tenancy:", "version: 2\ntenancy:", "t.yaml:1:10: this partywall reads version 1, not 2"),
    ] {
        let error = Declaration::parse(&WORKED.replacen(right, wrong, 1), "t.yaml")
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{wrong}: {error}");
    }
}

#[test]
fn a_url_in_place_of_its_variable_is_not_repeated() {
    let text = format!(
        "{WORKED}  provisioning:\n    tenants: [{{tenant: a, substrate: b, url_env: 'postgres://u:hunter2@h'}}]\n"
    );
    let error = format!("{:#}", Declaration::parse(&text, "t.yaml").unwrap_err());
    assert!(
        error.contains("name of an environment variable") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn the_couplings_hold() {
    let retention = |days: &str| format!("{WORKED}  retention: {{ {days} }}\n");
    for (text, expected) in [
        (WORKED.replace("E: 2,", "E: 4,"), "t.yaml:2:13 E4 needs P3"),
        (WORKED.replace("E: 3,", "E: 4,"), "t.yaml:3:13 E4 needs P3"),
        (WORKED.replace("P: 3", "P: 2\n      E: 4"), "t.yaml:9:7 E4 needs P3"),
        (WORKED.replace("  target:", "  #"), "t.yaml:2:13 no `target`"),
        (
            retention("erasure_horizon_days: 37, promised_days: 30"),
            "t.yaml:12:14 erasure is promised within 30 days",
        ),
        (retention("promised_days: 30"), "t.yaml:12:14 a promise of erasure needs"),
        (retention("erasure_horizon_days: 7, backup_days: 30"), "t.yaml:12:14 backups keep"),
    ] {
        let found = read(&text).contradictions();
        let found: Vec<_> = found.iter().map(|it| format!("{} {}", it.at, it.message)).collect();
        assert!(found.len() == 1 && found[0].starts_with(expected), "{found:?}");
    }
    assert!(
        read(&retention("erasure_horizon_days: 37, promised_days: 37")).contradictions().is_empty()
    );
}

#[test]
fn with_no_evidence_only_the_lowest_levels_hold() {
    for plane in Plane::ALL {
        for level in 0..=plane.top() {
            let vector = "I0 A0 E0 P0 R0".replace(&format!("{plane}0"), &format!("{plane}{level}"));
            let text =
                format!("tenancy: {{current: {vector}, target: {vector}, reviewed: 2026-08-17}}");
            let declaration = read(&text);
            let nothing = Record::new(declaration.service(), "2040-01-01T00:00Z".parse().unwrap());
            let posture =
                Posture::judge(&declaration, &nothing, None, "2040-01-01".parse().unwrap());
            let is_free =
                level == 0 || level == 1 && [Plane::I, Plane::A, Plane::R].contains(&plane);
            assert_eq!(posture.conformant, is_free, "{vector}");
        }
    }
}
