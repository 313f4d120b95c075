//! What passes the gate on standard input and output, and what does not.

use serde_json::{Value, json};

use super::{Client, Planes, Scripted, assert_says};
use crate::support::{eventually, finish, run};

#[tokio::test]
async fn no_call_reaches_the_server_in_another_guise() {
    let server = Scripted::new();
    let mut client = Client::of(server.command("http://127.0.0.1:1", &["--wait-seconds", "0"]));
    let call = r#"{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"write"}}"#;
    let ping = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping",{rest}}}"#);
    for (line, id, code) in [
        (format!("[{call}]"), Value::Null, json!(-32600)),
        (format!("{call}{call}"), Value::Null, json!(-32700)),
        (call.replace(":9", ":null"), Value::Null, json!(-32600)),
        (call.replace("tools/call", "Tools/Call"), json!(9), json!(-32601)),
        (call.replace("tools/call", "tasks/get"), json!(9), json!(-32601)),
        (
            ping(&format!(r#""params":{{"a":"{}"}}"#, "x".repeat(9 << 20))),
            Value::Null,
            json!(-32600),
        ),
        (ping(r#""Method":"tools/call""#), json!(1), Value::Null),
        (
            ping(&format!("\"params\":{{\"a\":[\r{}\r]}}", call.replace("write", "x"))),
            json!(1),
            Value::Null,
        ),
        (format!("\u{feff}{}\r\n", ping(r#""params":null"#)), json!(1), Value::Null),
    ] {
        client.write(&call.replace(r#""id":9,"#, "")).await;
        client.write(&line).await;
        assert_eq!(client.response(id).await["error"]["code"], code, "{line:.200}");
    }
    let received = server.received();
    let methods =
        received.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()["method"].take());
    assert!(methods.eq(["ping"; 3]) && !received.contains("write"), "{received}");

    assert_says(client.call("write", json!([1])).await, "must be an object");
    assert_says(client.call("write", json!({"a": "x".repeat(300_000)})).await, "at most 262144");
    client.write(&call.replace(r#""write""#, r#""write","arguments":{"a":1,"a":2}"#)).await;
    assert!(client.response(9).await["result"]["content"][0]["text"].to_string().contains("twice"));
}

#[tokio::test]
async fn the_server_gets_what_policy_saw_and_the_client_only_known_methods() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut command = server.command(&planes.agent.api.url, &[]);
    command.envs([("PARTYWALL_AGENT_LOCAL_TOKEN", "secret"), ("SERVERS_OWN_KEY", "secret")]);
    let mut client = Client::of(command);
    client.send(json!({"id": 0, "method": "initialize"})).await;
    assert_eq!(client.response(0).await["result"]["capabilities"], json!({"tools": {}}));

    let arguments = r#""arguments":{"z":12345678901234567890.10,"a":1}"#;
    let params = format!(r#"{{"name":"write","Name":"other","task":{{}},{arguments}}}"#);
    client
        .write(&format!(r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{params}}}"#))
        .await;
    client.result("a").await.unwrap();
    assert!(server.received().contains(&format!(r#""params":{{{arguments},"name":"write"}}"#)));

    let names = client.call("environment", json!({})).await.unwrap();
    assert!(names.contains("SERVERS_OWN_KEY") && !names.contains("PARTYWALL_"), "{names}");
    client.call("unruly", json!({})).await.unwrap();
    assert_eq!(
        client.unclaimed,
        [json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})]
    );
    server.until_received(r#""id":"s1","error":{"code":-32601"#).await;

    // At the end of its input, it answers what the server has and drops what only waits.
    planes.forbid(r#"context.action == "s.held" && !context.approved"#).await;
    client.start("held", "held", json!({})).await;
    client.start("last", "last", json!({})).await;
    drop(client.gate.stdin.take());
    assert_eq!(client.result("last").await.unwrap(), "last ran");
    assert_says(client.result("held").await, "the connection is closing");
    assert!(client.gate.wait().await.unwrap().success());
    assert_eq!(planes.agent.status().await["open_steps"], 1);
}

#[tokio::test]
async fn a_client_that_closes_the_output_is_gone() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    client.send(json!({"id": 1, "method": "tools/call", "params": {"name": "write"}})).await;
    eventually("it waits", async || planes.pending().await.pop()).await;
    let Client { mut gate, lines, .. } = client;
    drop(lines);
    eventually("the gate ends", async || gate.try_wait().unwrap()).await;
    assert_eq!((planes.pending().await.len(), server.calls("write")), (1, 0));
}

#[test]
fn a_wrong_setting_stops_the_start() {
    let server = Scripted::new();
    let headers = server.0.path().join("headers");
    std::fs::write(&headers, "\u{feff}A: b\r\n\r\nBearer secret\r\n").unwrap();
    let headers = headers.to_str().unwrap();
    for (args, words) in [
        (&["--", "no-such-server"][..], "cannot start no-such-server"),
        (&["--url", "http://tools.invalid/mcp"], "only on loopback"),
        (
            &["--url", "http://127.0.0.1:1", "--header-file", headers],
            "headers:3: write `Name: value`",
        ),
        (&[], "COMMAND"),
    ] {
        let refused = run(&[&["mcp", "--name", "s"], args].concat());
        assert!(refused.status == 2 && refused.stderr.contains(words), "{refused:?}");
        assert!(refused.stdout.is_empty() && !refused.stderr.contains("secret"));
    }
    let open = finish(&mut server.command("http://127.0.0.1:1", &["--listen", "0.0.0.0:0"]));
    assert!(open.status == 2 && open.stderr.contains("--local-token-file"), "{open:?}");
}
