//! The flags and the `partywall.toml` that every command which reads a schema shares.

use std::path::PathBuf;

use anyhow::{Result, bail};
use partywall_check::{Access, Config, Context};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Model (inferred unless given here or in partywall.toml)")]
pub struct ModelArgs {
    /// The tenant column. Repeatable
    #[arg(long = "tenant-key", value_name = "COLUMN")]
    tenant_keys: Vec<String>,
    /// Where the tenant comes from: setting:app.tenant_id, claim:app_metadata.org_id, or for a
    /// user whom a table ties to tenants, user:setting:app.user_id or user:claim:sub. Repeatable
    #[arg(long = "context", value_name = "CONTEXT")]
    contexts: Vec<Context>,
    /// A tenant-facing role. Repeatable
    #[arg(long = "role", value_name = "NAME")]
    roles: Vec<String>,
    /// What a tenant's session can send: any SQL, or only what PostgREST sends
    /// [default: sql; api for a Supabase project]
    #[arg(long, value_name = "sql|api")]
    access: Option<Access>,
    /// The key of shared rows [default: platform]
    #[arg(long, value_name = "TEXT")]
    shared_value: Option<String>,
    /// The table that lists the tenants
    #[arg(long, value_name = "TABLE")]
    root: Option<String>,
    /// Read this file instead of the nearest partywall.toml
    #[arg(long, value_name = "FILE", help_heading = "Loading")]
    config: Option<PathBuf>,
    #[command(flatten)]
    loading: LoadArgs,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Loading")]
pub(crate) struct LoadArgs {
    /// The value of a placeholder in the SQL. Repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// Build the schema with this shell command, run in the source's folder with DATABASE_URL and
    /// the PG… variables naming a scratch database
    #[arg(long, value_name = "COMMAND")]
    migrate: Option<String>,
    /// Never download PostgreSQL
    #[arg(long, env = "PARTYWALL_OFFLINE")]
    offline: bool,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl LoadArgs {
    pub(crate) fn apply(self, options: &mut partywall_check::Options) {
        options.variables.extend(self.variables);
        options.migrate = self.migrate;
        options.offline = self.offline;
    }
}

impl ModelArgs {
    /// The `partywall.toml` that governs `source`, if there is one, with the flags over it.
    pub fn resolve(self, source: Option<&str>) -> Result<Config> {
        let config = self.read(source)?;
        if let Some(file) = &config.file {
            eprintln!("using {}", file.display());
        }
        Ok(config)
    }

    /// The same without a word.
    pub(crate) fn read(self, source: Option<&str>) -> Result<Config> {
        let file = self.config.clone().or_else(|| Config::find(source));
        Ok(self.over(file.as_deref().map(Config::read).transpose()?.unwrap_or_default()))
    }

    /// The file named by `--config`.
    pub(crate) fn named_file(&self) -> Option<PathBuf> {
        self.config.clone()
    }

    pub(crate) fn over(self, mut config: Config) -> Config {
        fn replace<T>(setting: &mut Vec<T>, flags: Vec<T>) {
            if !flags.is_empty() {
                *setting = flags;
            }
        }
        let options = &mut config.options;
        replace(&mut options.tenant_keys, self.tenant_keys);
        replace(&mut options.contexts, self.contexts);
        replace(&mut options.roles, self.roles);
        options.access = self.access.or(options.access);
        options.shared_value = self.shared_value.or(options.shared_value.take());
        options.root = self.root.or(options.root.take());
        self.loading.apply(options);
        config
    }
}

/// The sources on the command line, or else those in `partywall.toml`.
pub(crate) fn sources(given: Vec<String>, config: &Config) -> Result<Vec<String>> {
    match (given.is_empty(), config.sources.as_slice()) {
        (false, _) => Ok(given),
        (true, []) if config.options.migrate.is_some() => Ok(vec![".".to_owned()]),
        (true, []) => bail!(
            "name a source: a PostgreSQL URL, a SQL file or dump, a migrations folder, a snapshot, or . for this project"
        ),
        (true, saved) => Ok(saved.iter().map(|path| path.display().to_string()).collect()),
    }
}
