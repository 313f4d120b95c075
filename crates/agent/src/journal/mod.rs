//! The journal: one SQLite file, written by one thread, and acknowledged only after fsync.

mod kept;
mod outbox;
mod parked;
mod repeats;
mod spare;
mod writer;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use partywall_tenancy::{Claims, InstanceId, Mark, TenantId};
use rusqlite::{Connection, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

pub(crate) use self::kept::first_event_id;
pub(crate) use self::outbox::{Batch, Chunk, Queue};
pub(crate) use self::parked::Parked;
pub(crate) use self::repeats::Repeat;
use self::writer::{Job, Writer};
pub(crate) use self::writer::{Writing, Written};
use crate::{Error, Result};

const FORMAT: i64 = 2;
/// How long a process that was just killed may take to let go of the folder.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Whose journal it is. This never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) tenant_id: TenantId,
    pub(crate) business_instance_id: Option<InstanceId>,
    pub(crate) data_plane_id: Uuid,
}

impl Owner {
    /// The control plane stamps events with the token's scope, so no other token may deliver them.
    pub(crate) fn admit(&self, claims: &Claims) -> anyhow::Result<()> {
        ensure!(
            claims.tenant_id == self.tenant_id,
            "the journal belongs to the tenant {}, and the token to {}; give that tenant its own --data-dir",
            self.tenant_id,
            claims.tenant_id
        );
        ensure!(
            claims.business_instance_id == self.business_instance_id,
            "the journal belongs to the business instance {}, and the token to another",
            self.business_instance_id.as_ref().map_or("(none)", InstanceId::as_str)
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) events: i64,
    pub(crate) completions: i64,
    #[serde(default)]
    pub(crate) reports: i64,
    pub(crate) parked: i64,
    pub(crate) open_steps: i64,
    /// What is held or parked.
    bytes: i64,
    /// What open steps hold, and the room kept for their outcomes.
    pub(crate) reserved: i64,
    /// The position of the last events that were delivered.
    #[serde(default)]
    pub(crate) delivered: i64,
    /// How many delivered events are still kept, and their size.
    #[serde(default)]
    pub(crate) kept: i64,
    #[serde(default)]
    pub(crate) kept_bytes: i64,
    /// How often the control plane has been found to have gone back.
    #[serde(default)]
    pub(crate) rewinds: u32,
    /// The last position given to a report that is sent again for that.
    #[serde(default)]
    pub(crate) resent: i64,
    /// The newest that the link had when this was written. So it covers every answer that the journal reflects.
    #[serde(default)]
    pub(crate) mark: Option<Mark>,
    /// The last position given to a row. None is given twice.
    pub(crate) position: i64,
    /// For each queue, the last position that this process has taken out.
    #[serde(skip)]
    removed: [i64; 3],
    #[serde(skip)]
    pub(crate) disk_full: bool,
}

impl Totals {
    pub(crate) fn used(&self) -> i64 {
        self.bytes + self.reserved
    }

    /// Whether reports that a rewind has queued have yet to be delivered.
    pub(crate) fn is_resending(&self) -> bool {
        self.resent > 0 && self.reports > 0 && self.removed[Queue::Reports as usize] < self.resent
    }

    /// Refuses new work of this size if it does not fit. The outcome of an open step is not new work.
    fn admit(&self, bytes: i64, limit: i64) -> Result<()> {
        if bytes > limit {
            Err(Error::too_large(format!("the whole buffer holds only {limit} bytes")))
        } else if self.disk_full {
            Err(Error::full("the journal's disk is full"))
        } else if self.used() + bytes > limit {
            Err(Error::full(format!("the buffer of {limit} bytes is full")))
        } else {
            Ok(())
        }
    }
}

/// The link sets it, and each commit stores it.
pub(crate) type LatestMark = Arc<Mutex<Option<Mark>>>;

#[derive(Clone)]
pub(crate) struct Journal {
    pub(crate) owner: Arc<Owner>,
    pub(crate) limit: i64,
    /// As of the last commit.
    pub(crate) totals: watch::Receiver<Totals>,
    pub(crate) mark: LatestMark,
    jobs: mpsc::Sender<Box<dyn Job>>,
    reader: Arc<Mutex<Connection>>,
}

impl Journal {
    /// Opens the folder's journal, or creates one for the token's tenant.
    pub(crate) fn open(folder: &Path, claims: &Claims, limit: i64) -> anyhow::Result<Self> {
        let lock = lock(folder)?;
        // Opening writes too, and the disk may have filled meanwhile. The writer takes the room back.
        spare::Spare::in_folder(folder).release();
        let path = folder.join("journal.db");
        let (db, owner, totals) =
            load(&path, claims).with_context(|| format!("cannot open {}", path.display()))?;
        let (owner, reader) = (Arc::new(owner), Arc::new(Mutex::new(Connection::open(&path)?)));
        let mark = Arc::new(Mutex::new(totals.mark));
        let (jobs, totals) =
            Writer::start(db, lock, folder, Arc::clone(&owner), totals, Arc::clone(&mark), limit)?;
        Ok(Self { owner, limit, totals, mark, jobs, reader })
    }

