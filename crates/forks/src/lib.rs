//! A supervisor of child processes that leaves none behind.
//!
//! A [`Process`] keeps its output, so a wait for a line or an event also sees what came before it.
//!
//! ```
//! use chaintape_forks::{Cue, Process, ProcessSpec};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Process::spawn(&ProcessSpec::new(["sh", "-c", "echo listening on 4000; exec sleep 60"]))?;
//! let captures = server.wait_for(&Cue::line(r"listening on (?<PORT>\d+)")?).await?;
//! assert_eq!(captures["PORT"], "4000");
//! server.stop().await;
//! # Ok(()) }
//! ```

mod cue;
mod guard;
mod output;
mod process;

pub use cue::{Captures, Cue};
pub use output::{MAX_OUTPUT_BYTES, Output};
pub use process::{Ending, Process, ProcessError, ProcessSpec};
