//! Events that were delivered stay in their table for a while, in case the control plane is restored.
//!
//! Rows up to [`Totals::delivered`](super::Totals) are kept, and those after it are held.

use jiff::SignedDuration;
use rusqlite::{Connection, OptionalExtension};
use serde::Deserialize;
use uuid::Uuid;

use super::{Writing, Written};

/// For [`LinkReport::first_event_id`](partywall_tenancy::LinkReport::first_event_id).
pub(crate) fn first_event_id(db: &Connection) -> rusqlite::Result<Option<Uuid>> {
    #[derive(Deserialize)]
    struct Named {
        event_id: Uuid,
    }
    let mut first = db.prepare_cached("SELECT items FROM events ORDER BY position LIMIT 1")?;
    let Some(items) = first.query_row([], |row| row.get::<_, String>(0)).optional()? else {
        return Ok(Some(Uuid::max()));
    };
    let named = Named::deserialize(&mut serde_json::Deserializer::from_str(&items));
    Ok(named.ok().map(|it| it.event_id))
}

impl Writing<'_> {
    /// Drops the oldest kept row if it was delivered before `window` began, and says whether it did.
    fn drop_kept(&mut self, window: Option<SignedDuration>) -> rusqlite::Result<bool> {
        const SQL: &str = "
            DELETE FROM events WHERE position = (SELECT min(position) FROM events) AND position <= ?1
              AND (?2 IS NULL OR (SELECT delivered_at FROM deliveries WHERE last >= position ORDER BY last LIMIT 1) <= ?2)
            RETURNING count, octet_length(items)";
        let params = (self.totals.delivered, window.map(|it| self.now.as_second() - it.as_secs()));
        let dropped = self
            .db
            .prepare_cached(SQL)?
            .query_row(params, |row| Ok((row.get(0)?, row.get(1)?)))
            .optional()?;
        let (count, bytes): (i64, i64) = dropped.unwrap_or_default();
        (self.totals.kept, self.totals.kept_bytes) =
            (self.totals.kept - count, self.totals.kept_bytes - bytes);
        Ok(dropped.is_some())
    }

    /// Gives their room to what has yet to be delivered. On a full disk it takes a few rows at a time.
    pub(super) fn make_room(&mut self, limit: i64) -> rusqlite::Result<()> {
        let most = if self.totals.disk_full {
            (self.totals.kept_bytes - (1 << 20)).max(0)
        } else {
            limit - self.totals.used()
        };
        while self.totals.kept_bytes > most.max(0) && self.drop_kept(None)? {}
        Ok(())
    }

    /// Drops the rows older than `window`, or all if there is none, and gives how many.
    pub(crate) fn forget_kept(
        &mut self,
        window: Option<SignedDuration>,
        most: u32,
    ) -> Written<usize> {
        const SQL: &str = "DELETE FROM deliveries WHERE last < coalesce((SELECT min(position) FROM events), last + 1)";
        let mut dropped = 0;
        while dropped < most as usize && self.totals.kept > 0 && self.drop_kept(window)? {
            dropped += 1;
        }
        if dropped > 0 {
            self.execute(SQL, [])?;
        }
        Ok(dropped)
    }

    /// Moves held rows up to `last`, of this many events and bytes, among the kept ones.
    pub(super) fn keep(&mut self, last: i64, count: i64, bytes: i64) -> Written<()> {
        const SQL: &str = "INSERT INTO deliveries VALUES (?1, ?2) ON CONFLICT (delivered_at) DO UPDATE SET last = ?1";
        // By the minute, rounded up, so that a week is few rows.
        self.execute(SQL, (last, (self.now.as_second() / 60 + 1) * 60))?;
        let totals = &mut self.totals;
        (totals.delivered, totals.kept, totals.kept_bytes) =
            (last, totals.kept + count, totals.kept_bytes + bytes);
        Ok(())
    }

    /// Holds the kept events again, ahead of the others. Gives their number.
    pub(crate) fn hold_kept_again(&mut self) -> Written<i64> {
        self.execute("DELETE FROM deliveries", [])?;
        let totals = &mut self.totals;
        let kept = std::mem::take(&mut totals.kept);
        totals.events += kept;
        totals.bytes += std::mem::take(&mut totals.kept_bytes);
        (totals.delivered, totals.rewinds) = (0, totals.rewinds + 1);
        Ok(kept)
    }
}
