//! A transaction whose statements travel together wherever they can.

use std::sync::Arc;

use deadpool_postgres::Object;
use futures_util::future::join_all;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use crate::lease::Login;
use crate::pool::Shared;
use crate::{Error, Param, Principal, Result, Rows};

// Named, because a server whose default is stricter would fail concurrent writers.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
// A plan that must sort or scan anyway then looks costly enough to compile. Starting parallel
// workers takes ten times as long as reading a page.
pub(crate) const BY_INDEX: &str = "SELECT set_config('enable_sort', 'off', true), \
    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), \
    set_config('max_parallel_workers_per_gather', '0', true)";

/// An open transaction. In each statement `$1` is the tenant. Dropping it rolls it back.
pub struct Transaction {
    pool: Arc<Shared>,
    /// Taken away when it must not return to the pool.
    connection: Option<Object>,
    login: Option<Arc<Login>>,
    key: String,
    revision: Option<i64>,
    open: bool,
    /// Set while a statement is under way too, since its future may be dropped. The server answers
    /// `COMMIT` without an error after a failure, so we must remember.
    failed: bool,
    pub(crate) guard: Option<crate::pool::Guard>,
}

enum Request<'a> {
    Control(&'static str),
    NameKey,
    Bind(&'a Principal),
    Statement(&'a str, &'a [&'a dyn Param]),
}

impl<'a> Request<'a> {
    fn binding(principal: Option<&'a Principal>) -> Self {
        principal.map_or(Self::NameKey, Self::Bind)
    }
}

impl Transaction {
    pub(crate) fn new(
        pool: Arc<Shared>,
        connection: Object,
        login: Option<Arc<Login>>,
        key: &str,
    ) -> Self {
        Self {
            pool,
            connection: Some(connection),
            login,
            key: key.to_owned(),
            revision: None,
            open: false,
            failed: false,
            guard: None,
        }
    }

    pub(crate) async fn start(mut self, principal: Option<&Principal>) -> Result<Self> {
        self.send(vec![Request::Control(BEGIN), Request::binding(principal)]).await?;
        Ok(self)
    }

    pub(crate) async fn only(
        mut self,
        principal: Option<&Principal>,
        settings: Option<&'static str>,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Rows> {
        let mut requests = vec![Request::Control(BEGIN), Request::binding(principal)];
        requests.extend(settings.map(Request::Control));
        requests.extend([Request::Statement(sql, params), Request::Control("COMMIT")]);
        let rows = self.send(requests).await?;
        self.open = false;
        Ok(Rows { rows, revision: self.revision })
    }

    /// Runs a statement that is its own transaction.
    pub(crate) async fn alone(mut self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let rows = self.send(vec![Request::Statement(sql, params)]).await?;
        self.open = false;
        Ok(rows)
    }

    /// The value of [`PoolOptions::revision`](crate::PoolOptions::revision) when the tenant was bound.
    pub fn revision(&self) -> Option<i64> {
        self.revision
    }

    /// Runs a statement. After an error the transaction can only be dropped.
    pub async fn query(&mut self, sql: &'static str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        self.send(vec![Request::Statement(sql, params)]).await
    }

    /// Plans the rest of the transaction as [`TenantPool::page`](crate::TenantPool::page) does.
    pub async fn prefer_indexes(&mut self) -> Result<()> {
        self.send(vec![Request::Control(BY_INDEX)]).await.map(drop)
    }

    /// Binds the rest of the transaction to another principal, for work that two tenants must see happen together.
    pub async fn rebind(&mut self, principal: &Principal) -> Result<()> {
        principal.tenant().as_str().clone_into(&mut self.key);
        self.send(vec![Request::Bind(principal)]).await.map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.send(vec![Request::Control("COMMIT")]).await?;
        self.open = false;
        Ok(())
    }

    /// Runs a last statement and commits, in one round trip, so that its locks are held briefly.
    pub async fn commit_with(
        mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        let rows =
            self.send(vec![Request::Statement(sql, params), Request::Control("COMMIT")]).await?;
        self.open = false;
        Ok(rows)
    }

    /// Gives the rows of the last [`Request::Statement`].
    async fn send(&mut self, requests: Vec<Request<'_>>) -> Result<Vec<Row>> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(Error::Aborted);
        }
        self.open = true;
        if self.login.as_ref().is_some_and(|login| login.has_expired()) {
            drop(self.connection.take().map(Object::take));
            return Err(Error::Lease("it expired during the transaction".into()));
        }
        let Ok(answers) =
            tokio::time::timeout(self.pool.options.answer, self.pipeline(&requests)).await
        else {
            drop(self.connection.take().map(Object::take));
            return Err(Error::TimedOut);
        };
        // A server that is no longer the primary would refuse every later write too.
        if answers.as_ref().is_err_and(|it| it.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION))
        {
            drop(self.connection.take().map(Object::take));
        }
        let mut last = Vec::new();
        for (request, rows) in requests.iter().zip(answers?) {
            match request {
                Request::Control(_) | Request::NameKey => {}
                Request::Bind(_) => {
                    self.revision = rows.first().map(|row| row.try_get(0)).transpose()?.flatten()
                }
                Request::Statement(..) => last = rows,
            }
        }
        self.failed = false;
        Ok(last)
    }

    async fn pipeline(&self, requests: &[Request<'_>]) -> Result<Vec<Vec<Row>>> {
        let connection = self.connection.as_ref().ok_or(Error::Aborted)?;
        let mut ready = Vec::with_capacity(requests.len());
        for request in requests {
            let (sql, params): (&str, Vec<&dyn Param>) = match *request {
                Request::Control(sql) => (sql, Vec::new()),
                Request::NameKey => (&self.pool.name_key, vec![&self.key]),
                Request::Bind(principal) => {
                    let [instance, packs] = principal.narrowing();
                    (&self.pool.bind, vec![&self.key, instance, packs])
                }
                Request::Statement(sql, params) => {
                    (sql, [&[&self.key as &dyn Param], params].concat())
                }
            };
            let types: Vec<Type> = params.iter().map(|param| param.sql_type()).collect();
            let values: Vec<&(dyn ToSql + Sync)> =
                params.into_iter().map(|param| param as _).collect();
            // Prepared before anything is sent: preparing in passing would put a statement after its COMMIT.
            let prepared = match self.pool.options.prepare {
                true => Some(connection.prepare_typed_cached(sql, &types).await?),
                false => None,
            };
            ready.push(async move {
                match prepared {
                    Some(statement) => connection.query(&statement, &values).await,
                    None => {
                        connection
                            .query_typed(sql, &values.into_iter().zip(types).collect::<Vec<_>>())
                            .await
                    }
                }
            });
        }
        // The first poll queues every request, in order. Each answer is awaited, and each is checked.
        Ok(join_all(ready).await.into_iter().collect::<Result<_, _>>()?)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take().filter(|_| self.open) else { return };
        let mut unfinished = Unfinished(Some(connection));
        let (limit, guard) = (self.pool.options.answer, self.guard.take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let _guard = guard;
                let Some(connection) = &unfinished.0 else { return };
                if let Ok(Ok(())) =
                    tokio::time::timeout(limit, connection.batch_execute("ROLLBACK")).await
                {
                    drop(unfinished.0.take());
                }
            });
        }
    }
}

/// A connection that may still be in a tenant's transaction. It is closed unless taken out again.
struct Unfinished(Option<Object>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}
