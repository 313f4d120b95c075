//! `partywall estate`

use serde_json::{Value, json};

use super::{Cluster, Desk, declaration};
use crate::support::eventually;

const MANIFEST: &str = r#"
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: { name: shared-pg }
spec:
  instances: 1
  postgresql: { parameters: { max_connections: "100" } }
  resources: { limits: { memory: 1Gi, cpu: 500m } }
  storage: { size: 20Gi }
---
apiVersion: postgresql.cnpg.io/v1
kind: ScheduledBackup
metadata: { name: weekly }
spec: { schedule: "0 0 2 * * 0", cluster: { name: shared-pg } }
"#;

const ESTATE: &str = "estate:
  substrates:
    - { name: shared-pg, region: eu, overflow: spare-pg, restore_per_second: 1Mi, statistics_url_env: STATISTICS }
    - { name: spare-pg, instances: 3 }
";

const ATTESTED: &str = "  credentials: leased
  portability: { injected_credential: true, whole_database: true, idempotent_schema: true, no_cross_database_joins: true }
";

impl Desk {
    fn estate() -> Self {
        let desk = Self::new();
        desk.write("platform/cluster.yaml", MANIFEST);
        desk.write("platform/chart.yaml", "{{ not: YAML");
        desk.write("estate.yaml", ESTATE);
        desk
    }

    /// A service on `shared-pg` that asks for `days` of backups.
    fn consumer(&self, name: &str, levels: &str, days: u32) {
        let rest = format!(
            "  provisioning: {{ substrate: shared-pg, database: {name}, connections: 14, size: 600Mi, wal_per_day: 10Mi }}
  retention: {{ backup_days: {days} }}\n{ATTESTED}"
        );
        self.write(&format!("{name}/tenancy.yaml"), &declaration(levels, &rest));
    }

    fn survey(&self, args: &[&str]) -> (i32, Value) {
        let finished = self.run(&["estate", "--format", "json"], args);
        (
            finished.status,
            serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}")),
        )
    }

    /// With one edit to `file`, the survey has this finding, which it does not have without.
    #[track_caller]
    fn finds(&self, (file, right, wrong): (&str, &str, &str), expected: &str) {
        let before = self.read(file);
        assert!(!self.run(&["estate"], &["."]).stdout.contains(expected));
        self.edit(file, right, wrong);
        let finished = self.run(&["estate"], &["."]);
        assert!(
            finished.stdout.contains(expected),
            "{expected}\n{}{}",
            finished.stdout,
            finished.stderr
        );
        assert!(finished.status == 1 || !expected.starts_with("fails"));
        self.write(file, &before);
    }
}

const LOW: &str = "I1 A1 E0 P0 R1";

#[test]
fn a_hundred_connections_and_a_gibibyte_hold_six_consumers() {
    let desk = Desk::estate();
    ["a", "b"].iter().for_each(|name| desk.consumer(name, LOW, 30));
    let (status, survey) = desk.survey(&[]);
    let shared = &survey["substrates"][0];
    assert_eq!((status, &survey["findings"]), (0, &json!([])));
    let figures = [
        "consumer_ceiling",
        "connection_ceiling",
        "memory_ceiling",
        "restore_seconds",
        "wal_bytes",
    ];
    assert_eq!(figures.map(|it| &shared[it]), [6, 94, 89, 1200, (20 << 20) * 37]);
    assert_eq!(shared["bound_by"], "memory");
    desk.finds(("platform/cluster.yaml", "20Gi", "1Gi"), "fails[volume-full] shared-pg");

    ["c", "d", "e", "f"].iter().for_each(|name| desk.consumer(name, LOW, 30));
    let (status, survey) = desk.survey(&[]);
    assert_eq!((status, &survey["services"][0]["triggers"][4]["state"]), (3, &json!("fired")));
    desk.consumer("g", LOW, 30);
    let finished = desk.run(&["estate"], &["."]);
    assert_eq!(finished.status, 1);
    assert!(
        finished.stdout.contains("7 consumers, and memory allows 6; the overflow is spare-pg"),
        "{finished:#?}"
    );
}

