//! Approvals. Each belongs to one step, lapses, and is decided by somebody who did not ask for it.

mod of_step;

use axum::Json;
use partywall_store::Param;
use partywall_tenancy::limits::check_text;
use partywall_tenancy::{InstanceId, Payload, Verdict, fold_name};
use serde::Deserialize;
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

pub(crate) use self::of_step::{
    Asked, AskingTask, EXPIRED, StepApproval, ask, was_denied, withdraw,
};
use crate::dispatch::{TURN, parking};
use crate::gate::{Action, Caller, Profile};
use crate::http::page::{Order, Page, Paging, ordered};
use crate::plane::Plane;
use crate::record::{Record, Time, record};
use crate::states::ApprovalState;
use crate::{Body, Error, Path, Query, Result, audit};

record! {
    Approval {
        id: Uuid,
        step_id: Uuid,
        /// The task that is parked until the decision, and that a denial fails.
        task_id: Option<Uuid>,
        graph_id: Option<Uuid>,
        graph_name: Option<String>,
        business_instance_id: Option<InstanceId>,
        /// Exactly what is asked for, with `input`.
        action: String,
        correlation_id: String,
        input: Option<Payload>,
        /// The policy that asks for the approval.
        reason: String,
        /// The data plane, whoever it acted for, and whoever submitted or retried the task. None of them may decide.
        requesters: Vec<String>,
        /// Who made the credentials or users that submitted or retried the task. They may not decide either.
        requester_makers: Vec<String>,
        /// If a person denied this step or its task before: `approval_id`, `action`, `decided_by`, `decided_at` and `comment`.
        earlier_denial: Option<Payload>,
        state: ApprovalState,
        requested_at: Time,
        expires_at: Time,
        decided_by: Option<String>,
        /// Who issued the decider's credential or added that user, then who issued theirs, and so on.
        decider_issued_by: Option<Vec<String>>,
        decided_at: Option<Time>,
        comment: Option<String>,
    }
}

impl Approval {
    /// Why the caller is too close to the request to decide it, if so.
    pub(crate) fn conflict_of_interest(&self, decider: &Profile) -> Option<String> {
        let among =
            |names: &[String], name: &str| names.iter().any(|it| fold_name(it) == fold_name(name));
        let (subject, origin) = (decider.principal.subject(), &decider.origin);
        let maker_among = |names| origin.makers.iter().find(|maker| among(names, maker));
        let advice = "use a credential that the operator or another administrator issued";
        let is_among =
            |names| among(names, subject) || origin.alias.iter().any(|it| among(names, it));
        if is_among(&self.requesters) {
            Some("whoever asked for a step cannot decide its approval".into())
        } else if is_among(&self.requester_makers) {
            Some("you hold or made the credential or user that asked for this step, so somebody else must decide".into())
        } else if let Some(maker) = maker_among(&self.requesters) {
            Some(format!(
                "`{maker}` asked for this step, and made your credential or user; {advice}"
            ))
        } else {
            // Whoever issues a token has held it. An outside issuer vouches for a user.
            let maker = maker_among(&self.requester_makers).filter(|_| origin.is_credential)?;
            Some(format!(
                "`{maker}` issued your credential, and made the one that asked for this step; {advice}"
            ))
        }
    }
}

/// A row policy shows each data plane the approvals of a task that any may run. People see their instance's.
macro_rules! visible {
    () => {
        "tenant_id = $1 AND coalesce(current_setting('app.business_instance_id', true), '') IN ('', business_instance_id) "
    };
}
pub(crate) use visible;

macro_rules! approvals {
    ($rest:literal) => {
        concat!(
            "SELECT *, (SELECT name FROM runtime.task_graphs WHERE tenant_id = $1 AND id = a.graph_id) AS graph_name FROM (
                 SELECT tenant_id, id, step_id, task_id, business_instance_id, action, correlation_id, input, reason,
                        requesters, requester_makers, earlier_denial,
                        CASE WHEN state IN ('pending', 'approved') AND expires_at <= now() THEN 'expired' ELSE state END
                            AS state,
                        requested_at, expires_at, decided_by, decider_issued_by, decided_at, comment,
                        (SELECT graph_id FROM runtime.tasks WHERE tenant_id = $1 AND id = task_id)
                 FROM policy.approvals) a
             WHERE ",
            visible!(),
            $rest
        )
    };
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Inbox {
    /// Only approvals in this state.
    #[param(inline)]
    pub(crate) state: Option<ApprovalState>,
    pub(crate) order: Option<Order>,
}

pub(crate) async fn list(
    caller: &Caller,
    inbox: &Inbox,
    paging: &Paging,
) -> Result<Page<Approval>> {
    let order = inbox.order.unwrap_or_default();
    let sql = ordered!(order, approvals!("AND ($4 IS NULL OR state = $4)"), "id");
    let params: [&dyn Param; _] =
        [&paging.after_id(order)?, &paging.fetch()?, &inbox.state.map(<&str>::from)];
    let rows = caller.read_page(Action::ApprovalRead, "", sql, &params).await?;
    let page = paging.page(&rows, |approval: &Approval| approval.id)?;
    caller.visible(Action::ApprovalRead, page, |it| it.id.to_string()).await
}

