//! Writing a table: defaults, triggers, policies and cascades, in PostgreSQL's order.

use super::{
    Action, Machine, Reading, Record, RowId, Value, query::Rows, triggers::Fired, value::Datum,
};
use crate::{
    catalog::{Column, Command, Generation, Relation, RelationKind, Timing},
    logic::Formula,
    program::parse,
    symbolic::Cases,
};

/// With more partitions than this, their bounds are not compared.
const MAX_PARTITIONS: usize = 16;

/// A row that an `UPDATE` or `DELETE` can pick.
pub(crate) struct Target<'a> {
    pub relation: &'a Relation,
    pub when: Formula,
    pub record: Record,
    /// Whether the statement reads the row, so that the `SELECT` policies apply too.
    pub reads: bool,
    pub below: Below<'a>,
}

impl Target<'_> {
    /// The row of a table that it stands for.
    pub(crate) fn stored_row(&self) -> Option<RowId> {
        match &self.below {
            Below::Table(row, _) => Some(*row),
            Below::View(base) => base.stored_row(),
            Below::Handler => None,
        }
    }
}

pub(crate) enum Below<'a> {
    /// A stored row, and when the command's own policies admit it.
    Table(RowId, Formula),
    View(Box<Target<'a>>),
    /// A trigger or rule decides what the write means.
    Handler,
}

#[derive(Clone)]
pub(crate) struct Assignment {
    pub column: String,
    /// When the statement names the column.
    pub listed: Formula,
    pub value: Value,
}

impl Assignment {
    pub(crate) fn of(column: &str, value: Value) -> Self {
        Self { column: column.to_owned(), listed: Formula::TRUE, value }
    }
}

#[derive(Clone)]
pub(crate) struct Change<'t, 'a> {
    pub command: Command,
    pub old: Option<&'t Target<'a>>,
    pub assignments: Vec<Assignment>,
    pub reads: bool,
    /// A clash with a unique key is no error.
    pub may_conflict: bool,
    /// An outer view's `CASCADED CHECK OPTION` applies.
    pub checked: bool,
    /// One half of a row's move between partitions, which is no statement of its own.
    pub is_move: bool,
}

impl<'t, 'a> Change<'t, 'a> {
    pub(crate) fn new(
        command: Command,
        old: Option<&'t Target<'a>>,
        assignments: Vec<Assignment>,
    ) -> Self {
        Self {
            command,
            old,
            assignments,
            reads: false,
            may_conflict: false,
            checked: false,
            is_move: false,
        }
    }
}

