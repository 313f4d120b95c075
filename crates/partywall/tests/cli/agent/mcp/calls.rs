//! A tool call as a step: policy, approvals, repeats, outages and outcomes.

use serde_json::json;

use super::{Client, Planes, Scripted, assert_says};
use crate::support::{Signal, eventually, finish, text};

#[tokio::test]
async fn only_a_permit_that_names_a_tool_spares_it_an_approval() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let mut client = server.client(&planes, &["--wait-seconds", "0"]);
    let safe = || json!({"path": "/safe/a"});
    assert_says(client.call("starter", safe()).await, "waits for a person's approval");

    // Each of these matches the call, and would match any other tool.
    for blanket in ["true", r#"context.action != "s.other""#, r#"context.action like "*""#] {
        planes.permit(blanket).await;
        assert_says(client.call("blanket", safe()).await, "approval");
    }
    planes.forbid(r#"context.action == "s.write" && context.input has force"#).await;
    assert_says(client.call("write", safe()).await, "approval");
    assert_says(
        client.call("write", json!({"force": true})).await,
        "forbidden by the policy `test`",
    );

    planes
        .permit(r#"context.action == "s.read" && context.input has path && context.input.path like "/safe/*""#)
        .await;
    assert_says(client.call("read", json!({"path": "/etc"})).await, "approval");
    assert_says(client.call("Read", safe()).await, "letter case");
    assert_says(
        client.call("read", json!({"path": "/safe/a", "PATH": "/etc"})).await,
        "letter case",
    );
    assert_eq!(server.received(), "");
    for _ in 0..2 {
        assert_eq!(client.call("read", safe()).await.unwrap(), "read ran");
    }
    assert_eq!((server.calls("read"), planes.pending().await.len()), (2, 4));
    assert_eq!(planes.step("s.write", "plain").await.status, 201);
}

#[tokio::test]
async fn a_client_that_gives_up_gets_the_same_approval_and_one_execution() {
    let (mut planes, server) = (Planes::start(&[]).await, Scripted::new());
    planes.permit(r#"context.action == "s.read""#).await;
    let mut client = server.client(&planes, &[]);
    client.start("first", "write", json!({"path": "a", "text": "é"})).await;
    assert!(text(&client.progress("first").await["message"]).contains("approval"));
    assert_eq!(client.call("read", json!({})).await.unwrap(), "read ran");

    // It cancels, is killed with its gate, and comes back after the agent has restarted.
    client.cancel("first").await;
    client.start("second", "write", json!({"text": "é", "path": "a"})).await;
    client.progress("second").await;
    client.gate.kill().await.unwrap();
    planes.agent.restart().await;
    let approval = planes.decide_only("approve").await;
    assert_eq!(approval["input"], json!({"path": "a", "text": "é"}));
    assert_eq!(server.calls("write"), 0);

    let mut client = server.client(&planes, &["--wait-seconds", "20"]);
    let respelt = r#"{"name": "write", "arguments": { "text": "\u00e9", "path": "a" }}"#;
    client
        .write(&format!(
            r#"{{"jsonrpc":"2.0","id":"third","method":"tools/call","params":{respelt}}}"#
        ))
        .await;
    assert_eq!(client.result("third").await.unwrap(), "write ran");
    assert_eq!(planes.ends(2).await, ["step.succeeded s.read", "step.succeeded s.write"]);

    // That approval is spent.
    client.start("again", "write", json!({"path": "a", "text": "é"})).await;
    client.progress("again").await;
    assert_eq!((planes.pending().await.len(), server.calls("write")), (1, 1));
}

#[tokio::test]
async fn a_cancelled_call_does_not_run_when_it_is_approved() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    planes.permit(r#"context.action == "s.read""#).await;
    let mut client = server.client(&planes, &[]);
    client.start("first", "write", json!({})).await;
    client.progress("first").await;
    client.cancel("first").await;
    client.call("read", json!({})).await.unwrap();
    planes.decide_only("approve").await;
    client.call("read", json!({})).await.unwrap();
    assert_eq!(server.calls("write"), 0);
    assert_eq!(client.call("write", json!({})).await.unwrap(), "write ran");
    assert!(client.unclaimed.iter().all(|it| it["id"] != "first"));
}

#[tokio::test]
async fn identical_calls_share_an_approval_and_its_execution_but_not_a_permit() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let (mut client, mut other) = (server.client(&planes, &[]), server.client(&planes, &[]));
    for id in ["a", "b"] {
        client.start(id, "slow", json!({})).await;
    }
    let waited = client.progress("a").await["progress"].as_f64().unwrap();
    client.progress("b").await;
    planes.decide_only("approve").await;
    server.until_received("slow").await;
    client.start("c", "slow", json!({})).await;
    client.send(json!({"id": 1, "method": "ping"})).await;
    client.response(1).await;
    server.finish_slow_calls();
    for id in ["a", "b", "c"] {
        assert_eq!(client.result(id).await.unwrap(), "slow ran");
    }
    // The server counts from 0, and progress must only rise.
    assert!(client.unclaimed.iter().all(|it| it["params"]["progress"].as_f64().unwrap() > waited));
    assert_eq!(server.calls("slow"), 1);

    // Through two gates, one runs it and the other says so.
    client.start("d", "write", json!({})).await;
    other.start("d", "write", json!({})).await;
    tokio::join!(client.progress("d"), other.progress("d"));
    planes.decide_only("approve").await;
    let mut results = [client.result("d").await, other.result("d").await];
    results.sort();
    let [ran, refused] = results;
    assert_eq!((ran.unwrap().as_str(), server.calls("write")), ("write ran", 1));
    assert_says(refused, "an identical call has used the approval");

    planes.permit(r#"context.action == "s.count""#).await;
    let ids: Vec<_> = (0..20).map(|id| id.to_string()).collect();
    for id in &ids {
        client.start(id, "count", json!({})).await;
    }
    for id in &ids {
        client.result(id).await.unwrap();
    }
    assert_eq!(server.calls("count"), 20);
}

#[tokio::test]
async fn a_denial_is_not_put_to_the_person_again() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    client.start("first", "write", json!({})).await;
    planes.decide_only("deny").await;
    assert_says(client.result("first").await, "denied the approval. Tell the user");
    assert_says(client.call("write", json!({})).await, "denied the approval");
    assert!(planes.pending().await.is_empty() && server.received().is_empty());
    assert_eq!(planes.ends(1).await, ["step.rejected s.write"]);

    // A policy's refusal lasts only as long as the policy.
    planes.forbid(r#"context.action == "s.read""#).await;
    planes.permit(r#"context.action == "s.read""#).await;
    assert_says(client.call("read", json!({})).await, "forbidden");
    planes.forbid("false").await;
    client.call("read", json!({})).await.unwrap();
}

#[tokio::test]
async fn an_outage_pauses_every_call() {
    let (mut planes, server) = (Planes::start(&["--read-only", "s.*"]).await, Scripted::new());
    planes.permit(r#"context.action like "s.*""#).await;
    let mut client = server.client(&planes, &[]);
    let mut hasty = server.client(&planes, &["--wait-seconds", "1"]);
    planes.outage().await;
    assert_says(hasty.call("read", json!({})).await, "call it again");
    client.start("patient", "write", json!({})).await;
    assert!(text(&client.progress("patient").await["message"]).contains("paused"));
    assert_eq!(server.received(), "");
    planes.reconnect().await;
    assert_eq!(client.result("patient").await.unwrap(), "write ran");
    assert_eq!(planes.ends(1).await, ["step.succeeded s.write"]);

    // An outcome waits for an agent that was killed meanwhile.
    client.start("slow", "slow", json!({})).await;
    server.until_received("slow").await;
    planes.agent.home.listen = planes.agent.api.url.replace("http://", "");
    planes.agent.stop(Signal::SIGKILL).await;
    assert_says(hasty.call("read", json!({})).await, "agent does not answer");
    server.finish_slow_calls();
    client.result("slow").await.unwrap();
    planes.agent.restart().await;
    assert_eq!(planes.ends(3).await[1..], ["step.unknown s.slow", "step.reported_late s.slow"]);
    assert_eq!(server.calls("read"), 0);
}

#[tokio::test]
async fn a_server_that_dies_or_sends_nonsense_gives_an_unknown_outcome() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    assert_eq!(client.call("chatty", json!({})).await.unwrap(), "chatty ran");
    assert_says(client.call("fail", json!({})).await, "fail ran");
    assert_eq!(planes.ends(2).await, ["step.succeeded s.chatty", "step.failed s.fail"]);

    let nonsense = [
        "<html>",
        r#"{"jsonrpc":"2.0","id":987654,"result":{"content":[]}}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":7}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{}}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[],"isError":"yes"}}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[],"resultType":"task"}}"#,
    ];
    for line in nonsense {
        client.start(line, "babble", json!({"line": line})).await;
    }
    let mut hasty = server.client(&planes, &["--timeout-seconds", "1"]);
    assert_says(hasty.call("hang", json!({})).await, "unknown: the server gave no answer");
    for line in nonsense {
        assert_says(client.result(line).await, "The outcome of `babble` is unknown");
    }
    assert_says(client.call("die", json!({})).await, "unknown: the server ended (exit status: 7)");
    assert_eq!(client.gate.wait().await.unwrap().code(), Some(2));
    let ends = planes.ends(10).await;
    assert!(ends[2..].iter().all(|end| end.starts_with("step.unknown")), "{ends:?}");
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_it_runs_is_not_run_again_unawares() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    client.start("first", "hang", json!({})).await;
    server.until_received("hang").await;
    client.cancel("first").await;
    assert_says(client.call("hang", json!({})).await, "unknown");
    server.until_received(r#""method":"notifications/cancelled","params":{"requestId":1}"#).await;

    // This server finishes what it was told to cancel.
    client.start("second", "slow", json!({})).await;
    server.until_received("slow").await;
    client.cancel("second").await;
    assert_eq!(planes.ends(2).await, ["step.unknown s.hang", "step.unknown s.slow"]);
    server.finish_slow_calls();
    assert_eq!(planes.ends(3).await[2], "step.reported_late s.slow");
    // Other calls may have come between, so the old result does not pass for a new one.
    client.start("third", "slow", json!({})).await;
    let old = client.response("third").await["result"].take();
    assert!(
        old["isError"] == true && text(&old["content"][0]["text"]).contains("That call succeeded")
    );
    assert_eq!(old["content"][1]["text"], "slow ran");
    assert_eq!((server.calls("hang"), server.calls("slow")), (1, 1));
    client.call("slow", json!({})).await.unwrap();
    assert_eq!(server.calls("slow"), 2);
}

#[tokio::test]
async fn a_drafted_policy_trusts_nothing_that_the_server_says() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let draft = finish(&mut server.command("http://127.0.0.1:1", &["--draft-policy"]));
    assert!(draft.status == 0 && draft.stderr.contains("a tool is left out"), "{draft:?}");
    assert!(draft.stdout.contains("The server says that it only reads"));
    let admin = &planes.tenant.admin;
    admin.put("/v1/policies/s", json!({"cedar": draft.stdout})).await.expect(200);
    admin.delete("/v1/policies/starter").await.expect(204);

    let mut client: Client = server.client(&planes, &["--wait-seconds", "0"]);
    let odd = "é\" || true || \"";
    for tool in ["look", odd] {
        assert_says(client.call(tool, json!({})).await, "waits for a person's approval");
    }
    assert_says(client.call("unlisted", json!({})).await, "no policy permits");
    let edited = draft.stdout.replacen("\nwhen { context.approved }", "", 1);
    admin.put("/v1/policies/s", json!({"cedar": edited})).await.expect(200);
    assert_eq!(client.call("look", json!({})).await.unwrap(), "look ran");
    assert_says(client.call(odd, json!({})).await, "approval");
    eventually("one approval is left", async || (planes.pending().await.len() == 1).then_some(()))
        .await;
}

#[tokio::test]
async fn a_burst_of_identical_calls_has_one_approval_however_soon_it_is_given() {
    let (planes, server) = (Planes::start(&[]).await, Scripted::new());
    let mut client = server.client(&planes, &["--wait-seconds", "20"]);
    let ids: Vec<_> = (0..100).map(|id| id.to_string()).collect();
    for id in &ids {
        client.start(id, "write", json!({})).await;
    }
    client.send(json!({"id": 1, "method": "ping"})).await;
    client.response(1).await;
    planes.decide_only("approve").await;
    for id in &ids {
        assert_eq!(client.result(id).await.unwrap(), "write ran");
    }
    assert_eq!((server.calls("write"), planes.pending().await.len()), (1, 0));
}

#[tokio::test]
async fn an_approval_outlasts_a_cancellation_that_crosses_its_decision() {
    let (mut planes, server) = (Planes::start(&[]).await, Scripted::new());
    let mut client = server.client(&planes, &["--wait-seconds", "0"]);
    assert_says(client.call("write", json!({})).await, "approval");
    planes.decide_only("approve").await;
    planes.agent.process.signal(Signal::SIGSTOP);
    client.start("first", "write", json!({})).await;
    for id in [1, 2] {
        client.send(json!({"id": id, "method": "ping"})).await;
        client.response(id).await;
        if id == 1 {
            client.cancel("first").await;
        }
    }
    planes.agent.process.signal(Signal::SIGCONT);
    assert_eq!(client.call("write", json!({})).await.unwrap(), "write ran");
    assert_eq!(planes.ends(1).await, ["step.succeeded s.write"]);
}

#[tokio::test]
async fn only_a_step_that_asked_for_input_is_given_any() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    let params = json!({"name": "ask", "requestState": "kept", "inputResponses": {"a": "unseen"}});
    let round = json!({"id": "round", "method": "tools/call", "params": params});
    client.send(round.clone()).await;
    assert_eq!(client.response("round").await["result"]["resultType"], "input_required");
    assert!(!server.received().contains("unseen"));

    planes.forbid("true").await;
    client.send(round).await;
    assert_says(client.result("round").await, "may have done part of its work: forbidden");
    assert_eq!((planes.ends(1).await, server.calls("ask")), (vec!["step.unknown s.ask".into()], 1));
}

#[tokio::test]
async fn a_call_whose_step_ended_between_two_rounds_is_not_said_never_to_have_run() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    let params = json!({"name": "ask", "requestState": "kept"});
    let round = json!({"id": "round", "method": "tools/call", "params": params});
    client.send(round.clone()).await;
    client.response("round").await;
    let step = planes.tenant.admin.items("/v1/audit?action=step").await[0]["resource"].take();
    let end = format!("/v1/steps/{}/unknown", step.as_str().unwrap());
    planes.agent.api.post(&end, json!({"reason": "it took too long"})).await.expect(202);

    planes.forbid("true").await;
    client.send(round).await;
    assert_says(client.result("round").await, "may have done part of its work: forbidden");
    assert_eq!(planes.ends(2).await, ["step.unknown s.ask", "step.rejected s.ask"]);
    assert_eq!(server.calls("ask"), 1);
}

#[tokio::test]
async fn an_answer_that_comes_long_after_nonsense_is_still_recorded() {
    let (planes, server) = (Planes::with_all_tools_permitted().await, Scripted::new());
    let mut client = server.client(&planes, &[]);
    client.start("slow", "slow", json!({})).await;
    server.until_received("slow").await;
    client.call("chatty", json!({})).await.unwrap();
    assert_says(client.result("slow").await, "is unknown");
    server.finish_slow_calls();
    assert_eq!(planes.ends(3).await[1..], ["step.unknown s.slow", "step.reported_late s.slow"]);
}
