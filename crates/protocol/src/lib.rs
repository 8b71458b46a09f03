//! Tests a DEX integration from its `integration_test.tycho.yaml`: index, compare, quote and execute.
//!
//! The package's own wasm indexes blocks that are built from a verified replay. Swaps are quoted from what it indexed,
//! and then executed on the chain's real state. The history and the store are left to the caller.
//!
//! ```no_run
//! use std::{path::Path, sync::Arc};
//!
//! use chaintape_history::History;
//! use chaintape_protocol::{ComponentStore, ConstantProduct, Options, Outcome, TestFile, run};
//!
//! # async fn example(history: History, store: Arc<dyn ComponentStore>) -> Result<(), Box<dyn std::error::Error>> {
//! let file = TestFile::load(Path::new("integration_test.tycho.yaml"))?;
//! let mut options = Options::new(history, store);
//! options.models.insert("my_fork_v2", ConstantProduct { fee_bps: 20 });
//! for test in &file.tests {
//!     let report = run(&file, test, Box::new(file.indexer()?), &options).await;
//!     assert_eq!(report.outcome, Outcome::Passed, "{report}");
//! }
//! # Ok(()) }
//! ```

mod blocks;
mod chain;
mod component_store;
mod file;
mod indexed;
mod indexer;
pub mod pb;
mod positions;
mod quote;
mod report;
mod stages;
mod substreams;

pub use chaintape_core::Outcome;
pub use component_store::{
    Checkpoint, ComponentStore, ComponentStoreError, IndexChanges, IndexKey, IndexValues,
};
pub use file::{ExpectedComponent, Test, TestFile, Tolerance};
pub use indexed::Component;
pub use indexer::{EthCall, IndexError, Indexer};
pub use quote::{
    ConcentratedLiquidity, ConstantProduct, Model, ModelError, Models, RocketPool, Route,
    Slipstream, Solidly, Swap, UniswapV4,
};
pub use report::{NotRun, Report, Skip, Stage, SwapResult, TokenAnalysis};
pub use stages::{Options, run};
pub use substreams::{DEFAULT_FUEL, Substreams};
