//! The relations and definer functions that a report lists.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use crate::{
    Object, Tenancy, Verdict,
    catalog::{Function, Privilege, Relation, RelationKind, Schema},
    model::{Model, Ownership},
    prove::ask,
};

const ON_ROWS: [Privilege; 5] = [
    Privilege::Select,
    Privilege::Insert,
    Privilege::Update,
    Privilege::Delete,
    Privilege::Truncate,
];

/// Every object, each still unproven. `named` has the names in findings.
pub(super) fn all(schema: &Schema, model: &Model, named: &HashSet<&str>) -> Vec<Object> {
    let relations = schema.catalog.relations.iter().map(|own| relation(schema, model, own));
    let is_listed = |own: &&Function| own.definer || named.contains(&*own.name.to_string());
    let listed = schema.catalog.functions.iter().filter(is_listed).collect_vec();
    // Overloads share a name, and so a verdict.
    let functions = listed.chunk_by(|a, b| a.name == b.name);
    relations.chain(functions.filter_map(|overloads| function(schema, model, overloads))).collect()
}

fn relation(schema: &Schema, model: &Model, relation: &Relation) -> Object {
    let is_table = relation.is_table();
    let has_tenant_data = match is_table {
        true => model.is_owned(relation),
        false => ask::view_has_tenant_data(schema, model, relation),
    };
    let row_security = match (relation.row_security, relation.force_row_security) {
        (false, _) => "off",
        (true, false) => "on",
        (true, true) => "forced",
    };
    Object {
        name: relation.name.to_string(),
        kind: match relation.kind {
            RelationKind::Table | RelationKind::Partitioned => "table",
            RelationKind::Foreign => "foreign_table",
            RelationKind::View => "view",
            RelationKind::MaterializedView => "materialized_view",
        },
        verdict: Verdict::Unproven,
        obligations: Vec::new(),
        has_tenant_data,
        is_only_named: false,
        tenancy: is_table.then(|| tenancy(model, relation)),
        row_security: is_table.then_some(row_security),
        privileges: held(model, &ON_ROWS, |role, own| schema.reaches(role, relation, own)),
        location: None,
    }
}

fn function(schema: &Schema, model: &Model, overloads: &[&Function]) -> Option<Object> {
    let has_tenant_data =
        overloads.iter().any(|function| ask::function_has_tenant_data(schema, model, function));
    let may_call = |role: &str, _| overloads.iter().any(|function| schema.may_call(role, function));
    Some(Object {
        name: overloads.first()?.name.to_string(),
        kind: "function",
        verdict: Verdict::Unproven,
        obligations: Vec::new(),
        has_tenant_data,
        is_only_named: !overloads.iter().any(|function| function.definer),
        tenancy: None,
        row_security: None,
        privileges: held(model, &[Privilege::Execute], may_call),
        location: None,
    })
}

fn held(
    model: &Model,
    privileges: &[Privilege],
    holds: impl Fn(&str, Privilege) -> bool,
) -> BTreeMap<String, Vec<String>> {
    let of_role = |role: &&str| {
        let held = privileges.iter().filter(|privilege| holds(role, **privilege));
        (role.to_string(), held.map(ToString::to_string).collect_vec())
    };
    model.roles.iter().map(of_role).filter(|(_, held)| !held.is_empty()).collect()
}

fn tenancy(model: &Model, table: &Relation) -> Tenancy {
    match model.ownership(table) {
        Ownership::Keyed(columns) => {
            Tenancy::Keyed { column: columns.first().copied().unwrap_or_default().to_owned() }
        }
        Ownership::Child(keys) => Tenancy::Child {
            parents: keys.iter().map(|key| key.parent.to_string()).unique().collect(),
        },
        Ownership::PerUser(column) => Tenancy::PerUser { column: (*column).to_owned() },
        Ownership::Placed(_) => Tenancy::Named,
        Ownership::DeclaredShared => Tenancy::DeclaredShared,
        Ownership::Keyless => Tenancy::Keyless,
    }
}
