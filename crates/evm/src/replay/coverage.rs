//! What a run covered, and what it could not.

use std::{fmt, ops::RangeInclusive};

use chaintape_history::HistoryError;
use serde::{Deserialize, Serialize};

use crate::{ForkChoice, Rules, StateError};

/// The chain and blocks of a run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// The chain id, or `None` if the node never answered.
    pub chain_id: Option<u64>,
    /// The first block, or `None` if the transaction was not found.
    pub from_block: Option<u64>,
    /// The last block.
    pub to_block: Option<u64>,
    /// The hard forks that blocks were replayed under.
    pub hardforks: Vec<ForkUse>,
    /// The proofs that every replayed block passed, or `None` if no block was replayed.
    pub proven: Option<Proven>,
    /// The parts that could not be searched, in chain order.
    pub gaps: Vec<Gap>,
}

/// The proofs that blocks have passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proven {
    /// Whether the header's fields hash to the block hash.
    pub header_hash: bool,
    /// Whether the block names its parent, which must be the previous block if that was replayed
    /// too.
    pub parent_hash: bool,
    /// Whether the transactions give the header's `transactionsRoot`.
    pub transactions_root: bool,
    /// Whether the receipts and their logs give the header's `receiptsRoot`.
    pub receipts_root: bool,
    /// Whether state was requested by block hash, and not by number.
    pub state_by_hash: bool,
}

impl Proven {
    fn and(self, other: Self) -> Self {
        Self {
            header_hash: self.header_hash && other.header_hash,
            parent_hash: self.parent_hash && other.parent_hash,
            transactions_root: self.transactions_root && other.transactions_root,
            receipts_root: self.receipts_root && other.receipts_root,
            state_by_hash: self.state_by_hash && other.state_by_hash,
        }
    }
}

/// A hard fork that blocks were replayed under.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForkUse {
    /// The fork's name.
    pub name: String,
    /// How the fork was chosen.
    pub choice: ForkChoice,
}

/// Blocks that were not searched, or not to their end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// The gap's first block, or `None` if the transaction was not found.
    pub from_block: Option<u64>,
    /// The gap's last block.
    pub to_block: Option<u64>,
    /// The kind of reason.
    pub cause: GapCause,
    /// The reason in words, for the first block.
    pub reason: String,
}

/// The kinds of reason for a [`Gap`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GapCause {
    /// The node did not give what was needed.
    Unavailable,
    /// The cassette lacks what was needed.
    CassetteMiss,
    /// A replay differs from its receipt.
    Diverged,
    /// The block cannot be executed under the rules that are known.
    Unsupported,
    /// The run stopped before it reached these blocks.
    NotAttempted,
}

impl From<&HistoryError> for GapCause {
    fn from(error: &HistoryError) -> Self {
        match error {
            HistoryError::UnknownTransaction { .. } | HistoryError::TooManyHolders(_) => {
                Self::Unsupported
            }
            _ if error.is_miss() => Self::CassetteMiss,
            _ => Self::Unavailable,
        }
    }
}

impl From<&StateError> for GapCause {
    fn from(error: &StateError) -> Self {
        match error {
            StateError::Unavailable { cause, .. } | StateError::Holders { cause, .. } => {
                (&**cause).into()
            }
            StateError::Abandoned => Self::Unavailable,
        }
    }
}

impl Coverage {
    /// The first gap, which for a run that could not start gives the reason.
    pub fn first_gap(&self) -> Gap {
        self.gaps.first().cloned().unwrap_or_else(Gap::unknown)
    }

    pub(super) fn note_block(&mut self, rules: Option<&Rules>, proven: Proven) {
        let used = rules.map(|rules| ForkUse {
            name: rules.fork.clone(),
            choice: rules.choice,
        });
        self.hardforks
            .extend(used.filter(|used| !self.hardforks.contains(used)));
        self.proven = Some(self.proven.map_or(proven, |earlier| earlier.and(proven)));
    }

    /// Appends the coverage of the range that follows this one.
    pub fn extend(&mut self, later: Self) {
        self.chain_id = self.chain_id.or(later.chain_id);
        self.from_block = self.from_block.or(later.from_block);
        self.to_block = later.to_block.or(self.to_block);
        let forks: Vec<_> = later
            .hardforks
            .into_iter()
            .filter(|fork| !self.hardforks.contains(fork))
            .collect();
        self.hardforks.extend(forks);
        self.proven = self
            .proven
            .into_iter()
            .chain(later.proven)
            .reduce(Proven::and);
        later.gaps.into_iter().for_each(|gap| self.note_gap(gap));
    }

    /// Inserts a gap in chain order. It extends an adjacent earlier gap with the same cause, except
    /// that divergences stay separate.
    pub fn note_gap(&mut self, gap: Gap) {
        let index = self
            .gaps
            .partition_point(|other| other.from_block <= gap.from_block);
        let before = gap.from_block.and_then(|first| first.checked_sub(1));
        match self.gaps[..index].last_mut() {
            Some(last)
                if last.cause == gap.cause
                    && gap.cause != GapCause::Diverged
                    && last.to_block == before =>
            {
                last.to_block = gap.to_block
            }
            _ => self.gaps.insert(index, gap),
        }
    }
}

impl Gap {
    pub(super) fn unknown() -> Self {
        Self {
            from_block: None,
            to_block: None,
            cause: GapCause::Unavailable,
            reason: "it was not replayed".into(),
        }
    }

    /// A gap over `blocks`, with the reason why they were not searched.
    pub fn new(blocks: RangeInclusive<u64>, cause: GapCause, reason: impl ToString) -> Self {
        Self {
            from_block: Some(*blocks.start()),
            to_block: Some(*blocks.end()),
            cause,
            reason: reason.to_string(),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.from_block.zip(self.to_block) {
            Some((first, last)) if first == last => write!(f, "block {first}: {}", self.reason),
            Some((first, last)) => write!(f, "blocks {first} to {last}: {}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}
