//! Writing through a view.

use pg_query::{NodeEnum, protobuf::SelectStmt};

use super::{
    Assignment, Change, Machine, Record, Target,
    effects::Mark,
    parse::{self, each},
    query::Rows,
    write::Below,
};
use crate::{
    catalog::{CheckOption, Command, Relation, RelationKind, Schema, Timing},
    logic::Formula,
};

/// A view that PostgreSQL can write through by itself.
pub(crate) struct SimpleView<'a> {
    pub base: &'a Relation,
    /// Each column of the view that is a column of `base`, with its name there.
    pub columns: Vec<(&'a str, &'a str)>,
    select: SelectStmt,
}

impl<'a> SimpleView<'a> {
    /// `Err` if its text cannot be read.
    pub(crate) fn of(
        schema: &Schema<'a>,
        view: &'a Relation,
    ) -> Result<Option<Self>, std::sync::Arc<str>> {
        let Some(definition) = view.view.as_ref().filter(|_| view.kind == RelationKind::View)
        else {
            return Ok(None);
        };
        let parsed = parse::statements(&definition.query)?;
        let [NodeEnum::SelectStmt(select)] = &parsed[..] else { return Ok(None) };
        let plain = select.larg.is_none()
            && select.with_clause.is_none()
            && select.distinct_clause.is_empty()
            && select.group_clause.is_empty()
            && select.having_clause.is_none()
            && select.limit_count.is_none()
            && select.limit_offset.is_none()
            && select.from_clause.len() == 1;
        let aggregates = each!(ResTarget in select.target_list).any(|target| {
            matches!(target.val.as_ref().and_then(|node| node.node.as_ref()),
                Some(NodeEnum::FuncCall(call)) if super::aggregate::is_aggregate(parse::qualified(&call.funcname).1, call))
        });
        let range = each!(RangeVar in select.from_clause).next().filter(|_| plain && !aggregates);
        let Some(base) =
            range.and_then(|range| schema.relation_in(&range.schemaname, &range.relname))
        else {
            return Ok(None);
        };
        let columns = view.columns.iter().zip(each!(ResTarget in select.target_list)).filter_map(
            |(column, target)| {
                let NodeEnum::ColumnRef(source) = target.val.as_ref()?.node.as_ref()? else {
                    return None;
                };
                Some((&*column.name, &*base.column(parse::qualified(&source.fields).1)?.name))
            },
        );
        Ok(Some(Self { base, columns: columns.collect(), select: (**select).clone() }))
    }
}

impl<'a> Machine<'a> {
    /// Whether a trigger or rule takes the place of `command` on this view.
    pub(crate) fn is_handled(&self, view: &'a Relation, command: Command) -> bool {
        self.has_trigger(view, Timing::Instead, command) || self.has_instead_rule(view, command)
    }

    /// The view's row for a row of its base, and when the view shows it.
    fn through(
        &mut self,
        view: &'a Relation,
        simple: &SimpleView<'a>,
        base: &Record,
        mark: Mark,
    ) -> Rows {
        let alias = each!(RangeVar in simple.select.from_clause)
            .next()
            .and_then(|range| range.alias.as_ref());
        self.in_level(|machine| {
            let in_policy = std::mem::replace(&mut machine.frame.in_policy, true);
            machine.add_source(&simple.base.name.name, alias, base.clone());
            let when = machine.qualify(mark, Formula::TRUE, simple.select.where_clause.as_deref());
            let outputs = machine.mark();
            let mut record = machine.targets(&simple.select.target_list);
            machine.only_under(outputs, when);
            machine.frame.in_policy = in_policy;
            record.rename(view.columns.iter().map(|column| &*column.name));
            Rows { when, record }
        })
    }

