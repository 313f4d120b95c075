//! Finds, installs, starts and stops a PostgreSQL server.
//!
//! ```no_run
//! # async fn example() -> partywall_embedded::Result<()> {
//! use partywall_embedded::{Installation, Options, Server};
//!
//! let installation = Installation::find(&Options::default()).await?;
//! let server = Server::scratch(&installation).await?;
//! println!("{}", server.url("postgres", "postgres"));
//! # Ok(())
//! # }
//! ```

mod account;
mod cache;
mod cluster;
mod download;
mod durable;
mod error;
mod installation;
mod nameless;
mod package;
mod postmaster;
mod run_folder;
mod server;

pub use error::{Error, Result};
pub use installation::{Installation, MAJORS, Options};
pub use run_folder::stop_servers_and_exit;
pub use server::{Server, Settings};

/// Runs file and process work off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Start(error.to_string()))?
}
