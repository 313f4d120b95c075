//! What PostGraphile lets a caller do, which the smart tags in comments narrow.
//!
//! Tags only suggest that it is the one way in. Proofs rely on that once the author declares it.

use super::{Model, Subject, Topic, declared::Answers};
use crate::{
    Access, Options,
    catalog::{Function, Privilege, Relation, Schema, Volatility},
    duties::{Obligation, Right, Thing},
};

/// How a declaration names it.
pub(super) const NAME: &str = "postgraphile";
const SMART_TAGS: [&str; 8] = [
    "@omit",
    "@behavior",
    "@simpleCollections",
    "@foreignKey",
    "@primaryKey",
    "@fieldName",
    "@sortable",
    "@filterable",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    None,
    /// Worth a question.
    Likely,
    Declared,
}

pub(crate) fn subject() -> Subject {
    (Topic::ServedBy, NAME.to_owned())
}

fn parts(tag: &str) -> impl Iterator<Item = &str> {
    tag.split([' ', ',', '\t', '\r']).filter(|part| !part.is_empty())
}

impl Usage {
    pub(super) fn of(schema: &Schema, options: &Options, answers: &Answers) -> Self {
        let relations = schema.catalog.relations.iter().flat_map(|own| &own.tags);
        let mut tags = relations.chain(schema.catalog.functions.iter().flat_map(|own| &own.tags));
        let is_smart =
            |tag: &String| parts(tag).next().is_some_and(|own| SMART_TAGS.contains(&own));
        // Whoever can send SQL, or use Supabase's API, is not held to the tags.
        if options.access == Some(Access::Sql) || schema.is_supabase {
            Self::None
        } else if answers.rely_on(Topic::ServedBy, NAME) {
            Self::Declared
        } else if !answers.denies(&subject()) && tags.any(is_smart) {
            Self::Likely
        } else {
            Self::None
        }
    }
}

/// Whether the tags leave out all of an object, or what `@omit` calls `action`.
///
/// A later behaviour can bring back what an earlier one took, so only a lone `-*` counts.
fn omits(tags: &[String], action: &str) -> bool {
    let behaviors = tags.iter().filter(|tag| parts(tag).next() == Some("@behavior"));
    let behaviors: Vec<_> = behaviors.flat_map(|tag| parts(tag).skip(1)).collect();
    let is_omitted = |tag: &String| match parts(tag).collect::<Vec<_>>().split_first() {
        Some((&"@omit", actions)) => actions.is_empty() || actions.contains(&action),
        _ => false,
    };
    behaviors == ["-*"]
        || (behaviors.iter().all(|own| own.starts_with('-')) && tags.iter().any(is_omitted))
}

pub(super) fn omits_rows(relation: &Relation, privilege: Privilege) -> bool {
    let action = match privilege {
        Privilege::Select => "read",
        Privilege::Insert => "create",
        Privilege::Update => "update",
        Privilege::Delete => "delete",
        _ => return false,
    };
    // A write gives its row back, so a table is unreadable only if it cannot be written either.
    let writes = ["create", "update", "delete"];
    omits(&relation.tags, action)
        && (privilege != Privilege::Select || writes.iter().all(|own| omits(&relation.tags, own)))
}

pub(super) fn omits_function(function: &Function) -> bool {
    // A trigger function is not named in a call, so leaving it out changes nothing.
    function.returns != "trigger" && omits(&function.tags, "execute")
}

/// The table of which `function` is a computed column. It is then passed only rows that the API gave.
pub(crate) fn computed_on<'a>(schema: &Schema<'a>, function: &Function) -> Option<&'a Relation> {
    let table = schema.reported(&function.inputs().next()?.sql_type)?;
    let rest = function.name.name.strip_prefix(&table.name.name)?;
    let is_column = rest.starts_with('_')
        && function.name.schema == table.name.schema
        && function.volatility != Volatility::Volatile;
    Some(table).filter(|_| is_column && table.is_table())
}

/// Whether PostGraphile would send nothing that uses this right.
pub(crate) fn excludes<'a>(
    schema: &Schema<'a>,
    model: &Model<'a>,
    obligation: &Obligation<'a>,
) -> bool {
    let makes_members = |function| {
        let summary = model.program.summary(schema, function);
        model.links.iter().any(|link| summary.writes(link.table))
    };
    match (obligation.thing, obligation.right) {
        (Thing::Relation(own), Right::Privilege(privilege)) => {
            privilege > Privilege::Delete || omits_rows(own, privilege)
        }
        (Thing::Relation(own), Right::Upsert) => omits_rows(own, Privilege::Insert),
        (Thing::Function(own), Right::Privilege(_)) => {
            own.returns == "trigger" || (omits_function(own) && !makes_members(own))
        }
        (Thing::Sequence(_) | Thing::Type(_), Right::Privilege(_)) => true,
        (_, Right::LargeObjects | Right::EarlyCall | Right::Event) => true,
        _ => false,
    }
}
