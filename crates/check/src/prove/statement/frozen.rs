//! A proof is about one statement, but a cached plan outlives the context that it was made in.

use itertools::Itertools;

use super::{Attempt, Claim, Entry, Examination};
use crate::{
    Rule,
    catalog::Command,
    options::Input,
    prove::{
        Support, Suspicion,
        scenario::{Builder, plain},
    },
    sql::literal,
    witness::{Oracle, Scenario},
};

impl Examination<'_, '_> {
    pub(super) fn frozen_contexts(&mut self) {
        let (machine, actor, object) =
            (&self.attempt.machine, self.attempt.actor, self.attempt.step.entry.object());
        if !machine.rows.iter().any(|row| self.prover.model.is_owned(row.table)) {
            return;
        }
        for function in machine.frozen.clone().into_iter().unique_by(|function| &function.name) {
            let deed = format!("{actor} can reach the rows of the connection's previous tenant");
            let cause =
                format!("{} is IMMUTABLE, so a cached plan keeps its result", function.signature());
            let claim = Claim::new(Rule::ContextFrozenInPlan, actor, &function.name, deed)
                .affecting([&object]);
            let Some(scenario) = self.attempt.reuse_plan() else {
                self.proof.leave_open(Claim { deed: cause, ..claim });
                continue;
            };
            let found = Suspicion::of(claim.because(cause), Support::Witness, vec![scenario]);
            self.proof.suspicions.push(Suspicion { moot_if: Some(object.clone()), ..found });
        }
    }
}

impl<'a> Attempt<'a> {
    /// A scenario that plans a read as a tenant, and then gets that tenant's row with no context.
    fn reuse_plan(&mut self) -> Option<Scenario<'a>> {
        let Entry::Relation(table, Command::Select) = self.step.entry else { return None };
        let (row, example) = self.own_row_read(table)?;
        let builder = Builder::new(self, &example);
        let read = format!("SELECT {} FROM {}", builder.readable(table), table.name);
        let oracle = Oracle::Reveals(builder.seeds_of(row));
        let mut scenario = builder.finish(Vec::new(), oracle);
        let names = scenario.settings.iter().filter_map(|setting| match &setting.input {
            Input::Setting { name, .. } => Some(name),
            Input::CurrentUser => None,
        });
        let cleared = names.unique().map(|name| format!("set_config({}, '', true)", literal(name)));
        let cleared = cleared.collect_vec();
        if cleared.is_empty() {
            return None;
        }
        scenario.attack.extend(plain([
            // A rollback does not undo `PREPARE`.
            "DEALLOCATE ALL".to_owned(),
            format!("PREPARE cached AS {read}"),
            "EXPLAIN (COSTS OFF) EXECUTE cached".to_owned(),
            format!("SELECT {} /* the connection goes back to the pool */", cleared.join(", ")),
            "EXECUTE cached".to_owned(),
        ]));
        Some(scenario)
    }
}
