//! What one request holds of its tenant's share of memory and processor time.
//!
//! A request that turns out to be heavy leaves the threads that serve everybody. From then on it
//! runs only while it has one of its tenant's cores, and gives that back whenever it waits. At
//! its end it [rests](super::pace) if its tenant is past its share of time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::ready;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use partywall_listener::{Held, Room, SMALL_BYTES, Upload};
use partywall_store::Row;
use partywall_tenancy::{Mark, Payload};
use tokio::task::{block_in_place, yield_now};
use tokio::time::{Instant, sleep_until};

use super::Caller;
use crate::{Error, Result};

/// What one value of unpacked JSON counts as, however short its text.
const VALUE_BYTES: usize = 64;
/// The largest payload, with room for what goes around it.
const SINGLE_BYTES: usize = 320 << 10;

tokio::task_local! {
    static ACCOUNT: Arc<Account>;
}

#[derive(Default)]
struct Account {
    /// The operator has none, and no share to keep within.
    caller: OnceLock<Caller>,
    rooms: Mutex<Vec<Room>>,
    is_heavy: AtomicBool,
    /// Whether its time has still to be counted against its tenant.
    is_charged: AtomicBool,
    is_urgent: AtomicBool,
    /// A core that is already taken for the next stretch.
    core: Mutex<Option<Room>>,
    time: Mutex<Time>,
    sent_mark: OnceLock<Mark>,
    answer_mark: Mutex<Option<Mark>>,
}

/// How long a request has had a core or a database connection.
#[derive(Default)]
struct Time {
    /// How many of those it has now, and since when it has had any.
    held: Option<(usize, Instant)>,
    worked: Duration,
    /// In a queue for memory, while it held one.
    queued: Duration,
}

/// Counts the request as working until it is dropped.
pub(super) struct Clock(Arc<Account>);

impl Clock {
    pub(super) fn start() -> Self {
        Self::of(current())
    }

    fn of(account: Arc<Account>) -> Self {
        account.time.lock().held.get_or_insert_with(|| (0, Instant::now())).0 += 1;
        Self(account)
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        let mut time = self.0.time.lock();
        match time.held.take() {
            Some((1, since)) => time.worked += since.elapsed(),
            held => time.held = held.map(|(count, since)| (count - 1, since)),
        }
    }
}

/// Gives each request an account, which lasts until its answer has been sent.
pub(crate) async fn keep(request: Request, next: Next) -> Response {
    let sent = request.headers().get(Mark::HEADER).and_then(|it| it.to_str().ok()?.parse().ok());
    let answer = async {
        let account = current();
        sent.map(|mark| account.sent_mark.set(mark));
        let mut response = next.run(request).await;
        if let Some(Ok(mark)) = account.answer_mark.lock().map(|mark| mark.to_string().parse()) {
            response.headers_mut().insert(Mark::HEADER, mark);
        }
        response
    };
    let (mut response, held) = run(None, answer).await;
    response.extensions_mut().insert(held);
    response
}

/// Runs `work` on an account of its own, and gives what that holds.
pub(crate) async fn run<T>(caller: Option<Caller>, work: impl Future<Output = T>) -> (T, Held) {
    // An account that this one runs within must not queue for the core that this one may need.
    current().is_heavy.store(false, Relaxed);
    let account = Arc::new(Account::default());
    if let Some(caller) = caller {
        account.caller.get_or_init(|| caller);
    }
    let (mut work, mut queued) = (pin!(ACCOUNT.scope(Arc::clone(&account), work)), None);
    let output = poll_fn(|context| {
        if !account.is_heavy.load(Relaxed) {
            return work.as_mut().poll(context);
        }
        let mut core = account.core.lock().take();
        if let (None, Some(caller)) = (&core, account.caller.get()) {
            let turn = queued.get_or_insert_with(|| Box::pin(caller.lane.cores.wait_for(1)));
            core = Some(ready!(turn.as_mut().poll(context)));
            queued = None;
        }
        let _working = (core, Clock::of(Arc::clone(&account)));
        block_in_place(|| work.as_mut().poll(context))
    });
    let output = output.await;
    // It keeps its memory meanwhile, so the tenant's other large requests wait unread.
    if let Some(end) = account.charge() {
        sleep_until(end).await;
    }
    (output, Held(account.clone()))
}

fn current() -> Arc<Account> {
    ACCOUNT.try_with(Arc::clone).unwrap_or_default()
}

