//! Chain history over any [`Transport`](chaintape_core::Transport).
//!
//! This crate knows what a chain's calls mean: which to make, how to split them, and what a recording must hold.
//! Retries, rate limits and keys are the transport's business.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use chaintape_core::{EvmHistory, HistoryError, Transport};
//! use chaintape_fetchers::RpcHistory;
//!
//! async fn gas_of(transport: Arc<dyn Transport>, number: u64) -> Result<u64, HistoryError> {
//!     let block = RpcHistory::new(transport).block(number).await?;
//!     Ok(block.transactions.iter().map(|(_, receipt)| receipt.gas_used).sum())
//! }
//! ```

mod evm;

pub use evm::RpcHistory;
