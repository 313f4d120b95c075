//! Starting and stopping: the folder, the database, the proof, and then the listeners.

mod config;
mod proof;
mod sockets;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::Extension;
use partywall_check::Report;
use partywall_store::{KeyRing, PoolOptions, TenantPool};
use partywall_tenancy::{Role, TenantId, Variant};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::config::Config;
use self::sockets::Sockets;
use crate::console::SignInLinks;
use crate::console::operator::Door;
use crate::database::{Database, STALL};
use crate::gate::{Lanes, Profiles, REVISION};
use crate::http::observe::Metrics;
use crate::identity::{Keys, Verifier};
use crate::plane::{Parts, Plane};
use crate::policy::Engine;
use crate::waking::{Waiters, keep_waking};
use crate::{Contact, DataDir, Fleet, NewCredential, Operator, http, operator};

const FIRST_TOKEN_SECONDS: i32 = 24 * 3600;

/// Why the control plane does not serve.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("refusing to serve: the database does not pass `partywall check --strict`")]
    NotIsolated(Box<Report>),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// A control plane that is serving.
pub struct Server {
    url: String,
    only_tenant: Option<TenantId>,
    first_token: Option<String>,
    links: Option<SignInLinks>,
    folder: DataDir,
    listeners: JoinSet<()>,
    stopping: CancellationToken,
    database: Database,
    _lock: File,
}

impl Server {
    /// Migrates, proves that tenants are isolated, and only then serves. `--pooled` needs a `fleet`.
    ///
    /// It needs Tokio's multi-threaded runtime.
    /// The first token and the sign-in links are made only if a person `is_watching` to take them.
    pub async fn start(
        config: &Config,
        fleet: Option<Arc<dyn Fleet>>,
        is_watching: bool,
    ) -> Result<Self, StartError> {
        if config.database.pooled && fleet.is_none() {
            return Err(anyhow!(
                "this build has no `fleet` feature and serves one tenant; leave out --pooled"
            )
            .into());
        }
        let fleet = fleet.filter(|_| config.database.pooled);
        let lock = config.folder.claim().await?;
        let sockets = Sockets::bind(config).await?;
        let database = Database::open(&config.database, &config.folder).await?;
        let proof = proof::prove(&database.app).await?;
        let keys = match open_keys(config, &database).await {
            Ok(keys) => Arc::new(keys),
            Err(error) => {
                database.close().await;
                return Err(error.into());
            }
        };
        Ok(Self::serve(config, fleet, Ready { lock, sockets, keys, database, proof }, is_watching)
            .await?)
    }

    async fn serve(
        config: &Config,
        fleet: Option<Arc<dyn Fleet>>,
        ready: Ready,
        is_watching: bool,
    ) -> anyhow::Result<Self> {
        let Ready { lock, sockets, keys, database, proof } = ready;
        let token =
            config.operator_token.clone().map_or_else(|| config.folder.operator_token(), Ok)?;
        anyhow::ensure!(token.len() >= 32, "the operator's token must have at least 32 characters");
        let url = config
            .public_url
            .as_ref()
            .map_or(&*sockets.tenants.url, |url| url.as_str().trim_end_matches('/'));
        let plane = plane(config, &database, keys, fleet.clone(), url, sockets.capacity)?;
        let operator = Operator::new(config, &database, &plane, proof);
        let (only_tenant, first_token) = match config.database.variant() {
            Variant::SelfOperated => {
                only_tenant(&operator, is_watching).await.map(|(id, token)| (Some(id), token))?
            }
            Variant::Pooled => (None, None),
        };
        let contact = Contact {
            version: Contact::VERSION,
            url: url.to_owned(),
            operator_url: sockets.commands.url.clone(),
            operator_token: token,
            database_url: database.embedded_url().or_else(|| config.database.database_url.clone()),
        };

        let door = Door::new(&contact, sockets.operator.as_ref().map(|it| it.url.as_str()));
        let links = match config.no_sign_in_links || !is_watching {
            true => None,
            false => door.first_links(&operator, only_tenant.as_ref()).await,
        };
        if let Some(tenant) = &only_tenant {
            plane.only_tenant.get_or_init(|| tenant.clone());
        }

        let (mut listeners, stopping) = (JoinSet::new(), plane.stopping.clone());
        let expiry = crate::retention::keep_expiring(operator.clone());
        tokio::spawn(stopping.clone().run_until_cancelled_owned(expiry));
        let clock = crate::clock::keep_time(operator.clone(), plane.clone());
        tokio::spawn(stopping.clone().run_until_cancelled_owned(clock));
        let (waiters, prepare) = (plane.waiters.clone(), !config.no_prepared_statements);
        let waking = keep_waking(waiters, database.operations.clone(), prepare);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(waking));
        let operator_router = operator::router(operator, fleet.as_deref(), &contact.operator_token)
            .layer(Extension(door));
        for socket in [Some(sockets.commands), sockets.operator].into_iter().flatten() {
            listeners.spawn(socket.listener.serve(operator_router.clone(), stopping.clone()));
        }
        listeners
            .spawn(sockets.tenants.listener.serve(http::tenant_router(plane), stopping.clone()));
        config.folder.announce(&contact)?;
        let folder = config.folder.clone();
        Ok(Self {
            url: contact.url,
            only_tenant,
            first_token,
            links,
            folder,
            listeners,
            stopping,
            database,
            _lock: lock,
        })
    }

    /// Where tenants reach it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The tenant of a self-operated control plane.
    pub fn only_tenant(&self) -> Option<&TenantId> {
        self.only_tenant.as_ref()
    }

    /// An administrator's token for one day, if this start created that tenant.
    pub fn first_token(&self) -> Option<&str> {
        self.first_token.as_deref()
    }

    /// One-time links to the console.
    pub fn sign_in_links(&self) -> Option<&SignInLinks> {
        self.links.as_ref()
    }

    /// Serves until `shutdown`, lets requests under way finish, and stops the embedded database.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let failed = tokio::select! {
            () = shutdown => None,
            ended = self.listeners.join_next() => ended,
        };
        self.stopping.cancel();
        while self.listeners.join_next().await.is_some() {}
        self.folder.withdraw();
        self.database.close().await;
        failed.transpose().map(drop).context("a listener failed")
    }
}

