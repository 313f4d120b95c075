//! Waits for the first copy of each table, and tells one that is stuck from one that is slow.
//!
//! PostgreSQL starts a failed worker again, and errors are part of a healthy copy: while the target
//! works off a backlog, every table that finds no free replication origin fails at once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_postgres::Client;

use super::Side;

/// How long replication may show no sign of life.
pub(super) const STALL: Duration = Duration::from_secs(300);
pub(super) const POLL: Duration = Duration::from_millis(50);
const REPORT: Duration = Duration::from_secs(1);
/// How often the workers may fail and be started again without getting any further.
const MOST_ROUNDS: u32 = 3;
const SHORTEST_ROUND: Duration = Duration::from_secs(5);

/// Compared in the order of its fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    ready: i64,
    /// The tables whose rows have arrived. Each is ready once the stream of changes has caught up with it.
    copied: i64,
    /// How far that stream is, while a table waits for it.
    applied: i64,
    /// Of the copies under way.
    rows: i64,
}

struct Sample {
    position: Position,
    tables: i64,
    errors: i64,
    /// The time after which a failed worker is started again.
    round: Duration,
}

impl Sample {
    async fn take(target: &Client, subscription: &str) -> Result<Self> {
        const SQL: &str = "
            SELECT count(*) AS tables, count(*) FILTER (WHERE srsubstate = 'r') AS ready,
                   count(*) FILTER (WHERE srsubstate IN ('f', 's', 'r')) AS copied,
                   coalesce(max((SELECT (remote_lsn - '0/0')::bigint FROM pg_replication_origin_status
                                 WHERE external_id = 'pg_' || srsubid)) FILTER (WHERE srsubstate = 's'), 0) AS applied,
                   (SELECT coalesce(sum(tuples_processed), 0)::bigint FROM pg_stat_progress_copy
                    WHERE pid IN (SELECT pid FROM pg_stat_subscription WHERE subname = $1)) AS rows,
                   (SELECT coalesce(max(apply_error_count + sync_error_count), 0)
                    FROM pg_stat_subscription_stats WHERE subname = $1) AS errors,
                   extract(epoch FROM current_setting('wal_retrieve_retry_interval')::interval)::float8 AS retry
            FROM pg_subscription_rel WHERE srsubid IN (SELECT oid FROM pg_subscription WHERE subname = $1)";
        let row = target.query_one(SQL, &[&subscription]).await?;
        Ok(Self {
            position: Position {
                ready: row.try_get("ready")?,
                copied: row.try_get("copied")?,
                applied: row.try_get("applied")?,
                rows: row.try_get("rows")?,
            },
            tables: row.try_get("tables")?,
            errors: row.try_get("errors")?,
            round: Duration::try_from_secs_f64(row.try_get("retry")?)?.max(SHORTEST_ROUND),
        })
    }
}

struct Watch {
    last: Sample,
    changed_at: Instant,
    /// A copy that fails starts again from its first row, so only getting past this counts.
    furthest: Position,
    /// The rounds with errors since then, and when the last began.
    failed: Option<(u32, Instant)>,
}

impl Watch {
    fn new(first: Sample, now: Instant) -> Self {
        Self { furthest: first.position, last: first, changed_at: now, failed: None }
    }

    /// Says whether waiting can still help.
    fn note(&mut self, sample: Sample, now: Instant) -> bool {
        if sample.position != self.last.position {
            self.changed_at = now;
        }
        if sample.position > self.furthest {
            (self.furthest, self.failed) = (sample.position, None);
        } else if sample.errors > self.last.errors {
            self.failed = match self.failed {
                None => Some((1, now)),
                Some((rounds, at)) if now - at >= sample.round => Some((rounds + 1, now)),
                same_round => same_round,
            };
        }
        self.last = sample;
        self.failed.is_none_or(|(rounds, _)| rounds <= MOST_ROUNDS) && now - self.changed_at < STALL
    }
}

pub(super) async fn await_tables(target: &Side<'_>, subscription: &str) -> Result<()> {
    let mut watch = Watch::new(Sample::take(&target.sql, subscription).await?, Instant::now());
    let mut reported_at = Instant::now();
    loop {
        let Sample { position: Position { ready, rows, .. }, tables, .. } = watch.last;
        if ready == tables || reported_at.elapsed() > REPORT {
            let under_way =
                if rows > 0 { format!(", and {rows} rows of the next") } else { String::new() };
            tracing::info!("copied {ready} of {tables} tables{under_way}");
            reported_at = Instant::now();
        }
        if ready == tables {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
        ensure!(
            watch.note(Sample::take(&target.sql, subscription).await?, Instant::now()),
            "the copy makes no progress; the log of the database of `{}` says why",
            target.cell.name
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which it gives up, if it does within two minutes.
    fn gives_up(at: impl Fn(i64) -> (Position, i64)) -> Option<u32> {
        let sample = |second: u32| {
            let (position, errors) = at(second.into());
            Sample { position, tables: 30, errors, round: SHORTEST_ROUND }
        };
        let start = Instant::now();
        let mut watch = Watch::new(sample(0), start);
        (1..120).find(|it| !watch.note(sample(*it), start + Duration::from_secs((*it).into())))
    }

    #[test]
    fn only_errors_that_keep_coming_back_at_the_same_place_end_the_wait() {
        let still = Position::default();
        assert_eq!(gives_up(|second| (still, 25 * second.min(2))), None);
        assert_eq!(gives_up(|second| (Position { applied: second / 10, ..still }, second)), None);
        assert_eq!(gives_up(|second| (still, second / 5)), Some(20));
        assert_eq!(gives_up(|it| (Position { rows: it % 5, ..still }, it / 5)), Some(20));
    }
}
