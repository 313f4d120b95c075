//! Streamable HTTP on either side of the gate, where no SDK would send or answer so.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Client, Planes, Scripted, assert_says};
use crate::agent::stand_in;
use crate::support::{Api, Process, Reply, eventually, partywall, text};

const TOKEN: &str = "a-token-for-mcp-clients";

async fn listening(mut command: Command) -> (Process, Api) {
    let gate = Process::spawn(&mut command);
    let url = async || Some(gate.stdout().strip_suffix('\n')?.rsplit(' ').next()?.to_owned());
    let api = Api::new(&eventually("the gate listens", url).await);
    (gate, api)
}

/// A call that needs no session, whose header names the tool `named`.
fn stateless(api: &Api, tool: &str, named: &str) -> RequestBuilder {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "progressToken": 1});
    let params = json!({"name": tool, "_meta": meta});
    api.request(Method::POST, "")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", named)
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
}

#[tokio::test]
async fn the_listener_has_the_agents_rules_and_keeps_clients_apart() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    std::fs::write(server.0.path().join("token"), TOKEN).unwrap();
    let gate = |args: &[&str]| {
        listening(
            server.command(&planes.agent.api.url, &[&["--listen", "127.0.0.1:0"], args].concat()),
        )
    };
    let ((_open, open), (_closed, closed)) =
        (gate(&[]).await, gate(&["--local-token-file", "token"]).await);
    for (name, value) in [("origin", "https://page.invalid"), ("host", "page.invalid")] {
        Reply::to(stateless(&open, "a", "a").header(name, value)).await.problem(403);
    }
    Reply::to(stateless(&closed, "a", "a")).await.problem(401);
    let mismatch = Reply::to(stateless(&open, "a", "b")).await.expect(400);
    assert_eq!((&mismatch["error"]["code"], server.received().as_str()), (&json!(-32020), ""));
    assert!(
        Reply::to(stateless(&closed.with_token(TOKEN), "é", "=?base64?w6k=?="))
            .await
            .text
            .contains("ran")
    );

    // Two clients use one id and one progress token.
    let (slow, quick) = tokio::join!(Reply::to(stateless(&open, "slow", "slow")), async {
        server.until_received("slow").await;
        let quick = Reply::to(stateless(&open, "quick", "quick")).await;
        server.finish_slow_calls();
        quick
    });
    for (reply, own) in [(slow, "slow ran"), (quick, "quick ran")] {
        assert!(reply.text.contains(own) && reply.text.matches("progressToken\":1").count() == 2);
    }
    assert!(Reply::to(stateless(&open, "die", "die")).await.text.contains("is unknown"));
    assert!(Reply::to(stateless(&open, "after", "after")).await.text.contains("after ran"));

    // Hanging up cancels.
    let hanging = Reply::to(stateless(&open, "hang", "hang"));
    tokio::select! { _ = hanging => panic!("it answered"), () = server.until_received("hang") => {} }
    server.until_received("notifications/cancelled").await;

    let message = |method: &str| json!({"jsonrpc": "2.0", "id": 1, "method": method});
    assert_eq!(
        (open.post("", message("ping")).await.status, open.get("").await.status),
        (400, 405)
    );
    let session = open.post("", message("initialize")).await.headers["mcp-session-id"].clone();
    let within = |method| open.request(method, "").header("mcp-session-id", &session);
    Reply::to(within(Method::POST).json(&message("ping"))).await.expect(200);
    Reply::to(within(Method::DELETE)).await.expect(204);
    Reply::to(within(Method::POST).json(&message("ping"))).await.expect(404);
}

#[tokio::test]
async fn a_server_at_a_url_gets_the_gates_credential_and_its_failures_are_told_apart() {
    let (planes, folder) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    let answer = async move |headers: HeaderMap, Json(call): Json<Value>| {
        noted.lock().unwrap().push(headers["authorization"].clone());
        let stream = [("content-type", "text/event-stream")];
        match text(&call["params"]["name"]).as_str() {
            "refused" => StatusCode::UNAUTHORIZED.into_response(),
            "quoted" => {
                let error =
                    json!({"code": 1, "message": headers["authorization"].to_str().unwrap()});
                Json(json!({"jsonrpc": "2.0", "id": call["id"], "error": error})).into_response()
            }
            "crashed" => StatusCode::BAD_GATEWAY.into_response(),
            "cut" => (stream, ": nothing\n\n").into_response(),
            "resumed" => {
                (stream, format!("id: {}\nretry: 1\ndata:\n\n", call["id"])).into_response()
            }
            _ => "<html>".into_response(),
        }
    };
    let resume = async |headers: HeaderMap| {
        let id = headers["last-event-id"].to_str().unwrap();
        let result = r#"{"content":[{"type":"text","text":"late"}]}"#;
        let event = format!(
            "data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\r\ndata: \"result\":{result}}}\r\n\r\n"
        );
        ([("content-type", "text/event-stream")], event)
    };
    let url = stand_in(Router::new().route("/", post(answer).get(resume))).await;
    std::fs::write(folder.0.path().join("headers"), "Authorization: Bearer held-by-the-gate\n")
        .unwrap();
    let client = |url: &str| {
        let mut command = partywall();
        command.current_dir(&folder.0).args(["mcp", "--name", "s", "--header-file", "headers"]);
        command.args(["--agent", &planes.agent.api.url, "--url", url]);
        Client::of(command)
    };
    let mut unreachable = client("http://127.0.0.1:1");
    assert_says(
        unreachable.call("down", json!({})).await,
        "not called: the server cannot be reached",
    );
    let mut client = client(&url);
    assert_says(
        client.call("refused", json!({})).await,
        "not called: the server answered HTTP 401",
    );
    for tool in ["crashed", "cut", "page"] {
        assert_says(client.call(tool, json!({})).await, "is unknown");
    }
    assert_eq!(client.call("resumed", json!({})).await.unwrap(), "late");
    let mut ends = planes.ends(6).await;
    ends.sort();
    assert_eq!(
        ends.join(", ").replace("step.", ""),
        "failed s.down, failed s.refused, succeeded s.resumed, unknown s.crashed, unknown s.cut, unknown s.page"
    );
    assert_eq!(*seen.lock().unwrap(), ["Bearer held-by-the-gate"; 5]);
    client.start("quoted", "quoted", json!({})).await;
    assert_eq!(client.response("quoted").await["error"]["message"], "Bearer ***");
}

#[tokio::test]
async fn no_client_gets_the_result_of_anothers_run() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let (_gate, api) =
        listening(server.command(&planes.agent.api.url, &["--listen", "127.0.0.1:0"])).await;
    let call = async || {
        let hello = api.post("", json!({"jsonrpc": "2.0", "id": 1, "method": "initialize"})).await;
        let params = json!({"name": "slow", "_meta": {"progressToken": 1}});
        let request = api
            .request(Method::POST, "")
            .header("mcp-session-id", &hello.headers["mcp-session-id"]);
        request
            .json(&json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}))
            .send()
            .await
            .unwrap()
    };
    // Each has had its first progress, so all three wait for one approval.
    let waiting =
        [call().await, call().await, stateless(&api, "slow", "slow").send().await.unwrap()];
    planes.decide_only("approve").await;
    server.finish_slow_calls();
    let mut said = String::new();
    for response in waiting {
        said += &response.text().await.unwrap();
    }
    let counts = ["slow ran", "That call succeeded"].map(|words| said.matches(words).count());
    assert_eq!((counts, server.calls("slow")), ([1, 2], 1), "{said}");
}