#[test]
fn seven_days_beside_ninety_gives_ninety_and_the_backup_interval() {
    let desk = Desk::estate();
    desk.consumer("short", LOW, 7);
    desk.edit(
        "short/tenancy.yaml",
        "backup_days: 7",
        "backup_days: 7, erasure_horizon_days: 14, promised_days: 14",
    );
    let (status, survey) = desk.survey(&[]);
    assert_eq!((status, &survey["services"][0]["erasure_horizon_days"]), (0, &json!(14)));

    desk.consumer("long", LOW, 90);
    let (status, survey) = desk.survey(&["--add", "long/tenancy.yaml"]);
    assert_eq!((status, &survey["services"][1]["erasure_horizon_days"]), (1, &json!(97)));
    assert_eq!(survey["services"][1]["triggers"][3]["state"], "fired");
    let text = desk.run(&["estate"], &["--add", "long/tenancy.yaml"]).stdout;
    for line in [
        "On shared-pg, long fits. For short, the erasure horizon goes from 14 to 97 days, and a restore goes from 10 minutes to 20 minutes.",
        "fails[horizon] short: it promises erasure within 14 days, but on shared-pg the horizon is 97 days",
    ] {
        assert!(text.contains(line), "{text}");
    }

    let (long, root) = (desk.read("long/tenancy.yaml"), desk.folder.path());
    std::fs::remove_dir_all(root.join("long")).unwrap();
    let indented: String = long.split_inclusive('\n').flat_map(|line| ["  ", line]).collect();
    desk.write(".elsewhere/long.yaml", &indented);
    std::os::unix::fs::symlink(".elsewhere", root.join("long")).unwrap();
    std::os::unix::fs::symlink(".", root.join("loop")).unwrap();
    assert_eq!(desk.survey(&[]).0, 1, "an indented file behind a link counts");
    desk.finds(("long/long.yaml", "substrate: shared-pg, ", ""), "review[unplaced]");
}

#[test]
fn the_platforms_own_backups_count_towards_the_horizon() {
    let desk = Desk::estate();
    desk.consumer("short", LOW, 7);
    let store = "apiVersion: barmancloud.cnpg.io/v1\nkind: ObjectStore\nmetadata: { name: s3 }\nspec: { retentionPolicy: 2m }";
    desk.write("platform/store.yml", store);
    for (setting, horizon) in [
        ("backup: { retentionPolicy: 4w }", 35),
        ("plugins: [{ parameters: { barmanObjectName: s3 } }]", 69),
    ] {
        let method = if setting.starts_with("plugins") { "method: plugin, " } else { "" };
        let manifest = MANIFEST.replace("schedule:", &format!("{method}schedule:"));
        desk.write("platform/cluster.yaml", &manifest.replace("instances: 1", setting));
        assert_eq!(desk.survey(&[]).1["services"][0]["erasure_horizon_days"], horizon);
    }
    desk.finds(("estate.yaml", "region: eu", "retention_floor_days: 14"), "keeps at least 14");
    desk.finds(("estate.yaml", "region: eu", "retention_ceiling_days: 5"), "keeps at most 5");
}

#[test]
fn there_is_a_horizon_only_where_every_backup_is_known_to_end() {
    let desk = Desk::estate();
    desk.consumer("short", LOW, 7);
    desk.edit("short/tenancy.yaml", "backup_days: 7", "backup_days: 7, erasure_horizon_days: 60");
    let kept = "backup: { barmanObjectStore: {}, retentionPolicy: 7d }";
    let (monthly, snapshots) =
        ("schedule: '@monthly'", "schedule: '@daily', method: volumeSnapshot");
    for (backup, schedules, declared, horizon) in [
        (kept, &["schedule: '@every 24h'"][..], "", Some(8)),
        (kept, &["schedule: '@every 48h30m'", monthly], "", Some(10)),
        (kept, &[monthly, snapshots], "", None),
        (kept, &[monthly, snapshots], "snapshot_days: 3", Some(38)),
        (kept, &[monthly, snapshots], "snapshot_days: 50", Some(50)),
        (kept, &["schedule: '@daily', suspend: true"], "", None),
        (kept, &[], "", None),
        (kept, &[], "backup_interval_days: 2", Some(9)),
        ("backup: { barmanObjectStore: {} }", &[monthly], "", None),
        ("backup: { barmanObjectStore: {} }", &[monthly], "backup_days: 9", Some(40)),
        ("plugins: [{ parameters: { barmanObjectName: unseen } }]", &[], "", None),
    ] {
        let mut manifest = MANIFEST.split("---").next().unwrap().replace("instances: 1", backup);
        for schedule in schedules {
            manifest += "---\napiVersion: postgresql.cnpg.io/v1\nkind: ScheduledBackup\n";
            manifest += &format!("spec: {{ {schedule}, cluster: {{ name: shared-pg }} }}\n");
        }
        desk.write("platform/cluster.yaml", &manifest);
        desk.write(
            "estate.yaml",
            &format!("estate:\n  substrates: [{{ name: shared-pg, {declared} }}]"),
        );
        let (status, survey) = desk.survey(&[]);
        let found = (status, &survey["services"][0]["erasure_horizon_days"]);
        assert_eq!(found, (horizon.is_none().into(), &json!(horizon)), "{manifest}{survey:#}");
    }

    desk.write("platform/cluster.yaml", MANIFEST);
    let partly = "substrate: elsewhere, tenants: [{ tenant: big, substrate: shared-pg }]";
    desk.edit("short/tenancy.yaml", "substrate: shared-pg", partly);
    let service = &desk.survey(&[]).1["services"][0];
    assert_eq!(service["erasure_horizon_days"], Value::Null);
    assert_eq!(service["triggers"][3]["state"], "unknown");
}

