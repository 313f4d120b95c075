//! A program that runs beside us, and never outlives us.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::{eventually, must, try_eventually};

/// Leads the program's process group, and kills the group when its input closes, as it does if we die.
const JANITOR: &str = "read -r _; kill -s KILL 0";

/// Dropping it is `kill -9` of the program and its children. If a test fails, its log is shown.
#[derive(Debug)]
pub struct Process {
    child: Child,
    janitor: Child,
    stdout: File,
    stderr: File,
}

/// What a program left behind.
#[derive(Clone, Debug)]
pub struct Finished {
    /// -1 if a signal ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        must(Self::try_spawn(command))
    }

    fn try_spawn(command: &mut Command) -> Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        match command.process_group(janitor.id().cast_signed()).spawn() {
            Ok(child) => Ok(Self { child, janitor, stdout, stderr }),
            Err(error) => {
                janitor.wait()?;
                Err(error).context(format!("cannot run {}", command.get_program().display()))
            }
        }
    }

    /// Runs a program to its end.
    pub async fn run(command: &mut Command) -> Result<Finished> {
        let mut process = Self::try_spawn(command)?;
        try_eventually("a command ends", async || Ok(process.finished())).await
    }

    /// Starts a server, and waits for the line that it prints once it is ready, or for its end.
    pub async fn announced(command: &mut Command) -> Result<Result<Self, Finished>> {
        let mut process = Self::try_spawn(command)?;
        let outcome = async || match process.finished() {
            Some(finished) => Ok(Some(Err(finished))),
            None => Ok(process.stdout().ends_with('\n').then_some(Ok(()))),
        };
        Ok(try_eventually("a server starts or ends", outcome).await?.map(|()| process))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// What it left behind, if it has ended.
    pub fn finished(&mut self) -> Option<Finished> {
        let status = self.child.try_wait().ok()??.code().unwrap_or(-1);
        Some(Finished { status, stdout: self.stdout(), stderr: self.stderr() })
    }

    /// Signals the program alone, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill(Pid::from_raw(self.pid().cast_signed()), signal);
        }
    }

    /// Signals the program and its children.
    pub fn signal_group(&self, signal: Signal) {
        let _ = killpg(Pid::from_raw(self.janitor.id().cast_signed()), signal);
    }

    /// Signals the program and waits for its end: `SIGTERM` for a clean stop, `SIGKILL` for a crash.
    pub async fn stop(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        eventually("the process ends", async || self.finished()).await
    }

    /// A line of `/proc/PID/status`, such as `VmRSS:`.
    pub fn memory_kb(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()));
        let status = status.expect("this is Linux");
        let line = status.lines().find_map(|line| line.strip_prefix(name)).expect("it runs");
        line.trim_end_matches("kB").trim().parse().expect("a number")
    }

    /// Runs `work`, and gives by how many MiB this process's memory rose at its highest.
    pub async fn growth_during(&self, work: impl Future<Output = ()>) -> u64 {
        let (before, mut highest, mut work) = (self.memory_kb("VmRSS:"), 0, std::pin::pin!(work));
        let mut has_ended = false;
        while !has_ended {
            has_ended = tokio::time::timeout(Duration::from_millis(10), &mut work).await.is_ok();
            highest = self.memory_kb("VmRSS:").max(highest);
        }
        highest.saturating_sub(before) >> 10
    }
}

/// Leaves the file's position alone, since the writer shares it.
fn read(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |file| file.len() as usize)];
    let read = file.read_exact_at(&mut bytes, 0);
    read.map(|()| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
}

impl Drop for Process {
    fn drop(&mut self) {
        // Not left to the janitor, which may have been stopped with its group.
        self.signal_group(Signal::SIGKILL);
        let _ = self.child.kill();
        let _ = (self.child.wait(), self.janitor.wait());
        if std::thread::panicking() {
            eprintln!("--- process {} wrote:\n{}", self.pid(), self.stderr());
        }
    }
}

impl Finished {
    /// The first thing that it complained of, with the line after it.
    pub fn complaint(&self) -> String {
        let lines: Vec<&str> = self.stderr.lines().map(str::trim).collect();
        let start = lines.iter().position(|line| line.starts_with("error")).unwrap_or(0);
        lines[start..lines.len().min(start + 2)].join(" ").trim_start_matches("error: ").into()
    }

    /// Its output, if it succeeded.
    pub fn success(self) -> Result<String> {
        if self.status == 0 { Ok(self.stdout) } else { Err(self.into()) }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exited {}: {}", self.status, self.complaint())
    }
}

impl std::error::Error for Finished {}
