//! Records blockchain traffic once, and replays it offline.
//!
//! A [`Cassette`] holds JSON-RPC, REST and GraphQL requests with their answers, and no API key.
//! [`VcrProxy`] serves one to any client over loopback, and [`Vcr`] does the same in process.
//! Nothing here executes transactions.
//!
//! # Replay to any client
//!
//! Point the client at [`VcrProxy::url`]. [`VcrProxy::finish`] fails if any request was not in
//! the cassette, even if the client ignored the error.
//!
//! ```
//! use chaintape_vcr::VcrProxy;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let proxy = VcrProxy::replay("fixtures/vault.vcr.json").await?;
//!
//! let client = reqwest::Client::builder().no_proxy().build()?;
//! let request = r#"{"jsonrpc":"2.0","id":1,"method":"eth_chainId","params":[]}"#;
//! let reply = client.post(proxy.url()).body(request).send().await?.text().await?;
//! assert_eq!(reply, r#"{"jsonrpc":"2.0","id":1,"result":"0x7a69"}"#);
//!
//! proxy.finish().await?;
//! # Ok(()) }
//! ```
//!
//! # Replay to an alloy or ethers provider
//!
//! With the feature `alloy`, `Vcr::alloy_client` is a client for alloy's `ProviderBuilder`. With
//! the feature `ethers`, a [`Vcr`] is a `JsonRpcClient` for `Provider::new`. Neither opens a port.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # #[cfg(feature = "alloy")] {
//! use alloy_provider::{Provider, ProviderBuilder};
//! use chaintape_vcr::Vcr;
//!
//! let vcr = Vcr::replay("fixtures/vault.vcr.json")?;
//! let provider = ProviderBuilder::new().connect_client(vcr.alloy_client());
//! assert_eq!(provider.get_chain_id().await?, 31_337);
//! vcr.finish()?;
//! # }
//! # Ok(()) }
//! ```
//!
//! # Record a cassette
//!
//! [`Vcr::record`] and [`VcrProxy::record`] take the URL of a service. The file is written only
//! by `finish`, and only if every request was answered. Here a replay stands in for the node.
//!
//! ```
//! use chaintape_core::{RpcCall, Transport};
//! use chaintape_vcr::{Vcr, VcrError, VcrProxy};
//! use serde_json::json;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("chain.vcr.json");
//! let node = VcrProxy::replay("fixtures/vault.vcr.json").await?;
//! let chain_id = RpcCall::new("eth_chainId", json!([]));
//!
//! let recording = Vcr::record(node.url(), &path).await?;
//! let recorded = recording.call(chain_id.clone()).await?;
//! recording.finish()?;
//! node.finish().await?;
//!
//! let replay = Vcr::replay(&path)?;
//! assert_eq!(replay.call(chain_id).await?, recorded);
//!
//! // A request that was not recorded fails, and so does the whole replay.
//! assert!(replay.call(RpcCall::new("eth_gasPrice", json!([]))).await.is_err());
//! assert!(matches!(replay.finish(), Err(VcrError::Unanswered(_))));
//! # Ok(()) }
//! ```
//!
//! # Find stale answers
//!
//! [`check()`] sends a cassette's requests to a service again, and compares the answers. It skips
//! requests that may have an effect, and those whose answer always changes.
//!
//! ```
//! use chaintape_vcr::{Cassette, LiveOptions, LiveTransport, VcrProxy, check};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let node = VcrProxy::replay("fixtures/vault.vcr.json").await?;
//! # let url = node.url();
//! let live = LiveTransport::new(url.parse()?, &LiveOptions::default())?;
//! let report = check(&Cassette::load("fixtures/vault.vcr.json")?, &live).await?;
//! assert!(report.fresh > 0);
//! assert!(report.stale.is_empty() && report.unanswered.is_empty());
//! # node.finish().await?;
//! # Ok(()) }
//! ```
//!
//! # Use the transports directly
//!
//! Three [`Transport`](chaintape_core::Transport)s do the work. [`LiveTransport`] talks to a
//! service, with batching, rate limiting and retries. [`Recorder`] writes what passes through it
//! to a cassette, and can append to one. [`Player`] answers from a cassette.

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
