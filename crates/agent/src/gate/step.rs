//! The record of one run of a step, and how it ends. Every function here runs inside one commit.
//!
//! A run that was decided leaves its open states through [`Step::end`], which writes the event in the
//! same transaction. That is why each ends exactly once. Only a task's step has more than one run.

use partywall_tenancy::limits::TEXT_BYTES;
use partywall_tenancy::{Payload, RunOutcome, StepReport, StepRequest, present};
use rusqlite::{Connection, OptionalExtension, ToSql};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::intent::{fingerprint, repeat_key};
use crate::Error;
use crate::journal::{Chunk, Queue, Writing, Written, from_json, to_json};
use crate::secret::Digest;

/// The room kept for an outcome: its envelope, names, reason and detail.
pub(crate) const OUTCOME_BYTES: i64 = 2 * TEXT_BYTES as i64;
/// How long an ended step is remembered, for a repeat or a late report.
const MEMORY_SECONDS: i64 = 30 * 24 * 3600;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = StepState)]
pub(crate) enum State {
    Intended,
    AwaitingApproval,
    Allowed,
    Succeeded,
    Failed,
    Rejected,
    Unknown,
    /// A run of a task's step that got no decision, or was not needed. It has no event.
    Withdrawn,
}

impl State {
    /// The event that a step in this state has ended with.
    fn event_type(self) -> Option<&'static str> {
        match self {
            Self::Intended | Self::AwaitingApproval | Self::Allowed | Self::Withdrawn => None,
            Self::Succeeded => Some("step.succeeded"),
            Self::Failed => Some("step.failed"),
            Self::Rejected => Some("step.rejected"),
            Self::Unknown => Some("step.unknown"),
        }
    }

    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Intended | Self::AwaitingApproval | Self::Allowed)
    }
}

/// What a workload may report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

/// The body of `POST /v1/steps/{id}/outcome`.
#[derive(Deserialize, ToSchema)]
pub(crate) struct Report {
    pub(crate) outcome: Outcome,
    pub(crate) detail: Option<Payload>,
    /// What a later call gets in place of running the step.
    #[serde(default, deserialize_with = "present")]
    pub(crate) result: Option<Payload>,
    /// The default is the last run that went ahead.
    pub(crate) run_id: Option<Uuid>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) request: StepRequest,
    /// The id that the control plane knows the step by, which an earlier run may have given it.
    #[serde(default)]
    pub(super) known_as: Option<Uuid>,
    /// It is a task's or a tool's, and has neither a key nor a `call_id` of the workload's.
    #[serde(default)]
    pub(super) is_nameless: bool,
    pub(crate) state: State,
    pub(crate) reason: String,
    pub(crate) approval_id: Option<Uuid>,
    pub(crate) read_only: bool,
    /// It went ahead in an outage, as only a read-only step can.
    pub(super) undecided: bool,
    pub(super) key: Option<Digest>,
    pub(super) fingerprint: Digest,
    pub(super) timeout_seconds: u32,
    pub(super) due: i64,
    /// The room that the buffer keeps for it. A run that has ended, or whose task is parked, has none.
    pub(super) reserved: i64,
    /// What the workload reported, in time or late.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) detail: Option<Payload>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) result: Option<Payload>,
    /// The last event that it emitted.
    pub(crate) event_id: Option<Uuid>,
    /// Of its last decision, if that allowed or denied a task's step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) memo: Option<Payload>,
    /// Of its task's graph, as the last decision gave it.
    #[serde(skip)]
    pub(super) traceparent: Option<String>,
}

/// The `data` of a step's event.
#[derive(Serialize)]
struct Fact<'a> {
    step_id: Uuid,
    action: &'a str,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<Uuid>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    undecided: bool,
}

impl Step {
    pub(super) fn new(
        request: StepRequest,
        key: Option<&str>,
        timeout_seconds: u32,
        read_only: bool,
    ) -> Self {
        Self {
            fingerprint: fingerprint(&request),
            key: repeat_key(&request, key),
            is_nameless: (request.lease.is_some() || request.tool)
                && key.is_none()
                && request.call_id.is_none(),
            request,
            known_as: None,
            state: State::Intended,
            reason: String::new(),
            approval_id: None,
            read_only,
            undecided: false,
            timeout_seconds,
            due: 0,
            reserved: 0,
            outcome: None,
            detail: None,
            result: None,
            event_id: None,
            memo: None,
            traceparent: None,
        }
    }

    pub(crate) fn id(&self) -> Uuid {
        self.known_as.unwrap_or(self.request.step_id)
    }

    /// The same call again finds this step, until it is allowed or ends.
    pub(super) fn is_known_by_its_call(&self) -> bool {
        self.is_nameless && self.request.lease.is_none()
    }

    pub(super) fn is_parked(&self) -> bool {
        self.state == State::AwaitingApproval && self.reserved == 0
    }

    fn select(db: &Connection, sql: &str, value: &dyn ToSql) -> rusqlite::Result<Option<Self>> {
        db.prepare_cached(sql)?.query_row([value], |row| from_json(row, 0)).optional()
    }

