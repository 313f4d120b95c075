//! Extensions that the files use but do not create, or that this server does not have.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use tokio_postgres::error::{DbError, SqlState};

use super::made_up::{self, TYPES, qualified, text_like_type};
use super::{Remedy, as_superuser};
use crate::source::origins::names_in;
use crate::source::script::{Pattern, Statement, pattern};
use crate::source::supabase;
use crate::sql;

/// Extensions that come with PostgreSQL, and the names that give them away.
const CONTRIB: &[(&str, &str)] = &[
    ("citext", "citext"),
    ("hstore", "hstore"),
    ("ltree", "ltree lquery"),
    ("moddatetime", "moddatetime"),
    ("pg_trgm", "gin_trgm_ops gist_trgm_ops similarity word_similarity"),
    ("pgcrypto", "crypt digest gen_random_bytes gen_salt hmac pgp_sym_decrypt pgp_sym_encrypt"),
    ("unaccent", "unaccent"),
    ("uuid-ossp", "uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_generate_v5 uuid_nil"),
];
/// Extensions that migrations call on the side, each with its schema and an inert stand-in.
pub(in crate::source) const STAND_INS: &[(&str, &str, &str)] = &[
    ("pg_cron", "cron", include_str!("../stand_ins/pg_cron.sql")),
    ("pg_net", "net", include_str!("../stand_ins/pg_net.sql")),
    ("pgmq", "pgmq", include_str!("../stand_ins/pgmq.sql")),
];
/// What comes before a statement inside a block, as a group.
const STATEMENT_START: &str = r"((?:;|\b(?:begin|then|else))\s*(?:--[^\n]*\s*)*)";
const ROUTINES: &str =
    "create function|create or replace function|create procedure|create or replace procedure";
pub(super) const UNCHECKED: &str = "SET check_function_bodies = off; ";

