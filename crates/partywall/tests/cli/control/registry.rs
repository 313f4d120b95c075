//! The registry: the platform's definitions, packs, and a tenant's own.

use serde_json::{Value, json};

use super::{claim, each, submit};
use crate::support::{Api, Serve};

fn task_of(agent: &str) -> Value {
    json!([{"key": "k", "action": "x", "agent": agent}])
}

async fn refusal(api: &Api, agent: &str) -> String {
    api.post("/v1/task-graphs", json!({"name": "n", "tasks": task_of(agent)})).await.problem(422)
}

#[tokio::test]
async fn platform_definitions_are_shared_and_settings_are_each_tenants_own() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    let ids: Vec<String> = (1..=12).map(|n| format!("os-agt-{n:03}")).collect();
    assert_eq!(each(&a.member.items("/v1/agents?limit=5").await, "id"), ids);
    for id in ["os-agt-001", "os-agt-013"] {
        a.admin
            .put(&format!("/v1/definitions/{id}"), json!({"name": "mine", "spec": {}}))
            .await
            .problem(403);
    }

    let pack = serve.file(
        "os.json",
        r#"{"definitions": {"os-agt-001": {"name": "Planner", "spec": {"model": "m"}}}}"#,
    );
    for _ in 0..2 {
        assert!(serve.command(&["platform", "publish", &pack]).stdout.contains("os-agt-001  2"));
    }
    let settings = "/v1/definitions/os-agt-001/settings";
    a.admin.put(settings, json!({"enabled": true, "pinned_version": 3})).await.problem(422);
    a.admin
        .put(settings, json!({"enabled": true, "pinned_version": 1, "overrides": {"tone": "dry"}}))
        .await
        .expect(200);
    let pinned = a.admin.put(settings, json!({"pinned_version": 2})).await.expect(200);
    assert_eq!([&pinned["enabled"], &pinned["overrides"]], [&json!(true), &json!({"tone": "dry"})]);
    let freed =
        a.admin.put(settings, json!({"pinned_version": null, "overrides": null})).await.expect(200);
    assert!(freed["pinned_version"].is_null() && freed["overrides"].is_null(), "{freed}");
    a.admin.put(settings, json!({"pinned_version": 1})).await.expect(200);
    a.admin.put(settings, json!({"overrides": {"tone": "dry"}})).await.expect(200);
    for (tenant, version, overrides) in [(&a, 1, json!({"tone": "dry"})), (&b, 2, Value::Null)] {
        submit(&tenant.member, task_of("os-agt-001")).await;
        assert_eq!(
            claim(&tenant.data_plane, json!({})).await[0]["agent"],
            json!({"id": "os-agt-001", "version": version})
        );
        assert_eq!(
            tenant.data_plane.get("/v1/definitions/os-agt-001").await.expect(200)["overrides"],
            overrides
        );
    }
    a.admin.put(settings, json!({"enabled": false})).await.expect(200);
    assert!(refusal(&a.member, "os-agt-001").await.contains("disabled"));
    submit(&b.member, task_of("os-agt-001")).await;
}

#[tokio::test]
async fn a_tenants_definitions_are_versioned_and_credentials_are_held_to_their_packs() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    let version = |n| json!({"kind": "workflow", "name": "Close", "domain_pack": "finance", "spec": {"n": n}});
    for n in [1, 2] {
        assert_eq!(
            a.admin.put("/v1/definitions/close", version(n)).await.expect(200)["version"],
            n
        );
    }
    a.admin.put("/v1/definitions/close", json!({"name": "Close", "spec": {}})).await.problem(409);
    assert_eq!(
        a.member.get("/v1/definitions/close?version=1").await.expect(200)["spec"],
        json!({"n": 1})
    );
    assert_eq!(each(&a.member.items("/v1/definitions/close/versions").await, "version"), [1, 2]);
    submit(&a.member, task_of("close")).await;
    assert!(refusal(&b.member, "close").await.contains("not in the registry"));

    let pack = json!({"domain_pack": "sales", "definitions": {"pitch": {"kind": "workflow", "name": "Pitch", "spec": {}}}});
    serve.operator.post("/v1/definitions", pack).await.expect(200);
    assert_eq!(each(&a.member.items("/v1/workflows").await, "id"), ["close", "pitch"]);
    let sales = serve
        .credential(&a.id, json!({"role": "admin", "domain_packs": ["sales", "odd\"},{name"]}))
        .await;
    assert_eq!(each(&sales.items("/v1/workflows").await, "id"), ["pitch"]);
    assert!(refusal(&sales, "close").await.contains("not in the registry"));
    sales.put("/v1/definitions/close", version(3)).await.problem(403);
    let none = serve.credential(&a.id, json!({"role": "member", "domain_packs": []})).await;
    assert!(none.items("/v1/workflows").await.is_empty());
}
