//! All that the tenant listener holds. Its pools are the application role's.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use partywall_store::TenantPool;
use partywall_tenancy::{TenantId, Variant};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Fleet;
use crate::gate::{Lanes, Profiles};
use crate::http::observe::Metrics;
use crate::identity::{Keys, Verifier};
use crate::policy::Engine;
use crate::stored::Amount;
use crate::waking::Waiters;

#[derive(Clone)]
pub(crate) struct Plane(Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) pool: TenantPool,
    /// One connection for `/healthz`, which no tenant can keep waiting.
    pub(crate) probe: TenantPool,
    pub(crate) keys: Arc<Keys>,
    pub(crate) verifier: Verifier,
    pub(crate) engine: Engine,
    pub(crate) profiles: Profiles,
    pub(crate) lanes: Lanes,
    pub(crate) waiters: Waiters,
    /// The most of each kind of object that a tenant may store.
    pub(crate) most_stored: Option<Amount>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) fleet: Option<Arc<dyn Fleet>>,
    pub(crate) variant: Variant,
    /// Where callers reach this control plane, with no slash at the end.
    pub(crate) public_url: String,
    /// The tenant of a self-operated control plane, whose people need not name it to sign in.
    pub(crate) only_tenant: OnceLock<TenantId>,
    pub(crate) approval_seconds: i32,
    /// Has this replica's clock look now. Other replicas notice when they next look.
    pub(crate) work_due: Notify,
    /// Cancelled at shutdown, which ends long polls.
    pub(crate) stopping: CancellationToken,
}

impl From<Parts> for Plane {
    fn from(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }
}

impl Deref for Plane {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
