//! `fix` on every leaking case, judged by the case's own witness on PostgreSQL.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use anyhow::Result;
use partywall_check::{Config, Fix};
use partywall_embedded::{Installation, Options, Server};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::sync::Mutex;
use tokio_postgres::{Client, NoTls};

use crate::{
    case::{Case, assert_all},
    labels::{context_of_a, leaks},
};

async fn fix(schema: &str) -> Result<Fix> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("schema.sql");
    std::fs::write(&path, schema)?;
    partywall_check::fix(
        &path.to_string_lossy(),
        &Config::default(),
        Default::default(),
        Default::default(),
    )
    .await
}

#[tokio::test]
async fn most_witnesses_stop_working_and_no_tenant_loses_a_row() {
    let server =
        Server::scratch(&Installation::find(&Options::default()).await.unwrap()).await.unwrap();
    let (client, connection) = server.config().user("postgres").connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    // One at a time, since the cases' roles have the same names.
    let client = Mutex::new(client);
    let (outcomes, compared) = (RefCell::new(BTreeMap::new()), Cell::new(0));
    assert_all(3, async |case| {
        if !case.leaks() {
            return Vec::new();
        }
        match try_case(case, &client, &compared).await {
            Ok((is_closed, faults)) => {
                outcomes.borrow_mut().insert(case.name.clone(), is_closed);
                faults
            }
            Err(error) => vec![format!("{error:#}")],
        }
    })
    .await;

    let outcomes = outcomes.into_inner();
    let open: Vec<_> =
        outcomes.iter().filter(|(_, is_closed)| !**is_closed).map(|(name, _)| name).collect();
    println!("closed {} of {}; left open: {open:#?}", outcomes.len() - open.len(), outcomes.len());
    // Many cases leak through a function's logic or a keyless table, which only a person can put right.
    assert!(open.len() * 10 <= outcomes.len() * 3);
    assert!(compared.get() > 0, "no tenant read a row of its own before the fix");
}

/// Whether the witness stopped working, and what else is wrong.
async fn try_case(
    case: &Case,
    client: &Mutex<Client>,
    compared: &Cell<i64>,
) -> Result<(bool, Vec<String>)> {
    let first = fix(&case.schema).await?;
    let migration = first.sql().replace("\nBEGIN;\n", "\n").replace("\nCOMMIT;\n", "\n");
    let fixed = format!("{}\n{migration}", case.schema);
    let mut faults = Vec::new();
    if first.changes > 0 && fix(&fixed).await?.changes > 0 {
        faults.push("a second fix prints more".to_owned());
    }

    let client = client.lock().await;
    let leaked = leaks(&client, case, &fixed).await;
    client.batch_execute("ROLLBACK").await?;
    let leaked = leaked?;
    if leaked && first.left.is_empty() {
        faults.push("the witness still works, and nothing was left for a person".to_owned());
    }
    let (before, after) =
        (own_rows(&client, case, &case.schema).await?, own_rows(&client, case, &fixed).await?);
    compared.set(compared.get() + before.values().sum::<i64>());
    let lost = before.iter().filter(|(name, rows)| after.get(*name).unwrap_or(&0) < rows);
    faults.extend(lost.map(|(name, _)| format!("tenant A lost rows of {name}")));
    Ok((!leaked, faults))
}

/// The tenant of a row, following foreign keys until a table has the key; NULL if none does.
const TENANT_OF: &str = "
    CREATE FUNCTION public.tenant_of(holder regclass, fields jsonb, key text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER AS $$
    DECLARE reference record; parent jsonb;
    BEGIN
        IF fields ? key THEN RETURN fields ->> key; END IF;
        FOR reference IN
            SELECT confrelid::regclass AS target, own.attname AS own, theirs.attname AS theirs
            FROM pg_constraint
            JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, conkey[1])
            JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (confrelid, confkey[1])
            WHERE conrelid = holder AND confrelid <> holder ORDER BY conname
        LOOP
            EXECUTE format('SELECT to_jsonb(p) FROM %s p WHERE %I::text = $1', reference.target, reference.theirs)
                INTO parent USING fields ->> reference.own;
            RETURN public.tenant_of(reference.target, parent, key);
        END LOOP;
        RETURN NULL;
    END $$";

/// How many of its own rows tenant A reads in each relation, and 1 more if it reads any that are nobody's.
async fn own_rows(client: &Client, case: &Case, schema: &str) -> Result<BTreeMap<String, i64>> {
    client.batch_execute(&format!("BEGIN; {TENANT_OF}; {schema}")).await?;
    let relations = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm') AND oid >= 16384";
    let relations = client.query(relations, &[]).await?;
    let role = escape_identifier(case.field("role"));
    client.batch_execute(&format!("SET LOCAL SESSION AUTHORIZATION {role}")).await?;
    if let Some((name, value)) = context_of_a(case) {
        client.execute("SELECT set_config($1, $2, true)", &[&name, &value]).await?;
    }
    let (key, tenant) = (case.field("key"), case.field("tenants").split(' ').next().unwrap());
    let mut counts = BTreeMap::new();
    for relation in relations {
        let name: String = relation.get(0);
        let query = format!(
            "SELECT count(*) FILTER (WHERE tenant = $2) + least(count(*) FILTER (WHERE tenant IS NULL), 1)
            FROM {name} seen, public.tenant_of({}, to_jsonb(seen), $1) tenant",
            escape_literal(&name)
        );
        client.batch_execute("SAVEPOINT reading").await?;
        let count = client.query_one(&query, &[&key, &tenant]).await.map_or(0, |row| row.get(0));
        counts.insert(name, count);
        client.batch_execute("ROLLBACK TO reading").await?;
    }
    client.batch_execute("ROLLBACK").await?;
    Ok(counts)
}
