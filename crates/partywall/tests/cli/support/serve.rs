//! A control plane for a test.
//!
//! ```ignore
//! let serve = Serve::pooled().await;
//! let acme = serve.tenant("acme").await;
//! acme.admin.get("/v1/task-graphs").await.expect(200);
//! ```

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;

use partywall_embedded::{Installation, Options, Server, Settings};
use partywall_harness::{Home, Serve as Running};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Finished, Signal, finish, home, partywall, text};

/// An empty PostgreSQL that does not wait for the disk, and is gone when dropped.
pub(crate) async fn scratch_postgres(settings: &Settings) -> Server {
    Server::scratch_with(&Installation::find(&Options::default()).await.unwrap(), settings)
        .await
        .unwrap()
}

/// A control plane on a free port, with a data folder of its own. It is killed when dropped.
pub(crate) struct Serve {
    running: Running,
    pub(crate) home: Home,
    postgres: Option<Arc<Server>>,
}

extends!(Serve, running: Running);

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
        let home = home(args);
        Ok(Self { running: Running::start(&home).await.unwrap()?, home, postgres: None })
    }

    /// Another `serve` with the same arguments, database and signing key.
    pub(crate) async fn replica(&self) -> Self {
        let home = home(&self.replica_args(&self.home));
        let running = Running::start(&home).await.unwrap().expect("the replica starts");
        Self { running, home, postgres: self.postgres.clone() }
    }

    pub(crate) fn url(&self) -> &str {
        &self.api.url
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.data_dir()
    }

    /// A place for the test's own files.
    pub(crate) fn file(&self, name: &str, content: &str) -> String {
        self.home.file(name, content)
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
        self.stop(Signal::SIGKILL).await;
        self.home.listen = self.url().split_once("://").unwrap().1.to_owned();
        self.running = Running::start(&self.home).await.unwrap()?;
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
        self.issue(tenant, credential).await.unwrap()
    }
}
