//! What the database says about a caller: its tenant, plan, role and policies.
//!
//! It is cached with the tenant's revision. Every transaction reads that revision as it binds the
//! tenant, so a change is in force at once on every replica, and costs no round trip until it happens.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use partywall_store::{KeyRing, Principal, Row, Transaction};
use partywall_tenancy::{Role, TenantId, TenantKey};
use uuid::Uuid;

use crate::identity::{Origin, Verified};
use crate::plane::Plane;
use crate::policy::{Rules, Texts};
use crate::record::column;
use crate::{Entitlement, Error, Limits, Result};

pub(crate) const REVISION: &str = "SELECT revision FROM tenancy.tenants WHERE tenant_id = $1";

/// A revision is drawn and not counted. After a restore a count would repeat, and old caches would pass for current.
macro_rules! new_revision {
    () => {
        "UPDATE tenancy.tenants SET revision = (random() * 2 ^ 52)::bigint"
    };
}
pub(crate) use new_revision;

const CALLERS_BYTES: u64 = 64 << 20;
const TENANTS_BYTES: u64 = 128 << 20;
/// About what an entry takes besides its lists and policies, and what an item of a list takes besides its text.
const ENTRY_BYTES: usize = 1024;
const ITEM_BYTES: usize = 48;
const IDLE: Duration = Duration::from_secs(3600);

/// The digest of a caller's token.
pub(super) type CallerKey = TenantKey<[u8; 32]>;

/// A caller's entry does not hold its tenant's, so only the latest of a tenant's policies stay in memory.
pub(crate) struct Profiles {
    callers: Cache<CallerKey, Arc<Rights>>,
    tenants: Cache<TenantKey, Arc<TenantProfile>>,
}

impl Profiles {
    pub(crate) fn new() -> Self {
        let weight = |bytes: usize| u32::try_from(ENTRY_BYTES + bytes).unwrap_or(u32::MAX);
        Self {
            callers: Cache::builder()
                .max_capacity(CALLERS_BYTES)
                .weigher(move |_, rights: &Arc<Rights>| weight(rights.bytes()))
                .time_to_idle(IDLE)
                .build(),
            tenants: Cache::builder()
                .max_capacity(TENANTS_BYTES)
                .weigher(move |_, tenant: &Arc<TenantProfile>| weight(tenant.rules.bytes()))
                .eviction_policy(EvictionPolicy::lru())
                .time_to_idle(IDLE)
                .build(),
        }
    }

    /// Nothing, if the tenant is known to have changed since the caller was looked up.
    pub(super) fn of(&self, key: &CallerKey, tenant: &TenantId) -> Option<Arc<Profile>> {
        let (rights, tenant) = (self.callers.get(key)?, self.tenants.get(&tenant.key(()))?);
        (rights.revision == tenant.revision).then(|| Arc::new(Profile { rights, tenant }))
    }

    pub(super) fn remember(&self, key: CallerKey, profile: &Profile) {
        // Nobody will come with its key again.
        if !profile.verified.is_own_work() {
            self.callers.insert(key, Arc::clone(&profile.rights));
        }
    }

    pub(super) fn forget(&self, key: &CallerKey) {
        self.callers.invalidate(key);
    }
}

pub(crate) struct TenantProfile {
    pub(crate) revision: i64,
    pub(crate) name: String,
    pub(crate) entitlement: Entitlement,
    pub(crate) rules: Rules,
}

pub(crate) struct Rights {
    pub(super) verified: Arc<Verified>,
    /// The token's principal, narrowed to what the database allows it.
    pub(crate) principal: Principal,
    pub(crate) role: Role,
    pub(crate) origin: Origin,
    revision: i64,
}

impl Rights {
    fn bytes(&self) -> usize {
        let packs = [&self.principal, &self.verified.principal].map(|it| &it.scope().domain_packs);
        // A principal holds its packs twice, as a list and as a setting.
        let names = packs.into_iter().flatten().flatten().chain(&self.origin.makers);
        names.map(|name| 2 * name.len() + ITEM_BYTES).sum::<usize>() + self.verified.kept_bytes()
    }
}

pub(crate) struct Profile {
    rights: Arc<Rights>,
    pub(crate) tenant: Arc<TenantProfile>,
}

impl Deref for Profile {
    type Target = Rights;

    fn deref(&self) -> &Rights {
        &self.rights
    }
}

/// A tenant as it was read. Parsing its policies takes long, and needs no transaction.
pub(crate) struct Unparsed {
    tenant: TenantProfile,
    /// Absent if those of this revision are parsed already.
    texts: Option<Texts>,
}

