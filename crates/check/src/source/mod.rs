//! Turns what the user points at into a catalog and, where there is one, a database to run witnesses in.
//!
//! For files: `files` finds and orders them, `script` cuts them into statements, and `session` runs
//! those in a scratch PostgreSQL, asking `repair` about each one that fails.

mod archive;
mod copy;
mod declared;
mod files;
mod migrate;
mod origins;
mod remarks;
mod repair;
mod scratch;
mod script;
mod server_log;
mod session;
mod snapshot;
mod snapshot_v1;
mod supabase;
mod supabase_config;
mod write;

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use partywall_embedded::Server;
use partywall_store::Endpoint;
use serde::{Deserialize, Serialize};

use crate::{
    Location, Options,
    catalog::{self, Catalog},
    sql::ident,
};
use origins::Origins;

pub(crate) use files::Migrations;
pub(crate) use script::read_text;
pub use snapshot::snapshot;
pub use write::Written;
pub(crate) use write::undone_by;

/// One source, or several sources of files that run in the order given.
pub trait Sources {
    fn each(&self) -> Vec<&str>;
}

impl Sources for str {
    fn each(&self) -> Vec<&str> {
        vec![self]
    }
}

impl Sources for String {
    fn each(&self) -> Vec<&str> {
        vec![self]
    }
}

impl Sources for Cow<'_, str> {
    fn each(&self) -> Vec<&str> {
        vec![self]
    }
}

impl Sources for Vec<String> {
    fn each(&self) -> Vec<&str> {
        self.iter().map(String::as_str).collect()
    }
}

/// A loaded source. A scratch server lives as long as this does.
#[derive(Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub catalog: Catalog,
    /// `None` for a snapshot.
    #[serde(skip)]
    pub database: Option<Database>,
    /// What loading took for granted, one sentence each.
    pub assumptions: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// Whether this is a Supabase project, which tenants reach through PostgREST.
    pub supabase: bool,
    /// Objects that are the platform's or the loader's, such as `auth.users`; named as reports name them.
    pub stand_ins: Vec<String>,
    /// In a snapshot, the schema as SQL, if `pg_dump` could give it.
    dump: Option<String>,
    #[serde(skip)]
    origins: Origins,
    /// `None` for a snapshot.
    #[serde(skip)]
    copier: Option<copy::Copier>,
    /// Where a new migration would go, if the source is a folder of them.
    #[serde(skip)]
    pub migrations: Option<Migrations>,
    /// The first statement that failed for no known reason.
    #[serde(skip)]
    failure: Option<String>,
    #[serde(skip)]
    may_need_newer: bool,
}

/// A statement that was not run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub location: Location,
    pub reason: String,
    /// The relations and functions that it would have changed, named as reports name them.
    pub touches: Vec<String>,
    /// Whether it could have changed anything at all, as a skipped `DO` block could.
    pub touches_all: bool,
    /// Whether it could have closed a leak in what it touches.
    #[serde(default)]
    pub narrows: bool,
}

impl Skipped {
    fn matters(&self) -> bool {
        self.touches_all || !self.touches.is_empty()
    }
}

pub(crate) struct Database {
    /// False for a live URL, which is only read unless the user asks for witnesses.
    pub scratch: bool,
    endpoint: Endpoint,
    server: Option<Server>,
}

impl Database {
    /// Opens a new session as the user that loaded or read the schema.
    pub(crate) async fn connect(&self) -> Result<tokio_postgres::Client> {
        Ok(self.endpoint.connect().await?)
    }

