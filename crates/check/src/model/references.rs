//! Foreign keys on random ids that nothing in the schema follows. Whether it matters that one can
//! point at another tenant's row depends on the application.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Model, Ownership};
use crate::{
    catalog::{ForeignKey, Relation, Schema},
    program::parse::loose_words,
    sql::ident,
};

/// How many such keys make a habit, which is worth a question. Fewer are more likely oversights.
const MIN_HABIT: usize = 8;

/// How a declaration names the key.
pub(super) fn subject(table: &Relation, key: &ForeignKey) -> String {
    format!("{} ({})", table.name, key.columns.iter().map(|own| ident(own)).join(", "))
}

impl<'a> Model<'a> {
    /// The subject of such a key, and whether the schema has a habit of them.
    pub(crate) fn loose_reference(
        &self,
        schema: &Schema<'a>,
        table: &Relation,
        key: &ForeignKey,
    ) -> Option<(String, bool)> {
        let all = self.loose_references.get_or_init(|| self.find_loose_references(schema));
        let subject = subject(table, key);
        all.contains(&subject).then_some((subject, all.len() >= MIN_HABIT))
    }

    fn find_loose_references(&self, schema: &Schema<'a>) -> HashSet<String> {
        let (texts, mut found) = (texts(schema), HashSet::new());
        for table in schema.tables().filter(|own| self.is_owned(own)) {
            let naming = texts.iter().filter(|own| mentions(own, &table.name.name)).collect_vec();
            let keys = table.foreign_keys.iter().filter(|key| {
                self.is_side_reference(schema, table, key)
                    && !naming.iter().any(|own| mentions(own, &key.columns[0]))
            });
            found.extend(keys.map(|key| subject(table, key)));
        }
        found
    }

    /// Whether the key is one uuid, which says neither whose the row is nor who its user is.
    fn is_side_reference(&self, schema: &Schema<'a>, table: &Relation, key: &ForeignKey) -> bool {
        let ([column], Some(parent)) = (&key.columns[..], schema.relation(&key.parent)) else {
            return false;
        };
        let gives_owner = match self.ownership(table) {
            Ownership::Child(keys) => keys.contains(key),
            Ownership::PerUser(user) => user == column,
            _ => self.is_key(table, column),
        };
        let names_user = matches!(self.ownership(parent), Ownership::PerUser(user) if key.parent_columns == [*user]);
        table.column(column).is_some_and(|own| own.sql_type == "uuid")
            && self.is_owned(parent)
            && !gives_owner
            && !names_user
    }
}

fn mentions(text: &HashSet<String>, name: &str) -> bool {
    loose_words(name).all(|word| text.contains(&word))
}

/// The words of each policy, view, rule, trigger and function, with the name of the table that it is on.
fn texts(schema: &Schema) -> Vec<HashSet<String>> {
    let functions = schema.catalog.functions.iter();
    let mut texts = functions.map(|own| loose_words(&own.definition).collect()).collect_vec();
    for relation in &schema.catalog.relations {
        let policies = relation.policies.iter().flat_map(|own| own.using.iter().chain(&own.check));
        let triggers = relation.triggers.iter().filter_map(|own| schema.trigger_function(own));
        let own = policies
            .chain(triggers.map(|own| &own.definition))
            .chain(relation.rules.iter().map(|own| &own.definition))
            .chain(relation.view.iter().map(|own| &own.query));
        let with_name =
            |sql: &String| loose_words(sql).chain(loose_words(&relation.name.name)).collect();
        texts.extend(own.map(with_name));
    }
    texts
}
