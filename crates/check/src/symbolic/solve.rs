//! Puts a question to the solver, and states facts until its example obeys the schema.

use rustc_hash::FxHashSet as HashSet;

use super::{Kind, Machine, Record, RowId, State, Value, frame::Frame, parse, world::Fact};
use crate::{
    catalog::{Column, Generation},
    logic::{Answer, Example, Formula, Shape, Term},
    sql::ident,
};

/// How often an example may be sent back with more facts about its rows.
const MAX_REFINEMENTS: usize = 100;

impl<'a> Machine<'a> {
    /// When `key` obeys the domain of the tenant columns and the root's checks on that column alone.
    pub(super) fn is_valid_key(&mut self, key: Term) -> Formula {
        let Some(column) = self.model.key_columns.first() else { return Formula::TRUE };
        let value = Value::of(key, self.algebra.column_type(column));
        let mut record = Record::default();
        record.set("value", value.clone());
        record.set(&column.name, value);
        let mut checks = self.algebra.domain_rules(&column.sql_type).1;
        if let Some(root) = self.model.root {
            let alone = |sql: &str| crate::program::parse::columns(sql, root) == [&*column.name];
            checks.extend(root.checks.iter().filter(|check| alone(&check.expression)));
        }
        let obeyed: Vec<_> =
            checks.iter().map(|check| self.obeys(&check.expression, "", &record)).collect();
        self.algebra.and(obeyed)
    }

    /// When a constraint's expression lets the row through.
    pub(crate) fn obeys(&mut self, sql: &str, table: &str, record: &Record) -> Formula {
        let frame =
            Frame { in_policy: true, guard: Some(0), ..Frame::of_session(self.session.role) };
        let (mark, path) = (self.mark(), std::mem::replace(&mut self.path, Formula::TRUE));
        let value =
            self.in_frame(frame.with_source(table, record), |machine| machine.eval_text(sql));
        self.effects.truncate(mark.effects);
        self.signals.truncate(mark.signals);
        self.path = path;
        let broken = self.algebra.is_false(&value);
        // A stored row was checked at another time, in another session and beside other rows.
        let terms = self.algebra.terms_of([broken]);
        let vague = |term: &Term| {
            self.algebra.is_gap(*term)
                || (!table.is_empty() && matches!(self.algebra.shape(*term), Shape::Input(_)))
                || matches!(self.algebra.shape(*term), Shape::Apply(_, of) if of.is_empty())
        };
        if self.rows.len() > mark.rows || terms.iter().any(vague) { Formula::TRUE } else { !broken }
    }

    /// States the facts that bear on `example`, and says whether any was new.
    pub(super) fn refine(&mut self, example: &Example) -> bool {
        let stated = self.algebra.assumed();
        let is_live = |row: &RowId| {
            self.rows[*row].state != State::Forged && example.holds(self.rows[*row].exists)
        };
        let live: Vec<_> = (0..self.rows.len()).filter(is_live).collect();
        let terms: HashSet<_> = example.classes.terms().collect();
        for &row in &live {
            let used = self.world().used_columns(row, &terms);
            self.state_checks(row, &used);
            self.world().state_about_row(row, &used, example);
        }
        self.world().state_the_rest(&live, example);
        self.algebra.assumed() > stated
    }

    fn state_checks(&mut self, id: RowId, used: &[(usize, &'a Column)]) {
        let row = self.rows[id].clone();
        let binds = |validated: bool| validated || row.state == State::Written;
        let has_children = !self.schema.children(row.table).is_empty();
        let checks = row
            .table
            .checks
            .iter()
            .filter(|check| binds(check.validated) && !(check.local_only && has_children));
        let mut facts = Vec::new();
        for sql in
            checks.map(|check| &*check.expression).chain(row.table.partition_constraint.as_deref())
        {
            let columns = parse::columns(sql, row.table);
            if used.iter().any(|(_, column)| columns.contains(&&*column.name))
                && self.world().is_new(Fact::Check(id, sql, std::ptr::null()))
            {
                facts.push(self.obeys(sql, &row.table.name.name, &row.values));
            }
        }
        for &(place, column) in used {
            let value = &row.values.fields[place].1;
            if let (Some(Generation::Computed), Some(sql)) =
                (column.generation, column.default.as_deref())
                && matches!(value.ty.kind, Kind::Bool | Kind::Uuid | Kind::Enum)
                && self.world().is_new(Fact::Check(id, sql, column))
            {
                let test = format!("{} IS NOT DISTINCT FROM ({sql})", ident(&column.name));
                facts.push(self.obeys(&test, &row.table.name.name, &row.values));
            }
            for check in self
                .algebra
                .domain_rules(&column.sql_type)
                .1
                .into_iter()
                .filter(|check| binds(check.validated))
            {
                if self.world().is_new(Fact::Check(id, &*check.expression, column)) {
                    let record =
                        Record { fields: vec![("value".into(), value.clone())], unlisted: None };
                    facts.push(self.obeys(&check.expression, &row.table.name.name, &record));
                }
            }
            if let Some(labels) =
                value.ty.labels.clone().filter(|_| self.world().is_new(Fact::Labels(id, place)))
            {
                let mut cases: Vec<_> =
                    labels.iter().map(|label| self.algebra.spells(value, label)).collect();
                cases.push(!self.algebra.is_present(value));
                facts.push(self.algebra.or(cases));
            }
        }
        let facts = self.algebra.and(facts);
        self.algebra.assume(&[row.exists], facts);
    }

    /// Whether all of `goals` can hold in some database that obeys its constraints.
    pub(crate) fn solve(&mut self, goals: &[Formula]) -> Answer {
        if goals.contains(&Formula::FALSE) {
            return Answer::Impossible;
        }
        // These two hold unless the question says that they do not.
        let usual = [self.premises.one_tenant, self.premises.no_guests];
        let asked: Vec<_> = goals.iter().flat_map(|goal| self.algebra.conjuncts(*goal)).collect();
        let usual = usual.into_iter().filter(|premise| !asked.contains(&!*premise));
        let goals: Vec<_> = goals.iter().copied().chain(usual).collect();
        for _ in (0..MAX_REFINEMENTS).take_while(|_| !self.model.interrupt.is_requested()) {
            match self.solver.solve(&self.algebra, &goals) {
                Answer::Possible(example) if self.refine(&example) => {}
                answer => return answer,
            }
        }
        Answer::TooHard
    }

    pub(crate) fn example(&mut self, goals: &[Formula]) -> Option<Example> {
        if let Answer::Possible(example) = self.solve(goals) { Some(example) } else { None }
    }

    /// An example that only a witness needs, and that must not cost a later question its proof.
    pub(crate) fn spare_example(&mut self, goals: &[Formula]) -> Option<Example> {
        self.sparing(|machine| machine.example(goals))
    }

    /// The same, however much the questions so far have cost.
    pub(crate) fn fresh_example(&mut self, goals: &[Formula]) -> Option<Example> {
        self.sparing(|machine| {
            machine.solver.work = 0;
            machine.example(goals)
        })
    }

    pub(crate) fn sparing<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        let work = self.solver.work;
        let answer = ask(self);
        self.solver.work = work;
        answer
    }

    /// How many formulas have been built and read.
    pub(crate) fn effort(&self) -> usize {
        self.algebra.size() + self.solver.work
    }

    pub(crate) fn has_given_up(&self) -> bool {
        self.solver.has_given_up()
    }

    /// True only on a proof.
    pub(crate) fn impossible(&mut self, goals: &[Formula]) -> bool {
        matches!(self.solve(goals), Answer::Impossible)
    }
}
