//! Foreign keys on random ids that nothing in the schema follows. Whether it matters that one can
//! point at another tenant's row depends on the application.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use itertools::Itertools;

use super::{Model, Ownership};
use crate::{
    catalog::{Action, Command, ForeignKey, Function, Relation, Schema},
    program::{
        Follow, Uses,
        parse::{self, loose_words},
    },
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
        let (texts, mut found) = (Texts::of(schema), HashSet::new());
        let natural = texts.reaching("natural");
        for table in schema.tables().filter(|own| self.is_owned(own)) {
            let keys = table.foreign_keys.iter();
            let keys = keys.filter(|key| self.is_side_reference(schema, table, key));
            let keys = keys.filter(|key| !self.may_show_child(schema, table, key));
            let naming = LazyCell::new(|| texts.reaching(&table.name.name));
            let keys = keys.filter(|key| {
                naming.is_disjoint(&natural) && naming.is_disjoint(&texts.reaching(&key.columns[0]))
            });
            found.extend(keys.map(|key| subject(table, key)));
        }
        found
    }

    /// Whether the key's action on a row can show that row, in an error or a copy, to whoever changes the parent.
    fn may_show_child(&self, schema: &Schema<'a>, table: &'a Relation, key: &ForeignKey) -> bool {
        let column = &*key.columns[0];
        let is_checked =
            table.checks.iter().any(|own| parse::columns(&own.expression, table).contains(&column));
        let is_required = table.column(column).is_some_and(|own| own.not_null);
        [(key.on_delete, Command::Delete), (key.on_update, Command::Update)].into_iter().any(
            |(action, command)| {
                let (command, may_fail) = match action {
                    Action::Nothing | Action::Restrict => return false,
                    Action::Cascade => (command, command == Command::Update && is_checked),
                    Action::SetNull | Action::SetDefault => {
                        (Command::Update, is_checked || is_required)
                    }
                };
                let set_off =
                    self.program.summarize(schema, Uses::writing(table, command), Follow::All);
                let tells = |function: &&'a Function| {
                    let uses = self.program.summary(schema, function);
                    uses.unknown.is_some()
                        || uses.commands().any(|(_, command)| command != Command::Select)
                        || loose_words(&function.definition)
                            .any(|word| word == "raise" || word.ends_with("notify"))
                };
                may_fail || !table.rules.is_empty() || set_off.functions.iter().any(tells)
            },
        )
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

/// Every policy, view, rule, trigger and function, by the words in it.
#[derive(Default)]
struct Texts<'a> {
    /// What other texts call each by, if they can.
    names: Vec<Option<&'a str>>,
    with_word: HashMap<String, HashSet<usize>>,
}

impl<'a> Texts<'a> {
    fn of(schema: &Schema<'a>) -> Self {
        let mut texts = Self::default();
        for function in &schema.catalog.functions {
            texts.add(Some(&function.name.name), &[&function.definition]);
        }
        for relation in &schema.catalog.relations {
            let name = &*relation.name.name;
            let policies =
                relation.policies.iter().flat_map(|own| own.using.iter().chain(&own.check));
            let triggers = relation.triggers.iter().filter_map(|own| schema.trigger_function(own));
            let rules = relation.rules.iter().map(|own| &own.definition);
            for sql in policies.chain(triggers.map(|own| &own.definition)).chain(rules) {
                texts.add(None, &[sql, name]);
            }
            if let Some(view) = &relation.view {
                texts.add(Some(name), &[&view.query]);
            }
        }
        texts
    }

    fn add(&mut self, name: Option<&'a str>, parts: &[&str]) {
        for word in parts.iter().flat_map(|sql| loose_words(sql)) {
            self.with_word.entry(word).or_default().insert(self.names.len());
        }
        self.names.push(name);
    }

    fn mentioning(&self, name: &str) -> HashSet<usize> {
        let each =
            loose_words(name).map(|word| self.with_word.get(&word).cloned().unwrap_or_default());
        each.reduce(|all, own| &all & &own).unwrap_or_else(|| (0..self.names.len()).collect())
    }

    /// Those that mention `name`, or a function or view that does.
    fn reaching(&self, name: &str) -> HashSet<usize> {
        let (mut found, mut names) = (HashSet::new(), vec![name]);
        while let Some(name) = names.pop() {
            let new = self.mentioning(name).into_iter().filter(|text| found.insert(*text));
            names.extend(new.filter_map(|text| self.names[text]));
        }
        found
    }
}
