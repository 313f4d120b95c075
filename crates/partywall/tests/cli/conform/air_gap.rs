//! Both planes and the embedded PostgreSQL, in a network namespace with no way out.

use nix::unistd::geteuid;
use partywall_conform::planes::{Agent, ControlPlane, Host};
use partywall_embedded::Settings;
use serde_json::json;

use super::lab;
use crate::support::{scratch_postgres, text};

#[tokio::test]
async fn an_air_gapped_instance_works_with_no_route_out() {
    let (lab, host) = (lab(), Host::Here.new_namespace().await.unwrap());
    let devices = host.administer(&["ip", "-brief", "link", "show", "up"]).await.unwrap();
    assert!(
        matches!(devices.lines().collect::<Vec<_>>()[..], [only] if only.starts_with("lo ")),
        "{devices}"
    );
    for family in ["-4", "-6"] {
        let routes =
            host.administer(&["ip", family, "route", "show", "table", "all"]).await.unwrap();
        assert!(routes.lines().all(|route| route.contains(" dev lo ")), "{routes}");
    }

    // This also downloads PostgreSQL beforehand, if that is needed. An ordinary user is root inside
    // the namespace, with no other account for an embedded server to run as, and so uses this one.
    let postgres = scratch_postgres(&Settings::default()).await;
    let args = match geteuid().is_root() {
        true => vec![],
        false => vec!["--database-url".to_owned(), postgres.url("postgres", "postgres")],
    };
    let control = ControlPlane::start(&lab, &host, &args).await.unwrap().unwrap();
    let tenant = text(&control.serve.operator.items("/v1/tenants").await[0]["tenant_id"]);
    let admin = control.credential(&tenant, "admin", "admin").await.unwrap();
    let instance = text(&admin.items("/v1/instances").await[0]["business_instance_id"]);
    let settings = json!({"name": "Plant", "deployment_mode": "air-gapped", "data_plane_operator": "customer",
                          "endpoints": {"redis": "redis://localhost"}});
    admin.put(&format!("/v1/instances/{instance}"), settings).await.success().unwrap();

    let credential = control.credential(&tenant, "data-plane", "agent").await.unwrap();
    let agent = Agent::start(&lab, &host, &control.url, &credential, &[]).await.unwrap();
    let graph = json!({"name": "shift", "tasks": [{"key": "open", "action": "valve.open"}]});
    let graph = text(&admin.post("/v1/task-graphs", graph).await.json["id"]);
    let claimed = agent.api.post("/v1/tasks/claim", json!({"wait_seconds": 30})).await;
    let task = &claimed.json["tasks"][0];
    agent.succeed(&agent.ask(&graph, &text(&task["action"])).await.unwrap()).await.unwrap();
    agent.emit(&graph, "shift.started").await.unwrap();
    let done =
        json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded"});
    let reported = agent.api.post("/v1/tasks/complete", json!({"completions": [done]})).await;
    assert_eq!(reported.status, 200);
    agent.wait_for_delivery().await.unwrap();

    let events = admin.items(&format!("/v1/events?correlation_id={graph}")).await;
    let kinds: Vec<_> = events.iter().map(|event| text(&event["type"])).collect();
    assert_eq!(kinds, ["step.succeeded", "shift.started"]);
    let shown = admin.get(&format!("/v1/task-graphs/{graph}")).await;
    assert_eq!(shown.json["state"], "succeeded");
}
