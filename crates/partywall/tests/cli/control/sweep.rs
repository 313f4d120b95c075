//! Every route that the OpenAPI document describes, called by everybody. A route that [`calls`] lacks fails these tests.

use std::collections::BTreeSet;
use std::fmt::Write;

use partywall_store::KeyRing;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    PERMIT_SHARING, REQUIRE_APPROVAL, claim, complete, decide, event, lease, one_task, step, submit,
};
use crate::support::{Api, Reply, Serve, Tenant, text};

/// One of each thing that a tenant can own, by the name that [`calls`] knows it by.
async fn furnish(serve: &Serve, tenant: &Tenant, friend: &Tenant, mark: &str) -> Value {
    let Tenant { admin, data_plane, .. } = tenant;
    let keys =
        KeyRing::open_or_create(serve.file("issuer.key", "").as_ref()).unwrap().jwks().clone();
    let issuer = json!({"issuer": mark, "audience": mark});
    serve
        .operator
        .put(&format!("/v1/tenants/{}/issuers/{mark}", tenant.id), issuer)
        .await
        .expect(200);
    admin
        .put(&format!("/v1/policies/{mark}"), json!({"cedar": REQUIRE_APPROVAL}))
        .await
        .expect(200);
    admin
        .put(&format!("/v1/definitions/{mark}"), json!({"name": mark, "spec": mark}))
        .await
        .expect(200);
    admin.put(&format!("/v1/triggers/{mark}"), trigger(mark)).await.expect(200);
    let own = json!({"name": mark, "business_instance_id": tenant.instance, "tasks": [{"key": mark, "action": mark}]});
    let graph = tenant.member.post("/v1/task-graphs", own).await.expect(201)["id"].clone();
    let task = claim(data_plane, json!({"lease_seconds": 3600})).await.remove(0);
    data_plane.post("/v1/events", json!({"events": [event(mark, json!(mark))]})).await.expect(200);
    let link = Uuid::now_v7();
    data_plane.put(&format!("/v1/data-planes/{link}"), json!({"name": mark})).await.expect(204);
    let approval = async || {
        decide(data_plane, &step("refund", json!({"mark": mark}))).await["approval_id"].clone()
    };
    let created =
        async |api: &Api, path, body| api.post(path, body).await.expect(201)["id"].clone();
    let friends_graph = submit(&friend.member, one_task()).await;
    submit(&tenant.member, json!([{"key": "k", "action": "fails", "max_attempts": 1}])).await;
    let failed = claim(data_plane, json!({"actions": ["fails"]})).await.remove(0);
    complete(data_plane, &failed, "failed").await;
    let unfinished = json!({"name": mark, "business_instance_id": tenant.instance,
                            "tasks": [{"key": "k", "action": "a", "not_before": "2200-01-01T00:00:00Z"}]});
    let mut running = step(mark, json!({}));
    running["lease"] = lease(&task);
    decide(data_plane, &running).await;
    json!({
        "failed": failed["task_id"], "step": running["step_id"], "unfinished": created(admin, "/v1/task-graphs", unfinished).await,
        "dataset": "events", "mark": mark, "keys": keys, "instance": tenant.instance, "friend": friend.id, "graph": graph, "link": link,
        "task": task["task_id"], "lease": lease(&task), "approval": approval().await, "other_approval": approval().await,
        "credential": created(admin, "/v1/credentials", json!({"role": "member", "subject": mark})).await,
        "user": created(admin, "/v1/users", json!({"issuer_name": mark, "subject": mark, "role": "member"})).await,
        "grant": created(admin, "/v1/grants", json!({"grantee": friend.id, "graph_id": graph})).await,
        "received": created(&friend.admin, "/v1/grants", json!({"grantee": tenant.id, "graph_id": friends_graph})).await,
    })
}

fn trigger(mark: &str) -> Value {
    json!({"event": mark, "graph": {"name": mark, "tasks": [{"key": "k", "action": "a"}]}})
}

