//! The placement triggers, from a fleet's file to the operator's page.

use serde_json::json;

use crate::support::{Serve, eventually, finish, partywall, text};

/// The state of each trigger, for the tenants of a plan.
async fn states(serve: &Serve, plan: &str) -> Vec<String> {
    let groups = serve.operator.items("/v1/placement-triggers").await;
    let group = groups.iter().find(|group| group["plan"] == plan).unwrap();
    group["triggers"].as_array().unwrap().iter().map(|it| text(&it["state"])).collect()
}

#[tokio::test]
async fn each_trigger_fires_for_the_plan_that_asks_more_than_the_cell_gives() {
    let serve = Serve::pooled().await;
    let (demanding, _) = tokio::join!(serve.tenant("Demanding"), serve.tenant("Content"));
    let own = format!("/v1/tenants/{}", demanding.id);
    serve.operator.put("/v1/plans/gold", json!({})).await.expect(200);
    serve.operator.put(&format!("{own}/plan"), json!({"plan": "gold"})).await.expect(200);
    assert_eq!(states(&serve, "gold").await, ["clear"; 5]);

    serve.operator.put(&format!("{own}/residency"), json!({"region": "north"})).await.expect(200);
    let fleet = format!(
        "[cells.a]\nurl = '{}'\ndata_dir = 'data'\nregion = 'south'\ncpus = 1\n\
         [plans.gold]\nplacement = 3\nerasure_days = 30\nlatency_critical = true",
        serve.url()
    );
    let applied =
        finish(partywall().args(["fleet", "apply", "--fleet", &serve.file("fleet.toml", &fleet)]));
    assert_eq!(applied.status, 1, "{applied:?}");
    assert_eq!(states(&serve, "gold").await, ["unknown", "fired", "fired", "unknown", "clear"]);

    assert_eq!(serve.command(&["retention", "backups", "--days", "35"]).status, 0);
    let busy = serve.sql().await;
    busy.batch_execute("GRANT pg_monitor TO partywall_operations").await.unwrap();
    let all_but_one = ["fired", "fired", "fired", "fired", "clear"];
    tokio::select! {
        ended = busy.batch_execute("SELECT pg_sleep(600)") => panic!("{ended:?}"),
        () = eventually("a neighbour is busy", async || (states(&serve, "gold").await == all_but_one).then_some(())) => {}
    }
    assert_eq!(states(&serve, "starter").await, ["clear"; 5]);
    serve.operator.put(&format!("{own}/residency"), json!({"region": "a\"b"})).await.expect(200);
    let metrics = serve.operator.get("/metrics").await.text;
    for line in [
        r#"trigger{plan="gold",residency="a\"b",trigger="plan-tier"} 1"#,
        r#"trigger{plan="starter",residency="",trigger="plan-tier"} 0"#,
        r#"trigger_unknown{plan="gold",residency="a\"b",trigger="residency"} 0"#,
        r#"tenants{plan="starter",residency=""} 1"#,
    ] {
        assert!(metrics.contains(&format!("\npartywall_placement_{line}\n")), "{metrics}");
    }
    assert!(!metrics.contains(&demanding.id) && metrics.matches("# EOF").count() == 1);
    let page = serve.operator.get("/operator/placement").await.text;
    for words in
        ["fired for 1 tenant<", &demanding.id, "30 days are promised, and the horizon is 35"]
    {
        assert!(page.contains(words), "{page}");
    }
    serve.sql().await.batch_execute("ALTER ROLE partywall_operations NOLOGIN").await.unwrap();
    let blind = serve.operator.get("/metrics").await.text;
    let evaluated = blind.lines().find(|it| it.starts_with("partywall_placement_evaluated"));
    assert!(evaluated.unwrap().ends_with(" 0") && blind.contains("request_seconds"), "{blind}");
}
