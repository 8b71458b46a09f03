//! Turns results into what other tools and people read: HTML, Markdown, JUnit, alerts and metrics.
//!
//! ```
//! fn for_ci(report: &chaintape_runner::RunReport) -> std::io::Result<()> {
//!     chaintape_report::write_junit(report, &mut std::fs::File::create("junit.xml")?)
//! }
//! ```

mod alerts;
mod delivery;
mod following;
mod foundry;
mod html;
mod influx;
mod junit;
mod markdown;
mod parts;
mod patch;
mod seal;
mod suggestions;
mod verdict;
mod wording;

pub use alerts::{Alerted, send_alert, send_alerts};
pub use delivery::DeliveryError;
pub use following::{alerts_for, describe_event};
pub use foundry::{FoundryTest, FoundryTestError};
pub use html::{Trends, write_backtest_html, write_suite_html};
pub use influx::{grafana_dashboard, push_measures};
pub use junit::write_junit;
pub use markdown::{write_backtest_markdown, write_suite_markdown};
pub use parts::{BacktestPart, MergeError, MergedBacktest, Partition};
pub use seal::is_unedited;
pub use suggestions::suggestions_file;
pub use wording::{
    Backtest, Commands, describe_coverage, describe_proof, describe_runs, explain_row,
};
