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
mod cassette;
mod client;
mod components;
mod config;
mod config_file;
mod context;
mod dotenv;
mod environment;
mod error;
mod filter;
mod follow_file;
mod fork;
mod fork_reads;
mod harness;
mod hosts;
mod inputs;
mod job;
mod keys;
mod kinds;
mod measure;
mod merge;
mod mock;
mod mode;
mod nodes;
mod options;
mod owners;
mod records;
mod redaction;
mod reporters;
mod routes;
mod run;
mod select;
mod settings;
mod snapshot;
mod source;
mod spec;
mod stale;
mod suite;
mod tally;
mod upstream;
mod values;
mod variables;

pub use cache::CacheSettings;
pub use cassette::CassetteFile;
pub use chaintape_core::Outcome;
pub use client::{client_argument, client_environment};
pub use components::StoredComponents;
pub use config::MAX_TRANSACTIONS;
pub use context::TestContext;
pub use dotenv::load_dotenv;
pub use environment::{BYPASSED, Setup, TestEnvironment};
pub use error::TestError;
pub use filter::Expression;
pub use follow_file::{FollowFile, Following};
pub use fork::ForkSettings;
pub use harness::{harness, harness_with};
pub use hosts::Host;
pub use inputs::{Checkout, Inputs};
pub use job::{Attempt, Job};
pub use kinds::{Pass, TestKind};
pub use measure::{Measure, Rule};
pub use merge::{merge, stored_reports};
pub use mock::Stub;
pub use mode::Mode;
pub use nodes::Nodes;
pub use options::{RunOptions, SnapshotMode};
pub use owners::Owners;
pub use records::{Record, Records};
pub use redaction::Redaction;
pub use reporters::{AlertSettings, InfluxSettings};
pub use routes::Routes;
pub use run::{Event, RunReport, TestResult, run};
pub use select::{Selected, Selection};
pub use settings::{
    AbiService, BacktestSettings, Draft, ExpectedFailures, LoadedBacktest, Lookup, ReplaySettings,
    SetupError, SuggestSettings, load_patch,
};
pub use snapshot::unowned_snapshots;
pub use source::{Completeness, Connection, Recording, Source};
pub use spec::TestSpec;
pub use suite::{Suite, Test};
pub use tally::{PartResult, repro_command};
pub use upstream::{Upstream, Upstreams};
