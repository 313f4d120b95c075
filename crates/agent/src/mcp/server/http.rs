//! A server on streamable HTTP. Only the gate's own headers reach it, never a client's.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use sse_stream::SseStream;
use tokio::sync::mpsc;
use tokio::time::sleep;
use url::Url;

use super::{Failure, MESSAGE_BYTES, Outgoing, Server};
use crate::http::header;
use crate::link::{PATIENCE, cause, is_loopback, outbound_client};
use crate::mcp::headers::{self, SESSION_ID, VERSION};
use crate::mcp::message::{Answer, Malformed, Message, Request};
use crate::mcp::methods::{INITIALIZE, INITIALIZED};
use crate::secret::Secret;

const EVENT_STREAM: &str = "text/event-stream";
const SECRET_NAMES: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];
/// A shorter one would be found in results that do not quote it.
const SHORTEST_SECRET: usize = 8;
const RECONNECT: Duration = Duration::from_secs(1);
/// A stream that is read to its end leaves its connection for the next request.
const LAST_BYTES: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    /// The credentials among them, which a server may quote.
    secrets: Vec<Secret>,
}

impl Endpoint {
    pub(super) fn new(url: &Url, header_file: Option<&Path>) -> Result<Self> {
        ensure!(
            url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)),
            "--url must start with https://; plain http:// is allowed only on loopback"
        );
        // Some servers are configured by their query.
        let mut plain = url.clone();
        plain.set_query(None);
        let headers = header_file.map(read_headers).transpose()?.unwrap_or_default();
        Ok(Self {
            client: outbound_client(&plain, None).context("invalid --url")?,
            url: url.clone(),
            secrets: headers.iter().filter_map(credential).collect(),
            headers,
        })
    }

    fn read(&self, text: &str) -> Result<Message, Malformed> {
        let mask = |text: String, secret: &Secret| text.replace(secret.expose(), "***");
        Message::parse(self.secrets.iter().fold(text.to_owned(), mask).as_bytes())
    }

    async fn read_whole(&self, response: Response) -> Result<Message, Malformed> {
        let body = axum::body::Body::from_stream(response.bytes_stream());
        let bytes = axum::body::to_bytes(body, MESSAGE_BYTES).await;
        self.read(&String::from_utf8_lossy(
            &bytes.map_err(|_| Malformed::too_large(MESSAGE_BYTES))?,
        ))
    }
}

/// The last word of a header whose name says that it is secret.
fn credential((name, value): (&HeaderName, &HeaderValue)) -> Option<Secret> {
    let is_secret = SECRET_NAMES.iter().any(|part| name.as_str().contains(part));
    let word = value.to_str().ok()?.rsplit(' ').next()?;
    (is_secret && word.len() >= SHORTEST_SECRET).then(|| word.to_owned().into())
}

fn read_headers(path: &Path) -> Result<HeaderMap> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let read = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value: HeaderValue = value.trim().parse().ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines
        .filter(|(line, _)| !line.trim().is_empty())
        .map(|(line, number)| {
            read(line).with_context(|| format!("{}:{number}: write `Name: value`", path.display()))
        })
        .collect()
}

struct Link {
    endpoint: Endpoint,
    server: Arc<Server>,
    /// The id and version of the session, if the client has begun one.
    session: Mutex<HeaderMap>,
}

/// How far a stream was read, so that it can be resumed.
#[derive(Default)]
struct Position {
    event_id: Option<String>,
    retry: Option<Duration>,
}

pub(super) fn start(endpoint: Endpoint, server: Arc<Server>, queued: mpsc::Receiver<Outgoing>) {
    let link = Arc::new(Link { endpoint, server, session: Mutex::default() });
    tokio::spawn(async move {
        link.server.stopping.run_until_cancelled(link.send_all(queued)).await;
        let had_session = link.session.lock().contains_key(SESSION_ID);
        if had_session {
            let _ = link.request(Method::DELETE).timeout(RECONNECT).send().await;
        }
        link.server.end("the session with the server ended".into());
    });
}

impl Link {
    async fn send_all(self: &Arc<Self>, mut queued: mpsc::Receiver<Outgoing>) {
        while let Some(Outgoing { message, done }) = queued.recv().await {
            let post = self.request(Method::POST).header(CONTENT_TYPE, "application/json");
            let (post, link) = (post.body(message.to_line()), Arc::clone(self));
            let Message::Request(request) = message else {
                let _ = post.timeout(PATIENCE).send().await;
                if matches!(message, Message::Notification { method, .. } if method == INITIALIZED)
                {
                    tokio::spawn(async move {
                        link.server.stopping.run_until_cancelled(link.listen()).await
                    });
                }
                continue;
            };
            if done.is_cancelled() {
                continue;
            }
            let begins_session = request.method == INITIALIZE;
            let exchange = async move {
                let id = request.id.as_u64().unwrap_or_default();
                let given_up = sleep_after(done.cancelled(), LAST_BYTES);
                let failure = tokio::select! {
                    failure = link.exchange(post, &request, id) => failure,
                    () = given_up => Failure::Lost("the request was cancelled".into()),
                };
                link.server.resolve(id, Err(failure));
            };
            // Later messages need the session's id.
            if begins_session { exchange.await } else { drop(tokio::spawn(exchange)) }
        }
    }

