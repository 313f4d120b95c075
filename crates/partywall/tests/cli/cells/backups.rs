//! `erasure verify` agrees with what a real pgBackRest can restore.

use std::path::PathBuf;

use partywall_embedded::{Installation, Options, Server};

use super::{Account, count, furnish, holding, offboard, printed, settings};
use crate::support::{Process, Serve, Signal, eventually};

struct Repository {
    account: Account,
    installation: Installation,
    program: PathBuf,
}

impl Repository {
    fn run(&self, args: &[&str]) -> String {
        let config = format!("--config={}", self.account.path("pgbackrest.conf"));
        self.account.run(&self.program, &[&[&*config, "--stanza=cell"], args].concat())
    }

    fn labels(&self) -> Vec<String> {
        let info: serde_json::Value =
            serde_json::from_str(&self.run(&["--output=json", "info"])).unwrap();
        info[0]["backup"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["label"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Restores a backup to its earliest point, and counts the tenant's events in it.
    async fn restored_events(&self, label: &str, tenant: &str) -> i64 {
        let data = self.account.path(&format!("restored-{}", uuid::Uuid::new_v4().simple()));
        let (path, set) = (format!("--pg1-path={data}"), format!("--set={label}"));
        self.run(&[
            &path,
            &set,
            "--type=immediate",
            "--target-action=promote",
            "--archive-mode=off",
            "restore",
        ]);
        let mut postgres = self.account.command(self.installation.program("postgres"));
        let socket = self.account.path("");
        postgres.args([
            "-D",
            &data,
            "-k",
            &socket,
            "-c",
            "listen_addresses=",
            "-c",
            "fsync=off",
            "-c",
            "hot_standby=off",
        ]);
        let mut postgres = Process::spawn(postgres.args(["-c", "max_locks_per_transaction=512"]));
        let url = format!("postgres://postgres@/postgres?host={socket}");
        let sql = eventually("the restored server starts", async || {
            partywall_store::connect(&url).await.ok()
        })
        .await;
        let events = count(&sql, &format!("runtime.events WHERE tenant_id = '{tenant}'")).await;
        postgres.stop(Signal::SIGQUIT).await;
        events
    }
}

#[tokio::test]
async fn a_restore_finds_the_tenant_until_its_backups_expire_and_verify_agrees() {
    // The pgBackRest of Debian 12 knows no later version.
    let installation =
        Installation::find(&Options { major: Some(15), ..Options::default() }).await.unwrap();
    let postgres = Server::scratch_with(&installation, &settings(&[("archive_mode", "on")], None))
        .await
        .unwrap();
    let serve = Serve::start(&["--database-url", &postgres.url("postgres", "postgres")]).await;
    let (tenant, sql) = (serve.only_tenant().await, serve.sql().await);
    let program = which::which("pgbackrest").expect("scripts/test installs pgbackrest");
    let repository = Repository { account: Account::of(&sql).await, installation, program };
    let socket: String = sql.query_one_scalar("SHOW unix_socket_directories", &[]).await.unwrap();
    let [config, store, locks] =
        ["pgbackrest.conf", "repository", "locks"].map(|it| repository.account.path(it));
    let content = format!(
        "[global]\nrepo1-path={store}\nlock-path={locks}\nspool-path={locks}\nlog-level-file=off\nstart-fast=y\n\
         compress-type=none\nrepo1-bundle=y\nrepo1-retention-full=2\n\
         [cell]\npg1-path={}\npg1-socket-path={socket}\npg1-user=postgres\n",
        repository.account.data.display()
    );
    std::fs::write(&config, content).unwrap();
    repository.run(&["stanza-create"]);
    let archive =
        format!("{} --config={config} --stanza=cell archive-push %p", repository.program.display());
    sql.batch_execute(&format!("ALTER SYSTEM SET archive_command = '{archive}'")).await.unwrap();
    sql.batch_execute("SELECT pg_reload_conf()").await.unwrap();

    furnish(&serve, &tenant, "mark").await;
    repository.run(&["--type=full", "backup"]);
    let declare =
        |args: &[&str]| printed(serve.command(&[&["retention", "backups"], args].concat()), 0);
    let verify = |status| {
        printed(serve.command(&["erasure", "verify", &tenant.id, "--format", "json"]), status)
    };
    declare(&["--none"]);
    assert_eq!(
        holding(&offboard(&serve, &tenant.id))[1..],
        ["backups: none are declared, but the server archives its WAL"]
    );
    declare(&["--days", "14", "--pgbackrest", "other", "--pgbackrest-config", &config]);
    assert!(holding(&verify(1))[1].contains("not examined"), "a wrong stanza is not an empty one");
    declare(&[
        "--days",
        "14",
        "--pgbackrest",
        "cell",
        "--pgbackrest-config",
        &config,
        "--earlier-gone",
    ]);

    assert_eq!(repository.restored_events(&repository.labels()[0], &tenant.id).await, 5);

    // Of these two, the first has no row of the tenant, and has its dead bytes.
    repository.run(&["--type=full", "backup"]);
    printed(serve.command(&["erasure", "verify", &tenant.id, "--scrub"]), 1);
    repository.run(&["--type=full", "backup"]);
    let (labels, deleted) = (repository.labels(), verify(1));
    let held = holding(&deleted).join("\n");
    assert!(held.contains(&labels[0]) && !held.contains(&labels[1]), "{held}");
    assert!(deleted["recoverable_until"].is_string());

    repository.run(&["--repo1-retention-full=1", "expire"]);
    assert_eq!(repository.labels(), labels[1..]);
    assert_eq!(repository.restored_events(&labels[1], &tenant.id).await, 0);
    assert_eq!(verify(0)["verdict"], "erased");
}
