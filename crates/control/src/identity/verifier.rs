//! From a token to a principal. An outside issuer is trusted only for the tenant that it is bound to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moka::future::Cache;
use partywall_store::{Issuer, KeyRing, Param, Principal, Row, TenantPool, TokenError};
use partywall_tenancy::{Payload, Renewed, TenantId, TenantKey};
use tokio::sync::Semaphore;

use super::Keys;
use crate::http::outbound;
use crate::record::{Record, column, record};
use crate::{Error, Result};

/// How long an issuer's fetched keys are used, and so how long one that it withdrew still verifies.
const FETCHED_KEYS: Duration = Duration::from_secs(300);
/// How often a token with an unknown key may make us fetch again.
const REFETCH: Duration = Duration::from_secs(2);
const FETCH_TIME: Duration = Duration::from_secs(5);

/// The `aud` claim of the console's cookies, which keeps them from serving as tokens of the API.
pub(crate) const SESSION_AUDIENCE: &str = "partywall-console";

/// What an ID token must say, to be the answer to one sign-in.
#[derive(Clone, Copy)]
pub(crate) struct IdToken<'a> {
    pub(crate) client_id: &'a str,
    pub(crate) nonce: &'a str,
}

/// A principal, with what its verification rests on.
pub(crate) struct Verified {
    pub(crate) principal: Principal,
    basis: Basis,
}

impl Verified {
    /// The control plane itself, at work for one tenant under the name `subject`.
    pub(crate) fn of_own_work(keys: &Keys, tenant: TenantId, subject: &str) -> Self {
        Self { principal: keys.current().act_for(tenant, subject), basis: Basis::OwnWork }
    }

    pub(crate) fn is_own_work(&self) -> bool {
        matches!(self.basis, Basis::OwnWork)
    }

    /// Of the token, if that is kept.
    pub(crate) fn kept_bytes(&self) -> usize {
        match &self.basis {
            Basis::OurKeys(_) | Basis::OwnWork => 0,
            Basis::TheirKeys { token, .. } => token.len(),
        }
    }
}

enum Basis {
    /// There is no token.
    OwnWork,
    OurKeys(Arc<KeyRing>),
    /// The token is kept to be verified again whenever the tenant's issuers may have changed.
    TheirKeys {
        token: Box<str>,
        grace_seconds: u32,
        read_at: Instant,
    },
}

#[derive(Clone)]
struct Fetched {
    at: Instant,
    /// A failure is kept too, so that an issuer that is down is not dialled for every request.
    keys: Option<Arc<str>>,
}

pub(crate) struct Verifier {
    keys: Arc<Keys>,
    fetched: Cache<TenantKey<String>, Fetched>,
    /// Anybody can send a token that names a tenant, so such look-ups get few connections, and not the tenant's.
    unverified: Semaphore,
}

record! {
    Binding {
        audience: String,
        jwks_url: Option<String>,
        jwks: Option<Payload>,
    }
}

impl Verifier {
    pub(crate) fn new(keys: Arc<Keys>) -> Self {
        let fetched = Cache::builder().max_capacity(10_000).time_to_live(FETCHED_KEYS).build();
        Self { keys, fetched, unverified: Semaphore::new(2) }
    }

    pub(crate) async fn verify(&self, pool: &TenantPool, token: &str) -> Result<Verified> {
        self.verify_with_grace(pool, token, 0).await
    }

    pub(crate) async fn verify_to_renew(&self, pool: &TenantPool, token: &str) -> Result<Verified> {
        if Issuer::named_by(token)?.0 != KeyRing::ISSUER {
            return Err(TokenError::Untrusted.into());
        }
        self.verify_with_grace(pool, token, Renewed::GRACE_DAYS * 24 * 3600).await
    }

    async fn verify_with_grace(
        &self,
        pool: &TenantPool,
        token: &str,
        grace_seconds: u32,
    ) -> Result<Verified> {
        let (issuer, tenant) = Issuer::named_by(token)?;
        if issuer != KeyRing::ISSUER {
            return self.verify_theirs(pool, token, &issuer, tenant, None).await;
        }
        match self.verify_ours(token, grace_seconds) {
            Err(TokenError::Untrusted) => {
                self.verify_carried(pool, token, tenant, grace_seconds).await
            }
            verified => Ok(verified?),
        }
    }

    /// A cookie of the console. We signed it, and it names the issuer that its bearer signed in at.
    pub(crate) fn verify_session(&self, cookie: &str) -> Result<Verified> {
        let (issuer, _) = Issuer::named_by(cookie)?;
        let ring = self.keys.latest();
        let ours = Issuer::new(&issuer, SESSION_AUDIENCE, &ring.jwks().to_string())?;
        Ok(Verified { principal: ours.verify(cookie)?, basis: Basis::OurKeys(ring) })
    }

    pub(crate) async fn verify_id_token(
        &self,
        pool: &TenantPool,
        token: &str,
        (issuer, tenant): (&str, TenantId),
        expected: IdToken<'_>,
    ) -> Result<Principal> {
        Ok(self.verify_theirs(pool, token, issuer, tenant, Some(expected)).await?.principal)
    }

    /// Reads what it takes to verify somebody who so far only claims to be of `tenant`.
    pub(crate) async fn look_up(
        &self,
        pool: &TenantPool,
        tenant: &TenantId,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        let turn = tokio::time::timeout(FETCH_TIME, self.unverified.acquire()).await;
        let _turn =
            turn.map_err(|_| Error::unavailable("too many tokens are waiting to be verified"))?;
        let verifier = self.keys.current().act_for(tenant.clone(), "verifier");
        Ok(pool.query(&verifier, sql, params).await?.rows)
    }

