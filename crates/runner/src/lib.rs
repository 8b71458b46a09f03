//! Runs every kind of chaintape test from one configuration, and gives any Rust test a chain to
//! talk to. It is the one place where chaintape's layers are wired together. It prints nothing.
//!
//! # Give a test a chain
//!
//! A [`TestEnvironment`] replays a cassette. With `CHAINTAPE_MODE=record` the same code writes the
//! cassette from `RPC_URL`. [`finish`](TestEnvironment::finish) fails if a request went unanswered,
//! even if the code under test swallowed the error.
//!
//! ```
//! use chaintape_runner::{Chain, Setup, TestEnvironment};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let setup = Setup::new(Chain::Ethereum)?.cassette("fixtures/vault.vcr.json");
//! let environment = TestEnvironment::start(&setup).await?;
//! assert_eq!(environment.history().block(9).await?.transactions.len(), 3);
//! environment.finish().await?;
//! # Ok(()) }
//! ```
//!
//! [`client`](TestEnvironment::client) is a [`Transport`] for the [`fetchers`], and
//! [`rpc_url`](TestEnvironment::rpc_url) is a loopback URL for any other client.
//!
//! # Stub a node's answers
//!
//! In [`Mode::Mock`] the first [`Stub`] that matches a request answers it.
//!
//! ```
//! use chaintape_runner::{Chain, Mode, Setup, Stub, TestEnvironment};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let setup = Setup::in_mode(Chain::Ethereum, Mode::Mock).stub(Stub::rpc("eth_chainId", "0x2a"));
//! let environment = TestEnvironment::start(&setup).await?;
//! assert_eq!(environment.history().chain_id().await?, 42);
//! environment.finish().await?;
//! # Ok(()) }
//! ```
//!
//! # Run a configuration
//!
//! Load a [`Suite`], narrow it with a [`Selection`], and give it to [`run`]. A test that fails is
//! not an `Err`: the [`RunReport`] has each test's outcome, and the run's
//! [`conclusion`](RunReport::conclusion). To run a suite under `cargo test`, use [`harness`].
//!
//! ```
//! # #[cfg(not(feature = "protocol"))] fn main() {}
//! # #[cfg(feature = "protocol")]
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! use std::{path::Path, sync::Arc};
//!
//! use chaintape_runner::{Mode, Outcome, Records, RunOptions, Selection, Suite, run};
//!
//! let suite = Arc::new(Suite::load(Path::new("config/tests.toml"))?);
//! let selection = Selection {
//!     titles: vec!["vault: solvent before the theft".into()],
//!     ..Selection::default()
//! };
//! let selected = selection.apply(&suite, &Records::default());
//! let report = run(suite.clone(), &selected, RunOptions::new(Mode::Fixture), |_| {}).await?;
//! assert_eq!(report.count(Outcome::Passed), 1);
//! # Ok(()) }
//! ```
//!
//! # Add a kind of test
//!
//! Implement [`TestKind`], and add a [`Test`] of that kind to [`Suite::tests`]. It gets retries,
//! time limits, snapshots and measures like any other, and its chain from the [`TestContext`].
//!
//! # Cargo features
//!
//! All are on by default. With none, the crate has [`TestEnvironment`] and the fetchers of EVM
//! chains and Tron.
//!
//! | Feature | Adds |
//! |---|---|
//! | `suite` | `chaintape.toml`, its kinds of test, the scheduler, and the SQLite store |
//! | `protocol` | tests of DEX integrations, with the Substreams host; implies `suite` |
//! | `postgres` | PostgreSQL as the store; implies `suite` |
//! | `solana`, `sui` | that chain's fetcher |

// Some methods of the environment are called only by the suite.
#![cfg_attr(not(feature = "suite"), allow(dead_code))]

mod environment;
mod error;
#[cfg(feature = "suite")]
mod suite;
mod values;
mod variables;

pub use chaintape_core::{Chain, Fetcher, Outcome, Transport};
pub use chaintape_fetchers as fetchers;

#[cfg(feature = "suite")]
pub use self::suite::*;
pub use self::{environment::*, error::TestError};
