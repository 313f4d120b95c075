//! What a plane is started from, and started again from.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::must;

/// A program, its settings and a working folder. A change takes effect at the next start.
pub struct Home {
    pub listen: String,
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// Arguments of `ulimit`.
    pub limits: Option<&'static str>,
    program: Command,
    folder: TempDir,
}

/// A temporary folder that PostgreSQL can pass through. Under root it runs as another user.
pub fn folder_in(parent: &Path) -> Result<TempDir> {
    let mut folder = tempfile::Builder::new();
    folder.prefix("partywall-").permissions(Permissions::from_mode(0o711));
    folder.tempdir_in(parent).context("cannot create a temporary folder")
}

impl Home {
    /// `program` runs the binary, and may have an environment of its own. The folder is made in `parent`.
    pub fn new(program: Command, parent: &Path, args: &[impl ToString]) -> Result<Self> {
        Ok(Self {
            listen: "127.0.0.1:0".into(),
            args: args.iter().map(ToString::to_string).collect(),
            env: Vec::new(),
            limits: None,
            program,
            folder: folder_in(parent)?,
        })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file in the working folder that only we can read, and gives its path.
    pub fn file(&self, name: &str, content: &str) -> String {
        must(self.try_file(name, content))
    }

    pub fn try_file(&self, name: &str, content: &str) -> Result<String> {
        let (path, mut options) = (self.folder.path().join(name), std::fs::File::options());
        let mut file = options.create(true).write(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(content.as_bytes())?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// The value that `args` give this flag.
    pub fn value_of(&self, flag: &str) -> Option<&str> {
        self.args.iter().skip_while(|arg| *arg != flag).nth(1).map(String::as_str)
    }

    /// `partywall SUBCOMMAND`, with every setting.
    pub(crate) fn command(&self, subcommand: &str) -> Command {
        let mut command = match self.limits {
            None => Command::new(self.program.get_program()),
            Some(limits) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &format!(r#"ulimit {limits} && exec "$0" "$@""#)]);
                shell.arg(self.program.get_program());
                shell
            }
        };
        for (name, value) in self.program.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.envs(self.env.clone()).current_dir(&self.folder).args(self.program.get_args());
        command.arg(subcommand).arg("--data-dir").arg(self.data_dir()).args(&self.args);
        if self.value_of("--listen").is_none() {
            command.args(["--listen", &self.listen]);
        }
        command
    }
}
