//! Each list, export and expiry of a tenant with ten times the rows of another, each in a database of its own.
//!
//! The rows are new, so the planner's statistics are as far behind as they are after a burst of work.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::harness::{Bench, Comparison, Sample, Target};
use crate::planes::{Api, Postgres, Serve};
use crate::project::output;

struct Side {
    binary: PathBuf,
    serve: Serve,
    tenant: String,
    admin: Api,
    rows: i32,
    /// Each list's path, and the table that it reads.
    lists: Vec<(String, String)>,
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Sample> {
    let started = Instant::now();
    work.await.map(|()| (started.elapsed().as_secs_f64() * 1000.0).into())
}

impl Side {
    async fn with(bench: &Bench, postgres: &Postgres, rows: i32) -> Result<Self> {
        let serve = Serve::start(&bench.binary, postgres, &format!("rows_{rows}")).await?;
        let tenant = serve.tenant().await?;
        let admin = serve.credential(&tenant, "admin").await?;
        serve.prepare_bulk_rows().await?;
        let fill = "SELECT path, source::text FROM pg_temp.fill_lists($1, $2)";
        let lists = serve.sql.query(fill, &[&tenant, &rows]).await?;
        let lists = lists.iter().map(|row| (row.get(0), row.get(1))).collect();
        Ok(Self { binary: bench.binary.clone(), serve, tenant, admin, rows, lists })
    }

    async fn list(&self, index: usize) -> Result<()> {
        let (path, mut items, mut after) = (&self.lists[index].0, 0, Some(String::new()));
        while let Some(cursor) = after {
            let page = self.admin.get(&format!("{path}?after={cursor}")).await?;
            items += page["items"].as_array().map_or(0, Vec::len) as i32;
            after = page["next"].as_str().map(str::to_owned);
        }
        ensure!(items >= self.rows, "{path} has only {items} items");
        Ok(())
    }

    async fn export_audit(&self) -> Result<()> {
        let text = self.admin.request(Method::GET, "/v1/audit/export").send().await?.text().await?;
        ensure!(text.lines().count() as i32 >= self.rows, "the export is short");
        Ok(())
    }

    async fn export_tenant(&self) -> Result<()> {
        let (folder, mut command) = (tempfile::tempdir()?, Command::new(&self.binary));
        command.args(["tenant", "export", &self.tenant]).arg(folder.path().join("export"));
        output(command.arg("--data-dir").arg(self.serve.data_dir())).await.map(drop)
    }

    /// `add` makes a new tenant's rows from its id and this side's number.
    async fn expire(&self, add: &str) -> Result<Sample> {
        // The tenant's first audit record is young, and would end the walk.
        let age = "UPDATE audit.records SET time = time - interval '500 days' WHERE tenant_id = $1";
        let tenant = self.serve.tenant().await?;
        self.serve.sql.execute(age, &[&tenant]).await?;
        self.serve.sql.execute(add, &[&tenant, &self.rows]).await?;
        let expiry = async {
            let expired: Value = self.serve.operator.post("/v1/expiry", &json!({})).await?;
            let is_whole =
                expired["removed"].as_i64() > Some(1) && expired["postponed"] == json!([]);
            ensure!(is_whole, "the expiry said {expired}");
            Ok(())
        };
        timed(expiry).await
    }
}

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let usual = bench.size(20_000, 2000);
    let postgres = Postgres::start().await?;
    let large = Side::with(bench, &postgres, 10 * usual).await?;
    let small = Side::with(bench, &postgres, usual).await?;
    let mut comparisons = Vec::new();
    let mut compare =
        async |work: &str,
               measure: &dyn for<'a> Fn(&'a Side) -> LocalBoxFuture<'a, Result<Sample>>| {
            let rounds =
                bench.interleave(async || measure(&large).await, async || measure(&small).await);
            comparisons.push(Comparison {
                work: format!("{work}, with {} rows", 10 * usual),
                beside: format!("With {usual}"),
                unit: " ms",
                target: Target::AtMost(15.0),
                rounds: rounds.await?,
            });
            anyhow::Ok(())
        };
    for (index, (_, table)) in small.lists.iter().enumerate() {
        compare(&format!("Listing `{table}`"), &|side| Box::pin(timed(side.list(index)))).await?;
    }
    compare("Exporting the audit index", &|side| Box::pin(timed(side.export_audit()))).await?;
    compare("Exporting the tenant", &|side| Box::pin(timed(side.export_tenant()))).await?;
    for (work, add) in [
        (
            "Expiring tasks, in graphs of 1,000",
            "SELECT pg_temp.add_graphs($1, $2 / 1000, 1000, '500 days')",
        ),
        ("Expiring graphs of one task", "SELECT pg_temp.add_graphs($1, $2, 1, '500 days')"),
        (
            "Expiring events, steps, audit and usage",
            "SELECT pg_temp.add_history($1, $2, '500 days')",
        ),
    ] {
        compare(work, &|side| Box::pin(side.expire(add))).await?;
    }
    Ok(comparisons)
}
