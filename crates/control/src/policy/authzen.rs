//! The AuthZEN Authorization API 1.0, for a tenant's own enforcement points. It answers from that tenant's policies.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use partywall_listener::Room;
use partywall_tenancy::limits::{check_batch, check_name};
use partywall_tenancy::{Exact, Invalid, Payload};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::question::{Party, Properties, Verb};
use super::{Question, cost};
use crate::gate::{Action, Caller, Profile, account};
use crate::plane::Plane;
use crate::{Body, Error, Result};

/// A body as AuthZEN wants it: declared as JSON, and 400 whatever is wrong with it.
struct Strict<T> {
    body: T,
    beyond_doubles: bool,
    _room: Option<Room>,
}

impl<T: serde::de::DeserializeOwned> FromRequest<Plane> for Strict<T> {
    type Rejection = Error;

    async fn from_request(request: Request, plane: &Plane) -> Result<Self> {
        let declared = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok()?.split(';').next());
        if !declared.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Error::malformed("send `Content-Type: application/json`"));
        }
        let read = async {
            let Body::<Payload>(body) = Body::from_request(request, plane).await?;
            body.check("body")?;
            let _room = account::unpack(&body).await?;
            let Exact { value, beyond_doubles, .. } = Exact::read(&body, "body")?;
            let body =
                serde_json::from_value(value).map_err(|error| Error::invalid(error.to_string()))?;
            Ok(Self { body, beyond_doubles, _room })
        };
        read.await.map_err(as_bad_request)
    }
}

fn as_bad_request(error: Error) -> Error {
    if error.problem().status == StatusCode::UNPROCESSABLE_ENTITY {
        Error::malformed(error.to_string())
    } else {
        error
    }
}

#[derive(Serialize, ToSchema)]
struct Answer {
    decision: bool,
    /// `reason`, or `error` for an item of a batch that could not be read.
    context: Value,
}

/// The members at the top are defaults. An item's member replaces one whole.
#[derive(Deserialize, ToSchema)]
struct Questions {
    #[schema(value_type = Option<Party>)]
    subject: Option<Value>,
    #[schema(value_type = Option<Verb>)]
    action: Option<Value>,
    #[schema(value_type = Option<Party>)]
    resource: Option<Value>,
    #[schema(value_type = Option<Object>)]
    context: Option<Value>,
    /// At most 1,000. With none, the request is a single evaluation.
    #[schema(value_type = Option<Vec<Object>>)]
    evaluations: Option<Vec<Value>>,
    #[serde(default)]
    options: BatchOptions,
}

#[derive(Default, Deserialize, ToSchema)]
struct BatchOptions {
    #[serde(default)]
    evaluations_semantic: Semantic,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Semantic {
    #[default]
    ExecuteAll,
    DenyOnFirstDeny,
    PermitOnFirstPermit,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Answers {
    Single(Answer),
    Batch { evaluations: Vec<Answer> },
}

impl Questions {
    fn complete(&self, item: &Value) -> Result<Question> {
        let mut members: Properties = item
            .as_object()
            .cloned()
            .ok_or_else(|| Error::malformed("an evaluation must be an object"))?;
        let defaults = [
            ("subject", &self.subject),
            ("action", &self.action),
            ("resource", &self.resource),
            ("context", &self.context),
        ];
        for (name, default) in defaults {
            if let Some(default) = default {
                members.entry(name).or_insert_with(|| default.clone());
            }
        }
        serde_json::from_value(members.into()).map_err(|error| Error::malformed(error.to_string()))
    }
}

fn check(question: &Question) -> Result<(), Invalid> {
    check_name("subject.type", &question.subject.kind)?;
    check_name("resource.type", &question.resource.kind)?;
    check_name("action.name", &question.action.name)
}

/// The questions of one request, which share a limit on their cost.
struct Asking<'a> {
    caller: &'a Caller,
    profile: Arc<Profile>,
    spent: u64,
}

impl<'a> Asking<'a> {
    async fn start(caller: &'a Caller) -> Result<Self> {
        Ok(Self { caller, profile: caller.standing_for(Action::PolicyEvaluate).await?, spent: 0 })
    }

    async fn answer(&mut self, question: Question) -> Result<Answer> {
        check(&question).map_err(|invalid| Error::malformed(invalid.to_string()))?;
        let (rules, question) =
            (&self.profile.tenant.rules, question.asked_by(self.caller.tenant()));
        let cost = rules.cost(&question);
        self.spent = self.spent.saturating_add(cost);
        if cost > cost::MOST || self.spent > cost::MOST_IN_BATCH {
            return Err(Error::invalid(cost::REFUSAL));
        }
        let ruling = self.caller.plane().engine.decide(rules, &question).await?;
        Ok(Answer { decision: ruling.allowed, context: json!({"reason": ruling.reason}) })
    }
}

pub(super) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(post_evaluation))
        .routes(routes!(post_evaluations))
        .routes(routes!(get_metadata))
}

/// Evaluate one access request
#[utoipa::path(post, path = "/access/v1/evaluation", tag = "authzen", request_body = Question,
    responses((status = OK, body = Answer)))]
async fn post_evaluation(caller: Caller, question: Strict<Question>) -> Result<Json<Answer>> {
    let mut asking = Asking::start(&caller).await?;
    asking
        .answer(Question { beyond_doubles: question.beyond_doubles, ..question.body })
        .await
        .map(Json)
}

/// Evaluate several access requests
#[utoipa::path(post, path = "/access/v1/evaluations", tag = "authzen", request_body = Questions,
    responses((status = OK, body = Answers)))]
async fn post_evaluations(
    caller: Caller,
    Strict { body: batch, beyond_doubles, _room }: Strict<Questions>,
) -> Result<Json<Answers>> {
    let items = batch.evaluations.as_deref().unwrap_or_default();
    check_batch("evaluations", items).map_err(|invalid| Error::malformed(invalid.to_string()))?;
    let mut asking = Asking::start(&caller).await?;
    let question = |item: &Value| batch.complete(item).map(|it| Question { beyond_doubles, ..it });
    if items.is_empty() {
        return Ok(Json(Answers::Single(asking.answer(question(&json!({}))?).await?)));
    }
    let mut evaluations = Vec::with_capacity(items.len());
    for item in items {
        let answer = match async { asking.answer(question(item)?).await }.await {
            Err(error) if error.problem().status == StatusCode::BAD_REQUEST => Answer {
                decision: false,
                context: json!({"error": {"status": error.problem().status, "message": error.to_string()}}),
            },
            answered => answered?,
        };
        let decides = matches!(
            (batch.options.evaluations_semantic, answer.decision),
            (Semantic::DenyOnFirstDeny, false) | (Semantic::PermitOnFirstPermit, true)
        );
        evaluations.push(answer);
        if decides {
            break;
        }
        // Many light questions are heavy together.
        if asking.spent > cost::LIGHT {
            account::compute().await?;
        }
    }
    Ok(Json(Answers::Batch { evaluations }))
}

/// Show the decision point's endpoints
#[utoipa::path(get, path = "/.well-known/authzen-configuration", tag = "authzen", security(()),
    responses((status = OK, body = Value)))]
async fn get_metadata(State(plane): State<Plane>) -> Json<Value> {
    let url = &plane.public_url;
    Json(json!({
        "policy_decision_point": url,
        "access_evaluation_endpoint": format!("{url}/access/v1/evaluation"),
        "access_evaluations_endpoint": format!("{url}/access/v1/evaluations"),
    }))
}