    pub(crate) fn totals(&self) -> Totals {
        *self.totals.borrow()
    }

    pub(crate) fn admit(&self, bytes: i64) -> Result<()> {
        self.totals().admit(bytes, self.limit)
    }

    /// Waits until all that the queue holds now has been delivered.
    pub(crate) async fn delivered(&self, queue: Queue) {
        let last = self.totals().position;
        let mut totals = self.totals.clone();
        let _ = totals
            .wait_for(|now| queue.held(*now) == 0 || now.removed[queue as usize] >= last)
            .await;
    }

    /// Queues a change at once. The future gives its answer after the fsync, and dropping it undoes nothing.
    ///
    /// The change shares its transaction with others, so it must refuse before it writes. It is run
    /// again if the first commit fails.
    pub(crate) fn write<T, F>(&self, change: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&mut Writing) -> Written<T> + Send + 'static,
    {
        let (job, answer) = writer::job(change);
        // If the writer has gone, the job is dropped, and so is the answer's sender.
        let _ = self.jobs.send(job);
        async { answer.await.unwrap_or_else(|_| Err(Error::paused("the journal is closed"))) }
    }

    /// Reads what has been committed, without waiting for the writer.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = Arc::clone(&self.reader);
        let cause = match tokio::task::spawn_blocking(move || query(&reader.lock())).await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        Err(Error::paused(format!("the journal cannot be read: {cause}")))
    }

    /// Moves the write-ahead log into the main file, which is then complete on its own.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        self.read(writer::checkpoint).await
    }
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let name = folder.display();
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {name}"))?;
    let lock = File::create(folder.join("agent.lock"))
        .with_context(|| format!("cannot write in {name}"))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(25));
            }
            Err(TryLockError::WouldBlock) => bail!("{name} is in use by another `partywall agent`"),
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock {name}"));
            }
        }
    }
}

fn load(path: &Path, claims: &Claims) -> anyhow::Result<(Connection, Owner, Totals)> {
    // It holds a token and the tenant's events. SQLite gives its other files the same mode.
    File::options().append(true).create(true).mode(0o600).open(path)?;
    let mut db = Connection::open(path)?;
    let version: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version <= FORMAT, "it was written by a later version of partywall");
    if version == 0 {
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 16777216",
    )?;
    db.set_prepared_statement_cache_capacity(64);
    if version == 0 {
        let owner = Owner {
            tenant_id: claims.tenant_id.clone(),
            business_instance_id: claims.business_instance_id.clone(),
            data_plane_id: Uuid::now_v7(),
        };
        let new = db.transaction()?;
        new.execute_batch(include_str!("schema.sql"))?;
        let first = [to_json(&owner), to_json(&Totals::default())];
        new.execute("INSERT INTO journal (owner, totals) VALUES (?1, ?2)", first)?;
        new.pragma_update(None, "user_version", 1)?;
        new.commit()?;
    }
    let (owner, totals): (Owner, _) =
        db.query_row("SELECT owner, totals FROM journal", [], |row| {
            Ok((from_json(row, 0)?, from_json(row, 1)?))
        })?;
    owner.admit(claims)?;
    if version < 2 {
        let upgrade = db.transaction()?;
        upgrade.execute_batch(include_str!("upgrade_2.sql"))?;
        upgrade.pragma_update(None, "user_version", 2)?;
        upgrade.commit()?;
    }
    Ok((db, owner, totals))
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types have only text keys")
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
