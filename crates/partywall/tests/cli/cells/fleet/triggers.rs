//! Triggers of a tenant that moves.

use itertools::Itertools;
use serde_json::json;

use super::Fleet;
use crate::cells::{count, offboard};
use crate::control::audit_trail::{export, verify};
use crate::control::event;
use crate::support::eventually;

#[tokio::test]
async fn firings_that_are_due_move_with_their_tenant_and_none_happens_twice() {
    let fleet = Fleet::<2>::start().await;
    let tenant = fleet.cells[0].tenant("Acme Ltd").await;
    let define = async |name: &str, enabled: bool| {
        let workflow = json!({"kind": "workflow", "name": name, "spec": {"tasks": [{"key": "k", "action": "a"}]}});
        tenant.admin.put(&format!("/v1/definitions/{name}"), workflow).await.expect(200);
        tenant
            .admin
            .put(&format!("/v1/definitions/{name}/settings"), json!({"enabled": enabled}))
            .await
            .expect(200);
    };
    for (name, mut trigger) in
        [("tick", json!({"cron": "* * * * * *"})), ("held", json!({"event": "thing.happened"}))]
    {
        define(name, true).await;
        trigger["graph"] = json!({"workflow": name});
        tenant.admin.put(&format!("/v1/triggers/{name}"), trigger).await.expect(200);
    }
    define("held", false).await;
    let events = json!({"events": (0..40).map(|n| event("flow", json!(n))).collect_vec()});
    tenant.data_plane.post("/v1/events", events.clone()).await.expect(200);
    let (source, target) = (fleet.cells[0].sql().await, fleet.cells[1].sql().await);
    eventually("it ticks", async || {
        (count(&source, "runtime.task_graphs").await > 0).then_some(())
    })
    .await;

    export(&tenant.admin).await;
    fleet.move_to("acme ltd", "b").await;
    let (admin, ticks) =
        (tenant.admin.at(fleet.cells[1].url()), count(&target, "runtime.task_graphs").await);
    assert_eq!(
        (count(&source, "runtime.triggers").await, count(&target, "runtime.firings").await),
        (0, 40)
    );
    tenant.data_plane.at(&admin.url).post("/v1/events", events).await.expect(200);
    admin.put("/v1/definitions/held/settings", json!({"enabled": true})).await.expect(200);
    eventually("both fire in the new cell", async || {
        let has_ticked = count(&target, "runtime.task_graphs WHERE name = 'tick'").await > ticks;
        (has_ticked && count(&target, "runtime.firings").await == 0).then_some(())
    })
    .await;
    assert_eq!(count(&target, "runtime.task_graphs WHERE name = 'held'").await, 40);
    let twice =
        "(SELECT FROM runtime.task_graphs GROUP BY trigger::text HAVING count(*) > 1) twice";
    assert_eq!((count(&target, twice).await, count(&source, "runtime.task_graphs").await), (0, 0));

    verify(&export(&admin).await, &[], 0);

    offboard(&fleet.cells[1], &tenant.id);
    assert_eq!(
        (count(&target, "runtime.triggers").await, count(&target, "runtime.task_graphs").await),
        (0, 0)
    );
}
