//! The one enforcement point. A service gets to the database by naming an action to its [`Caller`].

pub(crate) mod account;
mod action;
mod lane;
mod long_poll;
mod mark;
mod pace;
mod profile;
mod session;
mod work;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use partywall_store::{Issuer, Param, Row, TenantPool};
use partywall_tenancy::{TenantId, Verdict};
use uuid::Uuid;

pub(crate) use self::action::{Action, Mark};
pub(crate) use self::lane::{Lane, Lanes};
pub(crate) use self::pace::{Pace, Traffic};
use self::profile::CallerKey;
pub(crate) use self::profile::{Profile, Profiles, REVISION, Unparsed, new_revision, revise};
pub(crate) use self::work::Work;
use crate::audit::Entry;
use crate::http::extract::bearer;
use crate::http::observe::RequestId;
use crate::identity::Verified;
use crate::plane::Plane;
use crate::policy::{Question, Ruling};
use crate::record::digest;
use crate::{Error, Page, Result};

/// Whoever sent a request, with a verified token.
#[derive(Clone)]
pub(crate) struct Caller {
    plane: Plane,
    verified: Arc<Verified>,
    key: CallerKey,
    lane: Arc<Lane>,
    request_id: Option<Uuid>,
}

impl FromRequestParts<Plane> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, plane: &Plane) -> Result<Self> {
        let (token, request) = (bearer(&parts.headers)?, parts.extensions.get().copied());
        let caller = Self::authenticate(plane, token, request).await?;
        // Before a body is waited for, so that a revoked token holds nothing of its tenant's share.
        if !parts.method.is_safe() && caller.known().is_none() {
            caller.look_up().await?;
        }
        Ok(caller)
    }
}

