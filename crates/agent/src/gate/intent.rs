//! Which run a request means: a new one, or one that it repeats.

use partywall_tenancy::{Payload, RunOutcome, StepRequest};

use super::{Outcome, State, Step};
use crate::Error;
use crate::journal::{Writing, Written};
use crate::secret::{Digest, digest};

/// How long an undecided intent waits for its caller to come back.
const INTENT_SECONDS: i64 = 120;

pub(super) fn fingerprint(request: &StepRequest) -> Digest {
    let input = request.input.as_ref().map_or("", Payload::as_str);
    let subject = request.on_behalf_of.as_deref().unwrap_or_default();
    digest(&[&request.action, &request.correlation_id, input, subject])
}

/// What a repeat is recognised by. For a task that is only within one lease: the control plane knows the rest.
pub(super) fn repeat_key(request: &StepRequest, key: Option<&str>) -> Option<Digest> {
    let Some(lease) = request.lease else {
        // A model that calls a tool again has no key to give.
        let alike = || request.tool.then(|| digest(&["tool", &hex::encode(fingerprint(request))]));
        return key.map(|key| digest(&["step", key])).or_else(alike);
    };
    let (kind, name) = match (key, request.call_id) {
        (Some(key), _) => ("key", key.to_owned()),
        (None, Some(call)) => ("call", call.to_string()),
        (None, None) => ("alike", hex::encode(fingerprint(request))),
    };
    Some(digest(&[kind, &lease.task_id.to_string(), &lease.lease_id.to_string(), &name]))
}

impl Step {
    /// The run that this request repeats, if any.
    fn earlier(&self, writing: &Writing) -> Written<Option<Self>> {
        let earlier = self.key.map(|key| Self::by_key(writing.db, key)).transpose()?.flatten();
        match earlier {
            // A task's step that has ended may be asked for with another input.
            Some(it)
                if it.fingerprint != self.fingerprint
                    && (it.state.is_open() || it.request.lease.is_none()) =>
            {
                Err(Error::conflict("this `Idempotency-Key` was used for a different step").into())
            }
            other => Ok(other),
        }
    }

    /// The step that this request repeats, if its end is final, so that no decision is needed.
    pub(super) fn settled(&self, writing: &Writing) -> Written<Option<Self>> {
        let is_final = |it: &Self| match it.request.lease {
            None => !it.state.is_open(),
            Some(_) => {
                it.outcome == Some(Outcome::Succeeded)
                    && it.fingerprint == self.fingerprint
                    && !self.read_only
            }
        };
        Ok(self.earlier(writing)?.or(self.of_version_1(writing)?).filter(is_final))
    }

    /// A version 1 journal knew a task's step by its key alone, and told the control plane nothing of its end.
    fn of_version_1(&self, writing: &Writing) -> Written<Option<Self>> {
        let (Some(key), Some(lease)) = (&self.request.key, self.request.lease) else {
            return Ok(None);
        };
        let found = Self::by_key(writing.db, digest(&["step", key]))?;
        Ok(found.filter(|it| {
            it.request.lease.is_some_and(|it| it.task_id == lease.task_id)
                && it.fingerprint == self.fingerprint
        }))
    }

    /// Records the intent, or gives the run that it repeats.
    pub(super) fn intend(&self, writing: &mut Writing, wait_seconds: u32) -> Written<Self> {
        if let Some(settled) = self.settled(writing)? {
            return Ok(settled);
        }
        let mut step = match self.earlier(writing)? {
            Some(earlier) if earlier.state.is_open() => earlier,
            ended => self.next_run(writing, ended)?,
        };
        if step.state == State::Intended {
            step.due = writing.now.as_second() + INTENT_SECONDS + i64::from(wait_seconds);
            step.save(writing)?;
        }
        Ok(step)
    }

    fn next_run(&self, writing: &mut Writing, ended: Option<Self>) -> Written<Self> {
        let mut step = self.clone();
        writing.admit(step.room())?;
        if let Some(mut ended) = ended {
            // Without this, a call whose answer was lost would be taken for the next step that is alike.
            step.request.call_id = ended.request.call_id.or(Some(ended.request.run()));
            ended.key = None;
            ended.save(writing)?;
        }
        if let Some(mut old) = self
            .of_version_1(writing)?
            .filter(|it| it.state != State::Rejected || it.approval_id.is_some())
        {
            (step.request.run_id, step.request.step_id) = (Some(step.request.run()), old.id());
            if old.state.is_open() {
                old.withdraw(writing)?;
            } else if old.outcome == Some(Outcome::Failed) {
                old.tell_task(writing, RunOutcome::Failed)?;
            }
        }
        step.hold(writing);
        Ok(step)
    }

    /// Ends an intent that got no decision, unless a repeat of its key is to resume it.
    pub(super) fn abandon(writing: &mut Writing, run: uuid::Uuid) -> Written<()> {
        let mut step = Self::found(writing, run)?;
        let may_resume = step.key.is_some() && step.request.lease.is_none();
        if step.state == State::Intended && !may_resume {
            step.close(writing, "the link failed")
        } else {
            Ok(())
        }
    }
}
