//! Typed blocks, receipts and state of an EVM chain: how to get them from a node, and the one store that keeps them.
//!
//! A [`History`] answers from its store if it can, and else from its [`HistorySource`], such as a [`Node`]. The store
//! is a [`Cassette`] or the cache. Wherever a block comes from, it is proven against its hash before anyone sees it.
//! Nothing here executes a transaction.
//!
//! ```
//! use std::sync::Arc;
//!
//! use chaintape_history::{Cassette, EthereumEncoding, History};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let path = concat!(env!("CHAINTAPE_CHECKOUT"), "/fixtures/vault.tape");
//! let cassette = Cassette::open(path)?.ok_or("it holds no history")?;
//! let history = History::offline(Arc::new(cassette));
//! for proven in history.segment(9..=9, Some(&EthereumEncoding)).await {
//!     assert_eq!(proven?.block.transactions.len(), 3);
//! }
//! assert!(history.block(99).await.unwrap_err().is_miss());
//! # Ok(()) }
//! ```

mod bisect;
mod block;
mod changes;
mod codes;
mod encoding;
mod error;
mod genesis;
mod history;
mod holders;
mod node;
mod proof;
mod range;
mod replies;
mod source;
mod spares;
mod state;
mod store;
mod transfer;

pub use alloy_eips::eip4895::Withdrawal;
pub use block::{Block, BlockId, Header, OtherFields, Receipt, Transaction};
pub use changes::ChangeSearch;
pub use codes::KnownCode;
pub use encoding::{Encoding, EthereumEncoding, envelope};
pub use error::{HistoryError, Missing};
pub use genesis::{Consensus, Genesis, GenesisError};
pub use history::{History, MAX_SEGMENT_BLOCKS, SegmentBlock};
pub use holders::{HolderList, LoggedHolders, MAX_HOLDERS};
pub use node::Node;
pub use range::{BlockRange, BlockRef, Lookback, Resolved, UnresolvedRange, parse_number};
pub use source::{HistorySource, TraceSearch, UNSETTLED_BLOCKS};
pub use spares::spare_slots;
pub use state::{Account, Claim, Need, Read, StateKey, StateValue, Witness};
pub use store::{
    Anchors, CacheError, CacheItem, CacheStore, Cassette, CassetteError, Record, Version1,
};
pub use transfer::{PastTransfer, Transfer, TransferList};
