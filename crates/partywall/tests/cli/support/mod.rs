//! What the end-to-end tests share.
#![cfg_attr(not(feature = "fleet"), allow(dead_code, reason = "fewer tests use it"))]

/// Gives a test's type the fields and methods of the harness's type that it holds.
macro_rules! extends {
    ($outer:ty, $field:ident: $inner:ty) => {
        impl Deref for $outer {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.$field
            }
        }

        impl DerefMut for $outer {
            fn deref_mut(&mut self) -> &mut $inner {
                &mut self.$field
            }
        }
    };
}

mod agent;
mod fuzz;
mod serve;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use partywall_harness::Home;
pub(crate) use partywall_harness::{
    Api, Finished, PATIENCE, Process, Reply, Signal, Wire, eventually,
};
use serde_json::Value;

pub(crate) use self::agent::{Agent, AgentHome};
pub(crate) use self::fuzz::fuzz;
pub(crate) use self::serve::{Serve, Tenant, scratch_postgres};

/// The `node_modules` in which `scripts/test` installed this package.
pub(crate) fn node_modules(package: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let mut folders = std::env::split_paths(&path).map(|folder| folder.join(".."));
    let found = folders.find(|folder| folder.join(package).exists());
    found.unwrap_or_else(|| panic!("scripts/test installs {package}"))
}

/// The text of a JSON string.
#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// A loopback port that was free a moment ago, for a program that cannot take port 0.
pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The binary under test, ready for arguments.
pub(crate) fn partywall() -> Command {
    Command::new(env!("CARGO_BIN_EXE_partywall"))
}

fn home(args: &[impl ToString]) -> Home {
    Home::new(partywall(), &std::env::temp_dir(), args).unwrap()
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
