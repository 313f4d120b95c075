//! The pools. Neither hands out a bare connection.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Row;

use crate::connections::Connections;
use crate::transaction::BY_INDEX;
use crate::{Endpoint, Param, Principal, Result, Transaction};

const NAME_KEY: &str = "SELECT set_config('app.tenant_id', $1, true) AS tenant_id";
const NARROW: &str = "set_config('app.business_instance_id', $2, true), set_config('app.domain_packs', $3::text, true)";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The most connections that are open at once.
    pub size: usize,
    /// How long to wait for a free one, before [`Error::Busy`](crate::Error::Busy).
    pub wait: Duration,
    /// How long to wait for the server's answer, before [`Error::TimedOut`](crate::Error::TimedOut).
    pub answer: Duration,
    /// How long the server lets a transaction stand idle, so that a process that has stopped holds no lock for longer.
    /// A wait for a lock fails a little sooner, or that process's waiters would each take the lock in turn.
    pub stall: Option<Duration>,
    /// Whether to keep prepared statements. Turn it off behind a pooler that does not track them.
    pub prepare: bool,
    /// A subquery that gives one `bigint` for the tenant `$1`, and runs with each binding at no
    /// extra round trip. It tells a caller whether what it has cached about the tenant is current.
    pub revision: Option<&'static str>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            size: 16,
            wait: Duration::from_secs(3),
            answer: Duration::from_secs(20),
            stall: None,
            prepare: true,
            revision: None,
        }
    }
}

pub(crate) struct Shared {
    connections: Arc<Connections>,
    pub(crate) options: PoolOptions,
    pub(crate) bind: String,
    pub(crate) name_key: String,
}

impl Shared {
    fn new(endpoint: Endpoint, options: PoolOptions) -> Arc<Self> {
        let connections = Connections::new(endpoint, options.clone());
        let limits = options.stall.map(|stall| {
            let (idle, lock) = (stall.as_millis(), stall.as_millis() * 4 / 5);
            format!(
                ", set_config('idle_in_transaction_session_timeout', '{idle}', true), \
                 set_config('lock_timeout', '{lock}', true)"
            )
        });
        let name_key = format!("{NAME_KEY}{}", limits.unwrap_or_default());
        let bind = format!(
            "SELECT ({})::bigint FROM ({name_key}, {NARROW} OFFSET 0) AS bound",
            options.revision.unwrap_or("NULL")
        );
        Arc::new(Self { connections, options, bind, name_key })
    }

    async fn checkout(self: &Arc<Self>, key: &str) -> Result<Transaction> {
        let (connection, login) = self.connections.checkout().await?;
        Ok(Transaction::new(Arc::clone(self), connection, login, key))
    }
}

pub(crate) type Guard = Arc<dyn Send + Sync>;

/// What [`TenantPool::query`] read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rows {
    pub rows: Vec<Row>,
    /// The value of [`PoolOptions::revision`].
    pub revision: Option<i64>,
}

/// Connections that can be used only for a verified principal's tenant.
///
/// Each transaction sets `app.tenant_id`, `app.business_instance_id` (empty for all) and
/// `app.domain_packs` (an array literal, or empty for all). Connections open when first needed, and
/// broken ones are replaced. Dropping any future is safe.
#[derive(Clone)]
pub struct TenantPool(Arc<Shared>, Option<Guard>);

impl TenantPool {
    pub fn new(endpoint: Endpoint, options: PoolOptions) -> Self {
        Self(Shared::new(endpoint, options), None)
    }

    /// This pool, keeping `guard` until the connection that it hands out is free again. For work that is
    /// cancelled, that is later than the drop. A tenant's permit as the guard keeps it from taking the whole pool.
    #[must_use]
    pub fn holding(&self, guard: impl Send + Sync + 'static) -> Self {
        Self(Arc::clone(&self.0), Some(Arc::new(guard)))
    }

    async fn checkout(&self, principal: &Principal) -> Result<Transaction> {
        let mut transaction = self.0.checkout(principal.tenant().as_str()).await?;
        transaction.guard.clone_from(&self.1);
        Ok(transaction)
    }

    /// Runs one statement in a transaction of its own, in one round trip. `$1` is the tenant.
    pub async fn query(
        &self,
        principal: &Principal,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Rows> {
        self.checkout(principal).await?.only(Some(principal), None, sql, params).await
    }

    /// Like [`query`](Self::query) for one page of a list, which is read in the order of an index if there is one.
    ///
    /// With statistics that are missing or of smaller tenants, the server would sort all the tenant's rows for each page.
    pub async fn page(
        &self,
        principal: &Principal,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Rows> {
        self.checkout(principal).await?.only(Some(principal), Some(BY_INDEX), sql, params).await
    }

    /// Like [`query`](Self::query) for a `SELECT` that writes nothing, at about two thirds of the server's time.
    ///
    /// The binding and the query become one statement, and each row gets two more columns at its end.
    pub async fn read(
        &self,
        principal: &Principal,
        select: &'static str,
        params: &[&dyn Param],
    ) -> Result<Rows> {
        let transaction = self.checkout(principal).await?;
        crate::read::bound(transaction, self.0.options.revision, principal, select, params).await
    }

    /// Starts a transaction that is bound to the principal's tenant.
    pub async fn begin(&self, principal: &Principal) -> Result<Transaction> {
        self.checkout(principal).await?.start(Some(principal)).await
    }

    /// Asks the server for a sign of life, and reads nothing.
    pub async fn ping(&self) -> Result<()> {
        self.0.checkout("").await?.only(None, None, "SELECT", &[]).await.map(drop)
    }
}

/// Connections of a role that works across tenants. Keep it away from code that serves a tenant.
///
/// Each transaction sets `app.tenant_id` to its key, which tells triggers whose rows it means to write.
#[derive(Clone)]
pub struct UnboundPool(Arc<Shared>);

impl UnboundPool {
    pub fn new(endpoint: Endpoint, options: PoolOptions) -> Self {
        Self(Shared::new(endpoint, options))
    }

    /// Runs one statement in a transaction of its own. `$1` is `key`, and nothing holds the statement to it.
    pub async fn query(
        &self,
        key: &str,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        Ok(self.0.checkout(key).await?.only(None, None, sql, params).await?.rows)
    }

    /// Like [`TenantPool::page`]. `$1` is `key`.
    pub async fn page(
        &self,
        key: &str,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        Ok(self.0.checkout(key).await?.only(None, Some(BY_INDEX), sql, params).await?.rows)
    }

    /// Starts a transaction in whose statements `$1` is `key`.
    pub async fn begin(&self, key: &str) -> Result<Transaction> {
        self.0.checkout(key).await?.start(None).await
    }
}
