//! Whether a retained backup can restore a deleted tenant.
//!
//! Any backup from before the deletion can, even one from before the tenant, by replaying the archived WAL.
//! A later one copies the dead bytes, so only those from after the scrub are clear.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use tokio::process::Command;
use tokio_postgres::Client;

use super::{Kind, Place, Point};

const NAME: &str = "backups";

/// `oldest` is the operator's word on when the oldest backup began.
pub(super) async fn examine(
    client: &Client,
    scrub: Option<&Point>,
    oldest: Option<Timestamp>,
) -> Result<Vec<Place>> {
    const EARLIER: &str =
        "SELECT earlier_backups_until FROM retention.substrate WHERE tenant_id = 'platform'";
    let mut places = vec![as_declared(client, scrub, oldest).await?];
    if let Some(due) = client.query_one_scalar::<Option<Timestamp>, _>(EARLIER, &[]).await? {
        let detail = "they were declared before; once none is left, repeat `partywall retention backups` with --earlier-gone";
        let until = Some(due).filter(|due| *due > Timestamp::now());
        places.push(match by_word(scrub, oldest) {
            Ok(word) => Place::clear(Kind::Backups, "earlier backups", word),
            Err(_) => Place { until, ..Place::holding(Kind::Backups, "earlier backups", detail) },
        });
    }
    Ok(places)
}

/// What `partywall backup` and `restore` have left on this machine. A copy elsewhere is among the declared backups.
pub(super) async fn of_our_own(
    client: &Client,
    tenant: &partywall_tenancy::TenantId,
) -> Result<Vec<Place>> {
    const SQL: &str = "
        SELECT path FROM retention.backups b, retention.erasures e
        WHERE e.tenant_id = $1 AND (is_cluster OR taken_at < deleted_at) ORDER BY 1";
    let paths = client.query_scalar::<String, _>(SQL, &[&tenant.as_str()]).await?;
    let left = paths.into_iter().filter(|path| std::fs::exists(path).unwrap_or(true));
    Ok(left.map(|path| Place::holding(Kind::Backups, "backup", format!("remove {path}"))).collect())
}

/// The operator's word that every backup is later than the scrub, or why it does not count.
fn by_word(scrub: Option<&Point>, oldest: Option<Timestamp>) -> Result<String, String> {
    let scrub =
        scrub.ok_or("each one from before the scrub holds the tenant's rows, live or deleted")?;
    match oldest {
        None => Err(
            "partywall cannot list them; once all are later than the scrub, give --oldest-backup"
                .into(),
        ),
        Some(oldest) if oldest > Timestamp::now() => {
            Err(format!("--oldest-backup {oldest} is in the future"))
        }
        Some(oldest) if oldest <= scrub.at => Err(format!(
            "the oldest began at {oldest}, which is not after the scrub at {}",
            scrub.at
        )),
        Some(oldest) => Ok(format!("the operator states that the oldest began at {oldest}")),
    }
}

async fn as_declared(
    client: &Client,
    scrub: Option<&Point>,
    oldest: Option<Timestamp>,
) -> Result<Place> {
    const SQL: &str = "
        SELECT backup_days, pgbackrest_stanza, pgbackrest_config, current_setting('archive_mode') <> 'off',
               (SELECT system_identifier FROM pg_control_system())
        FROM retention.substrate WHERE tenant_id = 'platform'";
    let row = client.query_one(SQL, &[]).await?;
    let clear = |detail: String| Place::clear(Kind::Backups, NAME, detail);
    let unknown = |detail: &str| Place::holding(Kind::Backups, NAME, detail);
    let Some(days) = row.try_get::<_, Option<i32>>(0)? else {
        return Ok(unknown("not declared; run `partywall retention backups`"));
    };
    let kept = SignedDuration::from_hours(24 * i64::from(days));
    let due = scrub.map(|scrub| scrub.at.checked_add(kept)).transpose()?;
    let holding = |detail: String| match due {
        None => unknown(&format!("{detail}; the declared {days} days start at the scrub")),
        Some(due) if due > Timestamp::now() => Place { until: Some(due), ..unknown(&detail) },
        Some(_) => unknown(&format!("{detail}; the declared {days} days have passed")),
    };
    Ok(match row.try_get::<_, Option<&str>>(1)? {
        Some(stanza) => {
            let system = row.try_get::<_, i64>(4)?.cast_unsigned();
            match list(stanza, row.try_get(2)?).await.and_then(|it| it.holders(system, scrub)) {
                Ok(held) if held.is_empty() => {
                    clear("pgBackRest keeps nothing from before the scrub".into())
                }
                Ok(held) => holding(format!("pgBackRest keeps {}", held.join(", "))),
                Err(error) => holding(format!("not examined: {error:#}")),
            }
        }
        None if days == 0 && row.try_get(3)? => {
            unknown("none are declared, but the server archives its WAL")
        }
        None if days == 0 => clear("the operator declares that none are taken".into()),
        None => by_word(scrub, oldest).map_or_else(holding, clear),
    })
}

