//! Events that the control plane rejected. They stay until a person sends them again or discards them.

use jiff::Timestamp;
use partywall_tenancy::{Envelope, Payload};
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Chunk, Queue, Writing, Written, from_json, to_json};
use crate::Error;

const PAGE_BYTES: usize = 4 << 20;

#[derive(Serialize, ToSchema)]
pub(crate) struct Parked {
    #[serde(skip)]
    pub(crate) position: i64,
    event_id: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    parked_at: Option<Timestamp>,
    reason: String,
    envelope: Payload,
}

impl Parked {
    /// One page, and whether more follow.
    pub(crate) fn page(
        db: &Connection,
        after: i64,
        limit: usize,
    ) -> rusqlite::Result<(Vec<Self>, bool)> {
        let mut statement = db.prepare_cached(
            "SELECT position, event_id, parked_at, reason, envelope FROM parked WHERE position > ?1 ORDER BY position",
        )?;
        let (mut rows, mut page, mut bytes) = (statement.query([after])?, Vec::new(), 0);
        while let Some(row) = rows.next()? {
            if page.len() == limit || bytes > PAGE_BYTES {
                return Ok((page, true));
            }
            let parked = Self {
                position: row.get(0)?,
                event_id: row.get(1)?,
                parked_at: Timestamp::from_second(row.get(2)?).ok(),
                reason: row.get(3)?,
                envelope: from_json(row, 4)?,
            };
            bytes += parked.envelope.as_str().len();
            page.push(parked);
        }
        Ok((page, false))
    }
}

impl Writing<'_> {
    pub(crate) fn park(&mut self, envelope: &Envelope, reason: &str) -> Written<()> {
        const SQL: &str =
            "INSERT INTO parked VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (event_id) DO NOTHING";
        let (position, text) = (self.next_position(), to_json(envelope));
        let row = (position, envelope.event_id.to_string(), self.now.as_second(), reason, &text);
        if self.execute(SQL, row)? == 1 {
            self.totals.parked += 1;
            self.totals.bytes += text.len() as i64;
        }
        Ok(())
    }

    /// Takes an event out, and gives its envelope.
    pub(crate) fn discard_parked(&mut self, event_id: Uuid) -> Written<String> {
        const SQL: &str = "DELETE FROM parked WHERE event_id = ?1 RETURNING envelope";
        let found = self.db.query_row(SQL, [event_id.to_string()], |row| row.get(0)).optional()?;
        let envelope: String = found.ok_or_else(Error::not_found)?;
        self.totals.parked -= 1;
        self.totals.bytes -= envelope.len() as i64;
        Ok(envelope)
    }

    /// Puts the same envelope at the end of the queue.
    pub(crate) fn retry_parked(&mut self, event_id: Uuid) -> Written<()> {
        let items = self.discard_parked(event_id)?;
        self.append(Queue::Events, &[Chunk { count: 1, items }])
    }
}
