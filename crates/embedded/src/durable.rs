//! A cluster in a folder that outlives us: `data/`, `lock` and `server.log`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::account::Account;
use crate::error::{Error, OnPath, Result};
use crate::postmaster::{Launch, PidFile, Postmaster};
use crate::{Installation, cluster, run_folder};

/// How long a process that was just killed may take to let go of the folder.
const OWNER_PATIENCE: Duration = Duration::from_secs(2);
/// How long an abandoned server may take to shut down.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn pinned_major(dir: &Path) -> Result<Option<u32>> {
    let path = dir.join("data/PG_VERSION");
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text
            .on("read", &path)?
            .trim()
            .parse()
            .map(Some)
            .map_err(io::Error::other)
            .on("read", &path),
    }
}

/// A data folder that is ours alone while `lock` is open.
pub(crate) struct Folder {
    pub(crate) data: PathBuf,
    pub(crate) account: Account,
    pub(crate) log: File,
    pub(crate) lock: File,
}

impl Folder {
    pub(crate) fn claim(installation: &Installation, dir: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o711).create(dir).on("create", dir)?;
        let dir = dir.canonicalize().on("open", dir)?;
        let lock = cluster::private_file(&dir.join("lock"))?;
        if !lock_within(&lock, OWNER_PATIENCE).on("lock", &dir)? {
            return Err(Error::InUse(dir));
        }

        let data = dir.join("data");
        let account = Account::for_data(&data);
        installation.check_runnable_by(account)?;
        match pinned_major(&dir)? {
            None => cluster::create(installation, account, &data, &[])?,
            Some(pinned) if pinned == installation.major() => {}
            Some(pinned) => {
                return Err(Error::WrongMajor { dir, pinned, found: installation.major() });
            }
        }
        if data.metadata().on("read", &data)?.uid() == 0 {
            account.give(&data)?;
        }

        let log = dir.join("server.log");
        if log.exists() {
            fs::rename(&log, dir.join("server.previous.log")).on("rename", &log)?;
        }
        Ok(Self { data, account, log: cluster::private_file(&log)?, lock })
    }
}

/// Keeps a server running until dropped.
#[derive(Debug)]
pub(crate) struct Supervisor {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
    _lock: File,
}

impl Supervisor {
    pub(crate) fn start(launch: Launch, lock: File) -> Result<Self> {
        let mut postmaster = recover_and_start(&launch)?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut pause = Duration::from_millis(250);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                if !postmaster.has_exited() {
                    continue;
                }
                tracing::warn!("PostgreSQL stopped unexpectedly; starting it again");
                match recover_and_start(&launch) {
                    Ok(restarted) => (postmaster, pause) = (restarted, Duration::from_millis(250)),
                    Err(error) => {
                        tracing::error!("{error}");
                        pause = Duration::from_secs(5);
                    }
                }
            }
        });
        Ok(Self { stop, thread: Some(thread), _lock: lock })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Every process of a server that we start inherits a lock on `data/`, so that lock says exactly
/// whether one is left, which a process id cannot.
fn recover_and_start(launch: &Launch) -> Result<Postmaster> {
    let data = File::open(&launch.data).on("open", &launch.data)?;
    if !lock_within(&data, OWNER_PATIENCE).on("lock", &launch.data)? {
        if let Some(pid) = PidFile::read(&launch.data).and_then(|file| file.pid()) {
            // Sent as the server's account, which wrote the number.
            let shell = Path::new("/bin/sh");
            launch
                .account
                .command(shell)
                .args(["-c", &format!("kill -s INT {pid}")])
                .output()
                .on("run", shell)?;
        }
        if !lock_within(&data, ORPHAN_PATIENCE).on("lock", &launch.data)? {
            return Err(Error::InUse(launch.data.clone()));
        }
    }
    // A server started by hand holds no such lock, so its file is left for PostgreSQL to judge.
    let was_ours = |file: PidFile| {
        file.socket_folder().is_none_or(|folder| folder.contains(run_folder::PREFIX))
    };
    if PidFile::read(&launch.data).is_some_and(was_ours) {
        let stale = launch.data.join(PidFile::NAME);
        fs::remove_file(&stale).on("remove", &stale)?;
    }
    launch.start(data)
}

fn lock_within(file: &File, patience: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
        }
    }
}
