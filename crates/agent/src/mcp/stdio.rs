//! One client, on our standard input and output.

use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::body::Bytes;
use partywall_tenancy::limits::BODY_BYTES;
use tokio::io::{AsyncBufRead, AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::Gate;
use super::lines::read_message;
use super::message::Message;
use super::server::Audience;
use super::session::Session;

/// How long the server gets to finish what it has, once the client's input has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(10);

impl Gate {
    /// Serves until the client leaves or `stop`. If the server ends, so does the gate, and its client starts both again.
    pub async fn serve_stdio(self: Arc<Self>, stop: impl Future<Output = ()>) -> Result<()> {
        let (session, (outlet, messages)) =
            (Session::open(&self, Audience::OneClient)?, mpsc::channel(256));
        session.server.listen(outlet.clone());
        let writing = tokio::spawn(write(messages));
        let serving = async {
            let mut input = input();
            while let Ok(Some(read)) = read_message(&mut input, BODY_BYTES).await {
                match read {
                    Ok(message) => session.receive(message, outlet.clone()).await,
                    Err(malformed) => drop(outlet.send(malformed.response()).await),
                }
            }
            session.closing.cancel();
            let _ = timeout(LAST_ANSWERS, async {
                while !session.is_idle() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            })
            .await;
        };
        let has_server = tokio::select! {
            () = serving => true,
            () = stop => true,
            () = outlet.closed() => true,
            Ok(()) = output_closed() => true,
            () = session.server.ended.cancelled() => false,
        };
        session.close().await;
        self.finish_reports().await;
        drop(outlet);
        let _ = timeout(Duration::from_secs(1), writing).await;
        ensure!(has_server, "{}", session.server.end_reason());
        Ok(())
    }
}

/// Read on a thread of its own, since the runtime would not stop while one of its own waits for input.
fn input() -> impl AsyncBufRead + Unpin {
    let (sender, mut chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Ok(chunk @ [_, ..]) = input.fill_buf() {
            let chunk = Bytes::copy_from_slice(chunk);
            input.consume(chunk.len());
            if sender.blocking_send(io::Result::Ok(chunk)).is_err() {
                return;
            }
        }
    });
    StreamReader::new(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
}

async fn write(mut messages: mpsc::Receiver<Message>) -> io::Result<()> {
    let mut output = tokio::io::stdout();
    while let Some(message) = messages.recv().await {
        output.write_all((message.to_line() + "\n").as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}

/// A client that has closed our output is gone, also while there is nothing to write. It fails for a file.
async fn output_closed() -> io::Result<()> {
    // It is only watched, so it may be a socket and may block.
    let output = pipe::Sender::from_owned_fd_unchecked(io::stdout().as_fd().try_clone_to_owned()?)?;
    while !output.ready(Interest::WRITABLE).await?.is_write_closed() {
        let _ = output.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}
