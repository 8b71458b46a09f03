//! The events that a follower reports.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};

use crate::{Episode, Row};

/// An event that a [`Follower`](crate::Follower) reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(
    tag = "event",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum FollowEvent {
    /// A transaction has got its outcome.
    Transaction(Box<Row>),
    /// A check has begun to fail, for this reason. `is_live` is false while the follower catches up
    /// on past blocks.
    EpisodeStarted {
        #[serde(flatten)]
        episode: Episode,
        reason: String,
        #[serde(rename = "live")]
        is_live: bool,
    },
    /// A check holds again.
    EpisodeEnded {
        #[serde(flatten)]
        episode: Episode,
        #[serde(rename = "live")]
        is_live: bool,
    },
    /// Something in these blocks has no verdict. `is_new` is false if the previous transaction or
    /// block had the same cause.
    NoVerdict {
        from_block: u64,
        to_block: u64,
        reason: String,
        #[serde(rename = "new")]
        is_new: bool,
    },
    /// These blocks are checked, and `hash` is that of the last.
    Checked {
        from_block: u64,
        to_block: u64,
        hash: B256,
    },
    /// The initial range is checked, and these episodes are still open.
    RangeFinished { to_block: u64, open: Vec<Episode> },
    /// The chain has been reorganised, so every block from this one on is checked again.
    Reorg { from_block: u64 },
    /// A reported finding is also on the new chain, in the block that it names here.
    Confirmed(UnconfirmedFinding),
    /// A reported finding is not on the new chain.
    Withdrawn(UnconfirmedFinding),
    /// After a reorg, a check's status differs from the last one reported. It is broken by the
    /// `open` episode, or with `None` it holds.
    Standing {
        check: String,
        open: Option<Episode>,
    },
}

/// A finding that a reorg may undo.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnconfirmedFinding {
    /// The kind of finding.
    pub finding: FindingKind,
    /// The check's name, if the finding is about an episode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The transaction's hash.
    pub hash: B256,
    /// The number of its block.
    pub block: u64,
}

/// The kinds of finding that a follower reports about a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    /// A check has failed on the transaction.
    Failure,
    /// The transaction has broken a check that held before.
    EpisodeStarted,
    /// The transaction has restored a broken check.
    EpisodeEnded,
}

impl FollowEvent {
    /// The finding that this event reports, if any.
    pub(super) fn finding(&self) -> Option<UnconfirmedFinding> {
        let (finding, check, hash, block) = match self {
            Self::Transaction(row) if row.is_finding() => {
                (FindingKind::Failure, None, row.hash, row.block)
            }
            Self::EpisodeStarted { episode, .. } => (
                FindingKind::EpisodeStarted,
                Some(&episode.check),
                episode.first_hash,
                episode.first_block,
            ),
            Self::EpisodeEnded {
                episode:
                    Episode {
                        check,
                        restored: Some(restored),
                        ..
                    },
                ..
            } => (
                FindingKind::EpisodeEnded,
                Some(check),
                restored.hash,
                restored.block,
            ),
            _ => return None,
        };
        Some(UnconfirmedFinding {
            finding,
            check: check.cloned(),
            hash,
            block,
        })
    }
}

impl UnconfirmedFinding {
    /// Whether both are the same finding, though perhaps in different blocks.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.finding, &self.check, self.hash) == (other.finding, &other.check, other.hash)
    }
}
