//! Cells, moves, leased logins, retention and erasure, against real clusters, Vault and pgBackRest.

mod backups;
mod deploy;
mod erasure;
mod export;
mod failover;
#[cfg(feature = "fleet")]
mod fleet;
mod leases;
mod load;
mod retention;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use partywall_embedded::{Installation, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_postgres::Client;
use uuid::Uuid;

use crate::control::{REQUIRE_APPROVAL, claim, complete, decide, event, lease, step, submit};
use crate::support::{Finished, Process, Serve, Tenant, finish};

/// What a cell records about a tenant, as opposed to the tenant's own rows.
const RECORDS: [&str; 6] = [
    "tenancy.absences",
    "tenancy.moves",
    "identity.carried_keys",
    "retention.erasures",
    "retention.export_files",
    "metering.final_usage",
];

/// Gives the tenant something of each kind, with `mark` in every text, and JSON that is easy to damage.
async fn furnish(serve: &Serve, tenant: &Tenant, mark: &str) {
    let Tenant { admin, data_plane, id, .. } = tenant;
    let issuer = json!({"issuer": mark, "audience": mark});
    serve.operator.put(&format!("/v1/tenants/{id}/issuers/{mark}"), issuer).await.expect(200);
    admin
        .post("/v1/users", json!({"issuer_name": mark, "subject": mark, "role": "member"}))
        .await
        .expect(201);
    admin
        .put(&format!("/v1/policies/{mark}"), json!({"cedar": REQUIRE_APPROVAL}))
        .await
        .expect(200);
    admin
        .put(&format!("/v1/definitions/{mark}"), json!({"name": mark, "spec": mark}))
        .await
        .expect(200);
    admin.put("/v1/definitions/os-agt-001/settings", json!({"enabled": true})).await.expect(200);
    let graph = json!({"name": mark, "input": mark, "tasks": [{"key": "k", "action": mark}]});
    for (name, mut trigger) in
        [("yearly", json!({"cron": "0 0 29 2 *"})), ("awaiting", json!({"event": mark}))]
    {
        trigger["graph"] = graph.clone();
        admin.put(&format!("/v1/triggers/{name}"), trigger).await.expect(200);
    }
    admin.put("/v1/retention/events", json!({"days": 90})).await.expect(200);
    let tasks = json!([{"key": "a", "action": mark, "agent": mark}, {"key": "b", "action": mark, "needs": ["a"]}]);
    submit(admin, tasks).await;
    let task = claim(data_plane, json!({})).await.remove(0);
    let mut done = step("send", json!({"mark": mark}));
    (done["lease"], done["key"]) = (lease(&task), mark.into());
    decide(data_plane, &done).await;
    let report = json!({"step_id": done["step_id"], "run_id": done["step_id"], "outcome": "succeeded", "result": mark});
    data_plane.post("/v1/step-reports", json!({"reports": [report]})).await.expect(200);
    complete(data_plane, &task, "succeeded").await;
    decide(data_plane, &step("refund", json!({"mark": mark}))).await;
    data_plane
        .put(&format!("/v1/data-planes/{}", Uuid::now_v7()), json!({"name": mark}))
        .await
        .expect(204);
    let data =
        [json!(null), json!({"nul": "a\u{0}b", "mark": mark}), json!("é\n\\\""), json!(mark)];
    data_plane
        .post("/v1/events", json!({"events": data.map(|data| event(mark, data))}))
        .await
        .expect(200);
}

/// Every row that the tenant has in any table of the database, found without the product's help.
async fn rows_of(sql: &Client, tenant: &str) -> BTreeMap<String, Vec<String>> {
    let tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname !~ '^(pg_|information)'";
    let mut found = BTreeMap::new();
    for table in sql.query_scalar::<String, _>(tables, &[]).await.unwrap() {
        let select = format!("SELECT (t.*)::text FROM {table} t WHERE tenant_id = $1 ORDER BY 1");
        let rows = sql.query_scalar(&select, &[&tenant]).await.unwrap();
        if !rows.is_empty() && !RECORDS.contains(&&*table) {
            found.insert(table, rows);
        }
    }
    found
}

async fn count(sql: &Client, rows: &str) -> i64 {
    sql.query_one_scalar(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap()
}

pub(crate) fn settings(parameters: &[(&str, &str)], tcp_port: Option<u16>) -> Settings {
    Settings {
        parameters: parameters.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        tcp_port,
    }
}

/// The JSON that a command printed, which must have ended with this status.
#[track_caller]
fn printed(finished: Finished, status: i32) -> Value {
    assert_eq!(finished.status, status, "{finished:#?}");
    serde_json::from_str(&finished.stdout).unwrap_or(Value::String(finished.stdout))
}

#[track_caller]
fn refused(finished: Finished, expected: &str) {
    assert!(
        finished.status == 2 && finished.stderr.contains(expected),
        "expected `{expected}`: {finished:#?}"
    );
}

fn offboard(serve: &Serve, tenant: &str) -> Value {
    let args = [
        "tenant",
        "offboard",
        tenant,
        "--confirm",
        tenant,
        "--policy",
        "ticket-7",
        "--no-export",
        "--format",
        "json",
    ];
    printed(serve.command(&args), 0)
}

/// The places of an erasure's record that still hold the tenant, each with its reason.
fn holding(erasure: &Value) -> Vec<String> {
    let places =
        erasure["places"].as_array().unwrap().iter().filter(|place| place["clear"] == false);
    places
        .map(|place| {
            format!("{}: {}", place["name"].as_str().unwrap(), place["detail"].as_str().unwrap())
        })
        .collect()
}

/// A folder, and programs, of the account that a PostgreSQL server runs as.
pub(crate) struct Account {
    data: PathBuf,
    ids: (u32, u32),
    folder: TempDir,
}

impl Account {
    pub(crate) async fn of(server: &Client) -> Self {
        let data: String = server.query_one_scalar("SHOW data_directory", &[]).await.unwrap();
        let owner = std::fs::metadata(&data).unwrap();
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o711)).tempdir().unwrap();
        chown(folder.path(), Some(owner.uid()), Some(owner.gid())).unwrap();
        Self { data: data.into(), ids: (owner.uid(), owner.gid()), folder }
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path());
        if nix::unistd::geteuid().is_root() {
            command.uid(self.ids.0).gid(self.ids.1);
        }
        command
    }

    /// Starts a server on `data`, a base backup.
    pub(crate) fn start_postgres(&self, programs: &Installation, data: &str, port: u16) -> Process {
        let mut server = self.command(programs.program("postgres"));
        server.args(["-D", data, "-k", &self.path(""), "-h", "127.0.0.1", "-p", &port.to_string()]);
        Process::spawn(server.args(["-c", "fsync=off", "-c", "max_locks_per_transaction=512"]))
    }

    #[track_caller]
    pub(crate) fn run(&self, program: impl AsRef<Path>, args: &[&str]) -> String {
        let finished = finish(self.command(program).args(args));
        assert_eq!(finished.status, 0, "{finished:#?}");
        finished.stdout
    }
}
