//! A real `partywall serve`.
//!
//! ```ignore
//! let serve = Serve::pooled().await;
//! let acme = serve.tenant("acme").await;
//! acme.admin.get("/v1/task-graphs").await.expect(200);
//! ```

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::Signal;
use partywall_embedded::{Installation, Options, Server, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Finished, Process, eventually, finish, partywall, text};

/// An empty PostgreSQL that does not wait for the disk, and is gone when dropped.
pub(crate) async fn scratch_postgres(settings: &Settings) -> Server {
    Server::scratch_with(&Installation::find(&Options::default()).await.unwrap(), settings)
        .await
        .unwrap()
}

/// A control plane on a free port, with a data folder of its own. It is killed when dropped.
pub(crate) struct Serve {
    /// The tenants' listener, without a token.
    pub(crate) api: Api,
    /// The operator's listener, with its token.
    pub(crate) operator: Api,
    /// Its database, as a superuser.
    pub(crate) database_url: String,
    pub(crate) process: Process,
    args: Vec<String>,
    folder: TempDir,
    postgres: Option<Arc<Server>>,
}

/// A tenant, with a client for each role.
#[derive(Clone, Debug)]
pub(crate) struct Tenant {
    pub(crate) id: String,
    pub(crate) instance: String,
    pub(crate) admin: Api,
    pub(crate) member: Api,
    pub(crate) approver: Api,
    pub(crate) data_plane: Api,
}

impl Serve {
    /// A pooled control plane on a scratch PostgreSQL: the quickest to start.
    pub(crate) async fn pooled() -> Self {
        Self::on_scratch(&["--pooled"]).await
    }

    /// `serve ARGS` on a scratch PostgreSQL, which outlives restarts of `serve`.
    pub(crate) async fn on_scratch(args: &[&str]) -> Self {
        let postgres = Arc::new(scratch_postgres(&Settings::default()).await);
        let url = postgres.url("postgres", "postgres");
        Self {
            postgres: Some(postgres),
            ..Self::start(&[&["--database-url", &url], args].concat()).await
        }
    }

    /// `serve ARGS`, which is on its embedded PostgreSQL unless they say otherwise.
    pub(crate) async fn start(args: &[&str]) -> Self {
        Self::try_start(args)
            .await
            .unwrap_or_else(|finished| panic!("serve did not start: {finished:#?}"))
    }

    /// `serve --pooled` on a database that was restored without its signing key.
    pub(crate) async fn with_new_key(postgres: Server) -> (Self, TempDir) {
        let keys = TempDir::new().unwrap();
        let key = keys.path().join("signing.key").to_str().unwrap().to_owned();
        assert_eq!(super::run(&["token", "new-key", "--signing-key", &key]).status, 0);
        let url = postgres.url("postgres", "postgres");
        let serve = Self::start(&["--pooled", "--database-url", &url, "--signing-key", &key]).await;
        (Self { postgres: Some(Arc::new(postgres)), ..serve }, keys)
    }

