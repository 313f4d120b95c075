//! An outside AuthZEN decision point. An error or a time-out denies.

use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Question, Ruling, UNNAMED_TOOL};
use crate::http::outbound;

const PATH: &str = "/access/v1/evaluation";
const ANSWER_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Outside {
    client: reqwest::Client,
    endpoint: String,
    token: Option<String>,
}

impl Outside {
    pub(super) fn new(url: &Url, token: Option<String>) -> anyhow::Result<Self> {
        let endpoint =
            format!("{}{PATH}", url.as_str().trim_end_matches('/').trim_end_matches(PATH));
        Ok(Self {
            client: outbound::client(url, ANSWER_TIME).context("invalid --pdp-url")?,
            endpoint,
            token,
        })
    }

    pub(super) async fn decide(&self, question: &Question) -> Ruling {
        self.rule_on(question).await.unwrap_or_else(|error| {
            tracing::warn!("the decision point gave no answer: {error:#}");
            Ruling::failure("the decision point gave no answer, so the request is denied".into())
        })
    }

    async fn rule_on(&self, question: &Question) -> anyhow::Result<Ruling> {
        Ok(if !self.ask(question).await? {
            Ruling::deny("forbidden by the decision point".into())
        } else if question.is_unapproved_tool() && self.ask(&question.of_unnamed_tool()).await? {
            Ruling::deny(UNNAMED_TOOL.into())
        } else {
            Ruling::allow("permitted by the decision point".into())
        })
    }

    async fn ask(&self, question: &Question) -> anyhow::Result<bool> {
        #[derive(Deserialize)]
        struct Answer {
            decision: bool,
        }
        let mut request = self.client.post(&self.endpoint).json(&for_any_engine(question.clone()));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        Ok(serde_json::from_str::<Answer>(&outbound::text(request).await?)?.decision)
    }
}

/// Cerbos needs roles under a name of its own, and shows its policies no `context`. Other engines ignore both copies.
fn for_any_engine(mut question: Question) -> Question {
    // Its other names choose whose policies apply, which is not for a tenant to say.
    for properties in
        [&mut question.subject.properties, &mut question.resource.properties, &mut question.context]
    {
        properties.retain(|name, _| !name.starts_with("cerbos."));
    }
    let role = question.subject.properties.get("role").and_then(Value::as_str).unwrap_or("none");
    question.subject.properties.insert("cerbos.roles".into(), json!([role]));
    question.resource.properties.insert("context".into(), question.context.clone().into());
    question
}
