//! A process's open connections. Those on which we wait for the caller give way to new ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Budget, Room};

/// For the TLS handshake and the headers of the first request.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than load balancers keep an idle connection by default, so that they close it first.
const IDLE: Duration = Duration::from_secs(75);
/// Each may hold a buffer, so their number is limited however many files may be open.
const MOST_WAITING: usize = 4096;
const MOST_FILES: u64 = 65_536;
/// For the database, the journal and logs.
const OTHER_FILES: u64 = 64;
const WARN_EVERY: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// So that a flood of new connections leaves time for the requests on open ones.
const AFTER_EVICTING: Duration = Duration::from_millis(4);

/// Every listener of a process shares one.
#[derive(Clone)]
pub struct Connections {
    capacity: usize,
    places: Budget,
    table: Arc<Mutex<Table>>,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Arc<Peer>>,
    next_id: u64,
    /// How many had a request under way at the last count.
    working: usize,
    warned: Option<Instant>,
}

impl Connections {
    /// Raises the soft limit on open files, and takes half: a request may open a connection of its own.
    pub fn within_file_limit() -> std::io::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let wanted = hard.min(MOST_FILES).max(soft);
        // A system may refuse less than the hard limit, as macOS does.
        let files = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        let capacity = (files.min(MOST_FILES).saturating_sub(OTHER_FILES) / 2).max(16) as usize;
        Ok(Self { capacity, places: Budget::new(capacity), table: Arc::default() })
    }

    /// How many can be open at once.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) async fn admit(&self) -> Open {
        let place = loop {
            if self.table.lock().make_room(self.capacity) {
                sleep(AFTER_EVICTING).await;
            }
            if let Ok(place) = timeout(LOOK_AGAIN, self.places.wait_for(1)).await {
                break place;
            }
        };
        let state = State { handlers: 0, uploads: 0, has_asked: false, since: Instant::now() };
        let peer = Arc::new(Peer { state: Mutex::new(state), evicted: CancellationToken::new() });
        let mut table = self.table.lock();
        let id = table.next_id;
        table.next_id += 1;
        table.open.insert(id, Arc::clone(&peer));
        Open { peer, id, table: Arc::clone(&self.table), _place: place }
    }
}

impl Table {
    fn is_crowded(&self, capacity: usize) -> bool {
        self.open.len() >= capacity.min(self.working + MOST_WAITING)
    }

    /// Closes several at once, so that a flood does not cost a count for each connection. Says whether it had to.
    fn make_room(&mut self, capacity: usize) -> bool {
        if !self.is_crowded(capacity) {
            return false;
        }
        let states = self.open.iter().map(|(id, peer)| (*id, *peer.state.lock()));
        let mut waiting: Vec<_> = states.filter(|(_, state)| state.is_waiting()).collect();
        self.working = self.open.len() - waiting.len();
        if !self.is_crowded(capacity) {
            return false;
        }
        // Those that never asked go first, except the newest, whose request may be on its way.
        let silent = waiting.iter().filter(|(_, state)| !state.has_asked).count();
        let silent_first = silent > waiting.len() / 4;
        waiting.sort_unstable_by_key(|(_, state)| (silent_first && state.has_asked, state.since));
        for (id, _) in waiting.iter().take(waiting.len().div_ceil(16)) {
            self.open.remove(id).inspect(|peer| peer.evicted.cancel());
        }
        if self.warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                working = self.working,
                waiting = waiting.len(),
                capacity,
                "too many connections are open; closing those that have been silent longest"
            );
        }
        true
    }
}

/// A connection's place in the table.
pub(crate) struct Open {
    pub(crate) peer: Arc<Peer>,
    id: u64,
    table: Arc<Mutex<Table>>,
    _place: Room,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.table.lock().open.remove(&self.id);
    }
}

/// Whose move it is on one connection.
pub(crate) struct Peer {
    state: Mutex<State>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy)]
struct State {
    /// Requests under way, and how many of them wait for their body.
    handlers: usize,
    uploads: usize,
    has_asked: bool,
    /// The last progress.
    since: Instant,
}

impl State {
    fn is_waiting(&self) -> bool {
        self.handlers <= self.uploads
    }
}

impl Peer {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        (state.has_asked, state.since) = (true, Instant::now());
        change(&mut state);
    }

    pub(crate) fn note_progress(&self) {
        self.change(|_| ());
    }

    pub(crate) fn handling(self: &Arc<Self>) -> Counted {
        Counted::new(self, |state| &mut state.handlers)
    }

    pub(crate) fn awaiting_body(self: &Arc<Self>) -> Counted {
        Counted::new(self, |state| &mut state.uploads)
    }

    /// Returns when the connection is to be closed.
    pub(crate) async fn overdue(&self) {
        let timed_out = async {
            loop {
                let (state, now) = (*self.state.lock(), Instant::now());
                let since = if state.is_waiting() { state.since } else { now };
                let deadline = since + if state.has_asked { IDLE } else { FIRST_REQUEST };
                if deadline <= now {
                    return;
                }
                sleep_until(deadline).await;
            }
        };
        self.evicted.run_until_cancelled(timed_out).await;
    }
}

/// Adds one to a count of a connection's, until it is dropped.
pub(crate) struct Counted(Arc<Peer>, fn(&mut State) -> &mut usize);

impl Counted {
    fn new(peer: &Arc<Peer>, count: fn(&mut State) -> &mut usize) -> Self {
        peer.change(|state| *count(state) += 1);
        Self(Arc::clone(peer), count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.change(|state| *self.1(state) -= 1);
    }
}