pub(crate) async fn get(caller: &Caller, id: Uuid) -> Result<Approval> {
    Approval::found(
        &caller
            .read(Action::ApprovalRead, &id.to_string(), approvals!("AND id = $2"), &[&id])
            .await?,
    )
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub(crate) struct Remark {
    pub(crate) comment: Option<String>,
}

pub(crate) async fn decide(
    caller: &Caller,
    id: Uuid,
    approve: bool,
    remark: &Remark,
) -> Result<Approval> {
    const SQL: &str = "
        UPDATE policy.approvals SET state = $3, decided_by = $4, decided_at = now(), comment = $5, decider_issued_by = $6,
            decider_name = $9
        WHERE tenant_id = $1 AND id = $2 AND expires_at > clock_timestamp() RETURNING *, $7 AS graph_id, $8 AS graph_name";
    remark.comment.iter().try_for_each(|comment| check_text("comment", comment))?;
    let mut work = caller.begin(Action::ApprovalDecide, &id.to_string()).await?;
    work.take_turn(TURN).await?;
    let asked =
        Approval::found(&work.query(approvals!("AND id = $2 FOR NO KEY UPDATE"), &[&id]).await?)?;
    if let Some(conflict) = asked.conflict_of_interest(&work.profile) {
        return Err(work.deny(&conflict).await);
    }
    let over = |state: ApprovalState| {
        let by =
            asked.decided_by.as_ref().map(|by| format!("; `{by}` decided it")).unwrap_or_default();
        Error::conflict(format!("the approval is {state}, and no longer pending{by}"))
    };
    if asked.state != ApprovalState::Pending {
        return Err(over(asked.state));
    }
    let state = if approve { ApprovalState::Approved } else { ApprovalState::Denied };
    let (decider, issued_by) = (work.subject(), work.profile.origin.issued_by());
    let rows = work
        .query(
            SQL,
            &[
                &id,
                &state.as_ref(),
                &decider,
                &remark.comment,
                &issued_by,
                &asked.graph_id,
                &asked.graph_name,
                &work.profile.origin.name.clone(),
            ],
        )
        .await?;
    let decided = Approval::all(&rows)?.pop().ok_or_else(|| over(ApprovalState::Expired))?;
    match asked.task_id {
        Some(task) if approve => parking::wake(&mut work, task).await?,
        Some(task) => {
            let reason = of_step::denied_by(&decider);
            let error = remark
                .comment
                .iter()
                .fold(format!("{reason} of `{}`", asked.action), |it, comment| {
                    format!("{it}: {comment}")
                });
            parking::stop(&mut work, task, &error).await?;
            of_step::announce(&mut work, &rows, Some(&reason)).await?;
        }
        None => {}
    }
    let detail = json!({
        "state": state,
        "step_id": asked.step_id,
        "task_id": asked.task_id,
        "action": asked.action,
        "credential_id": caller.credential_id().filter(|_| work.profile.origin.is_credential),
        "issued_by": issued_by,
    });
    let (action, input) = (&asked.action, asked.input.as_ref());
    let step =
        audit::steps::Step { action, input, task_id: asked.task_id, approval_id: Some(id), detail };
    audit::steps::describe(&mut work, vec![step]).await?;
    if !approve {
        (work.entry.decision, work.entry.reason) = (Verdict::Deny, of_step::denied_by(&decider));
    }
    work.wakes_polls = true;
    work.commit().await?;
    Ok(decided)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_approvals))
        .routes(routes!(get_approval))
        .routes(routes!(post_approve))
        .routes(routes!(post_deny))
}

/// List approvals
#[utoipa::path(get, path = "/v1/approvals", tag = "approvals", params(Inbox, Paging),
    responses((status = OK, body = Page<Approval>)))]
async fn get_approvals(
    caller: Caller,
    inbox: Query<Inbox>,
    paging: Query<Paging>,
) -> Result<Json<Page<Approval>>> {
    list(&caller, &inbox.0, &paging.0).await.map(Json)
}

/// Show an approval
#[utoipa::path(get, path = "/v1/approvals/{id}", tag = "approvals", params(("id" = Uuid, Path)),
    responses((status = OK, body = Approval)))]
async fn get_approval(caller: Caller, id: Path<Uuid>) -> Result<Json<Approval>> {
    get(&caller, id.0).await.map(Json)
}

/// Approve a step
#[utoipa::path(post, path = "/v1/approvals/{id}/approve", tag = "approvals", params(("id" = Uuid, Path)),
    request_body = Remark, responses((status = OK, body = Approval)))]
async fn post_approve(
    caller: Caller,
    id: Path<Uuid>,
    remark: Body<Remark>,
) -> Result<Json<Approval>> {
    decide(&caller, id.0, true, &remark.0).await.map(Json)
}

/// Deny a step, which fails its task
#[utoipa::path(post, path = "/v1/approvals/{id}/deny", tag = "approvals", params(("id" = Uuid, Path)),
    request_body = Remark, responses((status = OK, body = Approval)))]
async fn post_deny(caller: Caller, id: Path<Uuid>, remark: Body<Remark>) -> Result<Json<Approval>> {
    decide(&caller, id.0, false, &remark.0).await.map(Json)
}
