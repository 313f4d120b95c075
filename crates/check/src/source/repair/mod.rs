//! What to do about a statement that needs something that a fresh server lacks.

mod drivers;
mod explain;
mod extensions;
mod made_up;
mod skip;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use tokio_postgres::error::{DbError, SqlState};

use super::scratch::Recipe;
use super::script::{Pattern, Statement, Step, pattern};
use super::supabase;
use crate::{model::names::is_application_role, sql};
use extensions::Extensions;

pub(super) use drivers::Drivers;
pub(super) use explain::{NeedsNewer, explain, is_syntax_error, summary};
pub(super) use extensions::STAND_INS;
pub(super) use skip::Skip;

/// Tables that migration tools create for themselves before the first migration.
const BOOKKEEPING: &str = "_prisma_migrations _sqlx_migrations __diesel_schema_migrations __drizzle_migrations \
    databasechangelog flyway_schema_history goose_db_version schema_migrations";

static MAKES_POLICY: Pattern = LazyLock::new(|| pattern(r"(?i)\bcreate\s+policy\s"));
static GRANTS: Pattern = LazyLock::new(|| pattern(r"(?i)\bgrant\s"));
static AWAITS_ROLE: Pattern =
    LazyLock::new(|| pattern(r"(?i)\bif\s+exists\s*\([^()]*\b(?:rolname|usename)\s*=\s*'([^']+)'"));
static QUOTED: Pattern = LazyLock::new(|| pattern(r#""(.*)""#));
static TABLESPACE: Pattern =
    LazyLock::new(|| pattern(r#"(?i)\b(?:using\s+index\s+)?tablespace\s+(?:"[^"]+"|\w+)"#));
static CREATE_DATABASE: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?is)^(create\s+database\s+(?:"[^"]+"|\w+))(?:.*?(\sowner\b\s*=?\s*(?:"[^"]+"|\w+)))?.*"#,
    )
});

pub(super) enum Remedy {
    /// The statement has no bearing on the schema.
    Ignore,
    /// Leave it out, and report it with this reason.
    Skip(String),
    /// Run this instead.
    Rewrite(String),
    /// Run this, and try again.
    First(String),
    /// Commit our transaction around the file, and try again.
    LeaveTransaction,
}

#[derive(Default)]
pub(super) struct Repairs {
    /// The one being loaded.
    pub database: String,
    switches_database: bool,
    tool_creates_schemas: bool,
    /// A database that is created after that is not the one being loaded.
    has_made_tables: bool,
    is_dump: bool,
    is_supabase: bool,
    roles: BTreeSet<String>,
    /// Those that were made because policies waited for them, unless they were there already.
    awaited: BTreeSet<String>,
    schemas: BTreeSet<String>,
    extensions: Extensions,
    notes: BTreeSet<String>,
}

impl Repairs {
    pub(super) fn new(recipe: &Recipe) -> Self {
        let mut steps = recipe.scripts.iter().flat_map(|script| &script.steps);
        Self {
            database: "postgres".to_owned(),
            switches_database: steps.any(|step| matches!(step, Step::Connect { .. })),
            tool_creates_schemas: recipe.tools.contains(&super::files::Tool::Flyway),
            is_dump: recipe.tools.is_empty()
                && recipe.scripts.iter().all(|script| script.dumped_from.is_some()),
            is_supabase: recipe.supabase.is_some(),
            extensions: Extensions::new(recipe.supabase.is_some()),
            ..Self::default()
        }
    }

    pub(super) fn assumptions(&self) -> Vec<String> {
        let roles = self.roles.iter().map(|role| {
            format!("The role {role} is named but never created; it was taken to have no attributes and no memberships.")
        });
        roles.chain(self.extensions.assumptions()).chain(self.notes.iter().cloned()).collect()
    }

    /// For statements that must not run as written.
    pub(super) fn before(&mut self, statement: &Statement) -> Option<Remedy> {
        let skip = |reason: &str| Some(Remedy::Skip(reason.to_owned()));
        self.has_made_tables |= statement.is("create table");
        if statement.is("create database") && (self.switches_database || self.has_made_tables) {
            // Its locale may not exist here.
            Some(Remedy::Rewrite(CREATE_DATABASE.replace(&statement.text, "$1$2 TEMPLATE template0").into_owned()))
        } else if statement.is("create database|drop database|create tablespace|alter tablespace|drop tablespace|set default_tablespace") {
            Some(Remedy::Ignore)
        } else if statement.is("create subscription|alter subscription|drop subscription|alter system|import foreign schema") {
            skip("it reaches outside the database")
        } else if statement.is("copy") && statement.copy_data.is_none() {
            skip("it copies rows to or from a file or program")
        } else if statement.is("drop role postgres|drop role if exists postgres") {
            Some(Remedy::Ignore)
        } else if statement.is("alter role postgres|alter user postgres") && (statement.says("nosuperuser") || statement.says("nologin")) {
            self.assume("The role postgres stays a superuser, because it loads the files.".to_owned(), Remedy::Ignore)
        } else {
            extensions::without_hiding(statement).or_else(|| self.awaited_roles(statement))
        }
    }

