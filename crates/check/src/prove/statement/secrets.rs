//! A proof takes a credential or token for a secret, which it is not if it can be worked out.

use std::cell::LazyCell;

use itertools::Itertools;

use super::{Claim, Examination};
use crate::{Rule, sql::ident, symbolic::State};

impl Examination<'_, '_> {
    pub(super) fn predictable_secrets(&mut self) {
        let (machine, actor) = (&self.attempt.machine, self.attempt.actor);
        let searched = LazyCell::new(|| machine.searched_terms());
        let stored = machine.rows.iter().filter(|row| row.state == State::Stored);
        let tested = stored.filter_map(|row| {
            let column = *machine.model.predictable_secrets.get(&row.table.name)?;
            let mut terms = row.values.get(column)?.terms();
            terms.any(|(_, term)| searched.contains(&term)).then_some((&row.table.name, column))
        });
        for (table, column) in tested.unique() {
            let deed = format!(
                "{table}.{} lets its holder in, and nothing random or secret goes into it, so a caller may work out another tenant's",
                ident(column)
            );
            let claim = Claim::new(Rule::NotUnderstood, actor, table, deed);
            self.proof.leave_open(claim.affecting([self.attempt.step.entry.object()]));
        }
    }
}
