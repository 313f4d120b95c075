//! What a statement that was left out might have changed.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;

use super::drivers::{Drivers, written_by};
use crate::Location;
use crate::catalog::{Catalog, Function, Volatility};
use crate::source::Skipped;
use crate::source::origins::names_in;
use crate::source::script::{Pattern, Statement, pattern};

const CHANGES_ROWS: &str = "insert|update|delete|merge|copy|truncate";
/// Statements that change nobody's access.
const HARMLESS: &str = "comment|create temp|create temporary|create index|create statistics|refresh|analyze|vacuum|reindex|cluster|notify|\
    drop extension|alter extension|alter system|create subscription|alter subscription|drop subscription|\
    select cron|select net|select pgmq|select vault";
const RUNS_CODE: &str = "do|call|select|with";
pub(super) const NAME: &str = r#"(?:(?:"[^"]+"|\w+)\.)?(?:"[^"]+"|\w+)"#;

/// Statements that change only what they name. Any other may change anything.
static LOCAL: Pattern = LazyLock::new(|| {
    pattern(
        r"(?ix)^(?: do | call | select | with | grant | revoke | lock | insert | update | delete | merge | copy | truncate
        | (?:create|alter|drop) \s+ (?:or\s+replace\s+)? (?:(?:unique|materialized|unlogged|temp|temporary|constraint|recursive|foreign)\s+)?
          (?:table|view|policy|trigger|rule|function|procedure|index|sequence|type|publication) )\b",
    )
});
/// What reaches objects without naming them.
static WIDE: Pattern = LazyLock::new(|| {
    pattern(
        r"(?ix) \bexecute\s+(?:format\b|['$(]|\w+\s*(?:;|\|\||into\b|using\b)) | \bin\s+schema\b | \bon\s+(?:schema|database)\b
        | \ball\s+tables\b | \bdefault\s+privileges\b | \b(?:create|alter|drop)\s+(?:role|user|group|database|schema|domain|event|owned)\b
        | \breassign\b | \bdrop\b[^;]*\bcascade\s*(?:;|$) | \b(?:grant|revoke)\s+(?:[\w\x22]+\s*,\s*)*[\w\x22]+\s+(?:to|from)\b
        | \b(?:update|into|from)\s+(?:pg_catalog\.)?pg_\w+\s+(?:set|values)\b | \bset_config\b",
    )
});
pub(super) static NARROWS: Pattern = LazyLock::new(|| {
    pattern(
        r"(?i)\b(?:(?:enable|force)\s+row\s+level|revoke|as\s+restrictive|(?:alter|drop)\s+policy|security_invoker)\b",
    )
});
static DEFINES: Pattern =
    LazyLock::new(|| pattern(r"(?i)\b(?:execute|alter|drop|grant|revoke|create)\s"));
static SUBJECT: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)\b(?:table|view|function|procedure|on|type|sequence|index)\s+(?:(?:if|not|exists|only|table|function)\s+)*({NAME})"
    ))
});
static POLICY: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)^\w+\s+(?:policy|unique\s+index)\s+(?:(?:if|not|exists|concurrently)\s+)*(?:{NAME}\s+)?on\s+(?:only\s+)?({NAME})"
    ))
});
/// As in `SELECT create_hypertable('events', …)`.
static ARGUMENT: Pattern = LazyLock::new(|| pattern(&format!(r"\(\s*'({NAME})'")));
pub(super) static COMMENT: Pattern = LazyLock::new(|| pattern(r"('[^']*')|--[^\n]*"));

/// A skipped statement, before the catalog says which of its words are objects.
pub(in crate::source) struct Skip {
    location: Location,
    reason: String,
    names: HashSet<String>,
    /// What it is about, which may be in no catalog.
    subject: Option<String>,
    /// The tables whose rows it would have changed.
    written: HashSet<String>,
    /// It would have done nothing to an empty table.
    needs_rows: bool,
    effect: Effect,
    narrows: bool,
    may_change_functions: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    None,
    /// On rows, and on whatever the functions that it calls define.
    Rows,
    Named,
    /// On what it names, and on whatever the functions that it calls write.
    Code,
    Anything,
}

