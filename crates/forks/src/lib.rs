//! Local forks of chains, and a supervisor of child processes that leaves none behind.
//!
//! # Start a server and wait until it is ready
//!
//! A [`Cue`] is a ready line: the output by which a process shows that it has started. A
//! [`Process`] keeps its output, so a wait also sees lines that were printed before it began. When
//! the process is stopped or dropped, or this program dies, all its descendants are killed too.
//!
//! ```
//! use chaintape_forks::{Cue, Process, ProcessSpec};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let script = "echo listening on 4000; exec sleep 60";
//! let server = Process::spawn(&ProcessSpec::new(["sh", "-c", script]))?;
//!
//! let captures = server.wait_for(&Cue::line(r"listening on (?<PORT>\d+)")?).await?;
//! assert_eq!(captures["PORT"], "4000");
//! server.stop().await;
//! # Ok(()) }
//! ```
//!
//! # Wait for a JSON event
//!
//! [`Cue::Event`] matches a line of JSON by some of its fields. A wait fails as soon as the process
//! ends without the line.
//!
//! ```
//! use chaintape_forks::{Cue, Process, ProcessError, ProcessSpec};
//! use serde_json::json;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let event = r#"{"event":"up","node":{"port":4000}}"#;
//! let process = Process::spawn(&ProcessSpec::new(["echo", event]))?;
//!
//! let up = Cue::Event {
//!     fields: json!({ "event": "up" }),
//!     capture: [("PORT".into(), "/node/port".into())].into(),
//! };
//! assert_eq!(process.wait_for(&up).await?["PORT"], "4000");
//!
//! let never = process.wait_for(&Cue::line("synced")?).await;
//! assert!(matches!(never, Err(ProcessError::Ended { .. })));
//! # Ok(()) }
//! ```
//!
//! # Run a command to its end
//!
//! With [`ProcessSpec::remote`], the same runs on another host through `ssh`.
//!
//! ```
//! use chaintape_forks::{Ending, Process, ProcessSpec};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let sort = Process::spawn(&ProcessSpec {
//!     stdin: b"b\na\n".to_vec(),
//!     ..ProcessSpec::new(["sort"])
//! })?;
//! assert_eq!(sort.wait().await, Ending::Code(0));
//! assert_eq!(sort.output().stdout, b"a\nb\n");
//! # Ok(()) }
//! ```
//!
//! # Fork a chain
//!
//! Each manager implements [`LocalForkManager`](chaintape_core::LocalForkManager): call `start`,
//! then `wait_ready`, and give `rpc_url` to the code under test.
//!
//! | Manager | Runs | Can fund and simulate |
//! |---|---|---|
//! | [`AnvilManager`] | Anvil, for EVM chains | yes |
//! | [`SurfpoolManager`] | Surfpool, for Solana | yes |
//! | [`CommandManager`] | any program | no |
//!
//! A [`ForkConfig`] names the upstream, which should be a proxy that holds the API key, such as
//! one from `chaintape-vcr`. Its [`Connect`] function supplies the transport to the node.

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
