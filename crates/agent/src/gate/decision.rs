//! What a decision does to a run, and what the workload is then told.

use partywall_tenancy::{Refusal, StepDecision, Verdict};
use uuid::Uuid;

use super::{Answer, Outcome, State, Step, refusals};
use crate::journal::{Writing, Written};
use crate::{Error, Result};

const REASON_BYTES: usize = 512;
const DENIED_CALL_SECONDS: i64 = 600;
const DAY_SECONDS: i64 = 24 * 3600;

impl Step {
    /// Records a live decision.
    pub(super) fn decide(
        writing: &mut Writing,
        run: Uuid,
        decision: &StepDecision,
    ) -> Written<Result<Answer>> {
        let mut step = Self::found(writing, run)?;
        if !step.state.is_open() {
            return Ok(step.answer_as_ended());
        }
        refusals::note(writing, &step.request, decision)?;
        let (was_allowed, was_parked) = (step.state == State::Allowed, step.is_parked());
        step.set_reason(&decision.reason);
        (step.known_as, step.approval_id) = (Some(decision.step_id), decision.approval_id);
        step.traceparent.clone_from(&decision.traceparent);
        step.memo = decision.memo.clone().or(step.memo);
        let resumed = was_allowed || decision.resumed;
        Ok(Ok(match (decision.decision, decision.refusal) {
            (Verdict::Allow, _) => {
                step.close_other_runs(writing)?;
                step.allow(writing, false, resumed)?
            }
            // It may have acted, so no later answer changes its record.
            (Verdict::Deny, _) if was_allowed => Answer::Rejected(step),
            (Verdict::AwaitingApproval, _) if was_allowed => Answer::Awaiting(step),
            (Verdict::AwaitingApproval, _) => {
                let lapses = decision.expires_at.map(|time| time.as_second() + 1);
                step.due = lapses.unwrap_or(writing.now.as_second() + DAY_SECONDS);
                step.state = State::AwaitingApproval;
                // The control plane keeps a parked task's step, and any agent may be the one to go on.
                if step.request.lease.is_some() {
                    step.release(writing);
                }
                step.save(writing)?;
                Answer::Awaiting(step)
            }
            (Verdict::Deny, Some(Refusal::Succeeded)) => {
                step.pass_over(writing)?;
                let (state, outcome) = (State::Succeeded, Some(Outcome::Succeeded));
                Answer::Ended(Self { state, outcome, result: decision.result.clone(), ..step })
            }
            (Verdict::Deny, Some(Refusal::Unknown)) => {
                step.close_other_runs(writing)?;
                step.pass_over(writing)?;
                Answer::Ended(Self { state: State::Unknown, ..step })
            }
            (Verdict::Deny, Some(Refusal::Conflict)) => {
                step.pass_over(writing)?;
                return Ok(Err(Error::conflict(&step.reason).with("step_id", step.id())));
            }
            // The control plane has stated the end of a step that its task was parked for.
            (Verdict::Deny, refusal)
                if step.request.lease.is_some()
                    && (refusal == Some(Refusal::Approval)
                        || (was_parked && refusal == Some(Refusal::Lease))) =>
            {
                step.state = State::Rejected;
                step.retire(writing);
                step.save(writing)?;
                Answer::Rejected(step)
            }
            // A model that calls again at once hears the denial, and does not ask the person again.
            (Verdict::Deny, Some(Refusal::Approval)) if step.is_known_by_its_call() => {
                let (key, now) = (step.key, writing.now.as_second());
                let has_expired = step.due <= now + 1;
                step.end(writing, State::Rejected)?;
                if !has_expired {
                    (step.key, step.due) = (key, now + DENIED_CALL_SECONDS);
                    step.save(writing)?;
                }
                Answer::Rejected(step)
            }
            (Verdict::Deny, _) => {
                step.end(writing, State::Rejected)?;
                Answer::Rejected(step)
            }
        }))
    }

    /// Decides on a read-only step in an outage. It has no answer if the step must wait for the link.
    pub(super) fn decide_alone(writing: &mut Writing, run: Uuid) -> Written<Option<Answer>> {
        let mut step = Self::found(writing, run)?;
        let was_allowed = step.state == State::Allowed;
        if !was_allowed && step.state != State::Intended {
            return Ok(None);
        }
        match refusals::recall(writing, &step.request)? {
            Some(refused) if refused.needs_approval => Ok(None),
            Some(refused) => {
                step.set_reason(&format!(
                    "the control plane is unreachable, and last said: {}",
                    refused.reason
                ));
                if !was_allowed {
                    step.end(writing, State::Rejected)?;
                }
                Ok(Some(Answer::Rejected(step)))
            }
            None => {
                step.set_reason("read-only, and the control plane is unreachable");
                step.allow(writing, true, was_allowed).map(Some)
            }
        }
    }

    fn set_reason(&mut self, reason: &str) {
        reason[..reason.floor_char_boundary(REASON_BYTES)].clone_into(&mut self.reason);
    }

    fn allow(mut self, writing: &mut Writing, undecided: bool, resumed: bool) -> Written<Answer> {
        self.hold(writing);
        self.due = writing.now.as_second() + 1 + i64::from(self.timeout_seconds);
        (self.state, self.undecided) = (State::Allowed, undecided);
        self.answered();
        self.save(writing)?;
        Ok(Answer::GoAhead { step: self, resumed })
    }

    /// Ends a run that an earlier one has made needless.
    fn pass_over(&mut self, writing: &mut Writing) -> Written<()> {
        self.state = State::Withdrawn;
        self.answered();
        self.retire(writing);
        self.save(writing)
    }

    /// After an answer, the same request with no name is the next step that is alike.
    fn answered(&mut self) {
        if self.is_nameless {
            self.key = None;
        }
    }

    pub(super) fn answer_as_ended(self) -> Result<Answer> {
        match self.state {
            State::Withdrawn => {
                Err(Error::paused("this run was withdrawn; ask for the step again"))
            }
            State::Rejected => Ok(Answer::Rejected(self)),
            _ => Ok(Answer::Ended(self)),
        }
    }
}
