//! Turns the runner's results into what other tools and people read.
//!
//! ```
//! fn for_ci(report: &chaintape_runner::RunReport) -> std::io::Result<()> {
//!     chaintape_report::write_junit(report, &mut std::fs::File::create("junit.xml")?)
//! }
//! ```

mod alerts;
mod delivery;
mod influx;
mod junit;

pub use alerts::{Alerted, send_alerts};
pub use influx::{grafana_dashboard, push_measures};
pub use junit::write_junit;
