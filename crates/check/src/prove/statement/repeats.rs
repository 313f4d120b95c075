//! Harms that would add nothing to those which are suspected already.
//!
//! A statement that leaks mostly does so at every step, and each step sets the same triggers off.
//! It is not isolated in any case, so only the tables that it may write need to be kept.

use itertools::Itertools;

use super::{Examination, Fact, Harm, blame::blame, examples::Decision};
use crate::{
    catalog::Name,
    logic::Formula,
    symbolic::{Action, Breach, Effect, RowId, Via},
};

/// How many suspicions of one cause and deed a statement gets, once it has taken this much effort.
const MAX_ALIKE: (usize, usize) = (2, 10_000);
const MAX_EFFORT_ONCE_SUSPECTED: usize = 100_000;
/// The same once more witnesses of one serious cause are waiting than would ever be run.
const MAX_EFFORT_ONCE_REPEATED: (usize, usize) = (20_000, 5);
/// That also holds with this many of any causes.
const MAX_SUSPICIONS: usize = 10;

impl<'a> Examination<'_, 'a> {
    /// Those of `goals` that may hold and would then be news, or else all that there is to say.
    pub(super) fn news(
        &mut self,
        effect: &Effect<'a>,
        harm: &Harm<'a>,
        goals: &[Formula],
    ) -> Result<Vec<Formula>, Decision> {
        let told = self.told(effect, harm);
        let (given, machine) = (self.attempt.given, &mut self.attempt.machine);
        let mut news = goals.iter().map(|goal| machine.algebra.and([*goal, !told])).collect_vec();
        news.retain(|goal| !machine.impossible(&[*goal, given]));
        if !news.is_empty() {
            return Ok(news);
        }
        if told == Formula::FALSE || goals.iter().all(|goal| machine.impossible(&[*goal, given])) {
            return Err(Decision::Nothing);
        }
        let table = &machine.rows[harm.row()].table.name;
        self.proof.may_forge.extend(harm.is_write().then_some(table));
        Err(Decision::Open)
    }

    /// Whether the statement cannot be proved any more, and further effects would be costly to decide.
    pub(super) fn has_seen_enough(&self) -> bool {
        let (machine, suspicions) = (&self.attempt.machine, &self.proof.suspicions);
        if suspicions.is_empty() {
            return machine.has_given_up() && !self.proof.open.is_empty();
        }
        let (effort, repeats) = MAX_EFFORT_ONCE_REPEATED;
        let claims = suspicions.iter().map(|own| &own.candidates[0].claim);
        let plain = claims.filter(|own| own.severity.is_serious() && own.question.is_none());
        let is_repeated =
            || plain.counts_by(|own| (own.rule, &own.object)).values().any(|own| *own >= repeats);
        machine.effort() > MAX_EFFORT_ONCE_SUSPECTED
            || (machine.effort() > effort && (suspicions.len() >= MAX_SUSPICIONS || is_repeated()))
    }

    /// Whether to leave a write that a trigger or a cascade makes undecided. Other proofs then assume the worst of it.
    pub(super) fn skips_write(&mut self, effect: &Effect<'a>, row: RowId) -> bool {
        let table = self.attempt.machine.rows[row].table;
        let skips = (effect.fired_by.is_some() || matches!(effect.via, Via::Cascade(..)))
            && self.proof.suspicions.len() >= MAX_SUSPICIONS
            && self.has_seen_enough();
        if skips && !self.proof.may_forge.contains(&&table.name) {
            self.proof.may_forge.push(&table.name);
        }
        if skips && matches!(effect.action, Action::Write { new: Some(_), .. }) {
            Breach::ALL.into_iter().for_each(|own| self.tell(Fact::Breached(own), table));
        }
        skips
    }

    /// When the harm is told by another.
    fn told(&mut self, effect: &Effect<'a>, harm: &Harm<'a>) -> Formula {
        let table = self.attempt.machine.rows[harm.row()].table;
        let may_make_member = harm.is_write() && self.prover.model.is_link(table);
        if self.is_repeat(effect, harm, may_make_member.then_some(&table.name)) {
            return Formula::TRUE;
        }
        // What a trigger does because the statement changes another tenant's row is that change's doing.
        let follows = effect.fired_by.is_some() && !may_make_member;
        self.attempt.machine.algebra.or(self.changes.iter().copied().filter(|_| follows))
    }

    fn is_repeat(&self, effect: &Effect<'a>, harm: &Harm<'a>, forges: Option<&Name>) -> bool {
        let (most, effort) = MAX_ALIKE;
        if self.proof.suspicions.len() < most || self.attempt.machine.effort() < effort {
            return false;
        }
        let new = blame(&self.attempt, effect, harm, None);
        let alike = self.proof.suspicions.iter().filter(|own| {
            let claim = &own.candidates[0].claim;
            (claim.rule, &claim.object, &claim.part) == (new.rule, &new.object, &new.part)
                && (claim.action, &claim.question) == (new.action, &None)
                && claim.severity <= new.severity
                && own.settled_by.is_none()
                && (forges.is_none() || own.forges == forges)
        });
        alike.count() >= most
    }
}
