//! Behind a real PgBouncer in transaction mode, where tenants take turns on two server connections.

use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use partywall_embedded::{Server, Settings};
use partywall_store::connect;
use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{each, one_task, submit};
use crate::support::{Process, Serve, eventually, free_port, run, scratch_postgres};

/// A migrated database, with a PgBouncer before it.
pub(super) struct Pooler {
    direct: String,
    port: u16,
    _kept: (Process, NamedTempFile, Server),
}

impl Pooler {
    pub(super) async fn start() -> Self {
        let postgres = scratch_postgres(&Settings::default()).await;
        let direct = postgres.url("postgres", "postgres");
        assert_eq!(run(&["migrate", "--pooled", "--database-url", &direct]).status, 0);
        let superuser = connect(&direct).await.unwrap();
        let socket: String =
            superuser.query_one("SHOW unix_socket_directories", &[]).await.unwrap().get(0);
        let (config, port, socket) =
            (NamedTempFile::new().unwrap(), free_port(), socket.trim_matches('"'));
        let ini = format!(
            "[databases]\napp = host={socket} dbname=postgres user=partywall_app\n\
             operations = host={socket} dbname=postgres user=partywall_operations\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 2\n{}",
            if nix::unistd::geteuid().is_root() { "user = nobody\n" } else { "" }
        );
        std::fs::write(&config, ini).unwrap();
        let pgbouncer = Process::spawn(Command::new("pgbouncer").arg(config.path()));
        let pooler = Self { direct, port, _kept: (pgbouncer, config, postgres) };
        eventually("PgBouncer listens", async || connect(&pooler.url("app")).await.ok()).await;
        pooler
    }

    fn url(&self, role: &str) -> String {
        format!("postgres://partywall_{role}@127.0.0.1:{}/{role}", self.port)
    }

    /// With these roles behind the pooler.
    pub(super) async fn serve(&self, roles: &[&str]) -> Serve {
        let urls: Vec<_> =
            roles.iter().map(|it| format!("--{it}-database-url={}", self.url(it))).collect();
        let mut args = vec!["--pooled", "--database-url", &self.direct, "--no-prepared-statements"];
        args.extend(urls.iter().map(String::as_str));
        Serve::start(&args).await
    }
}

#[tokio::test]
async fn tenants_see_only_their_own_rows_also_when_requests_are_cancelled() {
    let pooler = Pooler::start().await;
    let serve = pooler.serve(&["app"]).await;
    let (superuser, unbound) = (serve.sql().await, connect(&pooler.url("app")).await.unwrap());

    let (cancelled, running) = (Cell::new(0), Cell::new(4));
    let tenants = join_all((0..4_u64).map(async |n| {
        let tenant = serve.tenant(&n.to_string()).await;
        let graph = submit(&tenant.member, one_task()).await;
        for round in 0..40 {
            // From before the request is read until after it is answered.
            let patience = Duration::from_micros(200 + 120 * round * (n + 1));
            let write = tenant
                .member
                .request(Method::POST, "/v1/task-graphs")
                .json(&json!({"name": "n", "tasks": one_task()}));
            let read = tenant.member.request(Method::GET, "/v1/task-graphs");
            let (write, read, page) = tokio::join!(
                write.timeout(patience).send(),
                read.timeout(patience).send(),
                tenant.member.items("/v1/task-graphs")
            );
            cancelled
                .set(cancelled.get() + usize::from(write.is_err()) + usize::from(read.is_err()));
            assert_eq!(
                page[0]["id"], graph,
                "a request that ran under another tenant's setting would find nothing"
            );
            assert!(each(&page, "tenant_id").iter().all(|id| *id == tenant.id));
        }
        running.set(running.get() - 1);
    }));
    let bystander = async {
        let sql = "SELECT coalesce(current_setting('app.tenant_id', true), ''), (SELECT count(*) FROM runtime.task_graphs)";
        while running.get() > 0 {
            let row = unbound.query_typed_one(sql, &[]).await.unwrap();
            assert_eq!((row.get::<_, &str>(0), row.get::<_, i64>(1)), ("", 0));
        }
    };
    tokio::join!(tenants, bystander);
    assert!(cancelled.get() > 0);

    let whole =
        "SELECT (SELECT count(*) FROM runtime.task_graphs), (SELECT count(*) FROM runtime.tasks),
                        (SELECT count(*) FROM audit.records WHERE action = 'task_graph.create')";
    let counts = superuser.query_one(whole, &[]).await.unwrap();
    assert_eq!(
        [counts.get::<_, i64>(1), counts.get(2)],
        [counts.get::<_, i64>(0); 2],
        "no write is left half done"
    );
}
