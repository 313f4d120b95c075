//! Runs the scenarios of a suspicion until one shows its claim.

use anyhow::{Context, Result};

use super::{MAX_MISSES, Oracle, Outcome, Piece, Runner, Seed, Trial};
use crate::{
    Witness,
    catalog::Relation,
    prove::{Candidate, Support, Suspicion, Takeover},
};

/// What came of a suspicion, and the candidate that it is about.
pub(crate) struct Hearing<'s, 'a> {
    pub candidate: &'s Candidate<'a>,
    pub fate: Fate,
}

pub(crate) enum Fate {
    /// `shows_value` unless the witness only showed that its answer depends on a row.
    Leak {
        witness: Witness,
        shows_value: bool,
    },
    Unshown(Outcome),
}

impl<'a> Runner<'a> {
    pub(crate) async fn hear<'s>(
        &mut self,
        suspicion: &'s Suspicion<'a>,
    ) -> Result<Hearing<'s, 'a>> {
        let mut first = None;
        let most = if self.misses.0 < MAX_MISSES.0 { usize::MAX } else { 1 };
        for candidate in suspicion.candidates.iter().take(most) {
            let Some(Trial { sql, outcome, shows_value }) =
                self.best_trial(candidate, most).await?
            else {
                continue;
            };
            let confirmed = outcome.is_shown();
            let stands = match outcome {
                Outcome::NotRun => candidate.support >= Support::Exact,
                Outcome::NotSeeded(_) => candidate.support == Support::Privileges,
                _ => confirmed,
            };
            if stands {
                let fate = Fate::Leak { witness: Witness { sql, confirmed }, shows_value };
                return Ok(Hearing { candidate, fate });
            }
            first.get_or_insert(Hearing { candidate, fate: Fate::Unshown(outcome) });
        }
        first.context("a suspicion has no scenario")
    }

    /// Whether the session is shown the other tenant's row of `table` once it has made the write.
    pub(crate) async fn reads_after(
        &mut self,
        takeover: &Takeover<'a>,
        table: &'a Relation,
    ) -> Result<bool> {
        let mut scenario = takeover.scenario.clone();
        let mut seed = Seed { table, cells: [].into(), tenant: takeover.tenant, stored: true };
        let key = table.foreign_keys.iter().find(|key| key.parent == takeover.table.name);
        if let Some((key, victim)) = key.zip(takeover.victim) {
            for (own, theirs) in key.columns.iter().zip(&key.parent_columns) {
                seed.cells.extend(scenario.cell(victim, theirs).map(|slot| (&**own, slot)));
            }
        }
        scenario.oracle = Oracle::Reveals(vec![scenario.rows.len()]);
        scenario.rows.push(seed);
        scenario.attack.push(vec![Piece::Sql(format!("SELECT * FROM {}", table.name))]);
        let trial = self.run(&scenario).await?;
        tracing::debug!(?trial.outcome, "tried what follows from a write:\n{}", trial.sql);
        Ok(trial.outcome == Outcome::Shown && trial.shows_value)
    }

    /// The first scenario that shows a value, or else the first that shows anything, or else the first.
    async fn best_trial(
        &mut self,
        candidate: &Candidate<'a>,
        most: usize,
    ) -> Result<Option<Trial>> {
        let mut best: Option<Trial> = None;
        for scenario in candidate.scenarios.iter().take(most) {
            let mut trial = self.run(scenario).await?;
            if trial.outcome == Outcome::ShownByError
                && !trial.shows_value
                && !candidate.errors_tell
            {
                trial.outcome = Outcome::NotShown(None);
            }
            tracing::debug!(?trial.outcome, candidate.claim.deed, "tried a witness:\n{}", trial.sql);
            let is_lesser = !trial.shows_value && candidate.claim.lesser_deed.is_some();
            if trial.outcome == Outcome::NotRun || trial.outcome.is_shown() && !is_lesser {
                return Ok(Some(trial));
            }
            self.misses.0 += 1;
            if best.as_ref().is_none_or(|best| trial.outcome.is_shown() && !best.outcome.is_shown())
            {
                best = Some(trial);
            }
        }
        Ok(best)
    }
}
