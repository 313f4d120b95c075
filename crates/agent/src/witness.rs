//! The agent as its tenant's witness: it keeps the audit tree's signed heads, and checks that each extends the last.

use std::path::Path;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use partywall_audit::{Checkpoint, Extension, Head, is_consistent};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::Result;
use crate::gate::Step;
use crate::journal::{Journal, Writing, Written};

/// The `correlation_id` of the witness's events.
const FLOW: &str = "partywall-audit";
const DAY_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Conflict {
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) noticed_at: Option<Timestamp>,
    pub(crate) reason: String,
    /// Two notes that the control plane has signed, and that cannot both be true.
    witnessed: String,
    offered: String,
}

/// The newest head.
pub(crate) fn head(db: &Connection) -> rusqlite::Result<Option<Checkpoint>> {
    let sql = "SELECT note FROM heads ORDER BY position DESC LIMIT 1";
    let note: Option<String> =
        db.prepare_cached(sql)?.query_row([], |row| row.get(0)).optional()?;
    Ok(note.and_then(|note| Checkpoint::unverified(&note).ok()))
}

/// The latest thousand, oldest first.
pub(crate) fn conflicts(db: &Connection) -> rusqlite::Result<Vec<Conflict>> {
    const SQL: &str = "
        SELECT witnessed_at, conflict, (SELECT note FROM heads WHERE position < h.position ORDER BY position DESC LIMIT 1), note
        FROM (SELECT * FROM heads WHERE conflict IS NOT NULL ORDER BY position DESC LIMIT 1000) h ORDER BY position";
    let conflict = |row: &rusqlite::Row| {
        let noticed_at = Timestamp::from_second(row.get(0)?).ok();
        Ok(Conflict {
            noticed_at,
            reason: row.get(1)?,
            witnessed: row.get(2)?,
            offered: row.get(3)?,
        })
    };
    db.prepare_cached(SQL)?.query_map([], conflict)?.collect()
}

/// Every head in an agent's data folder, whether or not that agent runs.
pub fn witnessed(folder: &Path) -> anyhow::Result<Vec<Head>> {
    let path = folder.join("journal.db");
    ensure!(path.exists(), "{} is not an agent's data folder", folder.display());
    let read = || -> rusqlite::Result<Vec<Head>> {
        let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        if !db.table_exists(None, "heads")? {
            return Ok(Vec::new());
        }
        let head = |row: &rusqlite::Row| Ok(Head { note: row.get(0)?, is_conflict: row.get(1)? });
        db.prepare("SELECT note, conflict IS NOT NULL FROM heads")?.query_map([], head)?.collect()
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Keeps a head whose signature holds, and says whether it contradicts the last. Later ones must extend it either way.
pub(crate) async fn take(
    journal: &Journal,
    last: Option<Checkpoint>,
    new: Checkpoint,
    offer: Extension,
) -> Result<bool> {
    let conflict = last
        .as_ref()
        .filter(|last| !is_consistent((last.size, last.root), (new.size, new.root), &offer.proof));
    let conflict = conflict.map(|last| match new.size < last.size {
        true => {
            format!("the audit trail ends at record {}, and {} were witnessed", new.size, last.size)
        }
        false => format!(
            "the first {} records of the audit trail are not those that were witnessed",
            last.size
        ),
    });
    if conflict.is_none() && last.map_or(0, |last| last.size) == new.size {
        return Ok(false);
    }
    conflict.iter().for_each(|reason| {
        tracing::error!("the control plane was restored or tampered with: {reason}")
    });
    let store = move |writing: &mut Writing| {
        writing.execute(
            "INSERT INTO heads VALUES (NULL, ?1, ?2, ?3)",
            (writing.now.as_second(), &offer.checkpoint, &conflict),
        )?;
        if conflict.is_some()
            && let Some(proof) = conflicts(writing.db)?.pop()
        {
            writing.state("audit.conflict", FLOW, None, &proof)?;
        }
        Ok(conflict.is_some())
    };
    journal.write(store).await
}

/// Queues again the events that are kept, and what is known of tasks' steps.
pub(crate) async fn rewind(journal: &Journal) -> Result<()> {
    let rewind = |writing: &mut Writing| {
        let (events, steps) = (writing.hold_kept_again()?, Step::tell_all_again(writing)?);
        writing.totals.resent = writing.totals.position;
        writing.state(
            "control_plane.gone_back",
            FLOW,
            None,
            &json!({"resent_events": events, "resent_steps": steps}),
        )?;
        Ok(events)
    };
    let events = journal.write(rewind).await?;
    tracing::error!(
        "the control plane has lost recent data, as after a restore; sending {events} events again"
    );
    *journal.mark.lock() = None;
    Ok(())
}

/// Of the heads from a day ago and before, it keeps the last of each hour, and both sides of each conflict.
pub(crate) fn thin_out(writing: &mut Writing, most: u32) -> Written<usize> {
    const SQL: &str = "
        DELETE FROM heads WHERE position IN (
            SELECT h.position FROM heads h JOIN heads next ON next.position = h.position + 1
            WHERE h.witnessed_at < ?1 AND h.witnessed_at / 3600 = next.witnessed_at / 3600
              AND h.conflict IS NULL AND next.conflict IS NULL LIMIT ?2)";
    writing.execute(SQL, (writing.now.as_second() - DAY_SECONDS, most))
}
