//! Finding records.

use partywall_store::Param;
use partywall_tenancy::{InstanceId, Payload, TenantId, Verdict};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use crate::Result;
use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, ordered};
use crate::record::{Time, record};

record! {
    AuditRecord {
        tenant_id: TenantId,
        /// Counts the tenant's records from 1, without gaps.
        sequence: i64,
        time: Time,
        business_instance_id: Option<InstanceId>,
        actor: String,
        /// The user's name, or for a step that of its data plane.
        actor_name: Option<String>,
        action: String,
        resource: String,
        decision: Verdict,
        reason: String,
        request_id: Option<Uuid>,
        graph_id: Option<Uuid>,
        /// For the actions `step`, `step.end` and `approval.decide`: what the step does.
        step_action: Option<String>,
        /// The id of the definition that the step's task names.
        agent: Option<String>,
        /// The step's input, as policy and the approver saw it.
        input: Option<Payload>,
        detail: Option<Payload>,
        salt: Option<Uuid>,
        /// It was written by a version that kept no tree, and joined it at the upgrade.
        before_chain: bool,
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Search {
    /// A subject or a name.
    pub(crate) actor: Option<String>,
    /// A record's action, or a step's.
    pub(crate) action: Option<String>,
    pub(crate) resource: Option<String>,
    pub(crate) decision: Option<Verdict>,
    pub(crate) graph_id: Option<Uuid>,
    /// The steps and approvals of tasks that name this definition, and all that a data plane of this name or subject did.
    pub(crate) agent: Option<String>,
    /// Only the records of this day in UTC, such as `2026-01-31`.
    #[param(value_type = Option<String>, format = Date)]
    pub(crate) date: Option<jiff::civil::Date>,
    /// Only records at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub(crate) since: Option<Time>,
    /// Only records before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub(crate) until: Option<Time>,
    /// With `false`, the claims, reports, deliveries and renewals that were allowed are left out.
    pub(crate) routine: Option<bool>,
    pub(crate) order: Option<Order>,
}

const ROUTINE: [Action; 6] = [
    Action::CredentialRenew,
    Action::EventDeliver,
    Action::StepReport,
    Action::TaskClaim,
    Action::TaskReclaim,
    Action::TaskReport,
];

impl Search {
    /// Whether it finds every record, in order.
    pub(super) fn is_whole(&self) -> bool {
        let Self {
            actor,
            action,
            resource,
            decision,
            graph_id,
            agent,
            date,
            since,
            until,
            routine,
            order,
        } = self;
        [actor, action, resource, agent].iter().all(|it| it.is_none())
            && (decision, graph_id, date, since, until) == (&None, &None, &None, &None, &None)
            && *routine != Some(false)
            && order.unwrap_or_default() == Order::Asc
    }
}

pub(crate) async fn search(
    caller: &Caller,
    search: &Search,
    paging: &Paging,
) -> Result<Page<AuditRecord>> {
    let order = search.order.unwrap_or_default();
    let sql = ordered!(
        order,
        "SELECT * FROM audit.records
         WHERE tenant_id = $1 AND ($4 IS NULL OR $4 IN (actor, actor_name)) AND ($5 IS NULL OR $5 IN (action, step_action))
           AND ($6 IS NULL OR resource = $6) AND ($7 IS NULL OR decision = $7)
           AND ($8 IS NULL OR time >= $8) AND ($9 IS NULL OR time < $9) AND ($10 IS NULL OR graph_id = $10)
           AND ($11 IS NULL OR $11 IN (agent, actor, actor_name)) AND (action <> ALL ($12) OR decision <> 'allow')
           AND ($13 IS NULL OR (time AT TIME ZONE 'UTC')::date = $13::date)",
        "sequence"
    );
    let left_out = ROUTINE.iter().filter(|_| search.routine == Some(false)).map(|it| it.name());
    let date = search.date.map(|date| date.max(jiff::civil::date(1, 1, 1)).to_string());
    let params: [&dyn Param; _] = [
        &paging.after_or(if order == Order::Asc { 0 } else { i64::MAX })?,
        &paging.fetch()?,
        &search.actor,
        &search.action,
        &search.resource,
        &search.decision.map(<&str>::from),
        &search.since.map(|time| time.0),
        &search.until.map(|time| time.0),
        &search.graph_id,
        &search.agent,
        &left_out.collect::<Vec<_>>(),
        &date,
    ];
    let rows = caller.read_page(Action::AuditRead, "", sql, &params).await?;
    paging.page(&rows, |record: &AuditRecord| record.sequence)
}
