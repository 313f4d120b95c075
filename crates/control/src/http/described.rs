//! Holds each request to its route's description, so that no route can pass over what it was sent.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use partywall_listener::Upload;
use partywall_tenancy::{NoMembers, check_query, read_request};
use serde_json::Value;

use crate::{Error, Result};

/// What each method of each path takes.
pub(super) struct Operations(HashMap<String, HashMap<String, Operation>>);

struct Operation {
    parameters: Vec<String>,
    has_body: bool,
}

impl Operations {
    pub(super) fn of(description: &Value) -> Self {
        let operation = |(method, described): (&String, &Value)| {
            let all = described["parameters"].as_array().into_iter().flatten();
            let names = all.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str());
            let has_body = described.get("requestBody").is_some();
            (
                method.to_uppercase(),
                Operation { parameters: names.map(str::to_owned).collect(), has_body },
            )
        };
        let paths = description["paths"].as_object().into_iter().flatten();
        let methods =
            |item: &Value| item.as_object().into_iter().flatten().map(operation).collect();
        Self(paths.map(|(path, item)| (path.clone(), methods(item))).collect())
    }

    fn find(&self, request: &Request) -> Option<&Operation> {
        let method =
            if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
        self.0.get(request.extensions().get::<MatchedPath>()?.as_str())?.get(method)
    }
}

pub(super) async fn refuse_unknown(
    State(operations): State<Arc<Operations>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    if request.uri().query().is_none() && request.body().is_end_stream() {
        return Ok(next.run(request).await);
    }
    if let Some(operation) = operations.find(&request) {
        check_query(request.uri().query().unwrap_or_default(), &operation.parameters)
            .map_err(Error::malformed)?;
        if !operation.has_body {
            // No token has been looked at yet, so little is read.
            let unwanted = Upload::start(std::mem::take(request.body_mut())).await?;
            if unwanted.is_large() {
                return Err(Error::invalid("this route takes no body"));
            }
            read_request::<Option<NoMembers>>(&unwanted.finish(None).await?.0)?;
        }
    }
    Ok(next.run(request).await)
}
