//! Tests a DEX integration from its `integration_test.tycho.yaml`, in four [stages](Stage).
//!
//! 1. **Index.** The package's own wasm runs on blocks that are built from a verified replay.
//! 2. **Compare.** Its components are compared with the file, and their balances with the chain.
//! 3. **Quote.** Swaps are quoted from the indexed state alone, by a [`Model`] or an adapter.
//! 4. **Execute.** The same swaps run on the chain's real state, and must buy what was quoted.
//!
//! # Read a test file
//!
//! ```
//! use std::path::Path;
//!
//! use chaintape_protocol::{Models, TestFile};
//!
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let file = TestFile::load(Path::new("fixtures/protocol/integration_test.tycho.yaml"))?;
//! assert_eq!(file.system, "uniswap_v2");
//! assert_eq!(file.tests[0].name, "pair_creation");
//! assert!(!file.needs_adapter(&Models::default()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Run its tests
//!
//! The caller supplies a [`History`](chaintape_history::History), which is a node or a cassette, and
//! a [`ComponentStore`] for the index. Here they are a recording of a demo exchange, and a map in
//! memory. [`TestFile::full`] makes a test of every component in a range.
//!
//! ```
//! use std::{path::Path, sync::Arc};
//!
//! use chaintape_protocol::{Options, Outcome, TestFile, run};
//!
//! # use std::{collections::HashMap, sync::Mutex};
//! # use chaintape_history::{Cassette, History, Version1};
//! # use chaintape_protocol::{Checkpoint, ComponentStoreError as Error, IndexChanges, IndexValues};
//! # #[derive(Debug, Default)]
//! # struct InMemory(Mutex<HashMap<String, (Checkpoint, IndexValues)>>);
//! # #[async_trait::async_trait]
//! # impl chaintape_protocol::ComponentStore for InMemory {
//! #     async fn load(&self, index: &str) -> Result<Option<(Checkpoint, IndexValues)>, Error> {
//! #         Ok(self.0.lock().unwrap().get(index).cloned())
//! #     }
//! #     async fn commit(
//! #         &self, index: &str, from: Option<Checkpoint>, to: Checkpoint, changes: IndexChanges,
//! #     ) -> Result<(), Error> {
//! #         let mut indexes = self.0.lock().unwrap();
//! #         let (at, values) = indexes.remove(index).unzip();
//! #         assert_eq!(at, from);
//! #         let mut values = values.unwrap_or_default();
//! #         values.retain(|key, _| !changes.contains_key(key));
//! #         values.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
//! #         indexes.insert(index.into(), (to, values));
//! #         Ok(())
//! #     }
//! #     async fn clear(&self, index: &str) -> Result<(), Error> {
//! #         self.0.lock().unwrap().remove(index);
//! #         Ok(())
//! #     }
//! # }
//! # fn history_in_calls(path: &str) -> Cassette {
//! #     let traffic = chaintape_vcr::Cassette::load(Path::new(path)).unwrap();
//! #     let mut reader = Version1::new(path);
//! #     for call in traffic.calls().unwrap() {
//! #         reader.add(&call.unwrap(), &|call| traffic.result_of(call)).unwrap();
//! #     }
//! #     reader.finish().unwrap()
//! # }
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let path = "fixtures/exchange.vcr.json";
//! # let cassette = Cassette::open(path)?.unwrap_or_else(|| history_in_calls(path));
//! # let history = History::offline(Arc::new(cassette));
//! # let store = InMemory::default();
//! let file = TestFile::load(Path::new("fixtures/protocol/integration_test.tycho.yaml"))?;
//! let options = Options::new(history, Arc::new(store));
//!
//! let report = run(&file, &file.tests[0], Box::new(file.indexer()?), &options).await;
//! assert_eq!(report.outcome, Outcome::Passed, "{report}");
//! assert_eq!(report.swaps.len(), 6);
//! # Ok(()) }
//! ```
//!
//! # Quote with a model
//!
//! A [`Model`] is a protocol's swap maths over a [`Component`]. Add one to [`Options::models`] to
//! test a fork or a new protocol without an adapter. An [`Indexer`] can likewise take the place of
//! the Substreams package.
//!
//! ```
//! use alloy_primitives::{Address, U256};
//! use chaintape_protocol::{Component, ConstantProduct, Model, Models, Swap};
//!
//! let model = ConstantProduct { fee_bps: 20 };
//! let mut pair = Component::default();
//! for name in ["reserve0", "reserve1"] {
//!     pair.attributes.insert(name.into(), 1_000_000_u32.to_be_bytes().into());
//! }
//! let swap = Swap {
//!     sell: Address::with_last_byte(1),
//!     buy: Address::with_last_byte(2),
//!     amount: U256::from(1_000),
//! };
//! // The fee leaves 998, which buys 998 * 1,000,000 / 1,000,998.
//! assert_eq!(model.quote(&pair, &swap)?, U256::from(997));
//!
//! let mut models = Models::default();
//! models.insert("my_fork_v2", model);
//! assert!(models.has("my_fork_v2"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Cargo features
//!
//! This crate has none.

mod blocks;
mod chain;
mod component;
mod component_store;
mod file;
mod indexed;
mod indexer;
pub mod pb;
mod pending;
mod positions;
mod quote;
mod report;
mod stages;
mod substreams;

pub use chaintape_core::Outcome;
pub use component::Component;
pub use component_store::{
    Checkpoint, ComponentStore, ComponentStoreError, IndexChanges, IndexKey, IndexValues,
};
pub use file::{ExpectedComponent, Test, TestFile, Tolerance};
pub use indexer::{EthCall, IndexError, Indexer};
pub use quote::{
    ConcentratedLiquidity, ConstantProduct, Model, ModelError, Models, RocketPool, Route,
    Slipstream, Solidly, Swap, UniswapV4,
};
pub use report::{NotRun, Report, Skip, Stage, SwapResult, TokenAnalysis};
pub use stages::{Options, run};
pub use substreams::{DEFAULT_FUEL, Substreams};
