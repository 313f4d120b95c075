//! Builds a new cluster from a backup beside the old one, and only then puts it in that one's place.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use partywall_embedded::{Server, Settings};
use partywall_store::{Endpoint, KeyRing, connect};
use tokio::process::Command;

use super::catch_up::{Restored, catch_up};
use super::{DUMP, KEY, Manifest, installation, run};
use crate::DataDir;
use crate::database::{EMBEDDED_DATABASE, ROLES, apply};
use crate::upkeep::Admin;

/// No control plane may be running on `folder`. A signing key that is there stays, since it may have been rotated.
pub async fn restore(folder: &DataDir, signing_key: &Path, backup: &Path) -> Result<Restored> {
    let manifest = Manifest::read(backup)?;
    let _lock = folder.claim().await?;
    let cluster = std::path::absolute(folder.cluster())?;
    let (draft, aside) = (
        cluster.with_extension("restoring"),
        cluster.with_extension(format!("replaced-{}", Timestamp::now().as_millisecond())),
    );
    let _ = fs::remove_dir_all(&draft);
    let aside = cluster.exists().then_some(aside);
    let built = build(&manifest, backup, &draft, &cluster, aside.as_deref()).await;
    let mut restored =
        built.inspect_err(|_| drop(fs::remove_dir_all(&draft))).context("nothing was replaced")?;

    if !KeyRing::exists(signing_key) {
        fs::copy(backup.join(KEY), signing_key)
            .with_context(|| format!("cannot write {}", signing_key.display()))?;
        File::open(signing_key)?.sync_all()?;
    }
    aside.iter().try_for_each(|aside| fs::rename(&cluster, aside))?;
    fs::rename(&draft, &cluster)?;
    File::open(&folder.data_dir)?.sync_all()?;
    (restored.taken_at, restored.replaced) = (Some(manifest.taken_at), aside);
    Ok(restored)
}

async fn build(
    manifest: &Manifest,
    backup: &Path,
    draft: &Path,
    cluster: &Path,
    aside: Option<&Path>,
) -> Result<Restored> {
    const NOTE: &str =
        "INSERT INTO retention.backups VALUES ('platform', $1, $2, $3) ON CONFLICT DO NOTHING";
    let postgres = installation(manifest.postgres).await?;
    let server = Server::open(&postgres, draft, &Settings::default()).await?;
    let create = format!("CREATE DATABASE {EMBEDDED_DATABASE}");
    connect(&server.url("postgres", "postgres")).await?.batch_execute(&create).await?;
    let url = server.url("postgres", EMBEDDED_DATABASE);
    let mut client = Admin::new(&url)?.superuser("a restore").await?;
    client.batch_execute(ROLES).await?;
    run(Command::new(postgres.program("pg_restore"))
        .args(["--single-transaction", "--dbname", &url])
        .arg(backup.join(DUMP)))
    .await?;
    apply(&Endpoint::parse(&url)?, manifest.variant).await?;

    let earlier = async {
        let Some(major) = Server::pinned_major(cluster)? else { return Ok(None) };
        let server =
            Server::open(&installation(major).await?, cluster, &Settings::default()).await?;
        let client =
            Admin::new(&server.url("postgres", EMBEDDED_DATABASE))?.superuser("a restore").await?;
        Ok::<_, anyhow::Error>(Some((client, server)))
    };
    let earlier = earlier.await.inspect_err(|error| {
        tracing::warn!("cannot read the database that is replaced: {error:#}")
    });
    let earlier = earlier.ok().flatten();
    let restored = catch_up(&mut client, earlier.as_ref().map(|(client, _)| client)).await?;
    let copies = [
        Some((std::path::absolute(backup)?, manifest.taken_at, false)),
        aside.map(|it| (it.into(), Timestamp::now(), true)),
    ];
    for (path, taken_at, is_cluster) in copies.into_iter().flatten() {
        client.execute(NOTE, &[&path.to_string_lossy(), &taken_at, &is_cluster]).await?;
    }
    client.batch_execute("ANALYZE").await?;
    for server in earlier.map(|(_, server)| server).into_iter().chain([server]) {
        server.stop().await;
    }
    Ok(restored)
}
