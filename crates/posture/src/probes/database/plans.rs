//! The `EXPLAIN` comparison. Under row security PostgreSQL puts only leakproof conditions to an
//! index, so an index on `lower(email)` or on a numeric column silently stops serving.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::sessions::{As, Sessions};
use crate::{evidence::Seen, words::count};

/// Each ordinary B-tree index of a table, with its keys, their types and their order.
const INDEXES: &str = "
    SELECT c.relname::text, coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
           array_agg(pg_get_indexdef(i.indexrelid, a.attnum, false) ORDER BY a.attnum),
           array_agg(format_type(a.atttypid, NULL) ORDER BY a.attnum),
           array_agg(CASE i.indoption[a.attnum - 1] & 1 WHEN 1 THEN 'DESC' ELSE 'ASC' END
                     || CASE i.indoption[a.attnum - 1] & 2 WHEN 2 THEN ' NULLS FIRST' ELSE ' NULLS LAST' END ORDER BY a.attnum),
           quote_ident($2)
    FROM pg_catalog.pg_index i
    JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
    JOIN pg_catalog.pg_am am ON am.oid = c.relam AND am.amname = 'btree'
    JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indexrelid AND a.attnum <= i.indnkeyatts
    JOIN pg_catalog.pg_opclass o ON o.oid = i.indclass[a.attnum - 1]
    WHERE i.indrelid = $1::text::regclass AND i.indisvalid AND NOT c.relispartition
    GROUP BY c.relname, 2
    HAVING bool_and(o.opcdefault AND a.atttypid <> 'cstring'::regtype)
    ORDER BY 1";

/// Leaves the planner one cheap way to the query's order: the index under test.
const ONLY_INDEXES: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
    SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off; SET LOCAL jit = off";

pub(super) async fn compare(
    sessions: &Sessions<'_>,
    tenant: &str,
    accepted: &[String],
) -> Result<Seen> {
    let database = sessions.database;
    let (mut faults, mut limits, mut compared, mut assumed) =
        (Vec::new(), Vec::new(), 0_usize, false);
    for (table, key) in database.keyed() {
        for index in database.client.query(INDEXES, &[&table, &key]).await? {
            let (name, predicate, key): (String, String, String) =
                (index.get(0), index.get(1), index.get(5));
            let [keys, types, orders]: [Vec<String>; 3] = [2, 3, 4].map(|column| index.get(column));
            // A sub-select is a value that the planner cannot fold away. Only these tests use `>=`.
            let tests = keys.iter().zip(&types).map(|(own, of)| {
                format!("({own}) {} (SELECT NULL::{of})", if *own == key { "=" } else { ">=" })
            });
            let order =
                keys.iter().zip(&orders).map(|(own, order)| format!("({own}) {order}")).join(", ");
            let sql = format!(
                "EXPLAIN (FORMAT JSON, COSTS OFF) SELECT FROM {table} WHERE ({predicate}) AND {} ORDER BY {order}",
                tests.format(" AND ")
            );
            let served = async |who, before: &str| -> Result<Option<usize>> {
                let Some(plan) = sessions.first(who, before, &sql).await? else { return Ok(None) };
                Ok(Some(conditions(&serde_json::from_str::<Value>(&plan)?[0]["Plan"])))
            };
            let without =
                served(As::default(), &format!("{ONLY_INDEXES}; SET LOCAL row_security = off"))
                    .await?;
            assumed |= without.is_none();
            let without = without.unwrap_or(keys.iter().filter(|own| **own != key).count());
            for role in &database.roles {
                let Some(with) =
                    served(As { role: Some(role), context: Some(tenant) }, ONLY_INDEXES).await?
                else {
                    continue;
                };
                compared += 1;
                if with < without {
                    let loss = format!(
                        "for {role}, the index {name} on {table} serves {with} of the {} that it serves without row security",
                        count(without, "condition")
                    );
                    match accepted.contains(&name) {
                        true => limits.push(format!("accepted: {loss}")),
                        false => faults.push(format!(
                            "{loss}; list it under `probes.slow_indexes` to accept that"
                        )),
                    }
                }
            }
        }
    }
    if assumed {
        limits.push("row security also applies to the connected role, so each index is assumed to use all its columns without it".into());
    }
    let summary =
        format!("{} compared with and without row security", count(compared, "index plan"));
    Ok(Seen::unless(faults, summary).with(limits))
}

/// The most of our tests that one scan of the plan puts to an index.
fn conditions(plan: &Value) -> usize {
    let own = plan["Index Cond"].as_str().map_or(0, |text| text.matches(">=").count());
    plan["Plans"].as_array().into_iter().flatten().map(conditions).fold(own, usize::max)
}
