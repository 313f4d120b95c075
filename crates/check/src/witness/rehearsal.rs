//! A scenario that has worked, kept as scripts to run again on a changed schema.

use anyhow::Result;
use itertools::Itertools;
use tokio_postgres::Client;

use super::{
    Oracle, Outcome, Runner, Scenario,
    plan::Plan,
    run::{Run, interpret},
    script::Script,
    sessions::{LIMITS, pipeline},
    stage::Stage,
};
use crate::{catalog::RelationKind, sql::literal};

const BEGIN: &str = "SAVEPOINT rehearsal";
const END: &str = "ROLLBACK TO rehearsal; RELEASE rehearsal";

pub(crate) struct Rehearsal {
    script: Script,
    expected: Expected,
}

enum Expected {
    /// It changes rows.
    Change,
    /// It answers otherwise than this script, which lacks the rows to be read.
    Difference(Script),
    /// Nothing shows but that it does not fail.
    Success,
}

impl<'a> Runner<'a> {
    /// `None` unless the scenario's statements succeed.
    pub(crate) async fn rehearse(&mut self, scenario: &Scenario<'a>) -> Result<Option<Rehearsal>> {
        let is_local = scenario.rows.iter().all(|row| row.table.kind != RelationKind::Foreign);
        let Some(sessions) = self.sessions.as_mut().filter(|_| is_local) else { return Ok(None) };
        let mut stage = Stage::new(Plan::new(&self.known, scenario), sessions).await?;
        let expected = match (stage.try_out().await?.0, &scenario.oracle) {
            (Outcome::Shown, Oracle::Changes(_)) => Expected::Change,
            (Outcome::Shown, Oracle::Reveals(rows)) => Expected::Difference(stage.script(rows)),
            (Outcome::NotShown(None), _) => Expected::Success,
            _ => return Ok(None),
        };
        Ok(Some(Rehearsal { script: stage.script(&[]), expected }))
    }
}

impl Rehearsal {
    /// A setting reads `''` once it has been set, so all are set first and every run is alike.
    pub(crate) async fn prepare(all: impl Iterator<Item = &Self>, client: &Client) -> Result<()> {
        let names = all.flat_map(|own| &own.script.settings).filter(|name| name.contains('.'));
        let mut sets =
            names.unique().map(|name| format!("SELECT set_config({}, '', true);", literal(name)));
        Ok(client.batch_execute(&format!("{BEGIN}; {} {END}", sets.join(" "))).await?)
    }

    /// Whether it does the same in the open transaction of `client`, which it leaves as it was.
    pub(crate) async fn works(&self, client: &Client) -> Result<bool> {
        let Some(run) = replay(&self.script, client).await?.filter(|own| own.failure.is_none())
        else {
            return Ok(false);
        };
        Ok(match &self.expected {
            Expected::Change => run.changed(),
            Expected::Difference(without) => {
                replay(without, client).await?.is_none_or(|other| other.tally() != run.tally())
            }
            Expected::Success => true,
        })
    }
}

/// `None` if the rows cannot be stored.
async fn replay(script: &Script, client: &Client) -> Result<Option<Run>> {
    let begin = format!("{BEGIN}; {LIMITS}");
    let steps = script.steps.iter().map(|(_, sql)| sql.as_str());
    let statements = [&*begin].into_iter().chain(steps).chain([END]).collect_vec();
    let mut replies = pipeline(client, &statements).await;
    if let Some(Err(failure)) = replies.pop() {
        anyhow::bail!("cannot try a role's usual work: {}", failure.message);
    }
    let replies = replies.into_iter().skip(1).take_while_inclusive(Result::is_ok);
    Ok(interpret(script, replies.collect()).ok())
}
