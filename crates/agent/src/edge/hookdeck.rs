//! A delivery from Hookdeck's Event Gateway.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use partywall_tenancy::limits::check_name;
use serde_json::json;

use super::{Arrival, Content, Source, foreign_source};
use crate::Result;
use crate::events::NewEvent;
use crate::http::header;
use crate::secret::digest;

/// The provider's own headers pass through. Only those that say what kind of event it is are kept,
/// because any other may be a credential.
const KEPT_HEADER_ENDINGS: [&str; 4] = ["content-type", "-event", "-event-type", "-topic"];

pub(super) fn read(source: &Source, headers: &HeaderMap, body: &[u8]) -> Result<Arrival> {
    // The header is not signed, so it can refuse a delivery and never admits one.
    let expected = source.outside_name.as_ref().unwrap_or(&source.name);
    if header(headers, "x-hookdeck-source-name") != Some(expected) {
        return Err(foreign_source());
    }
    let id = header(headers, "x-hookdeck-eventid").unwrap_or_default();
    check_name("x-hookdeck-eventid", id)?;
    let kept: BTreeMap<_, _> = (headers.iter())
        .filter(|(name, _)| {
            KEPT_HEADER_ENDINGS.iter().any(|ending| name.as_str().ends_with(ending))
        })
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
        .collect();
    let event = NewEvent {
        event_type: "webhook.received".into(),
        correlation_id: source.name.clone(),
        source: None,
        time: None,
        data: Content::of(body).beside(&json!({"id": id, "source": expected, "headers": kept})),
        task_id: None,
        traceparent: None,
    };
    Ok(Arrival { identity: digest(&["hookdeck", &source.name, id]), event })
}
