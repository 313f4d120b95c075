//! A `tools/call` as policy sees it, and what its result says.

use std::collections::HashSet;

use partywall_tenancy::limits::check_name;
use partywall_tenancy::{Exact, Payload, fold_name};
use serde::de::IgnoredAny;
use serde_json::json;

use super::message::{Answer, CLIENT_CAPABILITIES, Members, Request};
use super::methods::TASKS_EXTENSION;
use crate::journal::to_json;
use crate::secret::{Digest, digest};

/// The parameters that reach the server. A lenient one might take any other, such as `Name`, for one of these.
const PASSED_ON: [&str; 5] = ["name", "arguments", "_meta", "inputResponses", "requestState"];

pub(super) struct ToolCall {
    pub(super) request: Request,
    pub(super) tool: String,
    pub(super) action: String,
    /// The arguments, spelled one way, so that a repeat is recognised however a model writes it.
    pub(super) input: Payload,
    pub(super) key: Digest,
}

impl ToolCall {
    /// The error is for the model.
    pub(super) fn read(server: &str, mut request: Request) -> Result<Self, String> {
        let params = &mut request.params;
        params.0.retain(|name, _| PASSED_ON.contains(&name.as_str()));
        params.replace(&["_meta", CLIENT_CAPABILITIES, "extensions", TASKS_EXTENSION], None);
        let tool: String = params.get("name").ok_or("`name` must be a tool's name")?;
        let action = format!("{server}.{tool}");
        check_name("name", &tool).and(check_name("name", &action)).map_err(|it| it.to_string())?;

        let given = params.0.get("arguments").filter(|it| !it.is_null());
        let arguments = given.cloned().unwrap_or_else(|| (&json!({})).into());
        let exact = Exact::read(&arguments, "arguments").map_err(|it| it.to_string())?;
        let names = exact.value.as_object().ok_or("`arguments` must be an object")?;
        // Some servers match names in any letter case, and would take a value that policy did not judge.
        if names.keys().map(|name| fold_name(name)).collect::<HashSet<_>>().len() < names.len() {
            return Err("two of the `arguments` differ only by letter case or blanks".into());
        }
        let input = canonical(&arguments).map_err(|it| it.to_string())?;
        Ok(Self { key: digest(&[&action, input.as_str()]), request, tool, action, input })
    }

    /// Whether it answers a result that asked for more input, and the state that this result gave.
    pub(super) fn continues(&self) -> Option<Option<String>> {
        let params = &self.request.params;
        (params.has("inputResponses") || params.has("requestState"))
            .then(|| params.get("requestState"))
    }

    /// Drops answers to questions that this step did not ask, since no policy or approver sees them.
    pub(super) fn begin_anew(&mut self) {
        self.request.params.0.retain(|name, _| name != "inputResponses" && name != "requestState");
    }
}

/// With sorted keys and no blanks. A number keeps its digits.
fn canonical(value: &Payload) -> serde_json::Result<Payload> {
    let text = value.as_str();
    Payload::parse(match text.as_bytes().first() {
        Some(b'{') => {
            let mut members: Members = serde_json::from_str(text)?;
            for member in members.0.values_mut() {
                *member = canonical(member)?;
            }
            to_json(&members)
        }
        Some(b'[') => {
            let items: Vec<Payload> = serde_json::from_str(text)?;
            to_json(&items.iter().map(canonical).collect::<Result<Vec<_>, _>>()?)
        }
        Some(b'"') => to_json(&serde_json::from_str::<String>(text)?),
        _ => text.to_owned(),
    })
}

/// What a server's answer says of the call.
#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// The client is to call again, with this state and the input that is asked for.
    NeedsInput(Option<String>),
}

impl Ending {
    /// `None` for an answer that is no tool's result.
    pub(super) fn of(answer: &Answer) -> Option<Self> {
        let Answer::Result(result) = answer else { return Some(Self::Failed) };
        let kind: String = match result.has("resultType") {
            true => result.get("resultType")?,
            false => "complete".into(),
        };
        let has_content =
            result.get::<Vec<IgnoredAny>>("content").is_some() || result.has("structuredContent");
        match kind.as_str() {
            "input_required" => Some(Self::NeedsInput(result.get("requestState"))),
            "complete" if has_content && result.has("isError") && result.get("isError")? => {
                Some(Self::Failed)
            }
            "complete" if has_content => Some(Self::Succeeded),
            _ => None,
        }
    }
}

/// A result that the model reads, where a protocol error would only reach its client.
pub(super) fn tool_error(text: &str) -> Answer {
    let content = json!([{"type": "text", "text": text}]);
    let result = json!({"resultType": "complete", "content": content, "isError": true});
    Answer::Result(Members::of(&result))
}

/// The same, followed by what an earlier result held.
pub(super) fn tool_error_quoting(text: &str, earlier: &Answer) -> Answer {
    let mut answer = tool_error(text);
    if let (Answer::Result(own), Answer::Result(earlier)) = (&mut answer, earlier) {
        let parts =
            [&*own, earlier].map(|it| it.get::<Vec<Payload>>("content").unwrap_or_default());
        own.set("content", &parts.concat());
    }
    answer
}
