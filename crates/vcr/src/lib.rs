//! Record blockchain traffic once, and replay it offline.
//!
//! This crate has the three [`Transport`](chaintape_core::Transport)s: [`LiveTransport`] talks to a service,
//! [`Recorder`] writes what passes into a [`Cassette`], and [`Player`] answers from one. It knows nothing of the
//! EVM.
//!
//! ```no_run
//! use chaintape_core::{RpcCall, Transport};
//! use chaintape_vcr::Player;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let player = Player::open("fixtures/vault.vcr.json")?;
//! let chain_id = player.call(RpcCall::new("eth_chainId", serde_json::json!([]))).await?;
//! # Ok(()) }
//! ```

mod cassette;
mod journal;
mod live;
mod methods;
mod player;
mod recorder;

pub use cassette::{Cassette, CassetteError, FORMAT_VERSION, Request, Response};
pub use live::{LiveOptions, LiveTransport};
pub use player::Player;
pub use recorder::{RecordMode, Recorder};
