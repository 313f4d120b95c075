//! What the audit tree costs, and the memory that verifying it takes.

use std::io::Write;

use anyhow::Result;
use reqwest::Method;
use tokio::process::Command;

use super::cpu::{Meter, peak_of_run};
use super::harness::{Bench, Comparison, Sample, Target};
use super::{events, work};
use crate::planes::{Agent, Api, Postgres, Serve};
use crate::project::output;

/// `serve` cannot run without the tree, so a superuser takes it out: no record is hashed or marked, and no head is made.
const STRIP: &str = "
    DO $$ BEGIN
        EXECUTE format('CREATE OR REPLACE FUNCTION audit.leaf(%s) RETURNS bytea STABLE RETURN NULL::bytea',
                       pg_get_function_arguments('audit.leaf'::regproc));
    END $$;
    REVOKE SELECT ON audit.tiles FROM partywall_app";

const FILL: &str = "
    WITH counter AS (
        UPDATE tenancy.counters SET value = value + $2 WHERE tenant_id = $1 AND stream = 'audit' RETURNING value - $2 AS before
    )
    INSERT INTO audit.records (tenant_id, sequence, time, actor, action, resource, decision, reason, hash)
    SELECT $1, before + n, now(), 'bulk', 'step', n, 'allow', '',
           audit.leaf($1, before + n, now(), NULL, 'bulk', NULL, 'step', n::text, 'allow', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false)
    FROM counter, generate_series(1, $2) n";

struct Side {
    serve: Serve,
    member: Api,
    agent: Agent,
}

impl Side {
    async fn start(bench: &Bench, postgres: &Postgres, name: &str, change: &str) -> Result<Self> {
        let serve = Serve::start(&bench.binary, postgres, name).await?;
        serve.sql.batch_execute(change).await?;
        let tenant = serve.tenant().await?;
        let agent =
            Agent::start(&bench.binary, &serve.credential(&tenant, "data-plane").await?).await?;
        Ok(Self { member: serve.credential(&tenant, "member").await?, serve, agent })
    }

    async fn rate(&self, postgres: &Postgres, of_tasks: bool, count: usize) -> Result<Sample> {
        let meter = Meter::start(&[
            ("PostgreSQL", postgres.pid),
            ("serve", self.serve.pid()),
            ("agent", self.agent.pid()),
        ]);
        match of_tasks {
            true => drop(work::run(&self.serve, &self.member, &self.agent.api, count).await?),
            false => events::deliver(&self.agent, count / events::BATCH).await?,
        }
        Ok(meter.rate(count))
    }
}

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let postgres = Postgres::start().await?;
    let (with, without) = (
        Side::start(bench, &postgres, "tree", "").await?,
        Side::start(bench, &postgres, "bare", STRIP).await?,
    );
    let mut comparisons = Vec::new();
    for (name, of_tasks, count) in
        [("Tasks", true, bench.size(15_000, 500)), ("Events", false, bench.size(60_000, 2_000))]
    {
        let rounds = bench.interleave(
            async || with.rate(&postgres, of_tasks, count).await,
            async || without.rate(&postgres, of_tasks, count).await,
        );
        comparisons.push(Comparison {
            work: format!("{name} through an agent, with the audit tree"),
            beside: "Without it".into(),
            unit: "/s",
            target: Target::AtLeast(0.9),
            rounds: rounds.await?,
        });
    }
    let many = bench.size(1_000_000, 20_000);
    comparisons.push(Comparison {
        work: format!("Peak memory of `audit verify` with {many} records"),
        beside: format!("With {}", many / 100),
        unit: " MB",
        target: Target::AtMost(1.1),
        rounds: vec![(
            verify(bench, &with.serve, many).await?,
            verify(bench, &with.serve, many / 100).await?,
        )],
    });
    Ok(comparisons)
}

async fn verify(bench: &Bench, serve: &Serve, records: i64) -> Result<Sample> {
    let tenant = serve.tenant().await?;
    serve.sql.execute(FILL, &[&tenant, &records]).await?;
    let export = serve.credential(&tenant, "admin").await?.request(Method::GET, "/v1/audit/export");
    let (mut answer, mut file) = (
        export.timeout(std::time::Duration::from_secs(900)).send().await?,
        tempfile::NamedTempFile::new()?,
    );
    while let Some(chunk) = answer.chunk().await? {
        file.write_all(&chunk)?;
    }
    let args = ["audit", "verify", &file.path().to_string_lossy()];
    output(Command::new(&bench.binary).args(args)).await?;
    Ok(peak_of_run(&bench.binary, &args).await?.into())
}
