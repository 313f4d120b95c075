//! Row security, as PostgreSQL combines a table's policies.

use super::{Machine, Outcome, RowId, Run, Value, frame::Frame, value::Record};
use crate::{
    catalog::{Command, Policy, Relation},
    logic::Formula,
    program::clauses,
};

/// Which of a policy's two expressions applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Clause {
    /// To a row that is there.
    Using,
    /// To a row about to be stored.
    Check,
}

impl Clause {
    /// The policy's expression for it, if it has one.
    pub(crate) fn of(self, policy: &Policy) -> Option<&str> {
        let check = policy.check.as_deref().filter(|_| self == Self::Check);
        check.or(policy.using.as_deref())
    }
}

/// One way in which a permissive policy can pass a row.
#[derive(Clone)]
pub(crate) struct Alternative<'a> {
    pub policy: &'a Policy,
    pub clause: Clause,
    pub sql: String,
    /// The row, if it is a stored one.
    pub subject: Option<RowId>,
    /// Whether it tests a row that another policy looks up.
    pub is_nested: bool,
    pub passes: Formula,
}

/// One test of one row by row security. What it looks up shows only in whether the row passes.
pub(crate) struct Guard<'a> {
    table: &'a Relation,
    /// The row, if it is a stored one.
    pub subject: Option<RowId>,

    test: (Command, Clause, Record),
    frame: Frame<'a>,
    run: Run<'a>,
}

impl<'a> Machine<'a> {
    /// Whether row security applies to the rights at hand.
    pub(super) fn is_bound_by(&self, table: &Relation) -> bool {
        let frame = &self.frame;
        let is_exempt = frame.unforced && self.schema.inherits(frame.rights, &table.owner);
        !(frame.refreshing || frame.unchecked || is_exempt)
            && self.schema.row_security_binds(frame.rights, table)
    }

    /// When row security lets the current rights use this row for `command`.
    pub(crate) fn admits(
        &mut self,
        table: &'a Relation,
        command: Command,
        clause: Clause,
        row: &Record,
    ) -> Formula {
        self.guard(table, (command, clause, row), None)
    }

    /// The same for a stored row of `table`, or of a child that is read through it.
    pub(super) fn admits_stored(
        &mut self,
        table: &'a Relation,
        command: Command,
        row: RowId,
    ) -> Formula {
        let record = self.rows[row].values.clone();
        self.guard(table, (command, Clause::Using, &record), Some(row))
    }

    fn guard(
        &mut self,
        table: &'a Relation,
        (command, clause, record): (Command, Clause, &Record),
        subject: Option<RowId>,
    ) -> Formula {
        if !self.is_bound_by(table) {
            return Formula::TRUE;
        }
        if self.frame.guard.is_some() {
            return self.combined(table, (command, clause, record), subject);
        }
        // Only the outermost test is kept, and none begins before it ends, so its place is known.
        let frame = Frame { guard: Some(self.guards.len()), ..self.frame.for_catalog_sql() };
        let mut passes = Formula::FALSE;
        let run = self.observe(|machine| {
            passes = machine.in_frame(frame.for_catalog_sql(), |machine| {
                machine.combined(table, (command, clause, record), subject)
            });
            verdict(passes)
        });
        let test = (command, clause, record.clone());
        self.guards.push(Guard { table, subject, test, frame, run });
        passes
    }

    /// When the guard would decide otherwise, or fail otherwise, with the tenant alone.
    pub(crate) fn guard_differs(&mut self, guard: usize) -> Formula {
        let Guard { table, test: (command, clause, ref record), ref frame, ref run, .. } =
            self.guards[guard];
        let (record, frame, run) = (record.clone(), frame.for_catalog_sql(), run.clone());
        self.differs_alone(&run, |machine| {
            verdict(machine.in_frame(frame, |machine| {
                machine.combined(table, (command, clause, &record), None)
            }))
        })
    }

    /// The restrictive policies run first, by name, and each sees only what those before it pass.
    fn combined(
        &mut self,
        table: &'a Relation,
        (command, clause, record): (Command, Clause, &Record),
        subject: Option<RowId>,
    ) -> Formula {
        let policies = self.schema.policies(self.frame.rights, table, command);
        let (permissive, restrictive): (Vec<_>, Vec<_>) =
            policies.into_iter().partition(|policy| policy.permissive);
        if permissive.is_empty() {
            return Formula::FALSE;
        }
        let mut passed = Formula::TRUE;
        for stage in restrictive.chunks(1).chain([&permissive[..]]) {
            let mark = self.mark();
            let conditions = self.policy_conditions(table, stage, clause, (record, subject));
            if let Some(row) = subject {
                let tested = self.algebra.and([self.rows[row].exists, passed]);
                self.note_failures_on(row, tested, mark);
            }
            if stage[0].permissive || !conditions.is_empty() {
                let passes = self.algebra.or(conditions);
                passed = self.algebra.and([passed, passes]);
            }
        }
        passed
    }

    /// When each policy passes the row. One that lacks the clause takes no part.
    pub(crate) fn policy_conditions(
        &mut self,
        table: &'a Relation,
        policies: &[&'a Policy],
        clause: Clause,
        (row, subject): (&Record, Option<RowId>),
    ) -> Vec<Formula> {
        let mut conditions = Vec::new();
        for &policy in policies {
            let Some(sql) = clause.of(policy) else { continue };
            let frame = Frame { in_policy: true, ..self.frame.for_catalog_sql() }
                .with_source(&table.name.name, row);
            let sources = self.model.publications(table).iter().flat_map(|own| &own.sources);
            let exceptions = self.model.exceptions(table).iter().map(|own| own.policy);
            let mut sources = sources.map(|(own, _)| *own).chain(exceptions);
            let is_split = policy.permissive
                && (self.model.splits_policies || sources.any(|own| own.name == policy.name));
            let is_nested = self.frame.in_policy;
            let passes = self.nested("policy", policy, |machine| {
                machine.in_frame(frame, |machine| {
                    if !is_split {
                        let value = machine.eval_text(sql);
                        return machine.algebra.is_true(&value);
                    }
                    let mut ways = Vec::new();
                    for sql in clauses::alternatives(sql) {
                        let value = machine.eval_text(&sql);
                        let passes = machine.algebra.is_true(&value);
                        machine.alternatives.push(Alternative {
                            policy,
                            clause,
                            sql,
                            subject,
                            is_nested,
                            passes,
                        });
                        ways.push(passes);
                    }
                    machine.algebra.or(ways)
                })
            });
            let passes = passes.unwrap_or_else(|| {
                self.algebra.gap_flag(&format!(
                    "the recursive or deeply nested policy {} on {}",
                    policy.name, table.name
                ))
            });
            self.permits.extend(
                (policy.permissive && !self.frame.in_policy).then_some((table, policy, passes)),
            );
            conditions.push(passes);
        }
        conditions
    }
}

fn verdict(passes: Formula) -> Outcome {
    Outcome { fails: Formula::FALSE, values: Some(vec![Value::boolean(passes)]) }
}