impl Skip {
    pub(in crate::source) fn of(statement: &Statement, reason: String) -> Self {
        let text = COMMENT.replace_all(&statement.text, "$1");
        let text = text.trim_start_matches(super::extensions::UNCHECKED);
        let mut names: HashSet<_> = names_in(text).collect();
        // Whether a bucket is public is in its row.
        let is_about_buckets = names.contains("storage") && names.contains("buckets");
        names.extend(is_about_buckets.then(|| "objects".to_owned()));
        let is_routine =
            statement.is("create") && (statement.says("function") || statement.says("procedure"));
        // Only its owner's rights, a trigger or a policy make a function matter, and the last two name it.
        let is_plain_routine = is_routine && !names.contains("definer");
        let is_gone_already = statement
            .is("drop function|drop procedure|drop index|drop view|drop type|drop sequence")
            && (reason.contains("does not exist") || reason.starts_with("could not find"))
            && !text.split('(').next().unwrap_or_default().contains(',')
            && !text.contains("),");
        let changes_rows = statement.is(CHANGES_ROWS)
            || (statement.is("with") && CHANGES_ROWS.split('|').any(|own| names.contains(own)));
        let effect = match statement {
            _ if statement.is(HARMLESS) || is_gone_already => Effect::None,
            _ if !LOCAL.is_match(text) || (WIDE.is_match(text) && !is_plain_routine) => {
                Effect::Anything
            }
            _ if changes_rows && !is_about_buckets => Effect::Rows,
            _ if statement.is(RUNS_CODE) || (is_routine && !is_plain_routine) => Effect::Code,
            _ => Effect::Named,
        };
        // What is not there to drop, or is there already, narrows nothing.
        let is_moot = reason.contains("already exists") || reason.starts_with("policy ");
        let subject = SUBJECT.captures(text).or_else(|| ARGUMENT.captures(text));
        let subject = subject.map(|found| names_in(&found[1]).collect_vec());
        let may_change_functions = effect == Effect::Code
            || ["function", "procedure", "routine"].iter().any(|word| names.contains(*word));
        // These only read the other things that they name.
        let is_about_one = is_plain_routine
            || (statement.is("create table|alter table")
                && !["inherit", "inherits", "partition", "rename", "as"]
                    .iter()
                    .any(|word| names.contains(*word)));
        let on_table = POLICY.captures(text).map(|found| names_in(&found[1]).collect_vec());
        let (is_about_one, subject) = (is_about_one || on_table.is_some(), on_table.or(subject));
        if let Some(bare) = subject.as_ref().and_then(|parts| parts.last()).filter(|_| is_about_one)
        {
            names = HashSet::from([bare.clone()]);
        }
        let subject = subject.map(|parts| parts.join("."));
        Self {
            location: statement.location.clone(),
            narrows: NARROWS.is_match(text) && !is_moot,
            may_change_functions,
            reason,
            names,
            subject,
            needs_rows: statement.is("update|delete|truncate"),
            written: if changes_rows || effect == Effect::Code && !is_routine {
                written_by(text)
            } else {
                HashSet::new()
            },
            effect,
        }
    }

    /// Something other than SQL, such as a shell command. Only a program can change the schema.
    pub(in crate::source) fn outside(location: Location, reason: String, is_program: bool) -> Self {
        let effect = if is_program { Effect::Anything } else { Effect::None };
        Self {
            location,
            reason,
            names: HashSet::new(),
            subject: None,
            written: HashSet::new(),
            needs_rows: false,
            effect,
            narrows: false,
            may_change_functions: false,
        }
    }

    /// Adds the table that psql's command `text` would have filled.
    pub(in crate::source) fn writing(self, text: &str) -> Self {
        Self { written: written_by(text), ..self }
    }

    /// `renames` are old and new names, in the order that they changed.
    pub(in crate::source) fn resolve<'a>(
        mut self,
        catalog: &Catalog,
        renames: &[(String, String)],
        drivers: &LazyCell<Drivers<'a>, impl FnOnce() -> Drivers<'a>>,
    ) -> Skipped {
        for (old, new) in renames {
            if self.names.contains(old) {
                self.names.insert(new.clone());
            }
        }
        self.written.retain(|table| !self.needs_rows || drivers.may_have_rows(table));
        if !self.written.is_empty()
            && let Some((Location { file, line }, narrows)) =
                drivers.driven(&self.written, &self.location)
        {
            self.reason += &format!("; its rows may decide what {file}:{line} defines");
            (self.effect, self.narrows) = (Effect::Anything, narrows);
            let tables = catalog.relations.iter().filter(|_| narrows);
            self.names.extend(tables.map(|own| own.name.name.clone()));
        }
        let is_named =
            |function: &&Function| !function.extension && self.names.contains(&function.name.name);
        let mut functions = catalog.functions.iter().filter(is_named);
        let relations = catalog.relations.iter().map(|relation| &relation.name);
        let relations = relations.filter(|name| self.names.contains(&name.name));
        // It only calls any other function that it names, or uses that word for something else.
        let is_changed = |function: &&Function| {
            self.may_change_functions
                && (function.name.schema != "auth"
                    || self.subject.as_ref().is_some_and(|own| own.starts_with("auth.")))
        };
        let changed = functions.clone().filter(is_changed).map(|function| &function.name);
        let mut touches = relations.chain(changed).map(ToString::to_string).dedup().collect_vec();
        let touches_all = match self.effect {
            Effect::None | Effect::Named => false,
            Effect::Rows => {
                functions.any(|own| DEFINES.find_iter(&own.definition).nth(1).is_some())
            }
            Effect::Code => functions.any(|own| {
                own.volatility == Volatility::Volatile && !own.returns.ends_with("trigger")
            }),
            Effect::Anything => true,
        };
        match self.effect {
            Effect::None | Effect::Rows => touches.clear(),
            // What it would have made or changed is in no catalog, and still has no verdict.
            _ if touches.is_empty() => touches.extend(self.subject),
            _ => {}
        }
        let is_unplaced = touches.is_empty() && matches!(self.effect, Effect::Named | Effect::Code);
        Skipped {
            touches,
            location: self.location,
            reason: self.reason,
            touches_all: touches_all || is_unplaced,
            narrows: self.narrows,
        }
    }
}
