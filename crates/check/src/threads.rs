//! Threads with room for the prover, which recurses as deeply as the SQL that it reads.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicUsize, Ordering},
    thread::{self, Builder},
};

use anyhow::Result;

/// Enough for the limits in `symbolic`. Only what is used is ever backed by memory.
const STACK_BYTES: usize = 512 << 20;

/// Runs `work`, whose values cannot leave their thread, on a thread of its own.
pub(crate) fn on_own_thread<T: Send>(work: impl AsyncFnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let run =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work());
        let thread = Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The result for each item, in their order, worked out on every core.
pub(crate) fn map<'i, T: Sync, R: Send>(
    items: &'i [T],
    work: impl Fn(&'i T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        places.map_while(|place| Some((place, work(items.get(place)?)))).collect::<Vec<_>>()
    };
    let threads = if items.len() > 1 { cores().min(items.len()) } else { 1 };
    let mut results = thread::scope(|scope| {
        // A thread that cannot be had leaves its share to this one.
        let spawn = |_| Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, share).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = share();
        for thread in others {
            results.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