static MISSING: Pattern = LazyLock::new(|| {
    pattern(
        r#"^(type|function|operator class|schema) "?((?:([^." ]+)\.)?([^."(\[]+)).* does not exist"#,
    )
});
static NEEDS_BTREE: Pattern = LazyLock::new(|| {
    pattern(
        r#"^data type (?:uuid|text|\w*int\w*|character varying|boolean) has no default operator class for access method "(gi\w+)""#,
    )
});
static ONE_GRANT: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?i)^(?:grant|revoke)\s[\w\s,]+\son\s+(?:function|table)\s+[\w."]+(?:\([^()]*\))?\s+(?:to|from)\s"#,
    )
});
static CATCH_ALL: Pattern = LazyLock::new(|| {
    pattern(r"(?is)^(.*\bcreate\s+extension\b.*?\bexception\s+)(when\s+others\b)")
});
static WRAPPER_CODE: Pattern =
    LazyLock::new(|| pattern(r#"(?i)\s(?:handler|validator)\s+[\w."]+"#));
static VERSION_CLAUSE: Pattern =
    LazyLock::new(|| pattern(r#"(?i)\bversion\s+(?:'[^']*'|"[^"]*"|\w+)"#));

#[derive(Default)]
pub(super) struct Extensions {
    is_supabase: bool,
    /// Named by the files, and not on this server.
    absent: BTreeSet<String>,
    /// What has been made up so far, one sentence each. Nothing is made up twice.
    supplied: BTreeSet<String>,
    /// Types, functions, operators and casts that stand in for an extension's.
    made_up: BTreeSet<String>,
}

impl Extensions {
    pub(super) fn new(is_supabase: bool) -> Self {
        Self { is_supabase, ..Self::default() }
    }

    pub(super) fn assumptions(&self) -> impl Iterator<Item = String> {
        let names = self.absent.iter().join(", ");
        let skipped = (!names.is_empty()).then(|| {
            format!("These extensions are not installed here, and were skipped: {names}.")
        });
        let made_up = self.made_up.iter().map(|name| name.split('(').next().unwrap_or(name).trim());
        let made_up = made_up.dedup().join(", ");
        let made_up = (!made_up.is_empty()).then(|| {
            format!("These are an extension's, and have stand-ins of unknown value: {made_up}.")
        });
        skipped.into_iter().chain(made_up).chain(self.supplied.iter().cloned())
    }

    /// For a failed statement. `name` is what the error quotes.
    pub(super) fn repair(
        &mut self,
        statement: &Statement,
        error: &DbError,
        name: &str,
    ) -> Option<Remedy> {
        let (message, text) = (error.message(), statement.text.as_str());
        if statement.is("create extension")
            && message.contains("no installation script")
            && VERSION_CLAUSE.is_match(text)
        {
            Some(Remedy::Rewrite(VERSION_CLAUSE.replace(text, "").into_owned()))
        } else if message.starts_with("extension") && message.ends_with("is not available") {
            self.absent.insert(name.to_owned());
            Some(self.stand_in(name).unwrap_or_else(|| without_creating(name, statement, message)))
        } else if message.starts_with("extension")
            && self.absent.contains(name)
            && statement.is("comment|drop|alter")
        {
            Some(Remedy::Ignore)
        } else if statement.is(ROUTINES)
            && !text.starts_with(UNCHECKED)
            && made_up::for_error(message).is_some()
        {
            Some(Remedy::Rewrite(format!("{UNCHECKED}{text}")))
        } else {
            self.supply(message).or_else(|| self.do_without(statement, error))
        }
    }

    /// Makes up the one thing that the message misses.
    fn supply(&mut self, message: &str) -> Option<Remedy> {
        if let Some(found) = NEEDS_BTREE.captures(message) {
            return self.install(&format!("btree_{}", &found[1]), "public");
        }
        if let Some(name) = message.strip_prefix("foreign-data wrapper \"")
            && let Some(name) = name.strip_suffix("\" does not exist")
            && (self.is_supabase || !self.absent.is_empty())
        {
            let create = format!("CREATE FOREIGN DATA WRAPPER {}", sql::ident(name));
            return self.once(format!("The foreign-data wrapper {name} is a stand-in."), &create);
        }
        if let Some((name, create)) = made_up::for_error(message) {
            return self.made_up.insert(name).then(|| Remedy::First(as_superuser(&create)));
        }
        let found = MISSING.captures(message)?;
        let (kind, name, bare) = (&found[1], &found[2], &found[4]);
        let is_among = |names: &str| names.split(' ').contains(&bare);
        if kind == "schema" {
            let (extension, ..) = STAND_INS.iter().find(|(_, schema, _)| *schema == name)?;
            // Supabase's dashboard switches them on, outside any migration.
            self.is_supabase.then(|| self.stand_in(extension))?
        } else if let Some((extension, _)) = CONTRIB.iter().find(|(_, names)| is_among(names)) {
            self.install(extension, found.get(3).map_or("public", |schema| schema.as_str()))
        } else if kind == "type" && (is_among(TYPES) || self.absent.contains(bare)) {
            self.once(
                format!("An extension's type, {name}, is stood in for by text."),
                &text_like_type(name),
            )
        } else if self.absent.is_empty() && !self.is_supabase {
            None
        } else if let Some(document @ ("json" | "jsonb")) = bare.strip_suffix("_matches_schema") {
            // True, but not in a way that a proof could lean on.
            let create = format!(
                "CREATE FUNCTION {}(schema json, instance {document}) RETURNS boolean LANGUAGE sql IMMUTABLE
                 AS 'SELECT random() < 1'",
                qualified(name)
            );
            self.once(format!("An extension's function, {name}, accepts every document."), &create)
        } else if message.contains("()") && bare.replace('_', "").contains("uuidgen") {
            let create = format!(
                "CREATE FUNCTION {}() RETURNS uuid LANGUAGE sql AS 'SELECT gen_random_uuid()'",
                qualified(name)
            );
            self.once(
                format!("An extension's function, {name}, is stood in for by a random UUID."),
                &create,
            )
        } else {
            None
        }
    }

    fn install(&mut self, extension: &str, schema: &str) -> Option<Remedy> {
        let (name, schema) = (sql::ident(extension), sql::ident(schema));
        self.once(
            format!(
                "The extension {extension} is used but never created; it was taken to be installed."
            ),
            &format!("CREATE EXTENSION IF NOT EXISTS {name} SCHEMA {schema}"),
        )
    }

    fn stand_in(&mut self, extension: &str) -> Option<Remedy> {
        let (.., sql) = STAND_INS.iter().find(|(name, ..)| *name == extension)?;
        self.once(format!("Calls to {extension} went to a stand-in that does nothing."), sql)
    }

    fn once(&mut self, note: String, sql: &str) -> Option<Remedy> {
        self.supplied.insert(note).then(|| Remedy::First(as_superuser(sql)))
    }

    /// For a statement that may have failed only because an extension is absent.
    fn do_without(&mut self, statement: &Statement, error: &DbError) -> Option<Remedy> {
        let message = error.message();
        let names_stand_in =
            names_in(message).any(|word| TYPES.split(' ').contains(&word.as_str()));
        let is_hosted = self.is_supabase && (names_stand_in || supabase::is_hosted_only(message));
        let is_about_absence = message.contains("does not exist")
            || message.starts_with("could not find")
            || names_stand_in;
        if (self.absent.is_empty() && !is_hosted && !names_stand_in)
            || !is_about_absence
            || *error.code() == SqlState::SYNTAX_ERROR
        {
            return None;
        }
        if statement.is(ROUTINES) && !statement.text.starts_with(UNCHECKED) {
            // The body can still be read without the things that it calls.
            return Some(Remedy::Rewrite(format!("{UNCHECKED}{}", statement.text)));
        }
        if statement.is("create foreign data wrapper") && WRAPPER_CODE.is_match(&statement.text) {
            self.supplied
                .insert("Foreign-data wrappers were created without their code.".to_owned());
            return Some(Remedy::Rewrite(
                WRAPPER_CODE.replace_all(&statement.text, "").into_owned(),
            ));
        }
        if let Some(rewritten) = without_index(statement, message) {
            self.supplied.insert("Indexes that need a skipped extension were left out.".to_owned());
            return Some(rewritten);
        }
        // Supabase's dumps grant each of an extension's thousand functions, one by one.
        if ONE_GRANT.is_match(&statement.text) && !message.starts_with("column") {
            return Some(Remedy::Ignore);
        }
        // The same statement may also grant on schemas that do exist, and must not be lost.
        if let Some(found) = MISSING.captures(message).filter(|found| &found[1] == "schema")
            && statement.is("grant|revoke|alter default|comment")
        {
            let note =
                format!("The schema {} was taken to be an extension's, and left empty.", &found[2]);
            return self.once(note, &format!("CREATE SCHEMA {}", sql::ident(&found[2])));
        }
        if !is_hosted
            && !names_stand_in
            && ["relation", "column"].iter().any(|own| message.starts_with(own))
        {
            return None;
        }
        let want = if is_hosted { "hosted Supabase" } else { "a skipped extension" };
        Some(Remedy::Skip(format!("{message}, perhaps for want of {want}")))
    }
}

/// A block that creates an extension and swallows any error would silently leave out all else that
/// it creates. This lets the errors of an absent extension through, to be repaired or reported.
pub(super) fn without_hiding(statement: &Statement) -> Option<Remedy> {
    let rethrow =
        "${1}WHEN feature_not_supported OR undefined_object OR undefined_function THEN RAISE; $2";
    (statement.is("do") && CATCH_ALL.is_match(&statement.text))
        .then(|| Remedy::Rewrite(CATCH_ALL.replace(&statement.text, rethrow).into_owned()))
}

/// A block, less the indexes whose method the message misses. None that is unique is left out.
fn without_index(statement: &Statement, message: &str) -> Option<Remedy> {
    let method = message.strip_prefix("access method \"")?.split('"').next()?;
    let index = pattern(&format!(
        r"(?i){STATEMENT_START}create\s+index\s[^;']*\busing\s+{}\b[^;']*;",
        regex::escape(method)
    ));
    (statement.is("do") && index.is_match(&statement.text))
        .then(|| Remedy::Rewrite(index.replace_all(&statement.text, "${1}NULL;").into_owned()))
}

/// The statement, less its `CREATE EXTENSION`.
fn without_creating(extension: &str, statement: &Statement, message: &str) -> Remedy {
    let inside_block = pattern(&format!(
        r#"(?i){STATEMENT_START}(?:execute\s+')?create\s+extension\s+(?:if\s+not\s+exists\s+)?"?{}\b[^;']*(?:;\s*'|')?\s*;"#,
        regex::escape(extension)
    ));
    if statement.is("create extension") {
        Remedy::Ignore
    } else if statement.is("do") && inside_block.is_match(&statement.text) {
        Remedy::Rewrite(inside_block.replace_all(&statement.text, "${1}NULL;").into_owned())
    } else {
        Remedy::Skip(message.to_owned())
    }
}
