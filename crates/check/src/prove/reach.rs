//! Whether a role keeps, in one schema, the rows of its own that it reaches in another.

use crate::{
    catalog::{Command, Relation, Schema},
    duties::Actor,
    logic::{Answer, Formula},
    model::{Model, Ownership},
    symbolic::{Action, Clause, Machine, Reading, Record},
};

use super::statement::{Attempt, Entry};

/// One version of a relation, with its schema and model.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    pub schema: &'a Schema<'a>,
    pub model: &'a Model<'a>,
    pub relation: &'a Relation,
}

/// Whether `role` can run `command` on some row of its own tenant's, or on a keyless table's.
pub(crate) fn reaches_own_rows(version: Version, role: &str, command: Command) -> bool {
    let Version { schema, model, relation } = version;
    if !schema.reaches(role, relation, command.privilege()) {
        return false;
    }
    let mut machine = Attempt::run(
        schema,
        model,
        Actor { login: role, role },
        Entry::Relation(relation, command),
    )
    .machine;
    let mut ways = Vec::new();
    for effect in machine.effects.clone() {
        ways.push(match effect.action {
            Action::Read { reading: Reading::Lookup(_) | Reading::Target, .. }
            | Action::Fault { .. } => continue,
            Action::Read { row, .. }
            | Action::Write { old: Some(row), .. }
            | Action::Write { new: Some(row), .. }
                if model.is_owned(machine.rows[row].table) =>
            {
                let own = machine.world().whose(row).own;
                machine.algebra.and([effect.when, own])
            }
            _ => effect.when,
        });
    }
    let some_way = machine.algebra.or(ways);
    !machine.impossible(&[some_way, machine.premises.no_forgery])
}

/// Whether each row of its own on which `role` can run `command` in `old`, it still can in `new`.
/// `None` where that is not decided.
pub(crate) fn keeps_own_rows<'a>(
    old: Version<'a>,
    new: Version<'a>,
    role: &'a str,
    command: Command,
) -> Option<bool> {
    if !reaches_own_rows(old, role, command) {
        return Some(true);
    }
    let may = |version: Version, name: &str| {
        version.relation.column(name).is_some_and(|column| {
            version.schema.may_on_column(role, version.relation, column, command.privilege())
        })
    };
    let loses_column =
        old.relation.columns.iter().any(|column| may(old, &column.name) && !may(new, &column.name));
    if (loses_column && command != Command::Delete) || !reaches_own_rows(new, role, command) {
        return Some(false);
    }
    if old.relation.view.is_some() || new.relation.view.is_some() {
        let query = |version: Version<'a>| version.relation.view.as_ref().map(|view| &view.query);
        return (query(old) == query(new)).then_some(true);
    }
    let clauses = match command {
        Command::Insert => &[Clause::Check][..],
        Command::Update => &[Clause::Using, Clause::Check],
        _ => &[Clause::Using],
    };
    let answers: Vec<_> =
        clauses.iter().map(|clause| still_admits(old, new, role, command, *clause)).collect();
    if answers.contains(&Some(false)) {
        Some(false)
    } else {
        answers.into_iter().collect::<Option<Vec<_>>>().map(|_| true)
    }
}

fn still_admits<'a>(
    old: Version<'a>,
    new: Version<'a>,
    role: &'a str,
    command: Command,
    clause: Clause,
) -> Option<bool> {
    let mut machine = Machine::new(new.schema, new.model, role);
    let row = machine.world().stored_row(new.relation);
    let record: Record = (*machine.rows[row].values).clone();
    let own = if new.model.is_owned(new.relation) {
        machine.world().whose(row).own
    } else {
        Formula::TRUE
    };
    let spells = match new.model.ownership(new.relation) {
        Ownership::PerUser(user) => machine.world().spells_user(row, user),
        _ => machine.world().spells_holder(row),
    };
    // Personal rows take the user, and the others the tenant.
    let needed = new.model.holders(new.relation).map(|_| machine.session.identities.clone());
    let brought = needed.into_iter().flatten().map(|(term, _)| machine.brings(term));
    let own = brought.chain([own, spells]).collect::<Vec<_>>();
    let own = machine.algebra.and(own);
    let admitted = machine.admits(new.relation, command, clause, &record);
    let (called, consulted) =
        (std::mem::take(&mut machine.called), std::mem::take(&mut machine.consulted));
    (machine.schema, machine.program) = (old.schema, &old.model.program);
    let was_admitted = machine.admits(old.relation, command, clause, &record);
    (machine.schema, machine.program) = (new.schema, &new.model.program);
    let same_rules = |before: &Relation, now: &Relation, command| {
        let rules = |schema: &Schema, table| {
            (
                schema.row_security_binds(role, table),
                schema.policies(role, table, command),
                &table.view,
            )
        };
        rules(old.schema, before) == rules(new.schema, now)
    };
    let is_unchanged = same_rules(old.relation, new.relation, command)
        && machine.called.values().eq(called.values())
        && machine.consulted.keys().eq(consulted.keys())
        && machine.consulted.values().zip(consulted.values()).all(|(before, now)| {
            before.grants == now.grants && same_rules(before, now, Command::Select)
        });
    if is_unchanged {
        return Some(true);
    }
    let premises = machine.premises;
    match machine.solve(&[
        machine.rows[row].exists,
        own,
        machine.session.bound,
        premises.no_forgery,
        was_admitted,
        !admitted,
    ]) {
        Answer::Impossible => Some(true),
        // A subquery that finds nothing is only approximated.
        Answer::Possible(example)
            if example.gap(&machine.algebra).is_none()
                && machine.rows.iter().all(|row| !row.looked_up) =>
        {
            Some(false)
        }
        _ => None,
    }
}
