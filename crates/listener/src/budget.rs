//! An amount of something, which those who need some take in turn.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How long a request waits for its part of a share before it is refused.
pub const QUEUE: Duration = Duration::from_secs(3);
/// A body or an answer up to this size needs no budget: the number of requests bounds those.
pub const SMALL_BYTES: usize = 32 << 10;

/// Part of a [`Budget`], which gets it back when this is dropped.
pub type Room = OwnedSemaphorePermit;

#[derive(Clone, Debug)]
pub struct Budget {
    free: Arc<Semaphore>,
    size: u32,
}

impl Budget {
    pub fn new(size: usize) -> Self {
        let size = u32::try_from(size).unwrap_or(u32::MAX);
        Self { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    /// Waits for as long as it takes. More than the whole budget takes the whole.
    pub async fn wait_for(&self, amount: usize) -> Room {
        let amount = u32::try_from(amount).unwrap_or(u32::MAX).min(self.size);
        Arc::clone(&self.free).acquire_many_owned(amount).await.expect("it is never closed")
    }

    /// Waits for up to [`QUEUE`].
    pub async fn take(&self, amount: usize) -> Option<Room> {
        tokio::time::timeout(QUEUE, self.wait_for(amount)).await.ok()
    }

    /// One unit, if it is free now.
    pub fn try_one(&self) -> Option<Room> {
        Arc::clone(&self.free).try_acquire_owned().ok()
    }
}