#[derive(Clone, Copy)]
enum Select {
    Rows(&'static str),
    Page(&'static str),
}

/// A decision that allowed an action.
struct Permit {
    profile: Arc<Profile>,
    reason: String,
    /// Whether the profile was read for this decision, and so needs no confirming.
    live: bool,
}

impl Caller {
    pub(crate) async fn authenticate(
        plane: &Plane,
        token: &str,
        request: Option<RequestId>,
    ) -> Result<Self> {
        // The tenant is not verified yet, but only a token that was verified before has an entry under its digest.
        let tenant = Issuer::named_by(token)?.1;
        let key = tenant.key(digest(token.as_bytes()));
        let known = plane.profiles.of(&key, &tenant);
        let verified = match &known {
            Some(known) if plane.verifier.still_trusts(&known.verified) => {
                Arc::clone(&known.verified)
            }
            _ => {
                plane.profiles.forget(&key);
                Arc::new(plane.verifier.verify(&plane.pool, token).await?)
            }
        };
        Self::enter(plane, verified, key, known.as_deref(), request).await
    }

    /// Takes a token that has expired too. Only renewal may use such a caller.
    pub(crate) async fn authenticate_to_renew(
        plane: &Plane,
        token: &str,
        request: Option<RequestId>,
    ) -> Result<Self> {
        let verified = Arc::new(plane.verifier.verify_to_renew(&plane.pool, token).await?);
        let key = verified.principal.tenant().key(digest(token.as_bytes()));
        Self::enter(plane, verified, key, None, request).await
    }

    /// For what no request asks for. It has a member's rights, under the tenant's policies, plan and share.
    pub(crate) async fn for_own_work(
        plane: &Plane,
        tenant: &TenantId,
        subject: &str,
    ) -> Result<Self> {
        let verified = Arc::new(Verified::of_own_work(&plane.keys, tenant.clone(), subject));
        Self::enter(plane, verified, tenant.key(rand::random()), None, None).await
    }

    async fn enter(
        plane: &Plane,
        verified: Arc<Verified>,
        key: CallerKey,
        known: Option<&Profile>,
        request: Option<RequestId>,
    ) -> Result<Self> {
        tracing::Span::current().record("tenant_id", verified.principal.tenant().as_str());
        let lane = plane
            .lanes
            .of(verified.principal.tenant(), known.map(|it| &it.tenant.entitlement.limits));
        let place = lane.enter().await?;
        let request_id = request.map(|id| id.0);
        let caller = Self { plane: plane.clone(), verified, key, lane, request_id };
        account::open(&caller, place);
        Ok(caller)
    }

    pub(crate) fn plane(&self) -> &Plane {
        &self.plane
    }

    pub(crate) fn tenant(&self) -> &TenantId {
        self.verified.principal.tenant()
    }

    /// The credential that a token of the built-in issuer stands for.
    pub(crate) fn credential_id(&self) -> Option<Uuid> {
        self.verified.principal.token_id()?.parse().ok()
    }

    /// Decides, and runs one `SELECT` in one round trip. `$1` is the tenant; `resource` is an id, or empty for a list.
    pub(crate) async fn read(
        &self,
        action: Action,
        resource: &str,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        Ok(self.confirmed_read(action, resource, Select::Rows(sql), params).await?.0)
    }

    /// Like [`read`](Self::read), for a statement that [`paged`](crate::http::page::paged) made.
    pub(crate) async fn read_page(
        &self,
        action: Action,
        resource: &str,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        Ok(self.confirmed_read(action, resource, Select::Page(sql), params).await?.0)
    }

    /// Rows that were read under a profile that has since changed are thrown away, and the action is decided again.
    async fn confirmed_read(
        &self,
        action: Action,
        resource: &str,
        select: Select,
        params: &[&dyn Param],
    ) -> Result<(Vec<Row>, Arc<Profile>)> {
        let mut live = false;
        loop {
            let permit = self.permit(action, resource, live).await?;
            let (share, principal) = (self.share().await?, &permit.profile.principal);
            let read = match select {
                Select::Rows(sql) => share.read(principal, sql, params).await?,
                Select::Page(sql) => share.page(principal, sql, params).await?,
            };
            if permit.holds_at(read.revision) {
                account::rows(&read.rows).await?;
                return Ok((read.rows, permit.profile));
            }
            live = true;
        }
    }

    /// Decides, and starts a transaction.
    pub(crate) async fn begin(&self, action: Action, resource: &str) -> Result<Work> {
        Ok(self.begin_after(action, resource, |_| async { Ok(()) }).await?.0)
    }

    /// The same, after slow work that needs only the profile, and so should hold no connection.
    pub(crate) async fn begin_after<T, F: Future<Output = Result<T>>>(
        &self,
        action: Action,
        resource: &str,
        prepare: impl Fn(Arc<Profile>) -> F,
    ) -> Result<(Work, T)> {
        let mut live = false;
        loop {
            let permit = self.permit(action, resource, live).await?;
            let prepared = prepare(Arc::clone(&permit.profile)).await?;
            let transaction = self.share().await?.begin(&permit.profile.principal).await?;
            if permit.holds_at(transaction.revision()) {
                let entry = self.entry(&permit.profile, action, resource, permit.reason);
                let mut work = Work::new(self.plane.clone(), transaction, permit.profile, entry);
                work.expect_marked_record().await?;
                return Ok((work, prepared));
            }
            live = true;
        }
    }

    /// Decides, for an action that needs nothing from the database but the caller's profile.
    pub(crate) async fn standing_for(&self, action: Action) -> Result<Arc<Profile>> {
        Ok(self.confirmed_read(action, "", Select::Rows("SELECT"), &[]).await?.1)
    }

    /// Leaves out of a page what a policy would refuse to show by itself. The page may come out short.
    pub(crate) async fn visible<T>(
        &self,
        action: Action,
        mut page: Page<T>,
        id: impl Fn(&T) -> String,
    ) -> Result<Page<T>> {
        let profile = self.permit(action, "", false).await?.profile;
        if self.plane.engine.has_a_say(&profile.tenant.rules, action.name()) {
            for item in std::mem::take(&mut page.items) {
                if self.decide(&profile, action, &id(&item)).await?.allowed {
                    page.items.push(item);
                }
            }
        }
        Ok(page)
    }

    /// The pool, for one connection that counts against the tenant's share until it is free again.
    async fn share(&self) -> Result<TenantPool> {
        Ok(self.plane.pool.holding((self.lane.connection().await?, account::Clock::start())))
    }

    fn known(&self) -> Option<Arc<Profile>> {
        self.plane.profiles.of(&self.key, self.tenant())
    }

    /// Fails if the token no longer stands.
    async fn confirm(&self) -> Result<()> {
        let revision =
            self.share().await?.read(&self.verified.principal, "SELECT", &[]).await?.revision;
        if self.known().is_none_or(|known| revision != Some(known.tenant.revision)) {
            self.look_up().await?;
        }
        Ok(())
    }

    async fn permit(&self, action: Action, resource: &str, live: bool) -> Result<Permit> {
        if !live
            && !action.is(Mark::Live)
            && let Some(profile) = self.known()
            && let Ok(Ruling { allowed: true, reason, .. }) =
                self.decide(&profile, action, resource).await
        {
            return Ok(Permit { profile, reason, live: false });
        }
        // Nothing is refused on what is cached.
        let profile = self.look_up().await?;
        let ruling = self.decide(&profile, action, resource).await?;
        if ruling.allowed {
            return Ok(Permit { profile, reason: ruling.reason, live: true });
        }
        let denial = Entry {
            decision: Verdict::Deny,
            ..self.entry(&profile, action, resource, ruling.reason)
        };
        let transaction = self.share().await?.begin(&profile.principal).await?;
        denial.commit(transaction).await?;
        Err(Error::forbidden(denial.reason))
    }

    async fn look_up(&self) -> Result<Arc<Profile>> {
        let share = (self.lane.connection().await?, account::Clock::start());
        let profile = Profile::load(&self.plane, &self.verified).await;
        let profile = Arc::new(profile.inspect_err(|_| self.plane.profiles.forget(&self.key))?);
        drop(share);
        // After the revision was read, so that the keys are never older than it says.
        self.plane.verifier.confirm(&self.plane.pool, &self.verified).await?;
        self.lane.follow(&profile.tenant.entitlement.limits);
        self.plane.profiles.remember(self.key.clone(), &profile);
        Ok(profile)
    }

    async fn decide(&self, profile: &Profile, action: Action, resource: &str) -> Result<Ruling> {
        if let Some(fleet) = &self.plane.fleet {
            fleet.admit(&profile.tenant.entitlement, action.name())?;
        }
        let scope = profile.principal.scope();
        let narrowed = scope.is_narrowed();
        let (engine, rules) = (&self.plane.engine, &profile.tenant.rules);
        Ok(if !action.roles().contains(&profile.role) {
            Ruling::deny(format!(
                "the role `{}` does not include `{}`",
                profile.role,
                action.name()
            ))
        } else if narrowed && action.is(Mark::Whole) {
            Ruling::deny(format!("`{}` needs a credential for the whole tenant", action.name()))
        } else if action.is(Mark::Exempt) || !engine.has_a_say(rules, action.name()) {
            Ruling::by_role(profile.role)
        } else {
            engine.decide(rules, &Question::of_action(profile, action, resource)).await?
        })
    }

    fn entry(&self, profile: &Profile, action: Action, resource: &str, reason: String) -> Entry {
        Entry {
            business_instance_id: profile.principal.scope().business_instance_id.clone(),
            actor_name: profile.origin.name.clone(),
            request_id: self.request_id,
            reason,
            ..Entry::new(profile.principal.subject(), action.name(), resource)
        }
    }
}

impl Permit {
    fn holds_at(&self, revision: Option<i64>) -> bool {
        self.live || revision == Some(self.profile.tenant.revision)
    }
}
