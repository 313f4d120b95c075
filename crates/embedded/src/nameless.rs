//! Lets `initdb` run under a uid that has no passwd entry. The server itself needs none.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::account::Account;
use crate::cache;
use crate::error::{OnPath, Result};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nameless.so"));

/// The library that makes an entry up, if `account` needs it. It goes in the cache, since the
/// temporary folder may forbid running what it holds.
pub(crate) fn preload(account: Account) -> Result<Option<PathBuf>> {
    if !cfg!(target_os = "linux") || !account.is_nameless() {
        return Ok(None);
    }
    let cache = cache::folder()?;
    let path = cache.join("nameless.so");
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(&cache)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o755))?;
        file.persist(&path).map_err(|failure| failure.error)
    };
    write().on("write", &path)?;
    Ok(Some(path))
}
