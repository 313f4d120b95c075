//! Tries remedies on a scratch database, in a transaction that is rolled back.
//!
//! A remedy is kept only if PostgreSQL accepts it, a finding that it answers is gone, and each
//! role can still do its usual work. Closing one leak can bare another, so this goes in rounds.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;
use tokio_postgres::{Client, error::SqlState};

use super::{
    remedy::{Planner, Remedy, no_longer},
    usual::{Routine, Usual},
};
use crate::{
    Class, Finding, Options, Rule,
    catalog::{self, Command, Schema},
    diff::{Changed, lost_access},
    examination::examine,
    model::{self, Model},
    report,
    source::Loaded,
    sql::ident,
};

/// What makes two findings the same before and after a change.
pub(super) type Target = (Rule, String, Option<String>);

pub(super) fn target(finding: &Finding) -> Target {
    (finding.cause(), finding.object.clone(), finding.part.clone())
}

/// The schema at one point of the trial.
struct State {
    loaded: Loaded,
    findings: Vec<Finding>,
    /// The relations on which a role's plainest statement fails, each with the error.
    failing: BTreeSet<(String, String)>,
}

pub(super) struct Trial<'t> {
    pub client: &'t Client,
    pub options: &'t Options,
    pub supabase: bool,
    /// The objects that a check with witnesses found to leak.
    pub leaking: &'t HashSet<String>,
    pub usual: &'t Usual,
    /// Whether a finding is accepted, or outside the scope.
    pub is_left: &'t (dyn Fn(&Finding) -> bool + Sync),
}

#[derive(Default)]
pub(super) struct Outcome {
    pub remedies: Vec<Remedy>,
    /// Why a finding was left open.
    pub reasons: HashMap<Target, String>,
}

struct Candidate {
    remedy: Remedy,
    targets: Vec<Target>,
    /// What its findings say can be done, as no longer possible.
    deeds: Vec<String>,
}

impl Candidate {
    fn into_remedy(self) -> Remedy {
        if !self.remedy.takes.is_empty() {
            return self.remedy;
        }
        let what = self.deeds.into_iter().find(|own| own.contains(" no longer "));
        let what = what.unwrap_or_else(|| self.remedy.title.trim_end_matches('.').to_owned());
        self.remedy.taking(what, "")
    }
}

enum Attempt {
    Kept(Box<State>),
    /// With the batches to try in its place, the first one last.
    Undone(Vec<Vec<Candidate>>),
}

impl Outcome {
    fn refuse(&mut self, candidate: &Candidate, why: &str) {
        let reason =
            format!("we tried \"{}\", but {why}", candidate.remedy.title.trim_end_matches('.'));
        for target in &candidate.targets {
            self.reasons.entry(target.clone()).or_insert_with(|| reason.clone());
        }
    }
}

