//! Waiting for the decision, or for an identical call that has already had it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::{Call, Earlier, GAVE_UP};
use crate::gate::Outcome;
use crate::mcp::message::{Answer, Message, PROGRESS_TOKEN};
use crate::mcp::methods::PROGRESS;
use crate::mcp::runs::Shared;
use crate::mcp::server::{Audience, PROGRESS_STEP};
use crate::mcp::session::Session;
use crate::mcp::steps::{Decision, Step};
use crate::mcp::tool_call::{tool_error, tool_error_quoting};
use crate::mcp::twins::Heard;

/// How long one request to the agent waits, and so how often a waiting call reports progress.
const POLL: Duration = Duration::from_secs(3);
const LEAST_POLL: Duration = Duration::from_millis(250);
/// How long a step that was allowed as its client gave up waits for a repeat.
const UNUSED: Duration = Duration::from_secs(30);
const CALL_AGAIN: &str = "call it again with exactly the same arguments";

impl Call {
    /// The only way to a step that may be executed. The error is what the client gets instead.
    pub(super) async fn permission(&mut self) -> Result<Step, Answer> {
        let session = Arc::clone(&self.session);
        let gate = &session.gate;
        if !self.earlier.is_continued()
            && let Some(run) = gate.runs.repeated_by(&self.call, session.id)
        {
            let is_stale = run.has_ended;
            return Err(self.share(run, is_stale).await);
        }
        session.server.learn_headers(&self.call.tool, &self.call.request).await;
        let (until, mut wait, mut step_id) =
            (Instant::now() + gate.wait, Duration::ZERO, self.earlier.open_step());
        loop {
            let asked = Instant::now();
            let decision =
                match wait.is_zero() && step_id.is_none() && !session.server.ended.is_cancelled() {
                    true => self.ask_first().await?,
                    false => self.ask_again(step_id, wait).await?,
                };
            if decision.settles_approval() {
                gate.twins.settle(self.call.key, &self.turn);
            }
            let own = self.earlier.open_step();
            let (status, advice) = match decision {
                Decision::GoAhead(step) => return Ok(step),
                Decision::Resumed(step) if own.is_some() => return Ok(step),
                Decision::Resumed(step) | Decision::Ended(step) => {
                    if step.approval_id.is_some() && own.is_none() {
                        return Err(self.share_approved(step).await);
                    }
                    let (earlier, status) = match self.earlier.has_run() {
                        true => (Earlier::Interrupted, "its step ended before the input came"),
                        false => (Earlier::Nothing, "an identical call went first"),
                    };
                    (step_id, self.earlier) = (None, earlier);
                    (status.to_owned(), "Now".to_owned())
                }
                Decision::Awaiting(step) => {
                    step_id = Some(step.step_id);
                    let approval = step.approval_id.unwrap_or_default();
                    let advice = "Tell the user that it waits in the partywall console. Once it is approved,";
                    (format!("it waits for a person's approval ({approval})"), advice.to_owned())
                }
                Decision::Paused(reason) => {
                    step_id = step_id.or(own);
                    (format!("it is paused: {reason}"), "Later,".to_owned())
                }
                Decision::Rejected(_, reason) => {
                    let advice =
                        "Tell the user, and do not try to reach the same result another way.";
                    return Err(self.not_called(&reason, advice));
                }
                Decision::Refused(reason) => {
                    tracing::warn!("{reason}");
                    return Err(
                        self.not_called(&reason, "Calling again will not help. Tell the user.")
                    );
                }
            };
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(self.not_called(&status, &format!("{advice} {CALL_AGAIN}.")));
            }
            self.report_progress(&status).await;
            if !wait.is_zero() {
                sleep_until(asked + LEAST_POLL).await;
            }
            wait = left.clamp(Duration::from_secs(1), POLL);
        }
    }

    /// It is not dropped when its client leaves, since the agent may have allowed the step by then.
    async fn ask_first(&mut self) -> Result<Decision, Answer> {
        let (gate, turn) = (Arc::clone(&self.session.gate), Arc::clone(&self.turn));
        let mut heard = turn.lock().await;
        if self.caller.gave_up.is_cancelled() {
            return Err(self.not_called(GAVE_UP, ""));
        }
        let step_id = match std::mem::take(&mut *heard) {
            Heard::Nothing => None,
            Heard::Awaiting(id) => {
                *heard = Heard::Awaiting(id);
                Some(id)
            }
            Heard::Unused(id) => {
                self.earlier = Earlier::Inherited(id);
                Some(id)
            }
        };
        match gate.steps.ask(&self.call, step_id, Duration::ZERO).await {
            Decision::GoAhead(step)
                if step.approval_id.is_some() && self.caller.gave_up.is_cancelled() =>
            {
                *heard = Heard::Unused(step.step_id);
                drop(heard);
                let _ = timeout(UNUSED, self.session.closing.cancelled()).await;
                let mut heard = turn.lock().await;
                if *heard == Heard::Unused(step.step_id) {
                    (*heard, self.earlier) = (Heard::Nothing, Earlier::Inherited(step.step_id));
                }
                Err(self.not_called(GAVE_UP, ""))
            }
            decision => {
                if let Decision::Awaiting(step) = &decision {
                    *heard = Heard::Awaiting(step.step_id);
                }
                Ok(decision)
            }
        }
    }

    /// It is dropped when its client leaves, so that the approval stays for a repeat.
    async fn ask_again(&self, step_id: Option<Uuid>, wait: Duration) -> Result<Decision, Answer> {
        let Session { gate, server, closing, .. } = &*self.session;
        let asking = gate.steps.ask(&self.call, step_id, wait);
        let reason = tokio::select! {
            biased;
            () = server.ended.cancelled() => server.end_reason(),
            () = closing.cancelled() => "the connection is closing".to_owned(),
            () = self.caller.gave_up.cancelled() => GAVE_UP.to_owned(),
            decision = asking => return Ok(decision),
        };
        Err(self.not_called(&reason, &format!("After reconnecting, {CALL_AGAIN}.")))
    }

    async fn report_progress(&mut self, status: &str) {
        let Some(token) = self.call.request.params.at::<Value>(&PROGRESS_TOKEN) else { return };
        self.progress += PROGRESS_STEP;
        let message = format!("`{}` has not run yet: {status}", self.call.tool);
        let params = json!({"progressToken": token, "progress": self.progress, "message": message});
        self.caller.send(Message::notification(PROGRESS, &params)).await;
    }

    /// Only the client that began a run sees its result, and an old one is never passed off as new.
    async fn share(&self, run: Shared, is_stale: bool) -> Answer {
        let Session { id, gate, server, .. } = &*self.session;
        let is_own = run.session == *id && server.audience == Audience::OneClient;
        let taken = self.caller.gave_up.run_until_cancelled(gate.runs.take(run)).await.flatten();
        let (outcome, answer) = match taken {
            Some((_, answer)) if is_own && !is_stale => return answer,
            Some(taken) => taken,
            None => return self.unknown(GAVE_UP),
        };
        let text = format!(
            "`{}` was not called again: an identical call went first. {} Calling once more runs it anew.",
            self.call.tool,
            words_for(outcome)
        );
        match is_own && outcome.is_some() {
            true => tool_error_quoting(&format!("{text} That call's result follows."), &answer),
            false => tool_error(&text),
        }
    }

    /// An identical call has used the approval that this one waited for, here or through another gate.
    async fn share_approved(&self, step: Step) -> Answer {
        // The agent's answer to that call may be a moment behind.
        for _ in 0..20 {
            match self.session.gate.runs.of_step(step.step_id) {
                Some(run) => return self.share(run, false).await,
                None => sleep(Duration::from_millis(50)).await,
            }
        }
        let advice = format!("{} Another needs a new approval.", words_for(step.outcome));
        self.not_called("an identical call has used the approval", &advice)
    }
}

fn words_for(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        Some(Outcome::Succeeded) => "That call succeeded.",
        Some(Outcome::Failed) => "That call failed.",
        None => "Its outcome is unknown, so check whether it took effect.",
    }
}
