//! Group commit. Whatever arrives during one fsync shares the next.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::{oneshot, watch};

use super::spare::Spare;
use super::{LatestMark, Owner, Totals, to_json};
use crate::{Error, Result};

const GROUP_JOBS: usize = 256;
const UPKEEP: Duration = Duration::from_secs(1);
/// Free pages that stay in the file for the next burst. The rest go back to the disk.
const KEPT_PAGES: i64 = 4096;
/// The share of the buffer, in percent, from which status, metrics and the log warn.
const WARNING_PERCENT: i64 = 80;

/// Why a change was not made.
pub(crate) enum Fault {
    /// The rest of its group is not affected.
    Refused(Error),
    /// Its whole group is rolled back.
    Storage(rusqlite::Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Storage(error)
    }
}

pub(crate) type Written<T> = Result<T, Fault>;

/// A transaction under way.
pub(crate) struct Writing<'a> {
    pub(crate) db: &'a Connection,
    pub(crate) owner: &'a Owner,
    pub(crate) totals: Totals,
    pub(crate) now: Timestamp,
    limit: i64,
}

impl Writing<'_> {
    pub(crate) fn admit(&self, bytes: i64) -> Result<()> {
        self.totals.admit(bytes, self.limit)
    }

    pub(crate) fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Written<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn next_position(&mut self) -> i64 {
        self.totals.position += 1;
        self.totals.position
    }
}

pub(super) type Jobs = mpsc::Sender<Box<dyn Job>>;

pub(super) trait Job: Send {
    fn run(&mut self, writing: &mut Writing) -> rusqlite::Result<()>;
    fn finish(self: Box<Self>, commit: Result<()>);
}

struct Change<T, F> {
    change: F,
    result: Option<Result<T>>,
    answer: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: Fn(&mut Writing) -> Written<T> + Send> Job for Change<T, F> {
    fn run(&mut self, writing: &mut Writing) -> rusqlite::Result<()> {
        self.result = Some(match (self.change)(writing) {
            Ok(value) => Ok(value),
            Err(Fault::Refused(error)) => Err(error),
            Err(Fault::Storage(error)) => return Err(error),
        });
        Ok(())
    }

    fn finish(self: Box<Self>, commit: Result<()>) {
        let Self { result, answer, .. } = *self;
        if let Some(result) = commit.err().map(Err).or(result) {
            let _ = answer.send(result);
        }
    }
}

pub(super) fn job<T: Send + 'static>(
    change: impl Fn(&mut Writing) -> Written<T> + Send + 'static,
) -> (Box<dyn Job>, oneshot::Receiver<Result<T>>) {
    let (answer, answered) = oneshot::channel();
    (Box::new(Change { change, result: None, answer }), answered)
}

pub(super) struct Writer {
    db: Connection,
    owner: Arc<Owner>,
    totals: watch::Sender<Totals>,
    mark: LatestMark,
    limit: i64,
    spare: Spare,
    warned: bool,
    _lock: File,
}

impl Writer {
    pub(super) fn start(
        db: Connection,
        lock: File,
        folder: &Path,
        owner: Arc<Owner>,
        totals: Totals,
        mark: LatestMark,
        limit: i64,
    ) -> std::io::Result<(Jobs, watch::Receiver<Totals>)> {
        let ((jobs, queue), (totals, published)) = (mpsc::channel(), watch::channel(totals));
        let spare = Spare::in_folder(folder);
        let mut writer = Self { db, owner, totals, mark, limit, spare, warned: false, _lock: lock };
        writer.keep_up();
        std::thread::Builder::new().name("journal".into()).spawn(move || writer.run(&queue))?;
        Ok((jobs, published))
    }

    fn run(mut self, queue: &mpsc::Receiver<Box<dyn Job>>) {
        let mut kept_up = Instant::now();
        loop {
            match queue.recv_timeout(UPKEEP) {
                Ok(first) => {
                    self.serve(
                        [first].into_iter().chain(queue.try_iter()).take(GROUP_JOBS).collect(),
                    );
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if kept_up.elapsed() >= UPKEEP {
                self.keep_up();
                kept_up = Instant::now();
            }
        }
    }

    fn serve(&mut self, mut group: Vec<Box<dyn Job>>) {
        let commit = self.commit(&mut group).or_else(|error| {
            // New work is now refused, and the spare room goes to outcomes and to delivery.
            self.run_out(&error);
            self.commit(&mut group)
        });
        let commit =
            commit.map_err(|error| Error::full(format!("the journal cannot be written: {error}")));
        group.into_iter().for_each(|job| job.finish(commit.clone()));
    }

    fn commit(&mut self, group: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
        let before = *self.totals.borrow();
        let db = self.db.transaction()?;
        let (owner, limit) = (&*self.owner, self.limit);
        let mut writing = Writing { db: &db, owner, totals: before, now: Timestamp::now(), limit };
        group.iter_mut().try_for_each(|job| job.run(&mut writing))?;
        writing.make_room(limit)?;
        let after = Totals { mark: *self.mark.lock(), ..writing.totals };
        if after != before {
            db.prepare_cached("UPDATE journal SET totals = ?1")?.execute([to_json(&after)])?;
        }
        db.commit()?;
        self.totals.send_if_modified(|totals| std::mem::replace(totals, after) != after);
        Ok(())
    }

    fn run_out(&mut self, cause: &dyn std::fmt::Display) {
        self.spare.release();
        if !self.totals.borrow().disk_full {
            tracing::error!("new work is paused until the journal's disk has room: {cause}");
            self.totals.send_modify(|totals| totals.disk_full = true);
        }
    }

    fn keep_up(&mut self) {
        let totals = *self.totals.borrow();
        if totals.disk_full {
            // What was delivered is dropped and leaves free pages in the file, which the disk needs back.
            let _ = self.commit(&mut []);
            let _ = shrink(&self.db);
            let _ = checkpoint(&self.db);
        } else if totals.events == 0 && free_pages(&self.db).is_ok_and(|free| free > KEPT_PAGES) {
            let _ = shrink(&self.db);
        }
        match self.spare.keep(totals.reserved) {
            Err(error) => self.run_out(&error),
            Ok(()) if totals.disk_full => {
                tracing::info!("the journal's disk has room again");
                self.totals.send_modify(|totals| totals.disk_full = false);
            }
            Ok(()) => {}
        }
        let warn = totals.nearly_full(self.limit);
        if warn && !self.warned {
            tracing::warn!(
                "the buffer is over {WARNING_PERCENT}% full; when it is full, new work pauses"
            );
        }
        self.warned = warn;
    }
}

impl Totals {
    pub(crate) fn nearly_full(&self, limit: i64) -> bool {
        self.used() >= limit / 100 * WARNING_PERCENT
    }
}

fn free_pages(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "freelist_count", |row| row.get(0))
}

/// Cuts up to 4 MiB of free pages off the file. Each step of the statement frees one.
fn shrink(db: &Connection) -> rusqlite::Result<()> {
    db.prepare("PRAGMA incremental_vacuum(1024)")?.query_map([], |_| Ok(()))?.collect()
}

pub(super) fn checkpoint(db: &Connection) -> rusqlite::Result<()> {
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
}
