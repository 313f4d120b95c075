//! Tasks for local workers, in the control plane's own messages.
//!
//! Claims and heartbeats need the link. A report of finished work does not: in an outage it is held.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use partywall_tenancy::limits::check_batch;
use partywall_tenancy::{
    Claim, Claimed, Completion, Completions, Heartbeat, LeaseReceipt, LeaseReceipts,
};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::delivery::{flush, one_each};
use crate::http::Body;
use crate::journal::{Batch, Chunk, Queue};
use crate::link::Pauses;
use crate::{Agent, Result, gate};

pub(crate) fn routes() -> OpenApiRouter<Agent> {
    OpenApiRouter::new().routes(routes!(claim)).routes(routes!(heartbeat)).routes(routes!(complete))
}

/// Claim tasks under a lease
#[utoipa::path(post, path = "/v1/tasks/claim", tag = "tasks", request_body = Claim, responses((status = OK, body = Claimed)))]
async fn claim(State(agent): State<Agent>, Body(mut claim): Body<Claim>) -> Result<Json<Claimed>> {
    claim.validate()?;
    agent.workers.note(&claim.actions);
    // A task that could not take one step would only use up its attempts.
    agent.journal.admit(gate::OUTCOME_BYTES)?;
    // With one id for all tries, a lost reply strands no task.
    claim.claim_id.get_or_insert_with(Uuid::now_v7);
    let (until, mut pauses) =
        (Instant::now() + Duration::from_secs(claim.wait_seconds.into()), Pauses::new());
    agent.link.wait(until).await?;
    loop {
        let wait = until.saturating_duration_since(Instant::now());
        claim.wait_seconds = wait.as_secs_f32().ceil() as u32;
        let claimed = async {
            // Otherwise this claim could take a task whose finished work is held here.
            flush(&agent, Queue::Reports).await?;
            flush(&agent, Queue::Completions).await?;
            agent.link.post("/v1/tasks/claim", &claim, wait).await
        };
        match claimed.await {
            Ok(claimed) => return Ok(Json(claimed)),
            Err(failure) if agent.link.recover(&failure, &mut pauses, until).await => {}
            Err(failure) => return Err(failure.into()),
        }
    }
}

/// Keep leases
#[utoipa::path(post, path = "/v1/tasks/heartbeat", tag = "tasks", request_body = Heartbeat,
    responses((status = OK, body = LeaseReceipts)))]
async fn heartbeat(
    State(agent): State<Agent>,
    Body(beat): Body<Heartbeat>,
) -> Result<Json<LeaseReceipts>> {
    beat.validate()?;
    Ok(Json(agent.link.post("/v1/tasks/heartbeat", &beat, Duration::ZERO).await?))
}

#[derive(Serialize, ToSchema)]
struct Held {
    held: usize,
}

/// Report finished tasks
#[utoipa::path(post, path = "/v1/tasks/complete", tag = "tasks", request_body = Completions,
    responses((status = OK, body = LeaseReceipts), (status = ACCEPTED, description = "Held in an outage", body = Held)))]
async fn complete(State(agent): State<Agent>, Body(report): Body<Completions>) -> Result<Response> {
    let mut completions = report.completions;
    check_batch("completions", &completions)?;
    completions.iter().try_for_each(Completion::validate)?;
    for completion in &mut completions {
        completion.error = completion.error.as_deref().map(|error| agent.mask.apply(error));
        completion.finished_at = None;
    }
    let (now, mut results) = (Timestamp::now(), Vec::new());
    // The task's next attempt, and its success, depend on how its steps ended.
    let in_order = flush(&agent, Queue::Reports).await.is_ok();
    for chunk in Chunk::pack(&completions) {
        let receipts = if in_order { agent.reports.send(chunk).await } else { None };
        let Some(receipts) = receipts else {
            completions.iter_mut().for_each(|completion| completion.finished_at = Some(now));
            let chunks = Chunk::pack(&completions);
            let held = agent.journal.write(move |writing| {
                writing.admit(Chunk::bytes(&chunks))?;
                writing.append(Queue::Completions, &chunks)
            });
            held.await?;
            return Ok(
                (StatusCode::ACCEPTED, Json(Held { held: completions.len() })).into_response()
            );
        };
        results.extend(receipts);
    }
    Ok(Json(LeaseReceipts { results }).into_response())
}

/// One worker's completions, and where their receipts go. Dropping it says that none came.
pub(crate) struct Report(Chunk, oneshot::Sender<Vec<LeaseReceipt>>);

/// Reports on their way. Those that arrive during one request share the next.
pub(crate) struct Reports(mpsc::UnboundedSender<Report>);

impl Reports {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Report>) {
        let (sender, waiting) = mpsc::unbounded_channel();
        (Self(sender), waiting)
    }

    async fn send(&self, chunk: Chunk) -> Option<Vec<LeaseReceipt>> {
        let (answer, receipts) = oneshot::channel();
        self.0.send(Report(chunk, answer)).ok()?;
        receipts.await.ok()
    }
}

pub(crate) async fn forward_reports(agent: Agent, mut waiting: mpsc::UnboundedReceiver<Report>) {
    let mut next = waiting.recv().await;
    while next.is_some() {
        let (mut batch, mut workers) = (Batch::new(Queue::Completions), Vec::new());
        while let Some(Report(chunk, answer)) =
            next.take_if(|report| batch.fits(report.0.count, report.0.items.len()))
        {
            batch.push(chunk.count, &chunk.items);
            workers.push((chunk.count, answer));
            next = waiting.try_recv().ok();
        }
        let count = batch.count;
        let answer = agent
            .link
            .post_text("/v1/tasks/complete", batch.into_body().into(), Duration::ZERO)
            .await;
        let receipts = answer.and_then(|receipts: LeaseReceipts| one_each(receipts.results, count));
        let mut receipts = receipts.map(Vec::into_iter);
        for (count, answer) in workers {
            if let Ok(receipts) = &mut receipts {
                let _ = answer.send(receipts.take(count).collect());
            }
        }
        if next.is_none() {
            next = waiting.recv().await;
        }
    }
}
