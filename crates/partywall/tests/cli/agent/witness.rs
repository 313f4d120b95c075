//! The agent as the witness of a trail that is rewritten and signed again.

use serde_json::Value;

use super::Planes;
use crate::control::audit_trail::{export, submit_many, verify};
use crate::support::{Agent, Signal, eventually};

/// With the tiles gone, the control plane builds the tree anew from these hashes, and signs it.
const HASH_AGAIN: &str = "
    UPDATE audit.records SET hash = audit.leaf(tenant_id, sequence, time, business_instance_id, actor, actor_name, action, resource,
        decision, reason, request_id, graph_id, step_action, agent, input::text, detail::text, salt, before_chain);
    UPDATE tenancy.counters SET value = (SELECT max(sequence) FROM audit.records) WHERE stream = 'audit';
    DELETE FROM audit.tiles";

pub(super) async fn audit(agent: &Agent, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("the agent has seen it", async || {
        Some(agent.status().await["audit"].take()).filter(&holds)
    })
    .await
}

#[tokio::test]
async fn a_history_that_was_rewritten_and_signed_again_is_caught() {
    const CLOSE_UP: &str = "
        UPDATE audit.records SET sequence = -sequence WHERE sequence > 20; UPDATE audit.records SET sequence = -sequence - 1 WHERE sequence < 0";
    let swap = "UPDATE audit.records SET sequence = sequence - 41 WHERE sequence IN (20, 21); UPDATE audit.records SET sequence = -sequence WHERE sequence < 0";
    for (change, why) in [
        ("UPDATE audit.records SET actor = 'somebody else' WHERE sequence = 20", "rewritten"),
        (&*format!("DELETE FROM audit.records WHERE sequence = 20; {CLOSE_UP}"), "cut short"),
        (swap, "rewritten"),
        ("DELETE FROM audit.records WHERE sequence > 20", "cut short"),
    ] {
        let mut planes = Planes::start(&[]).await;
        let folder = planes.agent.home.data_dir();
        let with_agent = ["--agent-data-dir", folder.to_str().unwrap()];
        let early = export(&planes.tenant.admin).await;
        submit_many(&planes.tenant.member, 300).await;
        planes.agent.restart().await;
        let size =
            audit(&planes.agent, |it| it["witnessed"].as_u64() > Some(300)).await["witnessed"]
                .take();
        assert_eq!(verify(&export(&planes.tenant.admin).await, &with_agent, 0)["witnessed"], size);
        assert_eq!(verify(&early, &with_agent, 0)["witnessed_since"], size);

        planes.agent.stop(Signal::SIGKILL).await;
        planes.serve.sql().await.batch_execute(&format!("{change}; {HASH_AGAIN}")).await.unwrap();
        let forged = export(&planes.tenant.admin).await;
        verify(&forged, &[], 0);
        let fault = verify(&forged, &with_agent, 1)["fault"].take();
        assert!(fault["reason"].as_str().unwrap().contains(why), "{change}: {fault}");

        planes.agent.restart().await;
        audit(&planes.agent, |it| it["conflicts"] == 1).await;
        assert!(
            planes
                .agent
                .api
                .get("/metrics")
                .await
                .text
                .contains("partywall_agent_audit_conflicts 1")
        );
        let proof =
            planes.agent.api.get("/v1/audit-conflicts").await.expect(200)["items"][0].take();
        assert!(proof["witnessed"].as_str().unwrap().contains(&format!("\n{size}\n")), "{proof}");
        let told = planes.flow("partywall-audit").await;
        assert!(
            told.iter().any(|event| event["type"] == "audit.conflict" && event["data"] == proof),
            "{told:?}"
        );
        verify(&export(&planes.tenant.admin).await, &with_agent, 1);
    }
}

#[tokio::test]
async fn the_witness_follows_a_rotation_and_a_sweep_with_no_alarm() {
    let planes = Planes::start(&[]).await;
    let folder = planes.agent.home.data_dir();
    let with_agent = ["--agent-data-dir", folder.to_str().unwrap()];
    for command in
        [&["token", "rotate-key", "--overlap", "1h"][..], &["sweep", "audit", "--policy", "p"]]
    {
        submit_many(&planes.tenant.member, 300).await;
        assert_eq!(planes.serve.command(command).status, 0);
        let size = verify(&export(&planes.tenant.admin).await, &[], 0)["size"].as_u64();
        planes.agent.emit("flow", Value::Null).await;
        assert_eq!(
            audit(&planes.agent, |it| it["witnessed"].as_u64() > size).await["conflicts"],
            0
        );
        verify(&export(&planes.tenant.admin).await, &with_agent, 0);
    }
    assert_eq!(planes.agent.status().await["rewinds"], 0);
    assert_eq!(planes.serve.command(&["token", "rotate-key", "--overlap", "0s"]).status, 0);
    let admin = planes.serve.tenant_with_id(&planes.tenant.id).await.admin;
    assert_eq!(verify(&export(&admin).await, &with_agent, 3)["verdict"], "unwitnessed");
    verify(&export(&planes.serve.tenant("other").await.admin).await, &with_agent, 2);
}
