//! Runs, measures, cached history and indexed components, in SQLite or PostgreSQL.
//!
//! SQLite needs no set-up, and neither database needs a system library. Any number of processes may
//! use one database at once. This crate stores rows, and leaves their meaning to the runner.
//!
//! # Record a run
//!
//! [`Store::open`] takes a file's path or a `postgres://` URL, and creates or migrates the tables.
//!
//! ```
//! use chaintape_store::{RunRow, Store};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("chaintape.db").display().to_string();
//! let store = Store::open(&path).await?;
//! let run = RunRow {
//!     id: "first".into(),
//!     project: "my-project".into(),
//!     origin: "laptop".into(),
//!     series: "first".into(),
//!     started_at: 1_000,
//!     finished_at: None,
//!     summary: "{}".into(),
//!     batch: String::new(),
//!     job: String::new(),
//! };
//! store.begin_run(run).await?;
//! store.finish_run("first", 2_000, "{}".into()).await?;
//!
//! let runs = store.recent_runs("my-project", 10).await?;
//! assert_eq!(runs[0].finished_at, Some(2_000));
//! # Ok(()) }
//! ```
//!
//! [`Store::add_result`] adds each test's result as it ends, and [`Store::timings`] gives what the
//! tests have taken lately.
//!
//! # Cache history
//!
//! The cache holds bytes by key. Trimming it evicts the items that were used least recently.
//!
//! ```
//! use chaintape_store::{CacheRow, Store};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let store = Store::open(&folder.path().join("chaintape.db").display().to_string()).await?;
//! let row = |key: &str, used_at| CacheRow {
//!     key: key.into(),
//!     block: None,
//!     used_at,
//!     size: 3,
//!     data: vec![1, 2, 3],
//! };
//! store.cache(vec![row("old", 1), row("new", 2)]).await?;
//! store.trim_cache(3).await?;
//!
//! let left = store.cached(vec!["old".into(), "new".into()], 3).await?;
//! assert_eq!(left, [row("new", 3)]);
//! # Ok(()) }
//! ```
//!
//! # Keep an index
//!
//! An index advances only from the block that the writer has seen, so two processes cannot both
//! apply the same changes.
//!
//! ```
//! use chaintape_store::{Store, StoredIndex};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let store = Store::open(&folder.path().join("chaintape.db").display().to_string()).await?;
//! let block = (7, vec![0xab; 32]);
//! let key = ("attribute".to_owned(), "pool".to_owned(), b"fee".to_vec());
//! let changes = vec![(key.clone(), Some(vec![30]))];
//! assert!(store.move_index("pools", None, block.clone(), changes.clone()).await?);
//! assert!(!store.move_index("pools", None, block.clone(), changes).await?);
//!
//! let index = store.load_index("pools").await?;
//! assert_eq!(index, StoredIndex::At(block, vec![(key, vec![30])]));
//! # Ok(()) }
//! ```
//!
//! # Cargo features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `postgres` | yes | PostgreSQL, with TLS by rustls |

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
// The dependency is there only to bundle SQLite; this marks it as used.
use libsqlite3_sys as _;
pub use measures::MeasureRow;
pub use runs::{ResultRow, RunRow, Timing};