#[test]
fn declarations_are_held_against_each_other_and_their_records() {
    let desk = Desk::estate();
    ["a", "b"].iter().for_each(|name| desk.consumer(name, "I1 A1 E1 P1 R1", 30));
    let (file, exception) = (
        "a/tenancy.yaml",
        "  placement_exceptions: [{ tenants: ['big:*'], P: 3 }]\n  credentials:",
    );
    for (right, wrong, expected) in [
        (
            "P1",
            "P2",
            "fails[placement-shared] a: it declares P2, but shares the cluster shared-pg with b",
        ),
        (
            "database: a",
            "database: b",
            "fails[placement-shared] a: it declares P1, but shares its database",
        ),
        ("shared-pg", "typo-pg", "fails[unplaced] a: its substrate typo-pg"),
        (
            "  credentials:",
            exception,
            "fails[unplaced] a: `provisioning.tenants` does not say where big:* is",
        ),
        (
            "connections: 14",
            "tenants: [{ tenant: 'big:acme', substrate: spare-pg }]",
            "big:acme on spare-pg (P1)",
        ),
        ("leased", "static", "fails[static-credentials] a"),
        ("  portability:", "  #", "fails[portability] a: at P1 it has no `portability`"),
        (
            "whole_database: true",
            "whole_database: false",
            "fails[portability] a: at P1 it does not attest whole_database",
        ),
        (
            "connections: 14",
            "residency: ch",
            "review[placement-trigger] a: residency: ch is required",
        ),
    ] {
        desk.finds((file, right, wrong), expected);
    }
    assert_eq!(desk.survey(&[]).1["findings"][0]["rule"], "no-evidence");
    desk.run(&["posture", "guard", file], &["--record", "a/tenancy.evidence.json"]);
    let text = desk.run(&["estate"], &["--today", "2026-10-02"]).stdout;
    assert!(
        text.contains("fails[overclaim] a: overclaim: E1 is declared")
            && text.contains("review[old-evidence] a"),
        "{text}"
    );
}

