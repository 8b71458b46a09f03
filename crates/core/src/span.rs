//! The blocks or the transaction that a run covers.

use std::ops::RangeInclusive;

use alloy_primitives::B256;

/// The part of history that a run covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Span {
    /// A range of blocks, with both ends included.
    Blocks(RangeInclusive<u64>),
    /// One transaction.
    Transaction(B256),
}

/// The reason why block numbers do not form a [`Span`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpanError {
    /// The range runs backwards.
    #[error("the first block ({0}) is after the last ({1}); swap them")]
    Reversed(u64, u64),
    /// The range has no blocks.
    #[error("the block range must be at least 1")]
    Empty,
}

impl Span {
    /// The blocks from `first` to `last`.
    pub fn between(first: u64, last: u64) -> Result<Self, SpanError> {
        if first > last {
            Err(SpanError::Reversed(first, last))
        } else {
            Ok(Self::Blocks(first..=last))
        }
    }

    /// The `count` blocks that end with `last`, or fewer if the range would reach the genesis
    /// block.
    pub fn ending_at(last: u64, count: u64) -> Result<Self, SpanError> {
        let earlier = count.checked_sub(1).ok_or(SpanError::Empty)?;
        Self::between(last.saturating_sub(earlier).max(1).min(last), last)
    }
}