async fn list(stanza: &str, config: Option<&str>) -> Result<Stanza> {
    let mut command = Command::new("pgbackrest");
    command.args(config.map(|path| format!("--config={path}")));
    command.args([&format!("--stanza={stanza}"), "--output=json", "info"]);
    let output = command
        .stdin(std::process::Stdio::null())
        .output()
        .await
        .context("cannot run pgbackrest")?;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() {
        &output.stdout
    } else {
        &output.stderr
    });
    ensure!(output.status.success(), "pgbackrest failed: {}", said.trim());
    let stanzas: Vec<Stanza> =
        serde_json::from_slice(&output.stdout).context("cannot read pgBackRest's list")?;
    stanzas.into_iter().next().context("pgBackRest lists no such stanza")
}

/// The parts of `pgbackrest info` that matter here.
#[derive(Deserialize)]
struct Stanza {
    repo: Vec<Repository>,
    db: Vec<Database>,
    backup: Vec<Backup>,
    archive: Vec<Archive>,
}

#[derive(Deserialize)]
struct Repository {
    status: Status,
}

#[derive(Deserialize)]
struct Status {
    code: u32,
    message: String,
}

/// One cluster in a repository's history. An upgrade makes a new one, with a WAL of its own.
#[derive(Deserialize)]
struct Database {
    #[serde(flatten)]
    key: DatabaseKey,
    #[serde(rename = "system-id")]
    system: u64,
}

#[derive(Deserialize, PartialEq)]
struct DatabaseKey {
    id: u32,
    #[serde(rename = "repo-key")]
    repository: u32,
}

#[derive(Deserialize)]
struct Backup {
    label: String,
    database: DatabaseKey,
    timestamp: Start<i64>,
    archive: Start<Option<String>>,
}

#[derive(Deserialize)]
struct Start<T> {
    start: T,
}

#[derive(Deserialize)]
struct Archive {
    database: DatabaseKey,
    min: Option<String>,
}

impl Stanza {
    fn holders(&self, system: u64, scrub: Option<&Point>) -> Result<Vec<String>> {
        // 2 is a repository that was read, and has no backup yet.
        let unread = self.repo.iter().filter(|it| ![0, 2].contains(&it.status.code));
        let unread = unread.map(|it| &it.status.message).join(", ");
        ensure!(unread.is_empty(), "pgBackRest cannot read a repository: {unread}");
        ensure!(
            self.db.iter().any(|it| it.system == system),
            "the stanza belongs to another cluster"
        );

        let is_ours =
            |key: &DatabaseKey| self.db.iter().any(|it| it.key == *key && it.system == system);
        // The first eight digits are the timeline. Positions rise across timelines.
        let is_early =
            |segment: &str| scrub.is_none_or(|it| segment.get(8..) <= it.segment.get(8..));
        let backups = self.backup.iter().filter(|backup| match &backup.archive.start {
            Some(segment) if is_ours(&backup.database) => is_early(segment),
            _ => scrub.is_none_or(|it| backup.timestamp.start <= it.at.as_second()),
        });
        let archives = self.archive.iter().filter_map(|archive| {
            archive.min.as_ref().filter(|first| !is_ours(&archive.database) || is_early(first))
        });
        let backups = backups.map(|backup| format!("the backup {}", backup.label));
        Ok(backups.chain(archives.map(|first| format!("WAL from {first}"))).collect())
    }
}
