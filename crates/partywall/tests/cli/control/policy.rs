//! Cedar policies, and the AuthZEN API over them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{decide, each, step};
use crate::support::{Reply, Serve, text};

fn forbid_when(condition: &str) -> Value {
    json!({"cedar": format!("forbid (principal, action == Action::\"step\", resource)\nwhen {{ {condition} }};")})
}

#[tokio::test]
async fn a_rule_of_any_form_still_decides_and_guards_its_spelling() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    for condition in [
        r#""wire" == context["action"] && {"__entity": -9223372036854775808}["__entity"] < 0"#,
        r#"!(context.action != "wire") && ip("10.0.0.1").isIpv4() && decimal("1.5").lessThan(decimal("2.0"))"#,
        r#"[context.action].containsAny(["wire", "x"]) && principal is service && !(context has input.a.b)"#,
        r#"context.action == (if context.approved then "wire" else "wire")"#,
        r#"context.action like "w*re" || context.action like "\*""#,
    ] {
        let cedar = format!("forbid (principal, action, resource is step) when {{ {condition} }};");
        tenant.admin.put("/v1/policies/odd", json!({"cedar": cedar})).await.expect(200);
        for (action, verdict) in [("wire", "deny"), ("WIRE", "deny"), ("mail", "allow")] {
            let decision = decide(&tenant.data_plane, &step(action, json!({}))).await;
            assert_eq!(decision["decision"], verdict, "{action} under {condition}: {decision}");
        }
    }
}

#[tokio::test]
async fn a_policy_is_validated_on_upload() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let nested = |depth| format!("{}true{}", "(".repeat(depth), ")".repeat(depth));
    for (policy, cause) in [
        (forbid_when("context.action = 1"), "line 2"),
        (forbid_when("context.acton == \"x\""), "did you mean `action`"),
        (forbid_when("context.action > 1"), "line 2"),
        (forbid_when("context.input.amount > 1"), "has amount"),
        (forbid_when(&nested(20_000)), "depth"),
        (forbid_when(&vec!["true"; 7000].join(" && ")), "depth"),
        (forbid_when(&"x".repeat(70_000)), "at most 65536 bytes"),
        (json!({"cedar": "// nothing"}), "no policy"),
        (json!({"cedar": "permit (principal == ?principal, action, resource);"}), "template"),
    ] {
        let detail = tenant.admin.put("/v1/policies/p", policy).await.problem(422);
        assert!(detail.contains(cause), "{cause}: {detail}");
    }
    assert_eq!(each(&tenant.member.items("/v1/policies").await, "name"), ["starter"]);
    let mistaken =
        json!({"cedar": r#"forbid (principal, action == Action::"wire.send", resource);"#});
    let warnings =
        tenant.admin.put("/v1/policies/p", mistaken).await.expect(200)["warnings"].take();
    assert!(warnings[0].as_str().unwrap().contains("context.action"), "{warnings}");

    // Whatever is accepted must also be evaluated without overflowing the stack.
    let sets = |depth| format!("{0}1{1} == {0}1{1}", "[".repeat(depth), "]".repeat(depth));
    let chain = |length| vec!["context.action == \"x\""; length].join(" && ");
    let choices = |depth| format!("{}true", "if false then false else ".repeat(depth));
    for shape in [&sets as &dyn Fn(usize) -> String, &choices] {
        let refusal = tenant.admin.put("/v1/policies/p", forbid_when(&shape(1000))).await;
        assert!(refusal.problem(422).contains("nested more than"));
    }
    for condition in [nested(1000), sets(27), choices(28), chain(1000)] {
        tenant.admin.put("/v1/policies/p", forbid_when(&condition)).await.expect(200);
        let deep = (0..62).fold(json!(1), |inner, _| json!({"a": inner}));
        assert_eq!(
            decide(&tenant.data_plane, &step("x", deep)).await["reason"],
            "forbidden by the policy `p`"
        );
    }
}

#[tokio::test]
async fn a_flat_rule_of_many_terms_keeps_its_order_and_guards_its_spellings() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    for terms in [29, 300] {
        let names: Vec<_> = (1..=terms).map(|n| format!("context.action == \"pay.{n}\"")).collect();
        // Out of order, the last term would fail on a step without an amount, which denies.
        let guarded = format!(
            "permit (principal, action, resource) when {{ true }};
             forbid (principal, action, resource) when {{ {} || context.input has amount && context.input.amount > 5 }};",
            names.join(" || ")
        );
        tenant.admin.put("/v1/policies/p", json!({"cedar": guarded})).await.expect(200);
        for (action, input, reason) in [
            ("pay.1", json!({"amount": "text"}), "forbidden by"),
            (&format!("pay.{terms}"), json!({}), "forbidden by"),
            ("PAY.17", json!({}), "the action differs only by letter case"),
            ("mail", json!({"amount": 6}), "forbidden by"),
            ("mail", json!({}), "permitted by"),
        ] {
            let decision = decide(&tenant.data_plane, &step(action, input)).await;
            assert!(text(&decision["reason"]).starts_with(reason), "{action}: {decision}");
        }
    }
}

