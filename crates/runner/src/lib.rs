//! Runs every kind of test from one configuration. It is the one place where chaintape's layers are wired together.
//!
//! A Rust test gets a chain to talk to from a [`TestEnvironment`]:
//!
//! ```no_run
//! use chaintape_core::Chain;
//! use chaintape_runner::{Setup, TestEnvironment};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! // Replays the cassette, or with CHAINTAPE_MODE=record writes it from RPC_URL.
//! let setup = Setup::new(Chain::Ethereum)?.cassette("fixtures/vault.vcr.json");
//! let environment = TestEnvironment::start(&setup).await?;
//! assert_eq!(environment.history().block(9).await?.transactions.len(), 3);
//! environment.finish().await?;
//! # Ok(()) }
//! ```
//!
//! A whole [`Suite`] is loaded, narrowed by a [`Selection`], and given to [`run`], or to [`harness`] under `cargo test`.
//! A new kind of test implements [`TestKind`]. Printing is left to the caller.

mod cache;
mod components;
mod config;
mod environment;
mod fork;
mod harness;
mod kinds;
mod measure;
mod merge;
mod mock;
mod owners;
mod records;
mod run;
mod select;
mod snapshot;
mod source;
mod suite;
mod upstream;

pub use cache::CachedHistory;
pub use components::StoredComponents;
pub use config::{AlertSettings, Host, InfluxSettings, MOST_TRANSACTIONS};
pub use environment::{Mode, Setup, TestEnvironment};
pub use fork::ForkSettings;
pub use harness::{harness, harness_with};
pub use kinds::{Pass, Tally, TestError, TestKind};
pub use measure::{Measure, Rule};
pub use merge::{merge, stored_reports};
pub use mock::Stub;
pub use owners::Owners;
pub use records::{Record, Records};
pub use run::{Event, Outcome, RunOptions, RunReport, TestContext, TestResult, run};
pub use select::{Expression, Job, Selected, Selection};
pub use snapshot::{Redaction, SnapshotMode, unowned_snapshots};
pub use source::{Connection, Recording, Source, client_argument, client_environment};
pub use suite::{Suite, Test};
pub use upstream::{Upstream, Upstreams};
