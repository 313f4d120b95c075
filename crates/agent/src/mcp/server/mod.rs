//! The tool server. Its requests get ids of ours, so that those of several clients cannot meet.

mod http;
mod incoming;
mod process;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Config;
use super::headers::ParameterHeaders;
use super::message::{
    Answer, CLIENT_CAPABILITIES, Message, Outlet, PROGRESS_TOKEN, PROTOCOL_VERSION, Request,
};
use super::methods::{CANCELLED, LIST_TOOLS};

/// The least by which progress rises. It is small, so that the server's own figures can follow the gate's.
pub(super) const PROGRESS_STEP: f64 = 1.0 / 65_536.0;
/// Of one message from a server.
const MESSAGE_BYTES: usize = 64 << 20;
const QUEUED_MESSAGES: usize = 2 * super::MOST_REQUESTS;
const MOST_TOOL_PAGES: usize = 100;

/// How to reach the server.
pub(super) struct Target {
    transport: Transport,
    timeout: Duration,
    pub(super) parameter_headers: ParameterHeaders,
}

enum Transport {
    Process(Vec<OsString>),
    Http(http::Endpoint),
}

impl Target {
    pub(super) fn new(config: &Config) -> Result<Arc<Self>> {
        let transport = match &config.url {
            Some(url) => Transport::Http(http::Endpoint::new(url, config.header_file.as_deref())?),
            None => Transport::Process(config.command.clone()),
        };
        let parameter_headers = ParameterHeaders::default();
        Ok(Arc::new(Self { transport, timeout: config.timeout(), parameter_headers }))
    }
}

/// Who gets what the server sends of its own accord.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    OneClient,
    /// Clients that have no session, and must not get each other's messages.
    ManyClients,
}

/// Why a request has no answer.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The server did not take it.
    Unsent(String),
    /// The server may have acted on it.
    Lost(String),
}

impl Failure {
    pub(super) fn reason(&self) -> &str {
        let (Self::Unsent(reason) | Self::Lost(reason)) = self;
        reason
    }
}

/// One process of the server, or one session with it.
pub(super) struct Server {
    target: Arc<Target>,
    pub(super) audience: Audience,
    queue: mpsc::Sender<Outgoing>,
    state: Mutex<State>,
    stopping: CancellationToken,
    pub(super) ended: CancellationToken,
}

struct Outgoing {
    message: Message,
    /// Nobody waits for its answer any more.
    done: CancellationToken,
}

#[derive(Default)]
struct State {
    last_id: u64,
    pending: BTreeMap<u64, Pending>,
    /// For messages that belong to no request.
    listener: Option<Outlet>,
    /// Those that came before there was a listener.
    held: VecDeque<Message>,
    end_reason: Option<String>,
}

struct Pending {
    client_id: Value,
    method: String,
    progress_token: Option<Value>,
    progress: f64,
    outlet: Option<Outlet>,
    /// Since it was sent, the server has written something that may have been meant as its answer.
    is_in_doubt: bool,
    /// The answer may follow a failure that only doubt caused.
    answer: mpsc::UnboundedSender<Result<Answer, Failure>>,
}

