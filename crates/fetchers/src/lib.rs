//! Raw transactions over any [`Transport`](chaintape_core::Transport).
//!
//! A [`Fetcher`] gives real transactions of Ethereum, Solana, Sui or Tron, each verified against its
//! id. Use them to test a parser or an indexer on what a chain really holds. Retries, rate limits
//! and recording belong to the transport, and nothing here executes a transaction.
//!
//! # Fetch transactions
//!
//! `chaintape-vcr` has transports to a live endpoint and to a cassette. Here, `transport` answers
//! from a recording of a local node.
//!
//! ```
//! use alloy_primitives::keccak256;
//! use chaintape_fetchers::{EvmFetcher, Fetcher, latest_diverse};
//!
//! # use chaintape_core::*;
//! # use serde_json::{Value, json};
//! # #[derive(Debug)]
//! # struct Recorded(Value);
//! # #[async_trait::async_trait]
//! # impl Transport for Recorded {
//! #     async fn batch(&self, calls: &[RpcCall]) -> Vec<RpcResult> {
//! #         let answer = |call: &RpcCall| {
//! #             let request = json!({ "method": call.method, "params": call.params });
//! #             let mut all = self.0["interactions"].as_array().unwrap().iter();
//! #             let found = all.find(|own| own["request"] == request).unwrap();
//! #             Ok(RpcReply::Result(found["response"]["result"].clone().into()))
//! #         };
//! #         calls.iter().map(answer).collect()
//! #     }
//! #     async fn http(&self, _: &HttpRequest) -> Result<HttpResponse, TransportError> {
//! #         unreachable!("a node takes only JSON-RPC")
//! #     }
//! # }
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let cassette = std::fs::read("fixtures/vault-transactions.vcr.json")?;
//! # let transport = std::sync::Arc::new(Recorded(serde_json::from_slice(&cassette)?));
//! let node = EvmFetcher::new(transport);
//! let vault = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
//!
//! // The newest come first, with those that reach the vault through another contract.
//! let latest = node.latest(vault, 50).await?;
//! assert_eq!(latest[0].block, Some(12));
//!
//! // One transaction by its hash, as signed bytes.
//! let tx = node.transaction(&latest[0].id).await?;
//! assert_eq!(keccak256(&tx.raw).to_string(), tx.id);
//!
//! // A sample that differs as much as it can in function, type and status.
//! let sample = latest_diverse(&node, vault, 3).await?;
//! assert_eq!(sample.len(), 3);
//! assert_ne!(sample[0].calls, sample[1].calls);
//! # Ok(()) }
//! ```
//!
//! | Chain | Fetcher | An address is |
//! |---|---|---|
//! | any EVM chain | [`EvmFetcher`] for a node, [`Explorer`] for Etherscan or Blockscout | hex |
//! | Solana | `SolanaFetcher` | base58 |
//! | Sui | `SuiFetcher` | `0xPACKAGE`, perhaps with `::module::function` |
//! | Tron | [`TronFetcher`] | base58 or hex |
//!
//! # Choose a service by name
//!
//! A [`Provider`] knows a service's URL, its key and the chains that it serves.
//! [`Provider::fetcher`] makes its fetcher, and [`Provider::contract`] fetches a verified ABI.
//!
//! ```
//! use chaintape_fetchers::{Chain, Provider};
//!
//! let provider: Provider = "etherscan".parse()?;
//! assert_eq!(provider.key_variable(Chain::Ethereum), Some("ETHERSCAN_API_KEY"));
//! assert!(provider.check(Chain::Ethereum).is_ok());
//! assert!(provider.check(Chain::Tron).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Cargo features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `solana` | yes | `SolanaFetcher` |
//! | `sui` | yes | `SuiFetcher` |

mod diverse;
mod evm;
mod provider;
mod request;
#[cfg(feature = "solana")]
mod solana;
#[cfg(feature = "sui")]
mod sui;
mod tron;

pub use chaintape_core::{Chain, FetchError, FetchedTransaction, Fetcher, Status};
pub use diverse::latest_diverse;
pub use evm::{EvmFetcher, Explorer, raw_transaction};
pub use provider::{Provider, UnsupportedChain};
#[cfg(feature = "solana")]
pub use solana::SolanaFetcher;
#[cfg(feature = "sui")]
pub use sui::SuiFetcher;
pub use tron::TronFetcher;
