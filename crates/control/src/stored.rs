//! A tenant's share of the objects that no retention rule removes. It holds whatever the plan says.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use partywall_tenancy::Renewed;
use serde::Serialize;
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use crate::gate::Work;
use crate::record::{Record, record};
use crate::{Error, Result};

record! {
    Amount {
        objects: i64,
        /// Of their members that can be large, as the database stores them.
        bytes: i64,
    }
}

#[derive(Clone, Copy, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Kind {
    Credentials,
    DataPlanes,
    /// Each version counts as one.
    Definitions,
    Grants,
    Instances,
    Sessions,
    Triggers,
    Users,
}

macro_rules! amount {
    ($table:literal, $size:literal $(, plus $more:literal)?) => {
        concat!(
            "SELECT count(*) AS objects, coalesce(sum(", $size, "), 0)::bigint ", $("+ ", $more,)? " AS bytes
             FROM ", $table, " WHERE tenant_id = $1"
        )
    };
}

/// Deletes the oldest hundred of a table's rows that are of no use any more.
macro_rules! spent {
    ($table:literal, $condition:literal, $age:literal) => {
        concat!(
            "DELETE FROM ",
            $table,
            " WHERE tenant_id = $1 AND id = ANY (ARRAY(
                 SELECT id FROM ",
            $table,
            " WHERE tenant_id = $1 AND (",
            $condition,
            ")
                 ORDER BY ",
            $age,
            " LIMIT 100 FOR UPDATE SKIP LOCKED)) RETURNING id"
        )
    };
}

impl Kind {
    async fn amount(self, work: &mut Work) -> Result<Amount> {
        let sql = match self {
            Self::Credentials => amount!(
                "identity.credentials",
                "coalesce(pg_column_size(domain_packs), 0) + pg_column_size(makers)"
            ),
            Self::DataPlanes => amount!("tenancy.data_planes", "pg_column_size(report)"),
            Self::Definitions => amount!("registry.versions", "pg_column_size(spec)",
                plus "(SELECT coalesce(sum(pg_column_size(overrides)), 0) FROM registry.settings WHERE tenant_id = $1)
                    + (SELECT coalesce(sum(pg_column_size(description)), 0) FROM registry.definitions WHERE tenant_id = $1)"),
            Self::Grants => amount!("policy.grants", "0"),
            Self::Instances => amount!(
                "tenancy.instances",
                "pg_column_size(endpoints) + pg_column_size(allowed_hosts)"
            ),
            Self::Sessions => amount!("identity.sessions", "0"),
            Self::Triggers => {
                amount!("runtime.triggers", "pg_column_size(graph) + pg_column_size(makers)")
            }
            Self::Users => amount!(
                "identity.users",
                "coalesce(pg_column_size(domain_packs), 0) + pg_column_size(makers)"
            ),
        };
        Amount::found(&work.query_whole_tenant(sql, &[]).await?)
    }

    /// Says whether any were removed. The audit index keeps their history.
    async fn remove_spent(self, work: &mut Work) -> Result<bool> {
        let sql = match self {
            Self::Credentials => spent!(
                "identity.credentials",
                "revoked_at IS NOT NULL
                 OR expires_at < now() - CASE role WHEN 'data-plane' THEN $2 ELSE 1 END * interval '1 day'",
                "id"
            ),
            Self::DataPlanes => {
                spent!("tenancy.data_planes", "reported_at < now() - interval '1 hour'", "reported_at")
            }
            Self::Grants => {
                spent!("policy.grants", "revoked_at IS NOT NULL OR expires_at < now()", "id")
            }
            Self::Definitions | Self::Instances | Self::Sessions | Self::Triggers | Self::Users => return Ok(false),
        };
        Ok(!work.query_whole_tenant(sql, &[&i64::from(Renewed::GRACE_DAYS)]).await?.is_empty())
    }
}

/// What a tenant stored of one kind before a write. Others who write that kind wait for the transaction.
#[must_use]
pub(crate) struct Before(Kind, Option<Amount>);

impl Before {
    pub(crate) async fn writing(work: &mut Work, kind: Kind) -> Result<Self> {
        if work.plane().most_stored.is_none() {
            return Ok(Self(kind, None));
        }
        work.take_turn(kind.into()).await?;
        Ok(Self(kind, Some(kind.amount(work).await?)))
    }

    /// Refuses a write that has grown past the share. A tenant that is past it can still change and shrink.
    pub(crate) async fn expect_room(self, work: &mut Work) -> Result<()> {
        let (Self(kind, Some(before)), Some(most)) = (self, work.plane().most_stored.clone())
        else {
            return Ok(());
        };
        loop {
            let now = kind.amount(work).await?;
            if now.objects <= most.objects.max(before.objects)
                && now.bytes <= most.bytes.max(before.bytes)
            {
                return Ok(());
            }
            if !kind.remove_spent(work).await? {
                let Amount { objects, bytes } = most;
                let detail =
                    format!("a tenant stores at most {objects} {kind}, of {bytes} bytes in all");
                return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, "quota-used-up", detail)
                    .retry_after(60));
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Stored {
    /// The whole tenant's objects, by kind.
    stored: BTreeMap<String, Amount>,
    /// The most that it may store of each kind, if there is a limit.
    most_stored: Option<Amount>,
}

impl Stored {
    pub(crate) async fn count(work: &mut Work) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for kind in Kind::iter() {
            stored.insert(kind.to_string(), kind.amount(work).await?);
        }
        Ok(Self { stored, most_stored: work.plane().most_stored.clone() })
    }
}
