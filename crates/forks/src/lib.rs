//! Local forks of chains, and the supervisor of child processes under them, which leaves none behind.
//!
//! [`AnvilManager`], [`SurfpoolManager`] and [`CommandManager`] are [`LocalForkManager`](chaintape_core::LocalForkManager)s.
//! The proxy that they fork through is left to the caller.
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

mod anvil;
mod command;
mod cue;
mod guard;
mod no_proxy;
mod node;
mod output;
mod past_block;
mod port;
mod process;
mod remote;
mod surfpool;

pub use anvil::AnvilManager;
pub use command::{CommandManager, Readiness};
pub use cue::{Captures, Cue};
pub use guard::Guard;
pub use no_proxy::exempt_loopback;
pub use node::{Connect, ForkConfig};
pub use output::{MAX_OUTPUT_BYTES, Output};
pub use past_block::simulate_in_block;
pub use process::{Ending, Process, ProcessError, ProcessSpec};
pub use remote::Remote;
pub use surfpool::SurfpoolManager;
