//! Runs, measures, cached history and indexed components, in SQLite with no set-up or in PostgreSQL by URL. Neither needs a system library.
//!
//! Any number of processes may use one database at once. What the rows mean is left to the runner.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("chaintape.db").display().to_string();
//! let store = chaintape_store::Store::open(&path).await?;
//! assert!(store.recent_runs("my-project", 10).await?.is_empty());
//! # Ok(()) }
//! ```

mod components;
mod connection;
mod history;
mod measures;
#[cfg(feature = "postgres")]
mod postgres;
mod runs;
mod schema;

pub use components::{IndexPosition, IndexedKey, StoredIndex};
pub use connection::{Store, StoreError};
pub use history::{CacheRow, CacheSize};
// Named so that SQLite is compiled in.
use libsqlite3_sys as _;
pub use measures::MeasureRow;
pub use runs::{ResultRow, RunRow, Timing};
