//! An allowed action's transaction, which commits together with its audit record.

use std::sync::Arc;

use partywall_store::{Param, Row, Transaction};
use partywall_tenancy::{InstanceId, Mark, Verdict};

use super::{Profile, account};
use crate::audit::Entry;
use crate::plane::Plane;
use crate::{Error, Metric, Result};

/// Dropping it undoes it.
pub(crate) struct Work {
    plane: Plane,
    pub(crate) transaction: Transaction,
    pub(crate) profile: Arc<Profile>,
    /// What [`Work::commit`] records. A service adds what it knows.
    pub(crate) entry: Entry,
    /// It has stored an event that a trigger waits for.
    pub(crate) wakes_clock: bool,
    /// It may have given a long poll what that waits for: a task, room under a key, or a decision.
    pub(crate) wakes_polls: bool,
}

impl Work {
    pub(super) fn new(
        plane: Plane,
        transaction: Transaction,
        profile: Arc<Profile>,
        entry: Entry,
    ) -> Self {
        Self { plane, transaction, profile, entry, wakes_clock: false, wakes_polls: false }
    }

    /// `$1` is the tenant.
    pub(crate) async fn query(
        &mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        let rows = self.transaction.query(sql, params).await?;
        account::rows(&rows).await?;
        Ok(rows)
    }

    /// Reaches the tenant's rows that a narrowed credential does not, in order to count them.
    pub(crate) async fn query_whole_tenant(
        &mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<Row>> {
        self.reach_whole_tenant(true).await?;
        let rows = self.transaction.query(sql, params).await?;
        self.reach_whole_tenant(false).await.map(|()| rows)
    }

    /// Lifts a credential's narrowing for the statements that follow, or puts it back.
    pub(crate) async fn reach_whole_tenant(&mut self, lifted: bool) -> Result<()> {
        let own = &self.profile.principal;
        if own.scope().is_narrowed() {
            let whole = self.plane.keys.current().act_for(own.tenant().clone(), "metering");
            self.transaction.rebind(if lifted { &whole } else { own }).await?;
        }
        Ok(())
    }

    pub(crate) fn plane(&self) -> &Plane {
        &self.plane
    }

    pub(crate) fn subject(&self) -> String {
        self.profile.principal.subject().to_owned()
    }

    /// The makers of a credential or user that the caller makes.
    pub(crate) fn as_maker(&self) -> Vec<String> {
        self.profile.origin.passed_on(self.profile.principal.subject())
    }

    /// The one instance that the credential is held to.
    pub(crate) fn instance(&self) -> Option<InstanceId> {
        self.profile.principal.scope().business_instance_id.clone()
    }

    pub(crate) fn quota(&self, metric: Metric) -> Option<i64> {
        self.plane.fleet.as_ref()?.quota(&self.profile.tenant.entitlement, metric)
    }

    /// How long a new approval may be decided and used.
    pub(crate) fn approval_seconds(&self) -> i32 {
        self.plane.approval_seconds
    }

    /// Waits until no other transaction of this tenant holds `topic`, on any replica, and holds it to the end.
    pub(crate) async fn take_turn(&mut self, topic: &'static str) -> Result<()> {
        self.query(
            "SELECT FROM pg_advisory_xact_lock(hashtextextended($1 || ' ' || $2, 0))",
            &[&topic],
        )
        .await
        .map(drop)
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.commit_marked().await.map(drop)
    }

    /// The same, and gives the mark that the answer carries.
    pub(crate) async fn commit_marked(self) -> Result<Option<Mark>> {
        let mark = self.entry.commit_marked(self.transaction).await?;
        account::answer_with(mark);
        if self.wakes_clock {
            self.plane.work_due.notify_one();
        }
        if self.wakes_polls {
            self.plane.waiters.announce(self.profile.principal.tenant());
        }
        Ok(mark)
    }

    /// For signs of life, and for repeats that changed nothing.
    pub(crate) async fn commit_unrecorded(self) -> Result<()> {
        self.transaction.commit().await?;
        if self.wakes_polls {
            self.plane.waiters.announce(self.profile.principal.tenant());
        }
        Ok(())
    }

    /// Records a denial that only the data could show. Call it before any write.
    pub(crate) async fn deny(mut self, reason: &str) -> Error {
        (self.entry.decision, self.entry.reason) = (Verdict::Deny, reason.to_owned());
        self.commit().await.err().unwrap_or_else(|| Error::forbidden(reason))
    }
}