#[test]
fn what_is_sold_must_rest_on_levels_that_are_held() {
    let desk = Desk::estate();
    let rules = "  tiers:
    gold: { minimum: { P: 1 }, claims: [{ text: Your own database }] }
  data_classes: { health: { minimum: I1 } }
  groupings: { family: { minimum: A1 } }";
    desk.write("estate.yaml", &format!("{ESTATE}{rules}"));
    desk.consumer("a", "I1 A1 E1 P1 R1", 30);
    desk.edit(
        "a/tenancy.yaml",
        "  credentials:",
        "  serves: { tiers: [gold], data_classes: [health], groupings: [family] }\n  credentials:",
    );
    let claim = "Your own database";
    for (right, wrong, expected) in [
        ("{ P: 1 }", "E3 P1", "fails[minimum-level] a: the tier gold needs E3, and it holds E1"),
        ("{ P: 1 }", "P2", "review[placement-trigger] a: plan-tier: the tier gold needs P2"),
        ("I1", "I2", "fails[minimum-level] a: the data class health needs I2"),
        ("A1", "A3", "fails[minimum-level] a: the grouping family needs A3"),
        (
            "gold:",
            "silver:",
            "fails[minimum-level] a: it serves the tier gold, which this estate does not define",
        ),
        (
            "claims:",
            "instances: 2, claims:",
            "fails[availability] a: the tier gold needs 2 instances",
        ),
        (claim, "99.9% uptime", "fails[availability] tier gold"),
        (
            claim,
            "Fully isolated",
            "fails[no-plane] tier gold: \"Fully isolated\" claims isolation and names no `plane`",
        ),
        (
            claim,
            "Fully isolated, plane: E",
            "fails[no-plane] tier gold: \"Fully isolated\" depends on E",
        ),
        (claim, "Other customers cannot reach your data", "needs a minimum of E4"),
        (claim, "Niemand sonst kommt heran, promises: unreachable", "needs a minimum of E4"),
        (
            claim,
            "Vollkommen getrennt",
            "review[no-plane] tier gold: \"Vollkommen getrennt\" is not tied to a level",
        ),
        (claim, "Deleted data is gone", "needs a minimum of R4"),
        (
            claim,
            "Deleted data is gone, horizon_days: 30",
            "fails[hard-claim] a: the tier gold discloses a horizon of 30",
        ),
    ] {
        desk.finds(("estate.yaml", right, wrong), expected);
    }
    desk.edit(
        "estate.yaml",
        claim,
        "Isolated, plane: P }, { text: Deleted data is gone, horizon_days: 37",
    );
    assert_eq!(desk.survey(&[]).0, 3, "only the missing evidence record is left");

    desk.edit("estate.yaml", "data_classes", "data_clases");
    assert!(
        desk.run(&["estate"], &["."])
            .stderr
            .contains("estate.yaml:7:3: unknown field `data_clases`")
    );
}

#[tokio::test]
async fn live_statistics_fire_triggers_which_are_exported_as_metrics() {
    let cluster = Cluster::with("CREATE ROLE watcher LOGIN").await;
    let mut desk =
        Desk { variables: vec![("STATISTICS", cluster.url("postgres"))], ..Desk::estate() };
    desk.consumer("shop", LOW, 30);
    desk.edit("shop/tenancy.yaml", "connections: 14", "connections: 2, latency_critical: true");
    desk.edit("estate.yaml", "region: eu", "memory_per_connection: 100Mi");
    let has = |desk: &Desk, args: &[&str], metric: &str, trigger: &str| {
        let metrics = desk.run(&["estate", "--format", "prometheus"], args).stdout;
        assert!(metrics.contains("# TYPE partywall_placement_trigger gauge"), "{metrics}");
        metrics.contains(&format!(
            "partywall_placement_{metric}{{service=\"shop\",trigger=\"{trigger}\"}} 1"
        ))
    };
    assert!(has(&desk, &[], "trigger_unknown", "noisy-neighbour"));
    assert!(
        !has(&desk, &["--live"], "trigger", "noisy-neighbour")
            && !has(&desk, &["--live"], "trigger", "ceiling")
    );

    for _ in 0..12 {
        let neighbour =
            partywall_store::connect(&cluster.0.url("postgres", "postgres")).await.unwrap();
        tokio::spawn(async move { neighbour.batch_execute("SELECT pg_sleep(600)").await });
    }
    eventually("the neighbours are busy", async || {
        has(&desk, &["--live"], "trigger", "noisy-neighbour").then_some(())
    })
    .await;
    assert!(has(&desk, &["--live"], "trigger", "ceiling"));
    desk.variables[0].1 = cluster.url("watcher");
    assert!(has(&desk, &["--live"], "trigger_unknown", "noisy-neighbour"));
}

#[test]
fn a_hostile_name_stays_text_on_the_page_and_in_metrics() {
    let desk = Desk::estate();
    desk.consumer("a", LOW, 30);
    desk.edit("a/tenancy.yaml", "tenancy:", "tenancy:\n  service: '<script>\"} 7\\'");
    let page = desk.run(&["estate"], &["--format", "html"]).stdout;
    assert!(
        page.contains("&lt;script&gt;") && !page.contains("<script") && page.contains("37 days"),
        "{page}"
    );
    let metrics = desk.run(&["estate"], &["--format", "prometheus"]).stdout;
    assert!(metrics.contains(r#"{service="<script>\"} 7\\",trigger="residency"} 0"#), "{metrics}");
}
