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
    earlier: Earlier,
}

/// What a request takes over from an earlier one.
#[derive(Clone, Copy)]
enum Earlier {
    Nothing,
    /// A step that was allowed and has not reached the server. It is now this request's to run, or to end.
    Inherited(Uuid),
    /// The step that has asked for more input, and that this request goes on with.
    Continued(Uuid),
    /// Such a step, which has ended meanwhile. The call starts over under a new one.
    Interrupted,
}

impl Earlier {
    fn open_step(self) -> Option<Uuid> {
        match self {
            Self::Inherited(id) | Self::Continued(id) => Some(id),
            Self::Nothing | Self::Interrupted => None,
        }
    }

    fn is_continued(self) -> bool {
        matches!(self, Self::Continued(_))
    }

    /// Whether a round of this call has reached the server.
    fn has_run(self) -> bool {
        matches!(self, Self::Continued(_) | Self::Interrupted)
    }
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
    let earlier = continued.map_or(Earlier::Nothing, Earlier::Continued);
    let mut call = Call { session, caller, call, progress: 0.0, turn, earlier };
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
        let what = match self.earlier.has_run() {
            false => "was not called",
            true => "was stopped after it asked for input, and may have done part of its work",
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
