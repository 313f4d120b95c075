//! `partywall audit verify`, and what a step's records say.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{REQUIRE_APPROVAL, claim, decide, each, event, lease, one_task, step, submit};
use crate::support::{Api, Serve, Tenant, run, text};

pub(crate) async fn export(admin: &Api) -> String {
    let reply = admin.get("/v1/audit/export?format=jsonl").await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.text
}

#[track_caller]
pub(crate) fn verify(trail: &str, args: &[&str], status: i32) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trail).unwrap();
    let finished =
        run(&[&["audit", "verify", file.path().to_str().unwrap(), "--format", "json"], args]
            .concat());
    assert_eq!(finished.status, status, "{finished:?}");
    serde_json::from_str(&finished.stdout).unwrap_or_default()
}

/// Writes one record for each.
pub(crate) async fn submit_many(api: &Api, count: usize) {
    let graphs = vec![json!({"name": "n", "tasks": one_task()}); count];
    api.post("/v1/task-graph-batches", json!({"graphs": graphs})).await.expect(201);
}

async fn busy(serve: &Serve, name: &str) -> Tenant {
    let tenant = serve.tenant(name).await;
    let odd = format!(
        r#"{{"step_id": "{}", "action": "é \"x\"", "correlation_id": "f", "input": {{
        "n": 123456789012345678901234567890.10, "nul": "a\u0000 b\n" }}}}"#,
        uuid::Uuid::now_v7()
    );
    crate::support::Reply::to(
        tenant.data_plane.request(reqwest::Method::POST, "/v1/decisions").body(odd),
    )
    .await
    .expect(200);
    submit_many(&tenant.member, 300).await;
    tenant
}

