//! A pool's open connections. With a leased login they are replaced together whenever it is.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError, QueueMode, Runtime, TimeoutType};
use parking_lot::Mutex;

use crate::lease::Login;
use crate::{Endpoint, Error, PoolOptions, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a lease is looked at when no request does so.
const WATCH: Duration = Duration::from_millis(250);

pub(crate) struct Connections {
    endpoint: Endpoint,
    options: PoolOptions,
    open: Mutex<Generation>,
    watched: Once,
}

#[derive(Clone)]
struct Generation {
    pool: Pool,
    login: Option<Arc<Login>>,
}

impl Generation {
    fn new(endpoint: &Endpoint, login: Option<Arc<Login>>, options: &PoolOptions) -> Self {
        let endpoint = login.as_ref().map_or(endpoint, |login| &login.endpoint);
        let pool = Pool::builder(Manager::new(endpoint.config().clone(), endpoint.tls()))
            .max_size(options.size.max(1))
            // The session that worked last still has its plans in the processor's cache.
            .queue_mode(QueueMode::Lifo)
            .wait_timeout(Some(options.wait))
            .create_timeout(Some(CONNECT_TIMEOUT))
            .runtime(Runtime::Tokio1)
            .build()
            .expect("time-outs have their runtime");
        Self { pool, login }
    }
}

impl Connections {
    pub(crate) fn new(endpoint: Endpoint, options: PoolOptions) -> Arc<Self> {
        let open = Mutex::new(Generation::new(&endpoint, None, &options));
        Arc::new(Self { endpoint, options, open, watched: Once::new() })
    }

    /// A connection, and the leased login that opened it.
    pub(crate) async fn checkout(self: &Arc<Self>) -> Result<(Object, Option<Arc<Login>>)> {
        let mut was_refused = false;
        loop {
            let Generation { pool, login } = match self.endpoint.lease() {
                None => self.open.lock().clone(),
                Some(lease) => {
                    self.watched.call_once(|| drop(tokio::spawn(watch(Arc::downgrade(self)))));
                    self.follow(lease.current(&self.endpoint).await?)
                }
            };
            match (pool.get().await, login) {
                (Ok(connection), login) => return Ok((connection, login)),
                (Err(PoolError::Closed), Some(_)) => {}
                (Err(PoolError::Backend(error)), Some(login))
                    if !was_refused
                        && error.code().is_some_and(|it| it.code().starts_with("28")) =>
                {
                    login.refuse();
                    was_refused = true;
                }
                (Err(PoolError::Backend(error)), _) => {
                    return Err(self.endpoint.unreachable(error));
                }
                (Err(PoolError::Timeout(TimeoutType::Wait)), _) => return Err(Error::Busy),
                (Err(_), _) => return Err(Error::TimedOut),
            }
        }
    }

    /// Closing the earlier pool ends its idle sessions now, and each of the others with its transaction.
    fn follow(&self, login: Arc<Login>) -> Generation {
        let mut open = self.open.lock();
        if !open.login.as_ref().is_some_and(|used| Arc::ptr_eq(used, &login)) {
            open.pool.close();
            *open = Generation::new(&self.endpoint, Some(login), &self.options);
        }
        open.clone()
    }

    fn end_if_expired(&self) {
        let open = self.open.lock();
        if open.login.as_ref().is_some_and(|login| login.has_expired()) {
            open.pool.close();
        }
    }
}

async fn watch(connections: Weak<Connections>) {
    while let Some(connections) = connections.upgrade()
        && let Some(lease) = connections.endpoint.lease()
    {
        connections.end_if_expired();
        if let Ok(login) = lease.renewed(&connections.endpoint).await {
            connections.follow(login);
        }
        tokio::time::sleep(WATCH).await;
    }
}
