//! What a project's `supabase/config.toml` says about the database, as the SQL that has that effect.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;

use super::read_text;
use crate::{
    catalog::AUTH_ROLE,
    sql::{ident, literal},
};

const GRAPHQL: &str = "graphql_public";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    api: Api,
    auth: Auth,
    storage: Storage,
    /// What differs in each hosted project. Whatever any of them opens counts.
    remotes: BTreeMap<String, Config>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Auth {
    hook: BTreeMap<String, Hook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Hook {
    uri: String,
}

#[derive(Clone, Deserialize)]
#[serde(default)]
struct Api {
    schemas: Vec<String>,
    extra_search_path: Vec<String>,
    auto_expose_new_tables: Option<bool>,
}

impl Default for Api {
    fn default() -> Self {
        let schemas = vec!["public".to_owned(), GRAPHQL.to_owned()];
        Self { schemas, extra_search_path: Vec::new(), auto_expose_new_tables: None }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Storage {
    buckets: BTreeMap<String, Bucket>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Bucket {
    public: bool,
}

impl Config {
    /// That of the `supabase` folder that holds one of `files`.
    pub(super) fn beside(files: &[PathBuf]) -> Result<Option<Self>> {
        let files = files.iter().filter_map(|file| std::path::absolute(file).ok()).collect_vec();
        let folders = files.iter().flat_map(|file| file.ancestors());
        let mut paths =
            folders.filter(|own| own.ends_with("supabase")).map(|own| own.join("config.toml"));
        paths.find(|path| path.is_file()).as_deref().map(Self::read).transpose()
    }

    fn read(path: &Path) -> Result<Self> {
        toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
    }

    fn all(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.remotes.values())
    }

    /// Unless it says no, tables may be older than the platform's change of default.
    pub(super) fn grants_automatically(&self) -> bool {
        self.api.auto_expose_new_tables != Some(false)
            || self.all().any(|own| own.api.auto_expose_new_tables == Some(true))
    }

    /// PostgREST reads this setting too, so a migration that changes it has the last word.
    /// `None` if the environment has a say in the list.
    pub(super) fn serving(&self) -> Option<String> {
        let served = self.all().flat_map(|own| {
            let Api { schemas, extra_search_path, .. } = &own.api;
            // GraphQL serves whatever is on the search path.
            let more = extra_search_path.iter().filter(|_| schemas.iter().any(|it| it == GRAPHQL));
            schemas.iter().chain(more.filter(|own| *own != "extensions"))
        });
        let served = Some(served.unique().join(", ")).filter(|all| !all.contains("env("))?;
        Some(format!("ALTER ROLE authenticator SET pgrst.db_schemas = {}", literal(&served)))
    }

    /// What takes effect after the migrations have run: public buckets, and the access token hook.
    pub(super) fn afterwards(&self) -> impl Iterator<Item = String> {
        let buckets = self.all().flat_map(|own| &own.storage.buckets);
        let buckets = buckets.filter(|(_, bucket)| bucket.public).map(|(name, _)| {
            format!(
                "INSERT INTO storage.buckets (id, name, public) VALUES ({0}, {0}, true) \
                 ON CONFLICT (id) DO UPDATE SET public = true",
                literal(name)
            )
        });
        let hooks = self.all().filter_map(|own| {
            let uri = &own.auth.hook.get("custom_access_token")?.uri;
            let (name, schema) = uri.strip_prefix("pg-functions://")?.rsplit('/').next_tuple()?;
            let function = format!("{}.{}(jsonb)", ident(schema), ident(name));
            let body = format!(
                "BEGIN IF to_regprocedure({}) IS NOT NULL THEN \
                 GRANT EXECUTE ON FUNCTION {function} TO {AUTH_ROLE}; END IF; END",
                literal(&function)
            );
            Some(format!("DO {}", literal(&body)))
        });
        buckets.chain(hooks)
    }
}
