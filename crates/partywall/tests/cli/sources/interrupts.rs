//! However `check` is ended, its scratch server ends too.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use tokio::io::AsyncReadExt;

use super::Project;
use crate::support::{Process, Signal, eventually};

/// A `check` whose server is in the middle of a statement, its folder, and a connection to it.
async fn busy_check(project: &Project) -> (Process, PathBuf, UnixStream) {
    // When we are root, the server's own account has to reach the folder.
    std::fs::set_permissions(project.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    project.write("slow.sql", b"SELECT lo_create(1); SELECT lo_export(1, 'busy'), pg_sleep(100);");
    let check =
        Process::spawn(project.command(&["check", "slow.sql"]).env("TMPDIR", project.path("")));
    let find = async || {
        let mut all = project.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
        all.find(|folder| folder.join("data/busy").exists())
    };
    let folder = eventually("the statement runs", find).await;
    let mut connection = UnixStream::connect(folder.join(".s.PGSQL.5432")).unwrap();
    // A stopping server waits a minute for a connection that it accepts too late. An answer to
    // this request for TLS shows that ours has been accepted.
    connection.write_all(&[0, 0, 0, 8, 4, 210, 22, 47]).unwrap();
    connection.read_exact(&mut [0]).unwrap();
    connection.set_nonblocking(true).unwrap();
    (check, folder, connection)
}

async fn assert_closes(connection: UnixStream) {
    let mut connection = tokio::net::UnixStream::from_std(connection).unwrap();
    let mut farewell = Vec::new();
    // An idle connection to a server that lives on is closed only after a minute.
    let patience = std::time::Duration::from_secs(50);
    let _ = tokio::time::timeout(patience, connection.read_to_end(&mut farewell)).await.unwrap();
}

#[tokio::test]
async fn the_server_is_gone_by_the_time_an_interrupted_check_ends() {
    for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let project = Project::of(&[]);
        let (mut check, folder, connection) = busy_check(&project).await;
        let finished = check.stop(signal).await;
        assert!(!folder.exists());
        assert_eq!((finished.status, &*finished.stdout, &*finished.stderr), (status, "", ""));
        assert_closes(connection).await;
    }
}

#[tokio::test]
async fn the_server_follows_a_killed_check() {
    let project = Project::of(&[]);
    let (mut check, folder, connection) = busy_check(&project).await;
    check.stop(Signal::SIGKILL).await;
    assert_closes(connection).await;
    eventually("its folder is removed", async || (!folder.exists()).then_some(())).await;
}

#[tokio::test]
async fn an_interrupted_check_reports_its_leaks_and_calls_nothing_isolated() {
    let project = Project::of(&[]);
    std::fs::set_permissions(project.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let table = |name: &str, test: &str| {
        format!(
            "CREATE TABLE {name} (tenant_id text NOT NULL); GRANT SELECT ON {name} TO app;
            ALTER TABLE {name} ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {name} USING ({test});"
        )
    };
    let tables = [
        table("open", "true"),
        table("slow", "pg_sleep(2)::text = ''"),
        table("walled", "tenant_id = current_setting('app.tenant_id')"),
    ];
    project.write("schema.sql", format!("CREATE ROLE app LOGIN; {}", tables.concat()).as_bytes());
    let arguments =
        ["check", "schema.sql", "--format", "json", "--write-baseline", "baseline.json"];
    let mut check = Process::spawn(project.command(&arguments).env("TMPDIR", project.path("")));
    let sleeps = async || {
        let mut all = project.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let folder = all.find(|folder| folder.join(".s.PGSQL.5432").exists())?;
        let url = format!("postgres://postgres@{}/postgres", folder.to_str()?.replace('/', "%2F"));
        let sql = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        partywall_store::connect(&url).await.ok()?.query_one(sql, &[]).await.ok()
    };
    eventually("the slow witness runs", sleeps).await;

    let finished = check.stop(Signal::SIGINT).await;
    assert_eq!(finished.status, 130, "{}", finished.stderr);
    let report: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(report["findings"][0]["object"], "public.open");
    assert_eq!(report["findings"][0]["witness"]["confirmed"], true);
    assert_eq!(report["objects"][2]["name"], "public.walled");
    assert_eq!(report["objects"][2]["verdict"], "unproven");
    assert_eq!(report["interrupted"], true);
    assert!(!project.path("baseline.json").exists());
}
