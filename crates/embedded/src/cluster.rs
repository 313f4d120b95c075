//! Creating the files of a cluster.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::account::Account;
use crate::error::{Error, OnPath, Result};
use crate::run_folder::RunFolder;
use crate::{Installation, cache};

/// An empty cluster to copy scratch servers from, made once for each build of PostgreSQL.
pub(crate) fn template(installation: &Installation, account: Account) -> Result<PathBuf> {
    let cache = cache::folder()?;
    let name = format!("template-{}", installation.fingerprint()?);
    let template = cache.join(&name);
    if !template.exists() {
        let _lock = cache::lock(&cache, &name)?;
        if !template.exists() {
            // Small segments leave less to copy.
            create(installation, account, &template, &["--wal-segsize=1"])?;
        }
    }
    Ok(template)
}

/// Makes a cluster, owned by us, that appears at `target` whole or not at all. The caller holds a lock on it.
///
/// `initdb` runs in a temporary folder because its account may be unable to reach `target`.
pub(crate) fn create(
    installation: &Installation,
    account: Account,
    target: &Path,
    flags: &[&str],
) -> Result<()> {
    let run = RunFolder::create(account)?;
    account.give(run.path())?;
    let fresh = run.path().join("data");
    let initdb = installation.program("initdb");
    let output = account
        .command(&initdb)
        .envs(crate::nameless::preload(account)?.map(|library| ("LD_PRELOAD", library)))
        .args(["--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"])
        .args(["--auth-local=trust", "--auth-host=scram-sha-256"])
        .args(flags)
        .arg(&fresh)
        .output()
        .on("run", &initdb)?;
    if !output.status.success() {
        return Err(Error::Start(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }

    let partial = target.with_extension("partial");
    remove_tree(&partial)?;
    copy_tree(&fresh, &partial)?;
    for entry in WalkDir::new(&partial) {
        flush(entry.on("read", &partial)?.path())?;
    }
    fs::rename(&partial, target).on("create", target)?;
    target.parent().map_or(Ok(()), flush)
}

pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    DirBuilder::new().mode(0o700).create(to).on("create", to)?;
    for entry in fs::read_dir(from).on("read", from)? {
        let entry = entry.on("read", from)?;
        let (kind, target) = (entry.file_type().on("read", from)?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), &target).on("write", &target)?;
        }
    }
    Ok(())
}

pub(crate) fn remove_tree(tree: &Path) -> Result<()> {
    match fs::remove_dir_all(tree) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.on("remove", tree),
    }
}

/// Opens a file that only we can read, for reading and appending.
pub(crate) fn private_file(path: &Path) -> Result<File> {
    File::options().create(true).read(true).append(true).mode(0o600).open(path).on("open", path)
}

fn flush(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).on("write", path)
}
