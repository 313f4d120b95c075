//! The same rules, enforced alike by the built-in engine and by a real Cerbos.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::{decide, one_task, step, submit};
use crate::support::{Api, Process, Serve, Signal, Tenant, eventually, free_port, text};

const CEDAR: &str = r#"
    forbid (principal, action == Action::"step", resource) when { context.action == "wire.send" };
    forbid (principal, action == Action::"step", resource)
        when { context.action == "refund" && context.input has amount && context.input.amount > 100 }
        unless { context.approved };
    forbid (principal, action == Action::"task_graph.cancel", resource) when { principal.role == "member" };
    permit (principal, action == Action::"cross_tenant.read", resource) when { principal.role == "admin" };
"#;

/// The same as [`CEDAR`] and the starter policy, as one Cerbos policy for each kind of resource.
fn cerbos_policies() -> Vec<(&'static str, Value)> {
    let allow = json!({"actions": ["*"], "effect": "EFFECT_ALLOW", "roles": ["*"]});
    let deny = |action, when| json!({"actions": [action], "effect": "EFFECT_DENY", "roles": ["*"], "condition": {"match": {"expr": when}}});
    let large = "R.attr.context.action == 'refund' && has(R.attr.context.input.amount) && R.attr.context.input.amount > 100";
    let step = [
        deny("step", "R.attr.context.action == 'wire.send'".to_owned()),
        deny("step", format!("{large} && !R.attr.context.approved")),
    ];
    let graph = [
        deny("task_graph.cancel", "P.attr.role == 'member'".into()),
        deny("cross_tenant.read", "P.attr.role != 'admin'".into()),
    ];
    let policy = |kind, denials: &[Value]| {
        let rules = [std::slice::from_ref(&allow), denials].concat();
        (
            kind,
            json!({"apiVersion": "api.cerbos.dev/v1", "resourcePolicy": {"resource": kind, "version": "default", "rules": rules}}),
        )
    };
    let open = ["approval", "audit", "grant", "instance"].map(|kind| policy(kind, &[]));
    [policy("step", &step), policy("task_graph", &graph)].into_iter().chain(open).collect()
}

async fn rules_are_enforced(a: &Tenant, b: &Tenant) {
    assert_eq!(decide(&a.data_plane, &step("mail.send", json!({}))).await["decision"], "allow");
    assert_eq!(decide(&a.data_plane, &step("wire.send", json!({}))).await["decision"], "deny");
    assert_eq!(
        decide(&a.data_plane, &step("refund", json!({"amount": 100}))).await["decision"],
        "allow"
    );

    // Both engines permit every step here, which names no tool.
    let mut call = step("mail.send", json!({}));
    call["tool"] = true.into();
    assert_eq!(decide(&a.data_plane, &call).await["decision"], "awaiting_approval");

    let refund = step("refund", json!({"amount": 101}));
    let waiting = decide(&a.data_plane, &refund).await;
    assert_eq!(waiting["decision"], "awaiting_approval");
    a.approver
        .post(&format!("/v1/approvals/{}/approve", text(&waiting["approval_id"])), json!({}))
        .await
        .expect(200);
    assert_eq!(decide(&a.data_plane, &refund).await["decision"], "allow");

    let graph = submit(&a.member, one_task()).await;
    a.member.post(&format!("/v1/task-graphs/{graph}/cancel"), json!({})).await.problem(403);
    a.admin.post(&format!("/v1/task-graphs/{graph}/cancel"), json!({})).await.expect(200);
    a.member.get("/v1/audit").await.problem(403);

    let grant =
        a.admin.post("/v1/grants", json!({"grantee": b.id, "graph_id": graph})).await.expect(201);
    let shared = format!("/v1/shared/{}/{}", a.id, text(&grant["id"]));
    b.member.get(&shared).await.problem(403);
    b.admin.get(&shared).await.expect(200);

    for (action, allowed) in [("wire.send", false), ("mail.send", true)] {
        let question = json!({"subject": {"type": "user", "id": "x"}, "action": {"name": "step"},
                              "resource": {"type": "step", "id": "1"}, "context": {"action": action}});
        assert_eq!(
            a.member.post("/access/v1/evaluation", question).await.expect(200)["decision"],
            allowed
        );
    }
    let denials = super::each(&a.admin.items("/v1/audit?decision=deny").await, "action");
    assert_eq!(denials, ["step", "task_graph.cancel", "audit.read", "cross_tenant.read"]);

    let barely_over = step("refund", json!({"amount": 100}))
        .to_string()
        .replace(":100", ":100.00000000000000000001");
    let request = a.data_plane.request(Method::POST, "/v1/decisions").body(barely_over);
    assert_eq!(crate::support::Reply::to(request).await.expect(200)["decision"], "deny");
}

#[tokio::test]
async fn by_the_built_in_engine() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    a.admin.put("/v1/policies/rules", json!({"cedar": CEDAR})).await.expect(200);
    rules_are_enforced(&a, &b).await;
    assert_eq!(decide(&b.data_plane, &step("wire.send", json!({}))).await["decision"], "allow");
}

#[tokio::test]
async fn by_cerbos_whose_silence_denies() {
    let folder = tempfile::tempdir().unwrap();
    let (policies, config) = (folder.path().join("policies"), folder.path().join("config.yaml"));
    std::fs::create_dir(&policies).unwrap();
    for (kind, policy) in cerbos_policies() {
        std::fs::write(policies.join(format!("{kind}.json")), policy.to_string()).unwrap();
    }
    let address = format!("127.0.0.1:{}", free_port());
    let settings = json!({
        "server": {"httpListenAddr": address, "grpcListenAddr": format!("unix:{}/grpc", folder.path().display())},
        "storage": {"driver": "disk", "disk": {"directory": policies}},
        "telemetry": {"disabled": true},
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    // In a group of its own, because npm's command is a wrapper that starts the real program.
    let mut command = Command::new("cerbos");
    let mut cerbos = Process::spawn(
        command.args(["server", "--config"]).arg(config).env("CERBOS_NO_TELEMETRY", "1"),
    );
    let pdp = Api::new(&format!("http://{address}"));
    let serve = Serve::on_scratch(&["--pooled", "--pdp-url", &pdp.url]).await;
    eventually("Cerbos is ready", async || {
        assert!(cerbos.finished().is_none(), "{}", cerbos.stdout());
        pdp.request(Method::GET, "/_cerbos/health").send().await.ok()?.error_for_status().ok()
    })
    .await;

    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    rules_are_enforced(&a, &b).await;
    assert!(
        a.admin
            .put("/v1/policies/rules", json!({"cedar": CEDAR}))
            .await
            .problem(409)
            .contains("--pdp-url")
    );

    cerbos.signal_group(Signal::SIGSTOP);
    let silent = decide(&a.data_plane, &step("mail.send", json!({}))).await;
    assert!(
        silent["decision"] == "deny" && text(&silent["reason"]).contains("no answer"),
        "{silent}"
    );
    cerbos.signal_group(Signal::SIGKILL);
    cerbos.stop(Signal::SIGKILL).await;
    a.admin.get("/v1/task-graphs").await.problem(403);
}
