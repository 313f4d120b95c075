//! The time and memory that a tenant's policies take.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::quickly;
use crate::control::{decide, step};
use crate::support::{Serve, text};

fn question(action: &str, length: usize) -> Value {
    json!({"subject": {"type": "user", "id": "u"}, "action": {"name": action}, "resource": {"type": "file", "id": "f"},
           "context": {"input": {"text": "a".repeat(length)}}})
}

#[tokio::test]
async fn a_question_that_would_take_too_long_is_refused_before_it_is_put() {
    let serve = Serve::pooled().await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let pattern = format!("*{}b", "a".repeat(5000));
    let rule = |action, text| {
        format!(
            r#"forbid (principal, action == Action::"{action}", resource) when {{ context.input has text && {text} like "{pattern}" }};"#
        )
    };
    let cedar = [
        rule("plain", "context.input.text"),
        rule("chosen", r#"(if context.approved then "" else context.input.text)"#),
        rule("wrapped", "{Value: context}.Value.input.text"),
        rule("step", "context.input.text"),
        r#"permit (principal, action == Action::"other", resource) when { context.input.text like "*aaa" };"#.into(),
    ];
    noisy.admin.put("/v1/policies/p", json!({"cedar": cedar.concat()})).await.expect(200);
    let ask = async |question| quickly(noisy.member.post("/access/v1/evaluation", question)).await;
    for action in ["plain", "chosen", "wrapped"] {
        assert!(ask(question(action, 250_000)).await.problem(422).contains("too long"), "{action}");
    }
    assert_eq!(
        ask(question("plain", 100)).await.expect(200)["context"]["reason"],
        "permitted by no policy"
    );
    assert_eq!(ask(question("other", 250_000)).await.expect(200)["decision"], true);
    let long = step("x", json!({"text": "a".repeat(250_000)}));
    let decision = quickly(decide(&noisy.data_plane, &long)).await;
    assert!(
        decision["decision"] == "deny" && text(&decision["reason"]).contains("too long"),
        "{decision}"
    );

    // Each of these is within the limit, and the mismatch at the first character makes them cheap in fact.
    let mut batch = question("plain", 0);
    batch["context"]["input"]["text"] = "c".repeat(30_000).into();
    batch["evaluations"] = vec![json!({}); 1000].into();
    quickly(noisy.member.post("/access/v1/evaluations", batch)).await.problem(422);

    // Far more work than the tenant's cores can do while its requests may queue.
    let flood = join_all((0..400).map(|_| ask(question("plain", 8000))));
    let neighbours = async {
        quickly(serve.api.get("/healthz")).await.expect(200);
        quickly(quiet.member.post("/access/v1/evaluation", question("x", 30_000))).await.expect(200)
    };
    let (replies, _) = tokio::join!(flood, neighbours);
    assert!(replies.iter().all(|reply| [200, 429].contains(&reply.status)));
    assert!(replies.iter().any(|reply| reply.status == 429));
}

#[tokio::test]
async fn callers_of_earlier_revisions_keep_no_copy_of_the_policies() {
    let serve = Serve::pooled().await;
    let admin = serve.tenant("a").await.admin;
    for document in 0..2 {
        let rule = |n| {
            format!(
                r#"permit (principal, action == Action::"own", resource) when {{ context.n{document} == {n} }};"#
            )
        };
        let cedar: String = (0..700).map(rule).collect();
        admin.put(&format!("/v1/policies/p{document}"), json!({"cedar": cedar})).await.expect(200);
    }
    let round = async || {
        let issued = admin.post("/v1/credentials", json!({"role": "member"})).await.expect(201);
        admin.with_token(&text(&issued["token"])).get("/v1/identity").await.expect(200);
        admin.delete(&format!("/v1/credentials/{}", text(&issued["id"]))).await.expect(204);
    };
    round().await;
    let rounds = async {
        for _ in 0..40 {
            round().await;
        }
    };
    let grown = serve.process.growth_during(rounds).await;
    assert!(grown < 40, "{grown} MiB");
}
