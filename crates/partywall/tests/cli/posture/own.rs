//! partywall's own `tenancy.yaml`, guarded against a real control plane.

use partywall_store::KeyRing;
use serde_json::json;
use uuid::Uuid;

use super::{Verdict, project_file};
use crate::support::{Serve, Tenant, eventually, finish, free_port, partywall, text};

/// Where the record and the report are left for a reviewer.
const KEPT: &str = env!("CARGO_TARGET_TMPDIR");

/// Gives the tenant an object of each kind that can be asked for by name.
async fn furnish(tenant: &Tenant, name: &str) {
    let (admin, data_plane) = (&tenant.admin, &tenant.data_plane);
    let approval =
        r#"forbid (principal, action == Action::"step", resource) unless { context.approved };"#;
    let graph = json!({"name": name, "tasks": [{"key": "greet", "action": "say.hello"}]});
    let step = json!({"step_id": Uuid::now_v7(), "action": "refund", "correlation_id": name});
    for reply in [
        admin.put(&format!("/v1/policies/{name}"), json!({"cedar": approval})).await,
        admin.put(&format!("/v1/definitions/{name}"), json!({"name": name, "spec": {}})).await,
        admin.post("/v1/task-graphs", graph).await,
        data_plane.post("/v1/decisions", step).await,
    ] {
        assert!(reply.status < 300, "{}", reply.text);
    }
    let event = json!({"event_id": Uuid::now_v7(), "type": "thing.happened", "correlation_id": name,
                       "source": "test", "time": "2026-01-02T03:04:05Z"});
    data_plane.post("/v1/events", json!({"events": [event]})).await.expect(200);
    let task = &data_plane.post("/v1/tasks/claim", json!({})).await.expect(200)["tasks"][0];
    let done =
        json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
    data_plane.post("/v1/tasks/complete", json!({"completions": [done]})).await.expect(200);
}

/// Declares that there are no backups, which is so, and leaves records of a sweep and an erasure.
async fn sweep_and_erase(serve: &Serve) {
    let leaver = serve.tenant("initech").await;
    furnish(&leaver, "initech").await;
    let id = leaver.id.as_str();
    let commands: [&[&str]; 4] = [
        &["retention", "backups", "--none"],
        &["sweep", "audit", "--tenant", id, "--policy", "posture"],
        &["tenant", "offboard", id, "--confirm", id, "--policy", "posture", "--no-export"],
        &["erasure", "verify", id, "--scrub"],
    ];
    for command in commands {
        // A transaction from before the deletion may still be open for a moment.
        eventually("the command succeeds", async || {
            let finished = serve.command(command);
            assert!(finished.status < 2, "{finished:#?}");
            (finished.status == 0).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn partywall_claims_only_what_it_can_evidence() {
    let (serve, pdp) = (Serve::pooled().await, format!("127.0.0.1:{}", free_port()));
    let key = serve.data_dir().join("signing.key");
    let shared =
        ["--pooled", "--database-url", &serve.database_url, "--signing-key", key.to_str().unwrap()];
    let second =
        Serve::start(&[&shared[..], &["--pdp-url", &format!("http://{pdp}")]].concat()).await;
    let (a, b) = (serve.tenant("acme").await, serve.tenant("globex").await);
    furnish(&a, "acme").await;
    furnish(&b, "globex").await;
    sweep_and_erase(&serve).await;
    let claims = json!({
        "iss": KeyRing::ISSUER, "aud": KeyRing::AUDIENCE, "sub": "admin", "role": "admin",
        "jti": Uuid::nil(), "exp": i64::from(u32::MAX), "tenant_id": "a b/../",
    });
    let malformed = KeyRing::open(&key).unwrap().sign(&claims).unwrap();

    let (declaration, record) =
        (project_file("tenancy.yaml"), format!("{KEPT}/tenancy.evidence.json"));
    let mut guard = partywall();
    guard.args(["posture", "guard", &declaration, "--record", &record, "--allow-writes"]);
    guard.args(["--database-url", &serve.database_url, "--role", "partywall_app"]);
    guard.args(["--url", serve.url(), "--second-url", second.url(), "--pdp-listen", &pdp]);
    guard.args(["--operator-url", &serve.operator.url]);
    for (name, token) in [
        ("TOKEN_A", &a.admin.token),
        ("TOKEN_B", &b.admin.token),
        ("OPERATOR_TOKEN", &serve.operator.token),
        ("MALFORMED_TOKEN", &Some(malformed)),
    ] {
        guard.env(format!("PARTYWALL_PROBE_{name}"), token.as_ref().unwrap());
    }
    let guarded = finish(&mut guard);
    assert!(guarded.status < 2, "{guarded:#?}");

    let report = |format| {
        finish(partywall().args([
            "posture",
            "report",
            &declaration,
            "--evidence",
            &record,
            "--format",
            format,
        ]))
    };
    println!("{}", report("text").stdout);
    std::fs::write(format!("{KEPT}/posture.html"), report("html").stdout).unwrap();
    assert_eq!(guarded.status, 0, "{}", guarded.stdout);
    let verdict = Verdict::of(&report("json"));
    // The target is guarded too, as far as a machine can: only a person's review is outstanding.
    assert_eq!(["E", "R"].map(|plane| &verdict.0["planes"][plane]["with_review"]), [3, 4]);
    assert_eq!(verdict.evidence("P", "own-database")["outcome"], "passed");
    let objects = verdict.evidence("E", "cross-tenant");
    assert!(!text(&objects["summary"]).contains(" 0 "), "{objects:#}");
}
