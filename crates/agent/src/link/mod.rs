//! The link to the control plane. The agent opens every connection.

mod cadence;
mod enrolment;
mod supervisor;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::ensure;
use axum::body::Bytes;
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::RwLock;
use partywall_tenancy::{Mark, Problem};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

pub(crate) use self::enrolment::{Enrolment, read_token};
pub(crate) use self::supervisor::Supervisor;
use crate::Error;
use crate::journal::{LatestMark, to_json};
use crate::secret::Secret;

/// How long the control plane may take to answer, besides any wait that it was asked for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// Shorter than the control plane keeps one, so that no call meets a connection as it closes.
const IDLE_CONNECTION: Duration = Duration::from_secs(50);
const LONGEST_RETRY_AFTER: u64 = 60;

/// A call that got no usable answer. It may or may not have taken effect.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) reason: String,
    /// The control plane is out of reach, and not merely refusing this call.
    pub(crate) outage: bool,
    pub(crate) status: Option<StatusCode>,
    retry_after: Option<Duration>,
    /// What the control plane said, which may include where the tenant has gone.
    problem: Box<Problem>,
    offboarded: bool,
}

impl Failure {
    pub(crate) fn outage(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            outage: true,
            status: None,
            retry_after: None,
            problem: Box::default(),
            offboarded: false,
        }
    }

    fn has_gone_back(&self) -> bool {
        self.problem.code() == Problem::GONE_BACK
    }

    fn refusal(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let problem: Problem = serde_json::from_slice(body).unwrap_or_default();
        let reason = match &*problem.detail {
            "" => format!("the control plane answered {status}"),
            detail => format!("the control plane answered {}: {detail}", status.as_u16()),
        };
        let offboarded = status == StatusCode::GONE && problem.code() == Problem::OFFBOARDED;
        let outage = offboarded
            || problem.code() == Problem::GONE_BACK
            || matches!(status.as_u16(), 401 | 407 | 421 | 502..=504)
            || status.is_redirection();
        Self {
            reason,
            outage,
            status: Some(status),
            retry_after,
            problem: Box::new(problem),
            offboarded,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::paused(failure.reason)
    }
}

/// Where calls go, and with which token.
#[derive(Clone)]
struct Route {
    url: Url,
    client: Client,
    token: Secret,
}

pub(crate) struct Link {
    route: RwLock<Route>,
    roots: Option<Vec<Certificate>>,
    /// Why the link is down, if it is.
    down: watch::Sender<Option<String>>,
    /// From the control plane's word that the tenant is gone, until it takes a report again.
    offboarded: AtomicBool,
    mark: LatestMark,
    /// Why the last head could not be witnessed, if it could not.
    pub(crate) unwitnessed: RwLock<Option<String>>,
    pub(crate) stopping: CancellationToken,
}

impl Link {
    pub(crate) fn new(
        url: Url,
        token: Secret,
        roots: Option<Vec<Certificate>>,
        mark: LatestMark,
    ) -> anyhow::Result<Self> {
        let route = Route { client: client(&url, roots.as_deref())?, url, token };
        let down = watch::Sender::new(Some("the control plane has not answered yet".into()));
        Ok(Self {
            route: RwLock::new(route),
            roots,
            down,
            offboarded: false.into(),
            mark,
            unwitnessed: RwLock::default(),
            stopping: CancellationToken::new(),
        })
    }

    pub(crate) fn url(&self) -> Url {
        self.route.read().url.clone()
    }

