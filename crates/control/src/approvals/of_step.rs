//! An approval as its step meets it: asked for, spent, superseded or withdrawn.

use itertools::Itertools;
use partywall_store::{Param, Row};
use partywall_tenancy::{InstanceId, Payload, StepRequest};
use serde_json::json;
use uuid::Uuid;

use crate::events::{self, Statement};
use crate::gate::Work;
use crate::record::{Record, Time, column, record};
use crate::states::ApprovalState;
use crate::{Result, console};

pub(crate) const EXPIRED: &str = "the approval expired";

macro_rules! columns {
    () => {
        "id, step_id, state, expires_at <= now() AS expired, expires_at, decided_by"
    };
}

record! {
    StepApproval {
        id: Uuid,
        step_id: Uuid,
        state: ApprovalState,
        expired: bool,
        expires_at: Time,
        decided_by: Option<String>,
    }
}

record! {
    AskingTask {
        id: Uuid,
        graph_id: Uuid,
        graph_name: String,
        business_instance_id: Option<InstanceId>,
        /// Who submitted or retried it.
        requesters: Vec<String>,
        /// Who made their credentials or users.
        makers: Vec<String>,
    }
}

pub(crate) struct Asked<'a> {
    pub(crate) request: &'a StepRequest,
    pub(crate) step_id: Uuid,
    pub(crate) reason: &'a str,
    pub(crate) task: Option<&'a AskingTask>,
}

impl StepApproval {
    /// The one approval of a step that counts.
    pub(crate) async fn of(work: &mut Work, step: Uuid) -> Result<Option<Self>> {
        const SQL: &str = concat!(
            "SELECT ",
            columns!(),
            " FROM policy.approvals WHERE tenant_id = $1 AND step_id = $2 AND NOT superseded FOR NO KEY UPDATE"
        );
        Ok(Self::all(&work.query(SQL, &[&step]).await?)?.pop())
    }

    pub(crate) async fn awaited_by(work: &mut Work, task: Uuid) -> Result<Option<Self>> {
        const SQL: &str = concat!(
            "SELECT ",
            columns!(),
            " FROM policy.approvals WHERE tenant_id = $1 AND task_id = $2 AND state = 'pending' AND NOT superseded"
        );
        Ok(Self::all(&work.query(SQL, &[&task]).await?)?.pop())
    }

    /// Why it keeps its step from ever going ahead, if it does.
    pub(crate) fn refusal(&self) -> Option<String> {
        match (self.state, self.expired) {
            (ApprovalState::Denied, _) => {
                Some(denied_by(self.decided_by.as_deref().unwrap_or_default()))
            }
            (ApprovalState::Pending | ApprovalState::Approved, true) => Some(EXPIRED.into()),
            _ => None,
        }
    }

    /// Who gave it, if it stands.
    pub(crate) fn approver(&self) -> Option<String> {
        let stands = matches!(
            (self.state, self.expired),
            (ApprovalState::Approved, false) | (ApprovalState::Used, _)
        );
        self.decided_by.clone().filter(|_| stands)
    }

    /// It is used by the step that it allowed, and withdrawn if the step was settled without it.
    pub(crate) async fn spend(&self, work: &mut Work, allowed: bool) -> Result<()> {
        const SQL: &str = "
            UPDATE policy.approvals SET state = CASE WHEN $3 AND state = 'approved' THEN 'used' ELSE 'withdrawn' END
            WHERE tenant_id = $1 AND id = $2 AND state IN ('pending', 'approved') AND expires_at > now()";
        work.query(SQL, &[&self.id, &allowed]).await.map(drop)
    }

    pub(crate) async fn supersede(self, work: &mut Work) -> Result<()> {
        const SQL: &str =
            "UPDATE policy.approvals SET superseded = true WHERE tenant_id = $1 AND id = $2";
        self.spend(work, false).await?;
        work.query(SQL, &[&self.id]).await.map(drop)
    }
}

pub(super) fn denied_by(decider: &str) -> String {
    format!("{decider} denied the approval")
}

pub(crate) async fn was_denied(work: &mut Work, step: Uuid) -> Result<bool> {
    const SQL: &str = "SELECT FROM policy.approvals WHERE tenant_id = $1 AND step_id = $2 AND state = 'denied' LIMIT 1";
    Ok(!work.query(SQL, &[&step]).await?.is_empty())
}

