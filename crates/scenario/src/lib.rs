//! Scenarios that are written as data, and run in process on revm.
//!
//! A [`Library`] reads scenario files (YAML, JSON or CSV) and their bindings, which name the actors,
//! contracts and actions. It checks every name and type before anything runs. [`run`] then plays
//! the scenarios on a fresh chain or on a fork, and returns a [`Report`] for each.
//!
//! # Run a file
//!
//! A file gives one [`Scenario`] for each row of its matrix. Compare the outcome with
//! [`Outcome::Passed`], because a scenario that could not run, or that checked nothing, has not
//! failed either.
//!
//! ```
//! use chaintape_scenario::{Library, Outcome, RunOptions, run};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let scenarios = Library::default().load("fixtures/scenarios/lending/cascade.yaml")?;
//! let reports = run(&scenarios, &RunOptions::default()).await;
//! assert_eq!(reports[0].outcome, Outcome::Passed, "{}", reports[0]);
//! # Ok(()) }
//! ```
//!
//! # Run on a fork
//!
//! A scenario with a `fork` reads its state from a [`History`], which is a node or a cassette.
//!
//! ```
//! use std::sync::Arc;
//!
//! use chaintape_history::Cassette;
//! use chaintape_scenario::{History, Library, Outcome, RunOptions, run};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let cassette = Cassette::open("fixtures/vault.tape")?.ok_or("it holds no history")?;
//! let options = RunOptions {
//!     history: Some(History::offline(Arc::new(cassette))),
//!     ..RunOptions::default()
//! };
//! let scenarios = Library::default().load("fixtures/scenarios/vault/theft.yaml")?;
//! let reports = run(&scenarios, &options).await;
//! assert_eq!(reports[0].outcome, Outcome::Passed, "{}", reports[0]);
//! # Ok(()) }
//! ```
//!
//! [`from_transaction`] writes such a scenario for any mined transaction, and [`from_failure`]
//! writes one that fails until a patch stops the transaction. [`Library::with_override`] applies
//! the patch.
//!
//! # Write an action in Rust
//!
//! A [`Handler`] is an action that data cannot describe. Scenarios use it like any other.
//!
//! ```
//! use chaintape_scenario::{Handler, Library, Outcome, RunOptions, run};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("dinner.yaml");
//! let tip = Handler::new("tip", &[("amount", "uint256")], |session, arguments| {
//!     let waiter = session.address("waiter")?;
//!     session.send(waiter, [], arguments[0].word()?).map(drop)
//! });
//! let dinner = "
//! bindings:
//!   actors: { guest: { ether: 1 ether }, waiter: }
//! actions:
//!   - { caller: guest, action: tip, params: { amount: 5 gwei } }
//! expectedFinalState:
//!   waiter.balance: 5 gwei
//! ";
//! std::fs::write(&path, dinner)?;
//!
//! let scenarios = Library::default().with_handler(tip).load(&path)?;
//! let reports = run(&scenarios, &RunOptions::default()).await;
//! assert_eq!(reports[0].outcome, Outcome::Passed, "{}", reports[0]);
//! # Ok(()) }
//! ```
//!
//! # Read a failure
//!
//! A report displays as text for a terminal, and serialises with serde. Its [`Failure`] names the
//! step, and has a [`Mismatch`] for each expectation that was not met. If random steps broke an
//! invariant, [`Report::found`] has the shrunk sequence as a scenario that
//! [`Counterexample::save`] writes to a file.
//!
//! # Cargo features
//!
//! This crate has none.

mod from_transaction;
mod handler;
mod model;
mod play;
mod read;
mod report;
mod stop;

pub use chaintape_checks::Value;
pub use chaintape_core::Outcome;
pub use chaintape_history::History;
pub use from_transaction::{BrokenChecks, ReproduceError, from_failure, from_transaction};
pub use handler::{Handler, Session};
pub use model::Scenario;
pub use play::{RunOptions, run, run_part};
pub use read::{Library, case_names};
pub use report::{Counterexample, Failure, Mismatch, Report};
pub use stop::Stop;

/// The JSON Schema of scenarios. That of bindings is its `#/definitions/bindings`.
pub const SCHEMA: &str = include_str!("../scenario.schema.json");
