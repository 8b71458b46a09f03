//! Runs checks, assertions and patches over the past transactions of a contract.
//!
//! A transaction gets a verdict only if its replay matches its receipt, and a run that could not
//! cover its range is an error.
//!
//! # Backtest an invariant
//!
//! ```
//! use chaintape_backtest::{BacktestConfig, History, Interface, Span, address, backtest};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let history = History::from_cassette("fixtures/vault.tape")?;
//! let vault = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
//! let config = BacktestConfig::empty(vault, Span::between(4, 12)?).with_check(
//!     "this.balance >= totalDeposits()",
//!     &Interface::load("fixtures/artifacts/Vault.json")?,
//! )?;
//!
//! let report = backtest(history, &config, &|_progress| {}).await?;
//! // The vault was robbed in block 9.
//! assert_eq!(report.episodes[0].first_block, 9);
//! # Ok(()) }
//! ```
//!
//! A failed check is a finding, so it comes in an `Ok` report. To require that every check held,
//! compare [`BacktestReport::conclusion`] with [`Conclusion::Holds`]. The report has a [`Row`] for
//! each transaction, and an [`Episode`] for each run of consecutive failures.
//!
//! `chaintape backtest --mode record` writes a cassette. [`History::live`] reads from a node.
//!
//! # Backtest a Solidity assertion
//!
//! ```
//! use chaintape_backtest::{
//!     Artifact, AssertionConfig, BacktestConfig, Conclusion, History, Span, address, backtest,
//! };
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! # let vault = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
//! let artifact = Artifact::load("fixtures/artifacts/VaultSolvency.json")?;
//! let assertion = AssertionConfig::new(&artifact, &[])?;
//! let config = BacktestConfig::new(vault, Span::between(4, 12)?, assertion);
//!
//! let report = backtest(history, &config, &|_| {}).await?;
//! assert_eq!(report.counters.assertion_failures, 1);
//! assert_eq!(report.conclusion(), Conclusion::Failed);
//! # Ok(()) }
//! ```
//!
//! # Try a patch
//!
//! [`Overrides`] replace a contract's code for the whole range, like `vm.etch`. This patch must
//! make the theft revert, and leave every other transaction as it was. If the artifacts of the old
//! and the new code have storage layouts, those must not collide:
//!
//! ```
//! use std::path::Path;
//!
//! use chaintape_backtest::{
//!     BacktestConfig, Conclusion, History, Interface, NewCode, Span, address, backtest,
//! };
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! # let vault = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
//! let patch = NewCode::load(Path::new("fixtures/artifacts/PatchedVault.json"), None)?;
//! let theft = "0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091".parse()?;
//! let old = Interface::load("fixtures/artifacts/Vault.json")?;
//! let mut config =
//!     BacktestConfig::empty(vault, Span::between(4, 12)?).with_override(vault, patch, &old);
//! config.overrides.must_stop.push(theft);
//!
//! let report = backtest(history, &config, &|_| {}).await?;
//! assert_eq!(report.must_stop[0].reason, "only the owner");
//! assert_eq!(report.conclusion(), Conclusion::Holds);
//! # Ok(()) }
//! ```
//!
//! # Runs that prove nothing
//!
//! Two errors keep such a run from being taken for a pass. Each holds the report.
//!
//! - [`BacktestError::Incomplete`]: a block or a transaction could not be fetched, replayed or
//!   judged, as when the node is down or the cassette lacks it. The message gives the first cause.
//!   The report may still hold failures from the other blocks.
//! - [`BacktestError::NothingChecked`]: the range was covered and nothing failed, but a check or a
//!   patch ran on no transaction. The address or the range is probably wrong.
//!
//! ```
//! # use chaintape_backtest::{BacktestConfig, History, Interface, Span, address, backtest};
//! use chaintape_backtest::BacktestError;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! # let vault = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
//! # let interface = Interface::load("fixtures/artifacts/Vault.json")?;
//! // The cassette ends with block 12.
//! let mut config = BacktestConfig::empty(vault, Span::between(11, 14)?)
//!     .with_check("totalDeposits() > 0", &interface)?;
//! let result = backtest(history.clone(), &config, &|_| {}).await;
//! assert!(matches!(result, Err(BacktestError::Incomplete(_))));
//!
//! // No transaction of block 6 calls the vault.
//! config.span = Span::between(6, 6)?;
//! let result = backtest(history, &config, &|_| {}).await;
//! assert!(matches!(result, Err(BacktestError::NothingChecked(_))));
//! # Ok(()) }
//! ```
//!
//! # Other tasks
//!
//! | To | Use |
//! |---|---|
//! | see each row as it is found | [`backtest_streaming`] |
//! | split a range over jobs | [`backtest_part`], then [`PartialReport::and`] |
//! | verify blocks without checks | [`replay()`] |
//! | check each new block, across reorgs | [`Follower`] |
//! | learn checks from history | [`ContractInspector`], then [`Miner`] |
//! | predict the calls to a node | [`estimate()`] |
//! | save a transaction with the state that it reads | [`repro()`] |
//!
//! Reports implement `Serialize` and `Deserialize`. Traces are written, but not read back.
//!
//! # Cargo features
//!
//! This crate has none.

mod backtest;
mod check_inspector;
mod conclusion;
mod config;
mod driver;
mod episodes;
mod estimate;
mod follow;
mod holders;
mod inspect;
mod partial;
mod patch;
mod proxies;
mod replay;
mod report;
mod repro;
mod row;
mod row_collector;
mod search;
mod suggest;

pub use alloy_primitives::{Address, B256, address};
pub use backtest::{BacktestError, backtest, backtest_part, backtest_streaming};
pub use chaintape_checks::{AssertionConfig, Expression, Scope, Trace};
pub use chaintape_contracts::{Artifact, Interface};
pub use chaintape_core::{Outcome, Span};
pub use chaintape_evm::{Coverage, ForkUse, Gap, GapCause, Proven, ReplayOptions};
pub use chaintape_history::History;
pub use conclusion::Conclusion;
pub use config::BacktestConfig;
pub use driver::{OnProgress, Progress};
pub use episodes::{Episode, Restored};
pub use estimate::{Estimate, EstimateError, Job, estimate};
pub use follow::{
    FindingKind, FollowError, FollowEvent, FollowState, FollowStep, Follower, UnconfirmedFinding,
};
pub use inspect::{ContractInspector, InspectError, Inspected, Recognised, StateView};
pub use partial::PartialReport;
pub use patch::{
    Breakage, BrokenGroup, Difference, MustStop, NewCode, Overrides, Suspicion, UpgradeError,
};
pub use proxies::Upgrade;
pub use replay::{IncompleteReplay, ReplayOutcome, ReplayReport, ReplayRow, replay};
pub use report::{BacktestReport, Counters};
pub use repro::{Repro, ReproError, SavedAccount, repro};
pub use row::Row;
pub use row_collector::OnRow;
pub use suggest::{Miner, Suggestion, Suggestions};
