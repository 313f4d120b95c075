//! The exit statuses that every command shares.

use std::process::ExitCode;

/// How a command ended. A command that returns an error ends with [`Status::CouldNotRun`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Holds = 0,
    Fails = 1,
    CouldNotRun = 2,
    NeedsJudgement = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}
