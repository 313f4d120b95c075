//! Each tenant's share of this replica, which holds whether or not its plan sets a limit.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use parking_lot::Mutex;
use partywall_listener::{Budget, QUEUE, Room};
use partywall_tenancy::{TenantId, TenantKey};
use tokio::time::timeout;

use super::{Pace, Traffic};
use crate::{Config, Error, Limits, Result};

const RATE_QUEUE: Duration = Duration::from_millis(250);
const IDLE: Duration = Duration::from_secs(600);
const MOST_REQUESTS: usize = 1024;
/// Of large bodies, and again of large answers. While it is worked on, each takes a few times its size.
const MEMORY_BYTES: usize = 12 << 20;
/// Of all the cores' time.
const TIME_SHARE: f64 = 1.0 / 16.0;

pub(crate) struct Lanes {
    lanes: Cache<TenantKey, Arc<Lane>>,
    sizes: Sizes,
    pub(crate) traffic: Arc<Traffic>,
}

/// What every lane gets.
#[derive(Clone)]
struct Sizes {
    requests: usize,
    memory: usize,
    cores: usize,
    connections: usize,
    /// All tenants' database connections beyond each one's first. So tenants that hang leave some for the others.
    further_connections: Budget,
}

impl Lanes {
    /// `sockets` is how many connections the replica can have open.
    pub(crate) fn new(config: &Config, sockets: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let share = config.tenant_cpu.unwrap_or(cores as f64 * TIME_SHARE);
        let (requests, memory, cores) = match config.database.pooled {
            true => (MOST_REQUESTS.min(sockets / 2), MEMORY_BYTES, (cores / 2).max(1)),
            false => (sockets * 3 / 4, 4 * MEMORY_BYTES, cores),
        };
        let connections = config.connections_per_tenant();
        let further_connections =
            Budget::new(usize::from(config.pool_size / 2).max(connections - 1));
        Self {
            lanes: Cache::builder().time_to_idle(IDLE).build(),
            traffic: Traffic::new(share),
            sizes: Sizes { requests, memory, cores, connections, further_connections },
        }
    }

    /// `known` gives a new lane its limits, since an idle one is dropped sooner than a caller's profile.
    pub(crate) fn of(&self, tenant: &TenantId, known: Option<&Limits>) -> Arc<Lane> {
        let sizes = &self.sizes;
        self.lanes.get_with(tenant.key(()), || {
            Arc::new(Lane {
                plan: Mutex::new(Arc::new(Plan::new(known.unwrap_or(&Limits::default()), sizes))),
                sizes: sizes.clone(),
                requests: Budget::new(sizes.requests),
                first_connection: Budget::new(1),
                bodies: Budget::new(sizes.memory),
                single_bodies: Budget::new(sizes.memory / 3),
                answers: Budget::new(sizes.memory),
                cores: Budget::new(sizes.cores),
                pace: Pace::new(&self.traffic, tenant),
            })
        })
    }
}

pub(crate) struct Lane {
    plan: Mutex<Arc<Plan>>,
    sizes: Sizes,
    requests: Budget,
    first_connection: Budget,
    pub(super) bodies: Budget,
    /// Those of about one payload, such as a step or a heartbeat, which must not queue behind batches.
    pub(super) single_bodies: Budget,
    /// Rows on their way to the caller, and JSON that is unpacked for a policy.
    pub(super) answers: Budget,
    pub(super) cores: Budget,
    pub(super) pace: Pace,
}

/// The part of the share that a plan can set.
struct Plan {
    limits: Limits,
    /// Behind a fair lock, so that waiters go in order and only the first one wakes for each free place.
    rate: Option<tokio::sync::Mutex<DefaultDirectRateLimiter>>,
    connections: Budget,
    /// The operator has given this tenant more connections than others get.
    is_favoured: bool,
}

impl Plan {
    fn new(limits: &Limits, sizes: &Sizes) -> Self {
        let rate = limits.requests_per_second.and_then(|rate| NonZeroU32::new(rate.unsigned_abs()));
        let connections =
            limits.connections.map_or(sizes.connections, |it| it.unsigned_abs() as usize);
        Self {
            limits: limits.clone(),
            rate: rate.map(|rate| RateLimiter::direct(Quota::per_second(rate)).into()),
            connections: Budget::new(connections),
            is_favoured: connections > sizes.connections,
        }
    }
}

impl Lane {
    pub(super) fn follow(&self, limits: &Limits) {
        let mut plan = self.plan.lock();
        if plan.limits != *limits {
            *plan = Arc::new(Plan::new(limits, &self.sizes));
        }
    }

    /// Counts one request against the tenant's rate, and as under way for as long as the result is kept.
    pub(super) async fn enter(&self) -> Result<Room> {
        self.pace.note_request();
        let place = (self.requests.try_one())
            .ok_or_else(|| Error::too_many("this tenant has too many requests under way"))?;
        let plan = Arc::clone(&self.plan.lock());
        if let Some(rate) = &plan.rate {
            timeout(RATE_QUEUE, async { rate.lock().await.until_ready().await })
                .await
                .map_err(|_| Error::too_many("the plan's rate limit is exceeded"))?;
        }
        Ok(place)
    }

    /// The right to use one database connection.
    pub(super) async fn connection(&self) -> Result<Arc<(Room, Option<Room>)>> {
        let plan = Arc::clone(&self.plan.lock());
        let rights = async {
            let own = plan.connections.wait_for(1).await;
            let of_pool = tokio::select! {
                biased;
                first = self.first_connection.wait_for(1) => Some(first),
                () = async {}, if plan.is_favoured => None,
                further = self.sizes.further_connections.wait_for(1) => Some(further),
            };
            Arc::new((own, of_pool))
        };
        let rights = timeout(QUEUE, rights).await;
        rights.map_err(|_| Error::too_many("this tenant's database connections are all in use"))
    }
}
