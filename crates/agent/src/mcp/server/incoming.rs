//! What a server sends, and which client it is for.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Audience, Failure, PROGRESS_STEP, Server, State};
use crate::mcp::message::{Answer, Malformed, Members, Message, Outlet, SUBSCRIPTION_ID};
use crate::mcp::methods::{
    CANCELLED, LIST_TOOLS, LISTEN, PROGRESS, SERVER_NOTIFICATIONS, SERVER_REQUESTS,
};

/// Many servers log to standard output, so a request gets this long to be answered after a line of nonsense.
const AFTER_NONSENSE: Duration = Duration::from_secs(5);
/// How long a client that does not read may hold up a server's other messages.
const SLOW_CLIENT: Duration = Duration::from_secs(5);
const MOST_HELD: usize = 64;
const NONSENSE: &str = "the server sent something other than a response";

impl Server {
    /// Gives `outlet` the messages that belong to no request, those held so far first.
    pub(in crate::mcp) fn listen(&self, outlet: Outlet) {
        let mut state = self.state.lock();
        state.held.drain(..).for_each(|message| drop(outlet.try_send(message)));
        state.listener = state.end_reason.is_none().then_some(outlet);
    }

    pub(in crate::mcp) fn has_listener(&self) -> bool {
        self.state.lock().listener.as_ref().is_some_and(|it| !it.is_closed())
    }

    /// `via` is the request on whose HTTP stream it came.
    pub(super) async fn receive(
        self: &Arc<Self>,
        read: Result<Message, Malformed>,
        via: Option<u64>,
    ) {
        let (outlet, message) = match read {
            Err(malformed) => {
                tracing::warn!("the server sent no valid message: {}", malformed.reason);
                return self.doubt(malformed.id.as_u64().or(via));
            }
            Ok(Message::Response { id, answer }) => {
                let last_id = self.state.lock().last_id;
                return match id.as_u64().filter(|id| *id <= last_id) {
                    Some(id) => self.resolve(id, Ok(answer)),
                    None => self.doubt(via),
                };
            }
            Ok(Message::Request(request))
                if self.audience == Audience::ManyClients
                    || !SERVER_REQUESTS.contains(&&*request.method) =>
            {
                let answer = Answer::unknown_method(&request.method);
                return self.tell(Message::Response { id: request.id, answer });
            }
            Ok(Message::Notification { method, .. })
                if !SERVER_NOTIFICATIONS.contains(&&*method) =>
            {
                return tracing::warn!(
                    "a server's notification was dropped: its method is not known"
                );
            }
            Ok(mut message) => {
                let mut state = self.state.lock();
                let request = match &mut message {
                    Message::Notification { method, params } => state.restore_ids(method, params),
                    _ => None,
                };
                let outlet = match request.or(via) {
                    Some(id) => state.pending.get(&id).and_then(|it| it.outlet.clone()),
                    None if self.audience == Audience::ManyClients => None,
                    None => state.outlet_or_hold(&message),
                };
                (outlet, message)
            }
        };
        if let Some(outlet) = outlet {
            let _ = outlet.send_timeout(message, SLOW_CLIENT).await;
        }
    }

    pub(super) fn resolve(&self, id: u64, mut answer: Result<Answer, Failure>) {
        let Some(pending) = self.state.lock().pending.remove(&id) else { return };
        match (pending.method.as_str(), &mut answer) {
            (LIST_TOOLS, Ok(Answer::Result(page))) => self.target.parameter_headers.learn(page),
            (LISTEN, Ok(Answer::Result(end))) => {
                end.replace(&SUBSCRIPTION_ID, Some(&pending.client_id));
            }
            _ => {}
        }
        let _ = pending.answer.send(answer);
    }

    /// Ends the request that some nonsense names, or soon each that it may have been meant for.
    fn doubt(self: &Arc<Self>, named: Option<u64>) {
        let lost = || Err(Failure::Lost(NONSENSE.into()));
        let mut state = self.state.lock();
        if let Some(id) = named.filter(|id| state.pending.contains_key(id)) {
            drop(state);
            return self.resolve(id, lost());
        }
        let open = state.pending.iter_mut().filter(|(_, it)| it.method != LISTEN);
        let ids: Vec<u64> = open
            .filter_map(|(id, it)| (!std::mem::replace(&mut it.is_in_doubt, true)).then_some(*id))
            .collect();
        if !ids.is_empty() {
            let server = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep(AFTER_NONSENSE).await;
                let mut state = server.state.lock();
                for id in ids {
                    if let Some(pending) = state.pending.get_mut(&id) {
                        pending.outlet = None;
                        let _ = pending.answer.send(lost());
                    }
                }
            });
        }
    }
}

impl State {
    /// Puts the client's own ids back into a notification, and gives the request that it names.
    fn restore_ids(&mut self, method: &str, params: &mut Members) -> Option<u64> {
        if method == PROGRESS {
            // No request has the id 0, so progress for an unknown token goes nowhere.
            let id = params.get("progressToken").unwrap_or(0);
            let Some(pending) = self.pending.get_mut(&id) else { return Some(0) };
            let Some(token) = &pending.progress_token else { return Some(0) };
            params.set("progressToken", token);
            // It must rise, also above what the gate reported while the call waited.
            if pending.progress > 0.0 && params.get::<f64>("progress") <= Some(pending.progress) {
                pending.progress += PROGRESS_STEP;
                params.set("progress", &pending.progress);
            }
            return Some(id);
        }
        let cancelled = params.get::<u64>("requestId").filter(|id| {
            method == CANCELLED && self.pending.get(id).is_some_and(|it| it.method == LISTEN)
        });
        let id = params.at(&SUBSCRIPTION_ID).or(cancelled)?;
        let client_id = self.pending.get(&id).map_or(&Value::Null, |it| &it.client_id);
        params.replace(&SUBSCRIPTION_ID, Some(client_id));
        if cancelled.is_some() {
            params.set("requestId", client_id);
        }
        Some(id)
    }

    /// An HTTP client need not listen, and then hears such messages on a request's stream.
    fn outlet_or_hold(&mut self, message: &Message) -> Option<Outlet> {
        let requests = self.pending.values().filter_map(|it| it.outlet.as_ref());
        let outlet = self.listener.iter().chain(requests).find(|it| !it.is_closed()).cloned();
        if outlet.is_none() && self.held.len() < MOST_HELD {
            self.held.push_back(message.clone());
        }
        outlet
    }
}
