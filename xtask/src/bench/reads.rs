//! Reads of one-task graphs. They are sent as prepared bytes, so that the client costs about as little as pgbench's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::cpu::Meter;
use super::harness::{Bench, Sample};
use super::work;
use crate::planes::{Api, Postgres, Serve};

/// Requests under way at once, on each side of each comparison of reads.
pub(super) const CLIENTS: usize = 16;

/// A request for each stored graph, with its tenant's token.
#[derive(Clone, Default)]
pub(super) struct Reads {
    address: String,
    requests: Arc<Vec<Vec<u8>>>,
    is_refused: bool,
}

impl Reads {
    pub(super) fn add(&mut self, reader: &Api, graphs: &[String]) {
        reader.url.trim_start_matches("http://").clone_into(&mut self.address);
        let (host, token) = (&self.address, reader.bearer());
        Arc::make_mut(&mut self.requests).extend(graphs.iter().map(|id| {
            format!("GET /v1/task-graphs/{id} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n").into()
        }));
    }

    /// Creates tenants that have `graphs` between them.
    pub(super) async fn of_new_tenants(
        serve: &Serve,
        tenants: usize,
        graphs: usize,
    ) -> Result<Self> {
        let furnish = async |_| {
            let member = serve.credential(&serve.tenant().await?, "member").await?;
            anyhow::Ok((work::submit(&member, graphs / tenants).await?, member))
        };
        let mut furnished = stream::iter(0..tenants).map(furnish).buffer_unordered(4);
        let mut reads = Self::default();
        while let Some((graphs, member)) = furnished.try_next().await? {
            reads.add(&member, &graphs);
        }
        serve.settle().await?;
        Ok(reads)
    }

    /// The usual size: ten tenants with 10,000 graphs in all.
    pub(super) async fn usual(bench: &Bench, serve: &Serve) -> Result<Self> {
        Self::of_new_tenants(serve, 10, bench.size(10_000, 300)).await
    }

    /// A request with no token, which is answered without the database.
    pub(super) fn refused(&self) -> Self {
        let request = format!("GET /v1/task-graphs HTTP/1.1\r\nHost: {}\r\n\r\n", self.address);
        Self { requests: Arc::new(vec![request.into()]), is_refused: true, ..self.clone() }
    }

    pub(super) async fn connect(&self) -> Result<Reader<'_>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let random = fastrand::Rng::new();
        Ok(Reader { reads: self, stream: BufReader::new(stream), buffer: Vec::new(), random })
    }

    /// Reads graphs at random for `time`, as fast as they are answered.
    pub(super) async fn rate(
        &self,
        postgres: &Postgres,
        serve: &Serve,
        time: Duration,
    ) -> Result<Sample> {
        let (meter, end) = (Meter::of_plane(postgres, serve), Instant::now() + time);
        let client = async |_| {
            let (mut reader, mut count) = (self.connect().await?, 0);
            while Instant::now() < end {
                reader.read().await?;
                count += 1;
            }
            anyhow::Ok(count)
        };
        let counts = try_join_all((0..CLIENTS).map(client)).await?;
        Ok(meter.rate(counts.iter().sum()))
    }
}

/// One connection, kept alive.
pub(super) struct Reader<'a> {
    reads: &'a Reads,
    stream: BufReader<TcpStream>,
    buffer: Vec<u8>,
    random: fastrand::Rng,
}

impl Reader<'_> {
    pub(super) async fn read(&mut self) -> Result<()> {
        let status = self.try_read().await?;
        let expected = if self.reads.is_refused { 401 } else { 200 };
        ensure!(
            status == expected,
            "a read got {status}: {}",
            String::from_utf8_lossy(&self.buffer)
        );
        Ok(())
    }

    /// Gives the answer's status.
    pub(super) async fn try_read(&mut self) -> Result<u16> {
        let request =
            self.random.choice(self.reads.requests.iter()).context("there is no graph")?;
        self.stream.write_all(request).await?;
        let (mut status, mut length) = (None, None);
        loop {
            self.buffer.clear();
            self.stream.read_until(b'\n', &mut self.buffer).await?;
            let line = std::str::from_utf8(&self.buffer)?.trim_end();
            if let Some(rest) = line.strip_prefix("HTTP/1.1 ") {
                status = rest.get(..3).and_then(|code| code.parse().ok());
            } else if let Some(rest) = line.strip_prefix("content-length: ") {
                length = rest.parse().ok();
            } else if line.is_empty() {
                break;
            }
        }
        let (status, length) = status.zip(length).context("an answer has no status or length")?;
        self.buffer.resize(length, 0);
        self.stream.read_exact(&mut self.buffer).await?;
        Ok(status)
    }
}
