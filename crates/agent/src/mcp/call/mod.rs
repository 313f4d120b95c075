//! One tool call: a live decision, one execution, and the outcome. What it says is written for a model.

mod execution;
mod permission;

use std::sync::Arc;

use uuid::Uuid;

use super::message::{Answer, Request};
use super::session::{Caller, Session};
use super::tool_call::{ToolCall, tool_error};
use super::twins::Turn;

const GAVE_UP: &str = "the client gave up";

struct Call {
    session: Arc<Session>,
    caller: Caller,
    call: ToolCall,
    /// The last progress that was reported.
    progress: f64,
    turn: Arc<Turn>,
    /// The step that has asked for more input, and that this request goes on with.
    continued: Option<Uuid>,
    /// A step that was allowed for an identical call, and is now this one's to run.
    inherited: Option<Uuid>,
}

pub(super) async fn answer(session: Arc<Session>, caller: Caller, request: Request) {
    let call = match ToolCall::read(&session.gate.name, request) {
        Ok(call) => call,
        Err(reason) => {
            let text = format!("The tool was not called: {reason}. Correct the call.");
            return caller.reply(tool_error(&text)).await;
        }
    };
    let (turn, continued) =
        (session.gate.twins.join(call.key), session.gate.runs.continued_by(&call, session.id));
    let mut call = Call { session, caller, call, progress: 0.0, turn, continued, inherited: None };
    match call.permission().await {
        Ok(step) => call.execute(step).await,
        Err(answer) => {
            call.caller.reply(answer).await;
            call.end_open_step().await;
        }
    }
}

impl Call {
    fn not_called(&self, reason: &str, advice: &str) -> Answer {
        let what = match self.continued {
            None => "was not called",
            Some(_) => "was stopped after it asked for input, and may have done part of its work",
        };
        tool_error(&format!("`{}` {what}: {reason}. {advice}", self.call.tool))
    }

    fn unknown(&self, reason: &str) -> Answer {
        tool_error(&format!(
            "The outcome of `{}` is unknown: {reason} after the call was sent. It may have taken effect. \
             Check that first, because calling it again runs it again.",
            self.call.tool
        ))
    }
}
