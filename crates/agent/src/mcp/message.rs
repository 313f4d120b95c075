//! JSON-RPC messages.
//!
//! Each is written anew from the members that we read. A lenient reader on the other side then cannot
//! find a second `method`, a `Method`, or another message behind a line break.

use std::collections::BTreeMap;

use partywall_tenancy::Payload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::journal::to_json;

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const INTERNAL_ERROR: i64 = -32603;
pub(super) const HEADER_MISMATCH: i64 = -32020;

pub(super) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(super) const PROGRESS_TOKEN: [&str; 2] = ["_meta", "progressToken"];
pub(super) const SUBSCRIPTION_ID: [&str; 2] = ["_meta", "io.modelcontextprotocol/subscriptionId"];

/// Where messages for a client go.
pub(super) type Outlet = tokio::sync::mpsc::Sender<Message>;

/// An object whose values stay as they were written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Members(pub(super) BTreeMap<String, Payload>);

impl Members {
    /// Of an object that we wrote ourselves.
    pub(super) fn of(object: &Value) -> Self {
        let members = object.as_object().into_iter().flatten();
        Self(members.map(|(name, value)| (name.clone(), value.into())).collect())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    /// `None` also if the member has another type.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.as_str()).ok()
    }

    pub(super) fn at<T: DeserializeOwned>(&self, path: &[impl AsRef<str>]) -> Option<T> {
        match path {
            [] => None,
            [name] => self.get(name.as_ref()),
            [name, rest @ ..] => self.get::<Self>(name.as_ref())?.at(rest),
        }
    }

    pub(super) fn set(&mut self, name: &str, value: &impl Serialize) {
        let value = Payload::parse(to_json(value)).expect("it was just written as JSON");
        self.0.insert(name.to_owned(), value);
    }

    /// Changes a nested member that is there, or with `None` removes it. Gives what it was.
    pub(super) fn replace(&mut self, path: &[&str], value: Option<&Value>) -> Option<Value> {
        let (name, rest) = path.split_first()?;
        if rest.is_empty() {
            let old = self.get(name)?;
            match value {
                Some(value) => self.set(name, value),
                None => drop(self.0.remove(*name)),
            }
            return Some(old);
        }
        let mut inner: Self = self.get(name)?;
        let old = inner.replace(rest, value)?;
        self.set(name, &inner);
        Some(old)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) id: Value,
    pub(super) method: String,
    pub(super) params: Members,
}

impl Request {
    /// One of the gate's own.
    pub(super) fn new(method: &str, params: &Value) -> Self {
        Self { id: Value::Null, method: method.to_owned(), params: Members::of(params) }
    }

    /// Since 2026-07-28 each request names its version. Before, a session did, which began with `initialize`.
    pub(super) fn version(&self) -> Option<String> {
        self.params.at(&["_meta", PROTOCOL_VERSION])
    }
}

#[derive(Clone, Debug)]
pub(super) enum Answer {
    Result(Members),
    Error(Members),
}

impl Answer {
    pub(super) fn error(code: i64, message: &str) -> Self {
        Self::Error(Members::of(&json!({"code": code, "message": message})))
    }

    pub(super) fn unknown_method(method: &str) -> Self {
        let method = &method[..method.floor_char_boundary(100)];
        let message = format!("partywall does not know the method {method:?}, so it is refused");
        Self::error(METHOD_NOT_FOUND, &message)
    }

