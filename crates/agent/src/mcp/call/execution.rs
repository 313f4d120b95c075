//! Taking an allowed call to the server, and reporting how it ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::{Call, Earlier, GAVE_UP};
use crate::gate::Outcome;
use crate::mcp::message::Answer;
use crate::mcp::server::{Exchange, Failure};
use crate::mcp::session::Session;
use crate::mcp::steps::Step;
use crate::mcp::tool_call::Ending;

/// How long a cancelled call's answer may still be on its way.
const AFTER_CANCEL: Duration = Duration::from_secs(2);

impl Call {
    pub(super) async fn execute(mut self, step: Step) {
        if !self.earlier.is_continued() {
            self.call.begin_anew();
        }
        let Session { gate, server, id: session, .. } = &*self.session;
        let (id, gave_up) = (step.step_id, &self.caller.gave_up);
        if gave_up.is_cancelled() {
            if !self.earlier.is_continued() {
                self.earlier = Earlier::Inherited(id);
            }
            return self.end_open_step().await;
        }
        let shared = gate.runs.start(&self.call, *session, step, gave_up.clone());
        let until = Instant::now() + gate.timeout;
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
            None => Err(Failure::Lost("the server sent something other than a tool result".into())),
        });
        let (outcome, answer) = match &answered {
            Ok((Ending::Succeeded, answer)) => (Some(Outcome::Succeeded), answer.clone()),
            Ok((Ending::Failed, answer)) => (Some(Outcome::Failed), answer.clone()),
            Ok((Ending::NeedsInput(_), answer)) => (None, answer.clone()),
            Err(Failure::Unsent(reason)) => {
                let outcome = (!self.earlier.is_continued()).then_some(Outcome::Failed);
                (outcome, self.not_called(reason, "You may call it again later."))
            }
            Err(Failure::Lost(reason)) => (None, self.unknown(reason)),
        };
        gate.runs.end(id, answered.as_ref().ok().map(|(ending, _)| ending));
        shared.send_replace(Some((outcome, answer.clone())));
        let reporting = async {
            match (outcome, answered.as_ref().err().map(Failure::reason)) {
                (Some(outcome), reason) => gate.steps.report(id, outcome, reason).await,
                (None, Some(reason)) => gate.steps.report_unknown(id, reason).await,
                (None, None) => {}
            }
        };
        tokio::join!(self.caller.reply(answer), reporting);

        // A server may finish a call that it was told to cancel.
        if answered.is_err() {
            let (gate, until) = (Arc::clone(gate), until.max(Instant::now() + AFTER_CANCEL));
            gate.tasks.clone().spawn(async move {
                if let Ok(Some(answer)) = timeout_at(until, success(&mut exchange)).await {
                    shared.send_replace(Some((Some(Outcome::Succeeded), answer)));
                    gate.steps.report(id, Outcome::Succeeded, None).await;
                }
            });
        }
    }

    /// Ends a step that was allowed before, and that this request has not taken to the server.
    pub(super) async fn end_open_step(&self) {
        let steps = &self.session.gate.steps;
        match self.earlier {
            Earlier::Continued(id) => {
                steps.report_unknown(id, "the call was stopped between two rounds").await;
            }
            Earlier::Inherited(id) => {
                steps.report(id, Outcome::Failed, Some("the server was never called")).await;
            }
            Earlier::Nothing | Earlier::Interrupted => {}
        }
    }
}

/// After a cancellation an error says only that the server stopped, not how far it got.
async fn success(exchange: &mut Exchange) -> Option<Answer> {
    exchange.answer().await.ok().filter(|it| Ending::of(it) == Some(Ending::Succeeded))
}
