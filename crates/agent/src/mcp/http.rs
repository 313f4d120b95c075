//! Clients on streamable HTTP.
//!
//! One that begins with `initialize` gets a session, with a server process or session of its own.
//! Those whose requests each name their version have no state, and share one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use partywall_listener::{Connections, Listener};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::headers::{self, SESSION_ID};
use super::message::{
    Answer, HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND,
    Message,
};
use super::methods::{DISCOVER, INITIALIZE};
use super::server::Audience;
use super::session::Session;
use super::{Config, Gate};
use crate::Error;
use crate::http::{LocalAccess, header};

const MOST_SESSIONS: usize = 64;
const IDLE_SESSION: Duration = Duration::from_secs(30 * 60);
/// A first message that comes sooner can still choose the status.
const FIRST_MESSAGE: Duration = Duration::from_secs(10);

/// A gate whose port is open.
pub struct Listening {
    clients: Arc<Clients>,
    access: LocalAccess,
    socket: Listener,
}

struct Clients {
    gate: Arc<Gate>,
    /// Each with the time of its last request.
    sessions: Mutex<HashMap<String, (Arc<Session>, Instant)>>,
    shared: Mutex<Arc<Session>>,
}

/// A status and a JSON-RPC error.
struct Refusal(StatusCode, i64, String);

impl Gate {
    pub async fn listen(self: Arc<Self>, address: &str, config: &Config) -> Result<Listening> {
        let connections = Connections::within_file_limit()?;
        let token = config.local_token_file.as_deref();
        let (access, socket) = LocalAccess::bind(address, token, &connections).await?;
        // Started now, so that a wrong command is reported at once.
        let shared = Mutex::new(Session::open(&self, Audience::ManyClients)?);
        let clients = Arc::new(Clients { gate: self, sessions: Mutex::default(), shared });
        Ok(Listening { clients, access, socket })
    }
}

impl Listening {
    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}/mcp", self.socket.address()?))
    }

    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let Self { clients, access, socket } = self;
        let routes = Router::new().route("/mcp", post(receive).get(listen).delete(leave));
        let router = access.protect(routes).fallback(async || Error::not_found());
        let stopping = CancellationToken::new();
        let serving = socket.serve(router.with_state(Arc::clone(&clients)), stopping.clone());
        let expiring = async {
            loop {
                tokio::time::sleep(Duration::from_secs(60)).await;
                clients.close_sessions(|session, used| {
                    is_unused(session) && used.elapsed() > IDLE_SESSION
                });
            }
        };
        let closing = async {
            tokio::select! { () = stop => {}, () = expiring => {} }
            stopping.cancel();
            clients.close_sessions(|_, _| true);
            let shared = Arc::clone(&clients.shared.lock());
            shared.close().await;
            clients.gate.finish_reports().await;
        };
        tokio::join!(serving, closing);
    }
}

fn is_unused(session: &Session) -> bool {
    session.is_idle() && !session.server.has_listener()
}

impl Clients {
    /// Also forgets those whose server has ended.
    fn close_sessions(&self, is_over: impl Fn(&Arc<Session>, Instant) -> bool) {
        let mut sessions = self.sessions.lock();
        let over = sessions
            .extract_if(|_, (it, used)| it.server.ended.is_cancelled() || is_over(it, *used));
        for (_, (session, _)) in over {
            self.gate.tasks.spawn(async move { session.close().await });
        }
    }

    fn begin_session(&self) -> Result<Arc<Session>, Refusal> {
        // Clients seldom end their sessions, so the one that has been unused longest gives way.
        let oldest = {
            let sessions = self.sessions.lock();
            let unused = sessions.values().filter(|(session, _)| is_unused(session));
            unused.map(|(_, used)| *used).min().filter(|_| sessions.len() >= MOST_SESSIONS)
        };
        self.close_sessions(|_, used| Some(used) == oldest);
        let mut sessions = self.sessions.lock();
        if sessions.len() >= MOST_SESSIONS {
            let reason = format!("{MOST_SESSIONS} sessions are in use");
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, INTERNAL_ERROR, reason));
        }
        let session = self.open(Audience::OneClient)?;
        sessions.insert(session.id.to_string(), (Arc::clone(&session), Instant::now()));
        Ok(session)
    }

    fn session(&self, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let Some(id) = header(headers, SESSION_ID.as_str()) else {
            let reason = "send `initialize` first, or name the protocol version in `_meta`";
            return Err(Refusal(StatusCode::BAD_REQUEST, INVALID_PARAMS, reason.into()));
        };
        let mut sessions = self.sessions.lock();
        let found = sessions.get_mut(id).filter(|(it, _)| !it.server.ended.is_cancelled());
        let (session, used) = found.ok_or_else(|| {
            Refusal(StatusCode::NOT_FOUND, INVALID_REQUEST, "the session has ended".into())
        })?;
        *used = Instant::now();
        Ok(Arc::clone(session))
    }

    /// A server that has ended is started again.
    fn shared(&self) -> Result<Arc<Session>, Refusal> {
        let mut shared = self.shared.lock();
        if shared.server.ended.is_cancelled() {
            *shared = self.open(Audience::ManyClients)?;
        }
        Ok(Arc::clone(&shared))
    }

    fn open(&self, audience: Audience) -> Result<Arc<Session>, Refusal> {
        Session::open(&self.gate, audience)
            .map_err(|error| Refusal(StatusCode::BAD_GATEWAY, INTERNAL_ERROR, format!("{error:#}")))
    }
}

