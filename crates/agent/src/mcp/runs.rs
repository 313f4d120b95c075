//! Calls that have reached the server, so that a client that asks again does not run one twice.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::message::Answer;
use super::steps::Step;
use super::tool_call::{Ending, ToolCall};
use crate::gate::Outcome;
use crate::secret::Digest;

/// How long an answer waits for a client that gave up, and a step for the input that it asked for.
const KEPT: Duration = Duration::from_secs(300);
/// How long it waits for an identical call that awaited the same approval.
const SHARED: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 2000;

/// A run's outcome, if that is known, and what its client was to get.
pub(super) type Finished = (Option<Outcome>, Answer);

#[derive(Default)]
pub(super) struct Runs(Mutex<Vec<Run>>);

struct Run {
    key: Digest,
    session: Uuid,
    step: Step,
    gave_up: CancellationToken,
    answer: watch::Receiver<Option<Finished>>,
    /// A client has the answer, so the next identical call is a new one.
    is_delivered: bool,
    /// The state that its answer gave, if that asks for more input.
    needs_input: Option<Option<String>>,
    expires: Option<Instant>,
}

/// Another request's run of the same call.
pub(super) struct Shared {
    step_id: Uuid,
    pub(super) session: Uuid,
    pub(super) has_ended: bool,
    answer: watch::Receiver<Option<Finished>>,
}

impl Run {
    fn shared(&self) -> Shared {
        let (session, has_ended) = (self.session, self.expires.is_some());
        Shared { step_id: self.step.step_id, session, has_ended, answer: self.answer.clone() }
    }
}

impl Runs {
    /// Notes a run. Its answer goes into the sender.
    pub(super) fn start(
        &self,
        call: &ToolCall,
        session: Uuid,
        step: Step,
        gave_up: CancellationToken,
    ) -> watch::Sender<Option<Finished>> {
        let ((sender, answer), mut runs) = (watch::channel(None), self.0.lock());
        if runs.len() >= MOST_KEPT
            && let Some(oldest) = runs.iter().position(|run| run.expires.is_some())
        {
            runs.remove(oldest);
        }
        let (key, is_delivered) = (call.key, false);
        runs.push(Run {
            key,
            session,
            step,
            gave_up,
            answer,
            is_delivered,
            needs_input: None,
            expires: None,
        });
        sender
    }

    /// Notes a run's end, before its client can send the next call.
    pub(super) fn end(&self, step_id: Uuid, ending: Option<&Ending>) {
        self.change(step_id, |run| {
            run.is_delivered |= !run.gave_up.is_cancelled();
            if let Some(Ending::NeedsInput(state)) = ending {
                run.needs_input = Some(state.clone());
            }
            let kept = match run.step.approval_id {
                _ if !run.is_delivered || run.needs_input.is_some() => KEPT,
                Some(_) => SHARED,
                None => Duration::ZERO,
            };
            run.expires = Some(Instant::now() + kept);
        });
    }

    /// The run that this call repeats: one that its client gave up on, or one that a person approved and nobody has heard of.
    pub(super) fn repeated_by(&self, call: &ToolCall, session: Uuid) -> Option<Shared> {
        let is_owed = |run: &&Run| {
            let was_given_up = run.session == session && run.gave_up.is_cancelled();
            !run.is_delivered && (was_given_up || run.step.approval_id.is_some())
        };
        self.current().iter().filter(is_owed).find(|run| run.key == call.key).map(Run::shared)
    }

    /// The step whose request for more input this call answers. It can be answered once.
    pub(super) fn continued_by(&self, call: &ToolCall, session: Uuid) -> Option<Uuid> {
        let (wanted, mut runs) = ((call.key, session, &Some(call.continues()?)), self.current());
        let found =
            runs.iter().position(|run| (run.key, run.session, &run.needs_input) == wanted)?;
        Some(runs.remove(found).step.step_id)
    }

    pub(super) fn of_step(&self, step_id: Uuid) -> Option<Shared> {
        self.current().iter().find(|run| run.step.step_id == step_id).map(Run::shared)
    }

    /// Waits for that run's answer, and counts it as delivered.
    pub(super) async fn take(&self, mut shared: Shared) -> Option<Finished> {
        let answer = shared.answer.wait_for(Option::is_some).await.ok()?.clone();
        self.change(shared.step_id, |run| run.is_delivered = true);
        answer
    }

    fn current(&self) -> parking_lot::MutexGuard<'_, Vec<Run>> {
        let (mut runs, now) = (self.0.lock(), Instant::now());
        runs.retain(|run| run.expires.is_none_or(|time| time > now));
        runs
    }

    fn change(&self, step_id: Uuid, change: impl FnOnce(&mut Run)) {
        self.current().iter_mut().find(|run| run.step.step_id == step_id).map(change);
    }
}
