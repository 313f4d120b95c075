//! Keeps the runners that share one database out of each other's way.

use std::sync::LazyLock;

use regex::Regex;
use tokio::sync::{Mutex, RwLock};

static LOCKS_TABLES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b(alter|create|drop|lock|refresh|truncate)\s")
        .expect("the pattern is a constant")
});

/// Witnesses store rows with the same keys, so they take turns. Choosing their values only reads.
pub(crate) struct Gate {
    pub(super) runners: usize,
    turn: Mutex<()>,
    tables: RwLock<()>,
}

impl Gate {
    pub(crate) fn new(runners: usize) -> Self {
        Self { runners, turn: Mutex::default(), tables: RwLock::default() }
    }

    pub(super) async fn for_reading(&self) -> impl Sized {
        self.tables.read().await
    }

    pub(super) async fn for_running(&self, statements: &[&str]) -> impl Sized {
        let turn = self.turn.lock().await;
        match statements.iter().any(|own| LOCKS_TABLES.is_match(own)) {
            true => (turn, Some(self.tables.write().await)),
            false => (turn, None),
        }
    }
}
