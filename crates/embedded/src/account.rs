//! The system account that PostgreSQL runs as. It refuses to run as root.

use std::os::unix::fs::{MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{User, geteuid};
use walkdir::WalkDir;

use crate::error::{OnPath, Result};

/// The usual id of `nobody`.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Account {
    Ours,
    /// We are root, and children drop to these ids.
    Other {
        uid: u32,
        gid: u32,
    },
}

impl Account {
    /// A scratch server runs other people's SQL, so it gets an account that owns nothing.
    pub(crate) fn for_scratch() -> Self {
        Self::first_of(&["nobody"])
    }

    pub(crate) fn for_data(data: &Path) -> Self {
        match data.metadata() {
            Ok(found) if geteuid().is_root() && found.uid() != 0 => {
                Self::Other { uid: found.uid(), gid: found.gid() }
            }
            _ => Self::first_of(&["partywall", "postgres", "nobody"]),
        }
    }

    fn first_of(names: &[&str]) -> Self {
        if !geteuid().is_root() {
            return Self::Ours;
        }
        let user = names.iter().find_map(|name| User::from_name(name).ok().flatten());
        let (uid, gid) =
            user.map_or((NOBODY, NOBODY), |user| (user.uid.as_raw(), user.gid.as_raw()));
        Self::Other { uid, gid }
    }

    /// Whether the system has no entry for it, as in a container that is given any uid.
    pub(crate) fn is_nameless(self) -> bool {
        let uid = match self {
            Self::Ours => geteuid(),
            Self::Other { uid, .. } => uid.into(),
        };
        !matches!(User::from_uid(uid), Ok(Some(_)))
    }

    /// A command that sees none of our environment, which holds secrets and `PG…` settings.
    pub(crate) fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs([("LC_ALL", "C"), ("TZ", "UTC"), ("PATH", "/usr/bin:/bin")]);
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.current_dir("/").stdin(Stdio::null());
        if let Self::Other { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Hands a tree over. Contents go first, so that the account cannot swap them meanwhile.
    pub(crate) fn give(self, tree: &Path) -> Result<()> {
        let Self::Other { uid, gid } = self else { return Ok(()) };
        for entry in WalkDir::new(tree).contents_first(true) {
            let entry = entry.on("read", tree)?;
            lchown(entry.path(), Some(uid), Some(gid)).on("change the owner of", entry.path())?;
        }
        Ok(())
    }

    /// The outermost folder, from `/` down to `folder`, that this account may not enter.
    pub(crate) fn barrier(self, folder: &Path) -> Option<PathBuf> {
        let Self::Other { uid, gid } = self else { return None };
        let closed = |path: &&Path| {
            path.metadata().is_ok_and(|found| {
                let search = match (found.uid() == uid, found.gid() == gid) {
                    (true, _) => 0o100,
                    (false, true) => 0o010,
                    (false, false) => 0o001,
                };
                found.mode() & search == 0
            })
        };
        folder.canonicalize().ok()?.ancestors().filter(closed).last().map(Path::to_owned)
    }
}
