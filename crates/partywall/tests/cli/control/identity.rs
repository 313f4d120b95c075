//! Credentials, users of outside issuers, and rotation.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use partywall_store::KeyRing;
use serde_json::{Value, json};

use super::{claim, each, event, one_task, submit};
use crate::support::{Api, Serve, Tenant, eventually, text};

pub(super) const ISSUER: &str = "https://login.example";

/// An outside issuer, which signs whatever the test asks.
pub(super) struct Provider(PathBuf);

impl Provider {
    pub(super) fn new(serve: &Serve, name: &str) -> Self {
        Self(serve.file(name, "").into())
    }

    pub(super) fn keys(&self) -> KeyRing {
        KeyRing::open_or_create(&self.0).unwrap()
    }

    pub(super) fn sign_in(&self, serve: &Serve, tenant: &Tenant, changes: Value) -> Api {
        let exp = Timestamp::now().as_second() + 3600;
        let mut claims = json!({"iss": ISSUER, "aud": "plane", "sub": "ada", "exp": exp, "tenant_id": tenant.id});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serve.api.with_token(&self.keys().sign(&claims).unwrap())
    }
}

async fn add_ada(tenant: &Tenant) -> String {
    let user = json!({"issuer_name": "login", "subject": "ada", "role": "member"});
    format!("/v1/users/{}", text(&tenant.admin.post("/v1/users", user).await.expect(201)["id"]))
}

#[tokio::test]
async fn a_revocation_holds_at_once_on_a_replica_that_has_cached_the_token() {
    let first = Serve::pooled().await;
    let second = first.replica().await;
    let tenant = first.tenant("a").await;
    let issued = tenant.admin.post("/v1/credentials", json!({"role": "member"})).await.expect(201);
    let member = second.api.with_token(&text(&issued["token"]));
    submit(&member, one_task()).await;
    member.get("/v1/task-graphs").await.expect(200);

    tenant.admin.delete(&format!("/v1/credentials/{}", text(&issued["id"]))).await.expect(204);
    member.get("/v1/task-graphs").await.problem(401);
    member.post("/v1/task-graphs", json!({"name": "n", "tasks": one_task()})).await.problem(401);
    assert!(!tenant.admin.get("/v1/credentials").await.text.contains(&text(&issued["token"])));

    // A change that bypasses the revision shows which calls look the credential up again.
    let admin = tenant.admin.at(second.url());
    admin.get("/v1/audit").await.expect(200);
    first
        .sql()
        .await
        .batch_execute("UPDATE identity.credentials SET revoked_at = now()")
        .await
        .unwrap();
    admin.get("/v1/audit").await.expect(200);
    admin.post("/v1/credentials", json!({"role": "admin"})).await.problem(401);
}

#[tokio::test]
async fn only_a_data_plane_renews_an_expired_token_and_only_until_it_is_revoked() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let brief = |role| json!({"role": role, "lifetime_seconds": 1, "subject": "brief"});
    let (agent, member) = (
        serve.credential(&tenant.id, brief("data-plane")).await,
        serve.credential(&tenant.id, brief("member")).await,
    );
    for api in [&agent, &member] {
        let refused = eventually("it expires", async || {
            Some(api.get("/v1/identity").await).filter(|it| it.status != 200)
        })
        .await;
        assert_eq!(refused.expect(401)["type"], "urn:partywall:problem:token-expired");
    }
    member.post("/v1/credentials/renew", json!({})).await.problem(403);
    serve
        .sql()
        .await
        .batch_execute("UPDATE identity.credentials SET lifetime_seconds = 3600")
        .await
        .unwrap();
    let renewed = agent.post("/v1/credentials/renew", json!({})).await.expect(200);
    agent.get("/v1/identity").await.problem(401);
    let identity = agent.with_token(&text(&renewed["token"])).get("/v1/identity").await.expect(200);
    assert_eq!(identity["subject"], "brief");

    for credential in
        tenant.admin.items("/v1/credentials").await.iter().filter(|it| it["subject"] == "brief")
    {
        assert_eq!(serve.command(&["token", "revoke", &text(&credential["id"])]).status, 0);
    }
    agent.post("/v1/credentials/renew", json!({})).await.problem(401);
}