/// For each route: what fills its path, and a valid body. They run in this order.
fn calls(it: &Value) -> Vec<(&'static str, Vec<&'static str>, Value)> {
    let (mark, none) = (&it["mark"], Value::Null);
    let graph = json!({"name": "n", "business_instance_id": it["instance"], "tasks": [{"key": "k", "action": "a", "agent": mark}]});
    let instance =
        json!({"name": "n", "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
    let question = json!({"subject": {"type": "u", "id": "1"}, "action": {"name": "a"}, "resource": {"type": "r", "id": "1"}});
    let completion =
        json!({"task_id": it["task"], "lease_id": it["lease"]["lease_id"], "outcome": "succeeded"});
    let (mut leased_step, mut placed_event) = (step("a", json!({})), event("flow", json!(1)));
    (leased_step["lease"], placed_event["business_instance_id"]) =
        (it["lease"].clone(), it["instance"].clone());
    let plain = [
        "GET /healthz",
        "GET /.well-known/authzen-configuration",
        "GET /.well-known/jwks.json",
        "GET /v1/agents",
        "GET /v1/approvals",
        "GET /v1/audit",
        "GET /v1/audit/checkpoint",
        "GET /v1/audit/export",
        "GET /v1/credentials",
        "GET /v1/data-planes",
        "GET /v1/entitlements",
        "GET /v1/events",
        "GET /v1/grants",
        "GET /v1/identity",
        "GET /v1/instances",
        "GET /v1/issuers",
        "GET /v1/policies",
        "GET /v1/retention",
        "GET /v1/task-graphs",
        "GET /v1/triggers",
        "GET /v1/usage",
        "GET /v1/users",
        "GET /v1/whereabouts",
        "GET /v1/workflows",
        "POST /v1/credentials/renew",
        "POST /v1/tasks/claim",
    ];
    let mut calls: Vec<_> = plain.into_iter().map(|route| (route, vec![], none.clone())).collect();
    calls.extend([
        ("POST /access/v1/evaluation", vec![], question.clone()),
        ("POST /access/v1/evaluations", vec![], question),
        ("GET /v1/approvals/{id}", vec!["approval"], none.clone()),
        ("POST /v1/approvals/{id}/approve", vec!["approval"], none.clone()),
        ("POST /v1/approvals/{id}/deny", vec!["other_approval"], none.clone()),
        (
            "POST /v1/credentials",
            vec![],
            json!({"role": "member", "business_instance_id": it["instance"]}),
        ),
        ("DELETE /v1/credentials/{id}", vec!["credential"], none.clone()),
        ("DELETE /v1/data-planes/{id}", vec!["link"], none.clone()),
        ("PUT /v1/data-planes/{id}", vec!["link"], json!({})),
        ("POST /v1/decisions", vec![], leased_step),
        ("POST /v1/events", vec![], json!({"events": [placed_event]})),
        ("POST /v1/grants", vec![], json!({"grantee": it["friend"], "graph_id": it["graph"]})),
        ("DELETE /v1/grants/{id}", vec!["grant"], none.clone()),
        ("GET /v1/shared/{grantor}/{id}", vec!["friend", "received"], none.clone()),
        ("GET /v1/instances/{id}", vec!["instance"], none.clone()),
        ("PUT /v1/instances/{id}", vec!["instance"], instance.clone()),
        ("POST /v1/instances", vec![], instance),
        ("PUT /v1/issuers/{name}/keys", vec!["mark"], it["keys"].clone()),
        ("GET /v1/policies/{name}", vec!["mark"], none.clone()),
        ("DELETE /v1/policies/{name}", vec!["mark"], none.clone()),
        ("PUT /v1/policies/{name}", vec!["mark"], json!({"cedar": REQUIRE_APPROVAL})),
        ("PUT /v1/retention/{dataset}", vec!["dataset"], json!({"days": 60})),
        ("POST /v1/task-graphs", vec![], graph.clone()),
        ("POST /v1/task-graph-batches", vec![], json!({"graphs": [graph]})),
        ("GET /v1/task-graphs/{id}", vec!["graph"], none.clone()),
        ("GET /v1/tasks/{id}", vec!["task"], none.clone()),
        ("GET /v1/tasks/{id}/executions", vec!["task"], none.clone()),
        ("GET /v1/tasks/{id}/results", vec!["task"], none.clone()),
        ("GET /v1/tasks/{id}/steps", vec!["task"], none.clone()),
        ("POST /v1/tasks/{id}/retry", vec!["failed"], none.clone()),
        ("POST /v1/step-reports", vec![], json!({"reports": [{"step_id": it["step"], "run_id": it["step"], "outcome": "succeeded"}]})),
        ("POST /v1/tasks/heartbeat", vec![], json!({"leases": [it["lease"]]})),
        ("POST /v1/tasks/complete", vec![], json!({"completions": [completion]})),
        ("POST /v1/task-graphs/{id}/cancel", vec!["unfinished"], none.clone()),
        ("GET /v1/triggers/{name}", vec!["mark"], none.clone()),
        ("DELETE /v1/triggers/{name}", vec!["mark"], none.clone()),
        ("PUT /v1/triggers/{name}", vec!["mark"], trigger("own")),
        ("GET /v1/definitions/{id}", vec!["mark"], none.clone()),
        ("GET /v1/definitions/{id}/versions", vec!["mark"], none.clone()),
        ("PUT /v1/definitions/{id}/settings", vec!["mark"], json!({"enabled": false})),
        ("PUT /v1/definitions/{id}", vec!["mark"], json!({"name": "n", "spec": 2})),
        ("POST /v1/users", vec![], json!({"issuer_name": mark, "subject": "s", "role": "member"})),
        ("PUT /v1/users/{id}", vec!["user"], json!({"role": "admin"})),
        ("DELETE /v1/users/{id}", vec!["user"], none),
    ]);
    calls
}

async fn call(api: &Api, route: &str, fill: &[String], body: &Value) -> Reply {
    let (method, template) = route.split_once(' ').unwrap();
    let mut fill = fill.iter().map(String::as_str);
    let path: Vec<_> = template
        .split('/')
        .map(|part| if part.starts_with('{') { fill.next().unwrap_or("x") } else { part })
        .collect();
    let request = api.request(method.parse().unwrap(), &path.join("/"));
    Reply::to(if body.is_null() { request } else { request.json(body) }).await
}

async fn call_all(api: &Api, things: &Value) -> Vec<(&'static str, Reply)> {
    let mut replies = Vec::new();
    for (route, fill, body) in calls(things) {
        let fill: Vec<String> = fill.iter().map(|name| text(&things[name])).collect();
        replies.push((route, call(api, route, &fill, &body).await));
    }
    replies
}

async fn described(api: &Api) -> BTreeSet<String> {
    let document = api.get("/openapi.json").await.expect(200);
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, item)| {
            item.as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect()
}

/// Every row of the tenant, in every table.
async fn rows_of(serve: &Serve, tenant: &Tenant) -> Vec<String> {
    let sql = serve.sql().await;
    let tables =
        "SELECT attrelid::regclass::text FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                  WHERE attname = 'tenant_id' AND relkind = 'r' ORDER BY 1";
    let mut rows = Vec::new();
    for table in sql.query(tables, &[]).await.unwrap() {
        let select = format!(
            "SELECT t::text FROM {} t WHERE tenant_id = $1 ORDER BY 1",
            table.get::<_, &str>(0)
        );
        rows.extend(
            sql.query(&select, &[&tenant.id])
                .await
                .unwrap()
                .iter()
                .map(|row| row.get::<_, String>(0)),
        );
    }
    rows
}

async fn friend(serve: &Serve) -> Tenant {
    let friend = serve.tenant("friend").await;
    friend.admin.put("/v1/policies/sharing", json!({"cedar": PERMIT_SHARING})).await.expect(200);
    friend
}

#[tokio::test]
async fn another_tenants_ids_are_answered_like_unknown_ones_and_nothing_of_it_changes() {
    let serve = Serve::pooled().await;
    let (a, friend) = (serve.tenant("secret-name").await, friend(&serve).await);
    let theirs = furnish(&serve, &a, &friend, "secret").await;
    let covered: BTreeSet<String> =
        calls(&theirs).iter().map(|(route, ..)| route.to_string()).collect();
    assert_eq!(covered, described(&serve.api).await, "add the new route to `calls`");

    let mut unknown = theirs.clone();
    for (name, id) in unknown
        .as_object_mut()
        .unwrap()
        .iter_mut()
        .filter(|(name, id)| id.is_string() && !["friend", "dataset"].contains(&name.as_str()))
    {
        *id = if name == "mark" { "absent".into() } else { Uuid::now_v7().to_string().into() };
    }
    let before = rows_of(&serve, &a).await;
    let (b, twin) = (serve.tenant("b").await, serve.tenant("twin").await);
    // The administrator is last, because it makes things of its own under the same names.
    for role in [
        |t: &Tenant| t.member.clone(),
        |t: &Tenant| t.approver.clone(),
        |t: &Tenant| t.data_plane.clone(),
        |t: &Tenant| t.admin.clone(),
    ] {
        let (on_theirs, on_unknown) =
            (call_all(&role(&b), &theirs).await, call_all(&role(&twin), &unknown).await);
        for ((route, reply), (_, expected)) in on_theirs.iter().zip(&on_unknown) {
            assert!(
                reply.status == expected.status && reply.status < 500,
                "{route}: {reply:?} against {expected:?}"
            );
            assert!(
                !reply.text.contains(&a.id) && !reply.text.contains("secret-name"),
                "{route}: {reply:?}"
            );
            if route.starts_with("GET") && route.contains('{') {
                assert!(reply.status >= 403 && reply.text == expected.text, "{route}: {reply:?}");
            }
        }
    }
    let fresh = serve.tenant("fresh").await;
    for (route, reply) in call_all(&fresh.admin, &unknown).await {
        assert!(!reply.text.contains("secret"), "{route}: {reply:?}");
    }
    assert_eq!(rows_of(&serve, &a).await, before);
}

#[tokio::test]
async fn the_permission_matrix_is_as_checked_in() {
    let serve = Serve::pooled().await;
    let friend = friend(&serve).await;
    let callers =
        ["admin", "instance-admin", "member", "approver", "data-plane", "operator", "no-token"];
    let mut columns = Vec::new();
    for caller in callers {
        let tenant = serve.tenant(caller).await;
        let things = furnish(&serve, &tenant, &friend, "own").await;
        let api = match caller {
            "instance-admin" => {
                serve
                    .credential(
                        &tenant.id,
                        json!({"role": "admin", "business_instance_id": tenant.instance}),
                    )
                    .await
            }
            "operator" => serve.operator.at(serve.url()),
            "no-token" => serve.api.clone(),
            role => serve.credential(&tenant.id, json!({"role": role})).await,
        };
        columns.push(call_all(&api, &things).await);
    }
    let mut rows = Vec::new();
    for (index, (route, _)) in columns[0].iter().enumerate() {
        let statuses: Vec<u16> = columns.iter().map(|column| column[index].1.status).collect();
        assert!(
            statuses.iter().any(|status| *status < 300),
            "nobody can call {route}: {:?}",
            columns[0][index]
        );
        let (method, path) = route.split_once(' ').unwrap();
        let mut row = format!("{path:40}{method:8}");
        callers
            .iter()
            .zip(statuses)
            .for_each(|(caller, status)| write!(row, "  {status:>0$}", caller.len()).unwrap());
        rows.push(row);
    }
    rows.sort();
    insta::assert_snapshot!(
        "permissions",
        format!("{:50}{}\n{}", "route", callers.join("  "), rows.join("\n"))
    );
}

#[tokio::test]
async fn no_route_of_the_operator_takes_a_tenants_token_or_none() {
    let serve = Serve::pooled().await;
    let admin = serve.tenant("a").await.admin;
    for route in described(&serve.operator).await {
        for api in [&admin, &serve.api] {
            call(&api.at(&serve.operator.url), &route, &[], &json!({})).await.problem(401);
        }
    }
}

#[tokio::test]
async fn every_route_refuses_an_unknown_parameter_and_an_unknown_member_by_name() {
    let serve = Serve::pooled().await;
    let (tenant, friend) = (serve.tenant("a").await, friend(&serve).await);
    let things = furnish(&serve, &tenant, &friend, "own").await;
    for api in [&tenant.admin, &serve.operator] {
        for route in described(api).await {
            let route = format!("{}?dry_run=true", route.replace(['{', '}'], ""));
            let refusal = call(api, &route, &[], &Value::Null).await.problem(400);
            assert!(refusal.contains("`dry_run`"), "{route}: {refusal}");
        }
    }
    // AuthZEN and JSON Web Key Sets are others' formats, whose readers must pass over what they do not know.
    let is_ours = |route: &str| !route.contains("/access/") && !route.ends_with("/keys");
    for (route, fill, mut body) in calls(&things).into_iter().filter(|it| is_ours(it.0)) {
        body["dry_run"] = true.into();
        let fill: Vec<String> = fill.iter().map(|name| text(&things[name])).collect();
        let refusal = call(&tenant.admin, route, &fill, &body).await.problem(422);
        assert!(refusal.contains("`dry_run`"), "{route}: {refusal}");
    }
    assert!(
        tenant.admin.get("/v1/task-graphs?status=failed").await.problem(400).contains("`status`")
    );
    assert!(tenant.admin.get("/v1/approvals?state=waiting").await.problem(400).contains("waiting"));
    tenant.admin.get("/v1/task-graphs?tenant_id=other&order=desc").await.expect(200);
}
