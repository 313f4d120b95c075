//! One tenant's long polls on this replica, and which of them to wake for what a survey has found.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use partywall_tenancy::{InstanceId, TenantId};
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::survey::{Found, Queue, Watched};

/// What a long poll waits for.
pub(crate) enum Wanted {
    /// No `actions` stand for any.
    Tasks { actions: BTreeSet<String>, most: u32, claim_id: Option<Uuid> },
    /// That this approval is no longer pending.
    Decision(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It has just come, or its own timer has ended its sleep.
    Looking,
    Asleep,
    /// It is counted on to take what it was woken for.
    Woken,
}

pub(super) struct Poll {
    wanted: Wanted,
    /// Made once, since a list may be long and every tenant waits for a room's lock.
    actions_hash: u64,
    /// The one that its credential is held to.
    pub(super) instance: Option<InstanceId>,
    /// Of the tenant, as its rights were last decided.
    pub(super) revision: Option<i64>,
    pub(super) state: State,
    bell: Arc<Notify>,
}

impl Poll {
    pub(super) fn new(wanted: Wanted, bell: Arc<Notify>) -> Self {
        let mut hasher = DefaultHasher::new();
        if let Wanted::Tasks { actions, .. } = &wanted {
            actions.hash(&mut hasher);
        }
        let actions_hash = hasher.finish();
        Self { wanted, actions_hash, instance: None, revision: None, state: State::Looking, bell }
    }

    fn asks_for(&self, action: &str) -> bool {
        matches!(&self.wanted, Wanted::Tasks { actions, .. } if actions.is_empty() || actions.contains(action))
    }

    /// Takes out the tasks that it would claim, and says whether there were any.
    fn take_from(&self, queues: &mut [Queue]) -> bool {
        let Wanted::Tasks { most, .. } = self.wanted else { return false };
        let mut taken = 0;
        for queue in queues.iter_mut().filter(|queue| self.asks_for(&queue.action)) {
            let seen = queue.instances.extract_if(.., |instance| self.sees(instance));
            taken += seen.take(most as usize - taken).count();
        }
        taken > 0
    }

    fn sees(&self, instance: &str) -> bool {
        instance.is_empty() || self.instance.as_ref().is_none_or(|own| own.as_str() == instance)
    }

    /// Whether only its own look can tell if there is a task for it.
    fn must_look(&self, found: &Found) -> bool {
        let is_hidden =
            || found.queues.iter().any(|queue| queue.may_have_more && self.asks_for(&queue.action));
        matches!(self.wanted, Wanted::Tasks { .. }) && (found.may_have_more || is_hidden())
    }

    /// Whether its rights have changed, or what only it waits for has come.
    fn has_news(&self, found: &Found) -> bool {
        self.revision.is_none_or(|own| found.revision != Some(own))
            || match &self.wanted {
                Wanted::Decision(approval) => found.decided.contains(approval),
                // An earlier request with its id has taken tasks, and that answer may have been lost.
                Wanted::Tasks { claim_id, .. } => {
                    claim_id.zip(found.claims.as_ref()).is_some_and(|(id, all)| all.contains(&id))
                }
            }
    }

    pub(super) fn wake(&mut self) {
        if self.state == State::Asleep {
            self.state = State::Woken;
            self.bell.notify_one();
        }
    }
}

pub(super) struct Room {
    tenant: TenantId,
    /// In the order of their arrival.
    pub(super) polls: BTreeMap<u64, Poll>,
    pub(super) changes: u64,
    /// What the last sweep found, while nothing is known to have changed since it began.
    pub(super) swept: Option<Found>,
    /// When it will be surveyed for a task whose time comes.
    pub(super) alarm: Option<Instant>,
    pub(super) last_left: Instant,
}

impl Room {
    pub(super) fn new(tenant: TenantId) -> Self {
        let (polls, last_left) = (BTreeMap::new(), Instant::now());
        Self { tenant, polls, changes: 0, swept: None, alarm: None, last_left }
    }

    pub(super) fn has_sleepers(&self) -> bool {
        self.polls.values().any(|poll| poll.state == State::Asleep)
    }

    pub(super) fn watched(&self) -> Watched {
        let approvals = self.polls.values().filter_map(|poll| match poll.wanted {
            Wanted::Decision(approval) => Some(approval),
            Wanted::Tasks { .. } => None,
        });
        Watched {
            tenant: self.tenant.clone(),
            changes: self.changes,
            approvals: approvals.collect(),
        }
    }

    /// Whether the last sweep would have let this poll sleep, and saw no lease that it could be a repeat for.
    pub(super) fn has_nothing_for(&self, poll: &Poll) -> bool {
        self.swept.as_ref().is_some_and(|found| {
            let mut queues = found.queues.iter().filter(|queue| poll.asks_for(&queue.action));
            found.claims.as_ref().is_some_and(Vec::is_empty)
                && !poll.has_news(found)
                && !poll.must_look(found)
                && queues.all(|queue| !queue.instances.iter().any(|it| poll.sees(it)))
        })
    }

    pub(super) fn wake_for(&mut self, found: &Found) {
        self.polls.values_mut().filter(|poll| poll.has_news(found)).for_each(Poll::wake);
        // Those that are woken already go first, so that no task wakes two.
        let mut polls: Vec<_> =
            self.polls.values_mut().filter(|poll| poll.state != State::Looking).collect();
        polls.sort_by_key(|poll| poll.state == State::Asleep);
        let (mut left, mut kinds) = (found.queues.clone(), HashSet::new());
        for poll in polls {
            // One looks for all that are like it.
            let looks_for_all =
                poll.must_look(found) && kinds.insert((poll.actions_hash, poll.instance.clone()));
            if poll.take_from(&mut left) || looks_for_all {
                poll.wake();
            }
        }
    }
}
