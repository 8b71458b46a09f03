//! Raw transactions over any [`Transport`](chaintape_core::Transport).
//!
//! A [`Fetcher`](chaintape_core::Fetcher) gives real transactions of Ethereum, Solana, Sui or Tron, each proven against
//! its id. This crate knows what a chain's calls mean;
//! retries, rate limits and keys are the transport's business, and nothing here executes a transaction.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use chaintape_core::{FetchError, Fetcher, Transport};
//! use chaintape_fetchers::SolanaFetcher;
//!
//! async fn raw_swaps(transport: Arc<dyn Transport>) -> Result<Vec<String>, FetchError> {
//!     let swaps = SolanaFetcher::new(transport).latest("JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4", 10).await?;
//!     Ok(swaps.iter().map(|swap| swap.raw_text()).collect())
//! }
//! ```

mod ask;
mod diverse;
mod evm;
mod provider;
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
