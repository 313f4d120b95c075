//! The sockets, which are bound before the database is opened.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use partywall_listener::{Connections, Listener};

use super::Config;

pub(super) struct Sockets {
    pub(super) tenants: Socket,
    /// The operator's API for commands on this machine.
    pub(super) commands: Socket,
    pub(super) operator: Option<Socket>,
    /// How many connections they can have open between them.
    pub(super) capacity: usize,
}

impl Sockets {
    pub(super) async fn bind(config: &Config) -> Result<Self> {
        let tls = match config.tls_cert.as_ref().zip(config.tls_key.as_ref()) {
            Some((certificate, key)) => {
                Some(RustlsConfig::from_pem_file(certificate, key).await.with_context(|| {
                    format!(
                        "cannot use the certificate {} with the key {}",
                        certificate.display(),
                        key.display()
                    )
                })?)
            }
            None => None,
        };
        let connections = Connections::within_file_limit()?;
        Ok(Self {
            tenants: Socket::bind(&config.listen, tls.clone(), &connections).await?,
            operator: match &config.operator_listen {
                Some(address) => Some(Socket::bind(address, tls, &connections).await?),
                None => None,
            },
            commands: Socket::bind("127.0.0.1:0", None, &connections).await?,
            capacity: connections.capacity(),
        })
    }
}

pub(super) struct Socket {
    pub(super) listener: Listener,
    /// How a program on this machine reaches it.
    pub(super) url: String,
}

impl Socket {
    async fn bind(
        address: &str,
        tls: Option<RustlsConfig>,
        connections: &Connections,
    ) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listener = Listener::bind(address, tls, connections).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        let mut bound = listener.address()?;
        if scheme == "http" && !bound.ip().is_loopback() {
            tracing::warn!(
                "{bound} serves plain HTTP; give --tls-cert, or put a TLS proxy in front of it"
            );
        }
        if bound.ip().is_unspecified() {
            bound.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(Self { url: format!("{scheme}://{bound}"), listener })
    }
}
