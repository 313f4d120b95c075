//! A quiet tenant's slowest reads, and the memory of `serve`, while a neighbour with no plan set tries everything at once.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::cpu::peak_megabytes;
use super::flood::p99;
use super::harness::{Bench, Comparison, Target};
use super::reads::Reads;
use super::work;
use crate::planes::{Api, Postgres, Serve, text};

const MOST_MEGABYTES: f64 = 400.0;
/// For the neighbour's requests to build up, or to drain away.
const LEAD: Duration = Duration::from_secs(5);
const AGAIN: Duration = Duration::from_secs(1);
const BODY_BYTES: usize = 4_000_000;
/// Or the senders' buffers take gigabytes of this machine's memory.
const SEND_BYTES: u32 = 64 << 10;
const ANSWERS: [u16; 5] = [200, 201, 422, 429, 503];

struct Noisy {
    id: String,
    admin: Api,
    data_plane: Api,
    revoked: Api,
    grantee: String,
    replica: Serve,
}

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(10_000), most_files)?;
    let postgres = Postgres::start().await?;
    let serve = Serve::start_with_few_files(&bench.binary, &postgres).await?;
    let (tenant, mut quiet) = (serve.tenant().await?, Reads::default());
    let member = serve.credential(&tenant, "member").await?;
    quiet.add(&member, &work::submit(&member, 100).await?);
    let noisy = Arc::new(Noisy::furnish(bench, &serve, tenant).await?);
    serve.settle().await?;

    // It reads during the lead too, as a neighbour that is always there would.
    let alone = async || {
        p99(quiet.clone(), LEAD).await?;
        p99(quiet.clone(), 3 * bench.turn()).await
    };
    let crowded = async || {
        let graphs = "SELECT pg_temp.add_graphs($1, $2, 1000, '500 days')";
        serve.sql.execute(graphs, &[&noisy.id, &bench.size(40, 10)]).await?;
        let (crowd, url, stop) = (Arc::clone(&noisy), serve.url.clone(), CancellationToken::new());
        let stopped = stop.clone();
        let crowd = in_spare_time(async move || {
            stopped.run_until_cancelled(crowd.crowd(&url)).await.unwrap_or(Ok(()))
        });
        let measured = async {
            let _stop = stop.drop_guard();
            alone().await
        };
        let nothing = json!({});
        let expiry = serve.operator.post::<Value>("/v1/expiry", &nothing);
        let (sample, ..) = tokio::try_join!(measured, crowd, expiry)?;
        noisy.signal_replica(Signal::SIGCONT).map(|()| sample)
    };
    let rounds = bench.interleave(crowded, &alone).await?;
    let beside_busy = async || {
        let _busy =
            Command::new("sh").args(["-c", "while :; do :; done"]).kill_on_drop(true).spawn()?;
        p99(quiet.clone(), bench.turn()).await
    };
    let control =
        bench.interleave(beside_busy, async || p99(quiet.clone(), bench.turn()).await).await?;
    let peak = peak_megabytes(serve.pid()).context("memory is measured only on Linux")?;
    Ok(vec![
        Comparison {
            work: "A quiet tenant's p99 while another tries everything".into(),
            beside: "Its p99 alone".into(),
            unit: " ms",
            target: Target::AtMost(3.0),
            rounds,
        },
        Comparison {
            work: "The same with no neighbour, while an unrelated program keeps one core busy"
                .into(),
            beside: "Its p99 alone".into(),
            unit: " ms",
            target: Target::None,
            rounds: control,
        },
        Comparison {
            work: "Peak memory of `serve` meanwhile".into(),
            beside: "The budget".into(),
            unit: " MB",
            target: Target::AtMost(1.0),
            rounds: vec![(peak.into(), MOST_MEGABYTES.into())],
        },
    ])
}

/// On a thread that yields to every other. A real neighbour's client has a machine of its own.
async fn in_spare_time(work: impl AsyncFnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (done, ended) = tokio::sync::oneshot::channel();
    let run = || {
        let thread = std::fs::read_link("/proc/thread-self")?;
        let mut chrt = std::process::Command::new("chrt");
        chrt.args(["--idle", "--pid", "0"]).args(thread.file_name());
        ensure!(chrt.status().context("cannot run chrt")?.success(), "chrt failed");
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work())
    };
    std::thread::spawn(|| done.send(run()));
    ended.await?
}

/// Sends it on so many connections, and again a second after each answer.
async fn repeat(request: RequestBuilder, connections: usize) -> Result<()> {
    let client = async || -> Result<Infallible> {
        loop {
            // A connection that the server has closed to make room fails the request.
            if let Ok(mut answer) = request.try_clone().context("a streamed body")?.send().await {
                let status = answer.status().as_u16();
                ensure!(ANSWERS.contains(&status), "{} got {status}", answer.url());
                while let Ok(Some(_)) = answer.chunk().await {}
            }
            sleep(AGAIN).await;
        }
    };
    try_join_all((0..connections).map(|_| client())).await.map(drop)
}

/// Sends `start` on so many connections and then nothing, and again a second after each is closed.
async fn stall(url: &str, start: &[u8], connections: usize) -> Result<()> {
    let client = async || -> Result<Infallible> {
        loop {
            let mut stream = connect(url).await?;
            let _ = stream.write_all(start).await;
            let _ = stream.read_to_end(&mut Vec::new()).await;
            sleep(AGAIN).await;
        }
    };
    try_join_all((0..connections).map(|_| client())).await.map(drop)
}

