//! The errors of loading history.

use std::{fmt, path::PathBuf};

use alloy_primitives::B256;
use chaintape_core::{ErrorClass, RangeError, RpcError, TransportError};

use crate::{MAX_HOLDERS, StateKey};

/// Why a part of history could not be loaded.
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
    #[error("the history is of chain {found}, not {expected}; check the URL or the cassette")]
    OtherChain { found: u64, expected: u64 },
    #[error("the node has no block {0}")]
    NoSuchBlock(u64),
    #[error("the node knows no mined transaction {0}; check the hash and the chain")]
    NoSuchTransaction(B256),
    #[error("the node's answers about block {block} disagree: {cause}")]
    Inconsistent { block: u64, cause: String },
    #[error("block {block} fails its proof: {cause}")]
    Unproven { block: u64, cause: String },
    #[error("transaction {index} of block {block} has the type {type_id:#x}, and is not one of this chain's or lacks a field{}", deposit_hint(*type_id))]
    UnknownTransaction {
        block: u64,
        index: usize,
        type_id: u8,
    },
    #[error(
        "block {0} was replaced during the run (a reorg), or the node serves two forks; run again"
    )]
    Replaced(u64),
    #[error("{key} after block {after} is not confirmed: {cause}; use another node")]
    Unconfirmed {
        key: StateKey,
        after: u64,
        cause: String,
    },
    #[error("the watched token {token:#x} has no code at block {block}; check its address")]
    NoToken {
        token: alloy_primitives::Address,
        block: u64,
    },
    #[error(
        "{0:#x} has more than {MAX_HOLDERS} holders, which is the most that a check can go over"
    )]
    TooManyHolders(alloy_primitives::Address),
    #[error("it was not asked for, since that would have cost a call")]
    NotWorthACall,
    #[error("the cassette {} lacks {missing}", cassette.display())]
    Miss { cassette: PathBuf, missing: Missing },
    #[error("the cassette {} is damaged: {cause}; restore it, or record it again", cassette.display())]
    Damaged { cassette: PathBuf, cause: String },
}

/// What a cassette was asked for and lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Missing {
    ChainId,
    Block(u64),
    Transaction(B256),
    State { after: u64, key: StateKey },
    Transfers { token: alloy_primitives::Address },
    Changes(StateKey),
    Holders { token: alloy_primitives::Address },
    Landmark,
    Contract(alloy_primitives::Address),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChainId => f.write_str("the chain's id"),
            Self::Block(number) => write!(f, "block {number}"),
            Self::Transaction(hash) => write!(f, "transaction {hash}"),
            Self::State { after, .. } => write!(f, "its value after block {after}"),
            Self::Transfers { token } => write!(f, "the transfers of {token:#x} in this window"),
            Self::Holders { token } => write!(f, "the holders of {token:#x}"),
            Self::Contract(address) => write!(f, "what kind of contract {address:#x} is"),
            Self::Landmark => {
                f.write_str("the numbers of this range, as it was recorded with another")
            }
            Self::Changes(key) => write!(f, "the blocks that change {key}, which a check reads"),
        }
    }
}

fn remedy(error: &RpcError) -> &'static str {
    match error.class() {
        ErrorClass::StateMissing => "; the node has pruned this history, so use an archive node",
        _ => "",
    }
}

fn deposit_hint(type_id: u8) -> &'static str {
    match type_id {
        0x7e => {
            "; it is an OP-stack deposit, and for a chain that the registry lacks --genesis gives the forks"
        }
        0x79 => {
            "; on Base it is a transaction of EIP-8130, of a fork after Denim, which is not modelled"
        }
        _ => "",
    }
}

impl From<RangeError> for HistoryError {
    fn from(error: RangeError) -> Self {
        match error {
            RangeError::Transport(error) => error.into(),
            RangeError::Refused { method, error } => Self::Refused { method, error },
            RangeError::Malformed { method, cause } => Self::Malformed { method, cause },
            RangeError::Shrunk(block) => Self::Inconsistent {
                block,
                cause: "it gave fewer logs when asked again".into(),
            },
        }
    }
}

impl HistoryError {
    /// Whether every further request would fail in the same way.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::Transport(error) => error.is_fatal(),
            other => matches!(other, Self::Damaged { .. }),
        }
    }

    /// The class of the node's error, if the node refused a call.
    pub(crate) fn class(&self) -> Option<ErrorClass> {
        if let Self::Refused { error, .. } = self {
            Some(error.class())
        } else {
            None
        }
    }

    /// Whether the error is about the node or the block's state, so that another method would fail
    /// too.
    pub(crate) fn is_block_error(&self) -> bool {
        matches!(
            self.class(),
            Some(ErrorClass::StateMissing | ErrorClass::Lagging)
        ) || matches!(self, Self::Replaced(_) | Self::NoSuchBlock(_))
            || self.is_fatal()
    }

    /// Whether the node or the cassette lacks this state, as opposed to having a transient error.
    pub fn is_absent_state(&self) -> bool {
        self.is_miss() || self.class() == Some(ErrorClass::StateMissing)
    }

    /// Whether a cassette lacked the answer.
    pub fn is_miss(&self) -> bool {
        matches!(
            self,
            Self::Miss { .. } | Self::Transport(TransportError::Miss { .. })
        )
    }
}
