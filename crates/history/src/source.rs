//! Where history comes from when no store has it.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    ops::RangeInclusive,
};

use alloy_primitives::{Address, B256};
use async_trait::async_trait;

use crate::{Block, Header, HistoryError, Read, StateKey, StateValue, TransferList};

/// What a node's traces say about where a contract is called.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    /// The last block covered. A survey may stop before the end of the range that was asked for.
    pub last: u64,
    /// The covered blocks in which no call reaches the contract.
    pub idle: HashSet<u64>,
    /// The transactions said to reach it, if the node named them. Replay checks the claim.
    pub callers: Option<HashSet<B256>>,
    /// The hash of each block that has such a transaction, where the traces name it.
    pub hashes: HashMap<u64, B256>,
}

impl Survey {
    /// The survey that rules out none of the blocks up to `last`.
    pub fn blind(last: u64) -> Self {
        Self { last, ..Self::default() }
    }
}

/// The past of one EVM chain, as a node tells it. Nothing that it gives is proven yet.
#[async_trait]
pub trait HistorySource: fmt::Debug + Send + Sync {
    /// The chain's id.
    async fn chain_id(&self) -> Result<u64, HistoryError>;

    /// The newest block's number.
    async fn head(&self) -> Result<u64, HistoryError>;

    /// The header that this height has right now.
    async fn header(&self, number: u64) -> Result<Header, HistoryError>;

    /// A block that must exist, with its receipts.
    async fn block(&self, number: u64) -> Result<Block, HistoryError>;

    /// The number of the block that holds a transaction.
    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError>;

    /// Reads all the values in one round. There is one result for each, in order.
    async fn read(&self, reads: &[Read]) -> Vec<Result<StateValue, HistoryError>>;

    /// Whether it has turned out to read state only by a block's number, and not by its hash.
    fn reads_by_number(&self) -> bool {
        false
    }

    /// The keys that a block is likely to read, if the node can tell. The list may be wrong in any way.
    async fn likely_reads(&self, _block: u64) -> Vec<StateKey> {
        Vec::new()
    }

    /// Looks for blocks at the start of the range that never call `target`.
    async fn survey(&self, _target: Address, blocks: RangeInclusive<u64>) -> Survey {
        Survey::blind(*blocks.end())
    }

    /// The transfers of `token` from or to `holder`: at least those in `blocks` and in the `seconds_before` the first of
    /// them.
    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<TransferList, HistoryError>;
}