    /// The step's last run here.
    pub(super) fn by_id(db: &Connection, id: Uuid) -> rusqlite::Result<Option<Self>> {
        const SQL: &str = "SELECT step FROM steps WHERE step_id = ?1 ORDER BY step ->> 'state' = 'withdrawn', rowid DESC LIMIT 1";
        Self::select(db, SQL, &id.to_string())
    }

    pub(super) fn by_key(db: &Connection, key: Digest) -> rusqlite::Result<Option<Self>> {
        Self::select(db, "SELECT step FROM steps WHERE key = ?1", &key)
    }

    pub(super) fn found(writing: &Writing, run: Uuid) -> Written<Self> {
        let found =
            Self::select(writing.db, "SELECT step FROM steps WHERE id = ?1", &run.to_string())?;
        Ok(found.ok_or_else(Error::not_found)?)
    }

    /// Records what the workload says happened. Saying it again changes nothing.
    pub(crate) fn report(writing: &mut Writing, id: Uuid, report: &Report) -> Written<Self> {
        const LAST_TO_ACT: &str = "
            SELECT step FROM steps WHERE step_id = ?1
            ORDER BY step ->> 'state' IN ('allowed', 'succeeded', 'failed', 'unknown') DESC, rowid DESC LIMIT 1";
        let step = match report.run_id {
            Some(run) => Some(Self::found(writing, run)?),
            None => Self::select(writing.db, LAST_TO_ACT, &id.to_string())?,
        };
        let mut step = step.filter(|step| step.id() == id).ok_or_else(Error::not_found)?;
        let refuse = |why: &str| Err(Error::conflict(why).with("state", step.state).into());
        match (step.outcome, step.state) {
            (Some(reported), _) if reported == report.outcome => return Ok(step),
            (Some(_), _) => return refuse("the step has already reported another outcome"),
            (None, State::Allowed | State::Unknown) => {}
            (None, _) => return refuse("the step was not allowed, so it has no outcome to report"),
        }
        (step.outcome, step.detail, step.result) =
            (Some(report.outcome), report.detail.clone(), report.result.clone());
        let (state, outcome) = match report.outcome {
            Outcome::Succeeded => (State::Succeeded, RunOutcome::Succeeded),
            Outcome::Failed => (State::Failed, RunOutcome::Failed),
        };
        step.tell_task(writing, outcome)?;
        match step.state {
            State::Unknown => step.emit(writing, "step.reported_late")?,
            _ => step.end(writing, state)?,
        }
        Ok(step)
    }

    /// Ends a step whose workload cannot tell what it did. Saying it again changes nothing.
    pub(super) fn report_unknown(writing: &mut Writing, id: Uuid, cause: &str) -> Written<Self> {
        let mut step = Self::by_id(writing.db, id)?.ok_or_else(Error::not_found)?;
        match step.state {
            State::Allowed => step.close(writing, cause).map(|()| step),
            State::Unknown => Ok(step),
            state => Err(Error::conflict("the step is not under way").with("state", state).into()),
        }
    }

    /// Ends the steps that a restart cut off. One that awaits approval goes on.
    pub(crate) fn close_after_restart(writing: &mut Writing, most: u32) -> Written<usize> {
        const SQL: &str =
            "SELECT id FROM steps WHERE open = 1 AND step ->> 'state' <> ?1 ORDER BY id LIMIT ?2";
        let awaiting = <&str>::from(State::AwaitingApproval);
        Self::close_all(writing, SQL, (&awaiting, most), "the agent restarted")
    }

    pub(crate) fn close_overdue(writing: &mut Writing, most: u32) -> Written<usize> {
        const SQL: &str = "SELECT id FROM steps WHERE open = 1 AND due <= ?1 ORDER BY due LIMIT ?2";
        Self::close_all(writing, SQL, (&writing.now.as_second(), most), "its deadline passed")
    }

    pub(crate) fn forget_old(writing: &Writing, most: u32) -> Written<usize> {
        const SQL: &str = "DELETE FROM steps WHERE rowid IN (SELECT rowid FROM steps WHERE open = 0 AND due <= ?1 LIMIT ?2)";
        writing.execute(SQL, (writing.now.as_second(), most))
    }

