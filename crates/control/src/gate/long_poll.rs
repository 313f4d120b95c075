//! A caller's wait for work. It is woken too when its rights change, so that it meets a new decision.

use tokio::time::Instant;

use super::{Action, Caller};
use crate::waking::{Waiter, Wanted};

impl Caller {
    pub(crate) fn join_waiters(&self, wanted: Wanted) -> Waiter {
        self.plane.waiters.join(self.tenant(), wanted)
    }

    /// Whether the poll may start by sleeping. It then gets nothing without a look, and the next sweep confirms its rights.
    pub(crate) async fn can_skip_look(&self, waiter: &Waiter, action: Action) -> bool {
        let Some(profile) = self.known() else { return false };
        let instance = profile.principal.scope().business_instance_id.clone();
        waiter.set_rights(instance, Some(profile.tenant.revision));
        waiter.can_skip_look() && self.may(&profile, action, "").await
    }

    /// Says whether it was woken before `until`, and before the server began to stop.
    pub(crate) async fn sleep(&self, waiter: &mut Waiter, until: Instant) -> bool {
        let profile = self.known();
        let instance =
            profile.as_ref().and_then(|it| it.principal.scope().business_instance_id.clone());
        waiter.set_rights(instance, profile.map(|it| it.tenant.revision));
        Instant::now() < until
            && self.plane.stopping.run_until_cancelled(waiter.sleep(until)).await == Some(true)
    }
}
