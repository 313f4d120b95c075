//! `check` of definer functions that call each other, beside a tenth as many.

use anyhow::Result;
use itertools::Itertools;

use super::timed;
use crate::bench::harness::{Bench, Comparison, Target};
use crate::planes::Postgres;

const TENANT: &str = "current_setting('app.tenant_id')::uuid";

pub(in crate::bench) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, size) = (Postgres::start().await?, bench.size(50, 10));
    let (few, many) = (create(&postgres, size).await?, create(&postgres, 10 * size).await?);
    let check = async |url, size: usize| timed(&bench.binary, url, [size + 1, 0]).await;
    let rounds =
        bench.interleave(async || check(&many, 10 * size).await, async || check(&few, size).await);
    Ok(vec![Comparison {
        work: format!("`check` of {} definer functions that each call two others", 10 * size),
        beside: format!("Of {size}"),
        unit: " s",
        target: Target::AtMost(12.0),
        rounds: rounds.await?,
    }])
}

/// Gives the URL of a new database with one table and this many functions.
async fn create(postgres: &Postgres, functions: usize) -> Result<String> {
    let role = format!("app_{functions}");
    let url = postgres.database(&format!("functions_{functions}")).await?;
    let sql = format!(
        "CREATE ROLE {role} LOGIN;
         CREATE TABLE notes (tenant_id uuid, id uuid, body text, PRIMARY KEY (tenant_id, id));
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO {role};
         CREATE POLICY wall ON notes TO {role} USING (tenant_id = {TENANT});
         ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
         ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO {role};
         {}",
        (0..functions).map(function).join("")
    );
    partywall_store::connect(&url).await?.batch_execute(&sql).await?;
    Ok(url)
}

fn function(number: usize) -> String {
    let callees = [number / 2, number / 3].into_iter().filter(|_| number > 1);
    let calls = callees.map(|callee| format!(" + public.f{callee}(wanted)")).join("");
    format!(
        "CREATE FUNCTION f{number}(wanted uuid) RETURNS bigint LANGUAGE plpgsql
         SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ BEGIN
           RETURN (SELECT count(*) FROM public.notes WHERE id = wanted AND tenant_id = {TENANT}){calls};
         END $$;"
    )
}