#[tokio::test]
async fn an_export_that_was_edited_fails_at_the_first_wrong_record() {
    let mut serve = Serve::pooled().await;
    let tenant = busy(&serve, "acme").await;
    // The first request after a start parses the policies, and so is heavy before its first page is.
    serve.restart().await;
    let trail = export(&tenant.admin).await;
    assert!(trail.contains("123456789012345678901234567890.10"));
    let whole = verify(&trail, &[], 0);
    let size = whole["size"].as_u64().unwrap();
    assert_eq!(verify(&format!("\u{feff}{}\r\n", trail.replace('\n', "\r\n\r\n")), &[], 0), whole);
    let fault = |edit: &dyn Fn(&mut Vec<String>)| {
        let mut lines = trail.lines().map(str::to_owned).collect_vec();
        edit(&mut lines);
        verify(&lines.join("\n"), &[], 1)["fault"]["sequence"].take()
    };
    let record: Value = serde_json::from_str(trail.lines().nth(9).unwrap()).unwrap();
    for (name, value) in record.as_object().unwrap() {
        let mut changed = record.clone();
        changed[name] = match name.as_str() {
            "time" => "2001-01-01T00:00:00Z".into(),
            "before_chain" => true.into(),
            _ => format!("{value}.").into(),
        };
        assert_eq!(fault(&|lines| lines[9] = changed.to_string()), 10, "{name}");
    }
    assert_eq!(fault(&|lines| lines[9] = lines[9].replacen('{', r#"{"note":1,"#, 1)), 10);
    assert_eq!(fault(&|lines| drop(lines.remove(0))), 1);
    assert_eq!(fault(&|lines| drop(lines.remove(9))), 10);
    assert_eq!(fault(&|lines| lines.swap(9, 10)), 10);
    assert_eq!(fault(&|lines| lines.insert(9, lines[8].clone())), 10);
    assert_eq!(fault(&|lines| drop(lines.pop())), size);
    assert_eq!(fault(&Vec::clear), 1);
    let as_if_removed = |lines: &mut Vec<String>| {
        lines.remove(9);
        lines[9] = lines[9].replacen('{', &format!(r#"{{"absent":[{}],"#, record["hash"]), 1);
    };
    assert_eq!(fault(&as_if_removed), 10);
    verify("tenant_id,sequence\n", &[], 2);
    for number in [0_i64, 900_000] {
        const PLANT: &str = "
            WITH earlier AS (DELETE FROM audit.records WHERE actor = 'planted')
            INSERT INTO audit.records (tenant_id, sequence, actor, action, resource, decision, reason)
            VALUES ($1, $2, 'planted', 'approval.decide', '', 'allow', '')";
        serve.sql().await.execute(PLANT, &[&tenant.id, &number]).await.unwrap();
        verify(&export(&tenant.admin).await, &[], 1);
    }

    let own = serve.file("own.json", &serve.api.get("/.well-known/jwks.json").await.text);
    verify(&trail, &["--keys", &own], 0);
    let other =
        partywall_store::KeyRing::open_or_create(serve.file("other.key", "").as_ref()).unwrap();
    verify(&trail, &["--keys", &serve.file("other.json", &other.jwks().to_string())], 1);
}

#[tokio::test]
async fn a_superusers_change_is_named_whether_or_not_the_tree_had_the_record() {
    let serve = Serve::pooled().await;
    let sql = serve.sql().await;
    for (change, first) in [
        ("UPDATE audit.records SET actor = 'somebody else' WHERE tenant_id = $1 AND sequence IN (7, 20)", 7),
        ("DELETE FROM audit.records WHERE tenant_id = $1 AND sequence IN (7, 20)", 7),
        ("DELETE FROM audit.records WHERE tenant_id = $1 AND sequence < 280", 1),
        ("DELETE FROM audit.records WHERE tenant_id = $1 AND sequence >= 280", 280),
        ("UPDATE audit.records a SET (time, resource, hash) = (SELECT time, resource, hash FROM audit.records
              WHERE tenant_id = $1 AND sequence = 41 - a.sequence) WHERE tenant_id = $1 AND sequence IN (20, 21)", 20),
    ] {
        for was_exported in [false, true] {
            let tenant = busy(&serve, "acme").await;
            if was_exported {
                export(&tenant.admin).await;
            }
            sql.execute(change, &[&tenant.id]).await.unwrap();
            assert_eq!(verify(&export(&tenant.admin).await, &[], 1)["fault"]["sequence"], first, "{change}");
        }
    }
}

#[tokio::test]
async fn a_trail_verifies_after_expiry_sweeps_a_rotation_and_an_import() {
    let (serve, elsewhere) = tokio::join!(Serve::pooled(), Serve::pooled());
    let tenant = busy(&serve, "acme").await;
    let narrowed = serve
        .credential(&tenant.id, json!({"role": "member", "business_instance_id": tenant.instance}))
        .await;
    for _ in 0..3 {
        submit_many(&narrowed, 100).await;
        submit_many(&tenant.member, 400).await;
    }
    let removed =
        async |admin: &Api| verify(&export(admin).await, &[], 0)["removed"].as_u64().unwrap();
    let sweep = |more: &[&str]| {
        assert_eq!(serve.command(&[&["sweep", "audit", "--policy", "p"], more].concat()).status, 0)
    };
    assert_eq!(removed(&tenant.admin).await, 0);
    sweep(&["--instance", &tenant.instance]);
    assert_eq!(removed(&tenant.admin).await, 301, "with the data plane's step");

    // Hashes cover the time, so only the records that go are made old.
    let sql = serve.sql().await;
    sql.batch_execute(
        "UPDATE audit.records SET time = time - interval '401 days' WHERE sequence <= 270",
    )
    .await
    .unwrap();
    assert_eq!(serve.command(&["retention", "expire"]).status, 0);
    assert_eq!(serve.command(&["token", "rotate-key", "--overlap", "1h"]).status, 0);
    assert_eq!(removed(&tenant.admin).await, 570);

    let file = serve.file("export", "") + ".jsonl";
    assert_eq!(serve.command(&["tenant", "export", "acme", &file]).status, 0);
    assert_eq!(elsewhere.command(&["tenant", "import", &file]).status, 0);
    assert_eq!(removed(&elsewhere.tenant_with_id(&tenant.id).await.admin).await, 570);

    sweep(&[]);
    assert!(removed(&tenant.admin).await > 1800);
    sql.batch_execute("DELETE FROM audit.records WHERE sequence = (SELECT max(sequence) FROM audit.records WHERE action = 'audit.remove')").await.unwrap();
    verify(&export(&tenant.admin).await, &[], 1);
}

#[tokio::test]
async fn one_search_says_what_an_agent_did_who_approved_it_and_how_it_ended() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("acme").await;
    let (admin, worker) = (&tenant.admin, &tenant.data_plane);
    admin.put("/v1/policies/refunds", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    admin
        .put("/v1/definitions/clerk", json!({"name": "Refund clerk", "spec": {}}))
        .await
        .expect(200);
    worker
        .put(&format!("/v1/data-planes/{}", uuid::Uuid::now_v7()), json!({"name": "worker-eu"}))
        .await
        .expect(204);
    let mut graphs = Vec::new();
    for (cents, verb) in [(900, "approve"), (700, "deny")] {
        graphs.push(
            submit(&tenant.member, json!([{"key": "k", "action": "a", "agent": "clerk"}])).await,
        );
        let (task, mut refund) =
            (claim(worker, json!({})).await.remove(0), step("refund", json!({"cents": cents})));
        refund["lease"] = lease(&task);
        let approval = text(&decide(worker, &refund).await["approval_id"]);
        tenant
            .approver
            .post(&format!("/v1/approvals/{approval}/{verb}"), json!({"comment": "checked"}))
            .await
            .expect(200);
        if decide(worker, &refund).await["decision"] == "allow" {
            let mut ended = event(
                "flow",
                json!({"step_id": refund["step_id"], "action": "refund", "task_id": task["task_id"]}),
            );
            ended["type"] = "step.succeeded".into();
            worker.post("/v1/events", json!({"events": [ended]})).await.expect(200);
        }
    }
    assert_eq!(serve.command(&["sweep", "executions", "--policy", "p"]).status, 0);

    let records = admin.items(&format!("/v1/audit?graph_id={}&routine=false", graphs[0])).await;
    assert_eq!(
        each(&records, "action"),
        ["task_graph.create", "step", "approval.decide", "step", "step.end"]
    );
    let (allowed, detail) = (&records[3], &records[3]["detail"]);
    assert_eq!(
        [&allowed["step_action"], &allowed["agent"], &allowed["actor_name"]],
        ["refund", "clerk", "worker-eu"]
    );
    assert_eq!(
        [&detail["decided_by"], &detail["comment"], &detail["agent_name"]],
        ["approver", "checked", "Refund clerk"]
    );
    assert_eq!([&records[2]["input"], &allowed["input"]], [&json!({"cents": 900}); 2]);
    let denials = admin.items("/v1/audit?decision=deny&action=approval.decide").await;
    assert_eq!(each(&denials, "input"), [json!({"cents": 700})]);

    let day = &text(&allowed["time"])[..10];
    let page = admin.get(&format!("/console/audit?agent=clerk&date={day}")).await.text;
    for words in ["Approved by", "succeeded", "denied", "Refund clerk", "900", "checked"] {
        assert!(page.contains(words), "{words} in {page}");
    }
    assert!(admin.items("/v1/audit?agent=clerk&date=2001-01-01").await.is_empty());
    assert!(!admin.get("/console/audit/export?format=csv").await.text.contains("task.claim"));
}
