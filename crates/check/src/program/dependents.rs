//! Which objects behave differently when another one changes.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Program, Uses, parse};
use crate::catalog::{Name, Relation, Schema};

/// The objects that use each object, all named as reports name them.
pub(crate) struct Dependents(HashMap<String, BTreeSet<String>>);

impl Dependents {
    pub(crate) fn new(schema: &Schema) -> Self {
        let (program, mut dependents) = (Program::new(schema), Self(HashMap::new()));
        let mut policies = HashMap::new();
        for relation in &schema.catalog.relations {
            let tests = relation.policies.iter().flat_map(|policy| [&policy.using, &policy.check]);
            for sql in tests.flatten() {
                let uses = policies.entry(sql).or_insert_with(|| Uses::of_expression(schema, sql));
                dependents.add(&relation.name, uses);
                dependents.add_types(schema, &relation.name, sql);
            }
            dependents.add(&relation.name, &other_uses(schema, relation));
        }
        for function in schema.catalog.functions.iter().filter(|own| !own.extension || own.definer)
        {
            dependents.add(&function.name, &program.uses(schema, function));
            dependents.add_types(schema, &function.name, &function.definition);
        }
        dependents
    }

    fn add(&mut self, user: &Name, uses: &Uses) {
        let functions = uses.functions.iter().map(|function| &function.name);
        for used in uses.relations.keys().copied().chain(functions) {
            self.0.entry(used.to_string()).or_default().insert(user.to_string());
        }
    }

    fn add_types(&mut self, schema: &Schema, user: &Name, sql: &str) {
        let types = &schema.catalog.types;
        let words: HashSet<_> = parse::loose_words(sql).filter(|_| !types.is_empty()).collect();
        for used in types.iter().filter(|own| words.contains(&own.name.name.to_lowercase())) {
            self.0.entry(used.name.to_string()).or_default().insert(user.to_string());
        }
    }

    /// `names`, and all that depends on them.
    pub(crate) fn closure<'s>(&'s self, names: &'s [String]) -> HashSet<&'s str> {
        let mut seen = HashSet::new();
        let mut queue: Vec<_> = names.iter().collect();
        while let Some(name) = queue.pop() {
            if seen.insert(name.as_str()) {
                queue.extend(self.0.get(name).into_iter().flatten());
            }
        }
        seen
    }
}

fn other_uses<'a>(schema: &Schema<'a>, relation: &Relation) -> Uses<'a> {
    let mut uses =
        Uses::calling(relation.triggers.iter().filter_map(|own| schema.trigger_function(own)));
    let rules = relation.rules.iter().map(|rule| &rule.definition);
    for sql in relation.view.iter().map(|view| &view.query).chain(rules) {
        uses.merge(&Uses::of_statements(schema, sql));
    }
    let defaults = relation.columns.iter().filter_map(|column| column.default.as_ref());
    let checks = relation.checks.iter().map(|check| &check.expression);
    // Only a name with a schema can be the schema's own.
    for sql in
        defaults.chain(checks).filter(|sql| sql.contains('.') && !sql.starts_with("nextval("))
    {
        uses.merge(&Uses::of_expression(schema, sql));
    }
    relation
        .parents
        .iter()
        .filter_map(|name| schema.relation(name))
        .for_each(|own| uses.add(own, []));
    uses
}
