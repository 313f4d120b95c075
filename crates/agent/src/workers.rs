//! Which actions this agent's workers ask for, so that the control plane can say when a task has no worker.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use partywall_tenancy::LinkReport;
use partywall_tenancy::limits::WAIT_SECONDS;

/// A worker that is alive asks again when its longest poll ends.
const MEMORY: Duration = Duration::from_secs(2 * WAIT_SECONDS as u64);

/// When each action was last asked for. `None` stands for any action.
#[derive(Default)]
pub(crate) struct Workers(Mutex<BTreeMap<Option<String>, Instant>>);

impl Workers {
    pub(crate) fn note(&self, actions: &[String]) {
        let (mut asked, now) = (self.0.lock(), Instant::now());
        for action in actions.iter().cloned().map(Some).chain(actions.is_empty().then_some(None)) {
            let fits = asked.len() < LinkReport::MOST_ACTIONS || asked.contains_key(&action);
            asked.insert(action.filter(|_| fits), now);
        }
    }

    /// `None` if some worker takes any action, or if there are too many to list.
    pub(crate) fn actions(&self) -> Option<Vec<String>> {
        let mut asked = self.0.lock();
        asked.retain(|_, at| at.elapsed() < MEMORY);
        asked.keys().cloned().collect()
    }
}
