//! Request ids, logs and metrics. No metric names a tenant.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tracing::Instrument;
use uuid::Uuid;

use crate::{Error, Result};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Ours, whatever the caller sent. Logs and audit records carry it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestId(pub(crate) Uuid);

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    method: &'static str,
    route: String,
    status: u16,
}

type Tally = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Answered, Histogram, fn() -> Histogram>,
    usage: Tally,
    steps: Tally,
    sleepers: Gauge,
    wakes: Counter,
}

/// Counts a long poll as waiting, until it is dropped.
pub(crate) struct Sleeper<'a>(&'a Gauge);

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let requests = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.0005, 4.0, 9))) as fn() -> _,
        );
        let (usage, steps) = (Tally::default(), Tally::default());
        let mut registry = Registry::with_prefix("partywall");
        registry.register("request_seconds", "Time taken to answer", requests.clone());
        registry.register("usage", "Executions started and events stored", usage.clone());
        registry.register("steps", "Decisions on steps", steps.clone());
        let (sleepers, wakes) = (Gauge::default(), Counter::default());
        registry.register("long_polls", "Claims and steps that are waiting", sleepers.clone());
        registry.register("wakes", "Long polls woken to look again", wakes.clone());
        Self { registry, requests, usage, steps, sleepers, wakes }
    }

    pub(crate) fn count_sleeper(&self) -> Sleeper<'_> {
        self.sleepers.inc();
        Sleeper(&self.sleepers)
    }

    pub(crate) fn count_wake(&self) {
        self.wakes.inc();
    }

    pub(crate) fn count_usage(&self, metric: crate::Metric, quantity: usize) {
        self.usage.get_or_create(&[("metric", metric.into())]).inc_by(quantity as u64);
    }

    pub(crate) fn count_step(&self, verdict: partywall_tenancy::Verdict) {
        self.steps.get_or_create(&[("decision", verdict.into())]).inc();
    }

    pub(crate) fn text(&self, gauges: Vec<crate::Gauge>) -> Result<String> {
        let mut measured = Registry::with_prefix("partywall");
        for crate::Gauge { name, help, samples } in gauges {
            let family = Family::<Vec<(&str, String)>, Gauge>::default();
            for (labels, value) in samples {
                family.get_or_create(&labels).set(value);
            }
            measured.register(name, help, family);
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)
            .and_then(|()| encode(&mut text, &measured))
            .map_err(Error::internal)?;
        Ok(text)
    }
}

pub(crate) async fn observe(
    State(metrics): State<Arc<Metrics>>,
    mut request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    let theirs = request.headers().get(&REQUEST_ID).cloned();
    // Both come from a closed set, so that no caller can make the metrics grow.
    let method = ["GET", "POST", "PUT", "DELETE"]
        .into_iter()
        .find(|it| request.method() == it)
        .unwrap_or("other");
    let route =
        request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    request.extensions_mut().insert(RequestId(id));

    let span = tracing::info_span!("request", request_id = %id, method, route, tenant_id = tracing::field::Empty);
    let mut response = next.run(request).instrument(span.clone()).await;

    let (status, seconds) = (response.status().as_u16(), started.elapsed().as_secs_f64());
    let caller_request_id = theirs.as_ref().and_then(|value| value.to_str().ok());
    if status < 400 {
        tracing::debug!(parent: &span, status, seconds, caller_request_id, "answered");
    } else {
        tracing::info!(parent: &span, status, seconds, caller_request_id, "refused");
    }
    metrics.requests.get_or_create(&Answered { method, route, status }).observe(seconds);
    if let Some(value) = theirs.or_else(|| HeaderValue::try_from(id.to_string()).ok()) {
        response.headers_mut().insert(REQUEST_ID, value);
    }
    response
}