/// Charges the request to the caller's tenant, among whose requests it has `place`.
pub(super) fn open(caller: &Caller, place: Room) {
    let account = current();
    account.caller.get_or_init(|| caller.clone());
    account.rooms.lock().push(place);
}

pub(super) fn sent_mark() -> Option<Mark> {
    current().sent_mark.get().copied()
}

pub(super) fn answer_with(mark: Option<Mark>) {
    *current().answer_mark.lock() = mark;
}

/// The answer is not held back, and its time is not counted: a lease is running meanwhile.
pub(crate) fn answer_at_once() {
    current().is_urgent.store(true, Relaxed);
}

/// Call it before each long computation. It fails if the tenant's cores stay busy.
pub(crate) async fn compute() -> Result<()> {
    let account = current();
    if let Some(caller) = account.caller.get().filter(|_| !account.is_heavy.load(Relaxed)) {
        let core = caller.lane.cores.take(1).await.filter(|_| !caller.lane.pace.is_overdrawn());
        *account.core.lock() = Some(core.ok_or_else(out_of_time)?);
    }
    account.turn_heavy().await;
    Ok(())
}

fn out_of_time() -> Error {
    Error::too_many("this tenant's share of processor time is in use")
}

/// A request's whole body. Little of it is read for a credential that no longer stands.
pub(crate) async fn body(body: Body) -> Result<Vec<u8>> {
    let (account, upload) = (current(), Upload::start(body).await?);
    if !upload.is_large() {
        return Ok(upload.finish(None).await?.0);
    }
    let (caller, is_batch) = (account.caller.get(), upload.most_bytes() > SINGLE_BYTES);
    if let Some(caller) = caller {
        caller.confirm().await?;
        if is_batch && caller.lane.pace.is_overdrawn() {
            return Err(out_of_time());
        }
    }
    let budget = caller.map(|it| if is_batch { &it.lane.bodies } else { &it.lane.single_bodies });
    let (bytes, room) = upload.finish(budget).await?;
    account.rooms.lock().extend(room);
    account.turn_heavy().await;
    Ok(bytes)
}

/// Counts rows that the answer will be made of. Keep the right to their connection meanwhile,
/// since that limits how many can wait here.
pub(crate) async fn rows(rows: &[Row]) -> Result<()> {
    let bytes = rows.iter().map(Row::raw_size_bytes).sum();
    if bytes > SMALL_BYTES {
        let account = current();
        let room = account.take(bytes).await?;
        account.rooms.lock().extend(room);
    }
    Ok(())
}

/// Counts the request's time against its tenant if these rows are large. It is never refused for that.
pub(crate) fn has_read(rows: &[Row]) {
    if rows.iter().map(Row::raw_size_bytes).sum::<usize>() > SMALL_BYTES {
        current().is_charged.store(true, Relaxed);
    }
}

/// Room to unpack this JSON in, to be kept for as long as its values are.
pub(crate) async fn unpack(json: &Payload) -> Result<Option<Room>> {
    let values = json.as_str().bytes().filter(|byte| b",:[".contains(byte)).count();
    match json.as_str().len() + values * VALUE_BYTES {
        ..=SMALL_BYTES => Ok(None),
        bytes => current().take(bytes).await,
    }
}

/// A caller that hangs up early has still used the time.
impl Drop for Account {
    fn drop(&mut self) {
        self.charge();
    }
}

impl Account {
    async fn take(&self, bytes: usize) -> Result<Option<Room>> {
        let full = || Error::too_many("this tenant's share of memory is in use");
        let asked = Instant::now();
        let room = match self.caller.get() {
            Some(caller) => Some(caller.lane.answers.take(bytes).await.ok_or_else(full)?),
            None => None,
        };
        self.time.lock().queued += asked.elapsed();
        self.turn_heavy().await;
        Ok(room)
    }

    /// Counts a heavy request's time against its tenant, once. Gives the end of its rest.
    fn charge(&self) -> Option<Instant> {
        let is_due = self.is_charged.swap(false, Relaxed) && !self.is_urgent.load(Relaxed);
        let caller = self.caller.get().filter(|_| is_due)?;
        let time = self.time.lock();
        let running = time.held.map(|(_, since)| since.elapsed()).unwrap_or_default();
        caller.lane.pace.charge((time.worked + running).saturating_sub(time.queued))
    }

    async fn turn_heavy(&self) {
        self.is_heavy.store(true, Relaxed);
        self.is_charged.store(true, Relaxed);
        yield_now().await;
    }
}
