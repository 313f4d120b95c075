//! A stand-in for what a Supabase database holds before a project's first migration.

use std::sync::LazyLock;

use anyhow::Result;
use tokio_postgres::Client;

use super::{
    script::{Pattern, Script, pattern},
    supabase_config::Config,
};
use crate::catalog::{Catalog, Schema};

pub(super) const ROLES: &[&str] = &[
    "anon",
    "authenticated",
    "service_role",
    "authenticator",
    "supabase_admin",
    "supabase_auth_admin",
    "supabase_storage_admin",
];
pub(super) const SCHEMAS: &[&str] = &[
    "auth",
    "storage",
    "extensions",
    "realtime",
    "graphql",
    "graphql_public",
    "vault",
    "supabase_functions",
];

const CREATE_ROLES: &str = "
    CREATE ROLE anon;
    CREATE ROLE authenticated;
    CREATE ROLE service_role BYPASSRLS;
    CREATE ROLE authenticator LOGIN NOINHERIT IN ROLE anon, authenticated, service_role;
    CREATE ROLE supabase_admin SUPERUSER;
    CREATE ROLE supabase_auth_admin NOINHERIT;
    CREATE ROLE supabase_storage_admin NOINHERIT;
    ALTER ROLE postgres SET search_path = \"$user\", public, extensions";
const DEFAULT_PRIVILEGES: &str = "
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO anon, authenticated, service_role;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO anon, authenticated, service_role";

static USES: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?i)\bauth"?\."?(?:(?:uid|jwt|role|email)"?\s*\(|users\b)|\bstorage"?\."?(?:objects|buckets)\b"#,
    )
});
static USES_ROLE: Pattern =
    LazyLock::new(|| pattern(r#"(?i)(?:\bto|,)\s+"?(?:service_role|supabase_\w*admin)\b"#));
static CREATES_ROLE: Pattern = LazyLock::new(|| {
    pattern(r#"(?i)\bcreate\s+(?:role|user)\s+"?(?:authenticated|service_role)\b"#)
});
static CREATES_SCHEMA: Pattern = LazyLock::new(|| {
    pattern(r#"(?i)\bcreate\s+schema\s+(if\s+not\s+exists\s+)?"?(?:auth|storage)\b"#)
});
static USES_CLAIMS: Pattern =
    LazyLock::new(|| pattern(r#"(?i)\bauth"?\."?(?:uid|jwt|role)"?\s*\("#));
static CREATES_CLAIMS: Pattern = LazyLock::new(|| {
    pattern(r#"(?i)^create\s+(?:or\s+replace\s+)?function\s+(?:"?auth"?\.)?"?(?:uid|jwt|role)\b"#)
});
static CREATES_USERS: Pattern = LazyLock::new(|| {
    pattern(r#"(?i)\bcreate\s+table\s+(?:if\s+not\s+exists\s+)?"?auth"?\."?users\b"#)
});
static HOSTED_ONLY: Pattern = LazyLock::new(|| {
    pattern(
        r"(?x) \b(?:realtime|vault|graphql|graphql_public|net|cron|pgsodium|supabase_functions|supabase_migrations)\b
        | \bauth\.(?:audit_log_entries|flow_state|instances|one_time_tokens|refresh_tokens|(?:mfa|oauth|saml|sso)_\w+)\b
        | \bstorage\.(?:migrations|prefixes|search|(?:buckets|s3)_\w+)\b",
    )
});

#[derive(Clone)]
pub(super) struct Supabase {
    config: Option<Config>,
    /// A whole-database dump brings `auth` and `storage` itself.
    has_own_schemas: bool,
    is_dump: bool,
}

impl Supabase {
    pub(super) fn detect(
        in_supabase_folder: bool,
        is_migrations: bool,
        scripts: &[Script],
    ) -> Option<Self> {
        let any = |holds: &dyn Fn(&str) -> bool| {
            scripts.iter().flat_map(Script::statements).any(|statement| holds(&statement.text))
        };
        let creates_schema = any(&|text| CREATES_SCHEMA.is_match(text));
        let lacks_claims =
            any(&|text| USES_CLAIMS.is_match(text)) && !any(&|text| CREATES_CLAIMS.is_match(text));
        let is_supabase = in_supabase_folder
            || lacks_claims
            || (!creates_schema && any(&|text| USES.is_match(text)))
            || (any(&|text| USES_ROLE.is_match(text))
                && any(&|text| text.contains("authenticated"))
                && !any(&|text| CREATES_ROLE.is_match(text)));
        is_supabase.then(|| Self {
            config: None,
            has_own_schemas: creates_schema
                && (!(in_supabase_folder || lacks_claims)
                    || any(&|text| CREATES_USERS.is_match(text))),
            is_dump: scripts.iter().all(|script| script.dumped_from.is_some()) && !is_migrations,
        })
    }

    /// With the `config.toml` of the project that `files` are in.
    pub(super) fn configured(self, files: &[std::path::PathBuf]) -> Result<Self> {
        Ok(Self { config: Config::beside(files)?, ..self })
    }

    fn grants_automatically(&self) -> bool {
        !self.is_dump && self.config.as_ref().is_none_or(Config::grants_automatically)
    }

    pub(super) async fn create_roles(&self, client: &Client) -> Result<()> {
        client.batch_execute(CREATE_ROLES).await?;
        if let Some(serving) = self.config.as_ref().and_then(Config::serving) {
            client.batch_execute(&serving).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(&self, client: &Client) -> Result<()> {
        for statement in self.config.iter().flat_map(Config::afterwards) {
            client.batch_execute(&statement).await?;
        }
        Ok(())
    }

    pub(super) async fn create_schemas(&self, client: &Client) -> Result<()> {
        if !self.has_own_schemas {
            client.batch_execute(include_str!("stand_ins/supabase.sql")).await?;
        }
        if self.grants_automatically() {
            client.batch_execute(DEFAULT_PRIVILEGES).await?;
        }
        Ok(())
    }

    pub(super) fn assumptions(&self) -> [String; 2] {
        let schemas =
            if self.has_own_schemas { "" } else { " and its auth, storage and extensions schemas" };
        let privileges = match self.is_dump {
            true => {
                "Supabase's default privileges were not applied, because a dump states its own grants."
            }
            false if !self.grants_automatically() => {
                "Supabase's default privileges were not applied, because config.toml turns them off."
            }
            false => {
                "Supabase's default privileges were applied: anon and authenticated get every privilege on what is created in public."
            }
        };
        [
            format!("This is a Supabase project; a stand-in supplied its roles{schemas}."),
            privileges.to_owned(),
        ]
    }
}

/// The relations and functions that the platform made, as reports name them.
pub(super) fn own_objects(catalog: &Catalog) -> Vec<String> {
    let Some(schema) = catalog.is_supabase().then(|| Schema::new(catalog)) else {
        return Vec::new();
    };
    let relations = catalog.relations.iter().map(|own| (&own.name, &own.owner));
    let all = relations.chain(catalog.functions.iter().map(|own| (&own.name, &own.owner)));
    let own = all.filter(|(name, owner)| schema.is_platforms(&name.schema, owner));
    own.map(|(name, _)| name.to_string()).collect()
}

/// Whether an error names a part of the platform that the stand-in lacks.
pub(super) fn is_hosted_only(message: &str) -> bool {
    HOSTED_ONLY.is_match(message)
}
