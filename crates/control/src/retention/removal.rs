//! Removes a dataset's rows in short transactions, so that the tenant keeps working meanwhile.

use itertools::Itertools;
use jiff::Timestamp;
use partywall_store::{Param, Transaction};
use partywall_tenancy::TenantId;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::Dataset;
use crate::audit::Entry;
use crate::gate::Pace;
use crate::record::{Record, record};
use crate::{Error, Operator, Result};

/// The receiver takes this before it looks for repeats. Otherwise an event could be removed between
/// its look at the removed ids and its insert, and be stored and counted again.
pub(crate) const HOLD_OFF_REMOVAL: &str =
    "SELECT FROM pg_advisory_xact_lock_shared(hashtextextended($1 || ' removal', 0))";
/// `$2` is empty for events, which are all that the receiver waits for. It may wait only briefly for a replica that has stopped.
///
/// A plan made for a tenant that the statistics have not seen expects one row, so each cascade
/// would read all of that tenant's rows through the primary key. A generic plan does not.
const TAKE_TURN: &str = "
    SELECT set_config('idle_in_transaction_session_timeout', '3s', true),
           set_config('plan_cache_mode', 'force_generic_plan', true)
    FROM pg_advisory_xact_lock(hashtextextended($1 || ' removal' || $2, 0))";

/// Most tenants have nothing due, which a small first look shows cheaply.
const FIRST_BATCH: i64 = 32;
const LARGEST_BATCH: i64 = 2048;
/// A row weighs about as many rows as go with it.
const BATCH_WEIGHT: i64 = 4096;

/// One table of a dataset, walked in the order of a key.
struct Part {
    /// Looks at `$3` rows after the key `$2`, and names those from before `$4` that belong to the
    /// instance `$5`. If `$6`, it deletes them. It stops sooner once their weights add up to `$7`.
    sql: &'static str,
    /// Below every key.
    start: &'static str,
    /// Whether keys rise with time, so that the walk can end where rows are too young.
    by_time: bool,
}

macro_rules! part {
    ($table:literal by $key:literal $kind:literal, named $name:literal, dated $time:literal, weighing $weight:literal, when $due:literal $(, and $also:literal)?) => {
        concat!(
            "WITH ahead AS MATERIALIZED (
                SELECT ", $key, " AS key, ", $name, " AS name, ", $time, " AS dated, ", $time, " < $4 AS old, ", $weight, " AS weight,
                       ($5 IS NULL OR business_instance_id = $5) AND ", $due, " AS chosen
                FROM ", $table, " t WHERE tenant_id = $1 AND ", $key, " > $2::", $kind, " ORDER BY ", $key, " LIMIT $3
            ), seen AS MATERIALIZED (
                SELECT * FROM ahead LIMIT (
                    SELECT place FROM (SELECT count(*) OVER so_far AS place, sum(weight) OVER so_far AS weight
                                       FROM ahead WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)) summed
                    WHERE weight >= $7 LIMIT 1)
            ), due AS MATERIALIZED (
                SELECT * FROM seen WHERE old AND chosen
            ), gone AS (
                DELETE FROM ", $table, " WHERE $6 AND tenant_id = $1 AND ", $key, " = ANY (ARRAY(SELECT key FROM due))
            )", $(", also AS (", $also, ")",)? "
            SELECT (SELECT key FROM seen ORDER BY key DESC LIMIT 1)::text AS last,
                   EXISTS (SELECT FROM seen WHERE old) AS any_old,
                   ARRAY(SELECT name::text FROM due ORDER BY key) AS identifiers"
        )
    };
}

const NIL: &str = "00000000-0000-0000-0000-000000000000";

fn parts(dataset: Dataset) -> &'static [Part] {
    match dataset {
        Dataset::Events => &[Part {
            sql: part!("runtime.events" by "sequence" "bigint", named "event_id", dated "received_at",
                weighing "1 + data_bytes / 2048", when "true",
                and "INSERT INTO retention.removed_events (tenant_id, event_id, received_at)
                     SELECT $1, name, dated FROM due WHERE $6 ON CONFLICT DO NOTHING"),
            start: "0",
            by_time: true,
        }],
        Dataset::Executions => &[
            Part {
                sql: part!("runtime.task_graphs" by "id" "uuid", named "id", dated "created_at",
                    weighing "(SELECT sum(1 + attempt + input_bytes / 2048 + json_array_length(needs))
                               FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = t.id)",
                    when "(SELECT true FROM runtime.tasks WHERE tenant_id = $1 AND graph_id = t.id
                           AND state IN ('waiting', 'ready', 'running', 'parked') LIMIT 1) IS NULL"),
                start: NIL,
                by_time: true,
            },
            // A task's steps go with their graph, since a retry must find them.
            Part {
                sql: part!("policy.steps" by "id" "uuid", named "id", dated "created_at", weighing "2",
                    when "task_id IS NULL AND (SELECT true FROM policy.approvals WHERE tenant_id = $1 AND step_id = t.id
                           AND state IN ('pending', 'approved') AND expires_at > now() LIMIT 1) IS NULL"),
                start: NIL,
                by_time: false,
            },
            Part {
                sql: part!("policy.recalled_steps" by "id" "uuid", named "id", dated "created_at", weighing "2", when "true"),
                start: NIL,
                by_time: false,
            },
        ],
        Dataset::Audit => &[Part {
            sql: part!("audit.records" by "sequence" "bigint", named "sequence", dated "time",
                weighing "1 + coalesce(pg_column_size(input), 0) / 2048",
                // A verifier needs it for as long as an agent has heads from before that restore.
                when "action <> 'control_plane.restore'"),
            start: "0",
            by_time: true,
        }],
        // The total of the running month stays, or a sweep would refill the quota.
        Dataset::Usage => &[Part {
            sql: part!("metering.usage" by "id" "uuid", named "id", dated "day::timestamp AT TIME ZONE 'UTC'",
                weighing "1", when "true",
                and "DELETE FROM metering.totals WHERE $6 AND tenant_id = $1 AND $5 IS NULL
                     AND month + interval '1 month' <= $4 AT TIME ZONE 'UTC'"),
            start: NIL,
            by_time: false,
        }],
    }
}

