//! What a run covered, and what it could not.

use std::fmt;

use chaintape_core::HistoryError;
use chaintape_evm::{ForkChoice, Rules};
use serde::Serialize;

/// What a whole run comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Conclusion {
    /// Something was checked, and everything that was checked holds.
    Holds,
    /// A check failed, or an override changed a transaction. The run may be incomplete as well.
    Failed,
    /// The run was complete, but had nothing to check.
    NothingChecked,
    /// No check failed, but some of the work could not be done.
    Incomplete,
}

/// The chain and blocks of a run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// `None` if the node never answered.
    pub chain_id: Option<u64>,
    /// The first block. `None` if the transaction was not found.
    pub from_block: Option<u64>,
    /// The last block.
    pub to_block: Option<u64>,
    /// The rules that were used.
    pub hardforks: Vec<ForkUse>,
    /// The parts that could not be searched, in chain order.
    pub gaps: Vec<Gap>,
}

/// A hard fork that blocks were replayed under.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ForkUse {
    /// Its name.
    pub name: String,
    /// Why that one.
    pub choice: ForkChoice,
}

/// Blocks that were not searched, or not to their end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// The first of them. `None` if the transaction was not found.
    pub from_block: Option<u64>,
    /// The last of them.
    pub to_block: Option<u64>,
    /// The kind of reason.
    pub cause: GapCause,
    /// The reason, for the first block.
    pub reason: String,
}

/// The kinds of reason for a [`Gap`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
    /// The run stopped before it got there.
    NotAttempted,
}

impl From<&HistoryError> for GapCause {
    fn from(error: &HistoryError) -> Self {
        if error.is_miss() { Self::CassetteMiss } else { Self::Unavailable }
    }
}

impl Coverage {
    pub(crate) fn note_rules(&mut self, rules: &Rules) {
        let used = ForkUse { name: rules.fork.clone(), choice: rules.choice };
        if !self.hardforks.contains(&used) {
            self.hardforks.push(used);
        }
    }

    /// Adds a gap. Neighbours that failed for lack of data become one; each divergence stays its own.
    pub(crate) fn note_gap(&mut self, first: u64, last: u64, cause: GapCause, reason: String) {
        match self.gaps.last_mut() {
            Some(gap) if gap.cause == cause && cause != GapCause::Diverged && gap.to_block == first.checked_sub(1) => {
                gap.to_block = Some(last);
            }
            _ => self.gaps.push(Gap { from_block: Some(first), to_block: Some(last), cause, reason }),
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
