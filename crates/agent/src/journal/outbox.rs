//! The queues that await delivery. Items are stored as the text that will be sent.

use jiff::Timestamp;
use partywall_tenancy::limits::{BATCH_ITEMS, BODY_BYTES};
use partywall_tenancy::{Envelope, Payload};
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use uuid::Uuid;

use super::{Owner, Totals, Writing, Written, to_json};

/// A row is never split, so it stays under the body limit that common proxies set.
const CHUNK_BYTES: usize = 512 << 10;
const BATCH_BYTES: usize = BODY_BYTES / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Events,
    Completions,
    /// How runs of tasks' steps ended.
    Reports,
}

impl Queue {
    /// Its table, and the member of the request that carries its items.
    fn name(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Completions => "completions",
            Self::Reports => "reports",
        }
    }

    fn total(self, totals: &mut Totals) -> &mut i64 {
        match self {
            Self::Events => &mut totals.events,
            Self::Completions => &mut totals.completions,
            Self::Reports => &mut totals.reports,
        }
    }

    pub(crate) fn held(self, mut totals: Totals) -> i64 {
        *self.total(&mut totals)
    }

    /// Its rows up to this position are only kept.
    pub(crate) fn delivered(self, totals: Totals) -> i64 {
        if self == Self::Events { totals.delivered } else { 0 }
    }

    /// When the item that has waited longest was taken.
    pub(crate) fn oldest(
        self,
        db: &Connection,
        totals: Totals,
    ) -> rusqlite::Result<Option<Timestamp>> {
        let sql = format!(
            "SELECT held_at FROM {} WHERE position > ?1 ORDER BY position LIMIT 1",
            self.name()
        );
        let second = db
            .prepare_cached(&sql)?
            .query_row([self.delivered(totals)], |row| row.get(0))
            .optional()?;
        Ok(second.and_then(|second| Timestamp::from_second(second).ok()))
    }

    /// The next rows after a position: as many as fit in a request, and at most `rows`.
    pub(crate) fn batch(self, db: &Connection, after: i64, rows: usize) -> rusqlite::Result<Batch> {
        let sql = format!(
            "SELECT position, count, octet_length(items), items FROM {} WHERE position > ?1 ORDER BY position",
            self.name()
        );
        let mut batch = Batch::new(self);
        let mut statement = db.prepare_cached(&sql)?;
        let mut found = statement.query([after])?;
        for _ in 0..rows {
            let Some(row) = found.next()? else { break };
            let (count, bytes) = (row.get::<_, u32>(1)? as usize, row.get::<_, u32>(2)? as usize);
            if !batch.fits(count, bytes) {
                break;
            }
            batch.push(count, row.get_ref(3)?.as_str()?);
            (batch.after, batch.last) = (after, row.get(0)?);
        }
        Ok(batch)
    }
}

/// Items as JSON, joined by commas.
#[derive(Clone, Debug, Default)]
pub(crate) struct Chunk {
    pub(crate) count: usize,
    pub(crate) items: String,
}

impl Chunk {
    pub(crate) fn pack(items: impl IntoIterator<Item = impl Serialize>) -> Vec<Self> {
        let mut chunks: Vec<Self> = Vec::new();
        for item in items {
            let text = to_json(&item);
            match chunks.last_mut() {
                Some(last) if last.items.len() + text.len() < CHUNK_BYTES => {
                    last.items.extend([",", &text]);
                    last.count += 1;
                }
                _ => chunks.push(Self { count: 1, items: text }),
            }
        }
        chunks
    }

    pub(crate) fn bytes(chunks: &[Self]) -> i64 {
        chunks.iter().map(|chunk| chunk.items.len() as i64).sum()
    }
}

/// The body of one request to the control plane.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) count: usize,
    /// It holds the rows whose position is above `after`, up to `last`.
    pub(crate) after: i64,
    pub(crate) last: i64,
    text: String,
}

impl Batch {
    pub(crate) fn new(queue: Queue) -> Self {
        Self { count: 0, after: 0, last: 0, text: format!("{{\"{}\":[", queue.name()) }
    }

    pub(crate) fn fits(&self, count: usize, bytes: usize) -> bool {
        self.count == 0
            || (self.count + count <= BATCH_ITEMS && self.text.len() + bytes <= BATCH_BYTES)
    }

    pub(crate) fn push(&mut self, count: usize, items: &str) {
        self.text.extend([if self.count > 0 { "," } else { "" }, items]);
        self.count += count;
    }

    pub(crate) fn into_body(self) -> String {
        self.text + "]}"
    }
}

impl Owner {
    pub(crate) fn envelope(
        &self,
        event_type: String,
        correlation_id: String,
        source: String,
        time: Timestamp,
        data: Payload,
    ) -> Envelope {
        Envelope {
            event_id: Uuid::now_v7(),
            tenant_id: self.tenant_id.clone(),
            business_instance_id: self.business_instance_id.clone(),
            correlation_id,
            event_type,
            source,
            time,
            data,
            task_id: None,
            traceparent: None,
        }
    }
}

impl Writing<'_> {
    /// Appends whatever the buffer holds already. For new work, call [`admit`](Self::admit) first.
    pub(crate) fn append(&mut self, queue: Queue, chunks: &[Chunk]) -> Written<()> {
        let sql = format!("INSERT INTO {} VALUES (?1, ?2, ?3, ?4)", queue.name());
        for chunk in chunks {
            let (position, count) = (self.next_position(), chunk.count as i64);
            self.execute(&sql, (position, self.now.as_second(), count, &chunk.items))?;
            *queue.total(&mut self.totals) += count;
        }
        self.totals.bytes += Chunk::bytes(chunks);
        Ok(())
    }

    /// Appends a fact that the agent itself states.
    pub(crate) fn state(
        &mut self,
        event_type: &str,
        flow: &str,
        task_id: Option<Uuid>,
        data: &impl Serialize,
    ) -> Written<Uuid> {
        let data = Payload::parse(to_json(data)).expect("serialised JSON parses");
        let envelope = self.owner.envelope(
            event_type.into(),
            flow.into(),
            crate::events::OWN_SOURCE.into(),
            self.now,
            data,
        );
        let envelope = Envelope { task_id, ..envelope };
        self.append(Queue::Events, &Chunk::pack([&envelope]))?;
        Ok(envelope.event_id)
    }

    /// Takes out the rows of a batch that was delivered.
    pub(crate) fn remove(&mut self, queue: Queue, after: i64, last: i64) -> Written<()> {
        // If the batch before could not be taken out, both are sent again.
        if queue == Queue::Events && after != self.totals.delivered {
            return Err(crate::Error::paused("an earlier batch is still in the journal").into());
        }
        let rows = format!("FROM {} WHERE position > ?1 AND position <= ?2", queue.name());
        let sql =
            format!("SELECT coalesce(sum(count), 0), coalesce(sum(octet_length(items)), 0) {rows}");
        let (count, bytes): (i64, i64) = self
            .db
            .prepare_cached(&sql)?
            .query_row([after, last], |row| Ok((row.get(0)?, row.get(1)?)))?;
        match queue {
            Queue::Events => self.keep(last, count, bytes)?,
            _ => drop(self.execute(&format!("DELETE {rows}"), [after, last])?),
        }
        *queue.total(&mut self.totals) -= count;
        self.totals.bytes -= bytes;
        self.totals.removed[queue as usize] = last;
        Ok(())
    }
}