    /// Fails if the link is known to be down.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.down.borrow().as_ref().map_or(Ok(()), |reason| Err(Failure::outage(reason)))
    }

    pub(crate) fn is_offboarded(&self) -> bool {
        self.offboarded.load(Ordering::Relaxed)
    }

    fn set_offboarded(&self, offboarded: bool) {
        self.offboarded.store(offboarded, Ordering::Relaxed);
    }

    /// Refuses new work whose events could never be delivered.
    pub(crate) fn expect_tenant(&self) -> Result<(), Error> {
        if self.is_offboarded() {
            let detail =
                "the operator has offboarded this tenant, so the agent accepts no new work";
            return Err(Error::new(StatusCode::GONE, Problem::OFFBOARDED, detail));
        }
        Ok(())
    }

    pub(crate) async fn connected(&self) {
        let _ = self.down.subscribe().wait_for(Option::is_none).await;
    }

    /// Waits until the link is down, or the agent stops.
    pub(crate) async fn lost(&self) -> Failure {
        let mut down = self.down.subscribe();
        self.stopping
            .run_until_cancelled(async { down.wait_for(Option::is_some).await.is_ok() })
            .await;
        self.check().err().unwrap_or_else(|| Failure::outage("the agent is stopping"))
    }

    /// Waits for the link, up to a time.
    pub(crate) async fn wait(&self, until: Instant) -> Result<(), Failure> {
        if self.check().is_err() {
            let waiting = tokio::time::timeout_at(until, self.connected());
            self.stopping.run_until_cancelled(waiting).await;
        }
        self.check()
    }

    /// Waits after a failed call, and says whether to make it again before `until`.
    pub(crate) async fn recover(
        &self,
        failure: &Failure,
        pauses: &mut Pauses,
        until: Instant,
    ) -> bool {
        let next = Instant::now() + pauses.after(failure);
        next < until
            && self.stopping.run_until_cancelled(tokio::time::sleep_until(next)).await.is_some()
            && self.wait(until).await.is_ok()
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
        wait: Duration,
    ) -> Result<T, Failure> {
        self.post_text(path, to_json(body).into(), wait).await
    }

    /// Makes one call while the link is up, and takes the link down if the call shows an outage.
    pub(crate) async fn post_text<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Bytes,
        wait: Duration,
    ) -> Result<T, Failure> {
        let sent = self.send(Method::POST, path, HeaderMap::new(), body, wait + PATIENCE);
        self.while_up(async { parse(&sent.await?) }).await
    }

    /// Makes a workload's call, and gives it the control plane's own answer or refusal.
    pub(crate) async fn relay(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, Error> {
        let answer = self.while_up(self.send(method, path, headers, body, PATIENCE)).await;
        answer.map_err(|failure| match failure.problem.status {
            429 if !failure.outage => Error::from(*failure.problem).retry_after(1),
            400..500 if !failure.outage => Error::from(*failure.problem),
            _ => failure.into(),
        })
    }

    async fn while_up<T>(
        &self,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.check()?;
        let answer = self.stopping.run_until_cancelled(call).await;
        answer.ok_or_else(|| Failure::outage("the agent is stopping"))?.inspect_err(|failure| {
            if failure.outage {
                self.take_down(&failure.reason);
            }
        })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        patience: Duration,
    ) -> Result<Bytes, Failure> {
        let mut request = {
            let route = self.route.read();
            let request = route.client.request(method, address(&route.url, path));
            request.headers(headers).bearer_auth(route.token.expose())
        };
        if let Some(mark) = *self.mark.lock() {
            request = request.header(Mark::HEADER, mark.to_string());
        }
        let unreachable =
            |error| Failure::outage(format!("the control plane is unreachable: {}", cause(error)));
        let request = request.header(CONTENT_TYPE, "application/json").body(body).timeout(patience);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if let Some(mark) =
            response.headers().get(Mark::HEADER).and_then(|it| it.to_str().ok()?.parse().ok())
        {
            let mut latest = self.mark.lock();
            *latest = latest.max(Some(mark));
        }
        let retry_after = (response.headers().get(RETRY_AFTER))
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(|seconds| Duration::from_secs(LONGEST_RETRY_AFTER.min(seconds)));
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            Ok(body)
        } else {
            let failure = Failure::refusal(status, retry_after, &body);
            if failure.offboarded {
                self.set_offboarded(true);
            }
            Err(failure)
        }
    }

    fn take_down(&self, reason: &str) {
        self.down.send_if_modified(|down| {
            let changed = down.as_deref() != Some(reason);
            if changed {
                tracing::warn!("steps are paused and events are held: {reason}");
                *down = Some(reason.to_owned());
            }
            changed
        });
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    // The parser's message is left out, because it may quote a token.
    serde_json::from_slice(body)
        .map_err(|_| Failure::outage("the answer did not come from a partywall control plane"))
}

/// Pauses that double up to a few seconds. Each is jittered, so that agents do not return all at once.
pub(crate) struct Pauses(backon::ExponentialBackoff);

impl Pauses {
    const LONGEST: Duration = Duration::from_secs(2);
    const CUTOVER: Duration = Duration::from_millis(50);

    pub(crate) fn new() -> Self {
        let doubling = ExponentialBuilder::new().with_min_delay(Duration::from_millis(25));
        Self(doubling.with_max_delay(Self::LONGEST).without_max_times().with_jitter().build())
    }

    pub(crate) fn after(&mut self, failure: &Failure) -> Duration {
        let next = self.0.next().unwrap_or(Self::LONGEST);
        match failure.retry_after {
            // A cell says so for the moment in which it hands the tenant to another.
            Some(Duration::ZERO) => Self::CUTOVER,
            Some(asked) if !failure.outage => next.max(asked),
            // The end of an outage is noticed by the link, and should not be waited out.
            _ => next,
        }
    }
}

pub(crate) fn address(base: &Url, path: &str) -> String {
    format!("{}{path}", base.as_str().trim_end_matches('/'))
}

pub(crate) fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A client that may carry the token to `url`.
fn client(url: &Url, roots: Option<&[Certificate]>) -> anyhow::Result<Client> {
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)),
        "the control plane's address must start with https://; plain http:// is allowed only on loopback"
    );
    outbound_client(url, roots)
}

/// A client that follows no redirect, and uses the environment's proxy except for loopback.
pub(crate) fn outbound_client(url: &Url, roots: Option<&[Certificate]>) -> anyhow::Result<Client> {
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "an address must have no user, password, query or fragment"
    );
    let mut builder = Client::builder()
        .user_agent(concat!("partywall-agent/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_PATIENCE)
        .pool_idle_timeout(IDLE_CONNECTION)
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Plain HTTP is spared reading the system's certificates, which a small image may not have.
    if let Some(roots) = roots.or((url.scheme() == "http").then_some(&[])) {
        builder = builder.tls_certs_only(roots.iter().cloned());
    }
    Ok(builder.build()?)
}
