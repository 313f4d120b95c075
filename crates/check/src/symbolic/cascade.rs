//! The actions of foreign keys.

use std::collections::HashSet;

use super::{Assignment, Change, Machine, RowId, Value, Via, frame::Frame, write::Below};
use crate::{
    Topic,
    catalog::{Action, Command, ForeignKey, Relation},
    logic::Formula,
    model::Ownership,
};

/// The key's action when its parent gets `command`, and the command that this runs on the child.
fn reaction(key: &ForeignKey, command: Command) -> Option<(Action, Command)> {
    let action = if command == Command::Delete { key.on_delete } else { key.on_update };
    let deletes = command == Command::Delete && action == Action::Cascade;
    let acts = key.enforced && !matches!(action, Action::Nothing | Action::Restrict);
    acts.then_some((action, if deletes { Command::Delete } else { Command::Update }))
}

impl<'a> Machine<'a> {
    /// A tenant's row has only that tenant's children. So a cascade matters only if, at some
    /// step, a row can change hands or code runs that touches more than its own row.
    fn cascade_matters(&self, child: &'a Relation, key: &'a ForeignKey, command: Command) -> bool {
        let (mut queue, mut seen) = (vec![(child, key, command)], HashSet::new());
        while let Some((child, key, command)) = queue.pop() {
            let Some((action, command)) = reaction(key, command) else { continue };
            if !seen.insert((&child.name, &key.name, command)) {
                continue;
            }
            let tenant = self.model.key(child).and_then(|name| child.column(name));
            let is_owning =
                matches!(self.model.ownership(child), Ownership::Child(keys) if keys.contains(key));
            // A user may be a member of other tenants too.
            let ends_membership = self.model.is_link(child)
                && self
                    .schema
                    .relation(&key.parent)
                    .is_some_and(|own| matches!(self.model.ownership(own), Ownership::PerUser(_)));
            let rehomes = ends_membership
                || (action == Action::SetNull && is_owning)
                || action == Action::SetDefault
                || (action == Action::SetNull
                    && tenant.is_some_and(|own| !own.not_null && key.columns.contains(&own.name)));
            let holders = [child].into_iter().chain(self.schema.descendants(child));
            let mut triggers = holders.flat_map(|holder| &holder.triggers);
            if rehomes
                || !child.rules.is_empty()
                || triggers
                    .any(|trigger| trigger.fires_on(command) && self.reaches_beyond_row(trigger))
            {
                return true;
            }
            let changes = |next: &ForeignKey| {
                command == Command::Delete
                    || next.parent_columns.iter().any(|own| key.columns.contains(own))
            };
            let onward = self.schema.referrers(child).iter().filter(|(_, next)| changes(next));
            queue.extend(onward.map(|&(grandchild, next)| (grandchild, next, command)));
        }
        false
    }

    pub(super) fn cascade(&mut self, old: RowId, new: Option<RowId>) {
        let parent = self.rows[old].table;
        let command = if new.is_some() { Command::Update } else { Command::Delete };
        let above = parent.parents.iter().filter_map(|name| self.schema.relation(name));
        let holders = [parent].into_iter().chain(above).chain(self.schema.descendants(parent));
        let referrers: Vec<_> = holders.flat_map(|holder| self.schema.referrers(holder)).collect();
        // Writing another tenant's parent is a leak by itself, unless a declaration allows that.
        let is_guarded = self.model.is_owned(parent)
            && !self.model.answers.has(&(Topic::TrustedTables, parent.name.to_string()));
        for &(child, key) in referrers {
            let Some(reaction) = reaction(key, command) else { continue };
            // Further rounds of a key that is under way do what its first one did.
            let is_under_way = self.is_active("cascade", key);
            if is_under_way || (is_guarded && !self.cascade_matters(child, key, command)) {
                continue;
            }
            // PostgreSQL acts as the child's owner, whom not even forced row security binds then.
            let frame = Frame {
                user: &child.owner,
                rights: &child.owner,
                via: Via::Cascade(parent, key),
                unchecked: true,
                unforced: true,
                cascading_for: self.frame.cascading_for.or(Some(self.frame.user)),
                ..self.frame.for_catalog_sql()
            };
            self.in_frame(frame, |machine| {
                let run = |machine: &mut Self| machine.cascade_to(child, key, reaction, (old, new));
                if machine.nested("cascade", key, run).is_none() {
                    machine.unknown_effect(&format!("a long cascade into {}", child.name));
                }
            });
        }
    }

    fn cascade_to(
        &mut self,
        child: &'a Relation,
        key: &'a ForeignKey,
        (action, command): (Action, Command),
        (old, new): (RowId, Option<RowId>),
    ) {
        let mark = self.mark();
        let target = self.target(child, command, false);
        let Below::Table(row, _) = target.below else { return };
        let mut assignments = Vec::new();
        for (column, theirs) in key.columns.iter().zip(&key.parent_columns) {
            let value = match (action, new) {
                (Action::Cascade, Some(new)) => self.world().cell(new, theirs),
                (Action::SetDefault, _) => Value::keyword_default(),
                _ => Value::null(),
            };
            if command == Command::Update && (new.is_some() || key.reset_on_delete.contains(column))
            {
                assignments.push(Assignment::of(column, value));
            }
        }
        let refers = self.world().refers(row, key, old);
        let still_refers = new.map_or(Formula::FALSE, |new| self.world().refers(row, key, new));
        let when = self.algebra.and([target.when, refers, !still_refers]);
        self.filter_reads(mark, when);
        let change = Change::new(command, Some(&target), assignments);
        let failures = self.history.failures.len();
        self.under(when, |machine| machine.write_permitted(child, &change));
        self.history.failures.truncate(failures);
    }
}
