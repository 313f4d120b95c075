//! Waiting for something to happen, with no fixed sleep.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::must;

/// How long anything may take on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(25);

/// Asks until the answer is `Some`.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    must(try_eventually(what, async move || Ok(ask().await)).await)
}

pub async fn try_eventually<T>(
    what: &str,
    ask: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    poll(what, PAUSE, PATIENCE, ask).await
}

/// The same, at the caller's own pace.
pub async fn poll<T>(
    what: &str,
    pause: Duration,
    patience: Duration,
    mut ask: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
    }
}