#[tokio::test]
async fn our_key_rotates_with_an_overlap_that_replicas_follow() {
    let first = Serve::pooled().await;
    let second = first.replica().await;
    let tenant = first.tenant("a").await;
    let old = tenant.member.at(second.url());
    assert_eq!(first.command(&["token", "rotate-key", "--overlap", "1h"]).status, 0);
    first
        .credential(&tenant.id, json!({"role": "member"}))
        .await
        .at(second.url())
        .get("/v1/identity")
        .await
        .expect(200);
    old.get("/v1/identity").await.expect(200);
    assert_eq!(
        second.api.get("/.well-known/jwks.json").await.expect(200)["keys"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    assert_eq!(first.command(&["token", "rotate-key", "--overlap", "0s"]).status, 0);
    tenant.member.get("/v1/identity").await.problem(401);
    eventually("the replica drops the old key", async || {
        (old.get("/v1/identity").await.status == 401).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_issuer_is_trusted_only_for_its_tenant_and_only_the_database_gives_roles() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    let (ours, theirs) = (Provider::new(&serve, "a.key"), Provider::new(&serve, "b.key"));
    let mut users = Vec::new();
    for (tenant, provider) in [(&a, &ours), (&b, &theirs)] {
        let bind = [
            "issuer",
            "bind",
            "login",
            "--issuer",
            ISSUER,
            "--audience",
            "plane",
            "--tenant",
            &tenant.id,
        ];
        assert_eq!(serve.command(&bind).status, 0);
        tenant
            .admin
            .put("/v1/issuers/login/keys", provider.keys().jwks().clone())
            .await
            .expect(200);
        provider.sign_in(&serve, tenant, json!({})).get("/v1/identity").await.problem(401);
        users.push(add_ada(tenant).await);
    }
    let ada = ours.sign_in(&serve, &a, json!({"role": "admin"}));
    assert_eq!(ada.get("/v1/identity").await.expect(200)["role"], "member");
    for changes in [
        json!({"tenant_id": b.id}),
        json!({"tenant_id": "platform"}),
        json!({"tenant_id": null}),
        json!({"iss": "partywall"}),
        json!({"aud": "other"}),
        json!({"exp": 1}),
    ] {
        ours.sign_in(&serve, &a, changes).get("/v1/identity").await.problem(401);
    }
    a.admin
        .put("/v1/issuers/login/keys", json!({"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}))
        .await
        .problem(422);

    ada.get("/v1/audit").await.problem(403);
    a.admin.put(&users[0], json!({"role": "admin"})).await.expect(200);
    ada.get("/v1/audit").await.expect(200);

    let rotated = KeyRing::rotate(&ours.0, SignedDuration::ZERO).unwrap();
    a.admin.put("/v1/issuers/login/keys", rotated.jwks().clone()).await.expect(200);
    ada.get("/v1/identity").await.problem(401);
    let ada = ours.sign_in(&serve, &a, json!({}));
    ada.get("/v1/identity").await.expect(200);
    a.admin.delete(&users[0]).await.expect(204);
    ada.get("/v1/identity").await.problem(401);
}

#[tokio::test]
async fn a_public_issuers_new_key_is_fetched_from_where_the_operator_said() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let provider = Provider::new(&serve, "provider.key");
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, file) = (format!("http://{}/", listener.local_addr().unwrap()), provider.0.clone());
    let keys = axum::routing::get(async move || {
        KeyRing::open_or_create(&file).unwrap().jwks().to_string()
    });
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", keys)).into_future());

    let binding = json!({"issuer": ISSUER, "audience": "plane", "jwks_url": url});
    serve
        .operator
        .put(&format!("/v1/tenants/{}/issuers/login", tenant.id), binding)
        .await
        .expect(200);
    add_ada(&tenant).await;
    provider.sign_in(&serve, &tenant, json!({})).get("/v1/identity").await.expect(200);
    tenant.admin.put("/v1/issuers/login/keys", provider.keys().jwks().clone()).await.problem(409);

    KeyRing::rotate(&provider.0, SignedDuration::from_hours(1)).unwrap();
    let ada = provider.sign_in(&serve, &tenant, json!({}));
    eventually("the new key is fetched", async || {
        (ada.get("/v1/identity").await.status == 200).then_some(())
    })
    .await;
    assert_eq!(serve.command(&["issuer", "remove", "login"]).status, 0);
    ada.get("/v1/identity").await.problem(401);
}

#[tokio::test]
async fn a_credential_held_to_an_instance_reaches_no_other() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let declare = |mode, operator| json!({"business_instance_id": "east", "name": "East", "deployment_mode": mode, "data_plane_operator": operator});
    assert!(
        tenant
            .admin
            .post("/v1/instances", declare("air-gapped", "synedrix"))
            .await
            .problem(422)
            .contains("air-gapped")
    );
    assert!(
        tenant
            .admin
            .post("/v1/instances", declare("cloud", "customer"))
            .await
            .problem(422)
            .contains("pooled")
    );
    tenant.admin.post("/v1/instances", declare("hybrid", "provider")).await.expect(201);
    let east = async |role| {
        serve.credential(&tenant.id, json!({"role": role, "business_instance_id": "east"})).await
    };
    let (admin, worker) = (east("admin").await, east("data-plane").await);

    let other =
        json!({"name": "other", "business_instance_id": tenant.instance, "tasks": one_task()});
    let hidden =
        text(&tenant.member.post("/v1/task-graphs", other.clone()).await.expect(201)["id"]);
    let own = admin.post("/v1/task-graphs", other).await.expect(201);
    assert_eq!(own["business_instance_id"], "east");
    let tenant_level = submit(&tenant.member, one_task()).await;
    tenant
        .data_plane
        .post("/v1/events", json!({"events": [event("flow", json!(1))]}))
        .await
        .expect(200);

    admin.get(&format!("/v1/task-graphs/{hidden}")).await.problem(404);
    assert_eq!(
        each(&claim(&worker, json!({"max_tasks": 10})).await, "graph_id"),
        [own["id"].clone(), json!(tenant_level)]
    );
    assert!(admin.items("/v1/events").await.is_empty());
    assert_eq!(each(&admin.items("/v1/instances").await, "name"), ["East"]);
    admin.post(&format!("/v1/task-graphs/{tenant_level}/cancel"), json!({})).await.problem(403);
    admin.post("/v1/credentials", json!({"role": "admin"})).await.problem(403);
    assert!(
        tenant
            .admin
            .post("/v1/credentials", json!({"role": "data-plane"}))
            .await
            .problem(422)
            .contains("several")
    );
}

#[tokio::test]
async fn a_misspelt_restriction_is_refused() {
    let serve = Serve::pooled().await;
    let admin = serve.tenant("a").await.admin;
    let instance = json!({"name": "n", "deployment_mode": "cloud", "data_plane_operator": "customer", "packs": []});
    for (path, body) in [
        ("/v1/credentials", json!({"role": "admin", "packs": ["x"]})),
        ("/v1/users", json!({"issuer_name": "i", "subject": "s", "role": "admin", "packs": ["x"]})),
        ("/v1/instances", instance),
    ] {
        assert_eq!(admin.post(path, body).await.problem(422), "unknown member `packs`");
    }
}

#[tokio::test]
async fn a_change_keeps_what_it_does_not_name() {
    let serve = Serve::pooled().await;
    let Tenant { admin, id, instance, .. } = serve.tenant("a").await;
    let binding = json!({"issuer": ISSUER, "audience": "plane"});
    serve.operator.put(&format!("/v1/tenants/{id}/issuers/login"), binding).await.expect(200);
    let user = json!({"issuer_name": "login", "subject": "ada", "role": "member", "business_instance_id": instance});
    let path =
        format!("/v1/users/{}", text(&admin.post("/v1/users", user).await.expect(201)["id"]));
    assert_eq!(
        admin.put(&path, json!({"role": "approver"})).await.expect(200)["business_instance_id"],
        instance
    );
    let widened = admin.put(&path, json!({"business_instance_id": null})).await.expect(200);
    assert!(
        widened["role"] == "approver" && widened["business_instance_id"].is_null(),
        "{widened}"
    );

    let (path, endpoints) =
        (format!("/v1/instances/{instance}"), json!({"redis": "redis://redis"}));
    let renamed =
        json!({"name": "n", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
    let mut whole = renamed.clone();
    whole["endpoints"] = endpoints.clone();
    admin.put(&path, whole).await.expect(200);
    assert_eq!(admin.put(&path, renamed).await.expect(200)["endpoints"], endpoints);

    admin
        .put("/v1/definitions/d", json!({"name": "n", "description": "kept", "spec": 1}))
        .await
        .expect(200);
    admin.put("/v1/definitions/d", json!({"name": "n", "spec": 2})).await.expect(200);
    assert_eq!(admin.get("/v1/definitions/d").await.expect(200)["description"], "kept");
}