impl Server {
    pub(super) fn start(target: &Arc<Target>, audience: Audience) -> Result<Arc<Self>> {
        let (queue, queued) = mpsc::channel(QUEUED_MESSAGES);
        let server = Arc::new(Self {
            target: Arc::clone(target),
            audience,
            queue,
            state: Mutex::default(),
            stopping: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        match &target.transport {
            Transport::Process(command) => process::start(command, Arc::clone(&server), queued)?,
            Transport::Http(endpoint) => http::start(endpoint.clone(), Arc::clone(&server), queued),
        }
        Ok(server)
    }

    pub(super) async fn stop(&self) {
        self.stopping.cancel();
        self.ended.cancelled().await;
    }

    pub(super) fn end_reason(&self) -> String {
        self.state.lock().end_reason.clone().unwrap_or_default()
    }

    fn end(&self, reason: String) {
        let mut state = self.state.lock();
        for pending in std::mem::take(&mut state.pending).into_values() {
            let _ = pending.answer.send(Err(Failure::Lost(reason.clone())));
        }
        (state.end_reason, state.listener) = (Some(reason), None);
        self.ended.cancel();
    }

    /// Sends a notification or a response.
    pub(super) fn tell(&self, message: Message) {
        let _ = self.queue.try_send(Outgoing { message, done: CancellationToken::new() });
    }

    /// `outlet` gets the messages that belong to the request, whose progress starts above `progress`.
    pub(super) fn send(
        self: &Arc<Self>,
        mut request: Request,
        outlet: Option<Outlet>,
        progress: f64,
    ) -> Exchange {
        let ((sender, answer), done) = (mpsc::unbounded_channel(), CancellationToken::new());
        let is_http = matches!(self.target.transport, Transport::Http(_));
        let cancels_by_hanging_up = is_http && request.version().is_some();
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        let pending = Pending {
            client_id: std::mem::replace(&mut request.id, id.into()),
            method: request.method.clone(),
            progress_token: request.params.replace(&PROGRESS_TOKEN, Some(&id.into())),
            progress,
            outlet,
            is_in_doubt: false,
            answer: sender,
        };
        let outgoing = Outgoing { message: Message::Request(request), done: done.clone() };
        let refusal = state.end_reason.clone().or_else(|| {
            self.queue.try_send(outgoing).err().map(|_| "the server is not reading".into())
        });
        match refusal {
            Some(reason) => drop(pending.answer.send(Err(Failure::Unsent(reason)))),
            None => drop(state.pending.insert(id, pending)),
        }
        Exchange { server: Arc::clone(self), id, answer, done, cancels_by_hanging_up }
    }

    /// Every page of the server's tools. `version` is for a server that has no sessions.
    pub(super) async fn tools(self: &Arc<Self>, version: Option<&str>) -> Result<Vec<Value>> {
        let meta =
            version.map(|it| json!({"_meta": {PROTOCOL_VERSION: it, CLIENT_CAPABILITIES: {}}}));
        let (mut tools, mut params) = (Vec::new(), meta.unwrap_or_else(|| json!({})));
        for _ in 0..MOST_TOOL_PAGES {
            let mut exchange = self.send(Request::new(LIST_TOOLS, &params), None, 0.0);
            let page = match exchange.answer_within(self.target.timeout).await {
                Ok(Answer::Result(page)) => page,
                Ok(Answer::Error(error)) => {
                    bail!(
                        "the server said {:?}",
                        error.get::<String>("message").unwrap_or_default()
                    )
                }
                Err(failure) => bail!("{}", failure.reason()),
            };
            tools.extend(page.get::<Vec<Value>>("tools").context("its answer has no `tools`")?);
            match page.get::<String>("nextCursor") {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
        bail!("it has over {MOST_TOOL_PAGES} pages")
    }

    /// Over HTTP, a tool's schema may want arguments repeated in headers. A client may call without listing first.
    pub(super) async fn learn_headers(self: &Arc<Self>, tool: &str, call: &Request) {
        if matches!(self.target.transport, Transport::Http(_))
            && !self.target.parameter_headers.knows(tool)
            && let Some(version) = call.version()
        {
            let _ = self.tools(Some(&version)).await;
        }
    }
}

/// A request that awaits its answer.
pub(super) struct Exchange {
    server: Arc<Server>,
    id: u64,
    answer: mpsc::UnboundedReceiver<Result<Answer, Failure>>,
    done: CancellationToken,
    cancels_by_hanging_up: bool,
}

impl Exchange {
    pub(super) async fn answer(&mut self) -> Result<Answer, Failure> {
        let answered = self.answer.recv().await;
        answered.unwrap_or_else(|| Err(Failure::Lost("the request has ended".into())))
    }

    pub(super) async fn answer_within(&mut self, time: Duration) -> Result<Answer, Failure> {
        tokio::time::timeout(time, self.answer()).await.unwrap_or_else(|_| {
            self.cancel();
            Err(Failure::Lost(format!("the server gave no answer for {} seconds", time.as_secs())))
        })
    }

    /// Tells the server to stop. An answer that it sends all the same can still be had.
    pub(super) fn cancel(&self) {
        if let Some(pending) = self.server.state.lock().pending.get_mut(&self.id) {
            pending.outlet = None;
        }
        match self.cancels_by_hanging_up {
            true => self.done.cancel(),
            false => {
                self.server.tell(Message::notification(CANCELLED, &json!({"requestId": self.id})))
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.server.state.lock().pending.remove(&self.id);
        self.done.cancel();
    }
}
