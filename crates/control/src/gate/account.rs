//! What one request holds of its tenant's share of memory and processor time.
//!
//! A request that turns out to be heavy leaves the threads that serve everybody. From then on it
//! runs only while it has one of its tenant's cores, and gives that back whenever it waits.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::ready;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::Mutex;
use partywall_listener::{Held, Room, SMALL_BYTES, Upload};
use partywall_store::Row;
use partywall_tenancy::Payload;
use tokio::task::{block_in_place, yield_now};

use super::Caller;
use crate::{Error, Result};

/// What one value of unpacked JSON counts as, however short its text.
const VALUE_BYTES: usize = 64;

tokio::task_local! {
    static ACCOUNT: Arc<Account>;
}

#[derive(Default)]
struct Account {
    /// The operator has none, and no share to keep within.
    caller: OnceLock<Caller>,
    rooms: Mutex<Vec<Room>>,
    is_heavy: AtomicBool,
    /// A core that is already taken for the next stretch.
    core: Mutex<Option<Room>>,
}

/// Gives each request an account, which lasts until its answer has been sent.
pub(crate) async fn keep(request: Request, next: Next) -> Response {
    let (mut response, held) = run(None, next.run(request)).await;
    response.extensions_mut().insert(held);
    response
}

/// Runs `work` on an account of its own, and gives what that holds.
pub(crate) async fn run<T>(caller: Option<Caller>, work: impl Future<Output = T>) -> (T, Held) {
    let caller = caller.map(OnceLock::from).unwrap_or_default();
    let account = Arc::new(Account { caller, ..Account::default() });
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
        let polled = block_in_place(|| work.as_mut().poll(context));
        drop(core);
        polled
    });
    (output.await, Held(account.clone()))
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

/// Call it before each long computation. It fails if the tenant's cores stay busy.
pub(crate) async fn compute() -> Result<()> {
    let account = current();
    if let Some(caller) = account.caller.get().filter(|_| !account.is_heavy.load(Relaxed)) {
        let core = caller.lane.cores.take(1).await;
        let busy = || Error::too_many("this tenant's share of processor time is in use");
        *account.core.lock() = Some(core.ok_or_else(busy)?);
    }
    account.turn_heavy().await;
    Ok(())
}

/// A request's whole body. Little of it is read for a credential that no longer stands.
pub(crate) async fn body(body: Body) -> Result<Vec<u8>> {
    let (account, upload) = (current(), Upload::start(body).await?);
    if !upload.is_large() {
        return Ok(upload.finish(None).await?.0);
    }
    let caller = account.caller.get();
    if let Some(caller) = caller {
        caller.confirm().await?;
    }
    let (bytes, room) = upload.finish(caller.map(|it| &it.lane.bodies)).await?;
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

/// Room to unpack this JSON in, to be kept for as long as its values are.
pub(crate) async fn unpack(json: &Payload) -> Result<Option<Room>> {
    let values = json.as_str().bytes().filter(|byte| b",:[".contains(byte)).count();
    match json.as_str().len() + values * VALUE_BYTES {
        ..=SMALL_BYTES => Ok(None),
        bytes => current().take(bytes).await,
    }
}

impl Account {
    async fn take(&self, bytes: usize) -> Result<Option<Room>> {
        let full = || Error::too_many("this tenant's share of memory is in use");
        let room = match self.caller.get() {
            Some(caller) => Some(caller.lane.answers.take(bytes).await.ok_or_else(full)?),
            None => None,
        };
        self.turn_heavy().await;
        Ok(room)
    }

    async fn turn_heavy(&self) {
        self.is_heavy.store(true, Relaxed);
        yield_now().await;
    }
}
