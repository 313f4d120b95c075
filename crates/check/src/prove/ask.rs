//! Single questions that the conformance rules put to the prover. Each answers true only on a proof.

use std::collections::HashMap;

use super::statement::{Attempt, Entry};
use crate::{
    catalog::{Command, ForeignKey, Function, Policy, Relation, Schema},
    duties::Actor,
    logic::Formula,
    model::Model,
    program::Uses,
    symbolic::{Action, Clause, Machine},
};

/// A kind of row, seen from a session that acts for one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rows {
    OtherTenants,
    /// Those whose key is the shared value.
    Shared,
    /// Any row, one whose key is the empty string too, with the context absent or empty.
    AnyWithoutContext,
}

/// Whether the policies keep a role from one kind of row, whatever its privileges.
pub(crate) struct Denials<'a> {
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    role: &'a str,
    table: &'a Relation,
    rows: Rows,
    /// Commands mostly share their policies' expressions, and so their answers.
    known: HashMap<Vec<(bool, Option<&'a str>)>, bool>,
}

impl<'a> Denials<'a> {
    pub(crate) fn new(
        schema: &'a Schema<'a>,
        model: &'a Model<'a>,
        role: &'a str,
        table: &'a Relation,
        rows: Rows,
    ) -> Self {
        Self { schema, model, role, table, rows, known: HashMap::new() }
    }

    /// With `restrictive_only`, the permissive policies are taken to admit everything.
    pub(crate) fn under(&mut self, command: Command, restrictive_only: bool) -> bool {
        let clauses = match command {
            Command::Insert => &[Clause::Check][..],
            Command::Update => &[Clause::Using, Clause::Check],
            _ => &[Clause::Using],
        };
        let mut policies = self.schema.policies(self.role, self.table, command);
        policies.retain(|policy| !(restrictive_only && policy.permissive));
        clauses.iter().all(|&clause| {
            let tests = policies.iter().map(|policy| (policy.permissive, clause.of(policy)));
            let tests = tests.chain([(restrictive_only, None)]).collect();
            if let Some(denies) = self.known.get(&tests) {
                return *denies;
            }
            let denies = self.solve(command, clause, restrictive_only.then_some(&policies));
            self.known.insert(tests, denies);
            denies
        })
    }

    fn solve(&self, command: Command, clause: Clause, only: Option<&[&'a Policy]>) -> bool {
        let (mut machine, table) = (Machine::new(self.schema, self.model, self.role), self.table);
        let row = machine.world().stored_row(table);
        let (record, whose) = (machine.rows[row].values.clone(), machine.world().whose(row));
        let wanted = match self.rows {
            Rows::OtherTenants => whose.foreign,
            Rows::Shared => whose.shared,
            Rows::AnyWithoutContext => !machine.session.bound,
        };
        let mut goals = match only {
            Some(policies) => machine.policy_conditions(table, policies, clause, (&record, None)),
            None => vec![machine.admits(table, command, clause, &record)],
        };
        goals.extend([machine.rows[row].exists, wanted, machine.premises.no_forgery]);
        machine.impossible(&goals)
    }
}

/// Whether no stored row of `table` can be as `describe` says.
fn no_row<'a>(
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    table: &'a Relation,
    describe: impl FnOnce(&mut Machine<'a>, usize) -> Formula,
) -> bool {
    let mut machine = Machine::new(schema, model, &table.owner);
    let row = machine.world().stored_row(table);
    let goal = describe(&mut machine, row);
    machine.impossible(&[machine.rows[row].exists, goal])
}

/// Whether the type and the constraints of `column` rule `value` out.
pub(crate) fn rules_out(
    schema: &Schema,
    model: &Model,
    table: &Relation,
    column: &str,
    value: &str,
) -> bool {
    no_row(schema, model, table, |machine, row| {
        let cell = machine.world().cell(row, column);
        machine.algebra.spells(&cell, value)
    })
}

/// Whether the table's constraints force `column` to hold the row's own tenant, the shared value or NULL.
pub(crate) fn is_scope_column(
    schema: &Schema,
    model: &Model,
    table: &Relation,
    column: &str,
) -> bool {
    let Some(key) = model.key(table) else { return false };
    no_row(schema, model, table, |machine, row| {
        let (cell, own) = (
            machine.world().cell(row, column),
            machine.world().cells_equal((row, column), (row, key)),
        );
        let (present, shared) =
            (machine.algebra.is_present(&cell), machine.algebra.spells(&cell, &model.shared_value));
        machine.algebra.and([present, !own, !shared])
    })
}

/// Whether no row can set the column that identifies the parent while a NULL elsewhere in `key`
/// switches the check off, unless another foreign key checks that same reference.
pub(crate) fn is_null_safe(
    schema: &Schema,
    model: &Model,
    table: &Relation,
    key: &ForeignKey,
) -> bool {
    let parent = schema.relation(&key.parent);
    let primary = parent.and_then(|parent| parent.primary_key()?.columns()).unwrap_or_default();
    let identifies = |theirs: &str| {
        primary.contains(&theirs) && parent.and_then(|parent| model.key(parent)) != Some(theirs)
    };
    let identifier =
        key.columns.iter().zip(&key.parent_columns).rev().find(|(_, theirs)| identifies(theirs));
    let identifier = identifier.map(|(ours, _)| ours).or(key.columns.last());
    let Some(identifier) = identifier.filter(|_| !key.match_full) else { return true };
    let checking = table
        .foreign_keys
        .iter()
        .filter(|other| other.parent == key.parent && other.columns.contains(identifier));
    no_row(schema, model, table, |machine, row| {
        let cell = machine.world().cell(row, identifier);
        let mut goals = vec![machine.algebra.is_present(&cell)];
        goals.extend(checking.map(|other| !machine.world().is_complete(row, other)));
        machine.algebra.and(goals)
    })
}

fn meets_tenant_data(schema: &Schema, model: &Model, owner: &str, entry: Entry) -> bool {
    let machine = Attempt::run(schema, model, Actor { login: owner, role: owner }, entry).machine;
    machine.consulted.values().any(|table| model.is_owned(table))
        || machine.effects.iter().any(|effect| matches!(effect.action, Action::Unknown(_)))
}

/// Whether a view's rows can come from a table that tenants own.
pub(crate) fn view_has_tenant_data(schema: &Schema, model: &Model, view: &Relation) -> bool {
    !view.extension
        && meets_tenant_data(schema, model, &view.owner, Entry::Relation(view, Command::Select))
}

/// Whether a function can touch a table that tenants own.
pub(crate) fn function_has_tenant_data(
    schema: &Schema,
    model: &Model,
    function: &Function,
) -> bool {
    let names_it = |uses: Uses| uses.relations.values().any(|(table, _)| model.is_owned(table));
    names_it(model.program.uses(schema, function))
        || names_it(model.program.summary(schema, function))
        || meets_tenant_data(schema, model, &function.owner, Entry::Call(function))
}
