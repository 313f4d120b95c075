//! The data folder. It holds the embedded database, the signing key, and the way to the operator's listener.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const LOCK: &str = "serve.lock";
const CONTACT: &str = "operator.json";
const TOKEN: &str = "operator.token";
const RETRY: Duration = Duration::from_millis(25);
/// How long a process that was just killed may take to let go of the folder.
const CLAIM_PATIENCE: Duration = Duration::from_secs(3);
const START_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, clap::Args)]
pub struct DataDir {
    /// The control plane's data folder
    #[arg(long, env = "PARTYWALL_DATA_DIR", value_name = "DIR", default_value = "partywall-data")]
    pub data_dir: PathBuf,
}

/// Where a running control plane can be reached. It is written once it is ready.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contact {
    pub(crate) version: u32,
    /// The tenants' listener.
    pub url: String,
    /// The operator's listener, on loopback.
    pub operator_url: String,
    pub operator_token: String,
    /// The database as its administrator, for moves, exports and erasure.
    pub database_url: Option<String>,
}

impl Contact {
    pub(crate) const VERSION: u32 = 1;
}

impl DataDir {
    /// Where the signing key is, unless `--signing-key` says otherwise.
    pub fn signing_key(&self) -> PathBuf {
        self.data_dir.join("signing.key")
    }

    /// The embedded database's own folder.
    pub(crate) fn cluster(&self) -> PathBuf {
        self.data_dir.join("postgres")
    }

    /// Creates the folder, and keeps every other `serve` out of it while the file is open.
    pub(crate) async fn claim(&self) -> Result<File> {
        let folder = self.data_dir.display();
        // Others may pass through, because under root PostgreSQL runs as another user. Each file is private.
        let created = DirBuilder::new().recursive(true).mode(0o711).create(&self.data_dir);
        created.with_context(|| format!("cannot create {folder}"))?;
        let lock = File::create(self.data_dir.join(LOCK))
            .with_context(|| format!("cannot write in {folder}"))?;
        let deadline = Instant::now() + CLAIM_PATIENCE;
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if Instant::now() < deadline => {
                    tokio::time::sleep(RETRY).await
                }
                TryLockError::WouldBlock => {
                    bail!("{folder} is in use by another `partywall serve`")
                }
                TryLockError::Error(error) => {
                    return Err(error).context(format!("cannot lock {folder}"));
                }
            }
        }
        self.withdraw();
        Ok(lock)
    }

    /// The operator's credential, which is made at the first start and kept.
    pub(crate) fn operator_token(&self) -> Result<String> {
        match fs::read_to_string(self.data_dir.join(TOKEN)) {
            Ok(token) => Ok(token.trim().to_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let token = hex::encode(rand::random::<[u8; 32]>());
                self.write_private(TOKEN, token.as_bytes()).map(|()| token)
            }
            Err(error) => {
                Err(error).context(format!("cannot read {}", self.data_dir.join(TOKEN).display()))
            }
        }
    }

    pub(crate) fn announce(&self, contact: &Contact) -> Result<()> {
        self.write_private(CONTACT, &serde_json::to_vec_pretty(contact)?)
    }

    pub(crate) fn withdraw(&self) {
        let _ = fs::remove_file(self.data_dir.join(CONTACT));
    }

    /// How to reach the control plane that runs on this folder. Waits for one that is starting.
    pub async fn contact(&self) -> Result<Contact> {
        let (path, deadline) = (self.data_dir.join(CONTACT), Instant::now() + START_PATIENCE);
        loop {
            // Asked first: after `kill -9` the file stays, and its port may be somebody else's.
            let folder = self.data_dir.display();
            ensure!(
                self.is_claimed()?,
                "no control plane is running on {folder}; start `partywall serve --data-dir {folder}`"
            );
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && Instant::now() < deadline => {
                    tokio::time::sleep(RETRY).await;
                }
                text => {
                    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
                    let contact = serde_json::from_slice::<Contact>(&text)
                        .ok()
                        .filter(|it| it.version == Contact::VERSION);
                    return contact.with_context(|| {
                        format!("{} is from another version of partywall", path.display())
                    });
                }
            }
        }
    }

    fn is_claimed(&self) -> Result<bool> {
        match File::open(self.data_dir.join(LOCK)) {
            Ok(lock) => Ok(lock.try_lock_shared().is_err()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).context(format!("cannot open {}", self.data_dir.display())),
        }
    }

    fn write_private(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.data_dir.join(name);
        let write = || -> std::io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.data_dir)?;
            draft.write_all(content)?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
