//! Which definitions differ between two schemas, in the ways that can bear on access.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    catalog::{Privilege, Relation, Schema, Sequence},
    program::Dependents,
    sql::ident,
};

/// The names of changed things, each with a few words on what happened to it.
pub(crate) struct Changed {
    /// Relations, functions and types.
    pub objects: BTreeMap<String, String>,
    /// Roles, schemas and the like, which can bear on any object.
    pub surroundings: BTreeMap<String, String>,
    /// `objects`, and all that names them.
    dependents: HashSet<String>,
}

type Definitions = BTreeMap<String, Value>;

impl Changed {
    pub(crate) fn between(old: &Schema, new: &Schema) -> Self {
        let mut surroundings = compare(&surroundings(old), &surroundings(new));
        // A new role or schema matters only once something else names it, and that is a change too.
        surroundings.retain(|_, what| what.starts_with("changed"));
        let objects = compare(&objects(old, old), &objects(new, old));
        let names = objects.keys().cloned().collect_vec();
        let mut dependents = HashSet::new();
        for schema in [old, new] {
            dependents
                .extend(Dependents::new(schema).closure(&names).into_iter().map(str::to_owned));
        }
        Self { objects, surroundings, dependents }
    }

    /// Whether `object` may behave differently now.
    pub(super) fn bears_on(&self, object: &str) -> bool {
        self.dependents.contains(object) || !self.surroundings.is_empty()
    }
}

fn objects(own: &Schema, old: &Schema) -> Definitions {
    let catalog = own.catalog;
    let relations =
        catalog.relations.iter().map(|own| (&own.name, bearing(own, old.relation(&own.name))));
    let functions =
        catalog.functions.iter().filter(|function| !function.extension || function.definer);
    let functions = functions.map(|function| (&function.name, json!(function)));
    let types = catalog.types.iter().map(|ty| (&ty.name, json!(ty)));
    let by_name = relations.chain(functions).chain(types).into_group_map().into_iter();
    let merge = |all: Vec<Value>| {
        all.into_iter().exactly_one().unwrap_or_else(|all| json!({"overloads": all.collect_vec()}))
    };
    by_name.map(|(name, all)| (name.to_string(), merge(all))).collect()
}

/// The relation without its plain indexes, and without plain columns that its `old` self lacks.
fn bearing(relation: &Relation, old: Option<&Relation>) -> Value {
    let mut relation = relation.clone();
    relation.indexes.retain(|index| index.can_clash());
    relation.columns.retain(|column| {
        !column.grants.is_empty() || old.is_some_and(|old| old.column(&column.name).is_some())
    });
    json!(relation)
}

fn surroundings(schema: &Schema) -> Definitions {
    let catalog = schema.catalog;
    let roles = catalog.roles.iter().map(|role| (ident(&role.name), json!(role)));
    let spaces = catalog
        .namespaces
        .iter()
        .map(|space| (format!("schema {}", ident(&space.name)), json!(space)));
    let is_settable = |own: &&Sequence| {
        own.grants.iter().any(|grant| {
            grant.grantee != own.owner && grant.privileges.contains(&Privilege::Update)
        })
    };
    let database = json!({
        "owner": catalog.database.owner,
        "grants": catalog.database.grants,
        "settings": catalog.database.settings,
        "operators": catalog.operators.iter().filter(|operator| !operator.extension).collect_vec(),
        "casts": catalog.casts,
        "system_grants": catalog.system_grants,
        "servers": catalog.servers,
        "settable_sequences": catalog.sequences.iter().filter(is_settable).collect_vec(),
    });
    roles.chain(spaces).chain([("the database".to_owned(), database)]).collect()
}

fn compare(old: &Definitions, new: &Definitions) -> BTreeMap<String, String> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let describe = |name: &String| match (old.get(name), new.get(name)) {
        (None, _) => Some("was added".to_owned()),
        (_, None) => Some("was removed".to_owned()),
        (Some(old), Some(new)) if old == new => None,
        (Some(old), Some(new)) => {
            let fields = [old, new]
                .into_iter()
                .filter_map(Value::as_object)
                .flat_map(|fields| fields.keys());
            let differing = fields.unique().filter(|field| old.get(field) != new.get(field));
            let differing =
                differing.map(|field| field.replace("member_of", "memberships").replace('_', " "));
            Some(format!("changed ({})", differing.format(", ")))
        }
    };
    names.into_iter().filter_map(|name| Some((name.clone(), describe(name)?))).collect()
}