struct Ready {
    lock: File,
    sockets: Sockets,
    keys: Arc<Keys>,
    database: Database,
    proof: Report,
}

/// A new key would void every token of a database that is in use, while the server seemed well.
async fn open_keys(config: &Config, database: &Database) -> anyhow::Result<Keys> {
    let file = config.signing_key.clone().unwrap_or_else(|| config.folder.signing_key());
    // In this order, since a replica that starts at the same time writes the key before any tenant.
    let is_lost = database.has_tenants().await? && !KeyRing::exists(&file);
    anyhow::ensure!(
        !is_lost,
        "the signing key {} is missing or empty, and this database's tokens were signed with it\n\
         Put the file back, or name it with --signing-key. To replace it on purpose, which voids every token, run:\n\
         partywall token new-key --signing-key {}",
        file.display(),
        shell_word(&file)
    );
    Keys::open(file)
}

/// A path as a shell takes it.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn plane(
    config: &Config,
    database: &Database,
    keys: Arc<Keys>,
    fleet: Option<Arc<dyn Fleet>>,
    public_url: &str,
    sockets: usize,
) -> anyhow::Result<Plane> {
    let mut options = PoolOptions::default();
    options.size = config.pool_size.into();
    options.prepare = !config.no_prepared_statements;
    options.revision = Some(REVISION);
    options.stall = Some(STALL);
    let pool = TenantPool::new(database.app.clone(), options.clone());
    options.size = 1;
    let metrics = Arc::new(Metrics::new());
    Ok(Plane::from(Parts {
        pool,
        probe: TenantPool::new(database.app.clone(), options),
        verifier: Verifier::new(Arc::clone(&keys)),
        keys,
        engine: Engine::new(config.pdp_url.as_ref(), config.pdp_token.clone())?,
        profiles: Profiles::new(),
        lanes: Lanes::new(config, sockets),
        most_stored: config.most_stored(),
        waiters: Waiters::new(Arc::clone(&metrics)),
        metrics,
        fleet,
        variant: config.database.variant(),
        public_url: public_url.to_owned(),
        only_tenant: Default::default(),
        approval_seconds: config.approval_seconds,
        work_due: Default::default(),
        stopping: CancellationToken::new(),
    }))
}

/// Finds the one tenant, or creates it and then gives a token for it too if one is wanted.
async fn only_tenant(
    operator: &Operator,
    wants_token: bool,
) -> anyhow::Result<(TenantId, Option<String>)> {
    let (tenant, created) =
        operator.ensure_one_tenant().await.context("cannot create the tenant")?;
    if !created || !wants_token {
        return Ok((tenant, None));
    }
    let credential = NewCredential {
        lifetime_seconds: Some(FIRST_TOKEN_SECONDS),
        ..NewCredential::new(Role::Admin)
    };
    let issued = operator.issue(&tenant, &credential).await?;
    Ok((tenant, Some(issued.token)))
}
