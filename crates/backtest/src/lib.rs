//! Finds a contract's transactions in a range of blocks, and puts each to the checks.
//!
//! A verdict is given only on a transaction whose replay matches its receipt, and a report says which blocks it
//! could not search. [`replay`] does the same without checks. Where the history comes from is left to the caller.
//!
//! ```no_run
//! use std::{path::Path, sync::Arc};
//!
//! use chaintape_backtest::{BacktestConfig, Conclusion, backtest};
//! use chaintape_checks::AssertionConfig;
//! use chaintape_core::Span;
//! use chaintape_contracts::Artifact;
//! use chaintape_fetchers::RpcHistory;
//! use chaintape_vcr::Player;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let history = RpcHistory::new(Arc::new(Player::open("fixtures/weth.vcr.json")?));
//! let assertion = AssertionConfig::new(&Artifact::load(Path::new("out/Backing.sol/Backing.json"))?, &[])?;
//! let target = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2".parse()?;
//! let config = BacktestConfig::new(target, Span::ending_at(19_932_148, 100)?, assertion);
//!
//! let report = backtest(Arc::new(history), &config, &|_progress| {}).await?;
//! assert_eq!(report.counters.assertion_failures, 0);
//! assert_eq!(report.conclusion(), Conclusion::Holds);
//! # Ok(()) }
//! ```

mod backtest;
mod coverage;
mod judge;
mod new_code;
mod problem;
mod replay;
mod report;
mod request;
mod rows;
mod survey;
mod upgrade;
mod walk;

pub use backtest::{BacktestConfig, BacktestError, OnRow, backtest, backtest_streaming};
pub use coverage::{Conclusion, Coverage, ForkUse, Gap, GapCause};
pub use new_code::{NewCode, UpgradeError};
pub use replay::{ReplayOutcome, ReplayReport, ReplayRow, replay};
pub use report::{BacktestReport, Counters, Outcome, Row, Trace};
pub use request::Request;
pub use upgrade::{Difference, Overrides};
pub use walk::{OnProgress, Progress, ReplayOptions};
