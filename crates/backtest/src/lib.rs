//! Finds a contract's transactions in a range of blocks, and puts each to the checks.
//!
//! A verdict is given only on a transaction whose replay matches its receipt, and a report says which blocks it
//! could not search. [`replay`] does the same without checks, a [`Follower`] goes on into new blocks, and a [`Miner`] learns checks.
//! Where the history comes from is left to the caller.
//!
//! ```
//! use std::{path::Path, sync::Arc};
//!
//! use chaintape_backtest::{BacktestConfig, Conclusion, backtest};
//! use chaintape_checks::AssertionConfig;
//! use chaintape_contracts::Artifact;
//! use chaintape_core::Span;
//! use chaintape_history::{Cassette, History};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let cassette = Cassette::open("fixtures/vault.tape")?.ok_or("it holds no history")?;
//! let assertion = AssertionConfig::new(&Artifact::load(Path::new("fixtures/artifacts/VaultSolvency.json"))?, &[])?;
//! let vault = "0x5FbDB2315678afecb367f032d93F642f64180aa3".parse()?;
//! let config = BacktestConfig::new(vault, Span::between(4, 12)?, assertion);
//!
//! let report = backtest(History::offline(Arc::new(cassette)), &config, &|_progress| {}).await?;
//! assert_eq!(report.counters.assertion_failures, 1);
//! assert_eq!(report.conclusion(), Conclusion::Failed);
//! # Ok(()) }
//! ```

mod backtest;
mod conclusion;
mod config;
mod episodes;
mod estimate;
mod follow;
mod headcount;
mod inspect;
mod judge;
mod ledger;
mod mirror;
mod part;
mod partial;
mod patch;
mod proxies;
mod replay;
mod report;
mod repro;
mod rows;
mod search;
mod suggest;
mod survey;
mod trail;
mod walk;

pub use alloy_primitives::{Address, B256, address};
pub use backtest::{BacktestError, backtest, backtest_part, backtest_streaming};
pub use chaintape_checks::{AssertionConfig, Expression, Scope, Trace};
pub use chaintape_contracts::{Artifact, Interface};
pub use chaintape_core::{Outcome, Span};
pub use chaintape_evm::{Coverage, ForkUse, Gap, GapCause, Proven, ReplayOptions};
pub use chaintape_history::History;
pub use conclusion::Conclusion;
pub use config::BacktestConfig;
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
pub use report::{BacktestReport, Counters, Row};
pub use repro::{Repro, ReproError, SavedAccount, repro};
pub use rows::OnRow;
pub use suggest::{Miner, Suggestion, Suggestions};
pub use walk::{OnProgress, Progress};
