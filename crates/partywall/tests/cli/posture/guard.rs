//! The guard's verdicts, its stored formats, and the report as a page.

use std::process::Command;

use serde_json::json;

use super::{Desk, Verdict, declaration, project_file};
use crate::support::{finish, run};

const NONE: &[&str] = &[];

#[test]
fn a_low_declaration_conforms_and_an_overclaim_names_what_holds() {
    let verdict = Desk::declaring("I1 A1 E0 P0 R1", "").guard(NONE).holds();
    assert_eq!([&verdict.0["version"], &verdict.0["planes"]["R"]["evidenced"]], [1, 1]);

    let finished = Desk::declaring("I2 A3 E2 P1 R1", "").run(&["posture", "guard"], NONE);
    assert_eq!(finished.status, 1);
    for line in
        ["declared I2 A3 E2 P1 R1, evidenced I1 A1 E0 P0 R1", "A3 is declared, and only A1 holds"]
    {
        assert!(finished.stdout.contains(line), "{finished:#?}");
    }
}

#[test]
fn a_mistake_has_its_place_and_an_unreachable_database_is_no_verdict() {
    let finished = Desk::declaring("I1 A1 E0 P0 R1", "  gaps: {}").run(&["posture", "guard"], NONE);
    assert_eq!((finished.status, &*finished.stdout), (2, ""));
    assert!(finished.stderr.contains("tenancy.yaml:5:3: unknown field `gaps`"), "{finished:#?}");

    let desk = Desk::new();
    std::fs::write(desk.folder.path().join("tenancy.yaml"), b"tenancy:\n  # caf\xe9\n").unwrap();
    assert!(
        desk.run(&["posture", "guard"], NONE)
            .stderr
            .contains("tenancy.yaml:2:8: this is not UTF-8")
    );

    let verdict = Desk::declaring("I1 A1 E4 P1 R1", "---\n").guard(NONE);
    let problem =
        json!({"at": "tenancy.yaml:2:12", "message": "E4 needs P3 or above, and this is P1"});
    assert_eq!(verdict.0["problems"][0], problem);

    let desk = Desk::declaring("I0 A0 E0 P0 R0", "");
    let url = format!("postgres://u:hunter2@/db?host={}", desk.folder.path().display());
    let finished = desk.run(&["posture", "guard", "--database-url"], &[url]);
    assert!(finished.status == 2 && !finished.stderr.contains("hunter2"), "{finished:#?}");
}

#[test]
fn the_previous_revision_tells_a_downgrade_from_a_regression() {
    let desk = Desk::new();
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(desk.folder.path()).args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
        ]);
        assert_eq!(finish(git.args(args)).status, 0);
    };
    git(&["init"]);
    git(&["commit", "--allow-empty", "-m", "Start"]);
    desk.write("api/tenancy.yaml", &declaration("I2 A2 E0 P0 R1", ""));
    git(&["add", "."]);
    git(&["commit", "-m", "Declare"]);

    desk.write("api/tenancy.yaml", &declaration("I1 A2 E1 P0 R1", ""));
    let statuses = |base| {
        let verdict = desk.guard(&["api/tenancy.yaml", "--base", base]);
        ["I", "A", "E", "R"].map(|plane| verdict.0["planes"][plane]["status"].clone())
    };
    assert_eq!(statuses("HEAD"), ["downgrade", "regression", "overclaim", "holds"]);
    assert_eq!(statuses("HEAD~"), ["holds", "overclaim", "overclaim", "holds"]);
    assert_eq!(
        desk.run(&["posture", "guard", "api/tenancy.yaml"], &["--base", "nowhere"]).status,
        2
    );

    desk.write("tenancy.yaml", &declaration("I1 A1 E0 P0 R1", ""));
    desk.guard(&["--previous", "api/tenancy.yaml"]).holds();
}

#[test]
fn a_version_1_record_still_opens_and_another_version_is_refused() {
    let desk =
        Desk::declaring("I3 A3 E1 P0 R0", "  service: shop\n  choke_points: { A: Shop.org }");
    desk.write("record.json", include_str!("evidence-v1.json"));
    let report =
        || desk.run(&["posture", "report", "--format", "json"], &["--evidence", "record.json"]);
    let verdict = Verdict::of(&report()).holds();
    assert_eq!(verdict.evidence("E", "tenant-key")["date"], "2026-08-30");
    assert_eq!(verdict.0["blast_radius"][0]["role"], "app");

    desk.edit("record.json", "\"version\": 1", "\"version\": 2");
    assert!(report().stderr.contains("reads version 1, not 2"));
}

