//! Offboarding, and the check that nothing can bring a deleted tenant back.

mod backups;
mod cells;
mod offboard;
mod places;
mod scrub;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Json;
use tokio_postgres::{Client, Row};
use utoipa::ToSchema;

pub use self::offboard::offboard;
pub use self::places::{Kind, Place};
pub use self::scrub::clear_statistics;
use crate::states::TenantPresence;
use crate::upkeep::{Admin, Inventory, presence};

const DEAD_BYTES: &str = "dead bytes";
const PURPOSE: &str = "reading the planner's statistics";

/// The record of an offboarded tenant, with what the last verification found.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Erasure {
    pub tenant_id: TenantId,
    pub policy_reference: String,
    #[schema(value_type = String, format = DateTime)]
    pub deleted_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub verified_at: Option<Timestamp>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Findings {
    pub verdict: Verdict,
    /// When the last place that holds it is due to be clear. Null if it is erased, or if any of them has no date.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub recoverable_until: Option<Timestamp>,
    /// When dead bytes were cleared from the files. Null unless that ran in every cell that had the tenant.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub scrubbed_at: Option<Timestamp>,
    pub places: Vec<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ErasureVerdict)]
pub enum Verdict {
    #[default]
    Deleted,
    /// No query and no restore can bring it back, and the database's files no longer hold it.
    Erased,
}

impl Erasure {
    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        let findings: Option<Json<Findings>> = row.try_get("findings")?;
        Ok(Self {
            tenant_id: row.try_get::<_, &str>("tenant_id")?.parse()?,
            policy_reference: row.try_get("policy_reference")?,
            deleted_at: row.try_get("deleted_at")?,
            verified_at: row.try_get("verified_at")?,
            findings: findings.map(|it| it.0.reconsidered()).unwrap_or_default(),
        })
    }
}

impl Findings {
    fn of(places: Vec<Place>, scrubbed_at: Option<Timestamp>) -> Self {
        let ends: Vec<_> = places.iter().filter(|it| !it.clear).map(|it| it.until).collect();
        Self {
            verdict: if ends.is_empty() { Verdict::Erased } else { Verdict::Deleted },
            recoverable_until: ends
                .into_iter()
                .collect::<Option<Vec<_>>>()
                .into_iter()
                .flatten()
                .max(),
            scrubbed_at,
            places,
        }
    }

    /// Version 0.1.0 stored verdicts that left dead bytes out.
    fn reconsidered(mut self) -> Self {
        if self.places.iter().all(|place| place.name != DEAD_BYTES) {
            let detail = "not examined; run `partywall erasure verify` again";
            self.places.push(Place::holding(Kind::Derived, DEAD_BYTES, detail));
        }
        Self::of(self.places, self.scrubbed_at)
    }
}

/// How to verify.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Verification {
    /// Clear dead bytes from the files, once, as "erased" needs. This rewrites every table, and stops all tenants meanwhile
    #[arg(long)]
    pub scrub: bool,
    /// For backups that partywall cannot list: your word on when the oldest began, in RFC 3339
    #[arg(long, value_name = "TIME")]
    pub oldest_backup: Option<Timestamp>,
}

/// Looks everywhere that the offboarded tenant has been, and records what it finds.
/// `fleet` names the fleet's other cells, if they are known, and `cell` gives the database of one.
pub async fn verify(
    home: &Admin,
    tenant: &TenantId,
    how: &Verification,
    fleet: Option<&[&str]>,
    cell: impl AsyncFn(&str) -> Result<Admin>,
) -> Result<Erasure> {
    const RECORD: &str = "UPDATE retention.erasures SET verified_at = now(), findings = $2 WHERE tenant_id = $1 RETURNING *";
    let client = home.superuser(PURPOSE).await?;
    let state = presence(&client, tenant).await?;
    ensure!(
        state == Some(TenantPresence::Deleted),
        "`{tenant}` has not been offboarded from this cell"
    );
    let (mut places, mut scrubbed_at) = examine(&client, tenant, how).await?;
    for (found, scrubbed) in cells::examine_others(&client, tenant, how, fleet, cell).await? {
        places.extend(found);
        scrubbed_at = scrubbed_at.zip(scrubbed).map(|(one, other)| one.max(other));
    }
    let findings = Findings::of(places, scrubbed_at);
    Erasure::from_row(&client.query_one(RECORD, &[&tenant.as_str(), &Json(findings)]).await?)
}

/// The places of one cell, and when it was scrubbed.
async fn examine(
    client: &Client,
    tenant: &TenantId,
    how: &Verification,
) -> Result<(Vec<Place>, Option<Timestamp>)> {
    let inventory = Inventory::read(client).await?;
    clear_statistics(client, &inventory, tenant).await?;
    let Record { cleared, mut scrubbed } = Record::read(client, tenant).await?;
    let scrubs = how.scrub && scrubbed.is_none();
    if scrubs {
        scrub::await_readers(client, tenant, cleared.at).await?;
    }
    let erasable = inventory.erasable();
    let mut places = places::in_database(client, &erasable, tenant, &cleared).await?;
    let is_readable = places.iter().any(|place| !place.clear);
    if is_readable {
        // Removing what was found leaves dead bytes again.
        scrub::forget(client, tenant).await?;
        scrubbed = None;
    } else if scrubs {
        scrub::scrub(client, &inventory, tenant).await?;
        scrubbed = Record::read(client, tenant).await?.scrubbed;
    }
    places.push(match &scrubbed {
        Some(scrub) => {
            Place::clear(Kind::Derived, DEAD_BYTES, format!("scrubbed at {:.0}", scrub.at))
        }
        None => {
            let first = if is_readable { "clear the places above, and " } else { "" };
            let detail = format!(
                "they stay in the table and WAL files; {first}run `partywall erasure verify {tenant} --scrub`"
            );
            Place::holding(Kind::Derived, DEAD_BYTES, detail)
        }
    });
    places.push(places::replicas(client, &erasable, scrubbed.as_ref().unwrap_or(&cleared)).await?);
    places.extend(places::export_files(client, tenant).await?);
    places.extend(backups::of_our_own(client, tenant).await?);
    places.extend(backups::examine(client, scrubbed.as_ref(), how.oldest_backup).await?);
    Ok((places, scrubbed.map(|scrub| scrub.at)))
}

/// A point in a database's history.
struct Point {
    at: Timestamp,
    lsn: String,
    /// The name of the WAL segment that it is in.
    segment: String,
}

/// What one cell knows of deleting the tenant.
struct Record {
    /// From here on no query finds it.
    cleared: Point,
    /// From here on no file holds it.
    scrubbed: Option<Point>,
}

impl Record {
    async fn read(client: &Client, tenant: &TenantId) -> Result<Self> {
        const SQL: &str = "
            SELECT cleared_at, cleared_lsn::text, pg_walfile_name(cleared_lsn),
                   scrubbed_at, scrubbed_lsn::text, pg_walfile_name(scrubbed_lsn)
            FROM retention.erasures WHERE tenant_id = $1";
        let row = client.query_opt(SQL, &[&tenant.as_str()]).await?;
        let row = row.context("it has no record of deleting the tenant")?;
        let point = |first: usize| -> Result<Option<Point>> {
            let Some(lsn) = row.try_get(first + 1)? else { return Ok(None) };
            Ok(Some(Point { at: row.try_get(first)?, lsn, segment: row.try_get(first + 2)? }))
        };
        let cleared = point(0)?.context("the tenant's rows are being deleted there")?;
        Ok(Self { cleared, scrubbed: point(3)? })
    }
}