    /// Passes on what the server answers. The result holds if that was not the request's answer.
    async fn exchange(&self, post: RequestBuilder, request: &Request, id: u64) -> Failure {
        let mirrored = headers::mirrored(request, &self.server.target.parameter_headers);
        let mirrored = mirrored.into_iter().map(|(name, value)| (name, headers::encode(&value)));
        let response = match post.headers(mirrored.collect()).send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                return Failure::Unsent(format!("the server cannot be reached ({})", cause(error)));
            }
            Err(error) => return Failure::Lost(format!("the connection broke ({})", cause(error))),
        };
        if !response.status().is_success() {
            return self.refusal(response, id).await;
        }
        if let Some(session) =
            response.headers().get(SESSION_ID).filter(|_| request.method == INITIALIZE)
        {
            self.session.lock().insert(SESSION_ID, session.clone());
        }
        if !is_stream(&response) {
            self.receive(self.endpoint.read_whole(response).await, Some(id)).await;
        } else {
            let (mut stream, mut position) = (Some(response), Position::default());
            while let Some(response) = stream.take() {
                self.read_stream(response, Some(id), &mut position).await;
                // Within a session a server may close a stream on purpose, and have the client poll.
                let is_pending = self.server.state.lock().pending.contains_key(&id);
                if is_pending && position.event_id.is_some() && request.version().is_none() {
                    sleep(position.retry.unwrap_or(RECONNECT)).await;
                    stream = self.open_stream(&position).await.ok().filter(is_stream);
                }
            }
        }
        Failure::Lost("the server ended its response with no answer".into())
    }

    async fn refusal(&self, response: Response, id: u64) -> Failure {
        let status = response.status();
        let has_session = self.session.lock().contains_key(SESSION_ID);
        if status == StatusCode::NOT_FOUND && has_session {
            let expired = Failure::Unsent("the server has ended the session".into());
            self.server.resolve(id, Err(expired.clone()));
            self.server.stopping.cancel();
            return expired;
        }
        let reason = format!("the server answered HTTP {}", status.as_u16());
        if status.is_server_error() || status.is_redirection() && status.as_u16() < 307 {
            return Failure::Lost(reason);
        }
        if let Ok(Message::Response { answer: answer @ Answer::Error(_), .. }) =
            self.endpoint.read_whole(response).await
        {
            self.server.resolve(id, Ok(answer));
        }
        Failure::Unsent(reason)
    }

    /// Keeps the session's stream open, if the server offers one.
    async fn listen(&self) {
        let mut position = Position::default();
        loop {
            match self.open_stream(&position).await {
                Ok(response) if is_stream(&response) => {
                    self.read_stream(response, None, &mut position).await;
                }
                Ok(response) if !response.status().is_server_error() => return,
                _ => {}
            }
            sleep(RECONNECT.max(position.retry.unwrap_or_default())).await;
        }
    }

    async fn open_stream(&self, position: &Position) -> reqwest::Result<Response> {
        let request = self.request(Method::GET);
        let resumed =
            position.event_id.iter().fold(request, |it, id| it.header("last-event-id", id));
        resumed.send().await
    }

    async fn read_stream(&self, response: Response, via: Option<u64>, position: &mut Position) {
        let unfinished = AtomicUsize::new(0);
        let bytes = response.bytes_stream().take_while(|chunk| {
            let length = chunk.as_ref().map_or(0, |it| it.len());
            std::future::ready(unfinished.fetch_add(length, Ordering::Relaxed) <= MESSAGE_BYTES)
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(bytes));
        while let Some(Ok(event)) = events.next().await {
            unfinished.store(0, Ordering::Relaxed);
            position.event_id = event.id.or(position.event_id.take());
            position.retry = event.retry.map(Duration::from_millis).or(position.retry);
            let is_message = event.event.is_none_or(|kind| kind == "message");
            if let Some(data) = event.data.filter(|data| is_message && !data.trim().is_empty()) {
                self.receive(self.endpoint.read(&data), via).await;
            }
        }
    }

    async fn receive(&self, read: Result<Message, Malformed>, via: Option<u64>) {
        if let Ok(Message::Response { id, answer: Answer::Result(result) }) = &read
            && let Some(version) = result.get::<String>("protocolVersion")
        {
            let state = self.server.state.lock();
            let request = id.as_u64().and_then(|id| state.pending.get(&id));
            if request.is_some_and(|it| it.method == INITIALIZE) {
                self.session.lock().insert(VERSION, headers::encode(&version));
            }
        }
        self.server.receive(read, via).await;
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let Endpoint { client, url, headers, .. } = &self.endpoint;
        let request = client.request(method, url.clone()).headers(headers.clone());
        let request = request.headers(self.session.lock().clone());
        request.header(ACCEPT, "application/json, text/event-stream")
    }
}

async fn sleep_after(event: impl Future<Output = ()>, time: Duration) {
    event.await;
    sleep(time).await;
}

fn is_stream(response: &Response) -> bool {
    let kind = header(response.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
    response.status().is_success() && kind.to_ascii_lowercase().starts_with(EVENT_STREAM)
}
