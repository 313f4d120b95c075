//! Whether a condition holds only because one row is there.

use super::{World, misses::Search};
use crate::{
    logic::{Formula, Term},
    symbolic::{RowId, TOO_LARGE},
};

/// By how much questions about memberships may grow one path's logic.
pub(crate) const MAX_GROWTH: usize = 100_000;

impl World<'_, '_> {
    /// As `hangs_on`, where no row of the tenant's own would do instead.
    pub(crate) fn hangs_on_foreign(&mut self, row: RowId, conditions: &[Formula]) -> Formula {
        let mut goals = vec![self.hangs_on(row, conditions)];
        if goals[0] == Formula::FALSE {
            return Formula::FALSE;
        }
        let exists = self.algebra.flag_variable(self.rows[row].exists);
        // A search for a value may find one of the tenant's own as well, and give another.
        let finding = self.facts.searches.iter().filter(|own| {
            own.rows.contains(&row)
                && !own.gives_value
                && !own.is_alone
                && self.algebra.terms_of([own.when]).contains(&exists)
        });
        for search in finding.cloned().collect::<Vec<_>>() {
            let found = self.algebra.flag();
            goals.push(self.algebra.or([!search.found, !found]));
            self.facts.searches.push(Search { found, is_alone: true, ..search });
        }
        self.algebra.and(goals)
    }

    /// When one of `conditions` holds, and would not if `row` were gone and no other took its place.
    pub(crate) fn hangs_on(&mut self, row: RowId, conditions: &[Formula]) -> Formula {
        let exists = self.algebra.flag_variable(self.rows[row].exists);
        let (none, mut changed) = (exists..exists, vec![(exists, Term::FALSE)]);
        let logic = &mut *self.algebra;
        let limit = logic.size() + MAX_GROWTH;
        // Each variable is derived from earlier ones only.
        for variable in logic.variables_behind(conditions).split_off(&exists) {
            if logic.size() > limit {
                return logic.gap_flag(TOO_LARGE);
            }
            let sources = logic.sources_of(variable).to_vec();
            let terms = logic.terms_of(sources.iter().copied());
            if !changed.iter().any(|(own, _)| terms.contains(own)) {
                continue;
            }
            let (is_gap, is_pinned) = (logic.is_gap(variable), logic.is_pinned(variable));
            let instead = match logic.gap_in(variable) {
                Some(what) => logic.gap(&what),
                None if is_pinned => logic.pinned_var(),
                None => logic.var(),
            };
            changed.push((variable, instead));
            let mut alike = Vec::new();
            for (without, source) in
                logic.substitute(&sources, &none, &changed).into_iter().zip(sources)
            {
                if is_gap {
                    alike.push(logic.iff(source, without));
                } else if is_pinned {
                    logic.assume(&[], without);
                } else {
                    // A search that passed over a match would pass over it again.
                    let [found, again] =
                        [variable, instead].map(|own| logic.equal(own, Term::TRUE));
                    let is_looking = logic.or([found, !source]);
                    let finds = logic.and([without, is_looking]);
                    logic.assume(&[again], finds);
                    logic.assume(&[!again], !finds);
                }
            }
            if is_gap {
                let (alike, same) = (logic.and(alike), logic.equal(variable, instead));
                let follows = logic.implies(alike, same);
                logic.assume(&[], follows);
            }
        }
        let mut ways = Vec::new();
        for (without, &condition) in
            logic.substitute(conditions, &none, &changed).into_iter().zip(conditions)
        {
            ways.push(logic.and([condition, !without]));
        }
        logic.or(ways)
    }
}
