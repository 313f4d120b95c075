//! Planes to measure: the harness's processes, on a PostgreSQL that waits for the disk.

use std::env::temp_dir;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use partywall_embedded::{Installation, Options, Server, Settings};
use partywall_harness::{self as harness, Home, folder_in};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_postgres::Client;

const PATIENCE: Duration = Duration::from_secs(300);

/// Asks until the answer is `Some`, often enough to time it.
pub(crate) async fn until<T>(what: &str, ask: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    harness::poll(what, Duration::from_millis(10), PATIENCE, ask).await
}

/// A PostgreSQL under `TMPDIR`, with `fsync` on.
pub(crate) struct Postgres {
    pub(crate) installation: Installation,
    pub(crate) pid: u32,
    server: Server,
    _folder: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Result<Self> {
        let (installation, folder) =
            (Installation::find(&Options::default()).await?, folder_in(&temp_dir())?);
        // Enough that no side reads from the disk or meets a checkpoint.
        let parameters = [
            ("shared_buffers", "1GB"),
            ("max_wal_size", "8GB"),
            ("checkpoint_timeout", "1h"),
            ("track_activity_query_size", "8kB"),
        ];
        let parameters = parameters.map(|(name, value)| (name.into(), value.into())).into();
        let settings = Settings { parameters, ..Settings::default() };
        let server = Server::open(&installation, folder.path(), &settings).await?;
        let pid = std::fs::read_to_string(folder.path().join("data/postmaster.pid"))?;
        let pid = pid.lines().next().unwrap_or_default().parse()?;
        Ok(Self { installation, pid, server, _folder: folder })
    }

    /// Creates a database, and gives its superuser's URL.
    pub(crate) async fn database(&self, name: &str) -> Result<String> {
        let client = partywall_store::connect(&self.server.url("postgres", "postgres")).await?;
        client.batch_execute(&format!("CREATE DATABASE {name}")).await?;
        Ok(self.url(name))
    }

    pub(crate) fn url(&self, database: &str) -> String {
        self.server.url("postgres", database)
    }
}

/// A client that reads an answer straight into a type, so that a benchmark does not measure its own parsing.
#[derive(Clone)]
pub(crate) struct Api(harness::Api);

impl Deref for Api {
    type Target = harness::Api;

    fn deref(&self) -> &harness::Api {
        &self.0
    }
}

impl DerefMut for Api {
    fn deref_mut(&mut self) -> &mut harness::Api {
        &mut self.0
    }
}

impl Api {
    pub(crate) fn bearer(&self) -> &str {
        self.token.as_deref().unwrap_or_default()
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        answer(self.request(Method::GET, path)).await
    }

    pub(crate) async fn put(&self, path: &str, body: &Value) -> Result<Value> {
        answer(self.request(Method::PUT, path).json(body)).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<T> {
        answer(self.request(Method::POST, path).json(body)).await
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.0.request(method, path).timeout(PATIENCE)
    }
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.send().await?;
    let (status, path) = (response.status(), response.url().path().to_owned());
    ensure!(status.is_success(), "{path} answered {status}: {}", response.text().await?);
    Ok(response.json().await?)
}

pub(crate) fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} is not a string"))
}

fn home(binary: &Path, args: &[impl ToString]) -> Result<Home> {
    let mut program = Command::new(binary);
    program.env("PARTYWALL_LOG", "warn");
    Home::new(program, &temp_dir(), args)
}

/// A pooled control plane, with its default settings.
pub(crate) struct Serve {
    pub(crate) operator: Api,
    /// A superuser's connection to its database.
    pub(crate) sql: Client,
    pub(crate) url: String,
    running: harness::Serve,
    home: Home,
}

impl Serve {
    pub(crate) async fn start(binary: &Path, postgres: &Postgres, database: &str) -> Result<Self> {
        Self::launch(Self::home(binary, postgres, database).await?).await
    }

    /// With at most 1,024 open files, as many systems start a service.
    pub(crate) async fn start_with_few_files(binary: &Path, postgres: &Postgres) -> Result<Self> {
        let mut home = Self::home(binary, postgres, "plane").await?;
        home.limits = Some("-n 1024");
        Self::launch(home).await
    }

    /// Another replica of this one.
    pub(crate) async fn replica(&self, binary: &Path) -> Result<Self> {
        Self::launch(home(binary, &self.running.replica_args(&self.home))?).await
    }

    async fn home(binary: &Path, postgres: &Postgres, database: &str) -> Result<Home> {
        home(binary, &["--pooled", "--database-url", &postgres.database(database).await?])
    }

    async fn launch(home: Home) -> Result<Self> {
        let running = harness::Serve::start(&home).await?.context("serve did not start")?;
        let (operator, url) = (Api(running.operator.clone()), running.api.url.clone());
        let sql = partywall_store::connect(&running.database_url).await?;
        Ok(Self { operator, sql, url, running, home })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.running.process.pid()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.data_dir()
    }

    /// Gives [`sql`](Self::sql) the functions that add rows in bulk.
    pub(crate) async fn prepare_bulk_rows(&self) -> Result<()> {
        let functions = include_str!("../../crates/partywall/tests/cli/control/shares/rows.sql");
        Ok(self.sql.batch_execute(functions).await?)
    }

    /// Creates a tenant, and gives its id.
    pub(crate) async fn tenant(&self) -> Result<String> {
        let created: Value = self.operator.post("/v1/tenants", &json!({"name": "tenant"})).await?;
        text(&created["tenant_id"])
    }

    pub(crate) async fn credential(&self, tenant: &str, role: &str) -> Result<Api> {
        self.running.issue(tenant, json!({"role": role})).await.map(Api)
    }

    /// Does now what autovacuum would do during a measurement.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.sql.batch_execute("VACUUM ANALYZE").await?;
        Ok(self.sql.batch_execute("CHECKPOINT").await?)
    }
}

/// Its warnings may explain a figure, or a failure.
impl Drop for Serve {
    fn drop(&mut self) {
        eprint!("{}", self.running.process.stderr());
    }
}

/// A data-plane agent that is connected.
pub(crate) struct Agent {
    pub(crate) api: Api,
    running: harness::Agent,
    _home: Home,
}

impl Agent {
    pub(crate) async fn start(binary: &Path, data_plane: &Api) -> Result<Self> {
        let home = home(binary, &[""; 0])?;
        home.try_file(harness::Agent::TOKEN_FILE, data_plane.bearer())?;
        let running = harness::Agent::start(&home, &data_plane.url).await?;
        let running = running.context("the agent did not start")?;
        running.until("connected", true).await?;
        Ok(Self { api: Api(running.api.clone()), running, _home: home })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.running.process.pid()
    }
}
