//! The two short pauses of a move: one to take matching snapshots, and one to switch.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tokio_postgres::error::SqlState;

use super::Mover;
use super::compare::Comparison;
use super::progress::STALL;

/// How long the first attempt holds up writes while it waits for those under way and for replication.
/// Then it lets them through again, and the next attempt has a quarter longer.
const FIRST_PATIENCE: Duration = Duration::from_millis(750);
const ATTEMPTS: i32 = 16;
/// The target is close enough to try once a change reaches it this quickly.
const CLOSE: Duration = Duration::from_millis(250);
const ROUNDS: usize = 10;
/// So few new rows are quickly compared under the fence.
const SHORT_TAIL: i64 = 10_000;
const POLL: Duration = Duration::from_millis(3);

/// The server ends a session that falls silent, so a command that hangs or is cut off cannot keep the fence up.
const RAISE: &str = "
    SELECT set_config('idle_session_timeout', '60s', false) FROM pg_advisory_lock(hashtextextended($1 || ' fence', 0))";
const LOWER: &str = "
    SELECT set_config('idle_session_timeout', '0', false) FROM pg_advisory_unlock(hashtextextended($1 || ' fence', 0))";

impl Mover<'_> {
    pub(super) async fn cut_over(&self, target_keys: &Value) -> Result<()> {
        const RECORD: &str =
            "UPDATE tenancy.moves SET pause_ms = $2 WHERE tenant_id = $1 AND phase = 'switched'";
        let mut comparison = Comparison::open(self).await?;
        let first = self.fenced(async || comparison.take_snapshots().await).await?;
        tracing::info!("comparing every table");
        let rows = comparison.bulk().await?;
        tracing::info!("both copies have the same {rows} rows; switching");
        for _ in 0..ROUNDS {
            self.draw_close().await?;
            if comparison.advance().await? < SHORT_TAIL {
                break;
            }
        }
        let second = self.fenced(async || {
            let (rows, ()) = tokio::try_join!(comparison.tail(), self.bring_platform_rows())?;
            // The plan may have changed while the rows were copied.
            self.compare_terms().await?;
            self.let_go(target_keys, rows).await?;
            self.admit().await
        });
        let pause_ms = i64::try_from(second.await?.max(first).as_millis())?;
        tracing::info!(
            "`{}` serves the tenant; writes paused for at most {pause_ms} ms",
            self.target.cell.name
        );
        self.source.sql.execute(RECORD, &[&self.tenant.as_str(), &pause_ms]).await?;
        Ok(())
    }

    /// Does `work` while the tenant writes nothing and the target has all that it wrote. Gives the longest pause.
    async fn fenced(&self, work: impl AsyncFnOnce() -> Result<()>) -> Result<Duration> {
        let (source, id) = (&self.source.sql, self.tenant.as_str());
        let mut longest = Duration::ZERO;
        for attempt in 0..ATTEMPTS {
            self.draw_close().await?;
            let patience = FIRST_PATIENCE.mul_f64(1.25_f64.powi(attempt));
            // A writer that holds the fence may wait for one that queues behind us. The check for deadlocks lets that one pass.
            let limits = format!(
                "SET lock_timeout = {}; SET deadlock_timeout = '50ms'",
                patience.as_millis()
            );
            source.batch_execute(&limits).await?;
            let started = Instant::now();
            let raised = match source.execute(RAISE, &[&id]).await {
                Err(error)
                    if [
                        Some(&SqlState::LOCK_NOT_AVAILABLE),
                        Some(&SqlState::T_R_DEADLOCK_DETECTED),
                    ]
                    .contains(&error.code()) =>
                {
                    false
                }
                raised => raised.map(|_| true)?,
            };
            source.batch_execute("RESET lock_timeout").await?;
            if raised && self.catch_up(started + patience).await? {
                work().await?;
                source.execute(LOWER, &[&id]).await?;
                return Ok(longest.max(started.elapsed()));
            }
            if raised {
                source.execute(LOWER, &[&id]).await?;
            }
            longest = longest.max(started.elapsed());
            tracing::info!(
                "let writes through again after {} ms, and will try once more",
                started.elapsed().as_millis()
            );
        }
        bail!("the tenant's writes never drained, or the target never caught up")
    }

    async fn draw_close(&self) -> Result<()> {
        for _ in 0..ROUNDS {
            let started = Instant::now();
            ensure!(
                self.catch_up(started + STALL).await?,
                "replication makes no progress; the log of the database of `{}` says why",
                self.target.cell.name
            );
            if started.elapsed() < CLOSE {
                break;
            }
            tracing::info!("the target is {:.1} s behind", started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// Writes a mark in the source, and says whether it reached the target in time. Commits arrive in order.
    async fn catch_up(&self, deadline: Instant) -> Result<bool> {
        const MARK: &str = "
            INSERT INTO tenancy.counters AS c (tenant_id, stream, value) VALUES ($1, 'move', 1)
            ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + 1 RETURNING value";
        const ARRIVED: &str =
            "SELECT FROM tenancy.counters WHERE tenant_id = $1 AND stream = 'move' AND value = $2";
        let (id, started) = (self.tenant.as_str(), Instant::now());
        let mark: i64 = self.source.sql.query_one_scalar(MARK, &[&id]).await?;
        while self.target.sql.query_opt(ARRIVED, &[&id, &mark]).await?.is_none() {
            if Instant::now() > deadline {
                return Ok(false);
            }
            tokio::time::sleep(POLL + started.elapsed() / 50).await;
        }
        Ok(true)
    }
}
