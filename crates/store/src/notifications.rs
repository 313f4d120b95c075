//! A connection that only listens. It runs no query, so it needs no tenant.

use std::future::{pending, poll_fn};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client};

use crate::{Endpoint, Error, Result};

const ANSWER: Duration = Duration::from_secs(10);
const WATCH_LEASE: Duration = Duration::from_millis(250);

/// What `NOTIFY` sends. Behind a pooler in transaction mode, listening succeeds and nothing arrives.
pub struct Notifications {
    client: Client,
    payloads: mpsc::UnboundedReceiver<String>,
}

impl Notifications {
    /// A leased login's connection ends when that login expires or is replaced.
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let login = match endpoint.lease() {
            Some(lease) => Some(lease.current(endpoint).await?),
            None => None,
        };
        let (client, mut connection) =
            login.as_ref().map_or(endpoint, |login| &login.endpoint).handshake().await?;
        let (endpoint, (sender, payloads)) = (endpoint.clone(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            let forward = async {
                while let Some(Ok(message)) = poll_fn(|it| connection.poll_message(it)).await {
                    if let AsyncMessage::Notification(it) = message {
                        let _ = sender.send(it.payload().to_owned());
                    }
                }
            };
            let replaced = async {
                let Some((lease, login)) = endpoint.lease().zip(login) else {
                    return pending().await;
                };
                while lease.holds(&login) {
                    sleep(WATCH_LEASE).await;
                }
            };
            tokio::select! { () = forward => {}, () = replaced => {}, () = sender.closed() => {} }
        });
        Ok(Self { client, payloads })
    }

    pub async fn listen(&self, channel: &str) -> Result<()> {
        let sql = format!("LISTEN \"{}\"", channel.replace('"', "\"\""));
        Ok(timeout(ANSWER, self.client.batch_execute(&sql))
            .await
            .map_err(|_| Error::TimedOut)??)
    }

    /// The next payload on any of its channels, or nothing once the connection has ended.
    pub async fn receive(&mut self) -> Option<String> {
        self.payloads.recv().await
    }
}
