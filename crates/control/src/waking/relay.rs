//! Tells the other replicas which tenants have changed, and hears the same from them.
//!
//! A transaction that notifies commits under a lock of the whole cluster. So no tenant's transaction does:
//! changes are gathered, and sent in one that writes nothing and does not wait for the disk.

use std::time::Duration;

use itertools::Itertools;
use partywall_store::{Endpoint, Notifications, Result, UnboundPool};
use partywall_tenancy::PLATFORM;
use tokio::time::{sleep, timeout};

use super::waiters::{Tag, Waiters};

const CHANNEL: &str = "partywall_work";
/// The least pause between two notifications.
const GATHER: Duration = Duration::from_millis(5);
/// A payload must be under 8,000 bytes.
const MOST_TAGS: usize = 200;
/// After so long a silence the connection is tested, and has so long to pass.
const SILENCE: Duration = Duration::from_secs(60);
const ECHO: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_secs(1);

/// Why it no longer listens.
enum End {
    Closed,
    NothingArrives,
}

pub(super) struct Relay<'a> {
    waiters: &'a Waiters,
    pool: &'a UnboundPool,
    endpoint: &'a Endpoint,
    /// It leads this replica's payloads, and names a channel on which only it is notified.
    name: String,
}

impl<'a> Relay<'a> {
    pub(super) fn new(waiters: &'a Waiters, pool: &'a UnboundPool, endpoint: &'a Endpoint) -> Self {
        Self { waiters, pool, endpoint, name: format!("partywall_{:x}", rand::random::<u64>()) }
    }

    pub(super) async fn keep_telling(&self) {
        loop {
            let tags = self.waiters.next_untold().await.into_iter().collect_vec();
            for some in tags.chunks(MOST_TAGS) {
                let tags = some.iter().map(|tag| format!("{:x}", tag.0)).join(" ");
                if let Err(error) = self.send(CHANNEL, &tags).await {
                    tracing::debug!("cannot tell the other replicas of new work: {error}");
                }
            }
            sleep(GATHER).await;
        }
    }

    async fn send(&self, channel: &str, tags: &str) -> Result<()> {
        let payload = format!("{} {tags}", self.name);
        self.pool.query(PLATFORM, "SELECT pg_notify($2, $3)", &[&channel, &payload]).await.map(drop)
    }

    pub(super) async fn keep_listening(&self) {
        let mut has_warned = false;
        loop {
            match self.listen().await {
                Ok(End::Closed) => {}
                Ok(End::NothingArrives) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            "no notification arrives from {}, so work submitted to another replica takes up to a \
                             second to be noticed; if that is a pooler, give a direct --operations-database-url",
                            self.endpoint
                        );
                    }
                    sleep(SILENCE).await;
                }
                Err(error) => tracing::debug!("cannot listen to the other replicas: {error}"),
            }
            sleep(RECONNECT).await;
        }
    }

    async fn listen(&self) -> Result<End> {
        let mut notifications = Notifications::open(self.endpoint).await?;
        // A pooler's server connection would go on listening for its later clients, so the test comes first.
        notifications.listen(&self.name).await?;
        self.send(&self.name, "").await?;
        if timeout(ECHO, notifications.receive()).await.is_err() {
            return Ok(End::NothingArrives);
        }
        notifications.listen(CHANNEL).await?;
        let mut patience = SILENCE;
        loop {
            patience = match timeout(patience, notifications.receive()).await {
                Ok(Some(payload)) => {
                    self.take(&payload);
                    SILENCE
                }
                Err(_) if patience == SILENCE => self.send(&self.name, "").await.map(|()| ECHO)?,
                Ok(None) | Err(_) => return Ok(End::Closed),
            };
        }
    }

    fn take(&self, payload: &str) {
        let mut words = payload.split(' ');
        if words.next() != Some(&self.name) {
            let tags = words.filter_map(|word| u128::from_str_radix(word, 16).ok());
            tags.for_each(|tag| self.waiters.note_change(Tag(tag)));
        }
    }
}
