//! Real planes to work against: a PostgreSQL that waits for the disk, `partywall serve` and `partywall agent`.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use partywall_embedded::{Installation, Options, Server, Settings};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio_postgres::Client;

const PATIENCE: Duration = Duration::from_secs(300);

/// Under root PostgreSQL runs as another user, who must pass through.
fn folder() -> Result<TempDir> {
    Ok(tempfile::Builder::new().permissions(Permissions::from_mode(0o711)).tempdir()?)
}

/// Asks until the answer is `Some`.
pub(crate) async fn until<T>(
    what: &str,
    mut ask: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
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
        let (installation, folder) = (Installation::find(&Options::default()).await?, folder()?);
        // Enough that no side reads from the disk or meets a checkpoint.
        let parameters =
            [("shared_buffers", "1GB"), ("max_wal_size", "8GB"), ("checkpoint_timeout", "1h")];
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
        Ok(self.server.url("postgres", name))
    }
}

/// A listener and a token for it.
#[derive(Clone)]
pub(crate) struct Api {
    client: reqwest::Client,
    pub(crate) url: String,
    pub(crate) token: String,
}

impl Api {
    fn new(url: String, token: String) -> Result<Self> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        Ok(Self { client: client.build()?, url, token })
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
        let request = self.client.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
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

/// A command of the binary on a data folder of its own. It is killed when dropped.
struct Running {
    child: Child,
    pid: u32,
    folder: TempDir,
}

impl Running {
    fn start(command: &mut Command, folder: TempDir) -> Result<Self> {
        command.arg("--data-dir").arg(folder.path().join("data")).args(["--log", "warn"]);
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        Ok(Self { pid: child.id().unwrap_or_default(), child, folder })
    }

    fn expect_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("partywall ended with {status}"),
            None => Ok(()),
        }
    }
}

/// A pooled control plane, with its default settings.
pub(crate) struct Serve {
    pub(crate) operator: Api,
    /// A superuser's connection to its database.
    pub(crate) sql: Client,
    pub(crate) url: String,
    database: String,
    process: Running,
}

impl Serve {
    pub(crate) async fn start(binary: &Path, postgres: &Postgres, database: &str) -> Result<Self> {
        Self::launch(Command::new(binary), postgres.database(database).await?, None).await
    }

    /// With at most 1,024 open files, as many systems start a service.
    pub(crate) async fn start_with_few_files(binary: &Path, postgres: &Postgres) -> Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]).arg(binary);
        Self::launch(command, postgres.database("plane").await?, None).await
    }

    /// Another replica of this one.
    pub(crate) async fn replica(&self, binary: &Path) -> Result<Self> {
        let key = self.data_dir().join("signing.key");
        Self::launch(Command::new(binary), self.database.clone(), Some(key)).await
    }

    async fn launch(mut command: Command, database: String, key: Option<PathBuf>) -> Result<Self> {
        command.envs(key.map(|key| ("PARTYWALL_SIGNING_KEY", key)));
        command.args(["serve", "--pooled", "--listen", "127.0.0.1:0", "--database-url", &database]);
        let mut process = Running::start(&mut command, folder()?)?;
        let file = process.folder.path().join("data/operator.json");
        let written = async || process.expect_running().map(|()| std::fs::read(&file).ok());
        let contact: Value = serde_json::from_slice(&until("serve is ready", written).await?)?;
        Ok(Self {
            operator: Api::new(text(&contact["operator_url"])?, text(&contact["operator_token"])?)?,
            sql: partywall_store::connect(&database).await?,
            url: text(&contact["url"])?,
            database,
            process,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.pid
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.process.folder.path().join("data")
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
        let path = format!("/v1/tenants/{tenant}/credentials");
        let issued: Value = self.operator.post(&path, &json!({"role": role})).await?;
        Ok(Api { url: self.url.clone(), token: text(&issued["token"])?, ..self.operator.clone() })
    }

    /// Does now what autovacuum would do during a measurement.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.sql.batch_execute("VACUUM ANALYZE").await?;
        Ok(self.sql.batch_execute("CHECKPOINT").await?)
    }
}

/// A data-plane agent that is connected.
pub(crate) struct Agent {
    pub(crate) api: Api,
    process: Running,
}

impl Agent {
    pub(crate) async fn start(binary: &Path, data_plane: &Api) -> Result<Self> {
        let folder = folder()?;
        let token = folder.path().join("token");
        std::fs::write(&token, &data_plane.token)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut command = Command::new(binary);
        command.args(["agent", "--control-plane", &data_plane.url, "--listen", &address]);
        let mut process = Running::start(command.arg("--token-file").arg(token), folder)?;
        let api = Api::new(format!("http://{address}"), String::new())?;
        let connected = async || {
            process.expect_running()?;
            Ok(api.get("/v1/status").await.ok().filter(|status| status["connected"] == true))
        };
        until("the agent is connected", connected).await?;
        Ok(Self { api, process })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.pid
    }
}
