//! The control plane: pooled services for many tenants, under forced row security.
//!
//! A request's token becomes a `gate::Caller`. Each service asks the caller for a read or a
//! transaction by naming an action, and gets one only after the decision allowed it, bound to the
//! token's tenant. Each service is one module, with its queries as functions and its routes beside them.
//!
//! The [`Operator`] has its own listener, credential and database roles, which no tenant's request can reach.

mod approvals;
mod audit;
mod backlog;
pub mod backup;
mod clock;
pub mod console;
mod data_dir;
mod data_planes;
mod database;
mod dispatch;
pub mod erasure;
mod error;
mod events;
pub mod export;
mod fleet;
mod gate;
mod graphs;
mod http;
mod identity;
mod instances;
mod operator;
mod plane;
mod policy;
mod presence;
mod record;
mod registry;
mod retention;
mod search;
mod server;
mod sharing;
pub mod states;
mod steps;
mod stored;
mod triggers;
pub mod upkeep;
mod usage;
mod waking;

pub use audit::as_text;
pub use data_dir::{Contact, DataDir};
pub use database::{DatabaseArgs, migrate};
pub use error::{Error, Result};
pub use fleet::{Entitlement, Fleet, Gauge, Limits, Metric};
pub use http::page::{Page, Paging};
pub use identity::credentials::NewCredential;
pub use operator::Operator;
pub use operator::client::OperatorClient;
pub use operator::names::Namesakes;
pub use operator::tenants::{CreatedTenant, NewTenant};
pub use partywall_listener::{Body, Path, Query};
pub use retention::Dataset;
pub use server::{Config, Server, StartError, shell_word};