    /// A block that makes policies or grants only if a role exists means one that is made elsewhere.
    fn awaited_roles(&mut self, statement: &Statement) -> Option<Remedy> {
        let text = Some(&statement.text).filter(|_| statement.is("do"))?;
        // A schema that can run on Supabase too, or be monitored, grants to roles that it does not need.
        let is_awaited = |name: &String| {
            MAKES_POLICY.is_match(text)
                || (GRANTS.is_match(text)
                    && is_application_role(name)
                    && !supabase::ROLES.contains(&&**name))
        };
        let names = AWAITS_ROLE.captures_iter(text).map(|found| found[1].to_owned());
        let names = names.filter(is_awaited).collect_vec();
        let create = |name: &String| {
            let name = sql::ident(name);
            format!("BEGIN CREATE ROLE {name}; EXCEPTION WHEN duplicate_object THEN END;")
        };
        let block = format!("BEGIN {} END", names.iter().map(create).join(" "));
        let note = format!(
            "Policies and grants that wait for the role {} were made.",
            names.iter().join(" or ")
        );
        let remedy = Remedy::First(as_superuser(&format!("DO {}", sql::literal(&block))));
        self.awaited.extend(names.iter().cloned());
        names.first().and_then(|_| self.assume(note, remedy))
    }

    /// For a statement that failed. `None` means that nothing repairs it.
    pub(super) fn after(
        &mut self,
        statement: &Statement,
        error: &DbError,
        in_our_transaction: bool,
    ) -> Option<Remedy> {
        let (message, text) = (error.message(), statement.text.as_str());
        let name = QUOTED
            .captures(message)
            .and_then(|found| found.get(1))
            .map_or("", |name| name.as_str());
        let bare_name = name.rsplit('.').next().unwrap_or(name);
        let lacks = |kind: &str| message == format!("{kind} \"{name}\" does not exist");
        let has = |kind: &str| message == format!("{kind} \"{name}\" already exists");
        let needs_commit = [
            SqlState::ACTIVE_SQL_TRANSACTION,
            SqlState::INVALID_TRANSACTION_TERMINATION,
            SqlState::UNSAFE_NEW_ENUM_VALUE_USAGE,
            SqlState::OBJECT_IN_USE,
        ];

        if in_our_transaction && needs_commit.contains(error.code()) {
            Some(Remedy::LeaveTransaction)
        } else if self.is_dump
            && message.ends_with("does not exist")
            && statement.says("drop")
            && statement.is("drop|alter")
        {
            // A dump made with `--clean` first drops all that it creates.
            Some(Remedy::Ignore)
        } else if lacks("role") && name != "public" && self.roles.insert(name.to_owned()) {
            Some(Remedy::First(as_superuser(&format!("CREATE ROLE {}", sql::ident(name)))))
        } else if has("role")
            && statement.is("create role|create user")
            && (self.roles.remove(name)
                || self.awaited.remove(name)
                || name == "postgres"
                || (self.is_supabase && supabase::ROLES.contains(&name)))
        {
            Some(Remedy::Rewrite(format!("ALTER{}", text.get("create".len()..)?)))
        } else if has("schema")
            && (name == "public" || (self.is_supabase && supabase::SCHEMAS.contains(&name)))
        {
            statement.is("create schema").then_some(Remedy::Ignore)
        } else if has("database")
            || (self.is_supabase
                && (has("publication") || has("extension"))
                && statement.is("create"))
        {
            Some(Remedy::Ignore)
        } else if lacks("database") {
            let named =
                pattern(&format!(r#"(?i)\b(database\s+)(?:"{0}"|{0}\b)"#, regex::escape(name)));
            let ours =
                |found: &regex::Captures| format!("{}{}", &found[1], sql::ident(&self.database));
            let renamed =
                named.is_match(text).then(|| named.replace_all(text, ours).into_owned())?;
            self.assume(
                format!("The database {name} was taken to be the one that is checked."),
                Remedy::Rewrite(renamed),
            )
        } else if lacks("tablespace") && TABLESPACE.is_match(text) {
            Some(if statement.says("set") {
                Remedy::Ignore
            } else {
                Remedy::Rewrite(TABLESPACE.replace_all(text, "").into_owned())
            })
        } else if message.starts_with("unrecognized configuration parameter")
            && statement.is("set|reset|alter role|alter user|alter database")
        {
            // Every new dump sets this one, and it only limits time.
            if name != "transaction_timeout" {
                self.notes.insert(format!(
                    "This PostgreSQL has no setting {name}, so it was left unset."
                ));
            }
            Some(Remedy::Ignore)
        } else if lacks("relation")
            && BOOKKEEPING.split_whitespace().contains(&bare_name)
            && !statement.is("do|create")
        {
            self.assume(
                format!(
                    "Statements about the migration tool's own table, {bare_name}, were left out."
                ),
                Remedy::Ignore,
            )
        } else if lacks("schema")
            && self.tool_creates_schemas
            && self.schemas.insert(name.to_owned())
        {
            self.assume(
                format!(
                    "The schema {name} is used but never created; Flyway was taken to create it."
                ),
                Remedy::First(as_superuser(&format!("CREATE SCHEMA {}", sql::ident(name)))),
            )
        } else {
            self.extensions.repair(statement, error, name)
        }
    }

    fn assume(&mut self, note: String, remedy: Remedy) -> Option<Remedy> {
        self.notes.insert(note);
        Some(remedy)
    }
}

/// Runs `sql` as the superuser, whichever role the file has switched to.
fn as_superuser(sql: &str) -> String {
    let body = format!(
        "DECLARE login text := session_user; acting text := current_setting('role'); BEGIN
         PERFORM set_config('session_authorization', 'postgres', false); PERFORM set_config('role', 'none', false);
         EXECUTE {};
         PERFORM set_config('session_authorization', login, false); PERFORM set_config('role', acting, false); END",
        sql::literal(sql)
    );
    format!("DO {}", sql::literal(&body))
}
