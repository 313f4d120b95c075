//! Everywhere in and around a database that a deleted row may still be read from.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use utoipa::ToSchema;

use super::Point;
use crate::export;
use crate::upkeep::Inventory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = PlaceKind)]
pub enum Kind {
    Live,
    Derived,
    Backups,
}

/// One place that was looked at.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Place {
    pub kind: Kind,
    pub name: String,
    pub clear: bool,
    pub detail: String,
    /// When it is due to be clear by itself.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

impl Place {
    pub(super) fn clear(kind: Kind, name: &str, detail: impl Into<String>) -> Self {
        Self { kind, name: name.into(), clear: true, detail: detail.into(), until: None }
    }

    pub(super) fn holding(kind: Kind, name: &str, detail: impl Into<String>) -> Self {
        Self { clear: false, ..Self::clear(kind, name, detail) }
    }

    pub(super) fn in_cell(self, cell: &str) -> Self {
        Self { name: format!("{} of the cell {cell}", self.name), ..self }
    }

    fn unless_in(kind: Kind, name: &str, holders: &[String]) -> Self {
        match holders {
            [] => Self::clear(kind, name, "nothing found"),
            _ => Self::holding(kind, name, format!("may be read from {}", holders.join(", "))),
        }
    }
}

/// Transactions that began before a time, and may see what was deleted by then.
pub(super) const OLD_SNAPSHOTS: &str = "
    SELECT 'the open transaction of process ' || pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
      AND backend_xmin IS NOT NULL AND xact_start < $1";

/// A table that was emptied keeps its statistics, since `ANALYZE` then has nothing to replace them with.
const STATISTICS: &str = "
    SELECT DISTINCT starelid::regclass::text
    FROM pg_statistic JOIN pg_class c ON c.oid = starelid JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE CASE WHEN starelid::regclass::text = ANY ($2)
               THEN staattnum = (SELECT attnum FROM pg_attribute WHERE attrelid = starelid AND attname = 'tenant_id')
               ELSE (c.relkind = 'm' OR c.relowner <> 'partywall_owner'::regrole)
                    AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' END
      AND concat_ws(' ', stavalues1, stavalues2, stavalues3, stavalues4, stavalues5) ~* $1";

pub(super) const OTHER_RELATIONS: &str = "
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (c.relkind = 'm' AND c.relispopulated OR c.relkind = 'r' AND c.relowner <> 'partywall_owner'::regrole)
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1";

const REPLICATION: &str = "
    SELECT 'the slot ' || slot_name FROM pg_replication_slots
    WHERE coalesce(database = current_database(), true) AND coalesce(confirmed_flush_lsn, restart_lsn) < $1::text::pg_lsn
    UNION ALL
    SELECT 'the standby ' || application_name FROM pg_stat_replication
    WHERE coalesce(replay_lsn < $1::text::pg_lsn, true)
    UNION ALL
    SELECT DISTINCT 'subscribers of ' || pubname FROM pg_publication_tables
    WHERE format('%I.%I', schemaname, tablename) = ANY ($2) AND pubname !~ '^partywall_move_'";

/// The places that a query can reach.
pub(super) async fn in_database(
    client: &Client,
    inventory: &Inventory,
    tenant: &TenantId,
    cleared: &Point,
) -> Result<Vec<Place>> {
    let id = tenant.as_str();
    let pattern = mention_of(id);
    let holds = async |relation: &str, test: &str, value: &str| {
        let sql = format!("SELECT EXISTS (SELECT FROM {relation} t WHERE {test} $1)");
        client.query_one_scalar::<bool, _>(&sql, &[&value]).await
    };

    let names = inventory.names();
    let mut tables: Vec<String> = client.query_scalar(OLD_SNAPSHOTS, &[&cleared.at]).await?;
    for name in &names {
        if holds(name, "tenant_id =", id).await? {
            tables.push((*name).to_owned());
        }
    }
    let mut copies = Vec::new();
    for name in client.query_scalar::<String, _>(OTHER_RELATIONS, &[]).await? {
        if holds(&name, "(t.*)::text ~*", &pattern).await? {
            copies.push(name);
        }
    }
    let statistics = client.query_scalar(STATISTICS, &[&pattern, &names]).await?;
    Ok(vec![
        Place::unless_in(Kind::Live, "tables", &tables),
        Place::unless_in(Kind::Derived, "planner statistics", &statistics),
        Place::unless_in(Kind::Derived, "other tables and materialised views", &copies),
    ])
}

pub(super) async fn replicas(
    client: &Client,
    inventory: &Inventory,
    past: &Point,
) -> Result<Place> {
    let behind = client.query_scalar(REPLICATION, &[&past.lsn, &inventory.names()]).await?;
    Ok(Place::unless_in(Kind::Derived, "replication", &behind))
}

/// A pattern for the id in the text of a row, and in the bytes of a `bytea`, which that text shows in hex.
fn mention_of(id: &str) -> String {
    /// An id this long, as a generated one is, does not stand in a longer word by chance.
    const UNMISTAKABLE: usize = 32;
    // A dot is its only character that a pattern reads otherwise.
    let mut text = id.replace('.', r"\.");
    if id.len() < UNMISTAKABLE {
        text = format!("(?<![[:alnum:]_:.-]){text}(?![[:alnum:]_:.-])");
    }
    let either_case =
        |it: u8| format!("(?:{:02x}|{:02x})", it.to_ascii_lowercase(), it.to_ascii_uppercase());
    format!(r"{text}|\\x(?:[0-9a-f][0-9a-f])*{}", id.bytes().map(either_case).join(""))
}

pub(super) async fn export_files(client: &Client, tenant: &TenantId) -> Result<Vec<Place>> {
    let place = |(path, left): (PathBuf, Vec<PathBuf>)| {
        let detail = match &left[..] {
            [] => format!("{} is not on this machine", path.display()),
            [only] if *only == path => format!("hand {} over, and remove it", path.display()),
            _ => format!("remove {}", left.iter().map(|it| it.display()).join(", ")),
        };
        Place { clear: left.is_empty(), ..Place::clear(Kind::Derived, "export", detail) }
    };
    Ok(export::remains(client, tenant).await?.into_iter().map(place).collect())
}
