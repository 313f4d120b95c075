//! A verified token in, a tenant-bound PostgreSQL transaction out.
//!
//! A [`TenantPool`] gives no connection without a [`Principal`], and a principal comes only from a
//! token that an [`Issuer`] verified, or from the holder of a signing key. Each transaction sets
//! `app.tenant_id` for its own duration, so the setting cannot reach another tenant's request, also
//! behind a pooler in transaction mode. Write the row policy against it:
//!
//! ```sql
//! CREATE POLICY tenant ON invoices AS RESTRICTIVE
//!   USING (tenant_id = (SELECT nullif(current_setting('app.tenant_id', true), '')));
//! ```
//!
//! In every statement `$1` is the tenant, and the caller's parameters start at `$2`.
//!
//! ```no_run
#![doc = include_str!("../examples/invoices.rs")]
//! ```
//!
//! This guards against accident (enforcement level E3). Code that can send its own SQL can set the
//! tenant again, which is why statements must be `&'static str`.

mod connections;
mod endpoint;
mod error;
mod issuer;
mod keys;
mod lease;
mod notifications;
mod param;
mod pool;
mod read;
mod tls;
mod transaction;

pub use endpoint::{Endpoint, connect};
pub use error::{Error, Result};
pub use issuer::{Issuer, Principal, TokenError};
pub use keys::{KeyError, KeyRing};
pub use lease::revoke_leases;
pub use notifications::Notifications;
pub use param::Param;
pub use pool::{PoolOptions, Rows, TenantPool, UnboundPool};
pub use tokio_postgres::Row;
pub use transaction::Transaction;
