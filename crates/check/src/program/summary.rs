//! Follows names through functions, views, triggers, rules and cascades.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Program, Uses, address, builtins};
use crate::catalog::{Action, Command, Relation, RelationKind, Schema};

/// What some SQL uses, with all that those use in turn.
pub(crate) type Summary<'a> = Uses<'a>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Follow {
    All,
    /// Only what runs with the same rights: no definer function, view, rule or cascade.
    SameRights,
}

impl Program {
    /// All that one expression uses, with any rights.
    pub(crate) fn summarize_expression<'a>(&self, schema: &Schema<'a>, sql: &str) -> Summary<'a> {
        self.summarize(schema, Uses::of_expression(schema, sql), Follow::All)
    }

    pub(crate) fn summarize<'a>(
        &self,
        schema: &Schema<'a>,
        mut all: Uses<'a>,
        follow: Follow,
    ) -> Summary<'a> {
        let (mut called, mut opened, mut next) = (HashSet::new(), HashSet::new(), 0);
        loop {
            while let Some(&function) = all.functions.get(next) {
                next += 1;
                if called.insert(address(function)) && (follow == Follow::All || !function.definer)
                {
                    all.merge(&self.uses(schema, function));
                }
            }
            let new = all.commands().filter(|(own, command)| opened.insert((&own.name, *command)));
            let new = new.collect_vec();
            if new.is_empty() {
                all.functions = all.functions.into_iter().unique_by(|own| address(own)).collect();
                return all;
            }
            for (relation, command) in new {
                all.merge(&set_off(schema, relation, command, follow));
            }
        }
    }
}

/// What `command` on `relation` runs. Policies are left out: they only narrow it.
fn set_off<'a>(
    schema: &Schema<'a>,
    relation: &'a Relation,
    command: Command,
    follow: Follow,
) -> Uses<'a> {
    let mut uses = Uses::default();
    if command != Command::Select {
        let holders = [relation].into_iter().chain(schema.descendants(relation));
        // An update that moves a row between partitions is a delete and an insert.
        let moves = command == Command::Update && relation.kind == RelationKind::Partitioned;
        let triggers = holders.flat_map(|holder| &holder.triggers);
        let fired = triggers.filter(|trigger| moves || trigger.fires_on(command));
        uses.functions.extend(fired.filter_map(|trigger| schema.trigger_function(trigger)));
    }
    if follow == Follow::SameRights {
        return uses;
    }
    if let Some(view) = &relation.view {
        let below = Uses::of_statements(schema, &view.query);
        uses.merge(&below);
        below.relations.values().for_each(|(base, _)| uses.add(base, [command]));
    }
    for rule in relation.rules.iter().filter(|rule| rule.command == command) {
        uses.merge(&Uses::of_statements(schema, &rule.definition));
    }
    for (child, key) in schema.referrers(relation) {
        match (command, key.on_delete, key.on_update) {
            (Command::Delete, Action::Cascade, _) => uses.add(child, [Command::Delete]),
            (Command::Delete, Action::SetNull | Action::SetDefault, _)
            | (Command::Update, _, Action::Cascade | Action::SetNull | Action::SetDefault) => {
                uses.add(child, [Command::Update]);
            }
            _ => {}
        }
    }
    uses
}

impl Summary<'_> {
    /// Whether it may talk to another server, write a file or run a program.
    pub(crate) fn acts_outside(&self) -> bool {
        self.relations.values().any(|(relation, _)| relation.kind == RelationKind::Foreign)
            || self.builtins.iter().any(|name| builtins::acts_outside(name))
            || self.functions.iter().any(|function| {
                builtins::acts_outside(&function.name.name)
                    || (function.language.starts_with("pl") && function.language.ends_with('u'))
            })
    }
}
