//! Wakes long polls. They hold no connection and send no query while they wait.
//!
//! A commit that may give one of them something says only which tenant has changed: to this replica's
//! [`Waiters`], and through the [`relay`] to the other replicas'. A [`survey`] then finds what that tenant has
//! ready, and as many polls are woken as it takes. Each looks for itself, with its own rights.
//!
//! None of that has to arrive. The clock's [`sweep`] surveys every tenant with a poll, once a second.

mod relay;
mod room;
mod survey;
mod waiters;

use std::time::Duration;

use partywall_store::{Endpoint, PoolOptions, Transaction, UnboundPool};
use partywall_tenancy::PLATFORM;
use tokio::time::sleep;

use self::relay::Relay;
pub(crate) use self::room::Wanted;
use self::survey::Survey;
pub(crate) use self::waiters::{Waiter, Waiters};
use crate::Result;

/// The least pause between two surveys, in which a busy replica's changes gather.
const BREATH: Duration = Duration::from_millis(2);

/// It never returns. `operations` only finds whom to wake, and reads nothing that a caller is given.
pub(crate) async fn keep_waking(waiters: Waiters, operations: Endpoint, prepare: bool) {
    let mut options = PoolOptions::default();
    (options.size, options.prepare) = (2, prepare);
    options.stall = Some(crate::database::STALL);
    let pool = UnboundPool::new(operations.clone(), options);
    let relay = Relay::new(&waiters, &pool, &operations);
    tokio::join!(survey_changes(&waiters, &pool), relay.keep_telling(), relay.keep_listening());
}

async fn survey_changes(waiters: &Waiters, pool: &UnboundPool) {
    loop {
        let survey = Survey::of(waiters.next_changed().await, false);
        let found =
            async { survey.read(&pool.page(PLATFORM, Survey::SQL, &survey.params()).await?) };
        match found.await {
            Ok(found) => waiters.apply(found),
            Err(error) => {
                tracing::debug!("cannot look for long polls to wake: {error}");
                waiters.wake_all();
            }
        }
        sleep(BREATH).await;
    }
}

/// Finds what no notification has told of, including a revoked credential and a tenant that has moved.
pub(crate) async fn sweep(waiters: &Waiters, transaction: &mut Transaction) -> Result<()> {
    let watched = waiters.due_for_sweep();
    if !watched.is_empty() {
        let survey = Survey::of(watched, true);
        waiters.apply(survey.read(&transaction.query(Survey::SQL, &survey.params()).await?)?);
    }
    Ok(())
}