async fn receive(State(clients): State<Arc<Clients>>, sent: HeaderMap, body: Bytes) -> Response {
    let message = match Message::parse(&body) {
        Ok(message) => message,
        Err(malformed) => return json(StatusCode::BAD_REQUEST, &malformed.response()),
    };
    let id =
        if let Message::Request(request) = &message { request.id.clone() } else { Value::Null };
    route(&clients, &sent, message).await.unwrap_or_else(|refusal| refusal.answering(id))
}

async fn route(clients: &Clients, sent: &HeaderMap, message: Message) -> Result<Response, Refusal> {
    let (outlet, messages) = mpsc::channel(256);
    let Message::Request(request) = &message else {
        // Without a session there is nothing that it could be about.
        if sent.contains_key(SESSION_ID) {
            clients.session(sent)?.receive(message, outlet).await;
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let (mut new_session, mut stateless) = (None, None);
    let session = if request.method == INITIALIZE {
        let session = clients.begin_session()?;
        new_session = Some([(SESSION_ID, session.id.to_string())]);
        session
    } else if request.version().is_none() {
        clients.session(sent)?
    } else if let Some(name) =
        headers::mismatch(request, &clients.gate.target.parameter_headers, sent)
    {
        let reason = format!("the header `{name}` is missing, or differs from the body");
        return Err(Refusal(StatusCode::BAD_REQUEST, HEADER_MISMATCH, reason));
    } else {
        stateless = Some(request.method.clone());
        clients.shared()?
    };
    session.receive(message, outlet).await;
    Ok((new_session, respond(messages, stateless.as_deref()).await).into_response())
}

/// `stateless` is the method of a request that has no session, whose errors have statuses.
async fn respond(mut messages: mpsc::Receiver<Message>, stateless: Option<&str>) -> Response {
    let first = timeout(FIRST_MESSAGE, messages.recv()).await.ok().flatten();
    let Some(response @ Message::Response { answer, .. }) = &first else {
        return events(first, messages);
    };
    let status = match stateless.zip(answer.code()) {
        // A 400 makes the client try `initialize`, which is all that an older server knows.
        Some((DISCOVER, _) | (_, -32022..=-32020 | INVALID_PARAMS)) => StatusCode::BAD_REQUEST,
        Some((_, METHOD_NOT_FOUND)) => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    };
    json(status, response)
}

/// A stream that ends after a response. When it is dropped, its request is cancelled.
fn events(first: Option<Message>, messages: mpsc::Receiver<Message>) -> Response {
    let rest = stream::unfold(Some(messages), async |messages| {
        let mut messages = messages?;
        let message = messages.recv().await?;
        let is_last = matches!(message, Message::Response { .. });
        Some((message, (!is_last).then_some(messages)))
    });
    let events = stream::iter(first).chain(rest);
    let events = events.map(|it| Ok::<_, Infallible>(Event::default().data(it.to_line())));
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

async fn listen(State(clients): State<Arc<Clients>>, sent: HeaderMap) -> Response {
    within_session(&clients, &sent, |session| {
        let (outlet, messages) = mpsc::channel(256);
        session.server.listen(outlet);
        events(None, messages)
    })
}

async fn leave(State(clients): State<Arc<Clients>>, sent: HeaderMap) -> Response {
    within_session(&clients, &sent, |session| {
        clients.close_sessions(|it, _| Arc::ptr_eq(it, &session));
        StatusCode::NO_CONTENT.into_response()
    })
}

fn within_session(
    clients: &Clients,
    sent: &HeaderMap,
    handle: impl FnOnce(Arc<Session>) -> Response,
) -> Response {
    match sent.contains_key(SESSION_ID) {
        true => clients.session(sent).map_or_else(|it| it.answering(Value::Null), handle),
        false => (StatusCode::METHOD_NOT_ALLOWED, [("allow", "POST")]).into_response(),
    }
}

impl Refusal {
    fn answering(self, id: Value) -> Response {
        json(self.0, &Message::Response { id, answer: Answer::error(self.1, &self.2) })
    }
}

fn json(status: StatusCode, message: &Message) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message.to_line()).into_response()
}
