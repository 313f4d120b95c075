//! This replica's long polls by tenant, and the tenants whose changes have yet to be surveyed or told.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use partywall_tenancy::{InstanceId, TenantId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::room::{Poll, Room, State, Wanted};
use super::survey::{Found, Watched};
use crate::http::observe::Metrics;
use crate::record::digest;

/// The clock looks at least once a second, and far more often when it is busy.
const LEAST_BETWEEN_SWEEPS: Duration = Duration::from_millis(500);
/// How long an empty room is still swept, for a worker that is between two polls.
const KEPT_EMPTY: Duration = Duration::from_secs(2);

/// Stands for a tenant in notifications, which any login can listen to and PostgreSQL may write to disk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tag(pub(super) u128);

impl Tag {
    fn of(tenant: &TenantId) -> Self {
        let digest = digest(tenant.as_str().as_bytes());
        Self(digest.first_chunk().copied().map_or(0, u128::from_be_bytes))
    }
}

#[derive(Clone)]
pub(crate) struct Waiters(Arc<Shared>);

struct Shared {
    table: Mutex<Table>,
    to_survey: Notify,
    to_tell: Notify,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Table {
    rooms: HashMap<Tag, Room>,
    unsurveyed: HashSet<Tag>,
    untold: HashSet<Tag>,
    arrivals: u64,
    swept_at: Option<Instant>,
}

impl Waiters {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        let (to_survey, to_tell) = (Notify::new(), Notify::new());
        Self(Arc::new(Shared { table: Mutex::default(), to_survey, to_tell, metrics }))
    }

    /// Join before looking, so that no change is missed.
    pub(crate) fn join(&self, tenant: &TenantId, wanted: Wanted) -> Waiter {
        let (tag, bell) = (Tag::of(tenant), Arc::new(Notify::new()));
        // A step learns which approval it waits for only by looking.
        let has_looked = matches!(wanted, Wanted::Decision(_));
        let (poll, table) = (Poll::new(wanted, Arc::clone(&bell)), &mut *self.0.table.lock());
        table.arrivals += 1;
        let room = table.rooms.entry(tag).or_insert_with(|| Room::new(tenant.clone()));
        let (id, seen) = (table.arrivals, (!has_looked).then_some(room.changes));
        room.polls.insert(id, poll);
        Waiter { waiters: self.clone(), tag, id, bell, seen }
    }

    /// Call it after the commit.
    pub(crate) fn announce(&self, tenant: &TenantId) {
        let tag = Tag::of(tenant);
        self.note_change(tag);
        self.0.table.lock().untold.insert(tag);
        self.0.to_tell.notify_one();
    }

    pub(super) fn note_change(&self, tag: Tag) {
        let mut table = self.0.table.lock();
        if let Some(room) = table.rooms.get_mut(&tag) {
            (room.changes, room.swept) = (room.changes + 1, None);
            self.ask_for_survey(&mut table, tag);
        }
    }

    fn ask_for_survey(&self, table: &mut Table, tag: Tag) {
        if table.rooms.get(&tag).is_some_and(Room::has_sleepers) {
            table.unsurveyed.insert(tag);
            self.0.to_survey.notify_one();
        }
    }

    pub(super) async fn next_changed(&self) -> Vec<Watched> {
        loop {
            self.0.to_survey.notified().await;
            let table = &mut *self.0.table.lock();
            let rooms = table.unsurveyed.drain().filter_map(|tag| table.rooms.get(&tag));
            let watched: Vec<_> = rooms.map(Room::watched).collect();
            if !watched.is_empty() {
                return watched;
            }
        }
    }

    pub(super) async fn next_untold(&self) -> HashSet<Tag> {
        self.0.to_tell.notified().await;
        take(&mut self.0.table.lock().untold)
    }