impl Unparsed {
    /// The tenant that the transaction is bound to, if this control plane has it.
    pub(crate) async fn read(plane: &Plane, transaction: &mut Transaction) -> Result<Option<Self>> {
        const TENANT: &str = "
            SELECT t.tenant_id, t.name, t.state, t.revision, e.plan,
                   p.requests_per_second, p.connections, p.instances, p.executions_per_month, p.events_per_month
            FROM tenancy.tenants t
            JOIN metering.entitlements e ON e.tenant_id = t.tenant_id
            JOIN metering.plans p ON p.tenant_id = e.plan_scope AND p.name = e.plan
            WHERE t.tenant_id = $1";
        let rows = transaction.query(TENANT, &[]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (entitlement, revision) = (entitlement(row)?, column(row, "revision")?);
        // Read after the revision, so they are never older than it says.
        let (rules, texts) = match plane.profiles.tenants.get(&entitlement.tenant_id.key(())) {
            Some(known) if known.revision == revision => (known.rules.clone(), None),
            _ => (Rules::default(), Some(plane.engine.read(transaction).await?)),
        };
        let tenant = TenantProfile { revision, name: column(row, "name")?, entitlement, rules };
        Ok(Some(Self { tenant, texts }))
    }

    pub(crate) async fn parse(self, plane: &Plane) -> Result<Arc<TenantProfile>> {
        let (Self { mut tenant, texts }, cache) = (self, &plane.profiles.tenants);
        if let Some(texts) = texts {
            tenant.rules = plane.engine.parse(&tenant.entitlement.tenant_id, texts).await?;
        }
        let tenant = Arc::new(tenant);
        cache.insert(tenant.entitlement.tenant_id.key(()), Arc::clone(&tenant));
        // Lets go of the policies that these replace.
        cache.run_pending_tasks();
        Ok(tenant)
    }
}

fn entitlement(row: &Row) -> Result<Entitlement> {
    Ok(Entitlement {
        tenant_id: column(row, "tenant_id")?,
        state: column(row, "state")?,
        plan: column(row, "plan")?,
        limits: Limits::of_plan(row)?,
    })
}

impl Profile {
    pub(super) async fn load(plane: &Plane, token: &Arc<Verified>) -> Result<Self> {
        const CREDENTIAL: &str = "
            SELECT subject, role, business_instance_id, domain_packs, makers FROM identity.credentials
            WHERE tenant_id = $1 AND id = $2 AND revoked_at IS NULL";
        const USER: &str = "
            SELECT subject, u.name, role, business_instance_id, domain_packs,
                   makers || ARRAY(SELECT unnest(key_makers) EXCEPT SELECT unnest(makers)) AS makers
            FROM identity.users u JOIN identity.issuers i ON i.tenant_id = $1 AND i.name = u.issuer_name
            WHERE u.tenant_id = $1 AND subject IN ($3, $4) AND issuer = $2 ORDER BY subject <> $3 LIMIT 1";
        const OWN_WORK: &str = "
            SELECT $2 AS subject, 'member' AS role, NULL AS business_instance_id, NULL::text[] AS domain_packs,
                   '{}'::text[] AS makers";
        let unknown = || {
            Error::unauthenticated("the token's tenant, credential or user is unknown or revoked")
        };

        let verified = &token.principal;
        let mut transaction = plane.pool.begin(verified).await?;
        let tenant = Unparsed::read(plane, &mut transaction).await?;
        if tenant.is_none() {
            plane.profiles.tenants.invalidate(&verified.tenant().key(()));
        }
        // After the revision was read, so that a departure which that revision records is seen.
        crate::presence::expect_here(plane, &mut transaction).await?;
        let tenant = tenant.ok_or_else(unknown)?;
        let is_credential = verified.issuer() == KeyRing::ISSUER;
        let rows = if token.is_own_work() {
            transaction.commit_with(OWN_WORK, &[&verified.subject()]).await?
        } else if is_credential {
            let id = verified.token_id().and_then(|id| id.parse::<Uuid>().ok());
            transaction.commit_with(CREDENTIAL, &[&id]).await?
        } else {
            transaction
                .commit_with(USER, &[&verified.issuer(), &verified.subject(), &verified.alias()])
                .await?
        };
        let row = rows.first().ok_or_else(unknown)?;
        let principal =
            verified.narrowed(column(row, "business_instance_id")?, column(row, "domain_packs")?);
        let principal = principal.ok_or_else(unknown)?.known_as(row.try_get("subject")?);
        let (alias, tenant) = (principal.alias().map(str::to_owned), tenant.parse(plane).await?);
        // Only a user has one.
        let name = row.try_get("name").ok().flatten();
        let rights = Rights {
            verified: Arc::clone(token),
            principal,
            role: column(row, "role")?,
            origin: Origin { makers: column(row, "makers")?, alias, name, is_credential },
            revision: tenant.revision,
        };
        Ok(Self { rights: Arc::new(rights), tenant })
    }
}

/// Makes every replica forget what it has cached about the transaction's tenant.
///
/// Whatever adds to a profile calls it too, or a restore could take that away and leave the revision.
pub(crate) async fn revise(transaction: &mut Transaction) -> Result<()> {
    let sql = concat!(new_revision!(), " WHERE tenant_id = $1 RETURNING revision");
    if transaction.query(sql, &[]).await?.is_empty() { Err(Error::not_found()) } else { Ok(()) }
}
