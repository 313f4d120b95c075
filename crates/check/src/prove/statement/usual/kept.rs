//! Which alternatives of a policy a remedy must keep word for word.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;

use super::{
    super::{
        coverings,
        search::{Found, Wanted, search},
    },
    Attempt, Entry, Harm, Survey, meant,
};
use crate::{
    catalog::{Command, Name},
    logic::Formula,
    symbolic::{Action, Clause, Effect, RowId},
};

/// The alternatives of policies that reach beyond a tenant's own rows, but only in ways that are
/// or may be meant.
pub(crate) type Kept = HashMap<(Name, Command, Clause), IndexSet<String>>;

impl<'a> Survey<'_, 'a> {
    pub(super) fn keep_alternatives(
        &mut self,
        attempt: &mut Attempt<'a>,
        effect: &Effect<'a>,
        row: RowId,
    ) {
        let Entry::Relation(table, command) = attempt.step.entry else { return };
        let policies = self.schema.policies(attempt.actor.role, table, command);
        let alternatives = attempt.machine.alternatives.iter().filter(|own| {
            !own.is_nested && policies.iter().any(|policy| std::ptr::eq(*policy, own.policy))
        });
        for alternative in alternatives.cloned().collect_vec() {
            let row = match (&effect.action, alternative.clause) {
                (Action::Write { new: Some(new), .. }, Clause::Check) => *new,
                _ => row,
            };
            let harm = if command == Command::Select { Harm::Read(row) } else { Harm::Change(row) };
            let coverings = coverings::find(attempt, effect, &harm);
            let machine = &mut attempt.machine;
            let covered = meant::declared(machine, &coverings, &[]);
            let ways = meant::ways(machine, effect, &harm, coverings).into_iter();
            let ways = ways.filter(|way| !self.model.answers.denies(&way.subject));
            let mut ways = ways.map(|way| way.when).chain([covered]).collect_vec();
            let declared = self.model.publications(table).iter().filter(|own| own.is_declared);
            for publication in declared.filter(|_| command == Command::Select) {
                ways.push(meant::publishes(machine, row, publication).0);
            }
            ways.extend((!self.settings.is_empty()).then(|| !meant::no_switch(machine)));

            let whose = machine.world().whose(row);
            let beyond = machine.algebra.and([effect.when, alternative.passes, !whose.own]);
            let harmful = match command {
                Command::Select => machine.algebra.or([whose.foreign, !machine.session.bound]),
                _ => Formula::TRUE,
            };
            let goal = [beyond, harmful, !machine.algebra.or(ways)];
            let goal = machine.algebra.and(goal);
            let is_kept = match machine.sparing(|own| search(own, goal, &harm, Wanted::EachKind)) {
                Found::Nothing => {
                    let as_guest = [beyond, !machine.premises.no_guests];
                    machine
                        .fresh_example(&[beyond])
                        .or_else(|| machine.fresh_example(&as_guest))
                        .is_some()
                }
                Found::Doubt(doubt) => {
                    doubt.question.is_some_and(|own| !self.model.answers.denies(&own))
                }
                Found::Examples(_) => false,
            };
            if is_kept {
                let key = (table.name.clone(), command, alternative.clause);
                self.kept.entry(key).or_default().insert(alternative.sql);
            }
        }
    }
}
