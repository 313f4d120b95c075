//! Several cells, each a real cluster with its own `serve` and signing key.

mod interruptions;
mod moves;
mod outage;
mod placement;
mod sizing;
mod triggers;

use std::process::Command;

use futures_util::future::join_all;
use partywall_embedded::Server;
use serde_json::Value;

use super::{count, printed, settings};
use crate::support::{Finished, Serve, finish, free_port, partywall, scratch_postgres};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Fleet<const N: usize> {
    cells: [Serve; N],
    file: String,
    _clusters: Vec<Server>,
}

impl<const N: usize> Fleet<N> {
    async fn start() -> Self {
        Self::serving(&[]).await
    }

    async fn serving(args: &[&str]) -> Self {
        Self::tuned(args, &[]).await
    }

    /// With these parameters in each database.
    async fn tuned(args: &[&str], parameters: &[(&str, &str)]) -> Self {
        let settings = settings(&[&[("wal_level", "logical")], parameters].concat(), None);
        let started = join_all([(); N].map(async |()| {
            let cluster = scratch_postgres(&settings).await;
            let url = cluster.url("postgres", "postgres");
            (Serve::start(&[&["--pooled", "--database-url", &url], args].concat()).await, cluster)
        }));
        let (cells, clusters) = started.await.into_iter().unzip();
        Self::of(cells, clusters)
    }

    /// Its databases are reached over TCP, and each has passwords of its own.
    async fn with_passwords() -> Self {
        let started = join_all(NAMES[..N].iter().map(async |name| {
            let port = free_port();
            let cluster =
                scratch_postgres(&settings(&[("wal_level", "logical")], Some(port))).await;
            let sql = partywall_store::connect(&cluster.url("postgres", "postgres")).await.unwrap();
            sql.batch_execute(&format!("ALTER ROLE postgres PASSWORD 'secret-of-{name}'"))
                .await
                .unwrap();
            let url = format!("postgres://postgres:secret-of-{name}@127.0.0.1:{port}/postgres");
            (Serve::start(&["--pooled", "--database-url", &url]).await, cluster)
        }));
        let (cells, clusters) = started.await.into_iter().unzip();
        Self::of(cells, clusters)
    }

    /// On embedded databases, which wait for the disk.
    async fn embedded() -> Self {
        Self::of(
            join_all([(); N].map(async |()| Serve::start(&["--pooled"]).await)).await,
            Vec::new(),
        )
    }

    fn of(cells: Vec<Serve>, clusters: Vec<Server>) -> Self {
        let fleet = Self {
            file: cells[0].file("fleet.toml", ""),
            cells: cells.try_into().ok().unwrap(),
            _clusters: clusters,
        };
        fleet.declare([""; N]);
        fleet
    }

    /// Writes the file, with more lines for each cell.
    fn declare(&self, more: [&str; N]) {
        let cell = |n: usize| {
            let (url, folder) = (self.cells[n].url(), self.cells[n].data_dir());
            format!(
                "[cells.{}]\nurl = '{url}'\ndata_dir = '{}'\n{}\n",
                NAMES[n],
                folder.display(),
                more[n]
            )
        };
        std::fs::write(&self.file, (0..N).map(cell).collect::<String>()).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = partywall();
        command.args(args).args(["--fleet", &self.file, "--format", "json"]);
        command
    }

    /// Other tasks of the test go on meanwhile.
    async fn run(&self, args: &[&str]) -> Finished {
        let mut command = self.command(args);
        tokio::task::spawn_blocking(move || finish(&mut command)).await.unwrap()
    }

    async fn move_to(&self, tenant: &str, cell: &str) -> Value {
        printed(self.run(&["tenant", "move", tenant, "--to", cell]).await, 0)
    }

    async fn assert_nothing_is_left_of_replication(&self) {
        for cell in &self.cells {
            let sql = cell.sql().await;
            for rows in [
                "pg_replication_slots",
                "pg_replication_origin",
                "pg_publication",
                "pg_subscription",
                "pg_roles WHERE rolreplication AND NOT rolsuper",
                "tenancy.moves WHERE finished_at IS NULL",
                "tenancy.absences WHERE state = 'arriving'",
            ] {
                assert_eq!(count(&sql, rows).await, 0, "{rows}");
            }
        }
    }
}

/// Whether the database itself lets the application role change a row of the tenant.
async fn takes_writes(cell: &Serve, tenant: &str) -> bool {
    let sql = cell.sql().await;
    sql.batch_execute(&format!("BEGIN; SET ROLE partywall_app; SET app.tenant_id = '{tenant}'"))
        .await
        .unwrap();
    match sql.execute("UPDATE tenancy.counters SET value = value WHERE stream = 'audit'", &[]).await
    {
        Ok(rows) => rows > 0,
        Err(error) => {
            assert_eq!(error.code().unwrap().code(), "PW001", "{error:?}");
            false
        }
    }
}
