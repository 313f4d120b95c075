//! Starting, stopping and recovering.

use std::path::Path;
use std::process::Command;

use partywall_embedded::Settings;
use serde_json::{Value, json};

use super::{one_task, submit};
use crate::support::{
    Api, Finished, Process, Serve, Signal, eventually, finish, free_port, run, scratch_postgres,
    text,
};

fn postmaster(serve: &Serve) -> String {
    let file =
        std::fs::read_to_string(serve.data_dir().join("postgres/data/postmaster.pid")).unwrap();
    format!("/proc/{}/cwd", file.lines().next().unwrap())
}

fn is_running(process: &str) -> bool {
    std::fs::read_link(process).is_ok()
}

fn in_shell(line: &str) -> Finished {
    let binary = Path::new(env!("CARGO_BIN_EXE_partywall")).parent().unwrap();
    let path = format!("{}:{}", binary.display(), std::env::var("PATH").unwrap());
    finish(Command::new("sh").args(["-c", line]).env("no_proxy", "*").env("PATH", path))
}

#[tokio::test]
async fn a_terminal_gets_a_token_and_links_that_work() {
    let (postgres, folder) =
        (scratch_postgres(&Settings::default()).await, tempfile::tempdir().unwrap());
    let mut on_a_terminal = Command::new("python3");
    on_a_terminal.args([
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        env!("CARGO_BIN_EXE_partywall"),
        "serve",
    ]);
    on_a_terminal.args([
        "--listen",
        "127.0.0.1:0",
        "--database-url",
        &postgres.url("postgres", "postgres"),
    ]);
    // Closing the terminal hangs the server up.
    let terminal = Process::spawn(on_a_terminal.arg("--data-dir").arg(folder.path()));
    let shown = eventually("serve starts", async || {
        Some(terminal.stdout()).filter(|it| it.contains("Operator:"))
    })
    .await;
    let line = |start| shown.lines().find(|line| line.starts_with(start)).unwrap().trim();
    assert!(
        line("curl ").contains("Bearer eyJ") && in_shell(line("curl ")).stdout.contains("hello"),
        "{shown}"
    );
    let link = line("Console:").split_whitespace().last().unwrap();
    let opened = Api::new(link).get("").await;
    assert!(opened.status < 400, "{opened:?}");
}

#[tokio::test]
async fn a_lost_signing_key_is_replaced_only_on_purpose() {
    let mut serve = Serve::pooled().await;
    let (admin, key) = (serve.tenant("a").await.admin, serve.data_dir().join("signing.key"));
    let kept = std::fs::read(&key).unwrap();
    assert!(serve.command(&["token", "new-key"]).stderr.contains("rotate-key"));
    std::fs::write(&key, "").unwrap();
    assert_eq!(serve.try_restart().await.unwrap_err().status, 2);
    std::fs::write(&key, kept).unwrap();
    serve.restart().await;
    admin.get("/v1/identity").await.expect(200);

    let elsewhere = Serve::try_start(&["--pooled", "--database-url", &serve.database_url]).await;
    assert!(elsewhere.err().unwrap().stderr.contains("--signing-key"));
    std::fs::remove_file(&key).unwrap();
    let refused = serve.try_restart().await.unwrap_err();
    assert!(refused.status == 2 && !key.exists(), "{refused:?}");
    assert_eq!(in_shell(refused.stderr.lines().last().unwrap()).status, 0, "{refused:?}");
    serve.restart().await;
    admin.get("/v1/identity").await.problem(401);
}

#[tokio::test]
async fn the_embedded_control_plane_starts_stops_and_survives_kill_9() {
    let mut serve = Serve::start(&[]).await;
    let welcome = serve.process.stdout();
    let line = welcome.lines().find(|line| line.starts_with("curl ")).unwrap();
    let logged = welcome.clone() + &serve.process.stderr();
    assert!(!logged.contains("eyJ") && !logged.contains("/link/"), "{logged}");
    assert!(welcome.contains("partywall console"));
    let curl = in_shell(line);
    let graph: Value = serde_json::from_str(&curl.stdout).unwrap();
    assert_eq!(graph["name"], "hello", "{curl:?}");
    let path = format!("/v1/task-graphs/{}", text(&graph["id"]));

    let token = serve.command(&["token", "issue", "--role", "member"]).stdout;
    let second = serve.command(&["tenant", "create", "another"]);
    assert!(second.status == 2 && second.stderr.contains("exactly one tenant"), "{second:?}");
    let error = serve
        .sql()
        .await
        .batch_execute("INSERT INTO tenancy.tenants VALUES ('another', 'x')")
        .await
        .unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("exactly one tenant"));

    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT] {
        let server = postmaster(&serve);
        assert!(is_running(&server));
        let stopped = serve.stop(signal).await;
        if signal != Signal::SIGKILL {
            assert_eq!((stopped.status, is_running(&server)), (0, false), "{stopped:?}");
        }
        let absent = serve.command(&["tenant", "list"]);
        assert!(
            absent.status == 2 && absent.stderr.contains("no control plane is running"),
            "{absent:?}"
        );
        serve.restart().await;
        assert_eq!(
            serve.api.with_token(token.trim()).get(&path).await.expect(200)["name"],
            "hello"
        );
    }

    serve.stop(Signal::SIGTERM).await;
    let pooled = serve.command(&["serve", "--pooled", "--listen", "127.0.0.1:0"]);
    assert!(pooled.status == 2 && pooled.stderr.contains("created self-operated"), "{pooled:?}");
    assert_eq!(serve.command(&["migrate"]).stdout, "the schema is up to date\n");
}

