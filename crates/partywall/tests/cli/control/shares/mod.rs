//! One tenant against the rest, with no plan set. The caps are generous, and far below what each fault took.

mod connections;
mod growth;
mod memory;
mod policies;
mod replicas;
mod stored;
mod time;

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Client;

use crate::support::{Api, PATIENCE, Serve};

const QUICK: Duration = Duration::from_secs(20);

async fn quickly<T>(work: impl Future<Output = T>) -> T {
    let (started, output) = (Instant::now(), work.await);
    assert!(started.elapsed() < QUICK, "it took {:?}", started.elapsed());
    output
}

/// A superuser's connection that has the functions of `rows.sql`.
async fn bulk(serve: &Serve) -> Client {
    let sql = serve.sql().await;
    sql.batch_execute(include_str!("rows.sql")).await.unwrap();
    sql
}

async fn connect(api: &Api) -> TcpStream {
    TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap()
}

/// Sends the headers of a request whose body has `length` bytes, and none of those.
async fn announce(api: &Api, request: &str, length: usize) -> TcpStream {
    let (mut stream, token) = (connect(api).await, api.token.as_deref().unwrap_or("none"));
    let head = format!(
        "{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    tokio::time::timeout(PATIENCE, stream.read_exact(&mut start)).await.unwrap().unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
