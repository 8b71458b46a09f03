//! Typed blocks, receipts and state of an EVM chain, from a node, a cassette or a cache.
//!
//! A [`History`] answers from its store if it can, and otherwise from its [`HistorySource`], which
//! is usually a [`Node`] over a [`Transport`](chaintape_core::Transport). Nothing here executes a
//! transaction: `chaintape-evm` does that.
//!
//! | Constructor | Reads from | Writes to |
//! |---|---|---|
//! | [`History::live`] | a node | nothing |
//! | [`History::cached`] | a [`CacheStore`], then a node | the cache |
//! | [`History::recording`] | a [`Cassette`], then a node | the cassette |
//! | [`History::offline`], [`History::from_cassette`] | a cassette | nothing |
//!
//! The examples use a cassette of a demo vault, and work the same with the other three.
//!
//! # Read blocks and receipts
//!
//! [`History::segment`] proves each block against its hash, wherever it comes from. Whatever a
//! cassette lacks is an error, and never an empty value.
//!
//! ```
//! use chaintape_history::{EthereumEncoding, History};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! let history = History::from_cassette("fixtures/vault.tape")?;
//!
//! let mut transactions = 0;
//! for loaded in history.segment(4..=12, Some(&EthereumEncoding)).await {
//!     transactions += loaded?.block.transactions.len();
//! }
//! assert_eq!(transactions, 14);
//! assert!(history.block(13).await.unwrap_err().is_miss());
//! # Ok(()) }
//! ```
//!
//! # Detect a block that was changed
//!
//! [`Block::prove`] checks the header against the block hash, and the transactions and receipts
//! against the header's roots. A chain that hashes them differently has its own [`Encoding`].
//!
//! ```
//! # use chaintape_history::History;
//! use chaintape_history::{Block, EthereumEncoding, HistoryError};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! let mut block = Block::clone(&*history.block(9).await?);
//! block.prove(Some(&EthereumEncoding))?;
//!
//! let (_, receipt) = &mut block.transactions[0];
//! receipt.logs.clear();
//! let proof = block.prove(Some(&EthereumEncoding));
//! assert!(matches!(proof, Err(HistoryError::Unproven { block: 9, .. })));
//! # Ok(()) }
//! ```
//!
//! # Read state
//!
//! With a node, [`History::read`] fetches any [`StateKey`]s in one round, by the cheapest method
//! that the node supports. A cassette has a [`Witness`] for each block: the values that the next
//! block read.
//!
//! ```
//! # use chaintape_history::History;
//! use alloy_primitives::{U256, address, utils::parse_ether};
//! use chaintape_history::{StateKey, StateValue};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! let vault = address!("0x5fbdb2315678afecb367f032d93f642f64180aa3");
//! let total_deposits = StateKey::Slot(vault, U256::from(1));
//!
//! let witness = history.witness(8).await?;
//! assert_eq!(witness.values[&total_deposits], StateValue::Word(parse_ether("20")?));
//! # Ok(()) }
//! ```
//!
//! # Turn a range into block numbers
//!
//! The ends of a [`BlockRange`] parse from numbers, dates such as `2024-05-31`, and tags such as
//! `finalized`. A [`Lookback`] parses from a number of blocks or a time such as `7d`. Dates, times
//! and tags need a node, or a cassette that was recorded with the same range.
//!
//! ```
//! # use chaintape_history::History;
//! use chaintape_core::Span;
//! use chaintape_history::BlockRange;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(env!("CHAINTAPE_CHECKOUT"))?;
//! # let history = History::from_cassette("fixtures/vault.tape")?;
//! let range = BlockRange::Last("5 blocks".parse()?, "12".parse()?);
//! let resolved = range.resolve(&history, &[], None).await?;
//! assert_eq!(resolved.span, Span::Blocks(8..=12));
//! # Ok(()) }
//! ```

mod adjacent_slots;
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
mod state;
mod store;
mod transfer;

pub use adjacent_slots::adjacent_slots;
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
pub use state::{Account, Claim, Need, Read, StateKey, StateValue, Witness};
pub use store::{
    Anchors, CacheError, CacheItem, CacheStore, Cassette, CassetteError, Record, Version1,
};
pub use transfer::{PastTransfer, Transfer, TransferList};
