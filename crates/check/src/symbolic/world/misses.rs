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

    /// For each search that `row` is part of and `condition` asks about: when the search finds
    /// something, and `condition` would not hold if it did not, nor with the tenant's rows alone.
    pub(crate) fn decisive_searches(&mut self, row: RowId, condition: Formula) -> Vec<Formula> {
        self.decisive_in(row, condition, true)
    }

    /// The same, but unless `alone` the tenant's own rows may meet the search too.
    pub(crate) fn decisive_in(
        &mut self,
        row: RowId,
        condition: Formula,
        alone: bool,
    ) -> Vec<Formula> {
        let (asked, mut all) = (self.algebra.terms_of([condition]), Vec::new());
        let around: Vec<_> =
            self.facts.searches.iter().filter(|own| own.rows.contains(&row)).cloned().collect();
        let exists = self.algebra.flag_variable(self.rows[row].exists);
        let finding =
            around.iter().filter(|own| self.algebra.terms_of([own.when]).contains(&exists));
        let finding: Vec<_> = finding.collect();
        // A statement may join the row itself, with no subquery.
        if alone && asked.contains(&exists) {
            let without =
                self.algebra.substitute(condition, &(exists..exists), &[(exists, Term::FALSE)]);
            all.push(self.algebra.and([condition, !without]));
        }
        for outer in &around {
            let flag = self.algebra.flag_variable(outer.found);
            if !asked.contains(&flag) {
                continue;
            }
            let without = self.algebra.substitute(condition, &(flag..flag), &[(flag, Term::FALSE)]);
            let needs_inner = self.needs_any(outer, &around, exists);
            for inner in &finding {
                let mut goals = vec![condition, !without, outer.found, inner.found];
                goals.push(needs_inner);
                // A search for a value may find one of the tenant's own as well, and give another.
                if alone && !inner.gives_value {
                    let found = self.algebra.flag();
                    self.facts.searches.push(Search {
                        found,
                        is_alone: true,
                        rows: inner.rows.clone(),
                        ..(*inner).clone()
                    });
                    goals.push(!found);
                }
                all.push(self.algebra.and(goals));
            }
        }
        all
    }

    /// When what `outer` finds may depend on the row whose flag is `exists`, through the `searches` that it tests.
    fn needs_any(&mut self, outer: &Search, searches: &[Search], exists: Term) -> Formula {
        let terms = self.algebra.terms_of([outer.when]);
        let flag = |own: &Search| self.algebra.flag_variable(own.found);
        let tested = searches.iter().filter(|own| terms.contains(&flag(own))).collect_vec();
        if tested.is_empty() || outer.gives_value || terms.contains(&exists) {
            return Formula::TRUE;
        }
        let missed = tested.iter().map(|own| (flag(own), Term::FALSE)).collect_vec();
        let without = self.algebra.substitute(outer.when, &(exists..exists), &missed);
        let mut ways = Vec::new();
        for inner in tested {
            let needs = self.needs_any(inner, searches, exists);
            ways.push(self.algebra.and([!without, inner.found, needs]));
            // The row may be why a search between the two finds nothing.
            if !self.algebra.terms_of([inner.when]).contains(&exists) {
                let hit = [(self.algebra.flag_variable(inner.found), Term::TRUE)];
                let with = self.algebra.substitute(outer.when, &(exists..exists), &hit);
                ways.push(self.algebra.and([!inner.found, !with]));
            }
        }
        self.algebra.or(ways)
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
                unchanged.push(self.algebra.substitute(search.when, &search.variables, &given));
                let matches = self.algebra.and(unchanged);
                self.algebra.assume(&flags, !matches);
            }
        }
    }
}
