//! Forgets the ids of removed events, once nobody may send those events again.
//!
//! An agent delivers in the order of its journal, and each report names the first event that the journal still has.
//! So it can repeat only what arrived between that event and its last report, however long it then stays away.
//! Forgetting an id never refuses an event: one that the receiver does not know is new.

use jiff::Timestamp;
use partywall_store::Param;
use partywall_tenancy::TenantId;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::removal::expect_no_move;
use crate::gate::Pace;
use crate::record::{Record, record};
use crate::{Operator, Result};

/// From the removal on, for senders that are no agent and so do not say what they hold.
const LEAST_DAYS: i32 = 30;
const BATCH: i64 = 4096;

/// `$2` is where the batch starts. A day's margin covers deliveries after a report, and a clock that was set back.
///
/// An agent may repeat all that came before its last report, if it names no first event or one that is unknown here.
const FORGET: &str = "
    WITH held AS MATERIALIZED (
        SELECT coalesce(range_agg(tstzrange(least(since, reported_at) - interval '1 day', reported_at + interval '1 day')), '{}') AS times
        FROM tenancy.data_planes, LATERAL (SELECT (report ->> 'first_event_id')::uuid AS id OFFSET 0) first, LATERAL (
            SELECT CASE WHEN first.id = $5 THEN reported_at ELSE coalesce(
                       (SELECT received_at FROM runtime.events WHERE tenant_id = $1 AND event_id = first.id),
                       (SELECT received_at FROM retention.removed_events WHERE tenant_id = $1 AND event_id = first.id),
                       'epoch') END AS since) found
        WHERE tenant_id = $1
    ), due AS MATERIALIZED (
        SELECT ctid AS place, removed_at FROM retention.removed_events
        WHERE tenant_id = $1 AND removed_at >= $2 AND removed_at < (SELECT now() - $3 * interval '1 day')
          AND NOT received_at <@ (SELECT times FROM held)
        ORDER BY removed_at LIMIT $4
    ), gone AS (
        DELETE FROM retention.removed_events WHERE ctid = ANY (ARRAY(SELECT place FROM due))
    )
    SELECT count(*) AS ids, max(removed_at) AS last FROM due";

record! { Forgotten { ids: i64, last: Option<crate::record::Time>, } }

pub(super) async fn forget(operator: &Operator, tenant: &TenantId, pace: &Pace) -> Result<()> {
    let mut from = Timestamp::UNIX_EPOCH;
    loop {
        let began = Instant::now();
        let mut transaction = operator.pool().begin(tenant.as_str()).await?;
        transaction.prefer_indexes().await?;
        let params: [&dyn Param; _] = [&from, &LEAST_DAYS, &BATCH, &Uuid::max()];
        let forgotten = Forgotten::found(&transaction.query(FORGET, &params).await?)?;
        expect_no_move(&mut transaction).await?;
        transaction.commit().await?;
        let rest = pace.charge(began.elapsed());
        let Some(last) = forgotten.last.filter(|_| forgotten.ids == BATCH) else { return Ok(()) };
        from = last.0;
        if let Some(end) = rest {
            sleep_until(end).await;
        }
    }
}
