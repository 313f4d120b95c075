//! Runs `partywall serve` and `partywall agent` as a user would, for `conform`, the tests and the benchmarks.
//!
//! A [`Home`] says how to run the program. [`Serve`] and [`Agent`] start from one, and end when they
//! are dropped or when our own process dies.
//!
//! A function that returns no `Result` panics on failure, as a test wants. Where other callers need
//! it too, it has a twin whose name starts with `try_`.

mod agent;
mod api;
mod home;
mod process;
mod serve;
mod wait;
mod wire;

pub use nix::sys::signal::Signal;

pub use self::agent::Agent;
pub use self::api::{Api, Reply};
pub use self::home::{Home, folder_in};
pub use self::process::{Finished, Process};
pub use self::serve::Serve;
pub use self::wait::{PATIENCE, eventually, poll, try_eventually};
pub use self::wire::Wire;

#[track_caller]
#[expect(clippy::panic, reason = "a test fails by panicking")]
fn must<T>(result: anyhow::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}
