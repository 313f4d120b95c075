//! A client's messages on their way to its server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::message::{Answer, INTERNAL_ERROR, Message, Outlet, Request};
use super::methods::{
    CALL, CANCELLED, CLIENT_NOTIFICATIONS, CLIENT_REQUESTS, DISCOVER, INITIALIZE, LISTEN,
    TASKS_EXTENSION,
};
use super::server::{Audience, Exchange, Server};
use super::{Gate, MOST_REQUESTS, call};

pub(super) struct Session {
    pub(super) id: Uuid,
    pub(super) gate: Arc<Gate>,
    pub(super) server: Arc<Server>,
    /// Ends whatever only waits. Calls that the server has go on.
    pub(super) closing: CancellationToken,
    /// The requests under way, each with its client's id.
    requests: Mutex<HashMap<u64, (Value, CancellationToken)>>,
    serial: AtomicU64,
}

/// The client's end of one request.
pub(super) struct Caller {
    id: Value,
    pub(super) outlet: Outlet,
    /// The client has cancelled it, or has hung up.
    pub(super) gave_up: CancellationToken,
}

impl Caller {
    pub(super) async fn send(&self, message: Message) {
        self.gave_up.run_until_cancelled(self.outlet.send(message)).await;
    }

    pub(super) async fn reply(&self, answer: Answer) {
        self.send(Message::Response { id: self.id.clone(), answer }).await;
    }
}

impl Session {
    pub(super) fn open(gate: &Arc<Gate>, audience: Audience) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            id: Uuid::new_v4(),
            server: Server::start(&gate.target, audience)?,
            gate: Arc::clone(gate),
            closing: CancellationToken::new(),
            requests: Mutex::default(),
            serial: AtomicU64::default(),
        }))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.lock().is_empty()
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.server.stop().await;
    }

    /// What answers a request goes to `outlet`. No request waits for another.
    pub(super) async fn receive(self: &Arc<Self>, message: Message, outlet: Outlet) {
        match message {
            Message::Request(request) => self.begin(request, outlet).await,
            Message::Notification { method, params } if method == CANCELLED => {
                let (id, requests) = (params.get::<Value>("requestId"), self.requests.lock());
                let named = requests.values().filter(|(its, _)| Some(its) == id.as_ref());
                named.for_each(|(_, gave_up)| gave_up.cancel());
            }
            Message::Notification { method, .. } if !CLIENT_NOTIFICATIONS.contains(&&*method) => {
                tracing::warn!("a client's notification was dropped: its method is not known");
            }
            passed_on => self.server.tell(passed_on),
        }
    }

    async fn begin(self: &Arc<Self>, request: Request, outlet: Outlet) {
        let (id, gave_up) = (request.id.clone(), CancellationToken::new());
        let caller = Caller { id: id.clone(), outlet: outlet.clone(), gave_up: gave_up.clone() };
        let Some(place) = self.gate.requests.try_one() else {
            let reason = format!("{MOST_REQUESTS} requests are under way; ask again later");
            return caller.reply(Answer::error(INTERNAL_ERROR, &reason)).await;
        };
        let work = match request.method.as_str() {
            CALL => call::answer(Arc::clone(self), caller, request).boxed(),
            known if CLIENT_REQUESTS.contains(&known) => {
                // Sent here, so that it keeps its place among the client's notifications.
                let method = request.method.clone();
                let exchange = self.server.send(request, Some(outlet.clone()), 0.0);
                Arc::clone(self).pass_on(method, exchange, caller).boxed()
            }
            unknown => return caller.reply(Answer::unknown_method(unknown)).await,
        };
        let (session, serial) = (Arc::clone(self), self.serial.fetch_add(1, Ordering::Relaxed));
        self.requests.lock().insert(serial, (id, gave_up.clone()));
        self.gate.tasks.spawn(async move {
            let hangs_up = async {
                outlet.closed().await;
                gave_up.cancel();
                std::future::pending().await
            };
            tokio::select! { biased; () = hangs_up => {}, () = work => {} }
            session.requests.lock().remove(&serial);
            drop(place);
        });
    }

    async fn pass_on(self: Arc<Self>, method: String, mut exchange: Exchange, caller: Caller) {
        let answered = caller.gave_up.run_until_cancelled(async {
            match method.as_str() {
                LISTEN => self.closing.run_until_cancelled(exchange.answer()).await,
                _ => Some(exchange.answer_within(self.gate.timeout).await),
            }
        });
        let answer = match answered.await.flatten() {
            None => return exchange.cancel(),
            Some(Err(failure)) => Answer::error(INTERNAL_ERROR, failure.reason()),
            Some(Ok(Answer::Result(mut result))) if method == INITIALIZE || method == DISCOVER => {
                result.replace(&["capabilities", "tasks"], None);
                result.replace(&["capabilities", "extensions", TASKS_EXTENSION], None);
                Answer::Result(result)
            }
            Some(Ok(answer)) => answer,
        };
        caller.reply(answer).await;
    }
}
