//! What follows from a subquery having found nothing.

use std::ops::Range;

use itertools::Itertools;

use super::World;
use crate::{
    logic::{Example, Formula, Term},
    symbolic::{RowId, State, effects::Mark, value::Span, world::facts::Fact},
};

/// How many combinations of rows one failed search is held against.
const MAX_COMBINATIONS: usize = 16;

/// A subquery: unless `found`, no choice of its rows makes `when` true.
#[derive(Clone)]
pub(in crate::symbolic) struct Search {
    pub found: Formula,
    pub when: Formula,
    pub variables: Range<Term>,
    pub rows: Range<RowId>,
    /// It runs in a database without the other tenants' rows.
    pub is_alone: bool,
    /// Its caller uses what it finds, not only whether it does.
    pub gives_value: bool,
}

impl<'a> World<'_, 'a> {
    pub(in crate::symbolic) fn span_since(&self, mark: Mark) -> Span {
        Span { variables: mark.terms..self.algebra.mark(), rows: mark.rows..self.rows.len() }
    }

    pub(in crate::symbolic) fn note_search(&mut self, span: Span, found: Formula, when: Formula) {
        let Span { variables, rows } = span;
        self.facts.searches.push(Search {
            found,
            when,
            variables,
            rows,
            is_alone: false,
            gives_value: false,
        });
    }

    /// A search that found nothing would have found any of the example's rows that match it.
    pub(in crate::symbolic) fn state_misses(&mut self, live: &[RowId], example: &Example) {
        for place in 0..self.facts.searches.len() {
            let search = self.facts.searches[place].clone();
            if !example.holds(!search.found) {
                continue;
            }
            let mentioned = self.algebra.terms_of([search.when]);
            let sought = |row: &RowId| {
                self.rows[*row].state == State::Stored
                    && mentioned.contains(&self.algebra.flag_variable(self.rows[*row].exists))
            };
            let sought: Vec<_> = search.rows.clone().filter(sought).collect();
            let candidates = |wanted: &RowId| -> Vec<_> {
                let like = |row: &RowId| {
                    self.rows[*row].state == State::Stored
                        && self.rows[*row].table.name == self.rows[*wanted].table.name
                };
                live.iter().copied().filter(|row| !search.rows.contains(row) && like(row)).collect()
            };
            let combinations: Vec<_> = sought
                .iter()
                .map(candidates)
                .multi_cartesian_product()
                .take(MAX_COMBINATIONS)
                .collect();
            for chosen in combinations {
                if chosen.is_empty() || !self.is_new(Fact::Missed(place, chosen.clone())) {
                    continue;
                }
                let (mut given, mut flags, mut unchanged) =
                    (Vec::new(), vec![!search.found], Vec::new());
                for (&wanted, &row) in sought.iter().zip(&chosen) {
                    given.push((self.rows[wanted].term, self.rows[row].term));
                    given.push((self.algebra.flag_variable(self.rows[wanted].exists), Term::TRUE));
                    flags.push(self.rows[row].exists);
                    unchanged.push(self.is_unchanged(row, self.rows[wanted].epoch));
                    if search.is_alone {
                        unchanged.push(!self.whose(row).foreign);
                    }
                }
                unchanged.extend(self.algebra.substitute(
                    &[search.when],
                    &search.variables,
                    &given,
                ));
                let matches = self.algebra.and(unchanged);
                self.algebra.assume(&flags, !matches);
            }
        }
    }
}
