//! Steps that a restore has lost, and that their data planes still know of.
//!
//! Each decision comes with a memo, which the data plane sends back with its reports. A task is known by its lineage,
//! since one that is spawned or fired again after the restore has a new id.

use partywall_store::Param;
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{InstanceId, Mark, Payload, RunOutcome, StepReport};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::Result;
use crate::approvals::AskingTask;
use crate::gate::Work;

#[derive(Serialize, Deserialize)]
pub(super) struct Memo {
    /// These two are in hexadecimal.
    pub(super) lineage: String,
    pub(super) fingerprint: String,
    pub(super) task_id: Uuid,
    pub(super) instance: Option<InstanceId>,
    pub(super) key: Option<String>,
    pub(super) action: String,
    pub(super) repeatable: bool,
}

impl Memo {
    pub(super) fn at(self, decided: Mark) -> Payload {
        Payload::from(&json!([decided, self]))
    }

    /// One that is not as it was given out tells nothing.
    fn read(text: &Payload, own: Option<&InstanceId>) -> Option<(Mark, Self, [Vec<u8>; 2])> {
        let (decided, memo): (Mark, Self) = serde_json::from_str(text.as_str()).ok()?;
        memo.key.iter().chain([&memo.action]).try_for_each(|name| check_name("memo", name)).ok()?;
        let digest = |text: &str| hex::decode(text).ok().filter(|it| it.len() == 32);
        let digests = [digest(&memo.lineage)?, digest(&memo.fingerprint)?];
        own.zip(memo.instance.as_ref())
            .is_none_or(|(own, named)| own == named)
            .then_some((decided, memo, digests))
    }
}

/// Keeps a report whose decision this database has lost, and says whether it did.
pub(super) async fn keep(work: &mut Work, report: &StepReport) -> Result<bool> {
    const SQL: &str = "
        INSERT INTO policy.recalled_steps AS r (tenant_id, id, lineage, task_id, business_instance_id, key, action, fingerprint,
                                                repeatable, sequence, outcome, result)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12::json)
        ON CONFLICT (tenant_id, id) DO UPDATE SET fingerprint = $8, sequence = $10, outcome = $11, result = excluded.result
        WHERE r.outcome <> 'succeeded' AND ($11 = 'succeeded' OR $10 >= r.sequence) RETURNING id";
    let memo = report.memo.as_ref().and_then(|memo| Memo::read(memo, work.instance().as_ref()));
    let Some((decided, memo, [lineage, fingerprint])) = memo else { return Ok(false) };
    if report.outcome == RunOutcome::Unstarted || !work.has_lost(decided).await? {
        return Ok(false);
    }
    let params: [&dyn Param; _] = [
        &report.step_id,
        &&lineage[..],
        &memo.task_id,
        &memo.instance.as_ref().map(InstanceId::as_str),
        &memo.key,
        &memo.action,
        &&fingerprint[..],
        &memo.repeatable,
        &decided.sequence,
        &<&str>::from(report.outcome),
        &report.result.as_ref().map(Payload::as_str),
    ];
    Ok(!work.query(SQL, &params).await?.is_empty())
}

/// Makes what was kept for this lineage the task's own steps, as if an earlier attempt had taken them.
pub(super) async fn adopt(work: &mut Work, task: &AskingTask, lineage: &[u8]) -> Result<()> {
    // A worker may put the task's id into its keys.
    const SQL: &str = "
        WITH recalled AS (
            DELETE FROM policy.recalled_steps WHERE tenant_id = $1 AND lineage = $3 AND business_instance_id IS NOT DISTINCT FROM $4
            RETURNING *, replace(key, task_id::text, $2::text) AS own_key, outcome = 'denied' AS is_denied
        ), marked AS (
            UPDATE runtime.tasks SET has_steps = true WHERE tenant_id = $1 AND id = $2
        ), known AS (
            UPDATE policy.steps s
            SET state = CASE WHEN is_denied THEN s.state ELSE outcome END, result = r.result, fingerprint = r.fingerprint,
                denial_recalled = is_denied, run_id = NULL, run_lease = $6
            FROM recalled r
            WHERE s.tenant_id = $1 AND s.task_id = $2 AND (s.id = r.id OR s.key = own_key) AND s.state <> 'succeeded'
        )
        INSERT INTO policy.steps (tenant_id, id, task_id, any_instance, business_instance_id, key, action, fingerprint, repeatable,
                                  lease_id, run_lease, decision, reason, state, result, denial_recalled)
        SELECT $1, id, $2, $4 IS NULL, coalesce($4, $5), own_key, action, fingerprint, repeatable, $6, $6,
               CASE WHEN is_denied THEN 'deny' ELSE 'allow' END, 'decided before a restore, as its data plane remembers',
               CASE WHEN is_denied THEN 'unstarted' ELSE outcome END, result, is_denied
        FROM recalled ON CONFLICT DO NOTHING";
    let (instance, own) = (
        task.business_instance_id.as_ref().map(InstanceId::as_str),
        work.instance().map(|it| it.to_string()),
    );
    work.query(SQL, &[&task.id, &lineage, &instance, &own, &Uuid::nil()]).await.map(drop)
}
