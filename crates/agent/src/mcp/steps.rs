//! The agent's routes for steps, as the gate calls them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ConstantBuilder, Retryable};
use partywall_tenancy::Payload;
use partywall_tenancy::limits::check_name;
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::Config;
use super::tool_call::ToolCall;
use crate::gate::Outcome;
use crate::link::{address, cause, outbound_client};
use crate::secret::Secret;

/// Beyond any wait. It is longer than the agent waits for the control plane.
const PATIENCE: Duration = Duration::from_secs(15);
/// So that the gate's report of a time-out, with its reason, comes before the agent's own.
const REPORT_SECONDS: u32 = 60;

pub(super) struct Steps {
    client: Client,
    url: Url,
    token: Option<Secret>,
    correlation_id: String,
    on_behalf_of: Option<String>,
    timeout_seconds: u32,
}

#[derive(Serialize)]
struct Ask<'a> {
    action: &'a str,
    input: &'a Payload,
    tool: bool,
    correlation_id: &'a str,
    on_behalf_of: Option<&'a str>,
    timeout_seconds: u32,
    wait_seconds: u64,
}

/// The members of the agent's answers that name a step.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Step {
    pub(super) step_id: Uuid,
    pub(super) approval_id: Option<Uuid>,
    pub(super) outcome: Option<Outcome>,
}

pub(super) enum Decision {
    GoAhead(Step),
    /// It is allowed, but was before, so another request may have acted.
    Resumed(Step),
    Ended(Step),
    Awaiting(Step),
    Rejected(Step, String),
    /// The same request may succeed later.
    Paused(String),
    /// The agent takes no such request.
    Refused(String),
}

impl Decision {
    /// Whether it uses an approval up, or refuses the step that had one.
    pub(super) fn settles_approval(&self) -> bool {
        match self {
            Self::GoAhead(it) | Self::Resumed(it) | Self::Ended(it) | Self::Rejected(it, _) => {
                it.approval_id.is_some()
            }
            Self::Awaiting(_) | Self::Paused(_) | Self::Refused(_) => false,
        }
    }
}

impl Steps {
    pub(super) fn new(config: &Config) -> Result<Self> {
        ensure!(
            matches!(config.agent.scheme(), "http" | "https"),
            "--agent must start with http:// or https://"
        );
        let correlation_id =
            config.correlation_id.clone().unwrap_or_else(|| format!("mcp:{}", config.name));
        check_name("--correlation-id", &correlation_id)?;
        config.on_behalf_of.iter().try_for_each(|it| check_name("--on-behalf-of", it))?;
        Ok(Self {
            client: outbound_client(&config.agent, None).context("invalid --agent")?,
            url: config.agent.clone(),
            token: config.agent_token_file.as_deref().map(Secret::read).transpose()?,
            correlation_id,
            on_behalf_of: config.on_behalf_of.clone(),
            timeout_seconds: config.timeout_seconds + REPORT_SECONDS,
        })
    }

    /// Asks about the call, or again about its `step`.
    pub(super) async fn ask(
        &self,
        call: &ToolCall,
        step: Option<Uuid>,
        wait: Duration,
    ) -> Decision {
        let wait_seconds = wait.as_secs();
        let request = match step {
            Some(id) => self.post(&format!("/{id}/resume"), &json!({"wait_seconds": wait_seconds})),
            None => {
                let ask = Ask {
                    action: &call.action,
                    input: &call.input,
                    tool: true,
                    correlation_id: &self.correlation_id,
                    on_behalf_of: self.on_behalf_of.as_deref(),
                    timeout_seconds: self.timeout_seconds,
                    wait_seconds,
                };
                self.post("", &ask)
            }
        };
        let (status, body) = match send(request.timeout(wait + PATIENCE)).await {
            Ok(answer) => answer,
            Err(error) => return Decision::Paused(no_answer(error)),
        };
        let detail = body["detail"].as_str().unwrap_or("it gave no reason").to_owned();
        match (status, Step::deserialize(&body)) {
            (201, Ok(step)) if body["resumed"] == false => Decision::GoAhead(step),
            (201, Ok(step)) => Decision::Resumed(step),
            (202, Ok(step)) => Decision::Awaiting(step),
            (403, Ok(step)) => Decision::Rejected(step, detail),
            (409, Ok(step)) => Decision::Ended(step),
            (429 | 500.., _) => Decision::Paused(detail),
            _ => Decision::Refused(format!("the partywall agent answered {status}: {detail}")),
        }
    }

    /// A `reason` is the gate's own words. A tool's output stays in the data plane.
    pub(super) async fn report(&self, step: Uuid, outcome: Outcome, reason: Option<&str>) {
        let detail = reason.map(|reason| json!({"reason": reason}));
        self.tell(step, "outcome", &json!({"outcome": outcome, "detail": detail})).await;
    }

    pub(super) async fn report_unknown(&self, step: Uuid, reason: &str) {
        self.tell(step, "unknown", &json!({"reason": reason})).await;
    }

    /// Keeps trying while the agent restarts. A step that it hears nothing of ends as unknown.
    async fn tell(&self, step: Uuid, route: &str, body: &Value) {
        let attempt = async || {
            let request = self.post(&format!("/{step}/{route}"), body).timeout(PATIENCE);
            match send(request).await.map_err(no_answer)? {
                (status @ (429 | 500..), _) => Err(format!("the agent answered {status}")),
                (status, _) => Ok(status),
            }
        };
        match attempt.retry(ConstantBuilder::new().with_max_times(300)).await {
            Ok(202) => {}
            Ok(status) => tracing::warn!("the agent refused the end of step {step} with {status}"),
            Err(reason) => tracing::warn!("the end of step {step} was not recorded: {reason}"),
        }
    }

    fn post(&self, path: &str, body: &impl Serialize) -> RequestBuilder {
        let request = self.client.post(address(&self.url, &format!("/v1/steps{path}"))).json(body);
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }
}

async fn send(request: RequestBuilder) -> reqwest::Result<(u16, Value)> {
    let response = request.send().await?;
    let status = response.status().as_u16();
    Ok((status, serde_json::from_slice(&response.bytes().await?).unwrap_or_default()))
}

fn no_answer(error: reqwest::Error) -> String {
    format!("the partywall agent does not answer: {}", cause(error))
}
