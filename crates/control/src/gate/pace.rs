//! A tenant's share of time for heavy work, here and in PostgreSQL. Past it, the work is followed by a rest.
//!
//! A limit on cores is not enough: one that is always busy delays the requests that are woken on it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use partywall_tenancy::TenantId;
use tokio::time::Instant;

/// How long a request makes its tenant count as a neighbour.
const ACTIVE: Duration = Duration::from_secs(1);
/// How long an unused share is kept, so that occasional work never rests.
const SAVED: Duration = Duration::from_secs(4);
/// The most that one piece of work costs, so that a caller who sends one at a time is never refused.
const LONGEST_REST: Duration = Duration::from_secs(3);
/// So that a tenant is served in full again soon after a flood.
const MOST_OWED: Duration = Duration::from_secs(10);

/// Who has been using this replica.
pub(crate) struct Traffic {
    /// Seconds of heavy work that a tenant gets in each second.
    share: f64,
    /// The latest request of each of the last two tenants, the newer first.
    latest: Mutex<[Option<(TenantId, Instant)>; 2]>,
}

impl Traffic {
    pub(crate) fn new(share: f64) -> Arc<Self> {
        Arc::new(Self { share, latest: Mutex::default() })
    }

    fn note(&self, tenant: &TenantId) {
        let (now, mut latest) = (Instant::now(), self.latest.lock());
        match &mut latest[0] {
            Some((known, at)) if known == tenant => *at = now,
            newest => latest[1] = newest.replace((tenant.clone(), now)),
        }
    }

    fn has_neighbour(&self, tenant: &TenantId) -> bool {
        let latest = self.latest.lock();
        latest.iter().flatten().any(|(other, at)| other != tenant && at.elapsed() < ACTIVE)
    }
}

pub(crate) struct Pace {
    traffic: Arc<Traffic>,
    tenant: TenantId,
    /// When the share will have covered all the work so far.
    paid_at: Mutex<Instant>,
}

impl Pace {
    pub(crate) fn new(traffic: &Arc<Traffic>, tenant: &TenantId) -> Self {
        let paid_at = Mutex::new(saved_since(Instant::now()));
        Self { traffic: Arc::clone(traffic), tenant: tenant.clone(), paid_at }
    }

    pub(crate) fn handed_to(self, tenant: &TenantId) -> Self {
        Self { tenant: tenant.clone(), ..self }
    }

    pub(super) fn note_request(&self) {
        self.traffic.note(&self.tenant);
    }

    /// Whether work at once has run up more than a rest can pay for.
    pub(super) fn is_overdrawn(&self) -> bool {
        *self.paid_at.lock() > Instant::now() + LONGEST_REST
    }

    /// Counts `worked` at once, and gives the end of the rest that it takes. With no neighbour it is free.
    pub(crate) fn charge(&self, worked: Duration) -> Option<Instant> {
        if !self.traffic.has_neighbour(&self.tenant) {
            return None;
        }
        let cost = worked.div_f64(self.traffic.share).min(LONGEST_REST + worked);
        let (now, mut paid_at) = (Instant::now(), self.paid_at.lock());
        *paid_at = (saved_since(now).max(*paid_at) + cost).min(now + MOST_OWED);
        Some(*paid_at).filter(|at| *at > now).map(|at| at.min(now + LONGEST_REST))
    }
}

fn saved_since(now: Instant) -> Instant {
    now.checked_sub(SAVED).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_free_alone_and_rests_once_the_saved_share_is_spent() {
        let traffic = Traffic::new(0.125);
        let [noisy, quiet] =
            ["noisy", "quiet"].map(|id| Pace::new(&traffic, &id.parse().expect("a tenant id")));
        let charge = |millis| {
            quiet.note_request();
            noisy.note_request();
            noisy.charge(Duration::from_millis(millis))
        };
        noisy.note_request();
        assert_eq!(noisy.charge(Duration::from_secs(60)), None);
        assert_eq!(charge(300), None);
        assert!(charge(60_000).is_some_and(|end| end <= Instant::now() + LONGEST_REST));
        assert_eq!(quiet.charge(Duration::from_millis(300)), None);
    }
}
