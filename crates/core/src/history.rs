use std::{collections::HashSet, fmt, ops::RangeInclusive};

use alloy_primitives::{Address, B256, Bytes, U256};
use async_trait::async_trait;

use crate::{Block, ErrorClass, PastTransfer, RpcError, TransportError};

/// The state at the end of this block. Block N runs on `StateAfter(N - 1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateAfter(pub u64);

/// Something that execution can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StateKey {
    /// An account's balance, nonce and code.
    Account(Address),
    /// One storage slot.
    Slot(Address, U256),
    /// The hash of an earlier block.
    BlockHash(u64),
}

impl fmt::Display for StateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(address) => write!(f, "account {address:#x}"),
            Self::Slot(address, slot) => write!(f, "slot {slot:#x} of {address:#x}"),
            Self::BlockHash(number) => write!(f, "the hash of block {number}"),
        }
    }
}

/// The value of a [`StateKey`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StateValue {
    /// An account. JSON-RPC reports one that does not exist as all zeros.
    Account(AccountState),
    /// A slot's value or a block's hash.
    Word(B256),
}

/// An account without its storage.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AccountState {
    /// In wei.
    pub balance: U256,
    /// The nonce.
    pub nonce: u64,
    /// The code, or an EIP-7702 delegation.
    pub code: Bytes,
}

/// Whether a result depends on a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Execution cannot go on without it.
    Needed,
    /// It may be wrong or fail, and changes no result.
    Guess,
}

/// What a node's traces say about where a contract is called.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    /// The last block covered. A survey may stop before the end of the range that was asked for.
    pub last: u64,
    /// The covered blocks in which no call reaches the contract.
    pub idle: HashSet<u64>,
    /// The transactions said to reach it, if the node named them. Replay checks the claim.
    pub callers: Option<HashSet<B256>>,
}

/// The past of one EVM chain.
#[async_trait]
pub trait EvmHistory: fmt::Debug + Send + Sync {
    /// The chain's id.
    async fn chain_id(&self) -> Result<u64, HistoryError>;

    /// The newest block's number. `None` from a recording, which has no head.
    async fn head(&self) -> Result<Option<u64>, HistoryError>;

    /// The hash that this height has right now, for noticing a reorganisation. `None` from a recording.
    async fn current_hash(&self, number: u64) -> Result<Option<B256>, HistoryError>;

    /// A block that must exist, with its receipts.
    async fn block(&self, number: u64) -> Result<Block, HistoryError>;

    /// The number of the block that holds a transaction.
    async fn locate(&self, transaction: B256) -> Result<u64, HistoryError>;

    /// Reads all the keys in one round. There is one result for each, in order.
    async fn read(&self, keys: &[(StateAfter, StateKey, Need)]) -> Vec<Result<StateValue, HistoryError>>;

    /// Reads one key if that takes no round trip.
    fn read_now(&self, _at: StateAfter, _key: StateKey) -> Option<Result<StateValue, HistoryError>> {
        None
    }

    /// Whether [`read_now`](Self::read_now) has what this block reads, so that guessing ahead gains nothing.
    fn has_state_of(&self, _block: u64) -> bool {
        false
    }

    /// Whether state may be carried from block to block. A recording holds each block's own instead, as the node
    /// gave it, so that any part of it replays.
    fn allows_carrying(&self) -> bool {
        false
    }

    /// The keys that a block is likely to read, if the node can tell. The list may be wrong in any way.
    async fn likely_reads(&self, _block: u64) -> Vec<StateKey> {
        Vec::new()
    }

    /// Looks for blocks at the start of the range that never call `target`.
    async fn survey(&self, _target: Address, blocks: RangeInclusive<u64>) -> Survey {
        Survey { last: *blocks.end(), ..Survey::default() }
    }

    /// The transfers of `token` from or to `holder`, in chain order: at least those in `blocks` and in the
    /// `seconds_before` the first of them.
    async fn transfers(
        &self,
        token: Address,
        holder: Address,
        blocks: RangeInclusive<u64>,
        seconds_before: u64,
    ) -> Result<Vec<PastTransfer>, HistoryError>;

    /// Notes that a result rests on this value, so that a recording holds it.
    fn relied_on(&self, _at: StateAfter, _key: StateKey, _value: &StateValue) {}

    /// Notes that these blocks are replayed, and whether all their transactions matched their receipts.
    async fn finished(&self, _blocks: RangeInclusive<u64>, _is_verified: bool) {}

    /// Notes that a result rests on `block` never calling `target`, so that a recording holds it.
    fn relied_on_idle(&self, _target: Address, _block: u64) {}
}

/// Why a part of history could not be had.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum HistoryError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("the node refused {method}: {error}{}", remedy(error))]
    Refused { method: String, error: RpcError },
    #[error("the node's answer to {method} is malformed: {cause}")]
    Malformed { method: String, cause: String },
    #[error("the node has no block {0}")]
    NoSuchBlock(u64),
    #[error("the node knows no mined transaction {0}; check the hash and the chain")]
    NoSuchTransaction(B256),
    #[error("the node's answers about block {block} disagree: {cause}")]
    Inconsistent { block: u64, cause: String },
}

fn remedy(error: &RpcError) -> &'static str {
    match error.class() {
        ErrorClass::StateMissing => "; the node has pruned this history, so use an archive node",
        _ => "",
    }
}

impl HistoryError {
    /// Whether every further request would fail in the same way.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Transport(error) if error.is_fatal())
    }

    /// Whether a cassette lacked the answer.
    pub fn is_miss(&self) -> bool {
        matches!(self, Self::Transport(TransportError::Miss { .. }))
    }
}