impl Trial<'_> {
    pub(super) async fn run(&self) -> Result<Outcome> {
        self.client.batch_execute("BEGIN").await?;
        let (mut outcome, mut tried) = (Outcome::default(), HashSet::new());
        let mut state = self.observe().await?;
        let routines = self.usual.working(self.client).await?;
        loop {
            let candidates = self.propose(&state, &tried, &mut outcome)?;
            if candidates.is_empty() {
                break;
            }
            tried.extend(candidates.iter().map(|candidate| candidate.remedy.title.clone()));
            let mut batches = vec![candidates];
            while let Some(batch) = batches.pop() {
                match self.attempt((&state, &routines), batch, &mut outcome).await? {
                    Attempt::Kept(next) => state = *next,
                    Attempt::Undone(smaller) => batches.extend(smaller),
                }
            }
        }
        self.client.batch_execute("ROLLBACK").await?;
        Ok(outcome)
    }

    fn model<'a>(&self, schema: &Schema<'a>) -> Result<Model<'a>> {
        model::infer(schema, self.options, self.supabase)
    }

    async fn observe(&self) -> Result<State> {
        let mut loaded = Loaded::of_catalog(catalog::read_in_transaction(self.client).await?);
        loaded.supabase = self.supabase;
        let schema = Schema::new(&loaded.catalog);
        let model = self.model(&schema)?;
        let mut findings = examine(&schema, &model, &loaded, self.options).await?.findings;
        findings.extend(report::no_role(&schema, &model));
        findings.retain(|finding| finding.class != Class::Conformance);
        let failing = self.failing(&schema, &model).await?;
        drop((model, schema));
        Ok(State { loaded, findings, failing })
    }

    /// The best untried remedy for each finding, of the earliest stage that has any.
    fn propose(
        &self,
        state: &State,
        tried: &HashSet<String>,
        outcome: &mut Outcome,
    ) -> Result<Vec<Candidate>> {
        let schema = Schema::new(&state.loaded.catalog);
        let model = self.model(&schema)?;
        let (acting, meant) = (&model.acting_roles(&schema), &self.usual.meant);
        let planner = Planner { schema: &schema, model: &model, acting, meant };
        let mut candidates = IndexMap::<String, Candidate>::new();
        for finding in state.findings.iter().filter(|finding| !(self.is_left)(finding)) {
            let is_leak =
                finding.class == Class::Leak || self.leaking.contains(finding.object.as_str());
            match planner.choices(finding, is_leak) {
                Err(reason) => drop(outcome.reasons.insert(target(finding), reason)),
                Ok(choices) => {
                    let is_new = |remedy: &Remedy| {
                        !remedy.steps.is_empty() && !tried.contains(&remedy.title)
                    };
                    let Some(remedy) = choices.into_iter().find(is_new) else { continue };
                    let entry = candidates.entry(remedy.title.clone());
                    let candidate = entry.or_insert(Candidate {
                        remedy,
                        targets: Vec::new(),
                        deeds: Vec::new(),
                    });
                    candidate.targets.push(target(finding));
                    candidate.deeds.push(no_longer(&finding.deed));
                }
            }
        }
        let stage = candidates.values().map(|candidate| candidate.remedy.stage).min();
        Ok(candidates
            .into_values()
            .filter(|candidate| Some(candidate.remedy.stage) == stage)
            .collect())
    }

    async fn attempt(
        &self,
        (before, routines): (&State, &[&Routine]),
        batch: Vec<Candidate>,
        outcome: &mut Outcome,
    ) -> Result<Attempt> {
        self.client.batch_execute("SAVEPOINT round").await?;
        let mut batch = self.apply(batch, outcome).await?;
        if !batch.is_empty() {
            let after = self.observe().await?;
            let mut harms = Vec::new();
            for routine in routines {
                harms.extend(routine.loss(self.client).await?);
            }
            harms.extend(self.harms(before, &after, &batch)?);
            // What may be meant is kept on purpose.
            let open = after.findings.iter().filter(|own| own.asks.is_none());
            let open: HashSet<_> = open.map(target).collect();
            let applied = batch.len();
            batch.retain(|candidate| {
                let is_about = |object: &String| {
                    applied == 1 || candidate.targets.iter().any(|(_, own, _)| own == object)
                };
                let harm = harms.iter().find(|(object, _)| is_about(object));
                let is_useless = candidate.targets.iter().all(|target| open.contains(target));
                let fault = harm.map(|(_, harm)| harm.as_str());
                let fault = fault.or(is_useless.then_some("the finding remains"));
                fault.inspect(|fault| outcome.refuse(candidate, fault)).is_none()
            });
            if batch.len() == applied && harms.is_empty() {
                outcome.remedies.extend(batch.into_iter().map(Candidate::into_remedy));
                return Ok(Attempt::Kept(Box::new(after)));
            }
            self.client.batch_execute("ROLLBACK TO round").await?;
            if batch.len() == applied {
                // No candidate is about the harmed object, so halving has to find the one at fault.
                let second = batch.split_off(applied / 2);
                return Ok(Attempt::Undone(vec![second, batch]));
            }
        }
        Ok(Attempt::Undone(Some(batch).filter(|rest| !rest.is_empty()).into_iter().collect()))
    }

    /// Runs the candidates, and gives those that PostgreSQL accepts.
    async fn apply(&self, batch: Vec<Candidate>, outcome: &mut Outcome) -> Result<Vec<Candidate>> {
        const CONSTRAINT_VIOLATION: &str = "23";
        let mut accepted = Vec::new();
        for candidate in batch {
            let Remedy { steps, obstacles, .. } = &candidate.remedy;
            let steps: String = steps.iter().map(|step| format!("{};\n", step.sql)).collect();
            match self.try_sql(&format!("{steps} RELEASE attempt")).await? {
                None => accepted.push(candidate),
                Some((code, message)) => {
                    let rows = obstacles
                        .as_ref()
                        .filter(|_| code.code().starts_with(CONSTRAINT_VIOLATION));
                    let rows = rows.map(|query| format!("; these rows stand in the way: {query}"));
                    let why = format!("PostgreSQL said: {message}{}", rows.unwrap_or_default());
                    outcome.refuse(&candidate, &why);
                }
            }
        }
        Ok(accepted)
    }

    /// What tenants could do with their own rows before, and cannot now, by object.
    fn harms(
        &self,
        before: &State,
        after: &State,
        batch: &[Candidate],
    ) -> Result<Vec<(String, String)>> {
        let (old, new) = (Schema::new(&before.loaded.catalog), Schema::new(&after.loaded.catalog));
        let (old_model, new_model) = (self.model(&old)?, self.model(&new)?);
        let lost =
            lost_access((&old, &old_model), (&new, &new_model), &Changed::between(&old, &new));
        let is_meant =
            |object: &String| batch.iter().any(|own| own.remedy.narrows.as_ref() == Some(object));
        let lost = lost.into_iter().filter(|loss| loss.is_certain && !is_meant(&loss.object));
        let failed = after.failing.difference(&before.failing);
        let failed = failed.map(|(object, error)| {
            (object.clone(), format!("then statements on {object} fail: {error}"))
        });
        Ok(failed.chain(lost.map(|loss| (loss.object, format!("then {}", loss.message)))).collect())
    }

    /// Finds policies that recurse, and views and policies that read what the role may not.
    async fn failing(
        &self,
        schema: &Schema<'_>,
        model: &Model<'_>,
    ) -> Result<BTreeSet<(String, String)>> {
        const BROKEN: [SqlState; 2] =
            [SqlState::INVALID_OBJECT_DEFINITION, SqlState::INSUFFICIENT_PRIVILEGE];
        let (mut failing, roles) = (BTreeSet::new(), model.acting_roles(schema));
        let guarded = schema
            .catalog
            .relations
            .iter()
            .filter(|relation| relation.row_security || !relation.is_table());
        for relation in guarded {
            let name = &relation.name;
            for (role, command) in
                roles.iter().flat_map(|role| Command::ALL.map(|command| (role, command)))
            {
                let privilege = command.privilege();
                let mut columns = relation.columns.iter();
                let column =
                    columns.find(|column| schema.may_on_column(role, relation, column, privilege));
                let Some(column) = column.filter(|_| schema.may_use(role, &name.schema)) else {
                    continue;
                };
                let column = ident(&column.name);
                let statement = match command {
                    Command::Select => format!("SELECT {column} FROM {name}"),
                    Command::Insert => format!("INSERT INTO {name} ({column}) VALUES (DEFAULT)"),
                    Command::Update => format!("UPDATE {name} SET {column} = DEFAULT"),
                    Command::Delete => format!("DELETE FROM {name}"),
                };
                let sql = format!(
                    "SET LOCAL ROLE {}; EXPLAIN {statement}; ROLLBACK TO attempt; RELEASE attempt",
                    ident(role)
                );
                if let Some((_, message)) =
                    self.try_sql(&sql).await?.filter(|(code, _)| BROKEN.contains(code))
                {
                    failing.insert((name.to_string(), message));
                }
            }
        }
        Ok(failing)
    }

    /// Runs `sql` after a savepoint named `attempt`. If PostgreSQL refuses it, undoes it and says why.
    async fn try_sql(&self, sql: &str) -> Result<Option<(SqlState, String)>> {
        // On its own, because a syntax error would keep even the savepoint from being made.
        let (saved, done) = tokio::join!(biased; self.client.batch_execute("SAVEPOINT attempt"), self.client.batch_execute(sql));
        saved?;
        let Err(error) = done else { return Ok(None) };
        let Some(refusal) = error.as_db_error() else { return Err(error.into()) };
        self.client.batch_execute("ROLLBACK TO attempt; RELEASE attempt").await?;
        Ok(Some((refusal.code().clone(), refusal.message().to_owned())))
    }
}
