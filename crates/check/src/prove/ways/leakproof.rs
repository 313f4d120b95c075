//! A `LEAKPROOF` function in a condition runs on rows that row security would have dropped.

use itertools::Itertools;

use crate::{
    Access, Assumption, Rule,
    catalog::{Function, Privilege, Relation},
    duties::{Actor, Obligation, Right, Thing},
    prove::{
        Claim, Proof, Prover, Support,
        scenario::{Filling, on_foreign_row, scanning, sql},
    },
    sql::ident,
    symbolic::{Action, Machine},
    witness::{Choice, Oracle, Piece},
};

/// How many columns a witness tries.
const MAX_COLUMNS: usize = 4;

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (Right::EarlyCall, actor) = (obligation.right, obligation.actor) else { return None };
    let function = match obligation.thing {
        Thing::Function(function) if function.extension => {
            return Some(Proof::exempt(Assumption::ExtensionsBehave));
        }
        Thing::Function(function) if is_silent(prover, actor, function) => {
            return Some(Proof::proved(
                "it raises nothing about its arguments, and leaves nothing behind",
            ));
        }
        Thing::Function(function) => Some(function),
        _ => None,
    };
    let (schema, name) = (prover.schema, obligation.object());
    let tables =
        prover.owned_tables().filter(|table| schema.reaches(actor.role, table, Privilege::Select));
    let deed = format!("{actor} can run {name} on another tenant's rows, and read its errors");
    let claim = Claim::new(Rule::ConditionRunsEarly, actor, &name, deed)
        .because("it is marked LEAKPROOF, so it runs before row security");
    let wanted =
        function.and_then(|function| function.inputs().next()).map(|input| &input.sql_type);
    let columns = tables.flat_map(|table| table.columns.iter().map(move |column| (table, column)));
    let columns = columns
        .filter(|(_, column)| Some(&column.sql_type) == wanted)
        .take(MAX_COLUMNS)
        .collect_vec();
    let (Some(function), Some(&(table, _)), Access::Sql) =
        (function, columns.first(), prover.model.access)
    else {
        return Some(Proof::open(claim.affecting(prover.owned_tables().map(|table| &table.name))));
    };
    let scenario = |&(table, column): &(&'a Relation, &crate::catalog::Column)| {
        on_foreign_row(prover, actor, table, Some(Filling::Rising), |builder, row| {
            let mut statement = vec![sql(format!(
                "SELECT count(*) FROM {} WHERE {}({}",
                table.name,
                function.name,
                ident(&column.name)
            ))];
            for input in function.inputs().skip(1) {
                statement.extend([
                    sql(", "),
                    Piece::Slot(builder.values.add(&input.sql_type, Choice::Free)),
                ]);
            }
            statement.push(sql(if function.returns == "boolean" { ")" } else { ") IS NULL" }));
            (vec![scanning(), statement], Oracle::Reveals(builder.seeds_of(row)))
        })
    };
    let scenarios =
        columns.iter().filter(|(own, _)| own.name == table.name).filter_map(scenario).collect();
    Some(Proof::suspecting(claim.affecting([&table.name]), Support::Witness, scenarios))
}

fn is_silent<'a>(prover: &Prover<'a>, actor: Actor<'a>, function: &'a Function) -> bool {
    let mut machine = Machine::switched(prover.schema, prover.model, actor.login, actor.role);
    let inputs = function.inputs().map(|input| {
        let ty = machine.algebra.catalog_type(&input.sql_type);
        Some(machine.algebra.opaque("a value of any row", ty))
    });
    let inputs = inputs.collect_vec();
    machine.run_function(function, &inputs, Vec::new());
    // An error about the session's own settings says nothing of the row.
    machine.signals.iter().all(|signal| signal.is_general && machine.rows.is_empty())
        && !machine.session.changes_settings()
        && machine.effects.iter().all(|effect| matches!(effect.action, Action::Read { .. }))
}
