//! A TCP relay on loopback, which can be cut, or made to lose replies and garble requests.

use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, must};

const CHUNK: usize = 64 << 10;

pub struct Wire {
    /// Stands for the far end's URL.
    pub url: String,
    state: Arc<State>,
    _accepting: AbortOnDropHandle<()>,
}

struct State {
    dialler: Option<Command>,
    cut: watch::Sender<bool>,
    rules: Mutex<Rules>,
}

#[derive(Default)]
struct Rules {
    target: String,
    /// For each, the next request that starts with it is served, and its reply is lost.
    doomed: Vec<&'static str>,
    /// Text in requests, and what of the same length takes its place.
    garble: Option<(&'static str, &'static str)>,
}

impl Wire {
    pub async fn to(url: &str) -> Self {
        must(Self::try_to(url, None).await)
    }

    /// With a `dialler`, each connection goes through that command's input and output instead.
    pub async fn try_to(url: &str, dialler: Option<Command>) -> Result<Self> {
        let (scheme, target) = url.split_once("://").context("the URL has no scheme")?;
        let rules = Mutex::new(Rules { target: target.to_owned(), ..Rules::default() });
        let state = Arc::new(State { dialler, cut: watch::Sender::new(false), rules });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let accepting = tokio::spawn(accept(listener, Arc::clone(&state)));
        Ok(Self { url, state, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// The same token, through this wire.
    pub fn carry(&self, api: &Api) -> Api {
        api.at(&self.url)
    }

    /// New connections go to this address.
    pub fn point_at(&self, url: &str) {
        let target = url.split_once("://").map_or(url, |(_, target)| target);
        target.clone_into(&mut self.state.rules.lock().target);
    }

    /// Closes every connection, and each new one until it is mended.
    pub fn cut(&self) {
        self.state.cut.send_replace(true);
    }

    /// Cuts it, and waits until no byte can pass.
    pub async fn cut_and_wait(&self) {
        self.cut();
        self.state.cut.closed().await;
    }

    pub fn mend(&self) {
        self.state.cut.send_replace(false);
    }

    /// Loses the reply to the next request that starts so, such as `POST /v1/events`.
    pub fn lose_reply_to(&self, request: &'static str) {
        self.state.rules.lock().doomed.push(request);
    }

    /// Whether each reply that was to be lost has been.
    pub fn lost_all(&self) -> bool {
        self.state.rules.lock().doomed.is_empty()
    }

    pub fn garble(&self, change: Option<(&'static str, &'static str)>) {
        self.state.rules.lock().garble = change;
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((near, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (state, mut cut) = (Arc::clone(&state), state.cut.subscribe());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = cut.wait_for(|cut| *cut) => {}
                _ = state.connect(near) => {}
            }
        });
    }
}

impl State {
    async fn connect(&self, near: TcpStream) -> Result<()> {
        near.set_nodelay(true)?;
        let Some(dialler) = &self.dialler else {
            let target = self.rules.lock().target.clone();
            let mut far = TcpStream::connect(target).await?;
            far.set_nodelay(true)?;
            return self.relay(near, far.split()).await;
        };
        let mut child = tokio::process::Command::new(dialler.get_program())
            .args(dialler.get_args())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        self.relay(near, child.stdout.take().zip(child.stdin.take()).context("no pipes")?).await
    }

    async fn relay(
        &self,
        mut near: TcpStream,
        (mut replies, mut far): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let (mut requests, mut near) = near.split();
        // The start of the request that has had no reply yet.
        let asked = Mutex::new(Vec::<u8>::new());
        let forth = async {
            let mut chunk = vec![0; CHUNK];
            while let length @ 1.. = requests.read(&mut chunk).await? {
                let chunk = &mut chunk[..length];
                if asked.lock().is_empty() {
                    asked.lock().extend(chunk.iter().take(64));
                }
                self.rules.lock().garble(chunk);
                far.write_all(chunk).await?;
            }
            Ok(())
        };
        let back = async {
            let mut chunk = vec![0; CHUNK];
            while let length @ 1.. = replies.read(&mut chunk).await? {
                if self.rules.lock().loses(&std::mem::take(&mut *asked.lock())) {
                    break;
                }
                near.write_all(&chunk[..length]).await?;
            }
            Ok(())
        };
        tokio::select! { ended = forth => ended, ended = back => ended }
    }
}

impl Rules {
    fn garble(&self, bytes: &mut [u8]) {
        if let Some((from, to)) = self.garble
            && let Some(at) = bytes.windows(from.len()).position(|text| text == from.as_bytes())
        {
            bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        }
    }

    fn loses(&mut self, request: &[u8]) -> bool {
        let doomed = self.doomed.iter().position(|start| request.starts_with(start.as_bytes()));
        doomed.map(|index| self.doomed.remove(index)).is_some()
    }
}
