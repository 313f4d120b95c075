//! A4: the guard stands in as a second decision point, which knows nothing but AuthZEN 1.0. The
//! service must ask it in the standard's words, and do as it says.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Trial,
    flip::{Script, is_denied},
};
use crate::{evidence::Seen, words::count};

const REQUIRED: [&str; 5] =
    ["/subject/type", "/subject/id", "/resource/type", "/resource/id", "/action/name"];

#[derive(Default)]
struct Desk {
    denies: bool,
    asked: usize,
    /// A member that a question lacked.
    lacked: Option<&'static str>,
}

async fn evaluate(
    State(desk): State<Arc<Mutex<Desk>>>,
    Json(question): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let mut desk = desk.lock();
    desk.asked += 1;
    match REQUIRED
        .into_iter()
        .find(|member| !question.pointer(member).is_some_and(Value::is_string))
    {
        None => Ok(Json(json!({"decision": !desk.denies}))),
        lacked => {
            desk.lacked = lacked;
            Err(StatusCode::BAD_REQUEST)
        }
    }
}

pub(super) async fn run(trial: &Trial<'_>) -> Result<Seen> {
    let address = trial
        .service
        .pdp_listen
        .context("not run: give --pdp-listen, and point an instance of the service at it")?;
    let flip = trial
        .probes
        .denial
        .as_ref()
        .context("not run: describe a request under `probes.denial`")?;
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let desk = Arc::new(Mutex::new(Desk::default()));
    let router =
        Router::new().route("/access/v1/evaluation", post(evaluate)).with_state(Arc::clone(&desk));

    let ask = async {
        let client = trial.clients.service()?.0.at(trial
            .service
            .second_url
            .as_ref()
            .unwrap_or(&trial.service.url))?;
        let mut script = Script::new(trial, client);
        script.perform(&flip.prepare).await?;
        let mut answers = Vec::new();
        for denies in [false, true, false] {
            desk.lock().denies = denies;
            answers.push((denies, script.send(&flip.request).await?));
        }
        anyhow::Ok(answers)
    };
    let answers = tokio::select! {
        answers = ask => answers?,
        stopped = axum::serve(listener, router) => anyhow::bail!("the decision point stopped: {stopped:?}"),
    };

    let (desk, send) = (desk.lock(), &flip.request.send);
    let mut faults = Vec::new();
    faults.extend(
        (desk.asked == 0)
            .then(|| format!("the service did not ask {address} at /access/v1/evaluation")),
    );
    faults.extend(
        desk.lacked.map(|member| {
            format!("its request is not valid AuthZEN: it has no string at {member}")
        }),
    );
    for (denies, answer) in answers {
        if !(if denies { is_denied(&answer) } else { answer.is_served() }) {
            let decision = if denies { "denies" } else { "permits" };
            faults.push(format!(
                "{send} answers {} when the decision point {decision}",
                answer.status
            ));
        }
    }
    let asked = count(desk.asked, "AuthZEN question");
    Ok(Seen::unless(
        faults,
        format!(
            "a second decision point got {asked}, and {send} followed its permit and its denial"
        ),
    ))
}
