//! Identical calls that await their decision at the same time. They ask in turn, and so find one approval.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::secret::Digest;

/// What the last of them has heard.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Heard {
    #[default]
    Nothing,
    Awaiting(Uuid),
    /// The approved step was allowed just as its client gave up, and has not run.
    Unused(Uuid),
}

pub(super) type Turn = tokio::sync::Mutex<Heard>;

#[derive(Default)]
pub(super) struct Twins(Mutex<HashMap<Digest, Weak<Turn>>>);

impl Twins {
    pub(super) fn join(&self, key: Digest) -> Arc<Turn> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(key, Arc::downgrade(&turn));
            turn
        })
    }

    /// Their approval is settled, so a call that comes from now on is another.
    pub(super) fn settle(&self, key: Digest, turn: &Arc<Turn>) {
        let mut turns = self.0.lock();
        if turns.get(&key).is_some_and(|it| it.as_ptr() == Arc::as_ptr(turn)) {
            turns.remove(&key);
        }
    }
}
