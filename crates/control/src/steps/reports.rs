//! What became of each run of a task's step, as its data plane reports it.

use itertools::Itertools;
use partywall_store::Param;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{Payload, RunOutcome, StepReceipts, StepReport};
use serde_json::json;
use uuid::Uuid;

use crate::Result;
use crate::dispatch::TURN;
use crate::gate::{Action, Caller};
use crate::record::column;

/// `$2` is the step, `$3` the run and `$4` the result. A report that is repeated or overtaken changes nothing.
fn statement(outcome: RunOutcome) -> Option<&'static str> {
    Some(match outcome {
        RunOutcome::Denied => return None,
        // Of any run, since all have one idempotency key.
        RunOutcome::Succeeded => "
            UPDATE policy.steps SET state = 'succeeded', result = $4::json
            WHERE tenant_id = $1 AND id = $2 AND state <> 'succeeded' RETURNING id",
        // A row from before steps belonged to tasks has had one run, under its own id.
        RunOutcome::Failed => "
            UPDATE policy.steps SET state = 'failed'
            WHERE tenant_id = $1 AND id = $2
              AND (run_id = $3 AND state IN ('running', 'unknown') OR task_id IS NULL AND state = 'unstarted')
            RETURNING id",
        RunOutcome::Unknown => "
            UPDATE policy.steps SET state = 'unknown'
            WHERE tenant_id = $1 AND id = $2 AND run_id = $3 AND state = 'running' RETURNING id",
        // By the run alone, since the decision that named the step did not arrive.
        RunOutcome::Unstarted => "
            UPDATE policy.steps SET state = state_before, run_id = NULL
            WHERE tenant_id = $1 AND run_id = $3 AND state = 'running' RETURNING id",
    })
}

pub(super) async fn record(caller: &Caller, reports: &[StepReport]) -> Result<StepReceipts> {
    check_batch("reports", reports)?;
    reports.iter().flat_map(|it| &it.result).try_for_each(|result| result.check("result"))?;
    let mut work = caller.begin(Action::StepReport, "").await?;
    work.take_turn(TURN).await?;
    let (mut results, mut changed) = (Vec::new(), Vec::new());
    for report in reports {
        let params: [&dyn Param; _] =
            [&report.step_id, &report.run_id, &report.result.as_ref().map(Payload::as_str)];
        let rows = match statement(report.outcome) {
            Some(sql) => work.query(sql, &params).await?,
            None => Vec::new(),
        };
        let is_recalled = rows.is_empty() && super::recall::keep(&mut work, report).await?;
        results.push(is_recalled || !rows.is_empty());
        changed.extend(is_recalled.then_some(("recalled", report.step_id)));
        for row in &rows {
            changed.push((<&str>::from(report.outcome), column::<Uuid>(row, "id")?));
        }
    }
    if changed.is_empty() {
        work.commit_repeat().await?;
    } else {
        work.entry.detail = Some(json!(changed.into_iter().into_group_map()));
        work.commit().await?;
    }
    Ok(StepReceipts { results })
}
