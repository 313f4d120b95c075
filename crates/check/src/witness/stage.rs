//! Gets a plan's rows into the database, runs the attack and judges what it did.

use anyhow::Result;
use itertools::Itertools;
use tokio_postgres::error::SqlState;

use super::{
    Choice, Oracle, Outcome, Scenario, SeedId,
    plan::{Plan, Value, slots_in},
    run::{Run, SetupFailure, execute, execute_each, steadily_differ},
    script::{Script, Seeding},
    search::{Refusal, settle},
    sessions::{Failure, Powers, Sessions},
};
use crate::{
    catalog::{Command, Function, Relation, RelationKind},
    program::{Uses, parse},
};

/// How often the rows are changed after a collision.
const MOST_REPAIRS: usize = 12;
/// How often each side is run when answers differ even between equal runs.
const NOISY_RUNS: usize = 6;

pub(super) struct Stage<'s, 'p, 'a> {
    pub plan: Plan<'p, 'a>,
    sessions: &'s mut Sessions<'a>,
    powers: Powers,
    seeding: Seeding,
    /// Why the rows could not be stored while triggers were on.
    refusal: Option<Failure>,
}

impl<'s, 'p, 'a> Stage<'s, 'p, 'a> {
    pub(super) async fn new(plan: Plan<'p, 'a>, sessions: &'s mut Sessions<'a>) -> Result<Self> {
        let powers = sessions.powers().await?;
        Ok(Self { plan, powers, sessions, seeding: Seeding::Plain, refusal: None })
    }

    pub(super) fn script(&self, left_out: &[SeedId]) -> Script {
        self.plan.script(self.powers, self.seeding, left_out)
    }

