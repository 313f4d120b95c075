//! Finds what the user named, however they spelt it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{Topic, names::fold};
use crate::{
    Options,
    catalog::{Relation, Schema},
};

/// The overrides, as the schema spells them.
pub(super) struct Given<'a> {
    pub keys: Vec<&'a str>,
    pub root: Option<&'a Relation>,
    pub roles: Vec<&'a str>,
    pub shared: Vec<(&'a Relation, String)>,
    /// Each declaration, with its subject as reports name it.
    pub declared: BTreeSet<(Topic, String)>,
}

impl<'a> Given<'a> {
    pub(super) fn resolve(schema: &Schema<'a>, options: &Options) -> Result<Self> {
        let keys = options.tenant_keys.iter().map(|key| spellings(schema, key));
        let roles = options.roles.iter().map(|name| role(schema, name));
        let shared = options.shared_tables.iter().map(|(name, why)| {
            anyhow::Ok((relation(schema, name, "the shared table")?, why.clone()))
        });
        let root = options.root.as_ref().map(|name| relation(schema, name, "the root table"));
        Ok(Self {
            keys: keys.flatten_ok().collect::<Result<Vec<_>>>()?.into_iter().unique().collect(),
            root: root.transpose()?,
            roles: roles.collect::<Result<Vec<_>>>()?.into_iter().unique().collect(),
            shared: shared.collect::<Result<_>>()?,
            declared: options
                .declared
                .iter()
                .map(|own| declared(schema, own))
                .collect::<Result<_>>()?,
        })
    }

    pub(super) fn is_key(&self, column: &str) -> bool {
        self.keys.contains(&column)
    }
}

/// `options` without the overrides that name something which `schema` lacks.
pub(crate) fn applicable(schema: &Schema, options: &Options) -> Options {
    let mut options = options.clone();
    options.tenant_keys.retain(|key| spellings(schema, key).is_ok());
    options.roles.retain(|name| role(schema, name).is_ok());
    options.shared_tables.retain(|name, _| relation(schema, name, "").is_ok());
    options.declared.retain(|own| declared(schema, own).is_ok());
    options.root.take_if(|name| relation(schema, name, "").is_err());
    options
}

fn declared(schema: &Schema, (topic, subject): &(Topic, String)) -> Result<(Topic, String)> {
    let subject = match topic {
        _ if topic.is_about_tables() => {
            relation(schema, subject, "the declared table")?.name.to_string()
        }
        Topic::StaffRoles => role(schema, subject)?.to_owned(),
        _ => subject.clone(),
    };
    Ok((*topic, subject))
}

fn unquoted(name: &str) -> String {
    let name = name.trim();
    let inner = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or_else(|| name.to_owned(), |inner| inner.replace("\"\"", "\""))
}

/// Every spelling of a column's name that occurs, the exact one first.
fn spellings<'a>(schema: &Schema<'a>, typed: &str) -> Result<Vec<&'a str>> {
    let (exact, folded) = (unquoted(typed), fold(typed));
    let columns = schema.tables().flat_map(|table| &table.columns);
    let names: BTreeSet<&str> = columns.map(|column| column.name.as_str()).collect();
    let mut found: Vec<_> = names.into_iter().filter(|name| fold(name) == folded).collect();
    if found.is_empty() {
        bail!("no table has a column named `{typed}`, which was given as the tenant key");
    }
    found.sort_by_key(|name| *name != exact);
    Ok(found)
}

fn role<'a>(schema: &Schema<'a>, typed: &str) -> Result<&'a str> {
    let wanted = unquoted(typed);
    let names = || schema.catalog.roles.iter().map(|role| role.name.as_str());
    let exact = names().find(|name| *name == wanted);
    let alike = || names().filter(|name| name.eq_ignore_ascii_case(&wanted)).exactly_one().ok();
    if let Some(name) = exact.or_else(alike) {
        return Ok(name);
    }
    let known = names().filter(|name| !name.starts_with("pg_")).take(12).join(", ");
    bail!("the role `{typed}` does not exist; the roles include {known}")
}

/// Tries the exact spelling before any letter case, and `public` before the other schemas.
fn relation<'a>(schema: &Schema<'a>, typed: &str, what: &str) -> Result<&'a Relation> {
    if let Some(exact) = schema.reported(typed) {
        return Ok(exact);
    }
    let wanted = typed.trim().replace('"', "");
    let spelt: [fn(&str, &str) -> bool; 2] = [|a, b| a == b, str::eq_ignore_ascii_case];
    for same in spelt {
        let qualified = |own: &Relation| {
            let mut dots = wanted.match_indices('.').map(|(place, _)| place);
            dots.any(|dot| {
                same(&own.name.schema, &wanted[..dot]) && same(&own.name.name, &wanted[dot + 1..])
            })
        };
        let relations = schema.catalog.relations.iter();
        let found: Vec<_> =
            relations.filter(|own| same(&own.name.name, &wanted) || qualified(own)).collect();
        let in_public = found.iter().filter(|own| own.name.schema == "public").exactly_one();
        match (found.as_slice(), in_public) {
            ([], _) => {}
            ([only], _) | (_, Ok(only)) => return Ok(only),
            _ => {
                let names = found.iter().map(|own| &own.name).join(" or ");
                bail!("{what} `{typed}` could be {names}: write which");
            }
        }
    }
    bail!("{what} `{typed}` does not exist")
}
