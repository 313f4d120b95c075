//! The other cells of a fleet: a move or an import may have taken the tenant to any of them.

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use tokio_postgres::Client;

use super::{Kind, PURPOSE, Place, Verification, examine};
use crate::states::TenantPresence;
use crate::upkeep::{Admin, presence};

/// What one cell holds, and when it was scrubbed.
type Examined = (Vec<Place>, Option<Timestamp>);

/// Leaves out the cells that never had the tenant.
pub(super) async fn examine_others(
    home: &Client,
    tenant: &TenantId,
    how: &Verification,
    fleet: Option<&[&str]>,
    cell: impl AsyncFn(&str) -> Result<Admin>,
) -> Result<Vec<Examined>> {
    const LEFT: &str = "
        SELECT unnest(ARRAY[from_cell, to_cell]) FROM tenancy.moves WHERE tenant_id = $1
        EXCEPT (SELECT CASE phase WHEN 'done' THEN to_cell ELSE from_cell END FROM tenancy.moves
                WHERE tenant_id = $1 ORDER BY number DESC LIMIT 1)
        ORDER BY 1";
    const KNOWN: &str =
        "SELECT other ->> 'name' FROM tenancy.cell, json_array_elements(others) other ORDER BY 1";
    let unexamined =
        |name, why: String| Place::holding(Kind::Live, name, format!("not examined: {why}"));
    let left: Vec<String> = home.query_scalar(LEFT, &[&tenant.as_str()]).await?;
    let known: Vec<String> = home.query_scalar(KNOWN, &[]).await?;
    // A file that leaves out a cell does not show that the cell is gone.
    let listed = fleet
        .into_iter()
        .flat_map(|names| names.iter().map(|name| (*name).to_owned()).chain(known.iter().cloned()));
    let mut all = Vec::new();
    for name in left.iter().cloned().chain(listed).unique() {
        let there = async {
            let client = cell(&name).await?.superuser(PURPOSE).await?;
            examine_one(&client, &name, left.contains(&name), tenant, how).await
        };
        let found = there
            .await
            .unwrap_or_else(|error| Some((vec![unexamined("tables", format!("{error:#}"))], None)));
        all.extend(found.map(|(places, scrubbed)| {
            (places.into_iter().map(|place| place.in_cell(&name)).collect(), scrubbed)
        }));
    }
    if fleet.is_none() {
        let unasked = known.iter().filter(|name| !left.contains(name)).join(", ");
        if !unasked.is_empty() {
            let why = format!("give --fleet, since an import may have taken it to {unasked}");
            all.push((vec![unexamined("other cells", why)], None));
        }
    }
    Ok(all)
}

async fn examine_one(
    client: &Client,
    name: &str,
    was_there: bool,
    tenant: &TenantId,
    how: &Verification,
) -> Result<Option<Examined>> {
    const DELETED: &str = "SELECT FROM retention.erasures WHERE tenant_id = $1";
    let own = client.query_opt_scalar::<String, _>("SELECT name FROM tenancy.cell", &[]).await?;
    ensure!(own.is_none_or(|own| own == name), "the database given for it belongs to another cell");
    let was_there = was_there || client.query_opt(DELETED, &[&tenant.as_str()]).await?.is_some();
    match presence(client, tenant).await? {
        Some(TenantPresence::Here | TenantPresence::Arriving | TenantPresence::Closing) => {
            let place = Place::holding(
                Kind::Live,
                "tables",
                "the tenant lives there; offboard it there too",
            );
            Ok(Some((vec![place], None)))
        }
        None if !was_there => Ok(None),
        _ => examine(client, tenant, how).await.map(Some),
    }
}