    /// Whether an earlier verification can stand for a new one.
    pub(crate) fn still_trusts(&self, verified: &Verified) -> bool {
        verified.principal.expires_at() > Timestamp::now().as_second()
            && match &verified.basis {
                Basis::OwnWork => false,
                Basis::OurKeys(ring) => Arc::ptr_eq(ring, &self.keys.current()),
                Basis::TheirKeys { read_at, .. } => read_at.elapsed() < FETCHED_KEYS,
            }
    }

    /// Fails if an outside issuer's token no longer verifies with what the database now says.
    pub(crate) async fn confirm(&self, pool: &TenantPool, verified: &Verified) -> Result<()> {
        match &verified.basis {
            Basis::OurKeys(_) | Basis::OwnWork => Ok(()),
            Basis::TheirKeys { token, grace_seconds, .. } => {
                self.verify_with_grace(pool, token, *grace_seconds).await.map(drop)
            }
        }
    }

    fn verify_ours(&self, token: &str, grace_seconds: u32) -> Result<Verified, TokenError> {
        let with = |ring: Arc<KeyRing>| {
            let principal = ring.issuer().verify_with_grace(token, grace_seconds)?;
            Ok::<_, TokenError>(Verified { principal, basis: Basis::OurKeys(ring) })
        };
        match with(self.keys.current()) {
            Err(TokenError::Untrusted) => with(self.keys.latest()),
            verified => verified,
        }
    }

    /// A token of a cell that the tenant has just left, whose public keys came with it.
    async fn verify_carried(
        &self,
        pool: &TenantPool,
        token: &str,
        tenant: TenantId,
        grace_seconds: u32,
    ) -> Result<Verified> {
        const SQL: &str = "
            SELECT json_build_object('keys', coalesce(json_agg(key), '[]'))::text AS jwks
            FROM identity.carried_keys WHERE tenant_id = $1 AND expires_at > now()";
        let (read_at, rows) = (Instant::now(), self.look_up(pool, &tenant, SQL, &[]).await?);
        let jwks: String = column(rows.first().ok_or(TokenError::Untrusted)?, "jwks")?;
        let carried = Issuer::new(KeyRing::ISSUER, KeyRing::AUDIENCE, &jwks)
            .map_err(|_| TokenError::Untrusted)?;
        let principal = carried.only_for(tenant).verify_with_grace(token, grace_seconds)?;
        Ok(Verified {
            principal,
            basis: Basis::TheirKeys { token: token.into(), grace_seconds, read_at },
        })
    }

    async fn verify_theirs(
        &self,
        pool: &TenantPool,
        token: &str,
        issuer: &str,
        tenant: TenantId,
        id_token: Option<IdToken<'_>>,
    ) -> Result<Verified> {
        const SQL: &str = "SELECT audience, jwks_url, jwks FROM identity.issuers WHERE tenant_id = $1 AND issuer = $2";
        let rows = self.look_up(pool, &tenant, SQL, &[&issuer]).await?;
        // An unknown tenant, an unbound issuer and a wrong key all get the same answer.
        let binding = Binding::all(&rows)?.pop().ok_or(TokenError::Untrusted)?;
        let with = |jwks: &str, read_at| {
            let audience = id_token.map_or(&*binding.audience, |it| it.client_id);
            let trusted = Issuer::new(issuer, audience, jwks).map_err(|_| TokenError::Untrusted)?;
            let trusted = trusted.only_for(tenant.clone());
            let principal = match id_token {
                Some(expected) => trusted.verify_id_token(token, expected.nonce)?,
                None => trusted.verify(token)?,
            };
            Ok::<_, TokenError>(Verified {
                principal,
                basis: Basis::TheirKeys { token: token.into(), grace_seconds: 0, read_at },
            })
        };
        let Some(url) = &binding.jwks_url else {
            return Ok(with(
                binding.jwks.as_ref().ok_or(TokenError::Untrusted)?.as_str(),
                Instant::now(),
            )?);
        };
        let key = tenant.key(url.clone());
        let known = self.fetched.get_with(key.clone(), fetch(url)).await;
        let fetched = match known.keys.as_ref().map(|keys| with(keys, known.at)) {
            None | Some(Err(TokenError::Untrusted)) => self.refetch(key, url).await,
            Some(verified) => return Ok(verified?),
        };
        let keys = fetched
            .keys
            .ok_or_else(|| Error::unavailable("the issuer's keys cannot be fetched"))?;
        Ok(with(&keys, fetched.at)?)
    }

    async fn refetch(&self, key: TenantKey<String>, url: &str) -> Fetched {
        let entry = self
            .fetched
            .entry(key)
            .or_insert_with_if(fetch(url), |known| known.at.elapsed() > REFETCH);
        entry.await.into_value()
    }
}

/// The operator chose this address. No tenant can.
async fn fetch(url: &str) -> Fetched {
    let text =
        async { outbound::text(outbound::client(&url.parse()?, FETCH_TIME)?.get(url)).await };
    let keys =
        text.await.inspect_err(|error| tracing::warn!("cannot fetch an issuer's keys: {error:#}"));
    Fetched { at: Instant::now(), keys: keys.ok().map(Arc::from) }
}
