//! One change to a schema, with the words that explain it.

use super::usual::Meant;
use crate::{
    catalog::{Name, Relation, Schema},
    model::Model,
};

/// What the remedies are worked out from.
#[derive(Clone, Copy)]
pub(super) struct Planner<'s, 'a> {
    pub schema: &'s Schema<'a>,
    pub model: &'s Model<'a>,
    /// Every role that a policy must bind: one for the login alone ends at `SET ROLE`.
    pub acting: &'s [&'a str],
    pub meant: &'s Meant,
}

/// The parts of a migration, in order. Keys come before policies, because PostgreSQL validates a
/// key only against the rows that forced row security shows the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Roles,
    References,
    Constraints,
    Policies,
    Paths,
}

#[derive(Clone, Debug)]
pub(super) struct Remedy {
    pub stage: Stage,
    /// What it does, in one sentence. No two remedies share it.
    pub title: String,
    /// The access that it takes away, in plain words.
    pub takes: Vec<Loss>,
    /// What whoever applies it must know.
    pub notes: Vec<String>,
    /// A query for the existing rows that stand in its way.
    pub obstacles: Option<String>,
    pub steps: Vec<Step>,
    /// The tables whose rows it validates.
    pub validates: Vec<Name>,
    /// The table of which it withholds a column on purpose, so that this is no harm.
    pub narrows: Option<String>,
}

/// A sentence that ends in the names of the objects that it is true of, if it has any.
#[derive(Clone, Debug)]
pub(super) struct Loss {
    pub what: String,
    pub object: String,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub sql: String,
    /// The same without a long lock, if that is spelt differently.
    pub online: Option<String>,
    /// Whether several remedies may need it. It can be run twice, and is printed once.
    pub shared: bool,
}

impl Step {
    pub(super) fn new(sql: String) -> Self {
        Self { sql, online: None, shared: false }
    }

    pub(super) fn shared(sql: String) -> Self {
        Self { shared: true, ..Self::new(sql) }
    }
}

impl Remedy {
    pub(super) fn new(stage: Stage, title: String, sql: impl IntoIterator<Item = String>) -> Self {
        let steps = sql.into_iter().map(Step::new).collect();
        Self {
            stage,
            title,
            takes: Vec::new(),
            notes: Vec::new(),
            obstacles: None,
            steps,
            validates: Vec::new(),
            narrows: None,
        }
    }

    pub(super) fn taking(mut self, what: impl Into<String>, object: impl ToString) -> Self {
        self.takes.push(Loss { what: what.into(), object: object.to_string() });
        self
    }

    pub(super) fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// The remedies for a finding, best first and perhaps none, or why it needs a person.
pub(super) type Choices = Result<Vec<Remedy>, String>;

impl Planner<'_, '_> {
    /// A name for a new index or constraint of `table` that nothing in its schema has.
    pub(super) fn fresh_name(self, table: &Relation, words: &[&str], suffix: &str) -> String {
        const LONGEST: usize = 63;
        let is_taken = |name: &str| {
            let mut neighbours = self.schema.catalog.relations.iter();
            table.foreign_keys.iter().any(|key| key.name == name)
                || table.checks.iter().any(|check| check.name == name)
                || neighbours.any(|other| {
                    other.name.schema == table.name.schema
                        && (other.name.name == name
                            || other.indexes.iter().any(|index| index.name == name))
                })
        };
        let stem = format!("{}_{}", table.name.name, words.join("_"));
        let plain = format!("{stem}_{suffix}");
        if plain.len() <= LONGEST && !is_taken(&plain) {
            return plain;
        }
        // Two long names may differ only in the part that is cut off.
        let digest =
            stem.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        let cut = &stem[..stem.floor_char_boundary(LONGEST - suffix.len() - 10)];
        let mut names =
            (0..).map(|step| format!("{cut}_{:08x}_{suffix}", digest.wrapping_add(step)));
        names.find(|name| !is_taken(name)).unwrap_or(plain)
    }
}

/// Turns `ROLE can DEED` into what a remedy takes away.
pub(super) fn no_longer(deed: &str) -> String {
    deed.replacen("any signed-in user can ", "a signed-in user can ", 1)
        .replacen("anybody who is not signed in can ", "a caller who is not signed in can ", 1)
        .replacen(" can ", " can no longer ", 1)
}