record! {
    Looked {
        last: Option<String>,
        any_old: bool,
        identifiers: Vec<String>,
    }
}

/// A walk over the rows of a dataset that are older than a time.
pub(super) struct Removal<'a> {
    operator: &'a Operator,
    tenant: &'a TenantId,
    dataset: Dataset,
    before: Timestamp,
    instance: Option<&'a str>,
    deletes: bool,
    parts: &'static [Part],
    after: Option<String>,
    size: i64,
    /// Apart from that of the tenant's requests, which a removal must not hold up.
    pace: Pace,
    batch_began: Option<Instant>,
}

impl<'a> Removal<'a> {
    pub(super) fn new(
        operator: &'a Operator,
        tenant: &'a TenantId,
        dataset: Dataset,
        before: Timestamp,
    ) -> Self {
        let parts = parts(dataset);
        Self {
            operator,
            tenant,
            dataset,
            before,
            instance: None,
            deletes: true,
            parts,
            after: None,
            size: FIRST_BATCH,
            pace: Pace::new(&operator.traffic, tenant),
            batch_began: None,
        }
    }

    /// Goes on with the time that `earlier` has left, so that many small removals rest like a large one.
    pub(super) fn after(self, earlier: Option<Pace>) -> Self {
        Self { pace: earlier.map_or(self.pace, |pace| pace.handed_to(self.tenant)), ..self }
    }

    pub(super) fn into_pace(self) -> Pace {
        self.pace.charge(self.batch_began.map(|at| at.elapsed()).unwrap_or_default());
        self.pace
    }

    pub(super) fn only(self, instance: Option<&'a str>, deletes: bool) -> Self {
        Self { instance, deletes, ..self }
    }

    /// The next identifiers, and the transaction that removes them once it is committed.
    pub(super) async fn next(&mut self) -> Result<Option<(Vec<String>, Transaction)>> {
        while let [part, rest @ ..] = self.parts {
            if let Some(end) = self.batch_began.and_then(|at| self.pace.charge(at.elapsed())) {
                sleep_until(end).await;
            }
            self.batch_began = Some(Instant::now());
            let mut transaction = self.operator.pool().begin(self.tenant.as_str()).await?;
            transaction.prefer_indexes().await?;
            let turn = if self.dataset == Dataset::Events { "" } else { self.dataset.into() };
            transaction.query(TAKE_TURN, &[&turn]).await?;
            let after = self.after.as_deref().unwrap_or(part.start);
            let params: [&dyn Param; _] =
                [&after, &self.size, &self.before, &self.instance, &self.deletes, &BATCH_WEIGHT];
            let looked = Looked::found(&transaction.query(part.sql, &params).await?)?;
            expect_no_move(&mut transaction).await?;
            self.after = looked.last.filter(|_| looked.any_old || !part.by_time);
            self.size = (self.size * 8).min(LARGEST_BATCH);
            if self.after.is_none() {
                (self.parts, self.size) = (rest, FIRST_BATCH);
            }
            if !looked.identifiers.is_empty() {
                if self.deletes && self.dataset == Dataset::Audit {
                    record_removal(&mut transaction, &looked.identifiers).await?;
                }
                return Ok(Some((looked.identifiers, transaction)));
            }
            transaction.commit().await?;
        }
        Ok(None)
    }
}

/// A move compares the two copies of the large tables on the ground that they only grow.
///
/// Call it after a statement has passed the fence, so that a move that starts later waits for the transaction.
pub(super) async fn expect_no_move(transaction: &mut Transaction) -> Result<()> {
    const MOVING: &str = "SELECT FROM tenancy.moves WHERE tenant_id = $1 AND phase = 'copying'";
    if !transaction.query(MOVING, &[]).await?.is_empty() {
        return Err(Error::conflict("the tenant is moving; try again when it has arrived"));
    }
    Ok(())
}

/// Tells a verifier that these audit records were not deleted by stealth.
async fn record_removal(transaction: &mut Transaction, numbers: &[String]) -> Result<()> {
    const EARLIER: &str = "SELECT FROM audit.records WHERE tenant_id = $1 AND sequence < $2 AND action <> 'control_plane.restore' ORDER BY sequence LIMIT 1";
    let singles = numbers.iter().filter_map(|number| number.parse::<i64>().ok()).map(|it| (it, it));
    let mut ranges = singles
        .coalesce(|a, b| if a.1 + 1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) })
        .collect_vec();
    // It must also speak for the records of earlier removals, which may be among these.
    if let Some(&(_, last)) = ranges.last()
        && transaction.query(EARLIER, &[&last]).await?.is_empty()
    {
        ranges = vec![(1, last)];
    }
    let entry = crate::operator::entry(partywall_audit::REMOVAL, "audit");
    Entry { detail: Some(json!({"ranges": ranges})), ..entry }.write(transaction).await
}
