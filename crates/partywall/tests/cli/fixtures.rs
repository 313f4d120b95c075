//! What earlier versions wrote still opens. `tests/fixtures/README.md` says how to add a version's files.

use std::path::{Path, PathBuf};
use std::process::Command;

use partywall_embedded::{Installation, Options, Server, Settings};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::control::audit_trail::{export, verify};
use crate::support::{Api, Serve, finish, run, scratch_postgres, text};

const FORBID_WIRES: &str =
    r#"forbid (principal, action == Action::"step", resource) when { context.action == "wire" };"#;

/// What the first version stored when one subject issued a credential, whose holder issued another.
const ISSUED_IN_TURN: &str = "
    UPDATE identity.credentials SET created_by = CASE subject WHEN 'member' THEN 'admin' ELSE 'member' END
    WHERE subject IN ('member', 'approver')";

pub(crate) fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn fixtures(prefix: &str) -> Vec<PathBuf> {
    let files = folder().read_dir().unwrap().map(|entry| entry.unwrap());
    let named = files.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let paths: Vec<_> = named.map(|entry| entry.path()).collect();
    assert!(!paths.is_empty(), "no fixture is named {prefix}…");
    paths
}

async fn program(name: &str) -> Command {
    Command::new(Installation::find(&Options::default()).await.unwrap().program(name))
}

#[test]
fn every_kept_snapshot_gets_the_verdicts_of_its_schema() {
    let objects = |source: &Path| {
        let checked = run(&["check", source.to_str().unwrap(), "--format", "json"]);
        assert_eq!(checked.status, 1, "{checked:?}");
        let report: Value = serde_json::from_str(&checked.stdout).unwrap();
        let objects = report["objects"].as_array().unwrap().iter();
        objects.map(|it| format!("{} {}", text(&it["name"]), text(&it["verdict"]))).collect()
    };
    let expected: Vec<String> = objects(&folder().join("snapshot.sql"));
    for verdict in ["public.colours unproven", "public.totals leaks", "public.notes isolated"] {
        assert!(expected.iter().any(|it| it == verdict), "{expected:?}");
    }
    for snapshot in fixtures("snapshot-") {
        assert_eq!(objects(&snapshot), expected, "{}", snapshot.display());
    }
}

#[tokio::test]
async fn every_kept_database_is_migrated_and_served() {
    if std::env::var_os("PARTYWALL_KEEP_DATABASE").is_some() {
        keep_database().await;
    }
    for dump in fixtures("database-") {
        let postgres = restore(&dump).await;
        let sql = partywall_store::connect(&postgres.url("postgres", "postgres")).await.unwrap();
        sql.batch_execute(ISSUED_IN_TURN).await.unwrap();
        sql.batch_execute("DELETE FROM audit.records WHERE sequence IN (1, 2, 5)").await.unwrap();
        let (serve, _keys) = Serve::with_new_key(postgres).await;
        let makers = "SELECT DISTINCT makers FROM identity.credentials WHERE subject = 'approver'";
        assert_eq!(
            sql.query_one_scalar::<Vec<String>, _>(makers, &[]).await.unwrap(),
            ["admin", "member"]
        );
        let tenants = serve.operator.items("/v1/tenants").await;
        let tenant = async |name: &str| {
            let listed = tenants.iter().find(|tenant| tenant["name"] == name).unwrap();
            serve.tenant_with_id(&text(&listed["tenant_id"])).await
        };
        let (acme, bolt) = (tenant("acme").await, tenant("bolt").await);

        // Only what retention never removes is looked for, so the dump's age does not matter.
        let graphs = acme.member.items("/v1/task-graphs").await;
        assert_eq!(graphs.iter().map(|graph| &graph["name"]).collect::<Vec<_>>(), ["kept"]);
        bolt.member.get(&format!("/v1/task-graphs/{}", text(&graphs[0]["id"]))).await.problem(404);
        assert_eq!(claim(&acme.data_plane).await["input"], json!({"pages": 3}));
        assert_eq!(decide(&acme.data_plane, "wire").await, "deny");
        assert_eq!(decide(&bolt.data_plane, "wire").await, "allow");
        let trail = verify(&export(&acme.admin).await, &[], 0);
        assert!(trail["before_chain"].as_u64() > Some(5) && trail["removed"] == 3, "{trail}");
    }
}

async fn claim(api: &Api) -> Value {
    api.post("/v1/tasks/claim", json!({})).await.expect(200)["tasks"][0].take()
}

async fn decide(api: &Api, action: &str) -> Value {
    let step = json!({"step_id": Uuid::now_v7(), "action": action, "correlation_id": "flow"});
    api.post("/v1/decisions", step).await.expect(200)["decision"].take()
}

async fn restore(dump: &Path) -> Server {
    let postgres = scratch_postgres(&Settings::default()).await;
    let mut psql = program("psql").await;
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &postgres.url("postgres", "postgres")]);
    let restored = finish(psql.arg("--file").arg(dump));
    assert_eq!(restored.status, 0, "{}", restored.stderr);
    postgres
}

/// Two tenants, of which one has a policy, an event, a step and a graph that is half done.
async fn keep_database() {
    let serve = Serve::pooled().await;
    let (acme, _) = (serve.tenant("acme").await, serve.tenant("bolt").await);
    acme.admin.put("/v1/policies/wires", json!({"cedar": FORBID_WIRES})).await.expect(200);
    let tasks = json!([{"key": "fetch", "action": "fetch"},
                       {"key": "print", "action": "print", "needs": ["fetch"], "input": {"pages": 3}}]);
    acme.member.post("/v1/task-graphs", json!({"name": "kept", "tasks": tasks})).await.expect(201);
    let task = claim(&acme.data_plane).await;
    let done =
        json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
    acme.data_plane.post("/v1/tasks/complete", json!({"completions": [done]})).await.expect(200);
    let event = json!({"event_id": Uuid::now_v7(), "type": "page.fetched", "correlation_id": "flow",
                       "source": "test", "time": "2026-01-02T03:04:05Z"});
    acme.data_plane.post("/v1/events", json!({"events": [event]})).await.expect(200);
    decide(&acme.data_plane, "fetch").await;

    let mut dump = program("pg_dumpall").await;
    let dumped = finish(dump.args(["--no-role-passwords", "--dbname", &serve.database_url]));
    assert_eq!(dumped.status, 0, "{}", dumped.stderr);
    // Every cluster has its superuser, and an older psql lacks `\restrict`.
    let left_out = ["CREATE ROLE postgres;", "\\restrict ", "\\unrestrict ", "--"];
    let is_kept = |line: &&str| {
        !line.trim().is_empty() && !left_out.iter().any(|start| line.starts_with(start))
    };
    let kept: String = dumped.stdout.split_inclusive('\n').filter(is_kept).collect();
    let name = format!("database-{}.sql", env!("CARGO_PKG_VERSION"));
    std::fs::write(folder().join(name), kept).unwrap();
}
