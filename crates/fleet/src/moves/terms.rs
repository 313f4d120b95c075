//! What each cell sets for its tenants by itself, and a move would therefore change.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use tokio_postgres::Client;

use super::Mover;

/// Whether a tenant may be moved to a cell that would treat it differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    Same,
    OfTarget,
}

/// The terms of a tenant on `plan` that sets the retention of `own` itself, by name.
async fn read(cell: &Client, plan: &str, own: &[String]) -> Result<BTreeMap<String, String>> {
    const SQL: &str = "
        SELECT format('`%s` of the plan `%s`', key, name), coalesce(value, 'no limit')
        FROM metering.plans p, jsonb_each_text(to_jsonb(p) - 'tenant_id' - 'name')
        WHERE tenant_id = 'platform' AND name = $1
        UNION ALL
        SELECT format('the retention of `%s`', dataset), days || ' days'
        FROM retention.rules WHERE tenant_id = 'platform' AND dataset <> ALL ($2)
        UNION ALL
        SELECT term, coalesce(value, 'not declared') FROM retention.substrate, LATERAL (VALUES
            ('the range of retention', floor_days || ' to ' || ceiling_days || ' days'),
            ('the erasure horizon', backup_days || ' days')) AS terms (term, value)
        WHERE tenant_id = 'platform'
        UNION ALL
        SELECT format('the platform''s policy `%s`', name), 'the text ' || left(encode(sha256(convert_to(cedar, 'UTF8')), 'hex'), 12)
        FROM policy.policies WHERE tenant_id = 'platform'";
    let rows = cell.query(SQL, &[&plan, &own]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

impl Mover<'_> {
    /// Gives the differences that were accepted.
    pub(super) async fn compare_terms(&self) -> Result<Vec<String>> {
        const TENANT: &str = "
            SELECT plan, ARRAY(SELECT dataset FROM retention.rules WHERE tenant_id = $1)
            FROM metering.entitlements WHERE tenant_id = $1";
        const HAS_PLAN: &str =
            "SELECT FROM metering.plans WHERE tenant_id = 'platform' AND name = $1";
        let Self { tenant, source, target, .. } = self;
        let row = source.sql.query_one(TENANT, &[&tenant.as_str()]).await?;
        let (plan, own): (&str, Vec<String>) = (row.try_get(0)?, row.try_get(1)?);
        // A plan that the target lacks comes along as it is.
        let plan =
            if target.sql.query_opt(HAS_PLAN, &[&plan]).await?.is_some() { plan } else { "" };
        let (ours, theirs) =
            tokio::try_join!(read(&source.sql, plan, &own), read(&target.sql, plan, &own))?;
        let (from, to) = (&source.cell.name, &target.cell.name);
        let names = ours.keys().merge(theirs.keys()).dedup();
        let differences = names.filter_map(|name| {
            let [here, there] =
                [&ours, &theirs].map(|it| it.get(name).map_or("absent", String::as_str));
            (here != there).then(|| format!("{name} is {here} in `{from}` and {there} in `{to}`"))
        });
        let differences = differences.collect_vec();
        ensure!(
            differences.is_empty() || self.terms == Terms::OfTarget,
            "`{to}` would treat the tenant differently: {}; make the cells alike, or give --accept-terms",
            differences.join(", ")
        );
        Ok(differences)
    }
}
