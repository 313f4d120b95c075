//! The agent's description of itself.

use regex::Regex;

use crate::support::{AgentHome, Serve, fuzz};

const LOCAL_TOKEN: &str = "a-local-token-for-workloads";

#[tokio::test]
async fn the_document_has_each_route_of_the_manual_and_the_answers_match_it() {
    let serve = Serve::pooled().await;
    let home =
        AgentHome::new(&serve.tenant("acme").await.data_plane, &["--local-token-file", "local"]);
    home.file("local", LOCAL_TOKEN);
    let agent = home.start().await;
    let document = agent.api.get("/openapi.json").await.expect(200);

    let manual = include_str!("../../../../../docs/agent.md").replace("{event_id}", "{id}");
    let route = Regex::new(r"\| `(GET|POST|DELETE) (/v1/[^`]+)` \|").unwrap();
    let routes: Vec<[&str; 2]> = route.captures_iter(&manual).map(|it| it.extract().1).collect();
    assert!(routes.len() > 10);
    for [method, path] in routes {
        assert!(document["paths"][path][method.to_lowercase()].is_object(), "{method} {path}");
    }
    // A claim could wait for 30 seconds.
    fuzz(&agent.api.with_token(LOCAL_TOKEN), &["--exclude-operation-id", "post_v1_tasks_claim"]);
}
