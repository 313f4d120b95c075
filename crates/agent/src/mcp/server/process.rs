//! A server that is our child, on its standard input and output.

use std::ffi::OsString;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{MESSAGE_BYTES, Outgoing, Server};
use crate::mcp::lines::read_message;

/// How long the server gets for each way of asking it to stop.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn start(
    command: &[OsString],
    server: Arc<Server>,
    queued: mpsc::Receiver<Outgoing>,
) -> Result<()> {
    let (program, args) = command.split_first().context("give the server's command after `--`")?;
    let mut command = Command::new(program);
    // The server has no business with the agent.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PARTYWALL_") {
            command.env_remove(name);
        }
    }
    let child = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = child.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
    tokio::spawn(async move {
        let mut reading = pin!(read(output, &server).fuse());
        let was_stopped = tokio::select! {
            () = &mut reading => false,
            () = write(input, queued) => false,
            _ = child.wait() => false,
            () = server.stopping.cancelled() => true,
        };
        // Its last answers may still be in the pipe, which a child of its own may keep open.
        let last_answers = async {
            if !futures_util::future::FusedFuture::is_terminated(&*reading) {
                let _ = timeout(GRACE, reading).await;
            }
        };
        let (status, ()) = tokio::join!(stop(child), last_answers);
        server.end(match was_stopped {
            true => "the gate stopped".into(),
            false => format!("the server ended ({status})"),
        });
    });
    Ok(())
}

async fn read(output: ChildStdout, server: &Arc<Server>) {
    let mut output = BufReader::new(output);
    while let Ok(Some(read)) = read_message(&mut output, MESSAGE_BYTES).await {
        server.receive(read, None).await;
    }
}

async fn write(mut input: ChildStdin, mut queued: mpsc::Receiver<Outgoing>) {
    while let Some(Outgoing { message, done }) = queued.recv().await {
        if !done.is_cancelled()
            && input.write_all((message.to_line() + "\n").as_bytes()).await.is_err()
        {
            return;
        }
    }
}

/// Its input is closed by now, which is the first way to ask.
async fn stop(mut child: Child) -> String {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        if timeout(GRACE, child.wait()).await.is_err()
            && let Some(pid) = child.id()
        {
            let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
    }
    child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
}
