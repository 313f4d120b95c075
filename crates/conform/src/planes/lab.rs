//! The program under test, and a temporary folder for all that it writes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use partywall_embedded::{Installation, Options};
use partywall_harness::{Home, Process, folder_in};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Finished, Host};

pub struct Lab {
    program: PathBuf,
    /// Our own binary, whose `conform --dial` reaches into a namespace.
    pub(super) dialler: PathBuf,
    offline: bool,
    postgres: OnceCell<Installation>,
    files: AtomicU32,
    folder: TempDir,
}

impl Lab {
    /// `own` is a `partywall`, which is also what is tested unless `program` names another.
    pub fn new(own: &Path, program: Option<&Path>, offline: bool) -> Result<Self> {
        let program = std::path::absolute(program.unwrap_or(own))?;
        ensure!(program.is_file(), "there is no program at {}", program.display());
        Ok(Self {
            program,
            dialler: own.to_owned(),
            offline,
            postgres: OnceCell::new(),
            files: AtomicU32::new(1),
            folder: folder_in(&std::env::temp_dir())?,
        })
    }

    pub(crate) async fn postgres(&self) -> Result<&Installation> {
        let options = Options { offline: self.offline, ..Options::default() };
        Ok(self.postgres.get_or_try_init(|| Installation::find(&options)).await?)
    }

    /// A path that nothing has used yet.
    pub(crate) fn path(&self, name: &str) -> String {
        let number = self.files.fetch_add(1, Ordering::Relaxed);
        self.folder.path().join(format!("{number}-{name}")).to_string_lossy().into_owned()
    }

    /// Writes a new file that only we can read, and gives its path.
    pub fn write(&self, name: &str, content: impl ToString) -> Result<String> {
        let (path, draft) = (self.path(name), tempfile::NamedTempFile::new_in(&self.folder)?);
        std::fs::write(&draft, content.to_string())?;
        draft.persist(&path)?;
        Ok(path)
    }

    /// The program, without the user's settings: one of them could point it at a real database.
    fn command(&self, host: &Host) -> Command {
        let mut command = host.command(&self.program);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let is_setting =
                upper.starts_with("PARTYWALL_") && !upper.starts_with("PARTYWALL_POSTGRES");
            if is_setting || upper.starts_with("PG") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.folder).env("PARTYWALL_OFFLINE", "true");
        command
    }

    /// Where one more plane can run.
    pub(super) fn home(&self, host: &Host, args: &[impl ToString]) -> Result<Home> {
        Home::new(self.command(host), self.folder.path(), args)
    }

    /// Runs the program to its end.
    pub(crate) async fn run(&self, args: &[&str]) -> Result<Finished> {
        Process::run(self.command(&Host::Here).args(args)).await
    }
}
