//! A program that runs beside a test, and is stopped with it.

use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use tempfile::TempDir;

use super::{Finished, eventually};

/// Its output goes to files, and is shown if the test fails.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    logs: TempDir,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let logs = TempDir::new().unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(logs.path().join(name)).unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
        let program = command.get_program().display();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("cannot run {program} (scripts/test installs it): {error}")
            }),
            logs,
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A line of `/proc/PID/status`, such as `VmRSS:`.
    pub(crate) fn memory_kb(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// Runs `work`, and gives by how many MiB this process's memory rose at its highest.
    pub(crate) async fn growth_during(&self, work: impl Future<Output = ()>) -> u64 {
        let (before, mut highest, mut work) = (self.memory_kb("VmRSS:"), 0, std::pin::pin!(work));
        let mut has_ended = false;
        while !has_ended {
            has_ended = tokio::time::timeout(Duration::from_millis(10), &mut work).await.is_ok();
            highest = self.memory_kb("VmRSS:").max(highest);
        }
        highest.saturating_sub(before) >> 10
    }

    pub(crate) fn stdout(&self) -> String {
        self.log("stdout")
    }

    pub(crate) fn stderr(&self) -> String {
        self.log("stderr")
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.logs.path().join(name)).unwrap()).into_owned()
    }

    /// What it left behind, if it has ended.
    pub(crate) fn finished(&mut self) -> Option<Finished> {
        let status = self.child.try_wait().unwrap()?.code().unwrap_or(-1);
        Some(Finished { status, stdout: self.stdout(), stderr: self.stderr() })
    }

    /// Sends a signal, unless it has ended. If it leads a process group, the whole group gets it.
    pub(crate) fn signal(&mut self, signal: Signal) {
        let pid = Pid::from_raw(self.pid().cast_signed());
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ =
                if getpgid(Some(pid)) == Ok(pid) { killpg(pid, signal) } else { kill(pid, signal) };
        }
    }

    /// Sends a signal, and waits for the end.
    pub(crate) async fn stop(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        eventually("the process ends", async || self.finished()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {} wrote:\n{}", self.pid(), self.stderr());
        }
    }
}
