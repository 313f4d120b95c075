//! Ending a check early, with a report of what it has found.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering},
};

const IDLE: u8 = 0;
const EXAMINING: u8 = 1;
const REQUESTED: u8 = 2;

/// Shared by a check, through its [`Options`](crate::Options), and whoever may want to end it.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicU8>);

impl Interrupt {
    /// Asks the check to report the leaks found so far, with everything else unproven.
    ///
    /// False if it is not proving or running witnesses, or has been asked before.
    pub fn request(&self) -> bool {
        self.shift(EXAMINING, REQUESTED)
    }

    /// Whether a request was taken.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed) == REQUESTED
    }

    pub(crate) fn allow(&self) {
        self.shift(IDLE, EXAMINING);
    }

    pub(crate) fn forbid(&self) {
        self.shift(EXAMINING, IDLE);
    }

    fn shift(&self, from: u8, to: u8) -> bool {
        self.0.compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }
}