    /// The row that `ON CONFLICT DO UPDATE` meets. The index finds it, so no view's condition applies.
    pub(crate) fn conflicting_row(&mut self, relation: &'a Relation) -> Target<'a> {
        let simple = SimpleView::of(self.schema, relation).ok().flatten();
        let (Some(view), Some(simple)) = (&relation.view, simple) else {
            return self.target(relation, Command::Update, true);
        };
        self.in_frame(self.view_frame(relation, view), |machine| {
            let base = machine.conflicting_row(simple.base);
            let record = machine.through(relation, &simple, &base.record, machine.mark()).record;
            Target {
                relation,
                when: base.when,
                record,
                reads: true,
                below: Below::View(Box::new(base)),
            }
        })
    }

    pub(super) fn view_target(
        &mut self,
        relation: &'a Relation,
        command: Command,
        reads: bool,
    ) -> Target<'a> {
        let simple = SimpleView::of(self.schema, relation)
            .ok()
            .flatten()
            .filter(|_| !self.is_handled(relation, command));
        let (Some(view), Some(simple)) = (&relation.view, simple) else {
            let in_policy = std::mem::replace(&mut self.frame.in_policy, true);
            let rows = relation
                .view
                .as_ref()
                .map_or_else(Rows::none, |view| self.scan_view(relation, view));
            self.frame.in_policy = in_policy;
            return Target {
                relation,
                when: rows.when,
                record: rows.record,
                reads,
                below: Below::Handler,
            };
        };
        self.in_frame(self.view_frame(relation, view), |machine| {
            let mark = machine.mark();
            let base = machine.target(simple.base, command, reads);
            let shown = machine.through(relation, &simple, &base.record, mark);
            let when = machine.algebra.and([base.when, shown.when]);
            machine.filter_reads(mark, when);
            if view.security_barrier {
                machine.add_planner_barrier(mark);
            }
            Target {
                relation,
                when,
                record: shown.record,
                reads,
                below: Below::View(Box::new(base)),
            }
        })
    }

    pub(super) fn write_view(
        &mut self,
        relation: &'a Relation,
        change: &Change<'_, 'a>,
        proposed: Record,
    ) -> Rows {
        if self.has_trigger(relation, Timing::Instead, change.command) {
            let mark = self.mark();
            self.fire(relation, Timing::Before, change, proposed.clone());
            let fired = self.fire(relation, Timing::Instead, change, proposed.clone());
            self.fire(relation, Timing::After, change, proposed);
            self.keep_only_if(mark, !fired.fails);
            let fails = self.algebra.and([self.path, fired.fails]);
            self.history.failures.push(fails);
            return Rows {
                when: self.algebra.and([self.path, !fired.skipped, !fired.fails]),
                record: fired.record,
            };
        }
        let (view, simple) = match (&relation.view, SimpleView::of(self.schema, relation)) {
            (Some(view), Ok(Some(simple))) => (view, simple),
            (Some(view), Err(why)) => {
                return self.in_frame(self.view_frame(relation, view), |machine| {
                    machine.unknown_rows(&why)
                });
            }
            _ => return Rows::none(),
        };
        let mut assignments = Vec::new();
        for &(name, below) in &simple.columns {
            let given = change.assignments.iter().find(|assignment| assignment.column == name);
            let has_default = change.old.is_none()
                && relation.column(name).is_some_and(|column| column.default.is_some());
            match given {
                _ if has_default => {
                    assignments.push(Assignment::of(below, self.algebra.column(&proposed, name)))
                }
                Some(given) => {
                    assignments.push(Assignment { column: below.to_owned(), ..given.clone() })
                }
                None => {}
            }
        }
        let old = change
            .old
            .and_then(|old| if let Below::View(base) = &old.below { Some(&**base) } else { None });
        let checked = change.checked || view.check_option == Some(CheckOption::Cascaded);
        let below = Change { old, assignments, checked, ..change.clone() };
        self.in_frame(self.view_frame(relation, view), |machine| {
            let mark = machine.mark();
            let written = machine.write(simple.base, &below);
            let shown = machine.under(written.when, |machine| {
                machine.through(relation, &simple, &written.record, machine.mark())
            });
            let checks = change.command != Command::Delete
                && (change.checked || view.check_option.is_some())
                && !machine.has_instead_rule(simple.base, change.command);
            let refused = if checks {
                machine.algebra.and([written.when, !shown.when])
            } else {
                Formula::FALSE
            };
            machine.signal(
                &relation.name.name,
                refused,
                machine.detail(simple.base, &written.record),
                true,
            );
            machine.history.failures.push(refused);
            machine.keep_only_if(mark, !refused);
            Rows { when: machine.algebra.and([written.when, !refused]), record: shown.record }
        })
    }
}
