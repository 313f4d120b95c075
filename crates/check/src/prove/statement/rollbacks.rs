//! Writes that are rolled back. They leave nothing behind, but what runs before the rollback sees them.
//!
//! Stored rows are taken to be sane because every lasting write is checked. So a write that does not
//! last is checked too, if its table is read after it.

use super::{Claim, Examination};
use crate::{
    Rule,
    catalog::Relation,
    logic::Formula,
    symbolic::{Action, Effect, RowId},
};

impl<'a> Examination<'_, 'a> {
    pub(super) fn rolled_back_writes(&mut self) {
        // With a suspected leak, the statement is not isolated in any case.
        let is_undone = |own: &Effect| own.made != own.when;
        if self.proof.suspects_harm() || !self.attempt.machine.effects.iter().any(is_undone) {
            return;
        }
        let effects = self.attempt.machine.effects.clone();
        for (place, effect) in effects.iter().enumerate() {
            let Action::Write { old, new } = effect.action else { continue };
            let table = self.attempt.machine.rows[old.or(new).unwrap_or_default()].table;
            if is_undone(effect)
                && self.is_new_path(effect)
                && self.may_mislead(effect, (old, new), table, &effects[place..])
            {
                let (actor, object) = (self.attempt.actor, self.attempt.step.entry.object());
                let deed = format!(
                    "{actor} may write rows of {} through {object} that reach another tenant, and use them before the write is rolled back",
                    table.name
                );
                return self.proof.leave_open(Claim::new(Rule::NotUnderstood, actor, object, deed));
            }
        }
    }

    fn may_mislead(
        &mut self,
        effect: &Effect<'a>,
        (old, new): (Option<RowId>, Option<RowId>),
        table: &'a Relation,
        later: &[Effect<'a>],
    ) -> bool {
        let seen = self.reads(table, later.iter());
        if seen == Formula::FALSE {
            return false;
        }
        // A trigger that refuses a bad reference reads the table too, and that is no fault.
        let seen_by_caller = self.reads(table, later.iter().filter(|own| own.fired_by.is_none()));
        let machine = &mut self.attempt.machine;
        let undone = machine.algebra.and([effect.made, !effect.when]);
        let foreign: Vec<_> =
            old.into_iter().chain(new).map(|row| machine.world().whose(row).foreign).collect();
        let foreign = machine.algebra.or(foreign);
        if !machine.impossible(&[undone, seen, foreign]) {
            return true;
        }
        let mut passing = effect.clone();
        passing.when = machine.algebra.and([undone, seen_by_caller]);
        if machine.impossible(&[passing.when]) {
            return false;
        }
        let was_scouting = std::mem::replace(&mut self.is_scouting, true);
        let proof = std::mem::take(&mut self.proof);
        match self.prover.model.is_owned(table) {
            true => self.write(&passing, old, new),
            // A list of staff has no tenant key, and is trusted all the same.
            false => self.keyless(&passing, old.or(new).unwrap_or_default()),
        }
        let trial = std::mem::replace(&mut self.proof, proof);
        self.is_scouting = was_scouting;
        self.proof.notes.extend(trial.notes.questions());
        !trial.is_clean() || trial.notes.tells_more_than(&self.proof.notes)
    }

    /// When one of `effects` reads `table`, by its own name or a parent's or partition's.
    fn reads<'e>(
        &mut self,
        table: &'a Relation,
        effects: impl Iterator<Item = &'e Effect<'a>>,
    ) -> Formula
    where
        'a: 'e,
    {
        let (schema, machine) = (self.prover.schema, &mut self.attempt.machine);
        let holds = |whole: &Relation, part: &Relation| {
            whole.name == part.name
                || schema.descendants(whole).iter().any(|own| own.name == part.name)
        };
        let reads = effects.filter(|effect| match effect.action {
            Action::Read { row, .. } => {
                let read = machine.rows[row].table;
                holds(read, table) || holds(table, read)
            }
            _ => false,
        });
        let reads: Vec<_> = reads.map(|effect| effect.when).collect();
        machine.algebra.or(reads)
    }
}
