//! What a task's earlier runs mean for a step that is asked for, and for the task's success.

use partywall_tenancy::{Lease, Refusal};
use uuid::Uuid;

use super::find::Step;
use super::{Case, Judged};
use crate::Result;
use crate::record::column;
use crate::states::StepState;

/// A query for why the attempt `$lease` cannot be called a success of `$task`, if it cannot: nobody knows how a step
/// ended, or this attempt passed over one that an earlier attempt left undone. A later step of the same action
/// stands in for one that has a key, since a worker may use a new key for each try.
macro_rules! left_undone {
    ($task:literal, $lease:literal) => {
        concat!(
            "SELECT format('the task reported success, but its step `%s` (%s) %s', s.action, s.id,
                           CASE s.state WHEN 'unstarted' THEN 'has not run' WHEN 'failed' THEN 'failed and has not run again'
                                        ELSE 'has an unknown outcome' END)
             FROM policy.steps s WHERE s.tenant_id = $1 AND s.task_id = ", $task, " AND CASE s.state
                 WHEN 'succeeded' THEN false WHEN 'unknown' THEN true WHEN 'running' THEN true
                 ELSE s.lease_id <> ", $lease, " AND s.decision <> 'deny' AND NOT EXISTS (
                     SELECT FROM policy.steps instead
                     WHERE instead.tenant_id = $1 AND instead.task_id = s.task_id AND instead.action = s.action
                       AND instead.state = 'succeeded' AND instead.created_at > s.created_at AND s.key IS NOT NULL
                       AND instead.lease_id = ", $lease, ") END
             LIMIT 1"
        )
    };
}
pub(crate) use left_undone;

impl Case<'_> {
    /// The answer, if what has already happened gives it.
    pub(super) async fn heed_earlier_runs(&mut self, step: &Step) -> Result<Option<Judged>> {
        const IN_DOUBT: &str = "
            SELECT id FROM policy.steps
            WHERE tenant_id = $1 AND task_id = $2 AND action = $3 AND id <> $4 AND state IN ('running', 'unknown')
              AND run_lease <> $5 AND NOT repeatable LIMIT 1";
        let (request, Lease { task_id, lease_id }) = (self.request, self.lease);
        let changed = step.fingerprint != self.fingerprint;
        let (this_run, this_lease) =
            (step.run_id == Some(request.run()), step.run_lease == Some(lease_id));
        let may_repeat = (request.repeatable || request.read_only) && !changed;
        let conflict = match step.state {
            StepState::Succeeded if request.read_only && (changed || step.result.is_none()) => None,
            StepState::Succeeded | StepState::Failed
                if changed && request.key.is_none() && !request.read_only =>
            {
                Some(
                    "an earlier attempt ran this action with another input, so it is unclear whether this is the same step; give each step a key",
                )
            }
            StepState::Succeeded if changed => {
                Some("this key was used for a different step, which succeeded")
            }
            StepState::Succeeded => {
                self.note_call(step).await?;
                let mut decision =
                    self.answer(step.id, Err(Refusal::Succeeded), "an earlier run succeeded", None);
                decision.result.clone_from(&step.result);
                return Ok(Some(Judged { decision, is_new: false }));
            }
            StepState::Running if this_run && this_lease && !changed => return Ok(None),
            _ if this_run && this_lease => Some("this run has ended, or was of a different step"),
            StepState::Running if this_lease && !may_repeat => {
                Some("this attempt is already running the step")
            }
            StepState::Running | StepState::Unknown if !may_repeat && !request.read_only => {
                return self.stop_in_doubt(step.id).await.map(Some);
            }
            _ => None,
        };
        if let Some(reason) = conflict {
            let decision = self.answer(step.id, Err(Refusal::Conflict), reason, None);
            return Ok(Some(Judged { decision, is_new: true }));
        }
        // This may be that step under a new key, and the task could not succeed anyway.
        match self
            .work
            .query(IN_DOUBT, &[&task_id, &request.action, &step.id, &lease_id])
            .await?
            .first()
        {
            Some(other) => self.stop_in_doubt(column(other, "id")?).await.map(Some),
            None => Ok(None),
        }
    }

    async fn stop_in_doubt(&mut self, step: Uuid) -> Result<Judged> {
        let reason = format!(
            "nobody knows whether the step `{}` ({step}) was done; find out, and then retry the task",
            self.request.action
        );
        self.stop(step, Refusal::Unknown, &reason).await
    }
}