/// The request shows this step's last denial, or else its task's, since a worker may have changed its keys.
pub(crate) async fn ask(work: &mut Work, asked: &Asked<'_>) -> Result<StepApproval> {
    const SQL: &str = concat!(
        "INSERT INTO policy.approvals
             (tenant_id, id, step_id, business_instance_id, action, correlation_id, input, reason, requesters, expires_at,
              task_id, any_instance, requester_makers, earlier_denial)
         VALUES ($1, $2, $3, $4, $5, $6, $7::json, $8, $9, now() + $10 * interval '1 second', $11, $12, $13, (
             SELECT json_build_object('approval_id', id, 'action', action, 'decided_by', decided_by,
                                      'decided_at', decided_at, 'comment', comment)
             FROM policy.approvals WHERE tenant_id = $1 AND task_id = $11 AND state = 'denied'
             ORDER BY step_id = $3 DESC, decided_at DESC LIMIT 1))
         RETURNING ",
        columns!()
    );
    let Asked { request, step_id, reason, task } = asked;
    let requesters = [work.subject()].into_iter().chain(request.on_behalf_of.clone());
    let requesters = requesters.chain(task.iter().flat_map(|it| it.requesters.clone()));
    let instance = task.and_then(|it| it.business_instance_id.clone()).or(work.instance());
    let reason = reason.replace('\0', "");
    let params: [&dyn Param; _] = [
        &Uuid::now_v7(),
        step_id,
        &instance.as_ref().map(InstanceId::as_str),
        &request.action,
        &request.correlation_id,
        &request.input.as_ref().map(Payload::as_str),
        &reason,
        &requesters.unique().collect_vec(),
        &work.approval_seconds(),
        &task.map(|it| it.id),
        &task.is_some_and(|it| it.business_instance_id.is_none()),
        &task.map_or(Vec::new(), |it| it.makers.clone()),
    ];
    let approval = StepApproval::found(&work.query(SQL, &params).await?)?;
    // Without the input, which those who read events may not be meant to see.
    let data = json!({
        "approval_id": approval.id, "step_id": step_id, "action": request.action, "reason": reason,
        "expires_at": approval.expires_at, "task_id": task.map(|it| it.id),
        "graph_id": task.map(|it| it.graph_id), "graph_name": task.map(|it| &it.graph_name),
        "url": work.plane().public_url.clone() + &console::tenant::approval_path(approval.id),
    });
    let requested = Statement {
        event_type: events::APPROVAL_REQUESTED,
        correlation_id: request.correlation_id.clone(),
        instance,
        task_id: task.map(|it| it.id),
        data,
    };
    events::state(work, vec![requested]).await.map(|()| approval)
}

/// Ends the approvals that tasks which have ended will never use.
pub(crate) async fn withdraw(work: &mut Work, tasks: Vec<Uuid>, reason: &str) -> Result<()> {
    const SQL: &str = "
        UPDATE policy.approvals SET superseded = true, state = CASE WHEN expires_at > now() THEN 'withdrawn' ELSE state END
        WHERE tenant_id = $1 AND state IN ('pending', 'approved') AND NOT superseded AND id = ANY (ARRAY(
            SELECT id FROM unnest($2) task, LATERAL (
                SELECT id FROM policy.approvals WHERE tenant_id = $1 AND task_id = task OFFSET 0) found))
        RETURNING id, step_id, task_id, business_instance_id, action, correlation_id,
                  CASE WHEN expires_at > now() THEN $3 ELSE $4 END AS reason";
    if tasks.is_empty() {
        return Ok(());
    }
    let rows = work.query(SQL, &[&tasks, &reason, &EXPIRED]).await?;
    work.wakes_polls |= !rows.is_empty();
    announce(work, &rows, None).await
}

/// States the end of parked steps, which no agent is there to see.
pub(super) async fn announce(
    work: &mut Work,
    approvals: &[Row],
    reason: Option<&str>,
) -> Result<()> {
    let event = |row| -> Result<Statement> {
        let data = json!({
            "step_id": column::<Uuid>(row, "step_id")?,
            "action": column::<String>(row, "action")?,
            "reason": reason.map_or_else(|| column(row, "reason"), |it| Ok(it.to_owned()))?,
            "task_id": column::<Uuid>(row, "task_id")?,
            "approval_id": column::<Uuid>(row, "id")?,
        });
        Ok(Statement {
            event_type: "step.rejected",
            correlation_id: column(row, "correlation_id")?,
            instance: column(row, "business_instance_id")?,
            task_id: column(row, "task_id")?,
            data,
        })
    };
    events::state(work, approvals.iter().map(event).try_collect()?).await
}
