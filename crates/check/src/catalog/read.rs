//! Reads the catalog with a fixed number of queries, in one read-only snapshot.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use partywall_embedded::MAJORS;
use serde::de::DeserializeOwned;
use tokio_postgres::{
    Client,
    types::{Json, Type},
};

use super::{
    Catalog, Function, Privilege, Relation, RelationKind, Schema, Sequence, UserType, queries,
};

/// Every setting is local, so the session is left as it was. The first ones make deparsed text
/// the same for every reader. Without sequential scans each subquery is an index look-up, however
/// stale the statistics of a freshly loaded catalog are.
const SETTINGS: &str = "SET LOCAL search_path = pg_catalog, pg_temp;
    SET LOCAL quote_all_identifiers = off;
    SET LOCAL standard_conforming_strings = on;
    SET LOCAL DateStyle = 'ISO, MDY';
    SET LOCAL IntervalStyle = postgres;
    SET LOCAL TimeZone = 'UTC';
    SET LOCAL extra_float_digits = 1;
    SET LOCAL bytea_output = hex;
    SET LOCAL lock_timeout = '30s';
    SET LOCAL jit = off;
    SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_indexscan = on";

/// Reads the catalog of a connection that is not inside a transaction.
pub(crate) async fn read(client: &Client) -> Result<Catalog> {
    read_between(client, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK").await
}

/// Reads the catalog as an open transaction has changed it.
pub(crate) async fn read_in_transaction(client: &Client) -> Result<Catalog> {
    read_between(client, "SAVEPOINT reading", "ROLLBACK TO reading; RELEASE reading").await
}

async fn read_between(client: &Client, begin: &str, end: &str) -> Result<Catalog> {
    let major = major(client).await?;
    let begin = format!("{begin}; {SETTINGS}");
    // All is sent at once, the rollback too, so no error or cancellation leaves a transaction open.
    let (
        begun,
        head,
        roles,
        namespaces,
        relations,
        functions,
        types,
        operators,
        casts,
        grants,
        sequences,
        ended,
    ) = tokio::join!(
        biased;
        client.batch_execute(&begin),
        rows::<Catalog>(client, queries::head()),
        rows(client, queries::roles(major)),
        rows(client, queries::namespaces()),
        rows::<Relation>(client, queries::relations(major)),
        rows::<Function>(client, queries::functions()),
        rows::<UserType>(client, queries::types(major)),
        rows(client, queries::operators()),
        rows(client, queries::casts()),
        rows(client, queries::system_grants()),
        rows::<Sequence>(client, queries::sequences()),
        client.batch_execute(end),
    );
    begun.context("cannot start a read-only transaction")?;
    let head = head?.pop().context("the server does not list its own database")?;
    let mut catalog = Catalog {
        roles: roles?,
        namespaces: namespaces?,
        relations: relations?,
        functions: functions?,
        types: types?,
        operators: operators?,
        casts: casts?,
        system_grants: grants?,
        sequences: sequences?,
        ..head
    };
    ended.context("cannot end the read-only transaction")?;
    catalog.public_buckets = public_buckets(client, &catalog, &begin, end).await?;
    catalog.relations.sort_by(|a, b| a.name.cmp(&b.name));
    catalog.types.sort_by(|a, b| a.name.cmp(&b.name));
    catalog.sequences.sort_by(|a, b| a.name.cmp(&b.name));
    catalog.functions.sort_by_cached_key(|function| {
        let types: Vec<_> = function.inputs().map(|input| input.sql_type.clone()).collect();
        (function.name.clone(), types)
    });
    Ok(catalog)
}

/// The only rows that are read. A reader that row security binds would miss some, so it reads none.
async fn public_buckets(
    client: &Client,
    catalog: &Catalog,
    begin: &str,
    end: &str,
) -> Result<Option<Vec<String>>> {
    let schema = catalog.is_supabase().then(|| Schema::new(catalog));
    let is_readable = schema.is_some_and(|schema| {
        schema.relation_in("storage", "buckets").is_some_and(|table| {
            // A view would run its author's code as the reader.
            table.kind == RelationKind::Table
                && ["id", "public"].iter().all(|name| table.column(name).is_some())
                && schema.reaches(&catalog.reader, table, Privilege::Select)
                && !schema.row_security_binds(&catalog.reader, table)
        })
    });
    if !is_readable {
        return Ok(None);
    }
    let sql = "SELECT id::text FROM storage.buckets WHERE public ORDER BY 1";
    let (begun, rows, ended) = tokio::join!(biased; client.batch_execute(begin), client.query_typed(sql, &[]), client.batch_execute(end));
    let rows = begun.and(ended).and(rows).context("cannot read storage.buckets")?;
    Ok(Some(rows.iter().map(|row| row.get(0)).collect()))
}

async fn major(client: &Client) -> Result<u32> {
    let sql = "SELECT pg_catalog.current_setting('server_version_num')";
    let rows = client.query_typed(sql, &[]).await.context("cannot read the server's version")?;
    let version = rows.first().context("the server gave no version")?.try_get::<_, &str>(0)?;
    let major = version.parse::<u32>()? / 10_000;
    ensure!(
        MAJORS.contains(&major),
        "the server runs PostgreSQL {major}; partywall reads {} to {}",
        MAJORS.start(),
        MAJORS.end()
    );
    Ok(major)
}

/// Runs `query` as an unnamed statement, which a transaction pooler passes on.
async fn rows<T: DeserializeOwned>(client: &Client, query: String) -> Result<Vec<T>> {
    const FAILED: &str = "cannot read the catalog";
    let sql = format!("SELECT row_to_json(item) FROM ({query}) item");
    let no_parameters: [(i32, Type); 0] = [];
    let stream = client.query_typed_raw(&sql, no_parameters).await.context(FAILED)?;
    let mut stream = std::pin::pin!(stream);
    let mut items = Vec::new();
    while let Some(row) = stream.try_next().await.context(FAILED)? {
        // PostgreSQL deparses from its newest catalog, not from our snapshot.
        let Json(item) = row
            .try_get(0)
            .context("the schema changed while it was being read; run the command again")?;
        items.push(item);
    }
    Ok(items)
}
