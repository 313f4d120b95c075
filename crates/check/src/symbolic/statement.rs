//! Whole statements.

use pg_query::{
    NodeEnum,
    protobuf::{
        CmdType, DeleteStmt, InsertStmt, MergeMatchKind, MergeStmt, Node, OnConflictAction,
        OnConflictClause, RangeVar, UpdateStmt, VariableSetStmt,
    },
};

use super::{
    Action, Assignment, Change, Machine, Reading, Record, Target, Type, Value,
    effects::Mark,
    parse::{self, each},
    query::Rows,
};
use crate::{
    catalog::{Command, Relation},
    logic::Formula,
};

impl<'a> Machine<'a> {
    pub(super) fn statement(&mut self, statement: &NodeEnum) -> Rows {
        self.algebra.steps += 1;
        let done = Rows::one("", Value::null());
        match statement {
            NodeEnum::SelectStmt(select) => self.select(select),
            NodeEnum::InsertStmt(insert) => self.in_level(|machine| machine.insert(insert)),
            NodeEnum::UpdateStmt(update) => self.in_level(|machine| machine.update(update)),
            NodeEnum::DeleteStmt(delete) => self.in_level(|machine| machine.delete(delete)),
            NodeEnum::MergeStmt(merge) => self.in_level(|machine| machine.merge(merge)),
            NodeEnum::ReturnStmt(result) => {
                let (value, level) = self.in_level(|machine| {
                    (
                        machine.eval_optional(result.returnval.as_deref()),
                        std::mem::take(machine.level()),
                    )
                });
                Rows { when: self.algebra.and(level.expansions), ..Rows::one("", value) }
            }
            NodeEnum::CallStmt(call) => {
                call.funccall.as_ref().map_or(done, |call| self.call_in_from(call))
            }
            NodeEnum::VariableSetStmt(set) => {
                self.set_statement(set);
                done
            }
            NodeEnum::NotifyStmt(notify) => {
                self.signal(&notify.conditionname, Formula::TRUE, Vec::new(), false);
                done
            }
            NodeEnum::LockStmt(_)
            | NodeEnum::ConstraintsSetStmt(_)
            | NodeEnum::RefreshMatViewStmt(_) => done,
            other => {
                let sql = other.deparse().unwrap_or_default();
                self.unknown_rows(&format!("the statement `{}`", parse::excerpt(&sql)))
            }
        }
    }

    fn set_statement(&mut self, set: &VariableSetStmt) {
        if ["role", "session_authorization", "search_path", ""].contains(&set.name.as_str()) {
            self.unknown_effect("a change of the role or the search_path");
        }
        let value = match &set.args[..] {
            [value] => self.eval(value),
            _ => self.algebra.opaque("a setting that is reset", Type::text()),
        };
        let value = self.algebra.cast(&value, &Type::text());
        self.set_config(Some(set.name.as_str()).filter(|name| !name.is_empty()), &value);
    }

    /// Notes an error, unless it arises within a subquery, which PostgreSQL may never run.
    pub(super) fn fail_if_evaluated(&mut self, when: Formula) {
        if self.frame.levels.iter().all(|level| level.sources.is_empty())
            && self.frame.levels.len() <= 1
        {
            self.history.failures.push(when);
        }
    }

    /// When the statement that has just given `rows` ends in an error.
    pub(crate) fn statement_fails(&mut self, rows: &Rows) -> Formula {
        let mut failures = std::mem::take(&mut self.history.failures);
        for (_, value) in &rows.record.fields {
            let fails = self.algebra.fails(value);
            failures.push(self.algebra.and([rows.when, fails]));
        }
        self.algebra.or(failures)
    }