    /// The same rows and values under another attack and oracle.
    pub(super) fn recast<'t>(&'t mut self, scenario: &'t Scenario<'a>) -> Stage<'t, 't, 'a> {
        let plan = Plan { scenario, ..self.plan.clone() };
        let (powers, seeding, refusal) = (self.powers, self.seeding, self.refusal.clone());
        Stage { plan, sessions: self.sessions, powers, seeding, refusal }
    }

    /// Runs the script as it is. Gives nothing if the rows cannot be stored.
    pub(super) async fn run(&mut self) -> Result<Option<Run>> {
        Ok(execute(&self.script(&[]), self.sessions).await?.ok())
    }

    /// Like [`Self::run`] for each scenario, but the rows are stored once.
    pub(super) async fn run_each(
        &mut self,
        scenarios: &[Scenario<'a>],
        left_out: &[SeedId],
    ) -> Result<Vec<Option<Run>>> {
        let scripts = scenarios.iter().map(|own| self.recast(own).script(left_out)).collect_vec();
        execute_each(&scripts, self.sessions).await
    }

    /// With whether the attack was shown a value.
    pub(super) async fn try_out(&mut self) -> Result<(Outcome, bool)> {
        let mut repairs = 0;
        loop {
            let run = match self.seed().await? {
                Ok(run) => run,
                Err(refusal) => return Ok((Outcome::NotSeeded(refusal), true)),
            };
            let (outcome, shows_value) = (self.judge(&run).await?, self.shows_value(&run));
            let failure = run.failure.filter(|_| matches!(outcome, Outcome::NotShown(_)));
            repairs += 1;
            let mut repair = |failure| self.plan.repair_attack(&failure) || self.empty_tables();
            if repairs > 3 || !failure.is_some_and(&mut repair) {
                return Ok((outcome, shows_value));
            }
        }
    }

    /// Has the script empty the tables of the hidden rows, and says whether that is new.
    fn empty_tables(&mut self) -> bool {
        let plan = &mut self.plan;
        let Oracle::Reveals(rows) = &plan.scenario.oracle else { return false };
        if !self.powers.scratch || !self.powers.superuser || !plan.emptied.is_empty() {
            return false;
        }
        let is_needed = |table: &&Relation| {
            plan.rows.iter().any(|row| row.found.is_some() && row.table.name == table.name)
        };
        let tables = rows.iter().map(|row| plan.rows[*row].table).filter(|table| !is_needed(table));
        plan.emptied = tables.unique_by(|table| &table.name).collect();
        !plan.emptied.is_empty()
    }

    /// Whether an answer or error holds a value of the hidden rows that the attack did not send.
    fn shows_value(&self, run: &Run) -> bool {
        let plan = &self.plan;
        let Oracle::Reveals(rows) = &plan.scenario.oracle else { return true };
        let sent = plan.scenario.attack.iter().flat_map(|statement| slots_in(statement));
        let inserted =
            plan.rows.iter().filter(|row| !row.stored).flat_map(|row| row.cells.values().copied());
        let sent =
            sent.chain(inserted).filter_map(|slot| plan.slots[slot].value.text()).collect_vec();
        let slots = rows.iter().flat_map(|row| plan.rows[*row].cells.values());
        // Any answer may hold a `true` or a `false` of its own.
        let values = slots
            .filter_map(|slot| Some((plan.slots[*slot].value.text()?, &plan.slots[*slot].choice)))
            .filter(|(text, _)| !sent.contains(text) && !["true", "false"].contains(text));
        let tally = run.tally();
        // Column 0 is the count of rows, but for a failure.
        let seen =
            tally.keys().filter(|(statement, column, _)| *column > 0 || *statement == usize::MAX);
        let seen = seen.map(|(statement, _, word)| (word.to_lowercase(), *statement == usize::MAX));
        let seen = seen.collect_vec();
        values.map(|(text, choice)| (text.to_lowercase(), choice)).any(|(value, choice)| {
            // A plain word, such as a status, may by chance be part of a longer one in a fixed answer.
            let is_plain = value.chars().all(char::is_alphabetic);
            let holds = |word: &String| match is_plain {
                true => word.split(|own: char| !own.is_alphabetic()).contains(&value.as_str()),
                false => word.contains(&value),
            };
            // An error's fixed wording may have a word that the row had to match.
            let is_spelt = is_plain && matches!(choice, Choice::Fixed(_));
            let mut seen = seen.iter().filter(|(_, is_error)| !(is_spelt && *is_error));
            seen.any(|(word, _)| *word == value || value.len() > 3 && holds(word))
        })
    }

    /// Runs the script, changing it until the rows are stored.
    pub(super) async fn seed(&mut self) -> Result<Result<Run, Refusal>> {
        let mut repairs = 0;
        loop {
            for slot in
                self.plan.slots.iter_mut().filter(|it| matches!(it.choice, Choice::Computed(_)))
            {
                slot.value = Value::Undecided;
            }
            if let Err(refusal) = settle(&mut self.plan, Some(self.sessions)).await? {
                return Ok(Err(refusal));
            }
            if self.leaves_database() {
                return Ok(Err(
                    "it would reach outside the database, where no rollback helps".to_owned()
                ));
            }
            self.evaluate().await?;
            if self.powers.superuser && self.must_skip_triggers() {
                self.seeding = Seeding::Replica;
            }
            let SetupFailure { rows, failure } =
                match execute(&self.script(&[]), self.sessions).await? {
                    Ok(run) => return Ok(Ok(run)),
                    Err(failed) => *failed,
                };
            repairs += 1;
            if failure.code == SqlState::RAISE_EXCEPTION
                && matches!(rows[..], [only] if self.is_forbidden(only))
            {
                return Ok(Err(failure.message));
            } else if self.seeding == Seeding::Plain && self.plan.has_side_effects() {
                self.seeding =
                    if self.powers.superuser { Seeding::Replica } else { Seeding::Upsert };
                self.refusal = Some(failure);
            } else if repairs > MOST_REPAIRS
                || !self.plan.repair_seed(&rows, &failure, self.sessions).await?
            {
                return Ok(Err(failure.message));
            }
        }
    }

    /// Whether the trigger that refused the row is as good as a check on values that the scenario
    /// fixes. Any other may only have missed a session, a related row or a better value of ours.
    fn is_forbidden(&self, row: SeedId) -> bool {
        let (plan, table) = (&self.plan, self.plan.rows[row].table);
        let (schema, program) = (plan.known.schema, &plan.known.model.program);
        let is_fixed = |name: &str| {
            let choice = plan.cell(row, name).map(|slot| &plan.slots[slot].choice);
            plan.is_pinned(row, name) && matches!(choice, Some(Choice::Fixed(_) | Choice::Null))
        };
        let is_check = |function: &'a Function| {
            let summary = program.summary(schema, function);
            let words = parse::loose_words(&function.definition).collect_vec();
            let columns = table.columns.iter().map(|own| &own.name);
            let tested = columns.filter(|own| words.contains(&own.to_lowercase())).collect_vec();
            summary.relations.is_empty()
                && summary.unknown.is_none()
                && !tested.is_empty()
                && tested.into_iter().all(|own| is_fixed(own))
        };
        // What only an insert is refused can be had by an update.
        let mut triggers = table.triggers.iter().filter(|own| own.fires_on(Command::Insert));
        triggers.clone().next().is_some()
            && triggers.all(|own| {
                own.fires_on(Command::Update) && schema.trigger_function(own).is_some_and(is_check)
            })
    }

    fn leaves_database(&self) -> bool {
        let plan = &self.plan;
        let attack =
            plan.scenario.attack.iter().map(|statement| plan.render(statement, false)).join(";");
        plan.inserted().any(|row| plan.rows[row].table.kind == RelationKind::Foreign)
            || plan.known.reach(&attack).acts_outside()
    }

    /// Whether a trigger acts outside the database, or reads a setting: that sees `''` on a
    /// connection that we reuse, but may fail in a new psql.
    fn must_skip_triggers(&self) -> bool {
        let plan = &self.plan;
        let tables = plan.inserted().map(|row| plan.rows[row].table);
        tables.unique_by(|table| &table.name).any(|table| {
            let summary = plan.known.summarize(Uses::writing(table, Command::Insert));
            let mut functions = summary.functions.iter();
            summary.builtins.contains("current_setting")
                || summary.acts_outside()
                // It reads hundreds of files, and so takes ten times as long as a whole witness.
                || functions.any(|own| own.definition.contains("pg_timezone_names"))
        })
    }

    /// Makes a literal of each computed slot, unless it follows the clock or a sequence: a salted hash would differ
    /// from one evaluation to the next, and the role may not be allowed to compute it.
    async fn evaluate(&mut self) -> Result<()> {
        for slot in 0..self.plan.slots.len() {
            if !matches!(self.plan.slots[slot].choice, Choice::Computed(_)) {
                continue;
            }
            let sql = self.plan.typed(slot);
            let follows_clock = ["now()", "CURRENT_", "_timestamp()", "pg_sequence_last_value("]
                .iter()
                .any(|it| sql.contains(it));
            let answer = self.sessions.read(&format!("SELECT {sql}::text")).await?;
            let cell = answer.ok().and_then(|mut answer| answer.rows.pop()?.pop());
            if let Some(cell) = cell.filter(|_| !follows_clock) {
                self.plan.slots[slot].value = cell.map_or(Value::Null, Value::Text);
            }
        }
        Ok(())
    }

    pub(super) async fn judge(&mut self, run: &Run) -> Result<Outcome> {
        let error = run.failure.as_ref().map(|failure| failure.message.clone());
        // The attack only trips over what would have kept the rows from being stored.
        if let Some(refusal) = self.refusal.as_ref().filter(|own| own.is_about_values())
            && error.as_ref() == Some(&refusal.message)
        {
            return Ok(Outcome::NotSeeded(refusal.message.clone()));
        }
        let shown = match &self.plan.scenario.oracle {
            Oracle::Changes(_) => run.changed(),
            Oracle::Reveals(rows) => match self.depends_on(run, rows).await? {
                Ok(depends) => depends,
                Err(refusal) => return Ok(Outcome::NotSeeded(refusal)),
            },
        };
        Ok(match (shown, error) {
            (true, None) => Outcome::Shown,
            (true, Some(_)) => Outcome::ShownByError,
            (false, error) => Outcome::NotShown(error),
        })
    }

    /// Whether the attack answers differently without `rows`, and not just because time has passed
    /// or it draws random values.
    async fn depends_on(&mut self, first: &Run, rows: &[SeedId]) -> Result<Result<bool, Refusal>> {
        let is_accident = |run: &Run| run.failure.as_ref().is_some_and(|it| it.is_accident());
        if is_accident(first) || rows.is_empty() {
            return Ok(Ok(false));
        }
        let scripts = [self.script(&[]), self.script(rows)];
        let mut tallies = [vec![first.tally()], Vec::new()];
        for side in [1, 0].into_iter().cycle().take(2 * NOISY_RUNS - 1) {
            let run = match execute(&scripts[side], self.sessions).await? {
                Ok(run) => run,
                Err(failed) => return Ok(Err(failed.failure.message)),
            };
            tallies[side].push(run.tally());
            let [with, without] = &tallies;
            if is_accident(&run) || !steadily_differ(with, without) {
                return Ok(Ok(false));
            }
            let from_nothing =
                side == 1 && run.failure.is_none() && run.rows() == 0 && first.rows() > 0;
            let is_quiet =
                tallies.iter().all(|runs| runs.len() > 1 && runs.iter().all(|it| *it == runs[0]));
            if from_nothing || is_quiet {
                break;
            }
        }
        Ok(Ok(true))
    }
}