#[tokio::test]
async fn a_change_decides_the_next_step_on_every_replica_and_the_platform_outranks_it() {
    let first = Serve::pooled().await;
    let second = first.replica().await;
    let tenant = first.tenant("a").await;
    let agent = tenant.data_plane.at(second.url());
    let verdict =
        async |action, input| text(&decide(&agent, &step(action, input)).await["decision"]);
    assert_eq!(verdict("pay", json!({"amount": 101})).await, "allow");

    let limit = forbid_when("context.input has amount && context.input.amount > 100");
    tenant.admin.put("/v1/policies/limit", limit).await.expect(200);
    assert_eq!(verdict("pay", json!({"amount": 100.0})).await, "allow");
    // Cedar itself would skip a `forbid` that cannot compare the value.
    for amount in
        [json!(101), json!(100.5), json!(1e300), json!(u64::MAX), json!("1000"), json!([1000])]
    {
        assert_eq!(verdict("pay", json!({"amount": amount})).await, "deny", "{amount}");
    }

    let file = first.file(
        "no-wires.cedar",
        "\u{feff}forbid (principal, action, resource)\r\nwhen { context.action == \"wire\" };",
    );
    assert_eq!(first.command(&["platform", "set-policy", "no-wires", &file]).status, 0);
    tenant
        .admin
        .put("/v1/policies/no-wires", json!({"cedar": "permit (principal, action, resource);"}))
        .await
        .expect(200);
    assert_eq!(
        decide(&agent, &step("wire", json!({}))).await["reason"],
        "forbidden by the platform's policy `no-wires`"
    );
    assert_eq!(
        each(&tenant.member.items("/v1/policies?limit=1").await, "name"),
        ["no-wires", "limit", "no-wires", "starter"]
    );
    tenant.member.get("/v1/audit").await.problem(403);
    tenant.admin.delete("/v1/policies/no-wires").await.expect(204);
    tenant.admin.delete("/v1/policies/no-wires").await.problem(404);
    assert_eq!(first.command(&["platform", "remove-policy", "no-wires"]).status, 0);
    assert_eq!(verdict("wire", json!({})).await, "allow");

    tenant.admin.delete("/v1/policies/starter").await.expect(204);
    assert_eq!(verdict("wire", json!({})).await, "deny");
    tenant
        .admin
        .put("/v1/policies/all", json!({"cedar": "forbid (principal, action, resource);"}))
        .await
        .expect(200);
    tenant.admin.get("/v1/task-graphs").await.problem(403);
    tenant.admin.delete("/v1/policies/all").await.expect(204);
}

#[tokio::test]
async fn authzen_answers_from_the_callers_own_policies() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    let cedar = format!(
        r#"permit (principal is user, action == Action::"edit", resource is to_do)
           when {{ resource.owner == principal.email && principal.tenant_id == "{}" }};"#,
        a.id
    );
    for tenant in [&a, &b] {
        tenant.admin.put("/v1/policies/todos", json!({"cedar": cedar})).await.expect(200);
    }
    let todo =
        |owner| json!({"resource": {"type": "to-do", "id": "1", "properties": {"owner": owner}}});
    let mut question = json!({"subject": {"type": "user", "id": "1", "properties": {"email": "ada", "tenant_id": a.id}},
                              "action": {"name": "edit"}, "resource": todo("ada")["resource"], "unknown": 1});
    assert_eq!(
        b.member.post("/access/v1/evaluation", question.clone()).await.expect(200)["decision"],
        false
    );
    let request = || a.member.request(Method::POST, "/access/v1/evaluation");
    let reply = Reply::to(request().header("x-request-id", "theirs").json(&question)).await;
    assert_eq!(reply.headers["x-request-id"], "theirs");
    assert_eq!(reply.expect(200)["decision"], true);
    Reply::to(request().body(question.to_string())).await.problem(400);
    Reply::to(request().json(&todo("ada"))).await.problem(400);
    assert_eq!(
        a.member.post("/access/v1/evaluations", question.clone()).await.expect(200)["decision"],
        true
    );

    question["evaluations"] =
        json!([todo("bob"), {}, {"resource": 1}, {"resource": {"type": "to-do", "id": "2"}}, {}]);
    for (semantic, expected) in [
        ("execute_all", &[false, true, false, false, true][..]),
        ("deny_on_first_deny", &[false]),
        ("permit_on_first_permit", &[false, true]),
    ] {
        question["options"] = json!({"evaluations_semantic": semantic});
        let answers = a.member.post("/access/v1/evaluations", question.clone()).await.expect(200);
        assert_eq!(each(answers["evaluations"].as_array().unwrap(), "decision"), expected);
    }
    let metadata = serve.api.get("/.well-known/authzen-configuration").await.expect(200);
    assert_eq!(
        metadata["access_evaluation_endpoint"],
        format!("{}/access/v1/evaluation", serve.url())
    );
}