    fn written_relation(
        &mut self,
        range: Option<&RangeVar>,
        commands: &[Command],
    ) -> Result<&'a Relation, Rows> {
        let found = range.and_then(|range| self.resolve_relation(range));
        let name = range.map_or("", |range| &range.relname);
        let found =
            found.ok_or_else(|| self.unknown_rows(&format!("a write to the relation `{name}`")))?;
        commands.iter().for_each(|command| self.fire_without_rows(found, *command));
        Ok(found)
    }

    /// The rows picked since `mark` are read for their values too, if `RETURNING` lists any.
    fn note_returned(&mut self, mark: Mark, list: &[Node]) {
        for effect in self.effects[mark.effects..].iter_mut().filter(|_| !list.is_empty()) {
            if let Action::Read { reading: reading @ Reading::Target, .. } = &mut effect.action
                && effect.fired_by.is_none()
            {
                *reading = Reading::Values;
            }
        }
    }

    /// Picks a row to change and brings its columns into scope.
    fn open_target(
        &mut self,
        relation: &'a Relation,
        range: Option<&RangeVar>,
        command: Command,
        reads: bool,
    ) -> Target<'a> {
        let target = self.target(relation, command, reads);
        self.add_source(
            &relation.name.name,
            range.and_then(|range| range.alias.as_ref()),
            target.record.clone(),
        );
        target
    }

    fn assignments(&mut self, targets: &[Node]) -> Vec<Assignment> {
        let mut assignments = Vec::new();
        for target in each!(ResTarget in targets) {
            let value = match target.val.as_ref().and_then(|node| node.node.as_ref()) {
                Some(NodeEnum::MultiAssignRef(part)) => {
                    let whole = self.eval_optional(part.source.as_deref());
                    let is_row = matches!(
                        part.source.as_ref().and_then(|node| node.node.as_ref()),
                        Some(NodeEnum::RowExpr(_))
                    );
                    match usize::try_from(part.colno - 1) {
                        Ok(place) if is_row => self.algebra.field_at(&whole, place),
                        _ => self
                            .algebra
                            .opaque("several columns set from one subquery", Type::unknown()),
                    }
                }
                _ => self.eval_optional(target.val.as_deref()),
            };
            for index in each!(AIndices in target.indirection) {
                self.eval_optional(index.lidx.as_deref());
                self.eval_optional(index.uidx.as_deref());
            }
            let value = if target.indirection.is_empty() {
                value
            } else {
                self.algebra.opaque("a column of which a part is set", Type::unknown())
            };
            assignments.push(Assignment::of(&target.name, value));
        }
        assignments
    }

    /// The written row takes the place of the target's in the scope of `RETURNING`.
    fn returning(&mut self, written: Rows, list: &[Node]) -> Rows {
        if let Some(source) = self.level().sources.first_mut() {
            source.1 = written.record;
        }
        Rows {
            when: written.when,
            record: self.under(written.when, |machine| machine.targets(list)),
        }
    }

    fn inserted(
        &mut self,
        relation: &'a Relation,
        columns: &[Node],
        values: &Record,
    ) -> Vec<Assignment> {
        let listed: Vec<_> = each!(ResTarget in columns)
            .map(|target| (&*target.name, target.indirection.is_empty()))
            .collect();
        let count = if values.unlisted.is_some() { usize::MAX } else { values.fields.len() };
        let all = relation.columns.iter().take(count).map(|column| (&*column.name, true));
        let names = if listed.is_empty() { all.collect() } else { listed };
        let assign = |(place, (name, whole)): (usize, (&str, bool))| {
            let value = if whole {
                self.algebra.column_at(values, place)
            } else {
                self.algebra.opaque("a column of which a part is set", Type::unknown())
            };
            Assignment::of(name, value)
        };
        names.into_iter().enumerate().map(assign).collect()
    }

    fn insert(&mut self, insert: &InsertStmt) -> Rows {
        self.with(insert.with_clause.as_ref());
        let relation = match self.written_relation(insert.relation.as_ref(), &[Command::Insert]) {
            Ok(relation) => relation,
            Err(unknown) => return unknown,
        };
        let mark = self.mark();
        let source = match insert.select_stmt.as_ref().and_then(|node| node.node.as_ref()) {
            Some(query) => self.statement(query),
            None => Rows { when: Formula::TRUE, record: Record::default() },
        };
        self.loosen_reads(mark);
        let assignments = self.inserted(relation, &insert.cols, &source.record);
        let conflict = insert.on_conflict_clause.as_deref();
        let change = Change {
            may_conflict: conflict.is_some(),
            reads: each!(ResTarget in insert.returning_list)
                .filter_map(|target| target.val.as_deref())
                .any(|value| parse::reads_column(value, relation)),
            ..Change::new(Command::Insert, None, assignments)
        };
        let mut written = self.under(source.when, |machine| machine.write(relation, &change));
        if let Some(conflict) =
            conflict.filter(|conflict| conflict.action() == OnConflictAction::OnconflictUpdate)
        {
            let clashed = self.algebra.and([source.when, !written.when]);
            let start = self.mark();
            let excluded = written.record.clone();
            let updated = self.under(clashed, |machine| {
                machine.in_level(|machine| {
                    machine.update_on_conflict(
                        relation,
                        insert.relation.as_ref(),
                        conflict,
                        &excluded,
                    )
                })
            });
            self.note_returned(start, &insert.returning_list);
            written = self.either_rows(written.when, &written, &updated);
        }
        self.add_source(
            &relation.name.name,
            insert.relation.as_ref().and_then(|range| range.alias.as_ref()),
            Record::default(),
        );
        self.returning(written, &insert.returning_list)
    }

    fn update_on_conflict(
        &mut self,
        relation: &'a Relation,
        range: Option<&RangeVar>,
        conflict: &OnConflictClause,
        excluded: &Record,
    ) -> Rows {
        let mark = self.mark();
        let target = self.conflicting_row(relation);
        self.add_source(
            &relation.name.name,
            range.and_then(|range| range.alias.as_ref()),
            target.record.clone(),
        );
        let infer = conflict.infer.as_deref();
        let mut columns: Vec<_> = infer
            .iter()
            .flat_map(|infer| each!(IndexElem in infer.index_elems))
            .map(|key| &*key.name)
            .collect();
        let named = relation
            .indexes
            .iter()
            .filter(|index| infer.is_some_and(|infer| infer.conname == index.name));
        columns.extend(named.flat_map(|index| &index.keys).filter_map(|key| key.column.as_deref()));
        let mut clash = vec![target.when];
        for column in columns.into_iter().filter(|column| !column.is_empty()) {
            let (old, new) = (
                self.algebra.column(&target.record, column),
                self.algebra.column(excluded, column),
            );
            clash.push(self.algebra.not_distinct(&old, &new));
        }
        self.add_source("excluded", None, excluded.clone());
        let clash = self.algebra.and(clash);
        // The index has picked the row before the condition sees it.
        self.filter_reads(mark, clash);
        self.add_planner_barrier(mark);
        let when = self.filtered(mark, clash, &[], conflict.where_clause.as_deref());
        self.change_target(&target, Command::Update, &conflict.target_list, when, mark)
    }

    fn change_target(
        &mut self,
        target: &Target<'a>,
        command: Command,
        list: &[Node],
        when: Formula,
        mark: Mark,
    ) -> Rows {
        self.under(when, |machine| {
            let change = Change {
                reads: target.reads,
                ..Change::new(command, Some(target), machine.assignments(list))
            };
            machine.loosen_reads(mark);
            machine.write(target.relation, &change)
        })
    }

    fn update(&mut self, update: &UpdateStmt) -> Rows {
        self.with(update.with_clause.as_ref());
        let parts =
            (&update.from_clause[..], update.where_clause.as_deref(), &update.returning_list[..]);
        self.change_matching(update.relation.as_ref(), Command::Update, &update.target_list, parts)
    }

    fn delete(&mut self, delete: &DeleteStmt) -> Rows {
        self.with(delete.with_clause.as_ref());
        let parts =
            (&delete.using_clause[..], delete.where_clause.as_deref(), &delete.returning_list[..]);
        self.change_matching(delete.relation.as_ref(), Command::Delete, &[], parts)
    }

    fn change_matching(
        &mut self,
        range: Option<&RangeVar>,
        command: Command,
        list: &[Node],
        (from, filter, returning): (&[Node], Option<&Node>, &[Node]),
    ) -> Rows {
        let relation = match self.written_relation(range, &[command]) {
            Ok(relation) => relation,
            Err(unknown) => return unknown,
        };
        // The SELECT policies apply too if a column is read. Leaving them out is the safe side.
        let reads =
            from.is_empty() && filter.is_some_and(|filter| parse::reads_column(filter, relation));
        let mark = self.mark();
        let target = self.open_target(relation, range, command, reads);
        let when = self.filtered(mark, target.when, from, filter);
        self.note_returned(mark, returning);
        let written = self.change_target(&target, command, list, when, mark);
        self.returning(written, returning)
    }

    fn merge(&mut self, merge: &MergeStmt) -> Rows {
        self.with(merge.with_clause.as_ref());
        let relation = match self.written_relation(merge.relation.as_ref(), &Command::ALL[1..]) {
            Ok(relation) => relation,
            Err(unknown) => return unknown,
        };
        let source = merge.source_relation.as_deref().map(std::slice::from_ref).unwrap_or_default();
        // Which rows match decides between the clauses, also where a clause does nothing.
        self.in_level(|machine| {
            let mark = machine.mark();
            let found = machine.scan(relation);
            let alias = merge.relation.as_ref().and_then(|range| range.alias.as_ref());
            machine.add_source(&relation.name.name, alias, found.record);
            let when = machine.filtered(mark, found.when, source, merge.join_condition.as_deref());
            machine.loosen_reads(mark);
            machine.under(when, |machine| {
                for clause in each!(MergeWhenClause in merge.merge_when_clauses) {
                    machine.condition(clause.condition.as_deref());
                }
                machine.targets(&merge.returning_list)
            });
        });
        for clause in each!(MergeWhenClause in merge.merge_when_clauses) {
            let command = match clause.command_type() {
                CmdType::CmdInsert => Command::Insert,
                CmdType::CmdUpdate => Command::Update,
                CmdType::CmdDelete => Command::Delete,
                _ => continue,
            };
            self.in_level(|machine| {
                let mark = machine.mark();
                if command == Command::Insert {
                    let when =
                        machine.filtered(mark, Formula::TRUE, source, clause.condition.as_deref());
                    let ways = [when, machine.algebra.gap_flag("whether `MERGE` finds a match")];
                    let when = machine.algebra.and(ways);
                    let fields = machine
                        .eval_all(&clause.values)
                        .into_iter()
                        .map(|value| ("".into(), value))
                        .collect();
                    let assignments = machine.inserted(
                        relation,
                        &clause.target_list,
                        &Record { fields, unlisted: None },
                    );
                    let change =
                        Change { may_conflict: true, ..Change::new(command, None, assignments) };
                    return machine.under(when, |machine| machine.write(relation, &change));
                }
                let target = machine.open_target(relation, merge.relation.as_ref(), command, false);
                let mut when = target.when;
                if clause.match_kind() == MergeMatchKind::MergeWhenMatched {
                    when = machine.filtered(mark, when, source, merge.join_condition.as_deref());
                }
                let when = machine.filtered(mark, when, &[], clause.condition.as_deref());
                machine.change_target(&target, command, &clause.target_list, when, mark)
            });
        }
        // An earlier clause may have taken the row, so no clause's failure is certain.
        self.history.failures.clear();
        self.any_rows("the result of `MERGE`")
    }
}