    pub(super) fn due_for_sweep(&self) -> Vec<Watched> {
        let mut table = self.0.table.lock();
        if table.swept_at.is_some_and(|at| at.elapsed() < LEAST_BETWEEN_SWEEPS) {
            return Vec::new();
        }
        table.swept_at = Some(Instant::now());
        table.rooms.retain(|_, it| !it.polls.is_empty() || it.last_left.elapsed() < KEPT_EMPTY);
        table.rooms.values().map(Room::watched).collect()
    }

    pub(super) fn apply(&self, survey: Vec<(&Watched, Found)>) {
        for (watched, found) in survey {
            let (tag, now) = (Tag::of(&watched.tenant), Instant::now());
            let mut table = self.0.table.lock();
            let Some(room) = table.rooms.get_mut(&tag) else { continue };
            room.wake_for(&found);
            if let Some(due) = found.next_due.map(|wait| now + wait)
                && room.alarm.is_none_or(|alarm| alarm <= now || due + super::BREATH < alarm)
            {
                room.alarm = Some(due);
                let waiters = self.clone();
                tokio::spawn(async move {
                    sleep_until(due).await;
                    waiters.note_change(tag);
                });
            }
            if found.claims.is_some() && room.changes == watched.changes {
                room.swept = Some(found);
            }
        }
    }

    /// For when no survey can be had. Each poll then finds its work, or the outage, by itself.
    pub(crate) fn wake_all(&self) {
        for room in self.0.table.lock().rooms.values_mut() {
            room.swept = None;
            room.polls.values_mut().for_each(Poll::wake);
        }
    }
}

/// One long poll's place among its tenant's.
pub(crate) struct Waiter {
    waiters: Waiters,
    tag: Tag,
    id: u64,
    bell: Arc<Notify>,
    /// How often the tenant had changed when the poll's last look began.
    seen: Option<u64>,
}

impl Waiter {
    fn with<T>(&self, change: impl FnOnce(&mut Poll, u64) -> T) -> Option<T> {
        let mut table = self.waiters.0.table.lock();
        let room = table.rooms.get_mut(&self.tag)?;
        Some(change(room.polls.get_mut(&self.id)?, room.changes))
    }

    /// Says what the poll's credential reaches, and at which revision of the tenant.
    pub(crate) fn set_rights(&self, instance: Option<InstanceId>, revision: Option<i64>) {
        self.with(|poll, _| (poll.instance, poll.revision) = (instance, revision));
    }

    /// Whether the next sweep can stand in for its first look, since the last one found nothing for it.
    pub(crate) fn can_skip_look(&self) -> bool {
        let table = self.waiters.0.table.lock();
        let room = table.rooms.get(&self.tag);
        room.is_some_and(|room| room.polls.get(&self.id).is_some_and(|it| room.has_nothing_for(it)))
    }

    /// Says whether it was woken before `until`.
    pub(crate) async fn sleep(&mut self, until: Instant) -> bool {
        let (waiters, metrics) = (&self.waiters, &self.waiters.0.metrics);
        let changes = self.with(|poll, changes| {
            poll.state = State::Asleep;
            changes
        });
        if changes != self.seen {
            waiters.ask_for_survey(&mut waiters.0.table.lock(), self.tag);
        }
        let _counted = metrics.count_sleeper();
        let is_woken = timeout_at(until, self.bell.notified()).await.is_ok();
        if is_woken {
            metrics.count_wake();
        }
        self.seen = self.with(|poll, changes| {
            if poll.state == State::Asleep {
                poll.state = State::Looking;
            }
            changes
        });
        is_woken
    }
}

/// One that was woken may leave tasks behind: it was full, was refused, or its caller hung up.
impl Drop for Waiter {
    fn drop(&mut self) {
        let mut table = self.waiters.0.table.lock();
        let Some(room) = table.rooms.get_mut(&self.tag) else { return };
        room.last_left = Instant::now();
        if room.polls.remove(&self.id).is_some_and(|poll| poll.state == State::Woken) {
            self.waiters.ask_for_survey(&mut table, self.tag);
        }
    }
}
