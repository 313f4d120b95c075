//! Short-lived database logins, rotated overlap-first: the next one must connect before the last is let go.

mod source;
mod vault;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::source::Options;
use self::source::{Secret, Source, read_secret};
pub(crate) use self::vault::Grant;
use self::vault::Vault;
pub use self::vault::revoke_leases;
use crate::{Endpoint, Error, Result};

/// How long after a failure the source is asked again.
const RETRY: Duration = Duration::from_millis(500);

/// How long the first login that the server refuses is tried, as a standby may not know it yet. Each next one has twice as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Lease {
    source: Source,
    held: Mutex<Option<Arc<Login>>>,
    /// Held while a login is being replaced.
    turn: tokio::sync::Mutex<Attempts>,
}

/// What has happened since a login last connected.
#[derive(Default)]
struct Attempts {
    failure: Option<(Instant, String)>,
    /// Vault's last login, which is tried again. Each new one would be another role in the database.
    waiting: Option<Offer>,
    /// How many were given up because the server refused them.
    refused: u32,
}

/// A login that has not connected yet.
#[derive(Clone)]
struct Offer {
    endpoint: Endpoint,
    secret: Secret,
    taken_at: Instant,
    leased_for: Option<Duration>,
}

/// A login that has connected.
pub(crate) struct Login {
    pub(crate) endpoint: Endpoint,
    secret: Secret,
    renew_at: Option<Instant>,
    expires_at: Option<Instant>,
    refused: AtomicBool,
}

impl Login {
    pub(crate) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Instant::now())
    }

    /// Notes that the server no longer takes it, as after an early revocation.
    pub(crate) fn refuse(&self) {
        self.refused.store(true, Ordering::Relaxed);
    }

    fn is_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}

impl Lease {
    pub(crate) fn new(options: Options) -> Result<Option<Arc<Self>>> {
        Ok(options.source()?.map(|source| {
            Arc::new(Self { source, held: Mutex::default(), turn: Default::default() })
        }))
    }

    /// The login to use now at `server`. It waits for Vault only when it holds none that works.
    pub(crate) async fn current(&self, server: &Endpoint) -> Result<Arc<Login>> {
        self.held_while(server, |login| self.is_offered(login)).await
    }

    /// Like [`current`](Self::current), and also replaces a login that is half spent.
    pub(crate) async fn renewed(&self, server: &Endpoint) -> Result<Arc<Login>> {
        let fresh = |login: &Login| login.renew_at.is_none_or(|due| Instant::now() < due);
        self.held_while(server, |login| fresh(login) && self.is_offered(login)).await
    }

    /// Whether this login has neither expired nor been replaced.
    pub(crate) fn holds(&self, login: &Arc<Login>) -> bool {
        !login.has_expired() && self.held.lock().as_ref().is_some_and(|it| Arc::ptr_eq(it, login))
    }

    fn is_offered(&self, login: &Login) -> bool {
        match &self.source {
            Source::File(path) => read_secret(path).is_ok_and(|secret| secret == login.secret),
            Source::Vault(_) => true,
        }
    }

    async fn held_while(
        &self,
        server: &Endpoint,
        keep: impl Fn(&Login) -> bool,
    ) -> Result<Arc<Login>> {
        let unexpired = || self.held.lock().clone().filter(|login| !login.has_expired());
        let kept = || unexpired().filter(|login| !login.is_refused() && keep(login));
        if let Some(login) = kept() {
            return Ok(login);
        }
        let mut attempts = self.turn.lock().await;
        if let Some(login) = kept() {
            return Ok(login);
        }
        let reason = match &attempts.failure {
            Some((at, reason)) if at.elapsed() < RETRY => reason.clone(),
            _ => match self.obtain(server, &mut attempts).await {
                Ok(login) => {
                    *attempts = Attempts::default();
                    return Ok(Arc::clone(self.held.lock().insert(Arc::new(login))));
                }
                Err(error) => {
                    let reason = reason(error);
                    if attempts.failure.as_ref().is_none_or(|(_, last)| *last != reason) {
                        tracing::warn!("cannot take a new database login: {reason}");
                    }
                    attempts.failure.insert((Instant::now(), reason)).1.clone()
                }
            },
        };
        unexpired().ok_or(Error::Lease(reason))
    }

    async fn obtain(&self, server: &Endpoint, attempts: &mut Attempts) -> Result<Login> {
        match &self.source {
            Source::File(path) => Offer::new(server, read_secret(path)?).connect().await,
            Source::Vault(vault) => attempts.try_vault(vault, server).await,
        }
    }
}

impl Attempts {
    async fn try_vault(&mut self, vault: &Arc<Vault>, server: &Endpoint) -> Result<Login> {
        let is_young =
            |it: &Offer| it.leased_for.is_some_and(|time| it.taken_at.elapsed() < time / 2);
        let offer = match self.waiting.take().filter(is_young) {
            Some(offer) => offer,
            None => {
                let taken_at = Instant::now();
                let (secret, time, grant) = vault.lease().await?;
                let Offer { endpoint, secret, .. } = Offer::new(server, secret);
                Offer {
                    endpoint: endpoint.holding(grant),
                    secret,
                    taken_at,
                    leased_for: Some(time),
                }
            }
        };
        let patience = FIRST_PATIENCE.saturating_mul(2_u32.saturating_pow(self.refused));
        let is_last_try = offer.taken_at.elapsed() > patience;
        let tried = self.waiting.insert(offer).clone().connect().await;
        if is_last_try && tried.as_ref().is_err_and(is_refusal) {
            (self.waiting, self.refused) = (None, self.refused + 1);
        }
        tried
    }
}

impl Offer {
    fn new(server: &Endpoint, secret: Secret) -> Self {
        let endpoint = server.clone().with_login(&secret.username, &secret.password);
        Self { endpoint, secret, taken_at: Instant::now(), leased_for: None }
    }

    async fn connect(self) -> Result<Login> {
        const MILLISECONDS_LEFT: &str = "
            SELECT (SELECT (extract(epoch FROM rolvaliduntil - now()) * 1000)::bigint
                    FROM pg_roles WHERE rolname = session_user AND isfinite(rolvaliduntil))";
        let (Self { endpoint, secret, taken_at, leased_for }, asked_at) = (self, Instant::now());
        let left: Option<i64> =
            endpoint.open().await?.query_typed_one(MILLISECONDS_LEFT, &[]).await?.try_get(0)?;
        let valid_until =
            left.map(|left| asked_at + Duration::from_millis(left.max(0).unsigned_abs()));
        let login = Login {
            endpoint,
            secret,
            renew_at: leased_for.map(|time| taken_at + time / 2),
            expires_at: leased_for.map(|time| taken_at + time).into_iter().chain(valid_until).min(),
            refused: AtomicBool::new(false),
        };
        if login.has_expired() {
            return Err(Error::Lease(format!("the login of {} has expired", login.endpoint)));
        }
        Ok(login)
    }
}

/// Whether the fault is the login's, so that another might work.
fn is_refusal(error: &Error) -> bool {
    match error {
        Error::Connect { source, .. } => {
            source.code().is_some_and(|it| it.code().starts_with("28"))
        }
        other => matches!(other, Error::Lease(_)),
    }
}

fn reason(error: Error) -> String {
    match error {
        Error::Lease(reason) => reason,
        Error::Connect { ref source, .. } => {
            format!("{error}: {}", source.as_db_error().map_or("no answer", |it| it.message()))
        }
        other => other.to_string(),
    }
}
