//! Egress through Outpost's publish API. Publishing is a side effect, so it is a step.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{Invalid, Lease, Payload, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{self, Answer, Ask, Outcome, Report, Step};
use crate::http::{Body, IdempotencyKey};
use crate::journal::to_json;
use crate::link::{PATIENCE, address, cause};
use crate::secret::{Secret, digest};
use crate::{Agent, Error, Result};

const ACTION: &str = "outpost.publish";
/// How long a publish may be repeated with no answer from Outpost, which forgets an id after an hour.
const TIMEOUT_SECONDS: u32 = 900;

pub(super) struct Outpost {
    pub(super) url: Url,
    pub(super) key: Secret,
    pub(super) client: reqwest::Client,
}

#[derive(Deserialize, ToSchema)]
struct Publish {
    correlation_id: String,
    topic: Option<String>,
    destination_id: Option<String>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    data: Payload,
    lease: Option<Lease>,
    on_behalf_of: Option<String>,
    call_id: Option<Uuid>,
    #[serde(default)]
    wait_seconds: u32,
}

/// The body of Outpost's `POST /publish`.
#[derive(Serialize)]
struct Message<'a> {
    /// Outpost drops repeats by this id alone, across tenants, so it is never one that a workload chose.
    id: Uuid,
    tenant_id: &'a TenantId,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_id: Option<&'a str>,
    metadata: &'a BTreeMap<String, String>,
    data: &'a Payload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    duplicate: bool,
    destination_ids: Option<Vec<String>>,
}

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new().routes(routes!(post_publish))
}

/// Publish through Outpost, as the step `outpost.publish`
#[utoipa::path(post, path = "/v1/publish", tag = "edge", params(IdempotencyKey), request_body = Publish,
    responses((status = OK, body = Object), (status = ACCEPTED, description = "It awaits approval", body = gate::Awaiting)))]
async fn post_publish(
    State(agent): State<Agent>,
    IdempotencyKey(key): IdempotencyKey,
    Body(request): Body<Publish>,
) -> Result<Response> {
    // On its own task, so that a caller who hangs up cannot come between the publish and its outcome.
    let publishing = tokio::spawn(async move { publish(&agent, &request, key.as_deref()).await });
    publishing.await.map_err(|_| Error::paused("the agent is stopping"))?
}

async fn publish(agent: &Agent, request: &Publish, key: Option<&str>) -> Result<Response> {
    let outpost = agent.edge.outpost.as_ref().ok_or_else(|| {
        Error::new(
            StatusCode::NOT_FOUND,
            "no-outpost",
            "the agent's --edge file configures no Outpost",
        )
    })?;
    let step = match gate::begin(agent, request.ask()?, key, false).await? {
        Answer::GoAhead { step, .. } => step,
        Answer::Ended(step) if step.outcome == Some(Outcome::Succeeded) => {
            return Ok(published(&step));
        }
        other => return Ok(other.into_response()),
    };
    let run = step.request.run();
    let (id, tenant_id) = (step.id(), &agent.journal.owner.tenant_id);
    let (topic, destination_id) = (request.topic.as_deref(), request.destination_id.as_deref());
    let message = Message {
        id,
        tenant_id,
        topic,
        destination_id,
        metadata: &request.metadata,
        data: &request.data,
    };
    let (outcome, detail) = match outpost.send(&message).await {
        Ok((StatusCode::ACCEPTED, receipt)) => {
            let destinations = receipt.destination_ids.unwrap_or_default().len();
            (
                Outcome::Succeeded,
                json!({"destinations": destinations, "duplicate": receipt.duplicate}),
            )
        }
        Ok((status, _))
            if status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 429) =>
        {
            (Outcome::Failed, json!({"outpost_status": status.as_u16()}))
        }
        // It may have been queued. The step stays open for a repeat, and otherwise ends as unknown.
        Ok((status, _)) => {
            return Err(Error::paused(format!("Outpost answered {status}")).with("step_id", id));
        }
        Err(error) => {
            return Err(Error::paused(format!("Outpost gave no answer: {}", cause(error)))
                .with("step_id", id));
        }
    };
    let recorded = Some(Payload::from(&detail));
    let result = recorded.clone().filter(|_| outcome == Outcome::Succeeded);
    let report = Report { outcome, detail: recorded, result, run_id: Some(run) };
    let step = agent.journal.write(move |writing| Step::report(writing, id, &report)).await?;
    match outcome {
        Outcome::Succeeded => Ok(published(&step)),
        Outcome::Failed => {
            let detail = format!("Outpost refused the message with {}", detail["outpost_status"]);
            Err(Error::new(StatusCode::BAD_GATEWAY, "outpost-refused", detail).with("step_id", id))
        }
    }
}

fn published(step: &Step) -> Response {
    Json(json!({"step_id": step.id(), "state": step.state, "detail": step.detail.as_ref().or(step.result.as_ref())})).into_response()
}

impl Publish {
    /// Policy sees where the message goes. Its content stays in the data plane, and only a digest leaves.
    fn ask(&self) -> Result<Ask, Invalid> {
        self.data.check("data")?;
        if !self.data.as_str().starts_with('{') {
            return Err(Invalid::new("data", "must be an object"));
        }
        self.topic.iter().try_for_each(|topic| check_name("topic", topic))?;
        self.destination_id.iter().try_for_each(|id| check_name("destination_id", id))?;
        let content = hex::encode(digest(&[self.data.as_str(), &to_json(&self.metadata)]));
        let (topic, destination_id) = (self.topic.as_deref(), self.destination_id.as_deref());
        let input = json!({"topic": topic.unwrap_or_default(), "destination_id": destination_id.unwrap_or_default(), "digest": content});
        Ok(Ask {
            action: ACTION.into(),
            correlation_id: self.correlation_id.clone(),
            input: Some(Payload::from(&input)),
            lease: self.lease,
            on_behalf_of: self.on_behalf_of.clone(),
            timeout_seconds: Some(TIMEOUT_SECONDS),
            wait_seconds: self.wait_seconds,
            call_id: self.call_id,
            // Outpost forgets an id after an hour, and a later attempt may come after that.
            repeatable: false,
            waiting: false,
            tool: false,
        })
    }
}

impl Outpost {
    async fn send(&self, message: &Message<'_>) -> reqwest::Result<(StatusCode, Receipt)> {
        let request =
            self.client.post(address(&self.url, "/publish")).bearer_auth(self.key.expose());
        let response = request.json(message).timeout(PATIENCE).send().await?;
        Ok((response.status(), response.json().await.unwrap_or_default()))
    }
}
