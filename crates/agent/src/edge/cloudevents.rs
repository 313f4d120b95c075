//! CloudEvents 1.0 over HTTP, in binary, structured and batched mode.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use partywall_tenancy::limits::{check_batch, check_name};
use partywall_tenancy::{Invalid, Payload, TenantId};
use percent_encoding::percent_decode;
use serde::Deserialize;

use super::{Arrival, Content, Source, foreign_source};
use crate::events::NewEvent;
use crate::http::header;
use crate::secret::digest;
use crate::{Error, Result};
use partywall_tenancy::read_document;

/// The attributes that are acted on. A null one is unset.
#[derive(Deserialize)]
struct Attributes {
    specversion: String,
    id: String,
    source: String,
    #[serde(rename = "type")]
    event_type: String,
    subject: Option<String>,
    time: Option<Timestamp>,
    correlationid: Option<String>,
    tenantid: Option<String>,
    traceparent: Option<serde_json::Value>,
    data: Option<serde::de::IgnoredAny>,
    data_base64: Option<String>,
}

pub(super) fn read(
    source: &Source,
    tenant: &TenantId,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Vec<Arrival>> {
    let content_type = header(headers, "content-type").unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let events: Vec<Payload> = match &*media_type {
        "application/cloudevents+json" => vec![read_document(body)?],
        "application/cloudevents-batch+json" => read_document(body)?,
        _ if headers.contains_key("ce-specversion") => {
            vec![from_binary_mode(headers, content_type, body)?]
        }
        _ => {
            let detail = "send application/cloudevents+json, application/cloudevents-batch+json, or `ce-` headers";
            return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not-a-cloudevent", detail));
        }
    };
    check_batch("events", &events)?;
    events.into_iter().map(|event| arrival(source, tenant, event)).collect()
}

/// Gives the same event in the structured form.
fn from_binary_mode(headers: &HeaderMap, content_type: &str, body: &[u8]) -> Result<Payload> {
    let mut attributes = BTreeMap::new();
    for (name, value) in headers {
        if let Some(name) = name.as_str().strip_prefix("ce-") {
            let unquoted = unquote(value.as_bytes());
            let value = percent_decode(unquoted.as_deref().unwrap_or(value.as_bytes()));
            let value = value.decode_utf8().map(String::from);
            attributes
                .insert(name, value.map_err(|_| Error::malformed("a `ce-` header is not UTF-8"))?);
        }
    }
    if !content_type.is_empty() {
        attributes.insert("datacontenttype", content_type.into());
    }
    Ok(if body.is_empty() {
        Payload::from(&serde_json::json!(attributes))
    } else {
        Content::of(body).beside(&attributes)
    })
}

/// What a header's value says, if it is one quoted string of HTTP.
fn unquote(value: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut text) = (value.strip_prefix(b"\"")?.iter(), Vec::new());
    loop {
        match rest.next()? {
            b'"' => return rest.next().is_none().then_some(text),
            b'\\' => text.push(*rest.next()?),
            byte => text.push(*byte),
        }
    }
}

fn arrival(source: &Source, tenant: &TenantId, whole: Payload) -> Result<Arrival> {
    let event: Attributes = read_document(whole.as_str().as_bytes())?;
    if event.specversion != "1.0" {
        return Err(Invalid::new("specversion", "must be 1.0").into());
    }
    check_name("id", &event.id)?;
    check_name("source", &event.source)?;
    if event.data.is_some() && event.data_base64.is_some() {
        return Err(Invalid::new("data_base64", "must not be given with `data`").into());
    }
    if event.tenantid.is_some_and(|named| named != tenant.as_str())
        || source.outside_name.as_ref().is_some_and(|expected| *expected != event.source)
    {
        return Err(foreign_source());
    }
    let identity = digest(&["cloudevents", &source.name, &event.source, &event.id]);
    let correlation_id = event.correlationid.or(event.subject).unwrap_or(event.source);
    let event = NewEvent {
        event_type: event.event_type,
        correlation_id,
        source: None,
        time: event.time,
        data: whole,
        task_id: None,
        traceparent: event
            .traceparent
            .as_ref()
            .and_then(|it| partywall_tenancy::traceparent(it.as_str()?)),
    };
    Ok(Arrival { identity, event })
}
