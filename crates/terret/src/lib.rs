//! Runs any coding-agent CLI behind one request, one event stream and one result.
//!
//! ```
//! use terret::{EventBody, Harness, Request};
//!
//! # #[tokio::main] async fn main() -> Result<(), terret::Error> {
//! # let home = tempfile::tempdir().unwrap();
//! # let config = terret::Config::parse("[vendors.echo]\nargv = ['cat']\nstdin = '{prompt}'")?;
//! # let builder = Harness::builder().home(home.path()).config(config);
//! # let vendor = "echo";
//! # /*
//! let builder = Harness::builder();
//! let vendor = "claude";
//! # */
//! let harness = builder.open()?;
//! let run = harness.start(Request::new(vendor, ".", "Explain this repository")).await?;
//! let mut events = run.events();
//! while let Some(event) = events.next().await? {
//!     if let EventBody::AssistantTextDelta { text } = event.body {
//!         print!("{text}");
//!     }
//! }
//! let result = run.result().await?;
//! assert!(result.completed(), "{:?}", result.error);
//! # assert_eq!(result.final_text, "Explain this repository");
//! # Ok(()) }
//! ```
//!
//! Every event is stored before anyone sees it, and readers are cursors over the store, so a slow reader loses
//! nothing and never slows a run. Dropping a [`RunHandle`] cancels its run.

mod admission;
#[cfg(feature = "atomr")]
mod atomr;
mod batch;
mod config;
mod control;
mod cursor;
mod enclosure;
mod error;
pub mod files;
mod handle;
mod harness;
mod home;
mod inspect;
mod install;
mod mask;
pub mod mcp;
mod overview;
mod owner;
mod project;
mod prune;
mod recovery;
mod rehearsal;
mod run;
mod session;
mod store;
mod tally;
mod worktree;

pub use batch::BatchHandle;
pub use config::{Config, Price};
pub use control::Sent;
pub use cursor::{Batch, Events, Position};
pub use error::Error;
pub use handle::{Run, RunHandle, Turn};
pub use harness::{Builder, Harness};
pub use inspect::{Plan, VendorInfo};
pub use overview::{BatchSummary, DailyUsage, Updates};
pub use project::{Change, Projected};
pub use prune::{Pruned, Pruning};
pub use session::{Attachment, Input, Session, SessionInfo};
pub use store::RunFilter;
pub use terret_isolation as isolation;
pub use terret_protocol::*;
pub use terret_vendors as vendors;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A panic elsewhere leaves these values whole, so a poisoned lock is used as it is.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// For work that would hold up the runtime's other tasks.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Io(error.to_string()))?
}
