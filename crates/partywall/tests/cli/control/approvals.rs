//! Approvals: by somebody else, before they lapse, once, and for exactly what was asked.

use serde_json::{Value, json};

use super::identity::{ISSUER, Provider};
use super::{REQUIRE_APPROVAL, claim, decide, each, lease, one_task, step, submit};
use crate::support::{Api, Serve, Tenant, eventually, text};

async fn guarded_tenant(serve: &Serve) -> Tenant {
    let tenant = serve.tenant("a").await;
    tenant.admin.put("/v1/policies/approval", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    tenant
}

async fn ask(tenant: &Tenant, step: &Value) -> String {
    let decision = decide(&tenant.data_plane, step).await;
    assert_eq!(decision["decision"], "awaiting_approval");
    format!("/v1/approvals/{}", text(&decision["approval_id"]))
}

#[tokio::test]
async fn an_approval_is_good_once_for_exactly_the_step_that_asked() {
    let serve = Serve::pooled().await;
    let tenant = guarded_tenant(&serve).await;
    let mut refund = step("refund", json!({"amount": 5}));
    let approval = ask(&tenant, &refund).await;
    assert_eq!(ask(&tenant, &refund).await, approval);
    assert_eq!(
        each(&tenant.approver.items("/v1/approvals?state=pending").await, "input"),
        [json!({"amount": 5})]
    );

    refund["wait_seconds"] = 30.into();
    let approve = format!("{approval}/approve");
    let (decision, approved) = tokio::join!(
        decide(&tenant.data_plane, &refund),
        tenant.approver.post(&approve, json!({}))
    );
    assert_eq!(
        (&decision["decision"], &approved.expect(200)["decided_by"]),
        (&json!("allow"), &json!("approver"))
    );
    assert_eq!(tenant.member.get(&approval).await.expect(200)["state"], "used");
    tenant.admin.post(&format!("{approval}/deny"), json!({})).await.problem(409);

    refund["input"]["amount"] = 5000.into();
    tenant.data_plane.post("/v1/decisions", refund).await.problem(409);
    let again = step("refund", json!({"amount": 5}));
    let second = ask(&tenant, &again).await;
    tenant.approver.post(&format!("{second}/deny"), json!({"comment": "twice"})).await.expect(200);
    assert_eq!(decide(&tenant.data_plane, &again).await["decision"], "deny");
    tenant.admin.delete("/v1/policies/approval").await.expect(204);
    assert_eq!(decide(&tenant.data_plane, &again).await["decision"], "deny", "a denial is final");
}

#[tokio::test]
async fn nobody_who_asked_for_a_step_can_approve_it() {
    let serve = Serve::pooled().await;
    let tenant = guarded_tenant(&serve).await;
    submit(&tenant.admin, one_task()).await;
    let mut refund = step("refund", json!({}));
    refund["lease"] = lease(&claim(&tenant.data_plane, json!({"lease_seconds": 600})).await[0]);
    refund["on_behalf_of"] = "approver".into();
    let approve = format!("{}/approve", ask(&tenant, &refund).await);
    for requester in [&tenant.admin, &tenant.approver, &tenant.data_plane] {
        requester.post(&approve, json!({})).await.problem(403);
    }
    serve
        .credential(&tenant.id, json!({"role": "approver"}))
        .await
        .post(&approve, json!({}))
        .await
        .expect(200);
}

#[tokio::test]
async fn an_approval_lapses_whether_or_not_it_was_given() {
    let serve = Serve::on_scratch(&["--pooled", "--approval-seconds", "1"]).await;
    let tenant = guarded_tenant(&serve).await;
    let (ignored, late) = (step("refund", json!({})), step("refund", json!({})));
    let (first, second) = (ask(&tenant, &ignored).await, ask(&tenant, &late).await);
    let given = "UPDATE policy.approvals SET state = 'approved', decided_by = 'approver' WHERE step_id::text = $1";
    assert_eq!(serve.sql().await.execute(given, &[&text(&late["step_id"])]).await.unwrap(), 1);
    eventually("both lapse", async || {
        (tenant.member.get(&second).await.json["state"] == "expired").then_some(())
    })
    .await;
    tenant.approver.post(&format!("{first}/approve"), json!({})).await.problem(409);
    for step in [ignored, late] {
        assert_eq!(decide(&tenant.data_plane, &step).await["reason"], "the approval expired");
    }
}

#[tokio::test]
async fn nobody_decides_their_own_request_through_what_they_made() {
    let serve = Serve::pooled().await;
    let tenant = guarded_tenant(&serve).await;
    let issue = async |by: &Api, role: &str, subject: &str| {
        let issued = by.post("/v1/credentials", json!({"role": role, "subject": subject})).await;
        by.with_token(&text(&issued.expect(201)["token"]))
    };
    let request_of = async |submitter: &Api| {
        let mut refund = step("refund", json!({}));
        submit(submitter, json!([{"key": "k", "action": refund["step_id"]}])).await;
        refund["lease"] =
            lease(&claim(&tenant.data_plane, json!({"actions": [refund["step_id"]]})).await[0]);
        format!("{}/approve", ask(&tenant, &refund).await)
    };
    let colleague = issue(&tenant.admin, "approver", "carol").await;
    let second_hand =
        issue(&issue(&tenant.admin, "admin", "operator").await, "approver", "dave").await;

    let provider = Provider::new(&serve, "provider.key");
    let binding = json!({"issuer": ISSUER, "audience": "plane", "jwks": provider.keys().jwks()});
    let bound = format!("/v1/tenants/{}/issuers/login", tenant.id);
    serve.operator.put(&bound, binding).await.expect(200);
    let boss = serve.credential(&tenant.id, json!({"role": "admin", "subject": "boss"})).await;
    let add = async |by: &Api, subject: &str, role: &str| {
        let user = by
            .post("/v1/users", json!({"issuer_name": "login", "subject": subject, "role": role}))
            .await
            .expect(201);
        (
            format!("/v1/users/{}", text(&user["id"])),
            provider.sign_in(&serve, &tenant, json!({"sub": subject})),
        )
    };
    let (_, added) = add(&tenant.admin, "erin", "approver").await;
    let (path, promoted) = add(&boss, "frank", "member").await;
    tenant.admin.put(&path, json!({"role": "approver"})).await.expect(200);
    let (path, independent) = add(&boss, "grace", "approver").await;
    tenant.admin.put(&path, json!({"name": "Grace"})).await.expect(200);

    let own = request_of(&tenant.admin).await;
    for made in [&colleague, &second_hand, &added, &promoted] {
        assert!(made.post(&own, json!({})).await.problem(403).contains("`admin` asked"));
    }
    colleague.post(&own.replace("/approve", "/deny"), json!({})).await.problem(403);
    assert_eq!(
        independent.post(&own, json!({})).await.expect(200)["decider_issued_by"],
        json!(["boss"])
    );

    let by_proxy = request_of(&issue(&tenant.admin, "member", "bob").await).await;
    for same_hand in [&tenant.admin, &colleague] {
        same_hand.post(&by_proxy, json!({})).await.problem(403);
    }
    assert_eq!(
        tenant.approver.post(&by_proxy, json!({})).await.expect(200)["decider_issued_by"],
        json!(["operator"])
    );

    let anothers = colleague.post(&request_of(&tenant.member).await, json!({})).await.expect(200);
    assert_eq!(
        [&anothers["decided_by"], &anothers["decider_issued_by"]],
        [&json!("carol"), &json!(["admin"])]
    );
    let audited =
        tenant.admin.items("/v1/audit?action=approval.decide&actor=carol&decision=allow").await;
    assert_eq!(audited[0]["detail"]["issued_by"], json!(["admin"]));

    // Whoever uploads an issuer's keys can sign in as any of its users. Binding it again keeps those keys.
    tenant.admin.put("/v1/issuers/login/keys", provider.keys().jwks().clone()).await.expect(200);
    serve.operator.put(&bound, json!({"issuer": ISSUER, "audience": "plane"})).await.expect(200);
    independent.post(&request_of(&tenant.admin).await, json!({})).await.problem(403);
}

/// Okta calls one person by address in access tokens, and by id in ID tokens.
#[tokio::test]
async fn oktas_two_subjects_are_one_person() {
    let serve = Serve::pooled().await;
    let (tenant, provider) = (guarded_tenant(&serve).await, Provider::new(&serve, "okta.key"));
    let binding = json!({"issuer": ISSUER, "audience": "plane", "jwks": provider.keys().jwks()});
    serve
        .operator
        .put(&format!("/v1/tenants/{}/issuers/okta", tenant.id), binding)
        .await
        .expect(200);
    let add = async |subject: &str| {
        let user = json!({"issuer_name": "okta", "subject": subject, "role": "admin"});
        tenant.admin.post("/v1/users", user).await.expect(201);
    };
    let token = |claims| provider.sign_in(&serve, &tenant, claims);
    let by_address = token(json!({"sub": "ada@example.com", "uid": "00u1", "cid": "0oa1"}));
    let by_id = token(json!({"sub": "00u1"}));
    let subject = async |api: &Api| api.get("/v1/identity").await.expect(200)["subject"].clone();
    add("00u1").await;
    assert_eq!(subject(&by_address).await, "00u1");
    token(json!({"sub": "eve", "uid": "00u1"})).get("/v1/identity").await.problem(401);

    add("ada@example.com").await;
    let by_address = token(json!({"sub": "ada@example.com", "uid": "00u1", "cid": "0oa2"}));
    assert_eq!(subject(&by_address).await, "ada@example.com");
    for (asker, decider) in [(&by_address, &by_id), (&by_id, &by_address)] {
        submit(asker, one_task()).await;
        let mut refund = step("refund", json!({}));
        refund["lease"] = lease(&claim(&tenant.data_plane, json!({"lease_seconds": 600})).await[0]);
        let approval = ask(&tenant, &refund).await;
        decider.post(&format!("{approval}/approve"), json!({})).await.problem(403);
        tenant.approver.post(&format!("{approval}/deny"), json!({})).await.expect(200);
    }
}
