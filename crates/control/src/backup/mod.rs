//! Backups of the embedded database, and what makes any restore safe.
//!
//! A backup is a folder: a dump, the signing key, and a manifest with their hashes, which is written last.

mod catch_up;
mod restore;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use partywall_embedded::{Installation, Options, Server};
use partywall_store::KeyRing;
use partywall_tenancy::Variant;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

pub use self::catch_up::{Restored, record};
pub use self::restore::restore;
use crate::DataDir;
use crate::upkeep::Admin;

const VERSION: u32 = 1;
const MANIFEST: &str = "backup.json";
const DUMP: &str = "database.dump";
const KEY: &str = "signing.key";
/// The horizon where none was declared, or the declaration was that no backups are taken.
const DEFAULT_DAYS: i32 = 30;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    taken_at: Timestamp,
    postgres: u32,
    variant: Variant,
    /// In hexadecimal, by file.
    sha256: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Backup {
    pub path: PathBuf,
    pub taken_at: Timestamp,
    /// For how long backups are declared to be kept, which the erasure horizon includes.
    pub backup_days: i32,
}

/// Writes the new folder `to` while the control plane on `folder` serves.
pub async fn back_up(folder: &DataDir, signing_key: &Path, to: &Path) -> Result<Backup> {
    const REGISTER: &str = "
        WITH noted AS (
            INSERT INTO retention.backups VALUES ('platform', $1) ON CONFLICT (tenant_id, path) DO UPDATE SET taken_at = now()
        )
        UPDATE retention.substrate SET backup_days = coalesce(nullif(backup_days, 0), $2) WHERE tenant_id = 'platform'
        RETURNING now(), backup_days, (SELECT variant FROM tenancy.installation)";
    let postgres = Server::pinned_major(folder.cluster())?.with_context(|| {
        format!(
            "{} holds no embedded database; back up your own PostgreSQL with its own tools",
            folder.data_dir.display()
        )
    })?;
    let url = folder
        .contact()
        .await?
        .database_url
        .context("the control plane was started without an administrator's database URL")?;
    KeyRing::open(signing_key).context("name the control plane's key with --signing-key")?;
    let pg_dump = installation(postgres).await?.program("pg_dump");
    let path = std::path::absolute(to)?;
    (path.parent().map_or(Ok(()), std::fs::create_dir_all))
        .and_then(|()| DirBuilder::new().mode(0o700).create(&path))
        .with_context(|| format!("cannot create the new folder {}", to.display()))?;
    let write = async {
        // Before the dump, so that one which is cut off still counts for erasure.
        let client = Admin::new(&url)?.superuser("a backup").await?;
        let row = client.query_one(REGISTER, &[&path.to_string_lossy(), &DEFAULT_DAYS]).await?;
        run(Command::new(pg_dump)
            .args(["--format=custom", "--dbname", &url, "--file"])
            .arg(path.join(DUMP)))
        .await?;
        fs::copy(signing_key, path.join(KEY))?;
        let sha256 = [DUMP, KEY].map(|name| Ok((name.to_owned(), sha256(&path.join(name))?)));
        let (taken_at, variant) = (row.try_get(0)?, row.try_get::<_, &str>(2)?.parse()?);
        let manifest = Manifest {
            version: VERSION,
            taken_at,
            postgres,
            variant,
            sha256: sha256.into_iter().collect::<Result<_>>()?,
        };
        fs::write(path.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        for name in [DUMP, KEY, MANIFEST, ".", ".."] {
            File::open(path.join(name))?.sync_all()?;
        }
        Ok(Backup { path: path.clone(), taken_at, backup_days: row.try_get(1)? })
    };
    write.await.inspect_err(|_: &anyhow::Error| drop(fs::remove_dir_all(&path)))
}

impl Manifest {
    /// Fails unless every file of the backup is as it was written.
    fn read(backup: &Path) -> Result<Self> {
        let path = backup.join(MANIFEST);
        let text = fs::read(&path).with_context(|| {
            format!("{} is not a complete backup: cannot read {MANIFEST}", backup.display())
        })?;
        let manifest: Self = serde_json::from_slice(&text)
            .with_context(|| format!("{} is damaged", path.display()))?;
        ensure!(
            manifest.version == VERSION,
            "{} is from another version of partywall",
            backup.display()
        );
        for name in [DUMP, KEY] {
            let file = backup.join(name);
            ensure!(
                manifest.sha256.get(name) == Some(&sha256(&file)?),
                "{} is damaged: its hash differs",
                file.display()
            );
        }
        Ok(manifest)
    }
}

fn sha256(path: &Path) -> Result<String> {
    let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut context, mut buffer) =
        (aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            read => context.update(&buffer[..read]),
        }
    }
}

async fn installation(major: u32) -> Result<Installation> {
    Ok(Installation::find(&Options { major: Some(major), ..Options::default() }).await?)
}

async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