    /// Another database like it on the same scratch server, which must have no other session.
    pub(crate) async fn twin(&self, number: usize) -> Result<Self> {
        let server = self.server.as_ref().context("only a scratch database is copied")?;
        let (client, name) = (self.connect().await?, format!("partywall_twin_{number}"));
        let own = ident(self.endpoint.config().get_dbname().unwrap_or_default());
        client.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE {own}")).await?;
        // A template passes on neither its owner, nor its privileges, nor its settings.
        let rest = format!(
            "UPDATE pg_catalog.pg_database twin SET datdba = own.datdba, datacl = own.datacl
             FROM pg_catalog.pg_database own
             WHERE own.datname = pg_catalog.current_database() AND twin.datname = '{name}';
             INSERT INTO pg_catalog.pg_db_role_setting (setdatabase, setrole, setconfig)
             SELECT twin.oid, setrole, setconfig
             FROM pg_catalog.pg_db_role_setting, pg_catalog.pg_database own, pg_catalog.pg_database twin
             WHERE setdatabase = own.oid AND own.datname = pg_catalog.current_database() AND twin.datname = '{name}'"
        );
        client.batch_execute(&rest).await?;
        let endpoint = Endpoint::parse(&server.url("postgres", &name))?;
        Ok(Self { scratch: true, endpoint, server: None })
    }

    /// A way to the same database, which does not keep its server running.
    pub(crate) fn handle(&self) -> Self {
        Self { scratch: self.scratch, endpoint: self.endpoint.clone(), server: None }
    }
}

impl Loaded {
    pub(crate) fn of_catalog(catalog: Catalog) -> Self {
        Self {
            supabase: catalog.is_supabase(),
            stand_ins: supabase::own_objects(&catalog),
            catalog,
            database: None,
            assumptions: Vec::new(),
            skipped: Vec::new(),

            dump: None,
            origins: Origins::default(),
            copier: None,
            migrations: None,
            failure: None,
            may_need_newer: false,
        }
    }

    /// Puts a failed statement first, as the likely cause of there being nothing to judge.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.failure {
            Some(failure) => anyhow!("{failure}\n  and without that statement: {error:#}"),
            None => error,
        }
    }

    /// Where `object` (a relation, function or role, named as reports name it) was defined; or its
    /// policy, constraint, index, trigger or rule with the bare name `part`, falling back to the object.
    pub(crate) fn locate(&self, object: &str, part: Option<&str>) -> Option<Location> {
        self.origins.locate(object, part)
    }

    /// The last `GRANT` that names both `object` and `role`.
    pub(crate) fn locate_grant(
        &self,
        object: &crate::catalog::Name,
        role: &str,
    ) -> Option<Location> {
        self.origins.locate_grant(object, role)
    }
}

pub(crate) async fn load(sources: &(impl Sources + ?Sized), options: &Options) -> Result<Loaded> {
    let sources = sources.each();
    let paths: Vec<_> =
        sources.iter().map(|own| Path::new(if *own == "-" { "/dev/stdin" } else { own })).collect();
    let Some((source, _)) = sources.iter().zip(&paths).find(|(_, path)| !path.exists()) else {
        return scratch::load(&paths, options).await;
    };
    match source.trim().split_once("://") {
        Some(("postgres" | "postgresql", _)) => {
            ensure!(
                sources.len() == 1 && options.migrate.is_none(),
                "a live database is only read, so it takes no other source and no --migrate"
            );
            live(source).await
        }
        // The rest may hold a password, so it is not repeated.
        Some((scheme, _)) => {
            bail!("`{scheme}://` is not a PostgreSQL URL, which starts with postgres://")
        }
        None if source.contains("password=")
            || source.split_once('@').is_some_and(|(login, _)| login.contains(':')) =>
        {
            bail!("write the connection as a postgres:// URL")
        }
        None => bail!("{source}: no such file or folder"),
    }
}

async fn live(url: &str) -> Result<Loaded> {
    let database = Database { scratch: false, endpoint: Endpoint::parse(url)?, server: None };
    let catalog = catalog::read(&database.connect().await?).await?;
    let copier = Some(copy::Copier::Live { url: url.to_owned() });
    Ok(Loaded { database: Some(database), copier, ..Loaded::of_catalog(catalog) })
}
