//! One tenant's long polls on this replica, and which of them to wake for what a survey has found.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use partywall_tenancy::{InstanceId, TenantId};
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::survey::{Found, Watched};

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
    pub(super) wanted: Wanted,
    /// The one that its credential is held to.
    pub(super) instance: Option<InstanceId>,
    /// Of the tenant, as its rights were last decided.
    pub(super) revision: Option<i64>,
    pub(super) state: State,
    pub(super) bell: Arc<Notify>,
}

impl Poll {
    fn actions(&self) -> Option<&BTreeSet<String>> {
        match &self.wanted {
            Wanted::Tasks { actions, .. } => Some(actions),
            Wanted::Decision(_) => None,
        }
    }

    fn asks_for(&self, action: &str) -> bool {
        self.actions().is_some_and(|actions| actions.is_empty() || actions.contains(action))
    }

    fn sees(&self, instance: &str) -> bool {
        instance.is_empty() || self.instance.as_ref().is_none_or(|own| own.as_str() == instance)
    }

    /// Whether only its own look can tell if there is a task for it.
    fn must_look(&self, found: &Found) -> bool {
        let is_hidden =
            || found.queues.iter().any(|queue| queue.may_have_more && self.asks_for(&queue.action));
        self.actions().is_some() && (found.may_have_more || is_hidden())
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

        let mut tasks: Vec<(&str, &str)> = (found.queues.iter())
            .flat_map(|queue| queue.instances.iter().map(|it| (&*queue.action, &**it)))
            .collect();
        let (mut kinds, mut chosen) = (HashSet::new(), Vec::new());
        for poll in &polls {
            let mut taken = 0;
            if let Wanted::Tasks { most, .. } = poll.wanted {
                tasks.retain(|(action, instance)| {
                    let takes = taken < most && poll.asks_for(action) && poll.sees(instance);
                    taken += u32::from(takes);
                    !takes
                });
            }
            // One looks for all that are like it.
            let is_scout = poll.must_look(found) && kinds.insert((poll.actions(), &poll.instance));
            chosen.push(taken > 0 || is_scout);
        }
        polls
            .into_iter()
            .zip(chosen)
            .filter(|(_, chosen)| *chosen)
            .for_each(|(poll, _)| poll.wake());
    }
}
