//! A tenant that has been at work, made through the API.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::control;
use crate::support::{Serve, Tenant, text};

/// The addresses of a tenant's lists.
pub(super) const LISTS: &[&str] = &[
    "task-graphs",
    "approvals",
    "approvals/all",
    "triggers",
    "events",
    "audit",
    "registry",
    "registry?kind=workflow",
    "usage",
    "data-planes",
    "retention",
];

/// The addresses of single things, below `/console/`, each with a short name.
pub(super) type Details = Vec<(&'static str, String)>;

pub(super) async fn hold_for_approval(tenant: &Tenant, actions: &str) {
    let cedar = format!(
        r#"forbid (principal, action == Action::"step", resource) when {{ context.action like "{actions}" }}
           unless {{ context.approved }};"#
    );
    let reply = tenant.admin.put("/v1/policies/four-eyes", json!({"cedar": cedar})).await;
    assert!(reply.status < 300, "{}", reply.text);
}

/// Asks for a step that needs an approval, and gives the approval's id.
pub(super) async fn ask(tenant: &Tenant, action: &str, flow: &str, input: Value) -> String {
    let step = json!({"step_id": Uuid::now_v7(), "action": action, "correlation_id": flow, "input": input});
    text(&tenant.data_plane.post("/v1/decisions", step).await.expect(200)["approval_id"])
}

pub(super) async fn next_lease(tenant: &Tenant, action: &str) -> Value {
    let claim = json!({"actions": [action], "lease_seconds": 3600, "wait_seconds": 30});
    let task = &tenant.data_plane.post("/v1/tasks/claim", claim).await.expect(200)["tasks"][0];
    control::lease(task)
}

/// Gives the decision on a step whose key is its action.
pub(super) async fn task_step(tenant: &Tenant, lease: &Value, action: &str) -> Value {
    let step = json!({"step_id": Uuid::now_v7(), "action": action, "key": action, "correlation_id": "flow", "lease": lease});
    tenant.data_plane.post("/v1/decisions", step).await.expect(200)
}

/// Gives the id of a task that has stopped because nobody knows how this step ended.
pub(super) async fn stopped_in_doubt(tenant: &Tenant, action: &str) -> String {
    submit(
        tenant,
        "Settle order 17",
        json!([{"key": "settle", "action": "settle", "backoff_seconds": 0}]),
    )
    .await;
    let mut lease = next_lease(tenant, "settle").await;
    task_step(tenant, &lease, action).await;
    lease["outcome"] = "failed".into();
    tenant.data_plane.post("/v1/tasks/complete", json!({"completions": [lease]})).await.expect(200);
    assert_eq!(
        task_step(tenant, &next_lease(tenant, "settle").await, action).await["refusal"],
        "unknown"
    );
    text(&lease["task_id"])
}

/// Gives the id of an approval that is asked for again after a denial.
async fn asked_again(tenant: &Tenant, action: &str, comment: &str) -> String {
    submit(tenant, "Refund order 18", json!([{"key": "refund", "action": "refund"}])).await;
    let lease = next_lease(tenant, "refund").await;
    let denied = text(&task_step(tenant, &lease, action).await["approval_id"]);
    tenant
        .approver
        .post(&format!("/v1/approvals/{denied}/deny"), json!({"comment": comment}))
        .await
        .expect(200);
    tenant
        .member
        .post(&format!("/v1/tasks/{}/retry", text(&lease["task_id"])), json!({}))
        .await
        .expect(200);
    text(&task_step(tenant, &next_lease(tenant, "refund").await, action).await["approval_id"])
}

async fn submit(tenant: &Tenant, name: &str, tasks: Value) -> Value {
    tenant.member.post("/v1/task-graphs", json!({"name": name, "tasks": tasks})).await.expect(201)
}

/// Runs every task that becomes ready. One whose action is `fails` does, and one in `holds` keeps running.
async fn work(tenant: &Tenant, (fails, error): (&str, &str), holds: &[&str]) {
    loop {
        let claim = json!({"max_tasks": 1000, "lease_seconds": 3600});
        let claimed = tenant.data_plane.post("/v1/tasks/claim", claim).await.expect(200);
        let tasks = claimed["tasks"].as_array().unwrap();
        if tasks.is_empty() {
            return;
        }
        let completion = |task: &Value| {
            let mut it = json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
            match task["action"] == fails {
                true => (it["outcome"], it["error"]) = ("failed".into(), error.into()),
                false => it["output"] = json!({"rows": 1284}),
            }
            it
        };
        let ended = tasks.iter().filter(|task| !holds.iter().any(|it| task["action"] == *it));
        let completions: Vec<Value> = ended.map(completion).collect();
        tenant
            .data_plane
            .post("/v1/tasks/complete", json!({"completions": completions}))
            .await
            .expect(200);
    }
}

async fn report(tenant: &Tenant, report: Value) {
    tenant.data_plane.put(&format!("/v1/data-planes/{}", Uuid::now_v7()), report).await.expect(204);
}

async fn trigger(tenant: &Tenant, name: &str, trigger: Value) {
    tenant.admin.put(&format!("/v1/triggers/{name}"), trigger).await.expect(200);
}

/// Gives the id of a graph whose first task has spawned others, of which one awaits approval.
pub(super) async fn spawning(tenant: &Tenant) -> String {
    let tasks = json!([{"key": "fetch", "action": "invoices.fetch"}, {"key": "summarise", "action": "invoices.summarise", "needs": ["fetch"]}]);
    let graph = submit(tenant, "Settle invoices", tasks).await;
    let child = |number: u32, action| json!({"key": format!("invoice/{number}"), "action": action});
    let spawn = json!({"spawn": [child(1001, "invoice.handle"), child(1002, "invoice.handle"), child(1003, "invoice.post")]});
    control::succeed(&tenant.data_plane, &next_lease(tenant, "invoices.fetch").await, spawn).await;
    control::succeed(&tenant.data_plane, &next_lease(tenant, "invoice.handle").await, json!({}))
        .await;
    task_step(tenant, &next_lease(tenant, "invoice.handle").await, "wire.send").await;
    text(&graph["id"])
}

async fn define(tenant: &Tenant, id: &str, definition: Value) {
    tenant.admin.put(&format!("/v1/definitions/{id}"), definition).await.expect(200);
}

/// Puts `words` in every place where a tenant's own text is shown.
pub(super) async fn named(tenant: &Tenant, words: &str) -> Details {
    for kind in ["agent", "workflow"] {
        let definition = json!({"kind": kind, "name": words, "description": words, "domain_pack": words, "spec": {words: words}});
        define(tenant, &format!("own-{kind}"), definition).await;
    }
    let tasks = json!([
        {"key": words, "action": words, "input": {words: words}, "agent": "own-agent", "max_attempts": 1},
        {"key": "next", "action": words, "needs": [words]},
    ]);
    let graph = submit(tenant, words, tasks).await;
    work(tenant, (words, words), &[]).await;
    let stopped = stopped_in_doubt(tenant, words).await;
    hold_for_approval(tenant, "*").await;
    asked_again(tenant, words, words).await;
    ask(tenant, words, words, json!({words: words})).await;
    let denied = ask(tenant, words, words, json!(words)).await;
    tenant
        .approver
        .post(&format!("/v1/approvals/{denied}/deny"), json!({"comment": words}))
        .await
        .expect(200);
    report(tenant, json!({"name": words, "version": words})).await;
    trigger(tenant, "own", json!({"event": words, "event_source": words, "graph": {"name": words, "tasks": control::one_task()}})).await;
    vec![
        ("graph", format!("task-graphs/{}", text(&graph["id"]))),
        ("task", format!("task-graphs/tasks/{}", text(&graph["tasks"][0]["id"]))),
        ("task-stopped", format!("task-graphs/tasks/{stopped}")),
        ("approval", format!("approvals/{denied}")),
        ("definition", "registry/definition?id=own-agent".into()),
    ]
}

fn closing(last: &str) -> Value {
    json!([
        {"key": "fetch-ledger", "action": "erp.export", "input": {"entity": "EU01", "accounts": [1200, 1400]}},
        {"key": "fetch-statements", "action": "bank.statements"},
        {"key": "fetch-rates", "action": "fx.rates"},
        {"key": "match-payments", "action": "ledger.match", "needs": ["fetch-ledger", "fetch-statements"], "agent": "reconciler"},
        {"key": "revalue", "action": "ledger.revalue", "needs": ["fetch-statements", "fetch-rates"]},
        {"key": "flag-exceptions", "action": "review.flag", "needs": ["match-payments"]},
        {"key": "pay-suppliers", "action": last, "needs": ["match-payments"], "max_attempts": 2, "backoff_seconds": 0},
        {"key": "post-journal", "action": "erp.post", "needs": ["pay-suppliers", "revalue"]},
        {"key": "send-report", "action": "mail.send", "needs": ["post-journal", "flag-exceptions"]},
    ])
}

/// Thousands of graphs, audit records and approvals, and a month of usage.
pub(super) async fn busy(serve: &Serve, tenant: &Tenant) -> Details {
    for model in ["small", "large"] {
        let description = "Matches bank statements to open invoices, and lists what is left over.";
        let spec =
            json!({"model": model, "tools": ["ledger.read", "bank.read"], "tolerance": 0.01});
        define(tenant, "reconciler", json!({"name": "Reconciler", "description": description, "domain_pack": "finance", "spec": spec})).await;
    }
    define(tenant, "month-end", json!({"kind": "workflow", "name": "Month-end close", "spec": {}}))
        .await;
    for batch in 0..2 {
        let graph = |number| json!({"name": format!("Invoice {}", 40_000 + batch * 1000 + number), "tasks": [{"key": "book", "action": "invoice.book"}]});
        let graphs: Vec<Value> = (0..1000).map(graph).collect();
        tenant.member.post("/v1/task-graph-batches", json!({"graphs": graphs})).await.expect(201);
    }
    let page = |number: usize| {
        let action = match number {
            _ if number % 211 == 7 => "scan.broken",
            940.. => "scan.slow",
            _ => "scan.read",
        };
        json!({"key": format!("page-{number}"), "action": action, "needs": ["split"], "max_attempts": 1})
    };
    let ends = [
        json!({"key": "split", "action": "scan.split"}),
        json!({"key": "index", "action": "scan.index", "needs": ["page-997"]}),
    ];
    let large =
        submit(tenant, "Digitise the archive", (0..998).map(page).chain(ends).collect()).await;
    let failed = submit(tenant, "Month-end close, Nordics", closing("scan.broken")).await;
    let running = submit(tenant, "Month-end close, Europe", closing("wire.send")).await;
    work(tenant, ("scan.broken", "the upstream service answered 503"), &["scan.slow", "wire.send"])
        .await;

    hold_for_approval(tenant, "wire.*").await;
    let wire =
        |amount: u32| json!({"amount": amount, "currency": "EUR", "account": "supplier-1042"});
    let decided = ask(tenant, "wire.send", "invoice-41007", wire(18_400)).await;
    let comment = json!({"comment": "Checked against the purchase order."});
    tenant.approver.post(&format!("/v1/approvals/{decided}/approve"), comment).await.expect(200);
    let pending = ask(tenant, "wire.send", "invoice-41012", wire(52_750)).await;
    ask(tenant, "wire.batch", "payroll", (0..50).map(wire).collect()).await;
    let again = asked_again(tenant, "wire.send", "The goods never came back.").await;
    let stopped = stopped_in_doubt(tenant, "payment.refund").await;
    let spawned = spawning(tenant).await;
    tenant.member.get("/v1/audit").await.expect(403);
    let graph = json!({"name": "Settle invoices", "tasks": control::one_task()});
    trigger(
        tenant,
        "leap-day",
        json!({"cron": "0 2 29 2 *", "timezone": "Europe/Berlin", "graph": graph}),
    )
    .await;
    trigger(
        tenant,
        "on-webhook",
        json!({"event": "invoices.ready", "event_source": "edge/billing", "graph": graph}),
    )
    .await;
    trigger(tenant, "retired", json!({"event": "graph.failed", "enabled": false, "graph": graph}))
        .await;

    for (name, held, megabytes) in
        [("worker-eu-1", 0, 0), ("worker-eu-2", 37, 2), ("plant-gateway", 1_204_551, 901)]
    {
        report(
            tenant,
            json!({"name": name, "version": "0.1.0", "actions": ["invoice.handle"], "held": held, "parked": held / 400_000,
                              "buffer_bytes": megabytes << 20, "buffer_limit_bytes": 1 << 30}),
        )
        .await;
    }
    let limits =
        json!({"executions_per_month": 120_000, "events_per_month": 2_000_000, "instances": 5});
    serve.operator.put("/v1/plans/growth", limits).await.expect(200);
    serve
        .operator
        .put(&format!("/v1/tenants/{}/plan", tenant.id), json!({"plan": "growth"}))
        .await
        .expect(200);
    backdate(serve, tenant).await;
    vec![
        ("graph", format!("task-graphs/{}", text(&running["id"]))),
        ("graph-failed", format!("task-graphs/{}", text(&failed["id"]))),
        ("graph-spawned", format!("task-graphs/{spawned}")),
        ("graph-large", format!("task-graphs/{}", text(&large["id"]))),
        ("task", format!("task-graphs/tasks/{}", text(&failed["tasks"][6]["id"]))),
        ("approval", format!("approvals/{pending}")),
        ("task-stopped", format!("task-graphs/tasks/{stopped}")),
        ("approval-again", format!("approvals/{again}")),
        ("approval-decided", format!("approvals/{decided}")),
        ("definition", "registry/definition?id=reconciler".into()),
    ]
}

/// What only time, or a great many requests, would bring.
async fn backdate(serve: &Serve, tenant: &Tenant) {
    let sql = format!(
        "UPDATE tenancy.data_planes SET reported_at = now() + CASE report->>'name' WHEN 'plant-gateway' THEN interval '-3 hours' ELSE '0' END;
         INSERT INTO metering.usage (tenant_id, day, metric, quantity)
         SELECT '{id}', day, metric, size * (CASE WHEN extract(isodow FROM day) > 5 THEN 9 ELSE 40 END + extract(doy FROM day) * 7 % 23)
         FROM generate_series(now() - interval '70 days', now() - interval '1 day', '1 day') day,
              (VALUES ('executions', 90), ('events', 800)) metrics (metric, size) ON CONFLICT DO NOTHING;
         INSERT INTO metering.totals SELECT tenant_id, date_trunc('month', day), metric, sum(quantity) FROM metering.usage GROUP BY 1, 2, 3
         ON CONFLICT (tenant_id, month, metric) DO UPDATE SET quantity = excluded.quantity;
         WITH steps AS (
             INSERT INTO policy.steps (tenant_id, id, fingerprint)
             SELECT '{id}', overlay(gen_random_uuid()::text PLACING 'f' FROM 1)::uuid, '' FROM generate_series(1, 2000) RETURNING id
         )
         INSERT INTO policy.approvals (tenant_id, id, step_id, action, correlation_id, input, reason, requesters, expires_at)
         SELECT tenant_id, steps.id, steps.id, action, correlation_id, input, reason, requesters, expires_at
         FROM steps, policy.approvals WHERE correlation_id = 'invoice-41012'",
        id = tenant.id
    );
    serve.sql().await.batch_execute(&sql).await.unwrap();
}

/// Declares the cell, and gives it a sweep, an erasure and a tenant that should leave, with `words` in their texts.
pub(super) async fn operated(serve: &Serve, words: &str) {
    let (gone, swept) = tokio::join!(serve.tenant("Former customer"), serve.tenant("Northwind"));
    let own = format!("/v1/tenants/{}", swept.id);
    serve.operator.put(&format!("{own}/residency"), json!({"region": words})).await.expect(200);
    serve
        .operator
        .post(&format!("{own}/sweeps"), json!({"dataset": "audit", "policy_reference": words}))
        .await
        .expect(200);
    for command in [
        &["retention", "backups", "--days", "14"][..],
        &["tenant", "offboard", &gone.id, "--confirm", &gone.id, "--policy", words, "--no-export"],
        &["erasure", "verify", &gone.id],
    ] {
        let finished = serve.command(command);
        assert_ne!(finished.status, 2, "{finished:?}");
    }
    let other = |name: &str, placement: u8, tenants: u32, most: u32| {
        json!({"name": name, "region": "eu-west", "placement": placement, "tenants": tenants, "max_tenants": most, "free": most - tenants,
               "bytes": u64::from(tenants) * 61_000_000, "max_bytes": 500_000_000_000_u64})
    };
    let cell = json!({"name": "eu-1", "region": "eu-west", "placement": 2, "max_tenants": 2400, "max_bytes": 500_000_000_000_u64,
                      "overflow": "eu-2", "others": [other("eu-2", 2, 310, 2400), other(words, 3, 1, 1)]});
    serve.operator.put("/v1/cell", cell).await.expect(200);
    let moves = "
        INSERT INTO tenancy.moves (tenant_id, number, from_cell, to_cell, phase, started_at, finished_at, rows, pause_ms)
        SELECT 'ten_e' || left(md5(n::text), 31), 1, 'eu-1', CASE n WHEN 2 THEN $1 ELSE 'eu-2' END,
               CASE n WHEN 1 THEN 'copying' WHEN 4 THEN 'abandoned' ELSE 'done' END, started,
               CASE WHEN n > 1 THEN started + n % 9 * interval '40 seconds' END,
               CASE WHEN n NOT IN (1, 4) THEN n * 7919 % 900000 END, CASE WHEN n NOT IN (1, 4) THEN 90 + n * 37 % 400 END
        FROM generate_series(1, 2000) n, LATERAL (SELECT now() - n / 2 * interval '5 hours' AS started) s";
    serve.sql().await.execute(moves, &[&words]).await.unwrap();
}

/// Thousands of tenants that have done nothing yet.
pub(super) async fn crowd(serve: &Serve) {
    let sql = "
        WITH new AS (
            INSERT INTO tenancy.tenants (tenant_id, name, state)
            SELECT 'ten_f' || left(md5(n::text), 31), 'Trial ' || n, CASE n % 17 WHEN 0 THEN 'suspended' ELSE 'active' END
            FROM generate_series(1, 2000) n RETURNING tenant_id
        )
        INSERT INTO metering.entitlements SELECT tenant_id, 'platform', 'starter' FROM new";
    serve.sql().await.batch_execute(sql).await.unwrap();
}