#[test]
fn only_a_recent_record_of_the_same_service_is_evidence() {
    let desk =
        Desk::declaring("I3 A3 E1 P0 R0", "  service: shop\n  choke_points: { A: Shop.org }");
    desk.write("tenancy.evidence.json", include_str!("evidence-v1.json"));
    let report = |format, today| {
        let args = ["--evidence", "tenancy.evidence.json", "--today", today];
        desk.run(&["posture", "report", "--format", format], &args)
    };
    let estate = |today| desk.run(&["estate", "--format", "html"], &["--today", today]).stdout;
    Verdict::of(&report("json", "2026-09-29")).holds();
    assert!(estate("2026-09-29").contains("evidenced I3"));
    for (service, today, why) in [
        ("shop", "2026-09-30", "more than 30 days ago"),
        ("shop", "2026-08-20", "which is after today"),
        ("till", "2026-09-01", "belongs to another service, shop"),
    ] {
        desk.edit("tenancy.yaml", "service: shop", &format!("service: {service}"));
        let verdict = Verdict::of(&report("json", today));
        verdict.falls_to("E0", "tenant-key", "not run");
        assert_eq!(verdict.0["probed"], json!(null));
        let (page, estate) = (report("html", today).stdout, estate(today));
        assert!(
            page.contains(why) && page.contains("Not conformant") && !page.contains("probed on")
        );
        assert!(estate.contains(why) && !estate.contains("<i class=\"held"), "{estate}");
    }

    desk.write("tenancy.yaml", &declaration("I1 A1 E0 P0 R0", ""));
    let page = desk.run(&["posture", "report"], &["--format", "html"]).stdout;
    assert!(page.contains("nothing was probed") && !page.contains("probed on"), "{page}");
}

#[test]
fn a_record_is_no_evidence_for_what_was_declared_after_it_ran() {
    let retention = "  retention: { datasets: { events: 30 }, erasure_horizon_days: 37 }";
    let desk = Desk::declaring(
        "I1 A1 E0 P0 R2",
        &format!("{retention}\nprobes:\n  horizon: {{ file: published.json }}"),
    );
    let datasets = json!([{"dataset": "events", "retention_days": 30}]);
    desk.write(
        "published.json",
        &json!({"erasure_horizon_days": 37, "datasets": datasets}).to_string(),
    );
    desk.guard(&["--record", "record.json"]).holds();
    let report =
        || desk.run(&["posture", "report", "--format", "json"], &["--evidence", "record.json"]);
    Verdict::of(&report()).holds();
    desk.edit("tenancy.yaml", "events: 30", "events: 1");
    Verdict::of(&report()).falls_to("R1", "horizon", "has changed since this probe ran");

    let ahead = desk.run(&["posture", "guard"], &["--record", "r.json", "--today", "2999-01-01"]);
    assert!(ahead.status == 2 && ahead.stderr.contains("--today in the future"), "{ahead:#?}");
}

#[test]
fn the_published_schema_is_the_current_one() {
    let published = std::fs::read_to_string(project_file("docs/tenancy.schema.json")).unwrap();
    let schema: serde_json::Value = serde_json::from_str(&published).unwrap();
    assert_eq!(schema["required"], json!(["tenancy"]));
    assert!(
        run(&["posture", "schema"]).stdout == published,
        "renew it: partywall posture schema > docs/tenancy.schema.json"
    );
}

#[test]
fn a_hostile_name_stays_text_on_the_page_and_in_the_terminal() {
    let desk = Desk::declaring(
        "I1 A2 E0 P0 R0",
        "  service: \"<script>x</script>\\e[2J\"\n  gap: { A: '<img src=x>' }",
    );
    let page = desk.run(&["posture", "report"], &["--format", "html"]).stdout;
    assert!(
        page.contains("&lt;script&gt;x")
            && page.contains("&lt;img src=x&gt;")
            && page.contains("Not conformant")
    );
    assert!(
        !["<script", "<img", "src=\"", "href=\"http"].iter().any(|it| page.contains(it)),
        "{page}"
    );
    assert!(!desk.run(&["posture", "report"], NONE).stdout.contains('\x1b'));
}
