//! What makes an example an ordinary one, such as an application would produce.

use itertools::Itertools;

use super::{Attempt, Entry};
use crate::{
    catalog::Command,
    logic::Formula,
    model::{Link, Model, Ownership, names},
    program::parse,
    symbolic::{Row, State},
};

/// The table that says who is a tenant's member.
pub(super) fn membership<'m, 'a>(model: &'m Model<'a>) -> Option<&'m Link<'a>> {
    let links =
        model.links.iter().filter(|own| !own.is_share && model.is_owned_by_tenant(own.table));
    links.min_by_key(|own| {
        (!names::is_membership_table(&own.table.name.name), model.is_root(own.table))
    })
}

/// That the session has a context, its user is a member, and each row is an ordinary one of no other tenant.
pub(super) fn at_home(attempt: &mut Attempt) -> Vec<Formula> {
    let (model, machine) = (attempt.machine.model, &mut attempt.machine);
    let mut goals = vec![machine.session.bound, machine.premises.users_stay_home];
    for row in 0..attempt.rows_met {
        let (table, exists) = (machine.rows[row].table, machine.rows[row].exists);
        let foreign = machine.world().whose(row).foreign;
        goals.push(!machine.algebra.and([exists, foreign]));
        // A reference that is half set is switched off, which a remedy may well forbid.
        for key in table.foreign_keys.iter().filter(|key| key.columns.len() > 1) {
            let optional = key
                .columns
                .iter()
                .filter(|name| table.column(name).is_some_and(|own| !own.not_null));
            let unset = optional.map(|name| {
                let cell = machine.world().cell(row, name);
                machine.algebra.is_null(&cell)
            });
            let unset = unset.collect_vec();
            let ways = [!exists, machine.world().is_complete(row, key), machine.algebra.and(unset)];
            goals.push(machine.algebra.or(ways));
        }
    }
    for row in 0..attempt.rows_met {
        if let Ownership::PerUser(user) = model.ownership(attempt.machine.rows[row].table) {
            let (is_own, spells) = (
                attempt.machine.world().whose(row).own,
                attempt.machine.world().spells_user(row, user),
            );
            goals.push(attempt.machine.algebra.implies(is_own, spells));
        }
    }
    let rows = 0..attempt.machine.rows.len();
    goals.extend(rows.map(|row| attempt.machine.world().spells_holder(row)));
    goals.extend(own_parents(attempt));
    goals.extend(plain_update(attempt));
    // A policy that admits too much needs no membership, but its remedy will.
    let sessions = model.links.iter().filter(|own| own.yields.is_some());
    for link in sessions.chain(membership(model)).filter(|_| model.contexts[0].indirect) {
        let row = attempt.machine.world().stored_row(link.table);
        goals.extend([
            attempt.names_user((row, link)),
            attempt.machine.world().spells_user(row, link.column),
        ]);
        goals.push(attempt.machine.world().whose(row).own);
    }
    goals
}

/// That a written row refers to its user's own rows. A witness would fill in a stranger's.
fn own_parents(attempt: &mut Attempt) -> Vec<Formula> {
    let (machine, mut goals) = (&mut attempt.machine, Vec::new());
    let Entry::Relation(table, _) = attempt.step.entry else { return goals };
    let is_written = |own: &Row| own.state == State::Written && own.table.name == table.name;
    let Some(row) = machine.rows.iter().position(is_written) else { return goals };
    for key in &table.foreign_keys {
        let Some(parent) = machine.schema.relation(&key.parent) else { continue };
        let Ownership::PerUser(user) = machine.model.ownership(parent) else { continue };
        if key.parent_columns == [*user] {
            continue;
        }
        let mut world = machine.world();
        let above = world.stored_row(parent);
        let pairs = key.columns.iter().zip(&key.parent_columns);
        let mut is_own =
            pairs.map(|(own, theirs)| world.cells_equal((row, own), (above, theirs))).collect_vec();
        is_own.extend([world.whose(above).own, world.spells_user(above, user)]);
        let is_unset = !world.is_complete(row, key);
        is_own.push(machine.rows[above].exists);
        let is_own = machine.algebra.and(is_own);
        goals.push(machine.algebra.or([is_unset, is_own]));
    }
    goals
}

/// That an update sets one column of free text, if it can, and so none that a remedy may protect.
fn plain_update(attempt: &Attempt) -> Vec<Formula> {
    let Entry::Relation(table, Command::Update) = attempt.step.entry else { return Vec::new() };
    let rules = table
        .checks
        .iter()
        .map(|own| &own.expression)
        .chain(table.indexes.iter().map(|own| &own.definition));
    let ruled = rules.flat_map(|sql| parse::columns(sql, table)).collect_vec();
    let choices = &attempt.step.choices;
    let plain = choices.iter().position(|own| {
        own.sql_type == "text"
            && !ruled.contains(&own.name)
            && !attempt.machine.model.is_key(table, own.name)
            && table.column(own.name).is_some_and(|own| own.default.is_none())
            && !table.foreign_keys.iter().any(|key| key.columns.iter().any(|name| name == own.name))
    });
    let listed = choices.iter().enumerate().filter(|_| plain.is_some());
    listed.map(|(place, own)| if Some(place) == plain { own.listed } else { !own.listed }).collect()
}