    fn close_all(
        writing: &mut Writing,
        sql: &str,
        params: (&dyn ToSql, u32),
        reason: &str,
    ) -> Written<usize> {
        let ids: Vec<String> = writing
            .db
            .prepare_cached(sql)?
            .query_map(params, |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for id in ids.iter().filter_map(|id| id.parse().ok()) {
            Self::found(writing, id)?.close(writing, reason)?;
        }
        Ok(ids.len())
    }

    /// Ends the step's earlier runs that are still open here, now that the control plane has given them up.
    pub(super) fn close_other_runs(&self, writing: &mut Writing) -> Written<()> {
        const SQL: &str = "SELECT step FROM steps WHERE step_id = ?1 AND id <> ?2 AND open = 1 AND step ->> 'state' = 'allowed'";
        if self.request.lease.is_none() {
            return Ok(());
        }
        let ids = [self.id().to_string(), self.request.run().to_string()];
        let others: Vec<Self> = writing
            .db
            .prepare_cached(SQL)?
            .query_map(ids, |row| from_json(row, 0))?
            .collect::<Result<_, _>>()?;
        others
            .into_iter()
            .try_for_each(|mut other| other.close(writing, "the step was asked for again"))
    }

    /// Ends an open run with no word from its workload. What it did is never guessed.
    pub(super) fn close(&mut self, writing: &mut Writing, cause: &str) -> Written<()> {
        let (state, before) = match self.state {
            State::Allowed => {
                self.tell_task(writing, RunOutcome::Unknown)?;
                (State::Unknown, "an outcome was reported")
            }
            State::AwaitingApproval => (State::Rejected, "an approval was used"),
            _ if self.request.lease.is_some() => return self.withdraw(writing),
            _ => {
                // Nobody refused it, so the same key may start a new step.
                self.key = None;
                (State::Rejected, "a decision arrived")
            }
        };
        self.reason = format!("{cause} before {before}");
        self.end(writing, state)
    }

    /// Takes back a task's run that was never told to go ahead. A decision that was lost may have allowed it.
    pub(super) fn withdraw(&mut self, writing: &mut Writing) -> Written<()> {
        self.tell_task(writing, RunOutcome::Unstarted)?;
        self.state = State::Withdrawn;
        self.retire(writing);
        self.save(writing)
    }

    /// Queues the end of a run for the control plane, which keeps a task's steps.
    pub(super) fn tell_task(&self, writing: &mut Writing, outcome: RunOutcome) -> Written<()> {
        if self.request.lease.is_none() {
            return Ok(());
        }
        let report = StepReport {
            step_id: self.id(),
            run_id: self.request.run(),
            outcome,
            result: self.result.clone(),
            memo: self.memo.clone(),
        };
        writing.append(Queue::Reports, &Chunk::pack([report]))
    }

    /// Queues all that is known of tasks' steps, for a control plane that has gone back. Gives how many runs.
    pub(crate) fn tell_all_again(writing: &mut Writing) -> Written<u64> {
        const SQL: &str = "SELECT step FROM steps WHERE step -> 'memo' IS NOT NULL ORDER BY rowid";
        let (db, mut told) = (writing.db, 0);
        for step in db.prepare(SQL)?.query_map([], |row| from_json::<Self>(row, 0))? {
            let step = step?;
            let outcome = match (step.outcome, step.state) {
                (Some(Outcome::Succeeded), _) => RunOutcome::Succeeded,
                (Some(Outcome::Failed), _) => RunOutcome::Failed,
                (None, State::Allowed | State::Unknown) => RunOutcome::Unknown,
                (None, State::Rejected) => RunOutcome::Denied,
                (None, _) => continue,
            };
            step.tell_task(writing, outcome)?;
            told += 1;
        }
        Ok(told)
    }

    pub(super) fn room(&self) -> i64 {
        OUTCOME_BYTES + self.request.input.as_ref().map_or(0, |input| input.as_str().len() as i64)
    }

    /// Counts it as open, and keeps room for its outcome.
    pub(super) fn hold(&mut self, writing: &mut Writing) {
        if self.reserved == 0 {
            self.reserved = self.room();
            writing.totals.reserved += self.reserved;
            writing.totals.open_steps += 1;
        }
    }

    pub(super) fn release(&mut self, writing: &mut Writing) {
        if self.reserved > 0 {
            writing.totals.reserved -= std::mem::take(&mut self.reserved);
            writing.totals.open_steps -= 1;
        }
    }

    /// Keeps only what a repeat or a late report needs.
    pub(super) fn retire(&mut self, writing: &mut Writing) {
        self.release(writing);
        (self.request.input, self.due) = (None, writing.now.as_second() + MEMORY_SECONDS);
    }

    pub(super) fn end(&mut self, writing: &mut Writing, state: State) -> Written<()> {
        self.state = state;
        if self.is_known_by_its_call() {
            self.key = None;
        }
        self.retire(writing);
        self.emit(writing, state.event_type().expect("the state is an end"))
    }

    fn emit(&mut self, writing: &mut Writing, event_type: &str) -> Written<()> {
        let fact = Fact {
            step_id: self.id(),
            action: &self.request.action,
            reason: &self.reason,
            outcome: self.outcome,
            detail: self.detail.as_ref(),
            task_id: self.request.lease.map(|lease| lease.task_id),
            approval_id: self.approval_id,
            undecided: self.undecided,
        };
        self.event_id =
            Some(writing.state(event_type, &self.request.correlation_id, fact.task_id, &fact)?);
        self.save(writing)
    }

    pub(super) fn save(&self, writing: &Writing) -> Written<()> {
        const SQL: &str = "
            INSERT INTO steps VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT (id) DO UPDATE SET key = ?2, open = ?3, due = ?4, step = ?5, step_id = ?6";
        let (run, is_open) = (self.request.run().to_string(), self.reserved > 0);
        writing
            .execute(SQL, (run, self.key, is_open, self.due, to_json(self), self.id().to_string()))
            .map(drop)
    }
}