    pub(super) fn code(&self) -> Option<i64> {
        match self {
            Self::Result(_) => None,
            Self::Error(error) => error.get("code"),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Message {
    Request(Request),
    Notification { method: String, params: Members },
    Response { id: Value, answer: Answer },
}

/// Why some text is no message. It never quotes that text.
#[derive(Debug)]
pub(super) struct Malformed {
    /// `null` if it could not be read.
    pub(super) id: Value,
    code: i64,
    pub(super) reason: String,
}

impl Malformed {
    pub(super) fn too_large(most: usize) -> Self {
        let reason = format!("a message is at most {most} bytes");
        Self { id: Value::Null, code: INVALID_REQUEST, reason }
    }

    pub(super) fn response(self) -> Message {
        Message::Response { id: self.id, answer: Answer::error(self.code, &self.reason) }
    }
}

impl Message {
    pub(super) fn notification(method: &str, params: &Value) -> Self {
        Self::Notification { method: method.to_owned(), params: Members::of(params) }
    }

    pub(super) fn parse(text: &[u8]) -> Result<Self, Malformed> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let all: Members = serde_json::from_slice(text).map_err(|error| {
            let (code, reason) = match error.is_data() {
                true => (INVALID_REQUEST, "a message is one JSON object, and not a batch"),
                false => (PARSE_ERROR, "the message is not JSON"),
            };
            Malformed { id: Value::Null, code, reason: reason.into() }
        })?;
        let id = all.get("id").filter(|id: &Value| id.is_string() || id.is_number());
        let invalid = |reason: &str| Malformed {
            id: id.clone().unwrap_or_default(),
            code: INVALID_REQUEST,
            reason: reason.into(),
        };
        if all.get::<String>("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(invalid("`jsonrpc` must be \"2.0\""));
        }
        if !all.has("method") {
            let error = all.get("error").map(Answer::Error).filter(|it| it.code().is_some());
            let answer = match (all.has("result"), all.has("error")) {
                (true, false) => all.get("result").map(Answer::Result),
                (false, true) => error,
                _ => None,
            };
            let answer =
                answer.ok_or_else(|| invalid("a response has one `result` or `error` object"))?;
            return Ok(Self::Response { id: id.unwrap_or_default(), answer });
        }
        let method = all.get("method").ok_or_else(|| invalid("`method` must be a string"))?;
        let params = match all.has("params") {
            true => all.get("params").ok_or_else(|| invalid("`params` must be an object"))?,
            false => Members::default(),
        };
        match id.clone() {
            Some(id) => Ok(Self::Request(Request { id, method, params })),
            None if all.0.contains_key("id") => Err(invalid("`id` must be a string or a number")),
            None => Ok(Self::Notification { method, params }),
        }
    }

    /// The message with no line break in it, or after it.
    pub(super) fn to_line(&self) -> String {
        let (id, method, name, body) = match self {
            Self::Request(it) => (Some(&it.id), Some(&it.method), "params", &it.params),
            Self::Notification { method, params } => (None, Some(method), "params", params),
            Self::Response { id, answer: Answer::Result(it) } => (Some(id), None, "result", it),
            Self::Response { id, answer: Answer::Error(it) } => (Some(id), None, "error", it),
        };
        let members = [
            id.map(|id| ("id", to_json(id))),
            method.map(|method| ("method", to_json(method))),
            (method.is_none() || !body.0.is_empty()).then(|| (name, to_json(body))),
        ];
        let members = members.into_iter().flatten().map(|(name, it)| format!(",\"{name}\":{it}"));
        // In JSON a line break can only stand between tokens.
        format!("{{\"jsonrpc\":\"2.0\"{}}}", members.collect::<String>()).replace(['\r', '\n'], " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_read_is_written_on_one_line() {
        let text = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"method\":\"ping\",\"Method\":\"tools/call\",\
                    \"params\":{\"a\":[\r{\"n\":12345678901234567890123.10}\n]}}";
        assert_eq!(
            Message::parse(text.as_bytes()).unwrap().to_line(),
            r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":[ {"n":12345678901234567890123.10} ]}}"#
        );
    }

    #[test]
    fn a_response_has_one_object() {
        for rest in ["", r#","result":7"#, r#","error":{}"#, r#","result":{},"error":{"code":1}"#] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":3{rest}}}"#);
            assert_eq!(Message::parse(text.as_bytes()).unwrap_err().id, 3, "{text}");
        }
    }
}
