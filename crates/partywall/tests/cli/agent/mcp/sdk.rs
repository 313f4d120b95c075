//! The official Python SDK on both sides of the gate, over each pair of transports and in both eras of the protocol.

use std::process::Command;

use super::{Planes, Scripted};
use crate::support::{Process, eventually, free_port};

#[tokio::test]
async fn all_that_the_sdk_does_passes_through() {
    let (planes, folder) = (Planes::start(&[]).await, Scripted::new());
    planes.permit(r#"context.action like "s.*" && context.action != "s.confirm""#).await;
    std::fs::write(folder.0.path().join("server.py"), include_str!("sdk_server.py")).unwrap();
    let mut command = Command::new("python3");
    command.current_dir(&folder.0).env("no_proxy", "*");
    command.args(["-c", include_str!("sdk_client.py"), env!("CARGO_BIN_EXE_partywall")]);
    let mut client =
        Process::spawn(command.args([&planes.agent.api.url, &free_port().to_string()]));
    let mut approvals = 0;
    let finished = eventually("the client ends", async || {
        for approval in planes.pending().await {
            planes.decide(&approval["id"], "approve").await.expect(200);
            approvals += 1;
        }
        client.finished()
    })
    .await;
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);

    // Eight clients, and one approval for each call that asks its user a question.
    let ends = planes.ends(8 * 3).await;
    assert!(ends.iter().all(|end| end.starts_with("step.succeeded")), "{ends:?}");
    assert_eq!((approvals, ends.len()), (8, 8 * 3));
}
