//! How both planes serve HTTP, so that no caller can use up their connections or their memory.
//!
//! A [`Listener`] closes connections that keep it waiting, and sooner when [`Connections`] run short.
//! An [`Upload`] is read only once a [`Budget`] has room for it. Whatever cannot be served gets a
//! [`Rejection`].

mod allocator;
mod bodies;
mod budget;
mod connections;
mod discard;
mod extract;
mod rejection;
mod serve;
mod upload;

pub use bodies::Held;
pub use budget::{Budget, QUEUE, Room, SMALL_BYTES};
pub use connections::Connections;
pub use extract::{Body, Path, Query, ReadBody, bearer};
pub use rejection::Rejection;
pub use serve::Listener;
pub use upload::{Upload, UploadError};
