//! What policy last refused. It stays refused in an outage, even if it is read-only.

use partywall_tenancy::{Payload, Refusal, StepDecision, StepRequest, Verdict, fold_name};
use rusqlite::OptionalExtension;

use crate::journal::{Writing, Written};
use crate::secret::{Digest, digest};

/// For one input. The last refusal of an action is kept until policy allows that action.
const MEMORY_SECONDS: i64 = 30 * 24 * 3600;

pub(super) struct Refused {
    pub(super) needs_approval: bool,
    pub(super) reason: String,
}

/// The action with this input, and the action alone. Policy may allow one input just after refusing another.
fn keys(request: &StepRequest) -> [Digest; 2] {
    let action = fold_name(&request.action);
    let input = request.validate().map_or_else(
        |_| request.input.as_ref().map_or("", Payload::as_str).to_owned(),
        |input| input.value.to_string(),
    );
    let subject = request.on_behalf_of.as_deref().unwrap_or_default();
    [digest(&[&action, &input, subject]), digest(&[&action])]
}

pub(super) fn note(
    writing: &Writing,
    request: &StepRequest,
    decision: &StepDecision,
) -> Written<()> {
    const REMEMBER: &str = "INSERT OR REPLACE INTO refusals VALUES (?1, ?2, ?3, ?4)";
    let needs_approval = match (decision.decision, decision.refusal) {
        (Verdict::Deny, None | Some(Refusal::Policy)) => false,
        (Verdict::Deny, Some(Refusal::Approval)) | (Verdict::AwaitingApproval, _) => true,
        (Verdict::Deny, _) => return Ok(()),
        // An approval is good for one step.
        (Verdict::Allow, _) if decision.approval_id.is_some() => return Ok(()),
        (Verdict::Allow, _) => {
            return writing
                .execute("DELETE FROM refusals WHERE asked IN (?1, ?2)", keys(request))
                .map(drop);
        }
    };
    let dues = [Some(writing.now.as_second() + MEMORY_SECONDS), None];
    for (key, due) in keys(request).into_iter().zip(dues) {
        writing.execute(REMEMBER, (key, needs_approval, &decision.reason, due))?;
    }
    Ok(())
}

pub(super) fn recall(writing: &Writing, request: &StepRequest) -> Written<Option<Refused>> {
    const SQL: &str = "SELECT needs_approval, reason FROM refusals WHERE asked IN (?1, ?2) ORDER BY due IS NULL LIMIT 1";
    let refused =
        |row: &rusqlite::Row| Ok(Refused { needs_approval: row.get(0)?, reason: row.get(1)? });
    Ok(writing.db.prepare_cached(SQL)?.query_row(keys(request), refused).optional()?)
}

pub(crate) fn forget_old(writing: &mut Writing, most: u32) -> Written<usize> {
    const SQL: &str =
        "DELETE FROM refusals WHERE rowid IN (SELECT rowid FROM refusals WHERE due <= ?1 LIMIT ?2)";
    writing.execute(SQL, (writing.now.as_second(), most))
}
