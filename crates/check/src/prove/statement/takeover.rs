//! A write that crosses the wall may also give its author the other tenant's rows elsewhere.

use super::{
    Examination, Harm,
    search::{Found, search},
};
use crate::{
    logic::Formula,
    prove::{Takeover, scenario::Builder},
    symbolic::RowId,
};

impl Examination<'_, '_> {
    /// Notes a case of `goal` in which the `new` row names the session's user, or has become its tenant's.
    pub(super) fn note_takeover(&mut self, victim: RowId, new: RowId, goal: Formula) {
        let (schema, model) = (self.prover.schema, self.prover.model);
        let table = self.attempt.machine.rows[new].table;
        let is_looked_up = model.is_link(table) || !schema.referrers(table).is_empty();
        let is_known = self.proof.takeovers.iter().any(|own| own.table.name == table.name);
        if !self.prover.has_database || self.attempt.earlier.is_some() || !is_looked_up || is_known
        {
            return;
        }
        let mut gains: Vec<_> =
            model.links_in(table).map(|link| self.names_user((new, link))).collect();
        let machine = &mut self.attempt.machine;
        gains.push(machine.world().standing(new).own);
        let goals = [goal, machine.session.bound, machine.algebra.or(gains)];
        let (goal, harm) = (machine.algebra.and(goals), Harm::Change(victim));
        if let Found::Examples(examples) = machine.sparing(|own| search(own, goal, &harm)) {
            let mut builder = Builder::new(&mut self.attempt, &examples[0].0);
            let (seed, tenant) = (builder.seeds_of(victim).pop(), builder.other_tenant());
            let scenario = builder.showing(&harm);
            self.proof.takeovers.push(Takeover { table, scenario, tenant, victim: seed });
        }
    }
}
