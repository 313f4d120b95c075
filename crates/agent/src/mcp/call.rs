//! One tool call: a live decision, one execution, and the outcome. What it says is written for a model.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use uuid::Uuid;

use super::message::{Answer, Message, PROGRESS_TOKEN, Request};
use super::methods::PROGRESS;
use super::runs::Shared;
use super::server::{Exchange, Failure, PROGRESS_STEP};
use super::session::{Caller, Session};
use super::steps::{Decision, Step};
use super::tool_call::{Ending, ToolCall, tool_error};
use crate::gate::Outcome;

/// How long one request to the agent waits, and so how often a waiting call reports progress.
const POLL: Duration = Duration::from_secs(3);
const LEAST_POLL: Duration = Duration::from_millis(250);
/// How long a cancelled call's answer may still be on its way.
const AFTER_CANCEL: Duration = Duration::from_secs(2);
const CALL_AGAIN: &str = "call it again with exactly the same arguments";
const GAVE_UP: &str = "the client gave up";

struct Call {
    session: Arc<Session>,
    caller: Caller,
    call: ToolCall,
    /// The last progress that was reported.
    progress: f64,
}

pub(super) async fn answer(session: Arc<Session>, caller: Caller, request: Request) {
    let call = match ToolCall::read(&session.gate.name, request) {
        Ok(call) => call,
        Err(reason) => {
            let text = format!("The tool was not called: {reason}. Correct the call.");
            return caller.reply(tool_error(&text)).await;
        }
    };
    let mut call = Call { session, caller, call, progress: 0.0 };
    match call.permission().await {
        Ok(step) => call.execute(step).await,
        Err(answer) => call.caller.reply(answer).await,
    }
}