/// Sends the whole of a large request on so many connections, and again a second after each answer.
async fn upload(url: &str, request: &[u8], connections: usize) -> Result<()> {
    let client = async || -> Result<Infallible> {
        loop {
            let (mut stream, mut line) = (connect(url).await?, *b"HTTP/1.1 000");
            if stream.write_all(request).await.is_ok() && stream.read_exact(&mut line).await.is_ok()
            {
                let status = std::str::from_utf8(&line[9..])?.parse()?;
                ensure!(ANSWERS.contains(&status), "an upload got {status}");
            }
            drop(stream);
            sleep(AGAIN).await;
        }
    };
    try_join_all((0..connections).map(|_| client())).await.map(drop)
}

async fn connect(url: &str) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_send_buffer_size(SEND_BYTES)?;
    Ok(socket.connect(url.trim_start_matches("http://").parse()?).await?)
}

fn batch_request(sender: &Api, length: usize, body: &str) -> Vec<u8> {
    format!(
        "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: {length}\r\n\r\n{body}",
        sender.bearer()
    )
    .into()
}

fn events(count: usize, bytes: usize) -> Value {
    let event = |_| {
        json!({"event_id": Uuid::now_v7(), "type": "t", "correlation_id": "c", "source": "s",
               "time": "2026-01-01T00:00:00Z", "data": "a".repeat(bytes)})
    };
    json!({"events": (0..count).map(event).collect::<Vec<_>>()})
}

impl Noisy {
    async fn furnish(bench: &Bench, serve: &Serve, grantee: String) -> Result<Self> {
        let id = serve.tenant().await?;
        let admin = serve.credential(&id, "admin").await?;
        let data_plane = serve.credential(&id, "data-plane").await?;
        let rule = |n| {
            format!(
                r#"permit (principal, action == Action::"own", resource) when {{ context.n == {n} }};"#
            )
        };
        for document in 0..8 {
            let cedar: String = (0..740).map(|n| rule(1000 * document + n)).collect();
            admin.put(&format!("/v1/policies/p{document}"), &json!({"cedar": cedar})).await?;
        }
        let like = format!(
            r#"permit (principal, action == Action::"match", resource) when {{ context.text like "*{}b" }};"#,
            "a".repeat(20_000)
        );
        admin.put("/v1/policies/like", &json!({"cedar": like})).await?;
        admin.put("/v1/definitions/shared", &json!({"name": "n", "spec": 1})).await?;
        serve.prepare_bulk_rows().await?;
        let rows =
            "SELECT pg_temp.add_large_rows($1, $2, $2 / 5), pg_temp.add_history($1, $2 * 100, '0')";
        serve.sql.execute(rows, &[&id, &bench.size(1000, 200)]).await?;
        let revoked = use_and_revoke(&admin).await?;
        Ok(Self {
            id,
            admin,
            data_plane,
            revoked,
            grantee,
            replica: serve.replica(&bench.binary).await?,
        })
    }

    fn signal_replica(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.replica.pid().cast_signed()), signal)?)
    }

    async fn crowd(&self, url: &str) -> Result<()> {
        let post = |api: &Api, path, body: Value| api.request(Method::POST, path).json(&body);
        let get = |path| repeat(self.admin.request(Method::GET, path), 1);
        let ask = |length| {
            let question = json!({"subject": {"type": "user", "id": "u"}, "action": {"name": "match"},
                                  "resource": {"type": "file", "id": "f"}, "context": {"text": "a".repeat(length)}});
            repeat(post(&self.admin, "/access/v1/evaluation", question), 1)
        };
        let stalled = batch_request(&self.revoked, BODY_BYTES, &" ".repeat(BODY_BYTES - 1));
        let batch = events(16, BODY_BYTES / 16).to_string();
        let batch = batch_request(&self.data_plane, batch.len(), &batch);
        let grant = json!({"grantee": self.grantee, "definition_id": "shared"});
        // These fail whenever the tenant's share is in use.
        let rounds = async {
            loop {
                let _ = use_and_revoke(&self.admin).await;
                let version = json!({"name": "n", "spec": Uuid::now_v7()});
                let _ = self.admin.put("/v1/definitions/shared", &version).await;
                sleep(AGAIN / 10).await;
            }
        };
        tokio::select! {
            ended = ask(250_000) => ended,
            // The longest that is not refused.
            ended = ask(9000) => ended,
            ended = upload(url, &batch, 300) => ended,
            ended = stall(url, &stalled, 300) => ended,
            ended = stall(url, b"", 1100) => ended,
            ended = get("/v1/approvals?limit=1000") => ended,
            ended = get("/v1/instances?limit=1000") => ended,
            ended = get("/v1/audit/export") => ended,
            ended = repeat(post(&self.admin, "/v1/grants", grant), 1) => ended,
            ended = self.stop_replica_during_writes() => ended,
            ended = rounds => ended,
        }
    }

    /// Late enough that the locks which it holds are met while the quiet tenant is measured.
    async fn stop_replica_during_writes(&self) -> Result<()> {
        let mut there = self.data_plane.clone();
        there.url.clone_from(&self.replica.url);
        let write = async || -> Result<Infallible> {
            loop {
                let _ = there.post::<Value>("/v1/events", &events(1, 1)).await;
            }
        };
        let stop = async {
            sleep(LEAD).await;
            self.signal_replica(Signal::SIGSTOP)
        };
        tokio::try_join!(try_join_all((0..4).map(|_| write())), stop).map(drop)
    }
}

async fn use_and_revoke(admin: &Api) -> Result<Api> {
    let issued: Value = admin.post("/v1/credentials", &json!({"role": "member"})).await?;
    let mut api = admin.clone();
    api.token = Some(text(&issued["token"])?);
    api.get("/v1/identity").await?;
    let path = format!("/v1/credentials/{}", text(&issued["id"])?);
    admin.request(Method::DELETE, &path).send().await?.error_for_status()?;
    Ok(api)
}