impl<'a> Machine<'a> {
    pub(crate) fn target(
        &mut self,
        relation: &'a Relation,
        command: Command,
        reads: bool,
    ) -> Target<'a> {
        self.consulted.insert(&relation.name, relation);
        if relation.view.is_some() {
            return self.view_target(relation, command, reads);
        }
        let row = self.world().stored_row(relation);
        let record = (*self.rows[row].values).clone();
        let has_rule = relation.rules.iter().any(|rule| rule.command == command);
        let mut admitted = self.admits_stored(relation, command, row);
        let mut reached = admitted;
        if reads || has_rule {
            let visible = self.admits_stored(relation, Command::Select, row);
            admitted = self.algebra.and([admitted, if reads { visible } else { Formula::TRUE }]);
            // A rule's action reads the old rows rather than writing them.
            reached = if has_rule { self.algebra.or([admitted, visible]) } else { admitted };
        }
        let when = self.algebra.and([self.rows[row].exists, reached]);
        if self.schema.may(self.frame.rights, relation, command.privilege()) {
            self.read(row, when, Reading::Target);
        }
        Target { relation, when, record, reads, below: Below::Table(row, admitted) }
    }

    /// Makes the change, and returns the row as it then is, or as it was if deleted.
    pub(crate) fn write(&mut self, relation: &'a Relation, change: &Change<'_, 'a>) -> Rows {
        self.consulted.insert(&relation.name, relation);
        let (rights, privilege) = (self.frame.rights, change.command.privilege());
        let mut permitted = vec![self.schema.may(rights, relation, privilege).into()];
        for assignment in &change.assignments {
            let column = relation.column(&assignment.column);
            if !column.is_some_and(|column| {
                self.schema.may_on_column(rights, relation, column, privilege)
            }) {
                permitted.push(!assignment.listed);
            }
        }
        let permitted = self.algebra.and(permitted);
        self.signal(
            &format!("no right to write {}", relation.name.name),
            !permitted,
            Vec::new(),
            true,
        );
        self.under(permitted, |machine| machine.write_permitted(relation, change))
    }

    pub(super) fn write_permitted(
        &mut self,
        relation: &'a Relation,
        change: &Change<'_, 'a>,
    ) -> Rows {
        if self.path == Formula::FALSE {
            return Rows::none();
        }
        let activity = match change.command {
            Command::Insert => "insert",
            Command::Update => "update",
            _ => "delete",
        };
        let write = |machine: &mut Self| {
            let new = machine.proposed_row(relation, change);
            let Some(remains) = machine.apply_rules(relation, change, &new) else {
                return machine.any_rows("the result of a rule");
            };
            machine.under(remains, |machine| match relation.view {
                Some(_) => machine.write_view(relation, change, new),
                None => machine.write_table(relation, change, new),
            })
        };
        // A trigger may write its own table once more, as an audit or a counter does.
        let activity = if self.is_active(activity, relation) { "write again" } else { activity };
        self.nested(activity, relation, write).unwrap_or_else(|| {
            self.unknown_rows(&format!("recursive or deeply nested writes to {}", relation.name))
        })
    }

    fn default_of(&mut self, relation: &'a Relation, column: &'a Column) -> Value {
        let ty = self.algebra.column_type(column);
        let sql =
            column.default.as_deref().or_else(|| self.algebra.domain_rules(&column.sql_type).2);
        let value = match (column.generation, sql) {
            (Some(Generation::IdentityAlways | Generation::IdentityByDefault), _) => {
                self.counted(ty)
            }
            (None, Some(sql)) => self.eval_on(sql, "", &Record::default()),
            _ => Value::null(),
        };
        for (_, term) in value.terms() {
            self.history.counted.entry(term).and_modify(|home| *home = Some((relation, column)));
        }
        value
    }

    /// The new row before any trigger has seen it.
    fn proposed_row(&mut self, relation: &'a Relation, change: &Change<'_, 'a>) -> Record {
        let mut record = Record::default();
        for column in &relation.columns {
            let assignment =
                change.assignments.iter().find(|assignment| assignment.column == column.name);
            let listed = assignment.map_or(Formula::FALSE, |assignment| assignment.listed);
            let ty = self.algebra.column_type(column);
            let otherwise = match change.old {
                _ if listed == Formula::TRUE => Value::null(),
                Some(old) => self.algebra.column(&old.record, &column.name),
                None => self.under(!listed, |machine| machine.default_of(relation, column)),
            };
            let mut value = self.algebra.assigned(&otherwise, &ty);
            if let Some(assignment) = assignment {
                let cases = assignment.value.cases.iter();
                let defaulted = self.algebra.or(cases
                    .filter(|(_, datum)| matches!(datum, Datum::Default))
                    .map(|(when, _)| *when));
                let defaulted = self.algebra.and([listed, defaulted]);
                let given = self.map(&assignment.value, |machine, datum| match datum {
                    Datum::Default => {
                        let default = machine
                            .under(defaulted, |machine| machine.default_of(relation, column));
                        machine.algebra.assigned(&default, &ty)
                    }
                    _ => machine
                        .algebra
                        .assigned(&Value::new(datum.clone(), assignment.value.ty.clone()), &ty),
                });
                if self.history.was_elevated {
                    self.under(listed, |machine| machine.store_as(&assignment.value, &ty));
                }
                value = self.algebra.either(listed, &given, &value);
            }
            let is_set = if change.old.is_some() { listed } else { Formula::TRUE };
            if column.sql_type.contains('.') && is_set != Formula::FALSE {
                self.under(is_set, |machine| machine.test_domain(&column.sql_type, &value));
            }
            record.fields.push((column.name.as_str().into(), value.typed(ty)));
        }
        record
    }

    fn write_table(
        &mut self,
        table: &'a Relation,
        change: &Change<'_, 'a>,
        proposed: Record,
    ) -> Rows {
        let (old, admitted) = match change.old.map(|old| &old.below) {
            Some(Below::Table(row, admitted)) => (Some(*row), *admitted),
            _ => (None, Formula::TRUE),
        };
        let (mark, chosen) = (self.mark(), self.algebra.and([self.path, admitted]));
        let before =
            self.under(admitted, |machine| machine.fire(table, Timing::Before, change, proposed));
        let moves = self.moves(table, change, &before.record);
        let before = self.under(admitted, |machine| {
            machine.fire_on_move(table, Timing::Before, change, moves, before)
        });
        let (mut record, reached) =
            (before.record, self.algebra.and([chosen, !before.skipped, !before.fails]));
        let (new, done) = if change.command == Command::Delete {
            (None, reached)
        } else {
            let allowed =
                self.under(reached, |machine| machine.complete_row(table, change, &mut record));
            let allowed = self.algebra.and([reached, allowed]);
            let new = self.world().written_row(table, record.clone(), allowed);
            (Some(new), self.rows[new].kept)
        };
        let meets_keys = self.signal_keys(table, change, new);
        self.record(Action::Write { old, new }, done);
        *self.history.writes.entry(&table.name).or_default() += 1;
        if let Some(column) = self.model.key(table).filter(|_| self.model.is_root(table)) {
            let key = self.algebra.column(&record, column);
            let is_unused = match (old, new) {
                (None, _) => Formula::TRUE,
                (Some(old), Some(_)) if self.model.keys_follow_root(self.schema) => {
                    let was = self.world().cell(old, column);
                    let shared = self.model.shared_keys().chain([""]);
                    let mut taken: Vec<_> =
                        shared.map(|own| self.algebra.spells(&key, own)).collect();
                    taken.push(self.algebra.equals(&was, &key));
                    !self.algebra.or(taken)
                }
                _ => Formula::FALSE,
            };
            let founds = self.algebra.and([done, is_unused]);
            self.history.founded.extend((founds != Formula::FALSE).then_some((founds, key)));
        }
        let after = self.under(done, |machine| {
            old.into_iter().for_each(|old| machine.cascade(old, new));
            // A row that moves is deleted and inserted, and counts as no update.
            let after = machine.fire_unless(moves, table, Timing::After, change, record.clone());
            machine.fire_on_move(table, Timing::After, change, moves, after)
        });
        let is_spared = if change.may_conflict { Formula::TRUE } else { !meets_keys };
        let spared =
            new.map_or(Formula::FALSE, |new| self.algebra.and([is_spared, self.rows[new].allowed]));
        let accepted = self.algebra.or([done, spared]);
        let refused = self.algebra.and([reached, !accepted]);
        let failures = [
            self.algebra.and([chosen, before.fails]),
            refused,
            self.algebra.and([done, after.fails]),
        ];
        let fails = self.algebra.or(failures);
        self.history.failures.push(fails);
        self.keep_only_if(mark, !fails);
        Rows { when: self.algebra.and([done, !fails]), record }
    }

    /// The error of a unique or foreign key, of this table or of one that refers to it.
    /// Returns when a key may be tested at all.
    fn signal_keys(
        &mut self,
        table: &'a Relation,
        change: &Change<'_, 'a>,
        new: Option<RowId>,
    ) -> Formula {
        if !self.history.was_elevated {
            return Formula::TRUE;
        }
        let wording = format!("a key of {}", table.name.name);
        let Some(new) = new.map(|new| self.rows[new].clone()) else {
            if let Some(old) = change.old.filter(|_| !self.schema.referrers(table).is_empty()) {
                self.may_fail(&wording, &old.record.values());
            }
            return Formula::TRUE;
        };
        let unique = table.indexes.iter().filter(|index| index.can_clash());
        if change.may_conflict && table.foreign_keys.is_empty() && unique.clone().count() == 1 {
            return Formula::TRUE;
        }
        let expressions = unique.clone().flat_map(|index| &index.keys).map(|key| &key.expression);
        let predicates = unique.flat_map(|index| &index.predicate);
        let keys = expressions.chain(predicates).flat_map(|sql| parse::columns(sql, table));
        let references = table.foreign_keys.iter().flat_map(|key| &key.columns).map(String::as_str);
        let columns: Vec<_> = keys.chain(references).collect();
        let changed = self.changes_any(change, &new.values, &columns);
        let mut shown = (*new.values).clone();
        shown.fields.retain(|(name, _)| columns.contains(&&**name));
        let refused = self.algebra.and([new.allowed, !new.kept, changed]);
        self.signal(&wording, refused, self.detail(table, &shown), true);
        changed
    }

    /// When an update may move the row to another partition.
    fn moves(&mut self, table: &'a Relation, change: &Change<'_, 'a>, record: &Record) -> Formula {
        if change.command != Command::Update || table.kind != RelationKind::Partitioned {
            return Formula::FALSE;
        }
        let partitions = self.schema.descendants(table);
        let bounds = partitions.iter().filter_map(|own| own.partition_constraint.as_deref());
        let mut columns: Vec<_> = bounds.flat_map(|sql| parse::columns(sql, table)).collect();
        columns.sort_unstable();
        columns.dedup();
        let leaves = partitions.iter().filter(|own| own.kind != RelationKind::Partitioned);
        let fits = leaves.map(|leaf| match leaf.partition_constraint.as_deref() {
            Some(sql) if partitions.len() <= MAX_PARTITIONS => {
                self.obeys(sql, &table.name.name, record)
            }
            _ => Formula::TRUE,
        });
        let fits: Vec<_> = fits.collect();
        let ways = [
            self.changes_any(change, record, &columns),
            self.algebra.or(fits),
            self.algebra.flag(),
        ];
        self.algebra.and(ways)
    }

    /// A row that moves is deleted from one partition and inserted into another, with those triggers.
    fn fire_on_move(
        &mut self,
        table: &'a Relation,
        timing: Timing,
        change: &Change<'_, 'a>,
        moves: Formula,
        mut fired: Fired,
    ) -> Fired {
        let steps = [(Command::Delete, change.old), (Command::Insert, None)];
        for (command, old) in steps.into_iter().filter(|_| moves != Formula::FALSE) {
            let (step, runs) = (
                Change { is_move: true, ..Change::new(command, old, Vec::new()) },
                self.algebra.and([moves, !fired.skipped, !fired.fails]),
            );
            let next = self
                .under(runs, |machine| machine.fire(table, timing, &step, fired.record.clone()));
            fired.record = self.algebra.either_record(runs, &next.record, &fired.record);
        }
        fired
    }
}
