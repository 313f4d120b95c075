//! Accepting connections, and serving each until it is overdue.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use partywall_tenancy::limits::HEADER_BYTES;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Connections;
use crate::bodies::{Arriving, Leaving};
use crate::connections::{Open, Peer};

/// How long requests under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// Of HTTP/2, for each connection: requests at once, and bytes that may arrive before they are asked for.
const STREAMS: u32 = 100;
const WINDOW_BYTES: u32 = 256 << 10;

/// A socket that is bound early, so that a taken port is reported at once, and served when all is ready.
pub struct Listener {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
    connections: Connections,
}

impl Listener {
    pub async fn bind(
        address: &str,
        tls: Option<RustlsConfig>,
        connections: &Connections,
    ) -> io::Result<Self> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in lookup_host(address).await? {
            socket = socket.or_else(|_: io::Error| listen(address));
        }
        Ok(Self { socket: socket?, tls, connections: connections.clone() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves until `stopping`, and then lets requests under way finish.
    pub async fn serve(self, router: Router, stopping: CancellationToken) {
        crate::allocator::return_large_blocks();
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(HEADER_BYTES);
        http.http2()
            .max_concurrent_streams(STREAMS)
            .max_header_list_size(HEADER_BYTES as u32)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES / 4);
        let site = Arc::new(Site {
            http,
            // Builds the routes once, and not for each request.
            routes: TowerToHyperService::new(router.with_state(())),
            tls: self.tls.clone().map(RustlsAcceptor::new),
            stopping: stopping.clone(),
        });
        let tasks = TaskTracker::new();
        while let Some((stream, open)) = stopping.run_until_cancelled(self.accept()).await {
            tasks.spawn(Arc::clone(&site).serve(stream, open));
        }
        drop(self);
        tasks.close();
        let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
    }

    async fn accept(&self) -> (TcpStream, Open) {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => return (stream, self.connections.admit().await),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

struct Site {
    http: Builder<TokioExecutor>,
    routes: TowerToHyperService<Router>,
    tls: Option<RustlsAcceptor>,
    stopping: CancellationToken,
}

impl Site {
    async fn serve(self: Arc<Self>, stream: TcpStream, open: Open) {
        let serving = async {
            stream.set_nodelay(true).ok()?;
            match &self.tls {
                Some(tls) => {
                    let handshake = self.stopping.run_until_cancelled(tls.accept(stream, ()));
                    Box::pin(self.speak(handshake.await?.ok()?.0, &open.peer)).await
                }
                None => Box::pin(self.speak(stream, &open.peer)).await,
            }
        };
        tokio::select! {
            _ = serving => {}
            () = open.peer.overdue() => {}
        }
    }

    /// An error here is the caller's to notice, so it is not kept.
    async fn speak(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: &Arc<Peer>,
    ) -> Option<()> {
        let (routes, peer) = (self.routes.clone(), Arc::clone(peer));
        let service = service_fn(move |request: Request<Incoming>| {
            let (handling, peer) = (peer.handling(), Arc::clone(&peer));
            let answer = routes.call(request.map(|body| Arriving::new(body, Arc::clone(&peer))));
            async move {
                let _handling = handling;
                Ok::<_, Infallible>(Leaving::of(answer.await?, peer))
            }
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = &mut connection => return ended.ok(),
            () = self.stopping.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }
}
