//! Lists, paged by key so that a late page costs what the first does.

use std::str::FromStr;

use partywall_store::Row;
use partywall_tenancy::limits::BATCH_ITEMS;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::record::Record;
use crate::{Error, Result};

/// Bytes of rows after which a page or a claim ends early.
macro_rules! page_bytes {
    () => {
        4_194_304
    };
}
pub(crate) use page_bytes;
pub(crate) const PAGE_BYTES: i64 = page_bytes!();

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page, or null on the last.
    pub next: Option<String>,
}

/// Which page of a list.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to answer with. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub(crate) limit: Option<u32>,
    /// The `next` of the page before.
    pub(crate) after: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// Oldest first.
    #[default]
    Asc,
    /// Newest first.
    Desc,
}

/// Ends the rows of `$select` one past those that fit a page, and adds their number as `fitting` if some do not.
/// The server reads no further than that. `$cost` is what a row counts for besides its bytes.
macro_rules! paged {
    ($select:expr $(, $cost:literal)?) => {
        concat!(
            "WITH page AS MATERIALIZED (", $select, "), cut AS MATERIALIZED (
                 SELECT greatest(place - 1, 1) AS fitting
                 FROM (SELECT count(*) OVER so_far AS place,
                              sum(octet_length(page::text)", $(" + ", $cost,)? ") OVER so_far AS bytes
                       FROM page WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)) sized
                 WHERE bytes > ", $crate::http::page::page_bytes!(), " LIMIT 1)
             SELECT *, (TABLE cut) AS fitting FROM page LIMIT (TABLE cut) + 1"
        )
    };
}
pub(crate) use paged;

/// The [`paged`] statement that goes in `$order` by `$key`, from the cursor `$2`, with `$3` as its limit.
/// `$select` ends in a `WHERE` clause.
macro_rules! ordered {
    ($order:expr, $select:expr, $key:literal $(, $cost:literal)?) => {
        match $order {
            $crate::http::page::Order::Asc => $crate::http::page::paged!(
                concat!($select, " AND ", $key, " > $2 ORDER BY ", $key, " LIMIT $3") $(, $cost)?
            ),
            $crate::http::page::Order::Desc => $crate::http::page::paged!(
                concat!($select, " AND ", $key, " < $2 ORDER BY ", $key, " DESC LIMIT $3") $(, $cost)?
            ),
        }
    };
}
pub(crate) use ordered;

impl Paging {
    fn size(&self) -> usize {
        self.limit.unwrap_or(100) as usize
    }

    /// How many rows to ask for: one more than the page, to learn whether another follows.
    pub fn fetch(&self) -> Result<i64> {
        match self.size() {
            size @ 1..=BATCH_ITEMS => Ok(size as i64 + 1),
            _ => Err(Error::malformed(format!("`limit` must be from 1 to {BATCH_ITEMS}"))),
        }
    }

    pub(crate) fn after_or<T: FromStr>(&self, start: T) -> Result<T> {
        match self.after.as_deref() {
            None | Some("") => Ok(start),
            Some(cursor) => cursor
                .parse()
                .map_err(|_| Error::malformed("`after` must be the `next` of an earlier page")),
        }
    }

    pub(crate) fn after_id(&self, order: Order) -> Result<Uuid> {
        self.after_or(if order == Order::Asc { Uuid::nil() } else { Uuid::max() })
    }

    /// The cursor of a list that is ordered by name.
    pub fn after_name(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    pub(crate) fn page<T: Record, K: ToString>(
        &self,
        rows: &[Row],
        key: impl Fn(&T) -> K,
    ) -> Result<Page<T>> {
        self.page_with(rows, T::from_row, key)
    }

    /// The page in `rows`, which were fetched with [`fetch`](Self::fetch) as their limit and in the order of `key`.
    pub fn page_with<T, K: ToString>(
        &self,
        rows: &[Row],
        read: impl Fn(&Row) -> Result<T>,
        key: impl Fn(&T) -> K,
    ) -> Result<Page<T>> {
        let fitting = rows.first().and_then(|row| row.try_get::<_, i64>("fitting").ok());
        let most = fitting.map_or(self.size(), |fitting| self.size().min(fitting as usize));
        let items: Vec<T> = rows.iter().take(most).map(read).collect::<Result<_>>()?;
        let next =
            items.last().filter(|_| rows.len() > items.len()).map(|last| key(last).to_string());
        Ok(Page { items, next })
    }

    /// A page of a short list that is computed whole. Its cursor is a position.
    pub fn page_of<T>(&self, all: Vec<T>) -> Result<Page<T>> {
        self.fetch()?;
        let start = self.after_or(0_usize)?;
        let end = start.saturating_add(self.size());
        let next = (end < all.len()).then(|| end.to_string());
        Ok(Page { items: all.into_iter().skip(start).take(self.size()).collect(), next })
    }
}
