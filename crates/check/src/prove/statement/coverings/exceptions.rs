//! The declaration that one way through a policy shares rows across tenants on purpose.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;

use super::Finder;
use crate::{
    Topic,
    catalog::Command,
    logic::{Formula, Shape, Term},
    prove::statement::{Harm, meant},
    symbolic::{Clause, Machine, RowId, State},
};

impl Finder<'_, '_> {
    /// One way through a policy ties the row to a caller who brings no special claim, and nothing of their own choosing.
    pub(super) fn exceptions(&mut self) {
        let (row, machine) = (self.harm.row(), &mut self.attempt.machine);
        let (model, table) = (machine.model, machine.rows[row].table);
        let is_due = match self.harm {
            Harm::Read(_) => true,
            Harm::Change(_) => !model.lists_members(table),
            _ => false,
        };
        if !is_due || self.effect.elevated || self.attempt.earlier.is_some() {
            return;
        }
        for way in model.exceptions(table) {
            let machine = &mut self.attempt.machine;
            let is_writers = way.policy.command != Some(Command::Select);
            let taken = machine.alternatives.iter().filter(|own| {
                (own.subject, own.clause) == (Some(row), Clause::Using)
                    && (&own.policy.name, &own.sql) == (&way.policy.name, &way.sql)
                    && (is_writers || matches!(self.harm, Harm::Read(_)))
            });
            let taken = taken.map(|own| own.passes).collect_vec();
            let logic = &machine.algebra;
            let terms = logic.subterms(logic.terms_of(taken.iter().copied()));
            let is_special = |term: &Term| match logic.shape(*term) {
                Shape::Input(input) => {
                    input.is_editable()
                        || (machine.session.trusted.contains(term) && !input.is_address())
                }
                _ => false,
            };
            if terms.iter().any(is_special) || !leads_to_caller(machine, row, &taken) {
                continue;
            }
            let forged = machine
                .rows
                .iter()
                .filter(|own| own.state == State::Forged)
                .map(|own| !own.exists)
                .collect_vec();
            let inputs = terms
                .into_iter()
                .filter(|own| matches!(machine.algebra.shape(*own), Shape::Input(_)))
                .collect_vec();
            let is_context = inputs
                .iter()
                .any(|own| machine.session.identities.iter().any(|(term, _)| term == own));
            let brought = match is_context {
                true => vec![machine.session.bound],
                false => {
                    inputs.into_iter().map(|own| !machine.algebra.equal(own, Term::NULL)).collect()
                }
            };
            let all =
                [machine.algebra.or(taken), machine.algebra.or(brought), meant::no_switch(machine)];
            let when = machine.algebra.and(all.into_iter().chain(forged));
            // A narrower declaration is asked for first.
            let narrower = self.found.iter().filter(|own| own.is_likely).map(|own| !own.when);
            let uncovered = [when].into_iter().chain(narrower).collect_vec();
            let is_likely = model.is_established && !machine.impossible(&uncovered);
            self.add(Topic::MeantPolicies, &way.subject, when, is_likely);
        }
    }
}

/// Whether comparisons lead from the row to the session, through rows that `tests` look up and
/// through no tenant key. A test that fails to mention the row opens all rows, and shares none.
fn leads_to_caller(machine: &Machine, row: RowId, tests: &[Formula]) -> bool {
    let (model, logic) = (machine.model, &machine.algebra);
    let behind = logic.variables_behind(tests);
    let rows = machine.rows.iter().enumerate();
    let rows =
        rows.filter(|(id, own)| *id == row || behind.contains(&logic.flag_variable(own.exists)));
    let tables: HashMap<_, _> = rows.map(|(_, own)| (own.term, own.table)).collect();
    // The row that a term is a column of, or `Term::NULL` for the session.
    let holders = |term: Term| {
        let parts = logic.subterms([term]).into_iter().filter_map(|own| match logic.shape(own) {
            Shape::Input(_) => Some(Term::NULL),
            Shape::Field(of, column) if !model.is_key(tables.get(of)?, column) => Some(*of),
            _ => None,
        });
        parts.collect_vec()
    };
    let pairs = logic.equalities(machine.conditions()).into_iter();
    let pairs =
        pairs.flat_map(|(one, other)| holders(one).into_iter().cartesian_product(holders(other)));
    let next = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).into_group_map();
    let (mut reached, mut place) = (IndexSet::from([machine.rows[row].term]), 0);
    while let Some(from) = reached.get_index(place) {
        reached.extend(next.get(from).into_iter().flatten());
        place += 1;
    }
    reached.contains(&Term::NULL)
}
