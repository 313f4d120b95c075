//! Runs something a second time, in a database that holds none of the other tenants' rows.
//!
//! If no database differs from that one in what a caller observes, no two differ from each other.

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;

use super::{Action, Effect, Machine, RowId, State, Value, effects::Mark};
use crate::{catalog::Name, logic::Formula};

/// What a caller is given back.
#[derive(Clone)]
pub(crate) struct Outcome {
    pub fails: Formula,
    /// `None` for a set of rows, of which we know only one.
    pub values: Option<Vec<Value>>,
}

/// One run: where it began and ended, and what it gave.
#[derive(Clone)]
pub(crate) struct Run<'a> {
    start: Mark,
    end: Mark,
    path: Formula,
    writes: (HashMap<&'a Name, usize>, usize),
    generated: Range<usize>,
    proved_calls: usize,
    was_elevated: bool,
    pub outcome: Outcome,
}

impl Run<'_> {
    pub(crate) fn signals(&self) -> Range<usize> {
        self.start.signals..self.end.signals
    }
}

impl<'a> Machine<'a> {
    /// Runs `f` for its result, and keeps its effects out of the statement's.
    pub(crate) fn aside<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> (T, Vec<Effect<'a>>) {
        let (effects, permits) = (self.effects.len(), self.permits.len());
        let result = f(self);
        self.permits.truncate(permits);
        (result, self.effects.split_off(effects))
    }

    /// Runs `f` so that it can be compared with a second run later.
    pub(crate) fn observe(&mut self, f: impl FnOnce(&mut Self) -> Outcome) -> Run<'a> {
        let (start, path, history) = (self.mark(), self.path, &self.history);
        let writes = (history.writes.clone(), history.unknown_writes);
        let (generated, was_elevated) = (history.generated.len(), history.was_elevated);
        let proved_calls = history.proved_calls;
        let outcome = f(self);
        let generated = generated..self.history.generated.len();
        Run {
            start,
            end: self.mark(),
            path,
            writes,
            generated,
            proved_calls,
            was_elevated,
            outcome,
        }
    }

    /// When the caller could tell `first` from `again`, which does the same with the tenant alone.
    pub(crate) fn differs_alone(
        &mut self,
        first: &Run<'a>,
        again: impl FnOnce(&mut Self) -> Outcome,
    ) -> Formula {
        if first.outcome.values.is_none() || self.session.changes_settings() {
            return Formula::TRUE;
        }
        let history = &mut self.history;
        (history.writes, history.unknown_writes) = first.writes.clone();
        (history.proved_calls, history.was_elevated) = (first.proved_calls, first.was_elevated);
        history.replayed = history.generated[first.generated.clone()].iter().copied().collect();
        let searches = self.facts.searches.len();
        let (second, effects) =
            self.aside(|machine| machine.under(first.path, |machine| machine.observe(again)));
        self.history.replayed.clear();
        self.facts.searches[searches..].iter_mut().for_each(|search| search.is_alone = true);
        for row in second.start.rows..second.end.rows {
            if self.rows[row].state == State::Stored {
                let foreign = self.world().whose(row).foreign;
                self.algebra.assume(&[self.rows[row].exists], !foreign);
            }
        }
        let earlier = self.effects[first.start.effects..first.end.effects].to_vec();
        let same = [
            self.same_outcome(&first.outcome, &second.outcome),
            self.same_signals(first, &second),
            self.same_writes(&earlier, &effects),
        ];
        let (same, consistent) = (self.algebra.and(same), self.checked_alike(first, &second));
        self.algebra.and([consistent, !same])
    }

    fn same_outcome(&mut self, first: &Outcome, second: &Outcome) -> Formula {
        let Some((with, without)) = first.values.as_ref().zip(second.values.as_ref()) else {
            return Formula::FALSE;
        };
        let values = self.algebra.same_values(with, without);
        let ways = [
            self.algebra.and([!first.fails, !second.fails, values]),
            self.algebra.and([first.fails, second.fails]),
        ];
        self.algebra.or(ways)
    }

    fn same_signals(&mut self, first: &Run, second: &Run) -> Formula {
        let sides = [first, second].map(|run| self.signals[run.signals()].to_vec());
        let mut same = Vec::new();
        for wording in sides.iter().flatten().map(|signal| &signal.wording).unique() {
            let [with, without] = [0, 1]
                .map(|side| sides[side].iter().filter(|own| own.wording == *wording).collect_vec());
            // The first error ends the statement, but each notice is seen.
            if with.iter().all(|signal| signal.is_error) {
                let raised =
                    [&with, &without].map(|all| self.algebra.or(all.iter().map(|own| own.when)));
                same.push(self.algebra.iff(raised[0], raised[1]));
            } else if with.len() == without.len() {
                same.extend(
                    with.iter().zip(&without).map(|(a, b)| self.algebra.iff(a.when, b.when)),
                );
            } else {
                return Formula::FALSE;
            }
            for (a, b) in with.iter().cartesian_product(&without) {
                let values = self.algebra.same_values(&a.values, &b.values);
                same.push(self.algebra.or([!a.when, !b.when, values]));
            }
        }
        self.algebra.and(same)
    }

    fn same_writes(&mut self, first: &[Effect<'a>], second: &[Effect<'a>]) -> Formula {
        let acts =
            |effect: &&Effect| matches!(effect.action, Action::Write { .. } | Action::Unknown(_));
        let mut same = Vec::new();
        for pair in first.iter().filter(acts).zip_longest(second.iter().filter(acts)) {
            let (with, without) = pair.left_and_right();
            let whens = [with, without].map(|effect| effect.map_or(Formula::FALSE, |own| own.when));
            let rows = match (with.map(|own| &own.action), without.map(|own| &own.action)) {
                (Some(Action::Write { old, new }), Some(Action::Write { old: was, new: is })) => {
                    let rows = [self.same_rows(*old, *was), self.same_rows(*new, *is)];
                    self.algebra.and(rows)
                }
                _ => Formula::FALSE,
            };
            let ways = [
                self.algebra.and([!whens[0], !whens[1]]),
                self.algebra.and([whens[0], whens[1], rows]),
            ];
            same.push(self.algebra.or(ways));
        }
        self.algebra.and(same)
    }

    /// The keys treat equal rows alike. Where another tenant's row decides that, it is a harm of its own.
    fn checked_alike(&mut self, first: &Run, second: &Run) -> Formula {
        let [with, without] = [first, second].map(|run| {
            (run.start.rows..run.end.rows)
                .filter(|row| self.rows[*row].state == State::Written)
                .collect_vec()
        });
        let mut all = Vec::new();
        for (a, b) in with.into_iter().zip(without) {
            let (same, a, b) =
                (self.same_rows(Some(a), Some(b)), self.rows[a].clone(), self.rows[b].clone());
            let alike = [self.algebra.iff(a.exists, b.exists), self.algebra.iff(a.kept, b.kept)];
            let alike = self.algebra.and(alike);
            all.push(self.algebra.or([!same, !a.allowed, !b.allowed, alike]));
        }
        self.algebra.and(all)
    }

    fn same_rows(&mut self, first: Option<RowId>, second: Option<RowId>) -> Formula {
        let Some((a, b)) = first.zip(second) else { return (first == second).into() };
        let (a, b) = (self.rows[a].clone(), self.rows[b].clone());
        match a.state {
            _ if a.table.name != b.table.name => Formula::FALSE,
            State::Written => self.algebra.same_value(
                &Value::record((*a.values).clone()),
                &Value::record((*b.values).clone()),
            ),
            _ => self.algebra.equal(a.term, b.term),
        }
    }
}
