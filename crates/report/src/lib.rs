//! Turns the runner's results into what other tools and people read.
//!
//! ```
//! fn for_ci(report: &chaintape_runner::RunReport) -> std::io::Result<()> {
//!     chaintape_report::write_junit(report, &mut std::fs::File::create("junit.xml")?)
//! }
//! ```

mod junit;

pub use junit::write_junit;
