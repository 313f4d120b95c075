//! Empties the journal's queues into the control plane.
//!
//! Each queue has one request in flight, oldest first, and that is what keeps the order.

use std::time::Duration;

use axum::body::Bytes;
use partywall_tenancy::{
    Completion, Completions, Envelope, EventBatch, EventReceipts, EventStatus, LeaseReceipts,
    LeaseStatus, StepReceipts, TaskOutcome,
};
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::journal::{Queue, Writing, Written};
use crate::link::{Failure, PATIENCE, Pauses};
use crate::{Agent, Result};

/// A slow line gets this long for a full batch, besides the link's usual patience.
const UPLOAD_TIME: Duration = Duration::from_secs(20);
/// Keeps a disk that refuses writes from turning into a flood of duplicates.
const DISK_PAUSE: Duration = Duration::from_secs(1);

/// An item that the control plane will never take.
enum Refused {
    Event(Envelope, String),
    Completion(Completion),
}

struct Courier {
    agent: Agent,
    queue: Queue,
    /// Every row up to here is delivered, and is removed or being removed.
    delivered: i64,
    /// As they were when `delivered` was set.
    rewinds: u32,
    removal: Option<JoinHandle<Result<()>>>,
    most_rows: usize,
}

pub(crate) async fn run(agent: Agent, queue: Queue) {
    let totals = agent.journal.totals();
    let (delivered, rewinds) = (queue.delivered(totals), totals.rewinds);
    let mut courier =
        Courier { agent, queue, delivered, rewinds, removal: None, most_rows: usize::MAX };
    let (mut pauses, mut complaint) = (Pauses::new(), String::new());
    loop {
        match courier.deliver_next().await {
            Ok(()) => (pauses, complaint) = (Pauses::new(), String::new()),
            Err(failure) => {
                if !failure.outage && complaint != failure.reason {
                    tracing::warn!("delivery is held up: {}", failure.reason);
                    complaint.clone_from(&failure.reason);
                }
                if failure.status == Some(StatusCode::PAYLOAD_TOO_LARGE) {
                    // A proxy on the way allows less than the control plane does.
                    courier.most_rows = 1;
                }
                tokio::time::sleep(pauses.after(&failure)).await;
            }
        }
    }
}

impl Courier {
    async fn deliver_next(&mut self) -> Result<(), Failure> {
        self.agent.link.connected().await;
        let (queue, after, rows, rewinds) =
            (self.queue, self.delivered, self.most_rows, self.rewinds);
        let batch =
            self.agent.journal.read(move |db| queue.batch(db, after, rows)).await.map_err(stuck)?;
        if self.agent.journal.totals().rewinds != rewinds {
            // What was kept goes first.
            self.await_removal().await?;
            let totals = self.agent.journal.totals();
            (self.delivered, self.rewinds) = (queue.delivered(totals), totals.rewinds);
            return Ok(());
        } else if batch.count == 0 {
            self.await_removal().await?;
            let _ =
                self.agent.journal.totals.clone().wait_for(|totals| queue.held(*totals) > 0).await;
            return Ok(());
        }
        let (count, after, last) = (batch.count, batch.after, batch.last);
        let refused = self.send(batch.into_body().into(), count).await?;
        self.await_removal().await?;
        // The next batch leaves while this removal waits for the disk.
        let removal = self.agent.journal.write(move |writing| {
            // The control plane that took these events has gone back since.
            if queue == Queue::Events && writing.totals.rewinds != rewinds {
                return Ok(());
            }
            writing.remove(queue, after, last)?;
            refused.iter().try_for_each(|item| item.keep(writing))
        });
        (self.delivered, self.removal) = (last, Some(tokio::spawn(removal)));
        Ok(())
    }

    /// Rows that could not be removed are sent again, and dropped there as duplicates.
    async fn await_removal(&mut self) -> Result<(), Failure> {
        let Some(removal) = self.removal.take() else { return Ok(()) };
        let removed = removal.await.map_err(stuck).and_then(|removed| removed.map_err(stuck));
        if removed.is_err() {
            self.delivered = self.queue.delivered(self.agent.journal.totals());
            tokio::time::sleep(DISK_PAUSE).await;
        }
        removed
    }

    async fn send(&self, body: Bytes, count: usize) -> Result<Vec<Refused>, Failure> {
        let link = &self.agent.link;
        match self.queue {
            Queue::Events => {
                let receipts: EventReceipts =
                    link.post_text("/v1/events", body.clone(), UPLOAD_TIME).await?;
                let receipts = one_each(receipts.results, count)?;
                if receipts.iter().all(|receipt| receipt.status != EventStatus::Rejected) {
                    return Ok(Vec::new());
                }
                let sent = reread::<EventBatch>(&body)?.events.into_iter().zip(receipts);
                let rejected = sent.filter(|(_, receipt)| receipt.status == EventStatus::Rejected);
                Ok(rejected
                    .map(|(event, receipt)| {
                        Refused::Event(event, receipt.reason.unwrap_or_default())
                    })
                    .collect())
            }
            Queue::Reports => {
                let receipts: StepReceipts =
                    link.post_text("/v1/step-reports", body, UPLOAD_TIME).await?;
                one_each(receipts.results, count).map(|_| Vec::new())
            }
            Queue::Completions => {
                flush(&self.agent, Queue::Reports).await?;
                let receipts: LeaseReceipts =
                    link.post_text("/v1/tasks/complete", body.clone(), UPLOAD_TIME).await?;
                let sent = reread::<Completions>(&body)?
                    .completions
                    .into_iter()
                    .zip(one_each(receipts.results, count)?);
                let late = sent.filter(|(completion, receipt)| {
                    completion.outcome != TaskOutcome::Released
                        && matches!(receipt.status, LeaseStatus::Stale | LeaseStatus::Cancelled)
                });
                Ok(late.map(|(completion, _)| Refused::Completion(completion)).collect())
            }
        }
    }
}

impl Refused {
    fn keep(&self, writing: &mut Writing) -> Written<()> {
        match self {
            Self::Event(envelope, reason) => {
                tracing::warn!("the event {} is parked: {reason}", envelope.event_id);
                writing.park(envelope, reason)
            }
            // Its worker was told that the report is held, and is no longer there to hear otherwise.
            Self::Completion(late) => {
                let data = json!({"task_id": late.task_id, "lease_id": late.lease_id, "outcome": late.outcome, "error": late.error});
                writing
                    .state(
                        "task.reported_late",
                        &late.task_id.to_string(),
                        Some(late.task_id),
                        &data,
                    )
                    .map(drop)
            }
        }
    }
}

/// Waits for what a queue holds now, so that the next call does not overtake it.
pub(crate) async fn flush(agent: &Agent, queue: Queue) -> Result<(), Failure> {
    tokio::select! {
        biased;
        () = agent.journal.delivered(queue) => Ok(()),
        failure = agent.link.lost() => Err(failure),
        () = tokio::time::sleep(PATIENCE) => Err(stuck("earlier reports are still being delivered")),
    }
}

/// Nothing counts as delivered without a receipt of its own.
pub(crate) fn one_each<T>(receipts: Vec<T>, count: usize) -> Result<Vec<T>, Failure> {
    if receipts.len() == count {
        Ok(receipts)
    } else {
        Err(stuck(format!("the control plane gave {} receipts for {count} items", receipts.len())))
    }
}

fn reread<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| stuck(format!("the journal is damaged: {error}")))
}

/// A failure that is not the link's.
fn stuck(cause: impl ToString) -> Failure {
    let mut failure = Failure::outage(cause.to_string());
    failure.outage = false;
    failure
}
