//! The parts of a request that streamable HTTP repeats in headers, since 2026-07-28.

use std::collections::HashMap;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use super::message::{Members, Request};
use super::methods::CALL;
use crate::http::header;

pub(super) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub(super) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const MOST_TOOLS: usize = 10_000;

/// A header, and the path to its value in a call's parameters.
type Parameter = (HeaderName, Vec<String>);

/// For each tool that has been listed, the arguments that its schema marks with `x-mcp-header`.
#[derive(Default)]
pub(super) struct ParameterHeaders(Mutex<HashMap<String, Vec<Parameter>>>);

impl ParameterHeaders {
    pub(super) fn knows(&self, tool: &str) -> bool {
        self.0.lock().contains_key(tool)
    }

    /// Takes a page of `tools/list`.
    pub(super) fn learn(&self, page: &Members) {
        let (listed, mut tools) = (page.get::<Vec<Value>>("tools"), self.0.lock());
        if tools.len() > MOST_TOOLS {
            tools.clear();
        }
        for tool in listed.iter().flatten() {
            let marked = marked(&tool["inputSchema"], &["arguments".into()]);
            tools.insert(tool["name"].as_str().unwrap_or_default().to_owned(), marked);
        }
    }
}

fn marked(schema: &Value, path: &[String]) -> Vec<Parameter> {
    let header =
        schema["x-mcp-header"].as_str().and_then(|it| format!("mcp-param-{it}").parse().ok());
    let properties = schema["properties"].as_object().into_iter().flatten();
    let nested = properties
        .flat_map(|(name, schema)| marked(schema, &[path, std::slice::from_ref(name)].concat()));
    header.map(|header| (header, path.to_vec())).into_iter().chain(nested).collect()
}

/// The headers that a request must have, with their values before [`encode`].
pub(super) fn mirrored(request: &Request, tools: &ParameterHeaders) -> Vec<(HeaderName, String)> {
    let Some(version) = request.version() else { return Vec::new() };
    let name: Option<String> = match request.method.as_str() {
        CALL | "prompts/get" => request.params.get("name"),
        "resources/read" => request.params.get("uri"),
        _ => None,
    };
    let mut headers = vec![(VERSION, version), (METHOD, request.method.clone())];
    let tools = tools.0.lock();
    let parameters = name.as_ref().filter(|_| request.method == CALL).and_then(|it| tools.get(it));
    for (header, path) in parameters.into_iter().flatten() {
        match request.params.at(path) {
            Some(Value::String(text)) => headers.push((header.clone(), text)),
            Some(it @ (Value::Number(_) | Value::Bool(_))) => {
                headers.push((header.clone(), it.to_string()));
            }
            _ => {}
        }
    }
    headers.extend(name.map(|name| (NAME, name)));
    headers
}

/// The first header that is missing, or says something else than the body does.
pub(super) fn mismatch(
    request: &Request,
    tools: &ParameterHeaders,
    sent: &HeaderMap,
) -> Option<HeaderName> {
    let agrees = |name: &HeaderName, value: &str| {
        header(sent, name.as_str()).and_then(decode).is_some_and(|it| {
            it == value || it.parse::<f64>().is_ok_and(|number| value.parse() == Ok(number))
        })
    };
    mirrored(request, tools).into_iter().find(|(name, it)| !agrees(name, it)).map(|(name, _)| name)
}

pub(super) fn encode(value: &str) -> HeaderValue {
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && value.trim() == value
        && in_base64(value).is_none();
    let text = match is_plain {
        true => value.to_owned(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(value)),
    };
    text.try_into().expect("it is printable ASCII")
}

fn decode(value: &str) -> Option<String> {
    match in_base64(value) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}

fn in_base64(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}
