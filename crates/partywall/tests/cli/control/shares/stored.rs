//! The objects that no retention rule removes.

use futures_util::future::join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::{Api, Reply, Serve, text};

async fn stored(api: &Api, kind: &str) -> Value {
    api.items("/v1/entitlements").await[0]["stored"][kind]["objects"].clone()
}

#[tokio::test]
async fn each_kind_of_object_is_counted_and_held_to_a_share() {
    let serve =
        Serve::on_scratch(&["--pooled", "--tenant-objects", "8", "--tenant-objects-mib", "1"])
            .await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let bind = "INSERT INTO identity.issuers (tenant_id, name, issuer, audience) VALUES ($1, 'login', 'i', 'a')";
    serve.sql().await.execute(bind, &[&noisy.id]).await.unwrap();
    let narrowed =
        json!({"role": "admin", "business_instance_id": noisy.instance, "domain_packs": ["own"]});
    let (admin, narrowed) = (&noisy.admin, serve.credential(&noisy.id, narrowed).await);
    let add = async |kind, n: u32| -> Reply {
        match kind {
            "credentials" => admin.post("/v1/credentials", json!({"role": "member"})).await,
            "data_planes" => {
                noisy
                    .data_plane
                    .put(&format!("/v1/data-planes/{}", Uuid::now_v7()), json!({}))
                    .await
            }
            "definitions" => {
                let version = json!({"name": "n", "spec": n, "domain_pack": "other"});
                admin.put(&format!("/v1/definitions/d{}", n % 2), version).await
            }
            "grants" => {
                admin.post("/v1/grants", json!({"grantee": quiet.id, "definition_id": "d0"})).await
            }
            "instances" => {
                let instance = json!({"name": "n", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
                admin.post("/v1/instances", instance).await
            }
            _ => {
                admin
                    .post(
                        "/v1/users",
                        json!({"issuer_name": "login", "subject": n.to_string(), "role": "member"}),
                    )
                    .await
            }
        }
    };
    for kind in ["credentials", "data_planes", "definitions", "grants", "instances", "users"] {
        assert!(add(kind, 0).await.status < 300, "{kind}");
        let replies = join_all((1..12).map(|n| add(kind, n))).await;
        assert!(
            replies.iter().all(|reply| reply.status < 300 || reply.status == 429),
            "{replies:?}"
        );
        assert!(add(kind, 12).await.problem(429).contains(kind));
        assert_eq!(stored(admin, kind).await, 8, "{kind}");
    }
    let unseen = json!({"name": "n", "spec": 1, "domain_pack": "own"});
    narrowed.put("/v1/definitions/own", unseen).await.problem(429);

    // What is spent makes room, and a full share stops no change.
    for kind in ["credentials", "grants"] {
        let last = admin.items(&format!("/v1/{kind}")).await.pop().unwrap();
        admin.delete(&format!("/v1/{kind}/{}", text(&last["id"]))).await.expect(204);
        add(kind, 13).await.expect(201);
        add(kind, 14).await.problem(429);
    }
    let user = text(&admin.items("/v1/users").await[0]["id"]);
    admin.put(&format!("/v1/users/{user}"), json!({"role": "approver"})).await.expect(200);

    let large = async || {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(250_000).collect();
        quiet.admin.put("/v1/definitions/large", json!({"name": "n", "spec": noise})).await
    };
    for _ in 0..4 {
        large().await.expect(200);
    }
    assert!(large().await.problem(429).contains("1048576 bytes"));
    let bytes = async || {
        quiet.admin.items("/v1/entitlements").await[0]["stored"]["definitions"]["bytes"].as_i64()
    };
    let (before, description) = (bytes().await.unwrap(), "d".repeat(1000));
    let described = json!({"name": "n", "spec": 1, "description": description});
    quiet.admin.put("/v1/definitions/described", described).await.expect(200);
    assert!(bytes().await.unwrap() >= before + 1000);
}
