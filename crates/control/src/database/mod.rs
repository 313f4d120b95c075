//! The control plane's database: where it is, and who connects to it as which role.

pub(crate) mod logins;
mod migrations;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use partywall_embedded::{Installation, Options, Server, Settings};
use partywall_store::Endpoint;
use partywall_tenancy::Variant;

use self::logins::{APP, OPERATIONS, PUBLISHER};
pub(crate) use self::migrations::{ROLES, apply, rewrites_since};
use crate::DataDir;

/// How long a replica that has stopped can keep others waiting for its locks.
pub(crate) const STALL: Duration = Duration::from_secs(5);

pub(crate) const EMBEDDED_DATABASE: &str = "partywall";

/// Which PostgreSQL to use.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Database")]
#[non_exhaustive]
pub struct DatabaseArgs {
    /// Your own PostgreSQL, 15 to 18, instead of the embedded one. This login creates the roles and
    /// migrates; it never serves a request
    #[arg(long, env = "PARTYWALL_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// The login that serves tenants, such as one through a pooler [default: partywall_app]
    #[arg(long, env = "PARTYWALL_APP_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub app_database_url: Option<String>,
    /// The login that serves the operator [default: partywall_operations]
    #[arg(
        long,
        env = "PARTYWALL_OPERATIONS_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub operations_database_url: Option<String>,
    /// The login that publishes the platform's definitions [default: partywall_publisher]
    #[arg(
        long,
        env = "PARTYWALL_PUBLISHER_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub publisher_database_url: Option<String>,
    /// Serve many tenants. This is fixed when the database is created
    #[arg(long, env = "PARTYWALL_POOLED", value_parser = clap::builder::BoolishValueParser::new())]
    pub pooled: bool,
    /// Never download PostgreSQL
    #[arg(long, env = "PARTYWALL_OFFLINE", value_parser = clap::builder::BoolishValueParser::new())]
    pub offline: bool,
}

impl DatabaseArgs {
    pub(crate) fn variant(&self) -> Variant {
        if self.pooled { Variant::Pooled } else { Variant::SelfOperated }
    }
}

/// A database at this version's schema, and a login for each role that serves.
pub(crate) struct Database {
    pub(crate) app: Endpoint,
    pub(crate) operations: Endpoint,
    pub(crate) publisher: Endpoint,
    embedded: Option<Server>,
}

impl Database {
    pub(crate) async fn open(args: &DatabaseArgs, folder: &DataDir) -> Result<Self> {
        // With a login of its own and no administrator's, a replica leaves migrating to somebody else.
        let (admin, embedded) = match (&args.database_url, &args.app_database_url) {
            (None, Some(_)) => (None, None),
            _ => administrator(args, folder)
                .await
                .map(|(admin, embedded)| (Some(admin), embedded))?,
        };
        if let Some(admin) = &admin {
            migrations::apply(admin, args.variant()).await?;
        }
        let login = async |role: &str, given: &Option<String>| match (given, &admin) {
            (Some(url), _) => Ok(Endpoint::parse(url)?),
            (None, Some(admin)) => logins::derive(admin, role).await,
            (None, None) => bail!("without --database-url, also give {}", logins::flag(role)),
        };
        let database = Self {
            app: login(APP, &args.app_database_url).await?,
            operations: login(OPERATIONS, &args.operations_database_url).await?,
            publisher: login(PUBLISHER, &args.publisher_database_url).await?,
            embedded,
        };
        migrations::expect_current(&database.operations, args.variant()).await?;
        Ok(database)
    }

    pub(crate) async fn has_tenants(&self) -> Result<bool> {
        let client = self.operations.connect().await?;
        Ok(!client.query_typed("SELECT FROM tenancy.tenants LIMIT 1", &[]).await?.is_empty())
    }

    /// The superuser's way into the embedded server, through a socket that only we can reach.
    pub(crate) fn embedded_url(&self) -> Option<String> {
        self.embedded.as_ref().map(|server| server.url("postgres", EMBEDDED_DATABASE))
    }

    pub(crate) async fn close(self) {
        if let Some(server) = self.embedded {
            server.stop().await;
        }
    }
}

/// Creates the roles and brings the schema up to date. Gives the names of the migrations that it ran.
pub async fn migrate(args: &DatabaseArgs, folder: &DataDir) -> Result<Vec<&'static str>> {
    let _lock = match args.database_url {
        None => Some(folder.claim().await?),
        Some(_) => None,
    };
    let (admin, embedded) = administrator(args, folder).await?;
    let applied = migrations::apply(&admin, args.variant()).await;
    if let Some(server) = embedded {
        server.stop().await;
    }
    applied
}

async fn administrator(
    args: &DatabaseArgs,
    folder: &DataDir,
) -> Result<(Endpoint, Option<Server>)> {
    if let Some(url) = &args.database_url {
        return Ok((Endpoint::parse(url)?, None));
    }
    let cluster = folder.cluster();
    let options = Options {
        major: Server::pinned_major(&cluster)?,
        offline: args.offline,
        ..Options::default()
    };
    let server =
        Server::open(&Installation::find(&options).await?, &cluster, &Settings::default()).await?;
    let client = partywall_store::connect(&server.url("postgres", "postgres")).await?;
    if client
        .query("SELECT FROM pg_database WHERE datname = $1", &[&EMBEDDED_DATABASE])
        .await?
        .is_empty()
    {
        let create = format!("CREATE DATABASE {EMBEDDED_DATABASE}");
        client.batch_execute(&create).await.context("cannot create the database")?;
    }
    Ok((Endpoint::parse(&server.url("postgres", EMBEDDED_DATABASE))?, Some(server)))
}