impl Call {
    /// The only way to a step that may be executed. The error is what the client gets instead.
    async fn permission(&mut self) -> Result<Step, Answer> {
        let session = Arc::clone(&self.session);
        let gate = &session.gate;
        if let Some(run) = gate.runs.repeated_by(&self.call) {
            return Err(self.share(run).await);
        }
        session.server.learn_headers(&self.call.tool, &self.call.request).await;
        let (until, mut wait) = (Instant::now() + gate.wait, Duration::ZERO);
        let mut continued = gate.runs.continued_by(&self.call);
        let mut step_id = continued;
        loop {
            let asked = Instant::now();
            let (status, advice) = match self.ask(step_id, wait).await? {
                Decision::GoAhead(step) => return Ok(step),
                Decision::Resumed(step) if continued.is_some() => return Ok(step),
                Decision::Resumed(step) | Decision::Ended(step) => {
                    if step.approval_id.is_some() && continued.is_none() {
                        return Err(self.share_approved(step).await);
                    }
                    (step_id, continued) = (None, None);
                    ("an identical call went first".to_owned(), "Now".to_owned())
                }
                Decision::Awaiting(step) => {
                    step_id = Some(step.step_id);
                    let approval = step.approval_id.unwrap_or_default();
                    let advice = "Tell the user that it waits in the partywall console. Once it is approved,";
                    (format!("it waits for a person's approval ({approval})"), advice.to_owned())
                }
                Decision::Paused(reason) => {
                    (format!("it is paused: {reason}"), "Later,".to_owned())
                }
                Decision::Rejected(step, reason) => {
                    let advice = match step.approval_id {
                        Some(_) => "Do not repeat it, or reach the same result another way.",
                        None => "The same call will be refused until the policy changes.",
                    };
                    return Err(self.not_called(&reason, &format!("{advice} Tell the user.")));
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

    /// A request that waits is dropped when its client leaves, so that the approval stays for a repeat.
    async fn ask(&self, step_id: Option<Uuid>, wait: Duration) -> Result<Decision, Answer> {
        let Session { gate, server, closing, .. } = &*self.session;
        let asking = gate.steps.ask(&self.call, step_id, wait);
        if wait.is_zero() && !server.ended.is_cancelled() {
            let _turn = timeout(POLL, gate.runs.turn(&self.call)).await;
            return Ok(asking.await);
        }
        let reason = tokio::select! {
            biased;
            () = server.ended.cancelled() => server.end_reason(),
            () = closing.cancelled() => "the gate is stopping".to_owned(),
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

    async fn share(&self, run: Shared) -> Answer {
        let taken = self.caller.gave_up.run_until_cancelled(self.session.gate.runs.take(run));
        taken.await.flatten().unwrap_or_else(|| self.unknown(GAVE_UP))
    }

    /// An identical call has used the approval that this one waited for, here or through another gate.
    async fn share_approved(&self, step: Step) -> Answer {
        // The agent's answer to that call may be a moment behind.
        for _ in 0..20 {
            match self.session.gate.runs.of_step(step.step_id) {
                Some(run) => return self.share(run).await,
                None => sleep(Duration::from_millis(50)).await,
            }
        }
        let outcome = match step.outcome {
            Some(Outcome::Succeeded) => "That call succeeded.",
            Some(Outcome::Failed) => "That call failed.",
            None => "Check whether that call took effect.",
        };
        let advice = format!("{outcome} Another needs a new approval.");
        self.not_called("an identical call has used the approval", &advice)
    }

    async fn execute(self, step: Step) {
        let Session { gate, server, .. } = &*self.session;
        let (id, gave_up) = (step.step_id, &self.caller.gave_up);
        if gave_up.is_cancelled() {
            let reason = "the client gave up before the server was called";
            return gate.steps.report(id, Outcome::Failed, Some(reason)).await;
        }
        let (shared, until) =
            (gate.runs.start(&self.call, step, gave_up.clone()), Instant::now() + gate.timeout);
        let outlet = Some(self.caller.outlet.clone());
        let mut exchange = server.send(self.call.request.clone(), outlet, self.progress);
        let answered = match gave_up.run_until_cancelled(exchange.answer_within(gate.timeout)).await
        {
            Some(answered) => answered,
            None => {
                exchange.cancel();
                let late = timeout(AFTER_CANCEL, success(&mut exchange)).await.ok().flatten();
                late.ok_or_else(|| Failure::Lost(GAVE_UP.into()))
            }
        };
        let answered = answered.and_then(|answer| match Ending::of(&answer) {
            Some(ending) => Ok((ending, answer)),
            None => Err(Failure::Lost("the server sent something that is no tool's result".into())),
        });
        let answer = match &answered {
            Ok((_, answer)) => answer.clone(),
            Err(Failure::Unsent(reason)) => self.not_called(reason, "You may call it again later."),
            Err(Failure::Lost(reason)) => self.unknown(reason),
        };
        gate.runs.end(id, answered.as_ref().ok().map(|(ending, _)| ending));
        shared.send_replace(Some(answer.clone()));
        let reporting = async {
            match &answered {
                Ok((Ending::Succeeded, _)) => gate.steps.report(id, Outcome::Succeeded, None).await,
                Ok((Ending::Failed, _)) => gate.steps.report(id, Outcome::Failed, None).await,
                Ok((Ending::NeedsInput(_), _)) => {}
                Err(Failure::Unsent(why)) => {
                    gate.steps.report(id, Outcome::Failed, Some(why)).await
                }
                Err(Failure::Lost(why)) => gate.steps.report_unknown(id, why).await,
            }
        };
        tokio::join!(self.caller.reply(answer), reporting);

        // A server may finish a call that it was told to cancel.
        if answered.is_err() {
            let (gate, until) = (Arc::clone(gate), until.max(Instant::now() + POLL));
            gate.tasks.clone().spawn(async move {
                if let Ok(Some(answer)) = timeout_at(until, success(&mut exchange)).await {
                    shared.send_replace(Some(answer));
                    gate.steps.report(id, Outcome::Succeeded, None).await;
                }
            });
        }
    }

    fn not_called(&self, reason: &str, advice: &str) -> Answer {
        tool_error(&format!("`{}` was not called: {reason}. {advice}", self.call.tool))
    }

    fn unknown(&self, reason: &str) -> Answer {
        tool_error(&format!(
            "The outcome of `{}` is unknown: {reason} after the call was sent. It may have taken effect. \
             Check that first, because calling it again runs it again.",
            self.call.tool
        ))
    }
}

/// After a cancellation an error says only that the server stopped, not how far it got.
async fn success(exchange: &mut Exchange) -> Option<Answer> {
    exchange.answer().await.ok().filter(|it| Ending::of(it) == Some(Ending::Succeeded))
}
