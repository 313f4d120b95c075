//! From rows to the structs that the API answers with.

use std::collections::BTreeMap;

use jiff::Timestamp;
use partywall_store::Row;
use partywall_tenancy::{
    DataPlaneOperator, DeploymentMode, InstanceId, LinkReport, Payload, Role, TenantId, Verdict,
};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{FromSql, Json};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Error, Result};

/// An instant, in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub(crate) struct Time(pub(crate) Timestamp);

/// A list of names that a row keeps as JSON.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Names(pub(crate) Vec<String>);

/// A value that one column holds.
pub(crate) trait Column: Sized {
    type Sql<'a>: FromSql<'a>;

    fn from_sql(value: Self::Sql<'_>) -> Result<Self>;
}

pub(crate) fn column<T: Column>(row: &Row, name: &str) -> Result<T> {
    T::from_sql(row.try_get(name)?)
}

impl<T: Column> Column for Option<T> {
    type Sql<'a> = Option<T::Sql<'a>>;

    fn from_sql(value: Self::Sql<'_>) -> Result<Self> {
        value.map(T::from_sql).transpose()
    }
}

macro_rules! columns {
    ($($rust:ty),* : $sql:ty => |$value:ident| $convert:expr) => {$(
        impl Column for $rust {
            type Sql<'a> = $sql;

            fn from_sql($value: Self::Sql<'_>) -> Result<Self> {
                $convert
            }
        }
    )*};
}

columns!(String, bool, i32, i64, Uuid, Timestamp, Vec<String>, Vec<Uuid>, Vec<u8>: Self => |value| Ok(value));
columns!(Time: Timestamp => |value| Ok(Self(value)));
columns!(TenantId, InstanceId, Role, DeploymentMode, DataPlaneOperator: String => |value| value.parse().map_err(Error::internal));
columns!(Verdict: String => |value| serde_json::from_value(value.into()).map_err(Error::internal));
columns!(Payload, Names, LinkReport, BTreeMap<String, String>: Json<Self> => |value| Ok(value.0));

/// A struct whose fields are the columns of the same names.
pub(crate) trait Record: Sized {
    fn from_row(row: &Row) -> Result<Self>;

    fn all(rows: &[Row]) -> Result<Vec<Self>> {
        rows.iter().map(Self::from_row).collect()
    }

    /// The first row, or the answer for something that is not there.
    fn found(rows: &[Row]) -> Result<Self> {
        Self::from_row(rows.first().ok_or_else(Error::not_found)?)
    }
}

/// Declares a [`Record`] that is also a JSON object of the API.
macro_rules! record {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema)]
        pub(crate) struct $name {
            $($(#[$field_meta])* pub(crate) $field: $type,)*
        }

        impl $crate::record::Record for $name {
            fn from_row(row: &partywall_store::Row) -> $crate::Result<Self> {
                Ok(Self { $($field: $crate::record::column(row, stringify!($field))?,)* })
            }
        }
    };
}
pub(crate) use record;

/// The SHA-256 of some bytes.
pub(crate) fn digest(bytes: &[u8]) -> [u8; 32] {
    let mut out = [0; 32];
    out.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
    out
}

/// The JSON text of a value, for a parameter or a digest.
pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}
