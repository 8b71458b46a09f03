//! Scenarios that are written as data, and run in process on revm.
//!
//! A [`Library`] reads scenario files and their bindings, and finds every mistake in them before anything runs. [`run`]
//! plays them on a fresh chain, or on a fork of an [`History`](chaintape_history::History). Where that history
//! comes from is left to the caller.
//!
//! ```no_run
//! use std::path::Path;
//!
//! use chaintape_scenario::{Handler, Library, Outcome, RunOptions, run};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! // An action that data cannot describe.
//! let tip = Handler::new("tip", &[("amount", "uint256")], |session, arguments| {
//!     let waiter = session.address("waiter")?;
//!     session.send(waiter, [], arguments[0].word()?).map(drop)
//! });
//! let scenarios = Library::default().with_handler(tip).load(Path::new("scenarios/dinner.yaml"))?;
//! for report in run(&scenarios, &RunOptions::default()).await {
//!     assert_eq!(report.outcome, Outcome::Passed, "{report}");
//! }
//! # Ok(()) }
//! ```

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
