//! A scratch copy of a source with more SQL applied. The source itself is never changed.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use partywall_embedded::Installation;
use partywall_store::Endpoint;

use super::scratch::Recipe;
use super::script::{self, Pattern, Script, pattern};
use super::{Database, Loaded};
use crate::catalog::{Catalog, Role};
use crate::{Options, sql};

static PASSWORD: Pattern =
    LazyLock::new(|| pattern(r"^(\w+://[^:@/]*):[^@]*(@)|([?&])password=[^&]*&?"));

/// How to make a copy.
pub(super) enum Copier {
    Files(Box<Recipe>),
    Live { url: String },
}

impl Loaded {
    /// Loads this source again into a new scratch server, runs `sql` there in one transaction as a
    /// superuser, and reads the catalog. A live database is copied through its schema dump, without rows.
    ///
    /// Nothing in `sql` is repaired or skipped: a failure is an error at `name` and its line.
    pub(crate) async fn with_sql(&self, name: &str, sql: &str, options: &Options) -> Result<Self> {
        let mut recipe = match &self.copier {
            Some(Copier::Files(recipe)) => (**recipe).clone(),
            Some(Copier::Live { url }) => {
                let installation = installation_for(&self.catalog, options).await?;
                recipe_of_dump(
                    &dump_schema(url, &installation).await?,
                    &self.catalog,
                    installation,
                )?
            }
            None => {
                let lack = "this snapshot holds no dump to try SQL in; name the files or the URL that it was made from";
                let dump = self.dump.as_deref().context(lack)?;
                recipe_of_dump(
                    dump,
                    &self.catalog,
                    installation_for(&self.catalog, options).await?,
                )?
            }
        };
        recipe.additions.push(Arc::new(Script::verbatim(name, sql)?));
        let mut copy = recipe.build().await?;
        copy.migrations = self.migrations.clone();
        if self.copier.is_none() {
            (copy.supabase, copy.skipped) = (self.supabase, self.skipped.clone());
        }
        Ok(copy)
    }

    /// The schema as SQL, from which a snapshot's copy is made.
    pub(super) async fn dumped(&self, options: &Options) -> Result<String> {
        match (&self.copier, &self.database) {
            (Some(Copier::Live { url }), _) => {
                dump_schema(url, &installation_for(&self.catalog, options).await?).await
            }
            (Some(Copier::Files(recipe)), Some(Database { server: Some(server), .. })) => {
                dump_schema(
                    &server.url("postgres", &self.catalog.database.name),
                    &recipe.installation,
                )
                .await
            }
            _ => self.dump.clone().context("the snapshot holds none"),
        }
    }
}

async fn installation_for(catalog: &Catalog, options: &Options) -> Result<Installation> {
    let wanted = partywall_embedded::Options {
        major: Some(catalog.server_version / 10_000),
        offline: options.offline,
        ..Default::default()
    };
    Ok(Installation::find(&wanted).await?)
}

fn recipe_of_dump(dump: &str, catalog: &Catalog, installation: Installation) -> Result<Recipe> {
    let major = catalog.server_version / 10_000;
    let scripts = [
        Script::verbatim("the database's roles", &roles_as_sql(catalog, major))?,
        Script::verbatim("the database's dump", dump)?,
    ];
    let mut assumptions = Vec::new();
    if catalog.roles.iter().any(|role| role.name == "postgres" && !role.superuser) {
        assumptions.push("In the copy, the role postgres is a superuser.".to_owned());
    }
    Ok(Recipe {
        installation,
        scripts: scripts.into(),
        additions: Vec::new(),
        tools: Vec::new(),
        unrun: Vec::new(),
        forgives_syntax: false,
        supabase: None,
        database: Some(catalog.database.name.clone()),
        assumptions,
    })
}

async fn dump_schema(url: &str, installation: &Installation) -> Result<String> {
    let program = installation.program("pg_dump");
    let mut command = tokio::process::Command::new(&program);
    // Anybody on this machine can read a process's arguments.
    if let Some(password) = Endpoint::parse(url)?.config().get_password() {
        command.env("PGPASSWORD", &*String::from_utf8_lossy(password));
    }
    if url.contains("sslmode=verify-full") && !url.contains("sslrootcert=") {
        command.env("PGSSLROOTCERT", std::env::var_os("PGSSLROOTCERT").unwrap_or("system".into()));
    }
    let output = command
        .args(["--schema-only", "--create", "--encoding=UTF8", "--no-password", "--no-tablespaces"])
        .args([
            "--no-comments",
            "--no-subscriptions",
            "--no-security-labels",
            "--lock-wait-timeout=30s",
        ])
        .arg(format!("--dbname={}", without_password(url)))
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "cannot copy the schema: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    script::decode("the database's dump", &output.stdout)
}

fn without_password(url: &str) -> String {
    PASSWORD.replace_all(url.trim(), "$1$2$3").trim_end_matches(['?', '&']).to_owned()
}

/// From the catalog, because managed servers often refuse `pg_dumpall`.
fn roles_as_sql(catalog: &Catalog, major: u32) -> String {
    let own = || {
        catalog.roles.iter().filter(|role| !role.name.starts_with("pg_") && role.name != "postgres")
    };
    let create = |role: &Role| {
        let attributes = [
            (role.superuser, "SUPERUSER"),
            (role.bypass_rls, "BYPASSRLS"),
            (role.create_role, "CREATEROLE"),
            (role.replication, "REPLICATION"),
            (role.login, "LOGIN"),
            (role.member_of.iter().any(|membership| !membership.inherit), "NOINHERIT"),
        ];
        let attributes = attributes.iter().filter_map(|(has, word)| has.then_some(word)).join(" ");
        format!("CREATE ROLE {} {attributes};", sql::ident(&role.name))
    };
    let mut statements = own().map(create).collect_vec();
    for role in catalog.roles.iter().filter(|role| !role.name.starts_with("pg_")) {
        for membership in role.member_of.iter().filter(|it| it.role != "pg_database_owner") {
            let options = match (major, membership.admin) {
                (..16, false) => String::new(),
                (..16, true) => "WITH ADMIN OPTION".to_owned(),
                (_, admin) => format!(
                    "WITH ADMIN {admin}, INHERIT {}, SET {}",
                    membership.inherit, membership.set
                ),
            };
            statements.push(format!(
                "GRANT {} TO {} {options};",
                sql::ident(&membership.role),
                sql::ident(&role.name)
            ));
        }
    }
    // Stored as they are, since `ALTER ROLE … SET` would quote a list as one item.
    for role in own().filter(|role| !role.settings.is_empty()) {
        let settings = role
            .settings
            .iter()
            .map(|(name, value)| sql::literal(&format!("{name}={value}")))
            .join(", ");
        statements.push(format!(
            "INSERT INTO pg_db_role_setting SELECT 0, oid, ARRAY[{settings}] FROM pg_roles WHERE rolname = {};",
            sql::literal(&role.name)
        ));
    }
    statements.join("\n")
}

#[cfg(test)]
mod tests;
