//! Tenants by name, over all cells.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use itertools::Itertools;
use partywall_control::Namesakes;
use partywall_tenancy::TenantId;

use crate::FleetFile;
use crate::survey::Survey;

impl Survey<'_> {
    async fn namesakes(&self, text: &str) -> Result<Namesakes> {
        let found = try_join_all(self.reached.iter().map(|it| it.operator.namesakes(text))).await?;
        Ok(Namesakes {
            tenant_ids: found.into_iter().flat_map(|it| it.tenant_ids).unique().collect(),
        })
    }
}

impl FleetFile {
    /// In the cells that answer.
    pub async fn namesakes(&self, text: &str) -> Result<Namesakes> {
        Survey::of(self).await.namesakes(text).await
    }

    /// The tenant that has this id or name. A name counts only if every cell has been asked.
    pub async fn tenant(&self, text: &str) -> Result<TenantId> {
        let survey = Survey::of(self).await;
        let id = survey.namesakes(text).await?.pick(text)?;
        ensure!(
            id.as_str() == text || survey.silent.is_empty(),
            "cannot tell whether `{text}` means only {id}, so give the id{}",
            survey.silence()
        );
        Ok(id)
    }
}
