//! Single questions that the conformance rules put to the prover. Each answers true only on a proof.

use super::statement::{Attempt, Entry};
use crate::{
    catalog::{Command, ForeignKey, Function, Relation, Schema},
    duties::Actor,
    logic::Formula,
    model::Model,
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

/// Whether the policies keep `role` from `rows` under `command`, whatever its privileges. With
/// `restrictive_only`, the permissive policies are taken to admit everything.
pub(crate) fn policies_deny(
    schema: &Schema,
    model: &Model,
    role: &str,
    table: &Relation,
    command: Command,
    rows: Rows,
    restrictive_only: bool,
) -> bool {
    let mut machine = Machine::new(schema, model, role);
    let row = machine.world().stored_row(table);
    let (record, standing) = (machine.rows[row].values.clone(), machine.world().standing(row));
    let wanted = match rows {
        Rows::OtherTenants => standing.foreign,
        Rows::Shared => standing.shared,
        Rows::AnyWithoutContext => !machine.session.bound,
    };
    let clauses = match command {
        Command::Insert => &[Clause::Check][..],
        Command::Update => &[Clause::Using, Clause::Check],
        _ => &[Clause::Using],
    };
    let restrictive: Vec<_> = schema
        .policies(role, table, command)
        .into_iter()
        .filter(|policy| !policy.permissive)
        .collect();
    clauses.iter().all(|clause| {
        let mut goals = match restrictive_only {
            true => machine.policy_conditions(table, &restrictive, *clause, (&record, None)),
            false => vec![machine.admits(table, command, *clause, &record)],
        };
        goals.extend([machine.rows[row].exists, wanted, machine.premises.no_forgery]);
        machine.impossible(&goals)
    })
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
    meets_tenant_data(schema, model, &function.owner, Entry::Call(function))
}
