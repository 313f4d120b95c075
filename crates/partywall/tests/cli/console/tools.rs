//! The official MCP client drives the reference filesystem server through the gate, and a person decides in the console.

use std::process::Command;

use serde_json::{Value, json};

use super::browser::Browser;
use super::link;
use crate::support::{Agent, Process, Serve, Signal, eventually};

async fn said(mut call: Process) -> String {
    let finished = eventually("the call ends", async || call.finished()).await;
    assert_eq!(finished.status, 0, "{finished:#?}");
    finished.stdout
}

#[tokio::test]
async fn a_models_write_waits_for_the_console_and_happens_once() {
    let (mut serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let (tenant, folder) = (serve.tenant("Acme").await, tempfile::tempdir().unwrap());
    let (agent, file) = (Agent::start(&tenant.data_plane, &[]).await, folder.path().join("notes"));
    let reads = r#"permit (principal, action == Action::"step", resource) when { context.action like "fs.read_*" };"#;
    tenant.admin.put("/v1/policies/fs", json!({"cedar": reads})).await.expect(200);
    let call = |tool: &str, arguments: Value, wait: &str| {
        let mut command = Command::new("python3");
        command.args(["-c", include_str!("tool_call.py"), tool, &arguments.to_string()]);
        command.args([env!("CARGO_BIN_EXE_partywall"), "mcp", "--agent", &agent.api.url]);
        command.args(["--name", "fs", "--wait-seconds", wait, "--", "mcp-server-filesystem"]);
        Process::spawn(command.arg(folder.path()))
    };
    // Each run of this edit leaves a mark of its own.
    let append = |word: &str, wait| {
        let edits = json!([{"oldText": "end", "newText": format!("{word} end")}]);
        call("edit_file", json!({"path": file, "edits": edits}), wait)
    };
    std::fs::write(&file, "end").unwrap();
    let content = || std::fs::read_to_string(&file).unwrap();
    assert_eq!(said(call("read_text_file", json!({"path": file}), "100")).await, "result: end\n");

    browser.open(&link(&serve, &tenant.id, json!({"role": "approver"})).await).await;
    for (word, button, answer) in [("wanted", "Approve", "result:"), ("refused", "Deny", "denied")]
    {
        let (before, writing) = (content(), append(word, "100"));
        eventually("it waits", async || writing.stdout().contains("approval").then_some(())).await;
        browser.open(&format!("{}/console/approvals", serve.url())).await;
        browser.click("fs.edit_file").await;
        browser.shows(&format!("{word} end")).await;
        assert_eq!(content(), before);
        browser.click(button).await;
        assert!(said(writing).await.contains(answer));
        assert_eq!(content(), "wanted end");
    }

    let all = reads.replace("read_", "");
    tenant.admin.put("/v1/policies/fs", json!({"cedar": all})).await.expect(200);
    serve.stop(Signal::SIGKILL).await;
    assert!(
        said(append("offline", "1"))
            .await
            .contains("error: `edit_file` was not called: it is paused")
    );
    assert_eq!(content(), "wanted end");
}