#[tokio::test]
async fn the_commands_create_tenants_and_tokens() {
    let serve = Serve::pooled().await;
    serve.api.get("/healthz").await.expect(200);
    let created = serve.command(&["tenant", "create", "Acme Ltd", "--format", "json"]);
    let created: Value = serde_json::from_str(&created.stdout).unwrap();
    let tenant = text(&created["tenant_id"]);
    let token =
        serve.command(&["token", "issue", "--tenant", &tenant, "--role", "data-plane"]).stdout;
    let identity = serve.api.with_token(token.trim()).get("/v1/identity").await.expect(200);
    assert_eq!(identity["tenant_id"], created["tenant_id"]);
    assert_eq!(identity["business_instance_id"], created["business_instance_id"]);

    assert_eq!(serve.command(&["tenant", "create", "b", "--id", "tenant:enterprise:b"]).status, 0);
    assert!(serve.command(&["tenant", "list"]).stdout.contains("Acme Ltd"));
    for (args, cause) in [
        (&["tenant", "create", "b", "--id", "tenant:enterprise:b"][..], "exists already"),
        (&["tenant", "create", "p", "--id", "platform"], "must not be `platform`"),
        (&["tenant", "create", " "], "must not be empty"),
        (&["token", "issue", "--role", "admin"], "several tenants"),
        (&["token", "issue", "--role", "admin", "--tenant", "nobody"], "no tenant `nobody`"),
        (&["token", "issue", "--role", "root", "--tenant", &tenant], "admin, member"),
        (&["serve", "--pooled", "--listen", "127.0.0.1:0"], "in use by another"),
    ] {
        let refused = serve.command(args);
        assert!(refused.status == 2 && refused.stderr.contains(cause), "{args:?}: {refused:?}");
    }
}

#[tokio::test]
async fn replicas_that_start_together_on_a_managed_server_share_one_tenant() {
    let port = free_port();
    let postgres =
        scratch_postgres(&Settings { tcp_port: Some(port), ..Settings::default() }).await;
    let superuser = partywall_store::connect(&postgres.url("postgres", "postgres")).await.unwrap();
    superuser
        .batch_execute("CREATE ROLE manager LOGIN CREATEROLE PASSWORD 'hunter2'")
        .await
        .unwrap();
    superuser.batch_execute("CREATE DATABASE plane OWNER manager").await.unwrap();
    let url = format!("postgres://manager:hunter2@127.0.0.1:{port}/plane");
    let keys = tempfile::tempdir().unwrap();
    let key = keys.path().join("new/key");

    let args = ["--database-url", &url, "--signing-key", key.to_str().unwrap()];
    let (first, second) = tokio::join!(Serve::start(&args), Serve::start(&args));
    assert_eq!(first.operator.items("/v1/tenants").await.len(), 1);
    let member = first.only_tenant().await.member;
    let graph = submit(&member, one_task()).await;
    member.at(second.url()).get(&format!("/v1/task-graphs/{graph}")).await.expect(200);
    assert!(!(first.process.stdout() + &first.process.stderr()).contains("hunter2"));

    let later = "INSERT INTO tenancy.migrations VALUES ('platform', 999999)";
    partywall_store::connect(&postgres.url("postgres", "plane"))
        .await
        .unwrap()
        .batch_execute(later)
        .await
        .unwrap();
    let refused = run(&["migrate", "--database-url", &url]);
    assert!(refused.status == 2 && refused.stderr.contains("later version"), "{refused:?}");
    let refused = run(&["migrate", "--database-url", &url.replace("hunter2", "hunter3")]);
    assert!(refused.status == 2 && !refused.stderr.contains("hunter3"), "{refused:?}");
}

#[tokio::test]
async fn a_stop_answers_the_long_polls_that_are_open() {
    let mut serve = Serve::pooled().await;
    let data_plane = serve.tenant("acme").await.data_plane;
    let poll = tokio::spawn(async move {
        data_plane.post("/v1/tasks/claim", json!({"wait_seconds": 30})).await
    });
    let sql = serve.sql().await;
    let looked = "SELECT FROM pg_locks WHERE relation = 'runtime.tasks'::regclass AND NOT granted";
    sql.batch_execute("BEGIN; LOCK runtime.tasks").await.unwrap();
    eventually("the poll is open", async || sql.query(looked, &[]).await.unwrap().pop()).await;
    serve.process.signal(Signal::SIGTERM);
    sql.batch_execute("COMMIT").await.unwrap();
    assert_eq!(poll.await.unwrap().expect(200), json!({"tasks": []}));
    assert_eq!(serve.stop(Signal::SIGTERM).await.status, 0);
}
