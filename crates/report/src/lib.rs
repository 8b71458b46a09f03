//! Turns the results of backtests and test runs into HTML, Markdown, JUnit, Foundry tests, alerts
//! and metrics.
//!
//! # Report on a backtest
//!
//! A [`Backtest`] joins a report to two things that only its caller knows: the decoded trace of a
//! transaction, and the commands that run it again. Both may be left empty.
//!
//! ```
//! use chaintape_report::{Backtest, Commands, write_backtest_html, write_backtest_markdown};
//!
//! # use chaintape_backtest::{BacktestConfig, History, Interface, Span, address, backtest};
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! # let vault = address!("0x5FbDB2315678afecb367f032d93F642f64180aa3");
//! # let config = BacktestConfig::empty(vault, Span::between(4, 12)?).with_check(
//! #     "this.balance >= totalDeposits()",
//! #     &Interface::load("fixtures/artifacts/Vault.json")?,
//! # )?;
//! let json = serde_json::to_string(&backtest(history, &config, &|_| {}).await?)?;
//!
//! // The report may come straight from the backtest, or from its JSON.
//! let backtest = Backtest {
//!     report: &serde_json::from_str(&json)?,
//!     evidence: &|_row| None,
//!     commands: &|_row| Commands::default(),
//! };
//! assert!(backtest.verdict().starts_with("The check failed"));
//!
//! let mut summary = Vec::new();
//! write_backtest_markdown(&backtest, &mut summary)?;
//! assert!(String::from_utf8(summary)?.contains("**Failed** in block 9, transaction 1"));
//!
//! let mut page = Vec::new();
//! write_backtest_html(&backtest, &mut page)?;
//! assert!(page.starts_with(b"<!DOCTYPE html>"));
//! # Ok(()) }
//! ```
//!
//! [`MergedBacktest`] makes one report of a backtest that was split over CI jobs.
//!
//! # Keep a transaction as a Foundry test
//!
//! ```
//! use chaintape_backtest::{History, Overrides, ReplayOptions, repro};
//! use chaintape_report::{FoundryTest, is_unedited};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let history = History::from_cassette("fixtures/vault.tape")?;
//! let theft = "0x56e6bfc98115c084d54e8f8aa017a462f0820441aa17b7d088895480b446c091".parse()?;
//! let saved = repro(history, theft, Overrides::default(), &ReplayOptions::default()).await?;
//!
//! let (name, source) = FoundryTest::new(&saved, &Overrides::default())?.test;
//! assert_eq!(name, "Tx56e6bfc9.t.sol");
//! // Its last line is a checksum, which tells whether the file is safe to overwrite.
//! assert!(is_unedited(&source));
//! # Ok(()) }
//! ```
//!
//! # Report on a run of tests
//!
//! These take the [`RunReport`](chaintape_runner::RunReport) of `chaintape-runner`.
//!
//! | For | Use |
//! |---|---|
//! | a CI server | [`write_junit`] |
//! | a pull request | [`write_suite_markdown`] |
//! | a browser | [`write_suite_html`], with [`Trends`] |
//! | Slack | [`send_alerts`] |
//! | InfluxDB and Grafana | [`push_measures`] and [`grafana_dashboard`] |
//!
//! # Cargo features
//!
//! This crate has none.

mod alerts;
mod backtest_text;
mod checksum;
mod delivery;
mod following;
mod foundry;
mod html;
mod influx;
mod junit;
mod markdown;
mod parts;
mod patch;
mod suggestions;
mod suite_text;

pub use alerts::{Alerted, send_alert, send_alerts};
pub use backtest_text::{
    Backtest, Commands, describe_coverage, describe_proof, describe_runs, explain_row,
};
pub use checksum::is_unedited;
pub use delivery::DeliveryError;
pub use following::{alerts_for, describe_event};
pub use foundry::{FoundryTest, FoundryTestError};
pub use html::{Trends, write_backtest_html, write_suite_html};
pub use influx::{grafana_dashboard, push_measures};
pub use junit::write_junit;
pub use markdown::{write_backtest_markdown, write_suite_markdown};
pub use parts::{BacktestPart, MergeError, MergedBacktest, Partition};
pub use suggestions::suggestions_file;
