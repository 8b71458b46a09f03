//! Record blockchain traffic once, and replay it offline.
//!
//! [`VcrProxy`] serves a cassette to any client over loopback:
//!
//! ```no_run
//! # async fn example() -> Result<(), chaintape_vcr::VcrError> {
//! let proxy = chaintape_vcr::VcrProxy::replay("fixtures/swap.vcr.json").await?;
//! let url = proxy.url(); // for the client under test
//! proxy.finish().await?; // fails if anything was missing
//! # Ok(()) }
//! ```
//!
//! [`Vcr`] does the same in process, and with the features `alloy` and `ethers` is a transport for their providers.
//!
//! Below them are three [`Transport`](chaintape_core::Transport)s: [`LiveTransport`] talks to a service, [`Recorder`]
//! writes what passes into a [`Cassette`], and [`Player`] answers from one. Nothing here executes transactions.

mod accounts;
mod cassette;
mod check;
mod clients;
mod journal;
mod jsonrpc;
mod lineage;
mod live;
mod methods;
mod notification;
mod player;
mod proxy;
mod recorder;
mod vcr;
mod websocket;

pub use accounts::derive_account;
pub use cassette::{
    Cassette, CassetteError, Difference, FORMAT_VERSION, Request, Response, split_endpoint,
};
pub use check::{CheckReport, Stale, Unanswered, check};
#[cfg(feature = "ethers")]
pub use clients::EthersError;
pub use journal::CassetteLock;
pub use live::{LiveOptions, LiveTransport};
pub use methods::is_write;
pub use player::Player;
pub use proxy::VcrProxy;
pub use recorder::{RecordMode, Recorder};
pub use vcr::{FailedRequest, Vcr, VcrError};
