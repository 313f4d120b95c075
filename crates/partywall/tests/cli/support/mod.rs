//! What the end-to-end tests share.
#![cfg_attr(not(feature = "fleet"), allow(dead_code, reason = "fewer tests use it"))]

mod agent;
mod api;
mod fuzz;
mod process;
mod serve;
mod wire;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

pub(crate) use nix::sys::signal::Signal;

pub(crate) use self::agent::{Agent, AgentHome};
pub(crate) use self::api::{Api, Reply, text};
pub(crate) use self::fuzz::fuzz;
pub(crate) use self::process::Process;
pub(crate) use self::serve::{Serve, Tenant, scratch_postgres};
pub(crate) use self::wire::Wire;

/// How long anything may take on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// The `node_modules` in which `scripts/test` installed this package.
pub(crate) fn node_modules(package: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let mut folders = std::env::split_paths(&path).map(|folder| folder.join(".."));
    let found = folders.find(|folder| folder.join(package).exists());
    found.unwrap_or_else(|| panic!("scripts/test installs {package}"))
}

/// Asks until the answer is `Some`, and fails the test if it never is.
pub(crate) async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A loopback port that was free a moment ago, for a program that cannot take port 0.
pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The binary under test, ready for arguments.
pub(crate) fn partywall() -> Command {
    Command::new(env!("CARGO_BIN_EXE_partywall"))
}

/// The same, under `ulimit LIMITS`.
pub(crate) fn partywall_under(limits: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {limits} && exec "$0" "$@""#)]);
    command.arg(partywall().get_program());
    command
}

/// What a finished command left behind.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs the binary to its end.
pub(crate) fn run(args: &[&str]) -> Finished {
    finish(partywall().args(args))
}

/// Runs a command to its end.
pub(crate) fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        status: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
