//! Finds out from a request's [`Mark`] that this database has lost what it once acknowledged.

use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::{Mark, Problem};

use super::{Work, account};
use crate::record::{Record, record};
use crate::{Error, Result, audit};

impl Work {
    /// Whether the record has never been written here. One that retention has removed is not lost.
    pub(crate) async fn has_lost(&mut self, mark: Mark) -> Result<bool> {
        const SQL: &str = "
            SELECT (SELECT substr(hash, 1, 8) = $3 FROM audit.records WHERE tenant_id = $1 AND sequence = $2) AS is_same,
                   EXISTS (SELECT FROM tenancy.counters WHERE tenant_id = $1 AND stream = 'audit' AND value >= $2) AS is_reached";
        record! { Found { is_same: Option<bool>, is_reached: bool, } }
        let params: [&dyn Param; _] = [&mark.sequence, &&mark.hash[..]];
        let mut found = Found::found(&self.query(SQL, &params).await?)?;
        if found.is_same.is_none() && self.instance().is_some() {
            found = Found::found(&self.query_whole_tenant(SQL, &params).await?)?;
        }
        Ok(!found.is_same.unwrap_or(found.is_reached))
    }

    pub(super) async fn expect_marked_record(&mut self) -> Result<()> {
        match account::sent_mark() {
            Some(mark) if self.has_lost(mark).await? => {
                let detail = format!(
                    "the control plane's database was restored or rolled back: it no longer has the audit record {}",
                    mark.sequence
                );
                Err(Error::new(StatusCode::CONFLICT, Problem::GONE_BACK, detail))
            }
            _ => Ok(()),
        }
    }

    /// For a repeat, whose first answer may have been lost. The newest record stands in for that one's.
    pub(crate) async fn commit_repeat(mut self) -> Result<Option<Mark>> {
        const SQL: &str = "SELECT sequence, hash FROM audit.records WHERE tenant_id = $1 ORDER BY sequence DESC LIMIT 1";
        let mark = audit::mark(&self.query_whole_tenant(SQL, &[]).await?)?;
        self.commit_unrecorded().await?;
        account::answer_with(mark);
        Ok(mark)
    }
}
