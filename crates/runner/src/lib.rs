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

// The environment also has what only a suite asks of it.
#![cfg_attr(not(feature = "suite"), allow(dead_code))]

#[cfg(feature = "suite")]
mod cache;
mod cassette;
mod client;
#[cfg(feature = "protocol")]
mod components;
#[cfg(feature = "suite")]
mod config;
#[cfg(feature = "suite")]
mod config_file;
#[cfg(feature = "suite")]
mod context;
mod dotenv;
mod environment;
mod error;
#[cfg(feature = "suite")]
mod filter;
#[cfg(feature = "suite")]
mod follow_file;
mod fork;
mod fork_reads;
#[cfg(feature = "suite")]
mod harness;
#[cfg(feature = "suite")]
mod hosts;
#[cfg(feature = "suite")]
mod inputs;
#[cfg(feature = "suite")]
mod job;
#[cfg(feature = "suite")]
mod keys;
#[cfg(feature = "suite")]
mod kinds;
#[cfg(feature = "suite")]
mod measure;
#[cfg(feature = "suite")]
mod merge;
mod mock;
mod mode;
mod nodes;
#[cfg(feature = "suite")]
mod options;
#[cfg(feature = "suite")]
mod owners;
#[cfg(feature = "suite")]
mod records;
#[cfg(feature = "suite")]
mod redaction;
#[cfg(feature = "suite")]
mod reporters;
mod routes;
#[cfg(feature = "suite")]
mod run;
#[cfg(feature = "suite")]
mod select;
#[cfg(feature = "suite")]
mod settings;
#[cfg(feature = "suite")]
mod snapshot;
mod source;
#[cfg(feature = "suite")]
mod spec;
mod stale;
#[cfg(feature = "suite")]
mod suite;
#[cfg(feature = "suite")]
mod tally;
mod upstream;
mod values;
mod variables;

#[cfg(feature = "suite")]
pub use cache::CacheSettings;
pub use cassette::CassetteFile;
pub use chaintape_core::{Chain, Fetcher, Outcome, Transport};
pub use chaintape_fetchers as fetchers;
pub use client::{client_argument, client_environment};
#[cfg(feature = "protocol")]
pub use components::StoredComponents;
#[cfg(feature = "suite")]
pub use config::MAX_TRANSACTIONS;
#[cfg(feature = "suite")]
pub use context::TestContext;
pub use dotenv::load_dotenv;
pub use environment::{BYPASSED, Setup, TestEnvironment};
pub use error::TestError;
#[cfg(feature = "suite")]
pub use filter::Expression;
#[cfg(feature = "suite")]
pub use follow_file::{FollowFile, Following};
pub use fork::ForkSettings;
#[cfg(feature = "suite")]
pub use harness::{harness, harness_with};
#[cfg(feature = "suite")]
pub use hosts::Host;
#[cfg(feature = "suite")]
pub use inputs::{Checkout, Inputs};
#[cfg(feature = "suite")]
pub use job::{Attempt, Job};
#[cfg(feature = "suite")]
pub use kinds::{Pass, TestKind};
#[cfg(feature = "suite")]
pub use measure::{Measure, Rule};
#[cfg(feature = "suite")]
pub use merge::{StoredRunError, merge, stored_reports};
pub use mock::Stub;
pub use mode::Mode;
pub use nodes::Nodes;
#[cfg(feature = "suite")]
pub use options::{RunOptions, SnapshotMode};
#[cfg(feature = "suite")]
pub use owners::Owners;
#[cfg(feature = "suite")]
pub use records::{Record, Records};
#[cfg(feature = "suite")]
pub use redaction::Redaction;
#[cfg(feature = "suite")]
pub use reporters::{AlertSettings, InfluxSettings, UnsetVariable};
pub use routes::Routes;
#[cfg(feature = "suite")]
pub use run::{Event, RunReport, TestResult, run};
#[cfg(feature = "suite")]
pub use select::{Selected, Selection};
#[cfg(feature = "suite")]
pub use settings::{
    AbiService, BacktestSettings, Draft, ExpectedFailures, LoadedBacktest, Lookup, ReplaySettings,
    SetupError, SuggestSettings, load_patch,
};
#[cfg(feature = "suite")]
pub use snapshot::unowned_snapshots;
pub use source::{Completeness, Connection, Recording, Source};
#[cfg(feature = "suite")]
pub use spec::TestSpec;
#[cfg(feature = "suite")]
pub use suite::{Suite, Test};
#[cfg(feature = "suite")]
pub use tally::{PartResult, repro_command};
pub use upstream::{Upstream, Upstreams};

/// The cache is kept in the store, which comes with the feature `suite`. Without that there are no such settings.
#[cfg(not(feature = "suite"))]
#[derive(Debug, Clone)]
pub enum CacheSettings {}

#[cfg(not(feature = "suite"))]
impl CacheSettings {
    async fn history(
        &self,
        _: std::sync::Arc<chaintape_history::Node>,
    ) -> chaintape_history::History {
        match *self {}
    }
}
