//! Where history comes from when no store has it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    ops::RangeInclusive,
};

use alloy_primitives::{Address, B256, U256, map::AddressSet};
use async_trait::async_trait;
use chaintape_core::RpcError;

use crate::{
    Block, BlockId, Claim, Header, HistoryError, KnownCode, LoggedHolders, Need, Read, StateKey,
    StateValue, TransferList,
};

/// The number of newest blocks for which a node behind a load balancer may be on a sibling fork.
pub const UNSETTLED_BLOCKS: u64 = 8;

/// What a node's traces say about where a contract is called.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TraceSearch {
    /// The last block covered. A search may stop before the end of the range that was asked for.
    pub last: u64,
    /// The covered blocks in which no call reaches the contract.
    pub idle: HashSet<u64>,
    /// The block and hash of each transaction that reaches the contract, if the node named them.
    /// The replay checks this list. The hash is zero where a trace has none.
    pub callers: Option<BTreeSet<(u64, B256)>>,
    /// The hash of each block with such a transaction, where the node gave it.
    pub hashes: HashMap<u64, B256>,
}

impl TraceSearch {
    /// The result that rules out none of the blocks up to `last`.
    pub fn inconclusive(last: u64) -> Self {
        Self {
            last,
            ..Self::default()
        }
    }
}

/// The history of one EVM chain, as a node reports it. Nothing that it returns is proven yet.
#[async_trait]
pub trait HistorySource: fmt::Debug + Send + Sync {
    /// The chain's id.
    async fn chain_id(&self) -> Result<u64, HistoryError>;

    /// The newest block's number.
    async fn head(&self) -> Result<u64, HistoryError>;

    /// The header that is currently at this height.
    async fn header(&self, number: u64) -> Result<Header, HistoryError>;

    /// The header that is `latest`, `safe` or `finalized` right now, if there is one.
    async fn tagged(&self, _tag: &str) -> Result<Option<Header>, HistoryError> {
        Ok(None)
    }

    /// The newest header.
    async fn latest(&self) -> Result<Header, HistoryError> {
        match self.tagged("latest").await? {
            Some(header) => Ok(header),
            None => self.header(self.head().await?).await,
        }
    }

    /// Every address that the `Transfer` logs of `token` name in these blocks.
    async fn holders(
        &self,
        _token: Address,
        _blocks: RangeInclusive<u64>,
    ) -> Result<LoggedHolders, HistoryError> {
        Err(no_logs())
    }

    /// Fails if the source can show a counterparty of `holder` that is not `known`. The default
    /// suits a source whose logs are always complete.
    async fn audit_holder(
        &self,
        _token: Address,
        _holder: Address,
        _blocks: RangeInclusive<u64>,
        _known: &AddressSet,
    ) -> Result<(), HistoryError> {
        Ok(())
    }

    /// A block that must exist, with its receipts.
    async fn block(&self, number: u64) -> Result<Block, HistoryError>;

    /// The number of the block that holds a transaction.
    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError>;

    /// Reads all the values in one round. There is one result for each, in order. The `known` code
    /// need not be fetched.
    async fn read(
        &self,
        reads: &[Read],
        known: &KnownCode,
    ) -> Vec<Result<StateValue, HistoryError>>;

    /// The balances of a few accounts after a block, for a caller that can do without them.
    async fn spot_balances(
        &self,
        after: BlockId,
        accounts: &[Address],
    ) -> Result<Vec<U256>, HistoryError> {
        let read = |&account| Read {
            after,
            key: StateKey::Account(account),
            need: Need::Guess,
        };
        let values = self
            .read(
                &Vec::from_iter(accounts.iter().map(read)),
                &KnownCode::default(),
            )
            .await;
        values
            .into_iter()
            .map(|value| Ok(value?.balance()))
            .collect()
    }

    /// Confirms values that the source returned, by a proof or with another method. The default
    /// suits a source that is never wrong.
    async fn confirm(&self, _claims: &[Claim], _known: &KnownCode) -> Result<(), HistoryError> {
        Ok(())
    }

    /// Whether the source is a dev node, whose state may be set by hand between blocks.
    async fn is_dev_node(&self) -> bool {
        false
    }

    /// Whether the source has turned out to read state only by block number, and not by hash.
    fn reads_by_number(&self) -> bool {
        false
    }

    /// Whether the source has turned out to read many values in one call, so that a wrong guess
    /// costs next to nothing.
    fn reads_in_bulk(&self) -> bool {
        false
    }

    /// The number of calls that the source has sent so far.
    fn calls_made(&self) -> u64 {
        0
    }

    /// The keys that a block's first `count` transactions are likely to read, if the node can tell.
    /// The list may be wrong in any way.
    async fn likely_reads(&self, _block: &Block, _count: usize) -> Vec<StateKey> {
        Vec::new()
    }

    /// Looks for blocks at the start of the range that never call `target`. With an `interval`, a
    /// node that has no traces is asked for logs, and for the account every `interval` blocks. That
    /// misses calls which emit no log and change nothing.
    async fn search_traces(
        &self,
        _target: Address,
        blocks: RangeInclusive<u64>,
        _interval: Option<u64>,
    ) -> TraceSearch {
        TraceSearch::inconclusive(*blocks.end())
    }

    /// The transfers of `token` from or to `holder`: at least those in `blocks` and in the
    /// `seconds_before` the first of them. `last_hash` is that of the last of `blocks`, if it is
    /// known.
    async fn transfers(
        &self,
        _token: Address,
        _holder: Address,
        _blocks: RangeInclusive<u64>,
        _last_hash: Option<B256>,
        _seconds_before: u64,
    ) -> Result<TransferList, HistoryError> {
        Err(no_logs())
    }
}

fn no_logs() -> HistoryError {
    HistoryError::Refused {
        method: "eth_getLogs".into(),
        error: RpcError::new(-32601, "this source has no logs"),
    }
}
