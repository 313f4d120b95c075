//! The control plane's own job: it removes rows that are older than their dataset's rule.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use partywall_tenancy::PLATFORM;
use partywall_tenancy::TenantId;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::event_ids;
use super::removal::Removal;
use crate::gate::Pace;
use crate::record::column;
use crate::{Dataset, Error, Operator, Result};

const LOOK_AGAIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize, ToSchema)]
pub(super) struct Expired {
    /// A graph counts as one, with all that belongs to it.
    removed: u64,
    /// Tenants left for the next run, such as one that is moving.
    postponed: Vec<TenantId>,
}

/// Runs the expiry every six hours, on whichever replica first finds it due. It never returns.
pub(crate) async fn keep_expiring(operator: Operator) {
    const CLAIM: &str = "
        UPDATE retention.substrate SET expired_at = now()
        WHERE tenant_id = $1 AND expired_at < now() - interval '6 hours' RETURNING 1";
    loop {
        let run = async {
            if !operator.pool().query(PLATFORM, CLAIM, &[]).await?.is_empty() {
                let Expired { removed, postponed } = expire(&operator).await?;
                tracing::info!(removed, postponed = postponed.len(), "expired old rows");
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = run.await {
            tracing::warn!("cannot expire old rows: {error}");
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

pub(super) async fn expire(operator: &Operator) -> Result<Expired> {
    const TENANTS: &str = "SELECT tenant_id, now() FROM tenancy.tenants WHERE tenant_id > $2 ORDER BY tenant_id LIMIT 1000";
    let (mut expired, mut after, mut pace) = (Expired::default(), String::new(), None);
    loop {
        let rows = operator.pool().query(PLATFORM, TENANTS, &[&after]).await?;
        if rows.is_empty() {
            return Ok(expired);
        }
        for row in rows {
            let tenant: TenantId = column(&row, "tenant_id")?;
            after = tenant.to_string();
            let now = column(&row, "now")?;
            if let Err(error) =
                expire_tenant(operator, &tenant, now, &mut pace, &mut expired.removed).await
            {
                tracing::warn!(%tenant, "postponed the expiry of its rows: {error}");
                expired.postponed.push(tenant);
            }
        }
    }
}

/// Adds each batch to `removed` as it is committed, since a later one may fail.
async fn expire_tenant(
    operator: &Operator,
    tenant: &TenantId,
    now: Timestamp,
    pace: &mut Option<Pace>,
    removed: &mut u64,
) -> Result<()> {
    for rule in operator.horizon(Some(tenant)).await?.datasets {
        let kept = SignedDuration::from_hours(24 * i64::from(rule.retention_days));
        let before = now.checked_sub(kept).map_err(Error::internal)?;
        let dataset = rule.dataset.parse().map_err(Error::internal)?;
        let mut removal = Removal::new(operator, tenant, dataset, before).after(pace.take());
        while let Some((identifiers, transaction)) = removal.next().await? {
            let detail = json!({"removed": identifiers.len(), "days": rule.retention_days});
            operator.record(transaction, "retention.expire", &rule.dataset, detail).await?;
            *removed += identifiers.len() as u64;
        }
        let pace = pace.insert(removal.into_pace());
        if dataset == Dataset::Events {
            event_ids::forget(operator, tenant, pace).await?;
        }
    }
    Ok(())
}
