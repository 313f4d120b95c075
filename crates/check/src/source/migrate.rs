//! `--migrate`: the user's own command, run against the scratch server and no other.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use partywall_embedded::{Installation, Server, Settings};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio_postgres::Client;

use super::script::{Pattern, pattern};
use super::server_log;
use crate::sql;

const PORT_TRIES: usize = 5;
/// Set whether or not we inherit them, since a `.env` file fills only what is unset.
const ALWAYS_SET: &str = "DATABASE_URL DIRECT_URL POSTGRES_URL DB_URL \
    DB_HOST DB_PORT DB_USER DB_USERNAME DB_PASSWORD DB_NAME DB_DATABASE \
    DATABASE_HOST DATABASE_PORT DATABASE_USER DATABASE_USERNAME DATABASE_PASSWORD DATABASE_NAME \
    POSTGRES_HOST POSTGRES_PORT POSTGRES_USER POSTGRES_PASSWORD POSTGRES_DB";

static UNREAD_FILE: Pattern = LazyLock::new(|| {
    pattern(r"^psql:.*:\d+: error: |(?i)\.(?:sql|csv|tsv)'?: (?:No such file|Permission denied)")
});

/// A scratch server that also listens on loopback, since few drivers take a socket's folder.
pub(super) async fn server(installation: &Installation) -> Result<Server> {
    let mut tries = 1;
    loop {
        // Another program may take the port before the server does.
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let parameters = server_log::SETTINGS.map(|(name, value)| (name.into(), value.into()));
        let settings = Settings { tcp_port: Some(port), parameters: parameters.into() };
        match Server::scratch_with(installation, &settings).await {
            Err(_) if tries < PORT_TRIES => tries += 1,
            outcome => return Ok(outcome?),
        }
    }
}

/// Gives the lines in which the command said that it could not read a file.
pub(super) async fn run(command: &str, folder: &Path, client: &Client) -> Result<Vec<String>> {
    let password = uuid::Uuid::new_v4().simple().to_string();
    client
        .batch_execute(&format!("ALTER ROLE postgres PASSWORD {}", sql::literal(&password)))
        .await?;
    let row =
        client.query_one("SELECT current_setting('port'), current_database()::text", &[]).await?;
    let (port, database): (&str, &str) = (row.get(0), row.get(1));
    let url = format!("postgresql://postgres:{password}@127.0.0.1:{port}/{database}");
    let ours = [
        ("DATABASE_URL", url.as_str()),
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", port),
        ("PGUSER", "postgres"),
        ("PGPASSWORD", &password),
        ("PGDATABASE", database),
        ("PGSSLMODE", "disable"),
    ];
    let value_of = |name: &str| {
        let wanted = counterpart(name)?;
        ours.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
    };

    let mut shell = tokio::process::Command::new("/bin/sh");
    for (name, value) in std::env::vars_os() {
        let (text, value) = (name.to_string_lossy(), value.to_string_lossy().to_lowercase());
        if value.starts_with("jdbc:postgresql:") {
            let login = format!("user=postgres&password={password}");
            shell.env(&name, format!("jdbc:postgresql://127.0.0.1:{port}/{database}?{login}"));
        } else if value.contains("://")
            && (value.starts_with("postg") || value.starts_with("ecto:"))
        {
            shell.env(&name, &url);
        } else if let Some(value) = value_of(&text) {
            shell.env(&name, value);
        } else if text.starts_with("PG") || value.contains("host=") {
            shell.env_remove(&name);
        }
    }
    shell.envs(ALWAYS_SET.split_whitespace().filter_map(|name| Some((name, value_of(name)?))));
    shell.envs(ours).args(["-c", command]).current_dir(folder).kill_on_drop(true);
    // Standard output is the report's.
    shell.stdin(std::process::Stdio::null()).stdout(std::io::stderr());

    let before = writes(client).await?;
    let mut child = shell
        .stderr(std::process::Stdio::piped())
        .spawn()
        .context("cannot run the --migrate command")?;
    let mut complaints = Vec::new();
    let status = {
        let mut relaying = std::pin::pin!(relay(child.stderr.take(), &mut complaints));
        tokio::select! {
            _ = &mut relaying => child.wait().await?,
            status = child.wait() => {
                // A program that it left running may keep the pipe open.
                let _ = tokio::time::timeout(Duration::from_secs(1), relaying).await;
                status?
            }
        }
    };
    ensure!(status.success(), "the --migrate command failed in {} ({status})", folder.display());
    ensure!(writes(client).await? > before, left_empty());
    Ok(complaints)
}

/// Passes its standard error on. A file that psql cannot include or copy never reaches the server's log.
async fn relay(errors: Option<ChildStderr>, complaints: &mut Vec<String>) -> Option<()> {
    let mut lines = BufReader::new(errors?).split(b'\n');
    loop {
        let line = lines.next_segment().await.ok()??;
        let line = String::from_utf8_lossy(&line);
        eprintln!("{line}");
        complaints.extend(UNREAD_FILE.is_match(&line).then(|| line.into_owned()));
    }
}

pub(super) fn left_empty() -> &'static str {
    "the --migrate command left the scratch database empty. It must take its connection from DATABASE_URL \
     or the PG… variables; if its own settings name a database, it has migrated that one"
}

/// A number that grows with each transaction that writes, in any database.
async fn writes(client: &Client) -> Result<i64> {
    const NEXT: &str = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint";
    Ok(client.query_one(NEXT, &[]).await?.get(0))
}

pub(super) fn always_sets(name: &str) -> bool {
    counterpart(name) == Some(name) || ALWAYS_SET.split_whitespace().any(|own| own == name)
}

/// The variable of ours that says what a project's own does: `PGHOST` for `APP_DB_HOST`.
pub(super) fn counterpart(name: &str) -> Option<&'static str> {
    let name = name.strip_prefix("PG").map_or_else(|| name.to_owned(), |rest| format!("PG_{rest}"));
    let words: Vec<_> = name.split('_').collect();
    let has = |wanted: &str| wanted.split(' ').any(|word| words.contains(&word));
    if !(has("DB DATABASE PG POSTGRES POSTGRESQL") || name == "DIRECT_URL")
        || has("FILE PATH DIR REDIS VALKEY MONGO MYSQL NEO4J CLICKHOUSE")
    {
        return None;
    }
    let parts = [
        ("URL URI DSN", "DATABASE_URL"),
        ("HOST HOSTNAME", "PGHOST"),
        ("PORT", "PGPORT"),
        ("PASSWORD PASS", "PGPASSWORD"),
        ("USER USERNAME", "PGUSER"),
        ("NAME", "PGDATABASE"),
    ];
    let is_database = words.len() > 1 && matches!(words.last(), Some(&("DB" | "DATABASE")));
    let part = parts.into_iter().find(|(words, _)| has(words)).map(|(_, ours)| ours);
    part.or(is_database.then_some("PGDATABASE"))
}
