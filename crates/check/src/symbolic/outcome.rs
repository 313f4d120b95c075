//! Questions about what a run has left behind.

use super::{Machine, RowId};
use crate::{
    catalog::{Column, Relation},
    logic::{Example, Formula, IndexSet, Shape, Term},
};

impl<'a> Machine<'a> {
    /// The terms that some query's condition speaks of.
    pub(crate) fn searched_terms(&self) -> IndexSet<Term> {
        self.algebra.terms_of(self.conditions())
    }

    /// Whether the example needs a policy's search to find nothing, which is only approximated.
    pub(crate) fn leans_on_miss(&self, example: &Example) -> bool {
        self.facts.lookups.iter().any(|found| example.holds(!*found))
    }

    /// Makes all so far an earlier statement of the session, whose rows the next one may meet.
    pub(crate) fn stage(&mut self) {
        self.permits.clear();
        for effect in std::mem::take(&mut self.effects) {
            if let super::Action::Write { new: Some(row), .. } = effect.action {
                self.history.staged.push((row, effect.when));
            }
        }
        self.history.first_after_staging = self.rows.len();
        self.history.failures.clear();
    }

    /// For each token or address that an example has met, its table and when it lets the caller in.
    pub(crate) fn admissions(&self) -> &[(&'a Relation, Formula)] {
        &self.history.admissions
    }

    /// The column whose next serial number this is.
    pub(crate) fn counted_for(&self, term: Term) -> Option<(&'a Relation, &'a Column)> {
        self.history.counted.get(&term).copied().flatten()
    }

    /// Whether a written row takes anything from the session, the statement or another table.
    pub(crate) fn carries_data(&self, row: RowId) -> bool {
        let (logic, row) = (&self.algebra, &self.rows[row]);
        let is_own = |term: &Term| {
            self.rows.iter().any(|other| other.term == *term && other.table.name == row.table.name)
        };
        let is_data = |term: &Term| {
            matches!(logic.shape(*term), Shape::Var(_) | Shape::Input(_))
                && !is_own(term)
                && !self.history.generated.contains(term)
        };
        logic
            .subterms(
                row.values.fields.iter().flat_map(|(_, value)| value.terms()).map(|(_, term)| term),
            )
            .iter()
            .any(is_data)
    }
}
