//! The questions about a row that is read. It does no harm if the caller cannot tell that it is there.

use super::{Entry, Examination, Fact, Harm, blame::blame, keys::is_surrogate};
use crate::{
    Topic,
    logic::Formula,
    model::Ownership,
    symbolic::{Effect, Reading, RowId, Signal},
};

/// How many of a statement's errors are each given an example of their own.
const MAX_SIGNALS: usize = 4;

impl<'a> Examination<'_, 'a> {
    pub(super) fn read(
        &mut self,
        effect: &Effect<'a>,
        row: RowId,
        exposed: Formula,
        reading: Reading,
    ) {
        if self.suspected.contains(&row) {
            return;
        }
        let private = match reading {
            Reading::Target => Formula::TRUE,
            _ => self.is_private(row, effect.when),
        };
        let machine = &mut self.attempt.machine;
        let whose = machine.world().whose(row);
        let foreign = machine.algebra.and([effect.when, whose.foreign, private]);
        let mut goals = match machine.impossible(&[foreign]) {
            true => Vec::new(),
            false => self.telling(effect, row, foreign, reading),
        };
        if reading == Reading::Values {
            let machine = &mut self.attempt.machine;
            let common = machine.algebra.or([whose.shared, whose.unassigned]);
            let answers = self.attempt.run.as_ref().map_or(Formula::TRUE, |run| !run.outcome.fails);
            goals.push(machine.algebra.and([
                effect.when,
                !machine.session.bound,
                common,
                answers,
                private,
            ]));
        }
        let peeks = reading == Reading::Values
            && self.attempt.step.entry.lets_peek(self.prover.model, effect);
        if !self.decide(effect, Harm::Read(row), &goals).is_plain_leak()
            && peeks
            && exposed != effect.when
        {
            let goal = self.attempt.machine.algebra.and([exposed, whose.foreign, private]);
            self.decide(effect, Harm::Peek(row), &[goal]);
        }
        // A path that shows every tenant's rows says nothing about which rows are meant for all.
        if reading == Reading::Values && !self.suspected.contains(&row) {
            self.note_common_reads(row, if peeks { exposed } else { effect.when });
        }
    }

    pub(super) fn fault(&mut self, effect: &Effect<'a>, row: RowId, signal: &Signal) {
        let is_hidden = !effect.elevated
            && !self.prover.model.places(self.attempt.machine.rows[row].table).is_empty();
        if is_hidden || self.suspected.contains(&row) {
            return;
        }
        let private = self.is_private(row, effect.when);
        let machine = &mut self.attempt.machine;
        let foreign = machine.world().whose(row).foreign;
        let goal = machine.algebra.and([effect.when, foreign, private]);
        // Text that is no number fails a cast by itself, but a division needs a zero.
        let zero = signal
            .values
            .get(1)
            .map_or(Formula::FALSE, |divisor| machine.algebra.spells(divisor, "0"));
        let goals = [machine.algebra.and([goal, zero]), goal];
        self.decide(effect, Harm::Fault(row), &goals);
    }

    /// The cases of `goal`, which reads a row of another tenant, in which the caller can tell.
    fn telling(
        &mut self,
        effect: &Effect<'a>,
        row: RowId,
        goal: Formula,
        reading: Reading,
    ) -> Vec<Formula> {
        if let Reading::Lookup(guard) = reading {
            let machine = &mut self.attempt.machine;
            // Admitting another tenant's row, or failing on one, is a harm of its own.
            let subject = machine.guards[guard].subject;
            let foreign =
                subject.map_or(Formula::FALSE, |subject| machine.world().whose(subject).foreign);
            let exists = subject.map_or(Formula::TRUE, |subject| machine.rows[subject].exists);
            let goal = machine.algebra.and([goal, exists, !foreign]);
            if machine.impossible(&[goal]) {
                return Vec::new();
            }
            let differs = machine.guard_differs(guard);
            return vec![machine.algebra.and([goal, differs])];
        }
        let run = self.attempt.run.clone().filter(|_| !self.attempt.machine.has_given_up());
        let Some(run) = run else { return vec![goal] };
        let differs = self.attempt.differs();
        let machine = &mut self.attempt.machine;
        if machine.impossible(&[goal, differs]) {
            return Vec::new();
        }
        if self.shows_only_an_id(row, goal) {
            let table = &self.attempt.machine.rows[row].table.name;
            if !self.prover.model.is_declared(Topic::PublicIds, table) {
                let claim = blame(&self.attempt, effect, &Harm::Read(row), None)
                    .asking(Topic::PublicIds, table);
                let deed = format!(
                    "{} can learn whether another tenant has a given id in {table}",
                    self.attempt.actor
                );
                self.doubt(
                    super::Claim { deed, ..claim },
                    "the statement fails differently then",
                    None,
                );
            }
            return Vec::new();
        }
        let machine = &mut self.attempt.machine;
        let mut signals = machine.signals[run.signals()].to_vec();
        // An error that repeats a value shows more than one that does not.
        signals.sort_by_key(|signal| signal.values.is_empty());
        let cases =
            [!run.outcome.fails].into_iter().chain(signals.iter().map(|signal| signal.when));
        let mut goals = Vec::new();
        for case in cases {
            if goals.len() <= MAX_SIGNALS && !machine.impossible(&[goal, case, differs]) {
                goals.push(machine.algebra.and([goal, case]));
            }
        }
        if goals.is_empty() { vec![goal] } else { goals }
    }

    /// Whether the row is found by a generated key, and all that it can do is choose among fixed errors.
    fn shows_only_an_id(&mut self, row: RowId, goal: Formula) -> bool {
        let (model, machine) = (self.prover.model, &mut self.attempt.machine);
        let (Some(run), stored) = (&self.attempt.run, machine.rows[row].clone()) else {
            return false;
        };
        let signals = machine.signals[run.signals()].to_vec();
        let deciding = machine.algebra.terms_of(signals.iter().map(|signal| signal.when));
        let searched = machine.searched_terms();
        let mut is_found_by_id = model.is_root(stored.table);
        for column in &stored.table.columns {
            let field = machine.algebra.field(stored.term, &column.name);
            if !searched.contains(&field) && !deciding.contains(&field) {
                continue;
            }
            let is_id = is_surrogate(stored.table, column);
            let mut references = stored.table.foreign_keys.iter().flat_map(|key| &key.columns);
            if !is_id
                && !model.is_key(stored.table, &column.name)
                && !references.any(|own| *own == column.name)
            {
                return false;
            }
            is_found_by_id |= is_id;
        }
        let repeating = signals
            .iter()
            .filter(|signal| signal.values.iter().any(|value| machine.comes_from_any_row(value)));
        let shows_more: Vec<_> =
            repeating.map(|signal| signal.when).chain([!run.outcome.fails]).collect();
        let shows_more = machine.algebra.or(shows_more);
        is_found_by_id && machine.impossible(&[goal, shows_more])
    }

    /// Notes whether tenants see rows of the table that are nobody's, when `seen` holds.
    fn note_common_reads(&mut self, row: RowId, seen: Formula) {
        if !matches!(
            self.attempt.step.entry,
            Entry::Call(_) | Entry::Relation(_, crate::catalog::Command::Select)
        ) {
            return;
        }
        let machine = &mut self.attempt.machine;
        let (whose, stored) = (machine.world().whose(row), machine.rows[row].clone());
        let blank = machine.algebra.and([whose.blank, machine.session.bound]);
        let mut others =
            vec![seen, machine.session.bound, !whose.own, !whose.unassigned, !whose.blank];
        for publication in machine.model.publications(stored.table) {
            others.push(!super::meant::publishes(machine, row, publication).0);
        }
        if matches!(machine.model.ownership(stored.table), Ownership::PerUser(_))
            && !machine.impossible(&others)
        {
            self.tell(Fact::ColleagueRead, stored.table);
            self.secrets_for_colleagues(stored.table);
        }
        for (fact, whose) in [(Fact::UnassignedRead, whose.unassigned), (Fact::BlankRead, blank)] {
            let machine = &mut self.attempt.machine;
            if machine.impossible(&[whose, seen]) {
                continue;
            }
            // A row that names the session is the session's, whatever its key.
            let mut goals = vec![whose, seen];
            for (identity, _) in machine.session.identities.clone() {
                goals.extend(
                    stored
                        .values
                        .fields
                        .iter()
                        .map(|(_, value)| !machine.algebra.is(value, identity)),
                );
            }
            // So is one that a row with no tenant shares with the session's user.
            for other in 0..self.attempt.rows_met {
                let table = self.attempt.machine.rows[other].table;
                for link in self.prover.model.links_in(table).filter(|link| link.is_share) {
                    let named = self.attempt.names_user((other, link));
                    let shares = [named, self.attempt.machine.world().whose(other).unassigned];
                    goals.push(!self.attempt.machine.algebra.and(shares));
                }
            }
            if !self.attempt.machine.impossible(&goals) {
                for table in
                    self.prover.schema.descendants(stored.table).into_iter().chain([stored.table])
                {
                    self.tell(fact, table);
                }
            }
        }
    }
}
