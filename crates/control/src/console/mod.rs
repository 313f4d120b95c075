//! The console: pages for a tenant's people, and for the operator on its own listener.
//!
//! A page is a handler that answers with a [`View`] or an [`Error`](crate::Error). The middleware
//! around it signs the visitor in, refuses posts from other sites, and adds the frame.

mod browser;
mod horizon;
mod json;
pub(crate) mod operator;
mod parts;
pub(crate) mod tenant;
mod view;

pub use self::operator::SignInLinks;
pub use self::parts::{age, named, or_dash, pager, state, time, use_of};
pub use self::view::{Section, View};

/// How long a sign-in link can be opened.
const LINK_SECONDS: i32 = 15 * 60;
/// How long a sign-in lasts.
const SESSION_SECONDS: i32 = 8 * 3600;