    /// Gives what `serve ARGS` left behind if it ends instead of serving.
    pub(crate) async fn try_start(args: &[&str]) -> Result<Self, Finished> {
        // Under root, PostgreSQL runs as another user, who must pass through.
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o711)).tempdir().unwrap();
        let args: Vec<String> = args.iter().map(ToString::to_string).collect();
        let (process, api, operator, database_url) =
            launch(partywall(), &folder.path().join("data"), "127.0.0.1:0", &args).await?;
        Ok(Self { api, operator, database_url, process, args, folder, postgres: None })
    }

    /// Another `serve` with the same arguments, database and signing key.
    pub(crate) async fn replica(&self) -> Self {
        let key = self.data_dir().join("signing.key");
        let mut args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        for (flag, value) in
            [("--database-url", &*self.database_url), ("--signing-key", key.to_str().unwrap())]
        {
            if !args.contains(&flag) {
                args.extend([flag, value]);
            }
        }
        Self { postgres: self.postgres.clone(), ..Self::start(&args).await }
    }

    pub(crate) fn url(&self) -> &str {
        &self.api.url
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// A place for the test's own files.
    pub(crate) fn file(&self, name: &str, content: &str) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// `SIGTERM` for a clean stop, `SIGKILL` for a crash.
    pub(crate) async fn stop(&mut self, signal: Signal) -> Finished {
        self.process.stop(signal).await
    }

    /// Starts it again on the same folder and address, after killing it if it still runs.
    pub(crate) async fn restart(&mut self) {
        self.try_restart()
            .await
            .unwrap_or_else(|finished| panic!("serve did not start again: {finished:#?}"));
    }

    pub(crate) async fn try_restart(&mut self) -> Result<(), Finished> {
        self.restart_as(partywall()).await
    }

    /// `command` stands for the binary.
    pub(crate) async fn restart_as(&mut self, command: Command) -> Result<(), Finished> {
        self.stop(Signal::SIGKILL).await;
        let address = self.url().split_once("://").unwrap().1.to_owned();
        (self.process, self.api, self.operator, self.database_url) =
            launch(command, &self.data_dir(), &address, &self.args).await?;
        Ok(())
    }

    /// Runs `partywall ARGS --data-dir DIR`.
    pub(crate) fn command(&self, args: &[&str]) -> Finished {
        finish(partywall().args(args).arg("--data-dir").arg(self.data_dir()))
    }

    /// A superuser's connection to its database.
    pub(crate) async fn sql(&self) -> tokio_postgres::Client {
        partywall_store::connect(&self.database_url).await.unwrap()
    }

    /// Creates a tenant on a pooled control plane.
    pub(crate) async fn tenant(&self, name: &str) -> Tenant {
        let created = self.operator.post("/v1/tenants", json!({"name": name})).await.expect(201);
        self.tenant_with_id(&text(&created["tenant_id"])).await
    }

    /// The tenant of a self-operated control plane.
    pub(crate) async fn only_tenant(&self) -> Tenant {
        self.tenant_with_id(&text(&self.operator.items("/v1/tenants").await[0]["tenant_id"])).await
    }

    /// Each role's subject is the role's name.
    pub(crate) async fn tenant_with_id(&self, id: &str) -> Tenant {
        let role = async |role| self.credential(id, json!({"role": role, "subject": role})).await;
        let (admin, member, approver, data_plane) =
            tokio::join!(role("admin"), role("member"), role("approver"), role("data-plane"));
        let instance = text(&admin.items("/v1/instances").await[0]["business_instance_id"]);
        Tenant { id: id.to_owned(), instance, admin, member, approver, data_plane }
    }

    /// A client for a new credential, such as `{"role": "member", "lifetime_seconds": 1}`.
    pub(crate) async fn credential(&self, tenant: &str, credential: Value) -> Api {
        let issued = self
            .operator
            .post(&format!("/v1/tenants/{tenant}/credentials"), credential)
            .await
            .expect(201);
        self.api.with_token(&text(&issued["token"]))
    }
}

async fn launch(
    mut command: Command,
    data_dir: &Path,
    address: &str,
    args: &[String],
) -> Result<(Process, Api, Api, String), Finished> {
    let mut process = Process::spawn(
        command.args(["serve", "--listen", address, "--data-dir"]).arg(data_dir).args(args),
    );
    let outcome = async || match process.finished() {
        Some(finished) => Some(Err(finished)),
        None => process.stdout().contains("token issue").then_some(Ok(())),
    };
    eventually("serve starts or ends", outcome).await?;
    let contact: Value =
        serde_json::from_slice(&std::fs::read(data_dir.join("operator.json")).unwrap()).unwrap();
    let api = Api::new(&text(&contact["url"]));
    let operator =
        api.at(&text(&contact["operator_url"])).with_token(&text(&contact["operator_token"]));
    let given = args.iter().skip_while(|arg| *arg != "--database-url").nth(1).map(String::as_str);
    Ok((
        process,
        api,
        operator,
        contact["database_url"].as_str().or(given).unwrap_or_default().to_owned(),
    ))
}
