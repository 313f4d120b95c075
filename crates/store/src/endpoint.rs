//! Where a PostgreSQL server is, who to be there, and how far to trust it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::config::Host;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use crate::lease::{self, Grant, Lease};
use crate::tls::{self, Mode};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// What Prisma and pgx put in a URL for their own pools.
const OF_OTHER_CLIENTS: &[&str] = &[
    "connection_limit",
    "pgbouncer",
    "pool_max_conns",
    "pool_min_conns",
    "pool_timeout",
    "schema",
    "socket_timeout",
    "statement_cache_size",
];

type Tls = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// Connects to a `postgres://` URL, as [`Endpoint::parse`] reads it.
pub async fn connect(url: &str) -> Result<Client> {
    Endpoint::parse(url)?.connect().await
}

/// A driver configuration with the TLS connector that goes with it. It displays without its password.
#[derive(Clone)]
pub struct Endpoint {
    config: Config,
    tls: MakeRustlsConnect,
    lease: Option<Arc<Lease>>,
    /// Keeps Vault's lease of this login from being revoked.
    grant: Option<Arc<Grant>>,
}

impl Endpoint {
    /// Reads a URL as libpq does.
    ///
    /// `sslmode` is `disable`, `allow`, `prefer` (the default), `require`, `verify-ca` or `verify-full`.
    /// `sslrootcert` is a PEM file, or `system`; without it the verifying modes use the system's roots.
    /// `sslcert` and `sslkey` give a client certificate. `PGUSER` and `PGPASSWORD` fill what the URL omits,
    /// and so do `PGHOST` and `PGPORT` where it names no host.
    ///
    /// The login can be leased instead. `credentials` names a JSON file with `username` and `password`, or
    /// a folder with two files of those names, and is read again for each checkout. `vault_url` and
    /// `vault_token_file` name a role of Vault's database engine; see also [`revoke_leases`](crate::revoke_leases).
    pub fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::Url("it must start with postgres:// or postgresql://".into()));
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        // Otherwise the driver would take a part of the password for the host, and we would display it.
        let after_scheme = address.split_once("://").map_or("", |(_, rest)| rest);
        if after_scheme.matches('@').count() > 1
            || query.split('=').next().is_some_and(|key| key.contains('@'))
        {
            return Err(Error::Url(
                "write `@` as %40 and `?` as %3F in the user name and password".into(),
            ));
        }

        let mut options = tls::Options::default();
        let mut lease = lease::Options::default();
        let mut kept = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let escaped = pair.replace('+', "%2B");
            let (key, value) =
                form_urlencoded::parse(escaped.as_bytes()).next().unwrap_or_default();
            match &*key {
                "sslmode" => options.mode = Some(Mode::parse(&value)?),
                "sslrootcert" => options.roots = Some(value.into_owned()),
                "sslcert" => options.certificate = Some(value.into_owned()),
                "sslkey" => options.key = Some(value.into_owned()),
                "credentials" => lease.file = Some(value.into_owned()),
                "vault_url" => lease.vault_url = Some(value.into_owned()),
                "vault_token_file" => lease.vault_token_file = Some(value.into_owned()),
                key if OF_OTHER_CLIENTS.contains(&key) => {}
                _ => kept.push(pair.replace('@', "%40")),
            }
        }
        let mut config: Config =
            format!("{address}?{}", kept.join("&")).parse().map_err(|error| {
                Error::Url(
                    std::error::Error::source(&error)
                        .map_or_else(|| "it is malformed".into(), ToString::to_string),
                )
            })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host(std::env::var("PGHOST").unwrap_or_else(|_| "localhost".into()));
        }
        if let ([], Ok(port)) = (config.get_ports(), std::env::var("PGPORT")) {
            config.port(port.parse().map_err(|_| Error::Url("PGPORT is not a port".into()))?);
        }
        if let (None, Ok(user)) = (config.get_user(), std::env::var("PGUSER")) {
            config.user(user);
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        // As in libpq, a Unix socket needs no TLS whatever the mode.
        let local = config.get_hostaddrs().is_empty()
            && config.get_hosts().iter().all(|it| matches!(it, Host::Unix(_)));
        config.ssl_mode(if local { Mode::Disable } else { options.mode() }.negotiation());
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("partywall");
        }
        Ok(Self { config, tls: options.connector()?, lease: Lease::new(lease)?, grant: None })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn tls(&self) -> MakeRustlsConnect {
        self.tls.clone()
    }

    /// The same server and database, as another user.
    #[must_use]
    pub fn with_login(mut self, user: &str, password: &str) -> Self {
        // The database's name defaults to the user's, and must not follow it.
        if let (None, Some(database)) =
            (self.config.get_dbname(), self.config.get_user().map(str::to_owned))
        {
            self.config.dbname(database);
        }
        self.config.user(user).password(password);
        (self.lease, self.grant) = (None, None);
        self
    }

    pub(crate) fn holding(self, grant: Grant) -> Self {
        Self { grant: Some(Arc::new(grant)), ..self }
    }

    /// The same server and database, with the login that its lease gives now.
    pub async fn leased(&self) -> Result<Self> {
        match &self.lease {
            Some(lease) => Ok(lease.renewed(self).await?.endpoint.clone()),
            None => Ok(self.clone()),
        }
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_deref()
    }

    /// Opens one connection, which a spawned task drives until the client is dropped.
    pub async fn connect(&self) -> Result<Client> {
        self.leased().await?.open().await
    }

    /// A client, and the connection that must be driven for it.
    pub(crate) async fn handshake(&self) -> Result<(Client, Connection<Socket, Tls>)> {
        // The driver's own time-out covers the socket only, and not a server that accepts and stays silent.
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let limit = each * u32::try_from(self.config.get_hosts().len().max(1)).unwrap_or(1);
        let connected = tokio::time::timeout(limit, self.config.connect(self.tls()))
            .await
            .map_err(|_| Error::TimedOut)?;
        connected.map_err(|source| self.unreachable(source))
    }

    pub(crate) async fn open(&self) -> Result<Client> {
        let (client, connection) = self.handshake().await?;
        let grant = self.grant.clone();
        tokio::spawn(async move {
            let _ended = connection.await;
            drop(grant);
        });
        Ok(client)
    }

    pub(crate) fn unreachable(&self, source: tokio_postgres::Error) -> Error {
        Error::Connect { endpoint: self.to_string(), source }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => {
                self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default()
            }
        };
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, "{user}{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn each_sslmode_is_understood() {
        for (mode, expected) in [
            ("disable", SslMode::Disable),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
        ] {
            let endpoint =
                Endpoint::parse(&format!("postgres://u@db/app?sslmode={mode}&application_name=a"))
                    .unwrap();
            assert_eq!(endpoint.config().get_ssl_mode(), expected);
            assert_eq!(endpoint.config().get_application_name(), Some("a"));
        }
    }

    #[test]
    fn no_message_shows_the_password() {
        assert_eq!(
            Endpoint::parse("postgres://u:hunter2@db:6432/app").unwrap().to_string(),
            "u@db:6432/app"
        );
        for url in [
            "postgres://u:hunter2@db:port/app",
            "postgres://u:x@hunter2@db/app",
            "postgres://u:x?hunter2@db/app",
            "mysql://u:hunter2@db/app",
            "postgres://u:hunter2@db/app?sslmode=maybe",
            "postgres://u:hunter2@db/app?sslmode=verify-full&sslrootcert=/no/such/file",
        ] {
            let error = Endpoint::parse(url).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
